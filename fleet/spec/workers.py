"""Build each Worker of the plan's `workers`: its prompt read, its placeholders filled in, and its crew beside it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from fleet.agents.types import TYPES
from fleet.base.layout import Layout
from fleet.spec import conditions, crew, globs, items, names, placeholders, reader
from fleet.spec.answers import require_fields
from fleet.spec.context import Context
from fleet.spec.diagnostics import BadValue
from fleet.spec.inputs import with_inputs
from fleet.spec.item_paths import output_for, targets_for
from fleet.spec.keys import WorkerKeys
from fleet.spec.output_schema import check_schema
from fleet.spec.paths import checked_globs, resolve
from fleet.spec.placeholders import ITEM
from fleet.spec.plan import ANY_ITEM, Worker, own_branch
from fleet.spec.roster import Member
from fleet.spec.settings import base_worker, check_provider_keys, provider_of
from fleet.spec.size import PlanSize

_PARSED = 10  # about how many times larger JSON is in memory
_GRAPH_KEYS = ("when", "optional", "needs_approval", "revisions", "review", "candidates", "judge")


def build_workers(
    members: list[Member], reviewers: Sequence[str], context: Context, size: PlanSize
) -> dict[str, Worker]:
    """Build a Worker for each member. Each entry is checked once, as a template that its items share."""
    groups: dict[str, list[Member]] = defaultdict(list)
    for member in members:
        groups[member.place].append(member)
    feeds, decides = _readers(members)
    inheriting = {member.id for member in members if member.keys.revisions is None}
    checked_schemas: dict[str, Any] = {}
    templates: dict[str, tuple[Worker, list[Worker]]] = {}
    taken = {id.lower() for member in members for id in (member.id, member.keys.id)}
    workers: dict[str, Worker] = {}
    for member in members:
        keys, place = member.keys, member.place
        if place not in templates:
            reviews = member.id in reviewers
            template = base_worker(keys, _type(keys, reviews, context), place, context, reviews=reviews)
            template = _with_prompt(template, keys, place, context)
            template = replace(template, output_schema=_schema(keys, place, context, checked_schemas, size))
            is_read = any(each.id in feeds or each.id in decides for each in groups[place])
            templates[place] = _checked(template, groups[place], is_read, context, size)
        template, patterns = templates[place]
        worker = _instantiate(template, patterns, member, context, size)
        worker = replace(worker, feeds=feeds.get(member.id, ()), decides=decides.get(member.id, ()))
        values = {} if worker.listing else items.values_of(worker.item, context.inputs)
        for each in crew.with_crew(worker, patterns, values, context.name, taken):
            workers[each.id] = each
            size.add(place, "task", len(each.prompt) if each.role == "candidate" else 0)
    _check_readers(members, workers, context)
    is_used = context.config.check or any(each.revisions and each.id in inheriting for each in workers.values())
    if context.config.revisions and not (is_used or context.diagnostics.problems):
        context.diagnostics.refuse("config.revisions", "no worker that takes this has a check or a review", "remove it")
    return workers


def _readers(members: list[Member]) -> tuple[dict[str, tuple[str, ...]], dict[str, tuple[str, ...]]]:
    """Return, by worker, the lists that its answer feeds, and the fields of its answer that conditions read."""
    feeds: dict[str, dict[str, None]] = defaultdict(dict)
    decides: dict[str, dict[str, None]] = defaultdict(dict)
    for member in members:
        for source in member.sources:
            feeds[source][member.id] = None
        if (when := member.keys.when) and when.key_:
            decides[when.from_][when.key_] = None
    return {id: tuple(each) for id, each in feeds.items()}, {id: tuple(each) for id, each in decides.items()}


def _type(keys: WorkerKeys, is_reviewer: bool, context: Context) -> str:
    """Return the worker's type: its own, or the default for its role and its fleet."""
    if keys.type or is_reviewer:
        return keys.type or "reviewer"
    return "code-run" if context.type == "worktree" or provider_of(keys, context) == "command" else "read-only"


