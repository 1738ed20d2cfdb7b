"""The untrusted label: which workers read text that a stranger may have written."""

from collections.abc import Mapping
from dataclasses import replace

from fleet.agents.types import TYPES
from fleet.spec.context import Context
from fleet.spec.plan import Worker

_REPOSITORY = "reads a repository that the plan does not trust"


def has_shell(worker: Worker) -> bool:
    """Return whether a worker's type has a shell. A `command` of another type is the user's own program, not one."""
    return "shell" in TYPES[worker.type].tools


def labelled(workers: Mapping[str, Worker], context: Context) -> dict[str, Worker]:
    """Return `workers`, with `untrusted` set to the reason on each that reads untrusted text."""
    reasons: dict[str, str] = {}
    sources: dict[str, str] = {}  # the worker through which the untrusted text came in
    for id, worker in workers.items():
        upstream = next((sources[other] for other in worker.depends_on if other in sources), None)
        if TYPES[worker.type].public_network:
            reasons[id], sources[id] = "reads the web", f"research worker {id}"
        elif not context.config.trust_repo and not worker.hide_repo:
            reasons[id], sources[id] = _REPOSITORY, f"{id}, which {_REPOSITORY}"
        elif upstream:
            reasons[id], sources[id] = f"depends on {upstream}", upstream
    if context.type == "iterative" and sources:  # each round hands everyone the last one's work, logs and failures
        reasons = dict.fromkeys(workers, f"is in a loop with {next(iter(sources.values()))}") | reasons
    if context.type == "autoresearch" and "search" in workers:
        reasons.setdefault("experiment", "is briefed by research worker search")
    return {id: replace(worker, untrusted=reasons[id]) if id in reasons else worker for id, worker in workers.items()}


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
