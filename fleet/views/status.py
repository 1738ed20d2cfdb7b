"""A fleet's status, in the shape of `status --json`. It reads no log and runs no git."""

import os
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from fleet.base import disk
from fleet.base.layout import Layout
from fleet.base.text import duration
from fleet.engine.events import Launched, Outcome, WorkerOutline, WorkerStatus
from fleet.engine.halt import StopReason
from fleet.engine.state import State, Step
from fleet.runner.job import FULL, End, JobFolder
from fleet.views.metering import Metered, cost_notices, metered_by, weakest

ITERATION_NOUNS = {"iterative": "round", "autoresearch": "attempt"}  # by type of fleet, for the loops


@dataclass
class WorkerRow:
    id: str
    type: str
    provider: str | None  # None for a list. A worker with candidates has its winner's
    model: str | None
    status: WorkerStatus
    reason: str | None
    attempts: int
    cost: float | None
    input_tokens: int
    output_tokens: int
    started_at: float | None
    finished_at: float | None
    branch: str | None
    commit: str | None
    untrusted: bool
    node: str | None
    last_msg: str | None
    parent: str | None
    revisions: int
    winner: str | None
    role: Literal["worker", "list", "candidate", "judge", "reviewer", "fixer"]
    item: str | None
    letter: str | None  # by which the judge knows a candidate
    forgiven: bool  # it did not finish, but it is optional
    metered: Metered | None  # who counted its cost; None if it has called no model


@dataclass
class IterationRow:
    n: int
    commit: str
    outcome: Outcome
    reason: str | None
    metric: float | None
    cost: float
    seconds: float | None
    files: int
    added: int
    deleted: int
    description: str
    metrics: Mapping[str, float]
    lane: str | None
    tried: bool  # the user handed it in, with `fleet try`


@dataclass
class Summary:
    """Counts of the fleet's work. A list counts as its items, and a worker with its crew as one."""

    total: int
    running: int
    done: int
    failed: int  # less those that are forgiven
    total_cost: float
    not_needed: int
    forgiven: int


@dataclass
class Status:
    """What `fleet status --json` prints. New keys and values may appear. Times are Unix seconds, costs dollars."""

    fleet: str
    type: Literal["dag", "worktree", "iterative", "autoresearch"]
    fleet_root: str
    status: Literal["pending", "running", "paused", "interrupted", "completed", "failed", "killed"]
    stop_reason: StopReason | None
    reason: str | None
    paused: bool
    sandbox: str | None
    supervisor_pid: int | None
    tmux_socket: str | None
    result_branch: str | None
    elapsed_seconds: float
    total_cost: float
    max_budget_fleet: float | None
    summary: Summary
    workers: list[WorkerRow]
    iteration: int | None
    lgtm_count: int | None
    best_metric: float | None
    best_spread: float | None
    holdout_baseline: float | None
    holdout_best: float | None
    iterations: list[IterationRow]
    notices: list[str]


def status_of(layout: Layout, state: State, pid: int | None, outline: Launched | None = None) -> Status:
    """Return the status. `pid` is the supervisor's, looked up before the journal was read.

    A fleet without a journal needs the `outline` of its plan.
    """
    launch, alive = outline or state.launch, pid is not None
    stop = state.stop if alive else state.outcome
    folders = {key: JobFolder(layout.job(key)) for key in state.open}
    live = {key: folder.end() or folder.live() for key, folder in folders.items()}
    running = {key for key, folder in folders.items() if alive or folder.alive}
    roster = outline.workers if outline else state.roster.values()
    rows = [_row(each, state, live, running, alive) for each in roster]
    _show_who_does_the_work(rows)
    cost = round(state.spent + sum(state.open[key].charge(end) for key, end in live.items()), 6)
    pieces = state.pieces_of_work(roster)
    counts = Counter("forgiven" if row.forgiven else row.status for row in rows if row.id in pieces)
    loop = state.loop
    return Status(
        fleet=launch.name,
        type=launch.type,
        fleet_root=str(layout.root),
        status=stop.status if stop else "running" if alive else "interrupted" if state.is_launched else "pending",
        stop_reason=stop.stop_reason if stop else None,
        reason=stop.reason or None if stop else _unrecorded_reason(layout, state, alive),
        paused=os.path.lexists(layout.paused) or bool(stop and stop.status == "paused"),
        sandbox=launch.sandbox,
        supervisor_pid=pid or None,
        tmux_socket=launch.socket,
        result_branch=state.result_branch,
        elapsed_seconds=round(
            state.elapsed + (time.time() - state.updated_at if alive and state.is_launched and not stop else 0), 3
        ),
        total_cost=cost,
        max_budget_fleet=launch.budget,
        summary=Summary(
            total=counts.total(),
            running=counts["RUNNING"],
            done=counts["DONE"],
            failed=counts["FAILED"],
            total_cost=cost,
            not_needed=counts["NOT_NEEDED"],
            forgiven=counts["forgiven"],
        ),
        workers=rows,
        iteration=max((*loop.steps, *loop.iterations), default=0) if launch.type in ITERATION_NOUNS else None,
        lgtm_count=loop.approvals if launch.type == "iterative" else None,
        best_metric=loop.best.metric if loop.best else None,
        best_spread=loop.best.spread if loop.best else None,
        holdout_baseline=loop.holdout_baseline,
        holdout_best=loop.holdout_best,
        iterations=[IterationRow(*loop.iterations[n]) for n in sorted(loop.iterations)],
        notices=[*state.notices, *cost_notices(state)],
    )