def _checked(
    template: Worker, group: list[Member], is_read: bool, context: Context, size: PlanSize
) -> tuple[Worker, list[Worker]]:
    """Check an entry of `workers`. Return its template, now complete, and the patterns of its crew."""
    keys, place = group[0].keys, group[0].place
    revisions = next((n for n in (keys.revisions, context.config.revisions) if n is not None), 2 if keys.review else 0)
    checks = (template.check, keys.outputs, keys.output_schema is not None, keys.target_files, keys.review, is_read)
    when = conditions.condition_of(keys.when) if keys.when else None
    template = replace(
        template,
        when=when,
        optional=keys.optional,
        needs_approval=keys.needs_approval,
        revisions=revisions * any(checks),
    )
    size.add_group(template, place, [items.text_of(each.item) for each in group if each.item is not None])
    placeholders.check_worker(template, keys, place, context)
    if context.diagnostics.dropped.isdisjoint((f"{place}.type", f"{place}.provider", "config.provider")):
        if not keys.candidates:
            check_provider_keys(template, keys, place, context)
        _check_type_keys(template, keys, place, context)
        _check_graph_keys(template, keys, place, context)
    template = with_inputs(template, context)  # only now: an input is no `env` to look for placeholders in
    patterns = crew.patterns_for(template, keys, place, context)
    doers = patterns[: len(keys.candidates)] or [template]
    if keys.dangerous_commands == "block" and not (
        any(w.blocks_dangers for w in doers) or context.diagnostics.problems
    ):
        context.refuse_keys(keys, ("dangerous_commands",), place, "without an agent CLI that has a shell", "remove it")
    if keys.candidates:
        _check_taken(doers, keys, place, context)
    return template, patterns


def _check_taken(candidates: list[Worker], keys: WorkerKeys, place: str, context: Context) -> None:
    """Refuse a worker's program, API or price if none of its candidates takes it."""
    if not any(each.provider == "command" for each in candidates):
        fix = 'remove it, or set the provider "command"'
        if keys.command:
            context.diagnostics.refuse(f"{place}.command", "no candidate runs it", fix)
        context.refuse_keys(keys, ("model_api",), place, "while no candidate is a command", fix)
    if not any(each.price for each in candidates):
        fix = "move it to the candidate whose model it is for"
        context.refuse_keys(keys, ("price",), place, "while no candidate takes it", fix)


def _instantiate(template: Worker, patterns: list[Worker], member: Member, context: Context, size: PlanSize) -> Worker:
    """Make one member's Worker from its template: fill in its placeholders, and check the paths that result."""
    keys, item, place = member.keys, member.item, member.place
    worker = replace(template, id=member.id, item=item, parent=None if item is None else keys.id)
    worker = replace(worker, depends_on=member.depends_on, siblings=member.siblings, sources=member.sources)
    values = items.values_of(item, context.inputs)
    if member.listing or isinstance(item, Mapping):
        worker = replace(worker, shows_item="item" not in items.placeholders_in(template.prompt))
    if member.listing:
        fields = () if member.listing.checklist else _fields(template, patterns)  # an entry is a text
        worker = replace(worker, role="list", listing=member.listing._replace(fields=fields))
    elif items.filled_length(worker.prompt, values) > max(reader.MAX_PROMPT, len(worker.prompt)):
        context.diagnostics.refuse(f"{place}.task", "an item or an input takes the prompt over 2 MB", "shorten it")
    else:
        filled = {text: items.fill(text, values) for text in {worker.prompt, worker.task}}
        worker = replace(worker, prompt=filled[worker.prompt], task=filled[worker.task])
        if values.keys() & items.placeholders_in(template.prompt).keys() - {"item"}:  # `add_group` counted {item}
            size.add(place, "task", len(worker.prompt))
    if isinstance(item, Mapping):
        with context.diagnostics.at(f"{place}.for_each"):
            require_fields(item, _fields(template, patterns))
    return _with_paths(worker, member, context)


