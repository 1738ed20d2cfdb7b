"""Checks of a plan as a whole: keys that would do nothing in it, and workers that conflict."""

import itertools
from collections.abc import Mapping, Sequence

from fleet.agents import provider
from fleet.agents.provider import Request
from fleet.agents.types import TYPES
from fleet.base.files import read_text
from fleet.base.text import some
from fleet.spec import extensions, globs, growth, names, trust
from fleet.spec.commands import named_files
from fleet.spec.context import Context
from fleet.spec.diagnostics import Diagnostics, quoted
from fleet.spec.keys import EXTENSION_KEYS, MODEL_KEYS
from fleet.spec.plan import MODEL_VARIABLE, CommonFile, Plan, Worker
from fleet.spec.reader import MB
from fleet.spec.sections import Sections

MAX_GLOBS = 50_000
_MOST_OVERLAPS = 20  # there may be millions
_LONGEST_BRANCH = 240  # bytes
_ONLY_FOR = {
    "max_iterations": ("iterative", "autoresearch"),
    "max_seconds": ("iterative", "autoresearch"),
    "reviewer_lgtm_count": ("iterative",),
    "target_metric": ("autoresearch",),
    "max_plateau": ("autoresearch",),
}


def check_fleet_keys(file: Sections, context: Context) -> None:
    """Refuse a section that this type of fleet lacks, and fleet-wide keys that would do nothing in it."""
    refuse, why = context.diagnostics.refuse, f"in a fleet of type {context.type}"
    if context.type == "autoresearch":
        if "problem" not in file.present:
            refuse("problem", "an autoresearch fleet needs a problem", 'add "problem": {"eval_command": ...}')
        if file.workers:
            refuse("workers", "an autoresearch fleet makes its own workers", "put their settings in config")
    else:
        if not file.workers:
            context.diagnostics.drop("workers", "the fleet has no workers", 'add "workers": [{"id": ..., "task": ...}]')
        for key in sorted(file.present & {"problem", "search"}):
            refuse(key, f"this does nothing {why}", 'remove it, or set "type": "autoresearch"')
    for key, types in _ONLY_FOR.items():
        if context.type not in types:
            fix = f"remove it; it is for {' and '.join(types)} fleets"
            context.refuse_keys(file.stop_when, (key,), "stop_when", why, fix)
            context.refuse_keys(file.config, (key,), "config", why, fix)
    rounds = file.max_iterations(context.type)
    if context.type == "iterative" and file.stop_when.reviewer_lgtm_count > rounds:
        context.diagnostics.warn("stop_when.reviewer_lgtm_count", f"{rounds} rounds cannot give so many approvals")
    if context.type in ("iterative", "autoresearch"):
        context.refuse_keys(file.config, ("revisions",), "config", why, "remove it; it is for dag and worktree fleets")
    if context.type != "worktree":
        context.refuse_keys(file.top_level, ("final_review",), "", why, 'remove it, or set "type": "worktree"')
    if not file.top_level.final_review and "final_review" not in context.diagnostics.dropped:
        context.refuse_keys(
            file.config, ("final_revisions",), "config", "without final_review", "add that, or remove it"
        )
    _check_worktree_keys(file, context)


def _check_worktree_keys(file: Sections, context: Context) -> None:
    config, diagnostics = file.config, context.diagnostics
    if context.type == "autoresearch":
        context.refuse_keys(config, ("gate",), "config", "in autoresearch", "use problem.check_command")
    if not context.in_worktrees:
        why, fix = "in a fleet that runs in place", 'set "repo" to run in worktrees, or remove it'
        context.refuse_keys(file.top_level, ("base",), "", why, fix)
        context.refuse_keys(config, ("setup", "setup_inputs", "copy_"), "config", why, fix)
        if context.type != "iterative":
            context.refuse_keys(config, ("gate",), "config", why, f'use "check" on a worker, {fix}')
        return
    if not config.setup and "config.setup" not in diagnostics.dropped:
        context.refuse_keys(config, ("setup_inputs",), "config", "without setup", "add setup, or remove it")
    if (base := file.top_level.base) and (base.startswith("-") or not base.isprintable()):
        diagnostics.refuse("base", f"{quoted(base)} cannot name a commit", "write a branch, a tag or a hash")


