"""The untrusted label: which workers read text that a stranger may have written."""

import os
from collections.abc import Mapping
from dataclasses import replace

from fleet.agents.types import TYPES
from fleet.spec.context import Context
from fleet.spec.plan import Worker

_WEB = "reads the web"


def has_shell(worker: Worker) -> bool:
    """Return whether a worker's type has a shell, or it has an MCP server or `model_api`, which may do as much.

    Any other `command` of another type is the user's own program, and not a shell.
    """
    return "shell" in TYPES[worker.type].tools or bool(worker.mcp) or bool(worker.model_api)


def reads_repository(worker: Worker) -> bool:
    """Return whether the repository's text reaches a worker. Its checklist and skills do so even with `hide_repo`."""
    has_its_skills = any(not os.path.isabs(skill.folder) for skill in worker.skills)
    return not worker.hide_repo or has_its_skills or bool(worker.listing and worker.listing.checklist)


def sources_in(workers: Mapping[str, Worker], context: Context) -> dict[str, str]:
    """Return the workers to which the plan gives untrusted text at first hand, each with the reason."""
    sources = {}
    for id, worker in workers.items():
        if TYPES[worker.type].public_network:
            sources[id] = _WEB
        elif not context.config.trust_repo and reads_repository(worker):
            sources[id] = "reads a repository that the plan does not trust"
    if context.type == "autoresearch" and "search" in workers:
        sources = dict.fromkeys(workers, "is briefed by research worker search") | sources
    return sources


def labelled(workers: Mapping[str, Worker], sources: Mapping[str, str]) -> dict[str, Worker]:
    """Label each source with its reason, and every worker that reads a source's work. An earlier label stays."""
    reasons = dict(sources)
    origins: dict[str, str] = {}  # by worker: the source through which untrusted text reaches it
    for id, worker in workers.items():
        upstream = worker.depends_on if worker.is_node else (*worker.depends_on, worker.parent or id)
        if id in sources:
            origins[id] = f"research worker {id}" if sources[id] == _WEB else f"{id}, which {sources[id]}"
        elif origin := next((origins[other] for other in upstream if other in origins), None):
            reasons[id], origins[id] = f"depends on {origin}", origin
    for id, worker in workers.items():
        if worker.repeats and origins:  # each round hands everyone the last one's work, logs and failures
            reasons.setdefault(id, f"is in a loop with {next(iter(origins.values()))}")
    return {id: replace(w, untrusted=w.untrusted or reasons[id]) if id in reasons else w for id, w in workers.items()}


def labelled_resolver(resolver: Worker, workers: Mapping[str, Worker]) -> Worker:
    """Label the resolver if any branch that it may have to merge is labelled."""
    source = next((worker.id for worker in workers.values() if worker.untrusted and worker.branch), None)
    if resolver.untrusted or not source:
        return resolver
    return replace(resolver, untrusted=f"merges the work of {source}, which is labelled")


def check_policy(workers: Mapping[str, Worker], places: Mapping[str, str], context: Context) -> None:
    """Refuse each labelled worker that has a shell, if `untrusted_input` is "refuse"."""
    if context.config.untrusted_input != "refuse":
        return
    remedy = "turn search off and trust the repository" if context.type == "autoresearch" else "take its shell away"
    refused = {places[id]: worker for id, worker in workers.items() if worker.untrusted and has_shell(worker)}
    for place, worker in refused.items():
        context.diagnostics.refuse(
            place,
            f'{worker.id} has a shell and {worker.untrusted}, and untrusted_input is "refuse"',
            f'{remedy}, or set config.untrusted_input to "approve"',
        )