def _with_paths(worker: Worker, member: Member, context: Context) -> Worker:
    keys, item, diagnostics = member.keys, member.item, context.diagnostics
    values, outputs = items.values_of(item), []
    for name in worker.outputs:
        with diagnostics.at(f"{member.place}.outputs"):
            outputs.append(output_for(name, values))
    worker = replace(worker, outputs=tuple(dict.fromkeys(outputs)))
    if not (context.in_worktrees and TYPES[worker.type].writes_workspace):
        return replace(worker, target_files=(), branch=None)
    place, patterns = f"{member.place}.target_files", list(worker.target_files)
    if isinstance(item, str):
        patterns = [pattern.replace(ITEM, globs.escape(item)) for pattern in patterns]
    elif item:
        with diagnostics.at(place):
            patterns = targets_for(patterns, values, (), context.glob_root)
    branch = worker.branch and worker.branch.replace(ITEM, member.id.removeprefix(f"{keys.id}-"))
    own = own_branch(context.name, f"{member.id}-{ANY_ITEM}" if member.listing else member.id)
    return replace(
        worker, target_files=checked_globs(patterns, context.glob_root, place, diagnostics), branch=branch or own
    )


def _fields(template: Worker, patterns: list[Worker]) -> tuple[str, ...]:
    """Return the fields that an item must have: those in placeholders, and the variables that commands read."""
    texts = [template.task, *template.outputs, *template.target_files, *(each.prompt for each in (template, *patterns))]
    used = items.fields_in(texts)
    known = {items.variable(items.ITEM_VARIABLE, name) for name in used}
    return *used, *(name for name in dict.fromkeys(_variables_read(template, patterns)) if name not in known)


def _variables_read(template: Worker, patterns: list[Worker]) -> Iterator[str]:
    """Yield each `$FLEET_ITEM_<NAME>` that a command reads with no default, and that `env` does not set."""
    for worker in (template, *patterns):
        script = " ".join((*(worker.command or ()), *(worker.check or ())))
        for plain, braced in re.findall(r"\$(FLEET_ITEM_[A-Z0-9_]+)\b|\$\{(FLEET_ITEM_[A-Z0-9_]+)\}", script):
            if (plain or braced) not in worker.access.env:
                yield plain or braced


def _check_readers(members: list[Member], workers: Mapping[str, Worker], context: Context) -> None:
    """Check what each `when` and each list needs of the worker whose answer it reads."""
    for member in {member.place: member for member in members}.values():
        for feeder in (workers[id] for id in member.sources if member.listing and not member.listing.key):
            if feeder.decides or any((other := workers[id].listing) and other.key for id in feeder.feeds):
                message = f"the answer of {feeder.id} must be an object for another worker, and so cannot be a list"
                context.diagnostics.refuse(f"{member.place}.for_each", message, 'name a field of it in "key"')
        if (when := workers[member.id].when) and (source := workers.get(when.source)):
            authors = [workers[id] for id in source.candidates] or [source]
            with context.diagnostics.at(f"{member.place}.when"):
                conditions.check_source(when, source, is_agent=any(each.calls_model for each in authors))


def _with_prompt(worker: Worker, keys: WorkerKeys, place: str, context: Context) -> Worker:
    """Give the worker the text of its prompt.md, or else its task."""
    path, prompt = Layout(context.root).prompt(keys.id), keys.task
    has_file = names.is_name(keys.id) and os.path.lexists(path)
    try:
        if has_file:
            prompt = reader.read_file(path, reader.MAX_PROMPT)
        elif len(prompt.encode()) > reader.MAX_PROMPT:
            raise BadValue("the prompt is larger than 2 MB", "move long material to files in shared/")
        is_program = worker.provider == "command" or keys.command or keys.candidates
        if not prompt.strip() and not is_program:
            raise BadValue("the worker has no prompt", f"write one in {path}, or remove that file and set task")
    except BadValue as bad:
        fix = bad.fix if os.path.lexists(path) or prompt.strip() else f"set task, or write {path}"
        context.diagnostics.refuse(f"{place}.task", bad.message, fix)
    return replace(worker, prompt=prompt, prompt_file=path if has_file else None)