def check_workers(
    workers: dict[str, Worker],
    places: dict[str, str],
    reviewers: Sequence[str],
    common: Sequence[CommonFile],
    context: Context,
) -> None:
    """Run the checks that need every worker built. `places` maps each id to its place in fleet.json."""
    diagnostics, config = context.diagnostics, context.config
    _check_branches(workers, places, context)
    _check_overlaps(workers, places, common, diagnostics)
    _check_providers(workers, places, diagnostics)
    extensions.check_servers(workers, places, diagnostics)
    _check_unused(workers, context)
    trust.check_policy(workers, places, context)
    providers = {config.provider, *(worker.provider for worker in workers.values())}
    if "command" not in providers and not any(place.endswith(".provider") for place in diagnostics.dropped):
        fix = 'set "provider": "command", or remove it'
        context.refuse_keys(config, ("command", "model_api"), "config", "while no worker is on provider command", fix)
    _check_gateway(workers, context)
    _check_models_are_read(workers, places, context)
    if config.provider == "command":
        is_read = any(worker.model_api and worker.model == config.model for worker in workers.values())
        for key in config.given(*(key for key in MODEL_KEYS if not (key == "model" and is_read))):
            diagnostics.warn(f"config.{key}", "ignored; the fleet-wide provider is command, and no program takes it")
    if reviewers and not any(TYPES[w.type].writes_workspace for w in workers.values() if w.id not in reviewers):
        diagnostics.warn("workers", 'no builder may edit the workspace; give one the type "write" or "code-run"')


def _check_gateway(workers: Mapping[str, Worker], context: Context) -> None:
    """Refuse `model_api` without the gateway, and a fleet-wide `gateway` or `price` that no agent would get."""
    config, owners = context.config, [worker for worker in workers.values() if not worker.candidates]
    if not config.gateway and (callers := [each.id for each in owners if each.model_api]):
        message = f"model_api (of {some(callers, 3)}) works only through the gateway"
        fix = "remove this; or remove model_api and name the key in pass_env, which leaves the program with no cap"
        context.diagnostics.refuse("config.gateway", message, fix)
    if context.diagnostics.problems:
        return
    if config.provider == "command" and not any(each.calls_model for each in owners):
        context.refuse_keys(config, ("gateway",), "config", "while no worker calls a model", "remove it")
    if not any(each.price for each in owners):
        why = "while no agent is on the fleet-wide provider and model"
        context.refuse_keys(config, ("price",), "config", why, "move it to the worker whose model it is for")


def _check_models_are_read(workers: Mapping[str, Worker], places: Mapping[str, str], context: Context) -> None:
    """Warn of a program's `model` that neither its command nor a file that this names seems to read."""
    owners = (each for each in workers.values() if each.model_api and each.model and not each.candidates)
    for command, worker in {each.command or (): each for each in owners}.items():
        files = (path for folder in (context.glob_root, context.root) for path in named_files(command, folder))
        texts = itertools.chain(command, (read_text(path, MB) or "" for path in files))
        if not any(MODEL_VARIABLE in text for text in texts):
            message = f"its command does not mention ${MODEL_VARIABLE}, and only that tells a program the `model`"
            context.diagnostics.warn(places[worker.id], message)


def _check_unused(workers: Mapping[str, Worker], context: Context) -> None:
    """Refuse fleet-wide services, extensions and guards that no job would get."""
    config, owners = context.config, [worker for worker in workers.values() if not worker.candidates]
    if context.diagnostics.problems:  # a problem may have cost a worker its type or its check
        return
    if not (config.gate or any(each.runs_programs or each.check for each in owners)):
        context.refuse_keys(config, ("services",), "config", "with no shell, check or gate", "remove it")
    may_resolve = config.provider != "command" and any(each.branch for each in owners)  # the resolver has a shell
    if config.dangerous_commands == "block" and not (may_resolve or any(each.blocks_dangers for each in owners)):
        why = "without an agent CLI that has a shell"
        context.refuse_keys(config, ("dangerous_commands",), "config", why, "remove it")
    if all(each.provider == "command" for each in owners):
        asked = tuple(key for key in EXTENSION_KEYS if getattr(config, key))
        context.refuse_keys(config, asked, "config", "while every worker is a command", "remove it")


