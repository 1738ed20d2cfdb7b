"""Build each Worker: its settings over the fleet's, its prompt read, and `{item}` filled in."""

import os
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any

from fleet.agents.types import TYPES
from fleet.base.jsonc import BadSyntax
from fleet.base.layout import Layout
from fleet.spec import globs, names, placeholders, reader
from fleet.spec.context import Context, build_access
from fleet.spec.diagnostics import BadValue, quoted
from fleet.spec.keys import BUDGET_KEYS, MODEL_KEYS, WorkerKeys
from fleet.spec.output_schema import check_schema
from fleet.spec.paths import checked_globs, resolve
from fleet.spec.placeholders import ITEM
from fleet.spec.plan import Worker, own_branch
from fleet.spec.roster import Member
from fleet.spec.size import PlanSize

_IDLE_SECONDS = 1800
_PARSED = 10  # about how many times larger JSON is in memory
_LONGEST_NAME, _LONGEST_PATH = 255, 2000  # bytes; a path must leave room for its output folder's


def build_workers(members: list[Member], reviewer: str | None, context: Context, size: PlanSize) -> dict[str, Worker]:
    """Build a Worker for each member. Each entry is checked once, as a template that its items share."""
    items: dict[str, list[str]] = defaultdict(list)
    for member in members:
        if member.item is not None:
            items[member.place].append(member.item)
    templates: dict[str, Worker] = {}
    checked_schemas: dict[str, Any] = {}
    workers = {}
    for member in members:
        keys, place = member.keys, member.place
        if place not in templates:
            type = _type(keys, member.id == reviewer, context)
            template = _with_prompt(base_worker(keys, type, place, context), keys, place, context)
            templates[place] = replace(template, output_schema=_schema(keys, place, context, checked_schemas, size))
            size.add_group(templates[place], place, items[place])
            placeholders.check_worker(templates[place], keys, place, context)
            if context.diagnostics.dropped.isdisjoint((f"{place}.type", f"{place}.provider", "config.provider")):
                _check_provider_keys(templates[place], keys, place, context)
                _check_type_keys(templates[place], keys, place, context)
        workers[member.id] = _instantiate(templates[place], member, context)
    return workers


def _type(keys: WorkerKeys, is_reviewer: bool, context: Context) -> str:
    """Return the worker's type: its own, or the default for its role and its fleet."""
    if keys.type or is_reviewer:
        return keys.type or "reviewer"
    return "code-run" if context.type == "worktree" or _provider(keys, context) == "command" else "read-only"


def _instantiate(template: Worker, member: Member, context: Context) -> Worker:
    """Make one member's Worker from its template: fill in `{item}`, and check the paths that result."""
    keys, item = member.keys, member.item
    worker = replace(template, id=member.id, depends_on=member.depends_on, item=item)
    outputs, patterns, branch = template.outputs, template.target_files, template.branch
    if item is not None:
        growth = _count_items(worker.prompt) * (len(item) - len(ITEM))
        if len(worker.prompt) + growth > reader.MAX_PROMPT:
            context.diagnostics.refuse(f"{member.place}.task", "an item takes the prompt over 2 MB", "shorten it")
        else:
            filled = {text: text.replace(ITEM, item, _count_items(text)) for text in {worker.prompt, worker.task}}
            worker = replace(worker, prompt=filled[worker.prompt], task=filled[worker.task])
        outputs = tuple(name.replace(ITEM, item) for name in outputs)
        patterns = tuple(pattern.replace(ITEM, globs.escape(item)) for pattern in patterns)
        branch = branch and branch.replace(ITEM, member.id.removeprefix(f"{keys.id}-"))
    worker = replace(worker, outputs=_outputs(outputs, member, context))
    if not (context.in_worktrees and TYPES[worker.type].writes_workspace):
        return replace(worker, target_files=(), branch=None)
    return replace(
        worker,
        target_files=checked_globs(patterns, context.glob_root, f"{member.place}.target_files", context.diagnostics),
        branch=branch or own_branch(context.name, member.id),
    )


@lru_cache(maxsize=2)
def _count_items(text: str) -> int:
    """Count the `{item}`s in a text. It is cached, since thousands of workers may share one long prompt."""
    return text.count(ITEM)


def _with_prompt(worker: Worker, keys: WorkerKeys, place: str, context: Context) -> Worker:
    """Give the worker the text of its prompt.md, or else its task."""
    path, prompt = Layout(context.root).prompt(keys.id), keys.task
    has_file = names.is_name(keys.id) and os.path.lexists(path)
    try:
        if has_file:
            prompt = reader.read_file(path, reader.MAX_PROMPT)
        elif len(prompt.encode()) > reader.MAX_PROMPT:
            raise BadValue("the prompt is larger than 2 MB", "move long material to files in shared/")
        if not prompt.strip() and worker.provider != "command" and not keys.command:
            raise BadValue("the worker has no prompt", f"write one in {path}, or remove that file and set task")
    except BadValue as bad:
        fix = bad.fix if os.path.lexists(path) or prompt.strip() else f"set task, or write {path}"
        context.diagnostics.refuse(f"{place}.task", bad.message, fix)
    return replace(worker, prompt=prompt, prompt_file=path if has_file else None)