def _schema(keys: WorkerKeys, place: str, context: Context, checked: dict[str, Any], size: PlanSize) -> Any:
    """Read and check `output_schema`. `checked` caches the good ones: checking is slow, and workers share them."""
    schema, where = keys.output_schema, f"{place}.output_schema"
    source = repr(schema)
    if schema is None or source in checked:
        return checked.get(source)
    with context.diagnostics.at(where):
        if isinstance(schema, str):
            text = reader.read_file(resolve(schema.strip(), context.root), reader.MAX_FILE)
            size.add(place, "output_schema", len(text) * _PARSED)
            with reader.naming(schema):
                schema = reader.parse(text, context.diagnostics, where)
        check_schema(schema)
        checked[source] = schema
    return schema


def _check_type_keys(worker: Worker, keys: WorkerKeys, place: str, context: Context) -> None:
    """Report keys that the worker's type, in this type of fleet, needs and lacks, or cannot use."""
    diagnostics = context.diagnostics
    if context.type != "iterative":
        context.refuse_keys(keys, ("role",), place, f"in a {context.type} fleet", "remove it")
    if not (worker.runs_programs or worker.check or keys.candidates or diagnostics.problems):
        why = f"on a {worker.type} worker with no check, which runs no program"
        context.refuse_keys(keys, ("services",), place, why, 'remove it, or set a "type" with a shell')
    if not TYPES[worker.type].writes_output and {str(PurePosixPath(name)) for name in keys.outputs} - {"result.md"}:
        message = f"a {worker.type} worker can save no file"
        diagnostics.refuse(f"{place}.outputs", message, 'give it a type that can, such as "write", or remove this')
    if not context.in_worktrees:
        fix = 'set "repo", or the type "worktree"; or remove it'
        context.refuse_keys(keys, ("target_files", "branch"), place, "in a fleet that runs in place", fix)
    elif not TYPES[worker.type].writes_workspace:
        fix = 'remove it, or set "type" to "write" or "code-run"'
        context.refuse_keys(keys, ("target_files", "branch"), place, f"on a {worker.type} worker", fix)
    elif keys.hide_repo:
        message = f"a {worker.type} worker edits a worktree, so it must see the repository"
        diagnostics.refuse(f"{place}.hide_repo", message, 'remove it, or set a "type" that does not edit')
    elif context.type == "worktree" and not keys.target_files:
        message = "a worker that edits in a worktree fleet must say which files"
        diagnostics.refuse(f"{place}.target_files", message, 'add globs, such as ["src/api/"]')


def _check_graph_keys(worker: Worker, keys: WorkerKeys, place: str, context: Context) -> None:
    """Report the keys of a plan that grows and chooses, where they would do nothing or could not be kept to."""
    refuse = context.diagnostics.refuse
    if context.type == "iterative":
        why, fix = "in an iterative fleet", "remove it; it is for dag and worktree fleets"
        context.refuse_keys(keys, _GRAPH_KEYS, place, why, fix)
        return
    if not keys.candidates and f"{place}.candidates" not in context.diagnostics.dropped:
        context.refuse_keys(keys, ("judge",), place, "without candidates", "add them, or remove it")
    if TYPES[worker.type].writes_workspace and not context.in_worktrees and not keys.hide_repo:
        for key in (key for key in ("optional", "review", "candidates") if getattr(keys, key)):
            message = f"a {worker.type} worker edits in place, where its changes cannot be kept apart"
            refuse(f"{place}.{key}", message, 'set "repo" to run in worktrees, or a "type" that does not edit')
    # A problem may have cost it its check.
    if keys.revisions and not (worker.revisions or context.diagnostics.problems):
        refuse(f"{place}.revisions", "nothing checks this worker, so it is never revised", 'add "check" or "review"')
