"""The roster's members as Workers: prompts read, `{item}` filled in, keys that do nothing refused."""

import os
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from fleet.agents.types import TYPES
from fleet.base.layout import Layout
from fleet.spec import globs, names, reader
from fleet.spec.context import Context, refuse_keys
from fleet.spec.keys import WorkerKeys
from fleet.spec.output import check_schema
from fleet.spec.paths import checked_globs, resolve
from fleet.spec.plan import Worker
from fleet.spec.problems import Unfit, quoted
from fleet.spec.roster import Member
from fleet.spec.settings import BUDGET_KEYS, MODEL_KEYS, configured, provider_of

ITEM = "{item}"


def build_workers(members: list[Member], reviewer: str | None, context: Context) -> dict[str, Worker]:
    templates: dict[str, Worker] = {}
    checked_schemas: dict[str, Any] = {}
    workers = {}
    for member in members:
        keys, place = member.keys, member.place
        if place not in templates:
            type = _type(keys, member.id == reviewer, context)
            templates[place] = replace(
                configured(keys, type, place, context),
                prompt=_prompt(keys, place, context),
                outputs=_outputs(keys, place, context),
                output_schema=_schema(keys, place, context, checked_schemas),
            )
            if context.findings.unread.isdisjoint((f"{place}.type", f"{place}.provider", "config.provider")):
                _check_provider_keys(templates[place], keys, place, context)
                _check_type_keys(templates[place], keys, place, context)
        workers[member.id] = _instance(templates[place], member, context)
    return workers


def _type(keys: WorkerKeys, is_reviewer: bool, context: Context) -> str:
    if keys.type or is_reviewer:
        return keys.type or "reviewer"
    return "code-run" if context.type == "worktree" or provider_of(keys, context) == "command" else "read-only"


def _edits_a_worktree(worker: Worker, context: Context) -> bool:
    return context.in_worktrees and TYPES[worker.type].writes_workspace


def _instance(template: Worker, member: Member, context: Context) -> Worker:
    keys, item = member.keys, member.item
    worker = replace(template, id=member.id, depends_on=member.depends_on, item=item)
    patterns, branch = keys.target_files, keys.branch
    if item is not None:
        growth = worker.prompt.count(ITEM) * (len(item) - len(ITEM))
        if len(worker.prompt) + growth > reader.MAX_PROMPT:
            context.findings.refuse(f"{member.place}.task", "an item takes the prompt over 2 MB", "shorten it")
        else:
            worker = replace(worker, prompt=worker.prompt.replace(ITEM, item))
            worker = replace(worker, task=worker.task.replace(ITEM, item))
        patterns = tuple(pattern.replace(ITEM, globs.escape(item)) for pattern in patterns)
        branch = branch and branch.replace(ITEM, member.id.removeprefix(f"{keys.id}-"))
    if not _edits_a_worktree(worker, context):
        return worker
    return replace(
        worker,
        target_files=checked_globs(patterns, context.top, f"{member.place}.target_files", context.findings),
        branch=branch or f"fleet/{context.name}/workers/{member.id}",
    )


def _prompt(keys: WorkerKeys, place: str, context: Context) -> str:
    path, prompt = Layout(context.root).prompt(keys.id), keys.task
    try:
        if names.is_name(keys.id) and os.path.lexists(path):
            prompt = reader.read_file(path, reader.MAX_PROMPT)
        elif len(prompt.encode()) > reader.MAX_PROMPT:
            raise Unfit("the prompt is larger than 2 MB", "move long material to files in shared/")
        if not prompt.strip() and provider_of(keys, context) != "command" and not keys.command:
            raise Unfit("the worker has no prompt", f"write one in {path}, or remove that file and set task")
    except Unfit as unfit:
        fix = unfit.fix if os.path.lexists(path) or prompt.strip() else f"set task, or write {path}"
        context.findings.refuse(f"{place}.task", unfit.message, fix)
    return prompt


def _outputs(keys: WorkerKeys, place: str, context: Context) -> tuple[str, ...]:
    paths = [PurePosixPath(name) for name in keys.outputs]
    for path in paths:
        if path.is_absolute() or ".." in path.parts or path.parts[:1] in ((), ("~",)):
            message = f"{quoted(path)} is not a file in the worker's output folder"
            context.findings.refuse(f"{place}.outputs", message, 'write a name such as "report.md"')
    return tuple(dict.fromkeys(map(str, paths)))


def _schema(keys: WorkerKeys, place: str, context: Context, checked: dict[str, Any]) -> Any:
    """`checked` remembers the good ones, since checking is slow and many workers share one."""
    schema, place = keys.output_schema, f"{place}.output_schema"
    if schema is None or (source := repr(schema)) in checked:
        return checked.get(repr(schema))
    try:
        if isinstance(schema, str):
            text = reader.read_file(resolve(schema.strip(), context.root), reader.MAX_FILE)
            schema = reader.parse(text, context.findings, place)
        check_schema(schema)
    except reader.BadSyntax as bad:
        context.findings.refuse(place, f"{keys.output_schema}, {bad.position}: {bad.message}", bad.fix)
    except Unfit as unfit:
        context.findings.refuse(place, unfit.message, unfit.fix)
    else:
        checked[source] = schema
    return schema


def _check_provider_keys(worker: Worker, keys: WorkerKeys, place: str, context: Context) -> None:
    findings = context.findings
    if worker.provider != "command":
        fix = 'set "provider": "command", or remove it'
        refuse_keys(keys, ("command",), place, f"on provider {worker.provider}", fix, findings)
        return
    if not worker.command and "config.command" not in findings.unread:
        findings.refuse(f"{place}.command", "provider command needs a command", "add it here or in config")
    refuse_keys(keys, ("deny_tools",), place, "for a command", "remove it, and choose a narrower type", findings)
    for key in keys.given(*MODEL_KEYS, *BUDGET_KEYS, "max_turns"):
        if getattr(keys, key):
            findings.warn(f"{place}.{key}", "ignored; a command has no model, no turns and no cost")


def _check_type_keys(worker: Worker, keys: WorkerKeys, place: str, context: Context) -> None:
    findings = context.findings
    if context.type != "iterative":
        refuse_keys(keys, ("role",), place, f"in a {context.type} fleet", "remove it", findings)
    if not TYPES[worker.type].writes_output and set(worker.outputs) - {"result.md"}:
        message = f"a {worker.type} worker can save no file"
        findings.refuse(f"{place}.outputs", message, 'give it a type that can, such as "write", or remove this')
    if not context.in_worktrees:
        fix = 'set "repo", or the type "worktree"; or remove it'
        refuse_keys(keys, ("target_files", "branch"), place, "in a fleet that runs in place", fix, findings)
    elif not _edits_a_worktree(worker, context):
        fix = 'remove it, or set "type" to "write" or "code-run"'
        refuse_keys(keys, ("target_files", "branch"), place, f"on a {worker.type} worker", fix, findings)
    elif keys.hide_repo:
        message = f"a {worker.type} worker edits a worktree, so it must see the repository"
        findings.refuse(f"{place}.hide_repo", message, 'remove it, or set a "type" that does not edit')
    elif context.type == "worktree" and not keys.target_files:
        message = "a worker that edits in a worktree fleet must say which files"
        findings.refuse(f"{place}.target_files", message, 'add globs, such as ["src/api/"]')
    elif keys.for_each is None and f"{place}.for_each" not in findings.unread:
        for key, texts in (("target_files", keys.target_files), ("branch", [keys.branch or ""])):
            if any(ITEM in text for text in texts):
                findings.refuse(f"{place}.{key}", f"{ITEM} means nothing without for_each", "add for_each")