def _outputs(filled: tuple[str, ...], member: Member, context: Context) -> tuple[str, ...]:
    """Return the normalised `outputs`, and refuse any that cannot be a file in the output folder."""
    paths = [PurePosixPath(name) for name in filled]
    for path, written in zip(paths, member.keys.outputs, strict=True):
        sizes = [len(part.encode(errors="replace")) for part in path.parts]
        if path.is_absolute() or ".." in path.parts or path.parts[:1] in ((), ("~",)):
            message = f"{quoted(path)} is not a file in the worker's output folder"
        elif max(sizes) > _LONGEST_NAME or sum(sizes) + len(sizes) > _LONGEST_PATH:
            message = f"{quoted(path)} is too long for a file's name"
        else:
            continue
        other_way = ", or change the item" if ITEM in written and member.item else ""
        context.diagnostics.refuse(f"{member.place}.outputs", message, f'write a name such as "report.md"{other_way}')
    return tuple(dict.fromkeys(map(str, paths)))


def _schema(keys: WorkerKeys, place: str, context: Context, checked: dict[str, Any], size: PlanSize) -> Any:
    """Read and check `output_schema`. `checked` caches the good ones: checking is slow, and workers share them."""
    schema, where = keys.output_schema, f"{place}.output_schema"
    source = repr(schema)
    if schema is None or source in checked:
        return checked.get(source)
    try:
        if isinstance(schema, str):
            text = reader.read_file(resolve(schema.strip(), context.root), reader.MAX_FILE)
            size.add(place, "output_schema", len(text) * _PARSED)
            schema = reader.parse(text, context.diagnostics, where)
        check_schema(schema)
    except BadSyntax as bad:
        context.diagnostics.refuse(where, f"{keys.output_schema}, {bad.position}: {bad.msg}", bad.fix)
    except BadValue as bad:
        context.diagnostics.refuse(where, bad.message, bad.fix)
    else:
        checked[source] = schema
    return schema


def _check_provider_keys(worker: Worker, keys: WorkerKeys, place: str, context: Context) -> None:
    """Report keys that the worker's provider needs and lacks, or cannot use."""
    diagnostics = context.diagnostics
    if worker.provider != "command":
        fix = 'set "provider": "command", or remove it'
        context.refuse_keys(keys, ("command",), place, f"on provider {worker.provider}", fix)
        return
    if not worker.command and "config.command" not in diagnostics.dropped:
        diagnostics.refuse(f"{place}.command", "provider command needs a command", "add it here or in config")
    context.refuse_keys(keys, ("deny_tools",), place, "for a command", "remove it, and choose a narrower type")
    for key in keys.given(*MODEL_KEYS, *BUDGET_KEYS, "max_turns"):
        if getattr(keys, key):
            diagnostics.warn(f"{place}.{key}", "ignored; a command has no model, no turns and no cost")


def _check_type_keys(worker: Worker, keys: WorkerKeys, place: str, context: Context) -> None:
    """Report keys that the worker's type, in this type of fleet, needs and lacks, or cannot use."""
    diagnostics = context.diagnostics
    if context.type != "iterative":
        context.refuse_keys(keys, ("role",), place, f"in a {context.type} fleet", "remove it")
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


def _provider(keys: WorkerKeys, context: Context) -> str:
    return keys.provider if keys.given("provider") else context.config.provider


def base_worker(keys: WorkerKeys, type: str, place: str, context: Context) -> Worker:
    """Return a Worker with its settings, its own over the fleet's, but no dependencies, schema or item.

    A cap of 0 on an agent stands for the default, which `load` fills in.
    """
    config, provider = context.config, _provider(keys, context)
    is_agent = provider != "command"

    def setting(key: str) -> Any:
        if keys.given(key):
            return getattr(keys, key)
        return None if key in MODEL_KEYS and provider != config.provider else getattr(config, key)

    model, fallback_model, effort = (setting(key) if is_agent else None for key in MODEL_KEYS)
    model = model or ("sonnet" if provider == "claude" else None)
    if fallback_model and provider != "claude":
        context.diagnostics.warn(keys.place_of("fallback_model", place), f"ignored; {provider} has no fallback model")
    idle = setting("idle_timeout_seconds")
    return Worker(
        id=keys.id,
        type=type,
        task=keys.task,
        prompt=keys.task,
        depends_on=(),
        item=None,
        provider=provider,
        model=model,
        fallback_model=fallback_model if provider == "claude" and fallback_model != model else None,
        reasoning_effort=effort,
        command=None if is_agent else setting("command"),
        deny_tools=setting("deny_tools") if is_agent else (),
        max_budget_usd=_cap(keys, place, context) if is_agent else 0.0,
        max_turns=setting("max_turns") if is_agent else 0,
        timeout_seconds=setting("timeout_seconds") or None,
        idle_timeout_seconds=(_IDLE_SECONDS if idle is None and is_agent else idle) or None,
        retries=setting("retries"),
        access=build_access(keys, place, context.root, context.diagnostics, context.access),
        check=setting("check"),
        outputs=keys.outputs,
        output_schema=None,
        target_files=keys.target_files,
        branch=keys.branch,
        hide_repo=keys.hide_repo,
        untrusted=None,
    )


def _cap(keys: WorkerKeys, place: str, context: Context) -> float:
    """Return the budget that the worker gives, or else config; 0 if neither does."""
    for section, where in ((keys, place), (context.config, "config")):
        for key in section.given(*BUDGET_KEYS):
            cap: float = getattr(section, key)
            if not cap:
                fix = "write the most that one attempt may spend, or remove the key for the default"
                context.diagnostics.refuse(f"{where}.{key}", "an agent needs a cap above 0", fix)
            return cap
    return 0.0
