"""Checks across workers: branches that clash, files that two may change, set-ups that a CLI cannot honour."""

import itertools
from collections.abc import Mapping

from fleet.agents import provider
from fleet.agents.provider import Request
from fleet.spec import globs, names
from fleet.spec.context import Context
from fleet.spec.overlap import overlaps
from fleet.spec.plan import Worker
from fleet.spec.problems import Findings, quoted

MAX_GLOBS = 50_000
_MOST_OVERLAPS = 20  # there may be millions


def check_branches(workers: Mapping[str, Worker], places: Mapping[str, str], context: Context) -> None:
    """Letter case is ignored, as some file systems ignore it."""
    owners = {f"fleet/{context.name}/result".lower(): "the result"}
    folders = {folder: "the result" for branch in owners for folder in _folders(branch)}
    for worker in workers.values():
        if not worker.branch or not (names.is_name(worker.id) and names.is_name(context.name)):
            continue
        place, branch, shown = f"{places[worker.id]}.branch", worker.branch.lower(), quoted(worker.branch)
        above = next((owners[folder] for folder in _folders(branch) if folder in owners), None)
        if not names.is_branch(worker.branch) or branch.startswith("refs/") or len(branch.encode()) > 240:
            fix = 'write a name such as "fix/login", or remove the key'
            context.findings.drop(place, f"{shown} is not a usable branch name", fix)
        elif branch in owners:
            fix = "put {item} in it, or remove the key" if worker.item else "rename it, or remove the key"
            context.findings.drop(place, f"{shown} is already the branch of {owners[branch]}", fix)
        elif other := above or folders.get(branch):
            message = f"git cannot keep {shown} beside the branch of {other}: one would be the other's folder"
            context.findings.drop(place, message, "rename it, or remove the key")
        else:
            owners[branch] = f"worker {worker.id}"
            folders.update(dict.fromkeys(_folders(branch), owners[branch]))


def _folders(branch: str) -> list[str]:
    return [branch[:index] for index, character in enumerate(branch[:240]) if character == "/"]


def check_overlaps(workers: Mapping[str, Worker], places: Mapping[str, str], findings: Findings) -> None:
    targets = {id: worker.target_files for id, worker in workers.items()}
    sizes = (len(globs.alternatives(pattern)) for patterns in targets.values() for pattern in patterns)
    if any(total > MAX_GLOBS for total in itertools.accumulate(sizes)):
        findings.refuse("workers", f"target_files hold over {MAX_GLOBS:,} globs", 'name folders, as "src/"')
        return
    graph = {id: worker.depends_on for id, worker in workers.items()}
    for first, second, path in itertools.islice(overlaps(graph, targets), _MOST_OVERLAPS):
        same_entry = places[first] == places[second]
        findings.refuse(
            f"{places[second]}.target_files",
            f"{first} and {second} overlap: both may change {quoted(path)}",
            "put {item} in each glob" if same_entry else "narrow the globs, or make one depend on the other",
        )


def check_providers(workers: Mapping[str, Worker], places: Mapping[str, str], findings: Findings) -> None:
    asked: dict[Request, str | None] = {}
    for worker in workers.values():
        place, request = places[worker.id], worker.request
        if request in asked or not findings.unread.isdisjoint((f"{place}.provider", "config.provider")):
            continue
        if worker.provider == "command" and not worker.command:
            continue  # refused already, at its key
        refusal = provider(worker.provider).refusal(request)
        if place == "search" and "web" in worker.deny_tools:
            refusal = refusal or "a search needs the web, which deny_tools takes away"
        if refusal and place != "search":
            findings.refuse(place, refusal, f"change that setting, or the provider of {worker.id}")
        elif refusal and refusal not in asked.values():
            findings.refuse(place, refusal, 'set "search": {"enabled": false}, or change config')
        asked[request] = refusal