def check_checklists(plan: Plan, places: Mapping[str, str], diagnostics: Diagnostics) -> None:
    """Refuse a checklist with an entry that could not run. Unlike an agent's list, it is known before the launch."""
    for worker in plan.nodes:
        if worker.listing and worker.listing.checklist:
            with diagnostics.at(f"{places[worker.id]}.for_each"):
                growth.arranged(plan, {}, worker.id, [growth.checklist_items(worker.listing, ())])


def _check_branches(workers: Mapping[str, Worker], places: Mapping[str, str], context: Context) -> None:
    """Refuse branch names that are invalid or that conflict. Letter case is ignored, as some file systems ignore it."""
    owners = {f"fleet/{context.name}/result".lower(): "the result"}
    folders = {folder: "the result" for branch in owners for folder in _folders(branch)}
    for worker in workers.values():
        if worker.is_template or not worker.branch or not (names.is_name(worker.id) and names.is_name(context.name)):
            continue
        place, branch, shown = f"{places[worker.id]}.branch", worker.branch.lower(), quoted(worker.branch)
        above = next((owners[folder] for folder in _folders(branch) if folder in owners), None)
        if not names.is_branch(worker.branch) or branch.startswith("refs/") or len(branch.encode()) > _LONGEST_BRANCH:
            fix = 'write a name such as "fix/login", or remove the key'
            context.diagnostics.drop(place, f"{shown} is not a usable branch name", fix)
        elif branch in owners:
            fix = "put {item} in it, or remove the key" if worker.item else "rename it, or remove the key"
            context.diagnostics.drop(place, f"{shown} is already the branch of {owners[branch]}", fix)
        elif other := above or folders.get(branch):
            message = f"git cannot keep {shown} beside the branch of {other}: one would be the other's folder"
            context.diagnostics.drop(place, message, "rename it, or remove the key")
        else:
            owners[branch] = f"worker {worker.id}"
            folders.update(dict.fromkeys(_folders(branch), owners[branch]))


def _folders(branch: str) -> list[str]:
    """Return the folders that git needs for a branch: "a" and "a/b" for "a/b/c"."""
    return [branch[:index] for index, character in enumerate(branch[:_LONGEST_BRANCH]) if character == "/"]


def _check_overlaps(
    workers: Mapping[str, Worker], places: Mapping[str, str], common: Sequence[CommonFile], diagnostics: Diagnostics
) -> None:
    """Refuse two workers that may change the same file, unless one depends on the other."""
    sizes = (
        len(globs.alternatives(each)) for worker in workers.values() if worker.is_node for each in worker.target_files
    )
    if any(total > MAX_GLOBS for total in itertools.accumulate(sizes)):
        diagnostics.refuse("workers", f"target_files hold over {MAX_GLOBS:,} globs", 'name folders, as "src/"')
        return
    for first, second, path in itertools.islice(growth.clashes(workers, common), _MOST_OVERLAPS):
        same_entry = places[first] == places[second]
        fix = "put {item} in each glob" if same_entry else "narrow the globs, or make one depend on the other"
        diagnostics.refuse(
            f"{places[second]}.target_files",
            f"{first} and {second} overlap: both may change {quoted(path)}",
            f"{fix}. A file that all must change goes in config.common_files",
        )


def _check_providers(workers: Mapping[str, Worker], places: Mapping[str, str], diagnostics: Diagnostics) -> None:
    """Refuse settings that a worker's agent CLI cannot honour. Identical settings are reported once."""
    asked: dict[Request, str | None] = {}
    for worker in workers.values():
        place, request = places[worker.id], worker.request
        if request in asked or not diagnostics.dropped.isdisjoint((f"{place}.provider", "config.provider")):
            continue
        if worker.candidates or (worker.provider == "command" and not worker.command):
            continue  # it runs no job, or was refused already at its key
        refusal = provider(worker.provider).refusal(request)
        if place == "search" and "web" in worker.deny_tools:
            refusal = refusal or "a search needs the web, which deny_tools takes away"
        if refusal and place != "search":
            diagnostics.refuse(place, refusal, f"change that setting, or the provider of {worker.id}")
        elif refusal and refusal not in asked.values():
            diagnostics.refuse(place, refusal, 'set "search": {"enabled": false}, or change config')
        asked[request] = refusal
