"""One worker's attempts at one assignment, until it is done or has failed."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from fleet.agents.types import TYPES
from fleet.base.text import dollars
from fleet.engine import halt, ownership
from fleet.engine.control import KILLED_BY_HAND
from fleet.engine.halt import Halt
from fleet.engine.order import Order, account
from fleet.engine.run import Run
from fleet.engine.setup import SetupFailed, seed_for
from fleet.engine.state import Step, WorkerStatus
from fleet.engine.steps import INTERRUPTED
from fleet.modes import checks, prompt
from fleet.modes.prompt import Handoff
from fleet.runner.job import MOVED, OUTPUT_REMOVED, End
from fleet.spec.grants import needs_approval
from fleet.spec.plan import Worker

_FIRST_BACKOFF, _LONGEST_BACKOFF = 5, 900


@dataclass(frozen=True)
class Assignment:
    worker: Worker
    series: str
    fingerprint: Mapping[str, Any]  # an attempt with another fingerprint was at another assignment
    start: str | None = None  # the commit to work on; None in place
    rules: Sequence[str] = ()
    handoffs: Callable[[], Iterable[Handoff]] = tuple  # called in a thread, when an attempt starts
    before: Callable[[], None] = lambda: None  # likewise, unless the attempt continues another
    priority: int = 0
    edits: bool = True
    keeps_output: bool = False  # from one attempt to the next
    approval: str = "always"  # what an approval of it covers
    env: Mapping[str, str] = field(default_factory=dict)
    write: tuple[Path, ...] = ()
    hide: tuple[Path, ...] = ()


class Result(NamedTuple):
    status: WorkerStatus
    reason: str | None = None
    step: Step | None = None  # its last attempt
    commit: str | None = None  # what dependents build on
    halt: Halt | None = None  # set when the cause reaches beyond this worker


async def work(run: Run, assignment: Assignment) -> Result:
    """Take an assignment to its end, and record what became of the worker."""
    worker = assignment.worker
    try:
        result = await _attempts(run, assignment)
    except SetupFailed as failure:
        result = Result("FAILED", str(failure))
    except Halt as halted:
        result = _halted(run, halted)
    if result.status == "DONE" and worker.branch and result.step and result.step.commit:
        await run.advance(worker.branch, result.step.commit)
    if result.status != "WAITING":
        run.mark(worker.id, result.status, result.reason, result.step)
    return result


async def _attempts(run: Run, assignment: Assignment) -> Result:
    worker, started, deaths = assignment.worker, None, 0
    while True:
        await run.latest(assignment.series)
        series = run.state.series.get(assignment.series, [])
        tries = _trailing(series, lambda step: step.pins["fingerprint"] == assignment.fingerprint)
        if tries and (result := await _weigh(run, assignment, tries, just_ran=tries[-1] is started)):
            return result
        if run.state.worker(worker.id).status == "KILLED":
            raise run.slots.halted or halt.killed(KILLED_BY_HAND)
        if waiting := _await_approval(run, assignment):
            return waiting
        run.require_login(worker)
        order = await _next_order(run, assignment, tries)
        started = await run.step(run.state.next_key(assignment.series), order)
        deaths = deaths + 1 if _end(started).cause == "lost" else 0
        run.limit_deaths(started, deaths)


async def _weigh(run: Run, assignment: Assignment, tries: list[Step], *, just_ran: bool) -> Result | None:
    """What the attempts so far come to. None means that there should be another."""
    worker, last = assignment.worker, tries[-1]
    end = _end(last)
    if end.cause == "ok":
        await checks.judge(run, worker, last, assignment.env)
        if not last.failure:
            return Result("DONE", None, last, last.commit or assignment.start)
    if last.epoch != run.state.epoch:
        return None
    if end.cause == "killed":
        raise run.slots.halted or halt.killed(KILLED_BY_HAND)
    if end.cause == "expired" and just_ran:
        run.slots.halt(why := halt.paused(end.reason))
        raise why
    if end.cause == "rate_limit":
        run.slots.limit(account(worker), _retry_time(tries))
    if _goes_on(worker, tries):
        return None

    if end.cause != "ok":
        await checks.publish(run, worker, last)
    reason = _why_failed(worker, last)
    if end.cause == "login":
        why = halt.failed("workers_failed", f"{account(worker)} could not log in (see the worker {worker.id})")
        run.slots.halt(why, account=account(worker))
        return Result("FAILED", reason, last, halt=halt.failed("workers_failed", reason))
    if end.cause == "budget" and run.state.spent >= (run.plan.max_budget_fleet or float("inf")):
        return Result("FAILED", reason, last, halt=run.slots.out_of_budget())
    failures = sum(step.epoch == run.state.epoch and _failed(step) for step in tries[:-1]) + 1
    return Result("FAILED", reason, last) if failures > worker.retries or end.cause in INTERRUPTED else None


def _goes_on(worker: Worker, tries: list[Step]) -> bool:
    """Whether the last attempt was cut short by something that was not its own doing."""
    has_money = not worker.max_budget_usd or _spent(tries) < worker.max_budget_usd
    return _interrupted(tries[-1]) and has_money


def _interrupted(step: Step) -> bool:
    end = _end(step)
    could_not_resume = end.cause == "failed" and step.pins["resumes"] and not (end.session or end.output_tokens)
    return end.cause in INTERRUPTED or bool(could_not_resume)


def _failed(step: Step) -> bool:
    return bool(step.failure) or not (_end(step).cause in ("ok", "killed") or _interrupted(step))


def _why_failed(worker: Worker, step: Step) -> str:
    end = _end(step)
    if end.cause in INTERRUPTED:
        return f"{end.reason}, and it has spent its cap of {dollars(worker.max_budget_usd)}"
    return step.failure or end.reason


def _spent(tries: list[Step]) -> float:
    """By the interrupted attempts that the next would continue. They share one cap."""
    return sum(_end(step).cost or 0 for step in _trailing(tries, _interrupted))


def _retry_time(tries: list[Step]) -> float:
    end = _end(tries[-1])
    if end.retry_at and end.retry_at > end.finished_at:
        return min(end.retry_at, time.time() + 8 * 86400)
    in_a_row = len(_trailing(tries, lambda step: _end(step).cause == "rate_limit"))
    return end.finished_at + min(_LONGEST_BACKOFF, _FIRST_BACKOFF << (in_a_row - 1))


def _await_approval(run: Run, assignment: Assignment) -> Result | None:
    worker = assignment.worker
    why = needs_approval(run.plan, worker, sandboxed=run.sandbox != "none")
    # An autoresearch fleet's approval is part of the consent at launch.
    if not why or run.plan.problem or run.state.worker(worker.id).approved == assignment.approval:
        return None
    reason = f"waiting for approval: {why}"
    run.ask(worker.id, assignment.approval, reason)
    return Result("WAITING", reason, halt=halt.paused(f"{worker.id} is {reason}"))


async def _next_order(run: Run, assignment: Assignment, tries: list[Step]) -> Order:
    worker, start = assignment.worker, assignment.start
    earlier = tries[-1] if tries and _goes_on(worker, tries) else None
    spent = _spent(tries) if earlier else 0
    commits = bool(start and assignment.edits and TYPES[worker.type].writes_workspace)
    checkout = None if worker.hide_repo else (earlier and earlier.commit) or start
    seed = await seed_for(run, checkout and start)

    def begin() -> str:
        if not earlier:
            assignment.before()
        if not (earlier or assignment.keeps_output):
            _set_output_aside(run, worker)
        run.layout.output(worker.id).mkdir(parents=True, exist_ok=True)
        rules = [*assignment.rules, *([_CONTINUE] if earlier else [])]
        if earlier and _end(earlier).reason in (OUTPUT_REMOVED, MOVED):
            rules.append("Files that you saved in your output folder may be missing. Save them again.")
        handoffs = [*assignment.handoffs(), *_last_failure(run, worker, tries)]
        return prompt.compose(run, worker, rules, handoffs, edits=assignment.edits)

    return Order(
        worker.id,
        worker.access,
        worker.timeout_seconds,
        worker,
        begin=begin,
        priority=assignment.priority,
        cap=worker.max_budget_usd - spent,
        continues=earlier,
        edits=assignment.edits,
        commit=checkout,
        parent=start if commits else None,
        seed=seed,
        env=assignment.env,
        write=assignment.write,
        hide=assignment.hide,
        pins={
            "fingerprint": assignment.fingerprint,
            "resumes": bool(earlier and _end(earlier).session),
            "spent": spent,
        },
    )


_CONTINUE = "You were interrupted at this task. Whatever could be kept of your changes is in place: carry on."


def _last_failure(run: Run, worker: Worker, tries: list[Step]) -> Iterator[Handoff]:
    if failed := next(filter(_failed, reversed(tries)), None):
        afresh = " This attempt starts afresh, without its changes" if "parent" in failed.pins else ""
        yield Handoff(f"Why your last attempt failed.{afresh}", _why_failed(worker, failed))
        if output := checks.check_output_of(run, failed):
            yield Handoff("What the check printed", output)


def _set_output_aside(run: Run, worker: Worker) -> None:
    """Move earlier attempts' files away, so that none passes for this one's. The user's own stay."""
    layout, output, steps = run.layout, run.layout.output(worker.id), run.state.worker(worker.id).steps
    own, mixed = ownership.files_in(layout, run.state, output, steps)
    if steps:
        ownership.to_archive(layout, output, mixed)
        ownership.move_files(output, own, run.folder(steps[-1]).earlier_output)
        ownership.remove_empty_folders(output)
    else:  # any are a lost run's
        ownership.to_archive(layout, output, own + mixed)


def _halted(run: Run, halted: Halt) -> Result:
    stop = halted.stop
    if stop.status == "paused":
        return Result("PENDING", halt=halted)
    if stop.stop_reason in ("killed", "max_seconds"):
        return Result("KILLED", stop.reason, halt=run.slots.halted)  # one worker's kill halts no other
    return Result("SKIPPED", stop.reason, halt=halted)


def _trailing(steps: list[Step], fits: Callable[[Step], bool]) -> list[Step]:
    first = len(steps)
    while first and fits(steps[first - 1]):
        first -= 1
    return steps[first:]


def _end(step: Step) -> End:
    assert step.end, "only ended steps are weighed"
    return step.end
