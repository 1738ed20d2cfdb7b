"""Holding a worker back until `fleet approve`: for its `needs_approval`, or for untrusted text that reaches a shell."""

from typing import NamedTuple

from fleet.engine import halt
from fleet.engine.run import Run
from fleet.engine.scope import Result
from fleet.spec.grants import approval_reason
from fleet.spec.plan import Worker


class Tokens(NamedTuple):
    """The names of what an approval covers. When that changes, so does its name, and the worker waits again."""

    everything: str = "always"
    own: str = "always"  # less its siblings' results, so that all items can be approved before the first has run


def untrusted_shell(run: Run, worker: Worker) -> str | None:
    """Return why a labelled worker must be approved in this run, or None."""
    return approval_reason(run.plan, worker, sandboxed=run.workspace.sandbox != "none")


def wait_for_approval(run: Run, worker: Worker, tokens: Tokens) -> Result | None:
    """Return a waiting result, if the worker needs an approval that it does not have."""
    why = untrusted_shell(run, worker)
    token = tokens.everything if why else tokens.own
    if not (why or worker.needs_approval) or token in run.state.worker(worker.id).approved:
        return None
    reason = f"waiting for approval: {why}" if why else "waiting for approval"
    run.ask(worker.id, token, reason)
    return Result(
        "WAITING",
        reason,
        halt=halt.paused(f"{worker.parent if worker.is_node and worker.parent else worker.id} is {reason}"),
    )


def wait_for_an_answer(run: Run, worker: Worker, reason: str) -> Result:
    """Return the result of a worker that is paused until the user gives a note, or picks a candidate."""
    run.ask(worker.id, None, reason)
    return Result("WAITING", reason, halt=halt.paused(f"{worker.id} waits for you: {reason}"))