def status_schema() -> dict[str, Any]:
    """Return the JSON Schema of `status --json`."""
    from pydantic import TypeAdapter

    schema = TypeAdapter(Status).json_schema(mode="serialization")
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "fleet status --json"}


def counted(rows: list[WorkerRow], state: State) -> list[WorkerRow]:
    """Return the rows that stand for a piece of the fleet's work. Before the first launch there are none."""
    pieces = state.pieces_of_work(state.roster.values())
    return [row for row in rows if row.id in pieces]


def awaited_approval(state: State, id: str) -> str | None:
    """Return what `fleet approve` would cover for this worker. None once a launch has taken it up again."""
    worker = state.workers.get(id)
    return worker.asks if worker and worker.needs_person else None


def passed_a_check(state: State, id: str) -> bool:
    """Whether a `check` command ran on a worker's latest attempt, and passed."""
    attempts = tuple(f"{step.key}/" for step in state.attempts_for(id)[-1:])
    checks = [step for step in state.steps.values() if step.key.startswith(attempts) and step.kind == "check"]
    return bool(checks) and checks[-1].cause == "ok"


def progress_of(status: Status) -> str:
    """Return how much of the work is done, as in "3/4". What was not needed is no part of it."""
    return f"{status.summary.done}/{status.summary.total - status.summary.not_needed}"


def has_unpriced_work(status: Status) -> bool:
    """Whether `total_cost` counts an attempt as its cap, for want of a price. The true cost may be any amount."""
    return any(row.cost is None for row in status.workers)


def count_keeps(status: Status) -> int:
    return sum(row.outcome == "keep" for row in status.iterations)


def no_keeps(status: Status) -> str:
    """Return why the baseline is the best."""
    is_rewound = any(row.outcome == "reverted" for row in status.iterations)
    return "every kept change was reverted" if is_rewound else "no change was kept"


def author_of(row: IterationRow) -> str:
    """Return whose attempt this is: its lane's, or the user's."""
    return "your try" if row.tried else row.lane or ""


def is_untrusted(status: Status) -> bool:
    return any(row.untrusted for row in status.workers)


def time_of_step(step: Step) -> str:
    """Return how long a job ran, or has been running."""
    return duration(max(0, (step.end.finished_at if step.end else time.time()) - step.started_at))


def _unrecorded_reason(layout: Layout, state: State, alive: bool) -> str | None:
    """Return the reason for a stop that the supervisor could not record, since its disk had no room at all."""
    return FULL if state.is_launched and not alive and disk.is_full(layout.root) else None


def _show_who_does_the_work(rows: list[WorkerRow]) -> None:
    """Take the provider from the rows that run no job on it. A worker with candidates gets its winner's."""
    by_id, contested = {row.id: row for row in rows}, {row.parent for row in rows if row.role == "candidate"}
    for row in rows:
        if row.role == "list" or row.id in contested:
            winner = by_id.get(row.winner or "")
            row.provider, row.model = (winner.provider, winner.model) if winner else (None, None)


def _row(outline: WorkerOutline, state: State, live: dict[str, End], running: set[str], alive: bool) -> WorkerRow:
    worker, work, choice = state.worker(outline.id), state.attempts_for(outline.id), state.choices.get(outline.id)
    ends = [step.end or live[step.key] for step in worker.steps]
    last = worker.steps[-1] if worker.steps else None
    status, reason = worker.status, worker.reason
    if any(step.key in running for step in worker.steps) and alive:
        status, reason = "RUNNING", None  # attempts side by side: one's end does not end the others
    elif status == "RUNNING" and not (alive or (last and last.key in running)):
        ended = "its attempt has ended" if last else "its supervisor is gone"
        status, reason = "WAITING", f"{ended}; `fleet run` takes it from there"
    contest = state.choices.get(outline.parent or "")
    costs = [end.cost for end in ends if end.cost is not None]
    return WorkerRow(
        id=outline.id,
        type=outline.type,
        provider=outline.provider,
        model=outline.model,
        status=status,
        reason=reason,
        attempts=len(ends),
        cost=round(sum(costs), 6) if len(costs) == len(ends) else None,
        input_tokens=sum(end.input_tokens for end in ends),
        output_tokens=sum(end.output_tokens for end in ends),
        started_at=last.started_at if last else None,
        finished_at=ends[-1].finished_at if last and last.key not in running else None,
        branch=outline.branch,
        commit=worker.commit,
        untrusted=bool(outline.untrusted),
        node=ends[-1].node if ends else None,
        last_msg=ends[-1].last_msg or None if ends else None,
        parent=outline.parent,
        revisions=work[-1].pins.revision if work else 0,
        winner=choice.winner if choice and choice.winner in state.roster else None,
        role=outline.role,
        item=outline.item,
        letter=next((each.letter for each in contest.entrants if each.id == outline.id), None) if contest else None,
        forgiven=worker.forgiven,
        metered=weakest(map(metered_by, worker.steps, ends)),
    )
