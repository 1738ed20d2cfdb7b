"""An attempt's checks: its message's schema or items, its `outputs`, its `target_files` and its `check` command.

They decide whether an attempt that reported success is done. That is never the agent's decision.
"""

import asyncio
import itertools

from fleet.base.digest import digest
from fleet.base.files import read_text
from fleet.base.layout import Layout
from fleet.base.text import some
from fleet.engine import ownership
from fleet.engine.events import Judged
from fleet.engine.images import surroundings
from fleet.engine.request import JobRequest
from fleet.engine.run import Run
from fleet.engine.scope import Scope
from fleet.engine.state import State, Step
from fleet.runner import log
from fleet.runner.job import MESSAGE_LIMIT, JobFolder
from fleet.spec.globs import matcher
from fleet.spec.output_schema import check_output
from fleet.spec.plan import Plan, Worker
from fleet.spec.values import FLEET_VARIABLES
from fleet.tasks.sources import ListsSoFar, answer_fault, author_of

OUTPUT_LIMIT = 50_000  # of a failed check or gate, as handed on
_CHECK = "_check-"  # with a digest of the checks: the name of a check's job, below its attempt's key
_SUBJECT = "its check"


def checks_of(plan: Plan, state: State, worker: Worker, step: Step) -> str:
    """Return a digest of all in the plan that decides whether this attempt passes its checks."""
    rules: tuple[object, ...] = worker.outputs, worker.output_schema, worker.target_files, worker.check
    if worker.feeds or worker.decides:
        lists = (plan.workers[id] for id in worker.feeds)
        rules += worker.decides, [(each.listing, each.target_files, each.outputs) for each in lists]
    if worker.check:
        rules += surroundings(plan, worker.access)
    if not worker.check or _unchanged_since_format_1(plan, state, worker, step, digest(*rules)):
        return digest(*rules)
    return digest(*rules, worker.access.env, worker.access.pass_env, plan.setup, plan.copy)


def have_changed(plan: Plan, state: State, worker: Worker) -> bool:
    """Whether the worker's latest attempt was judged by other checks than the plan has now."""
    worker = author_of(plan, state, worker)
    steps = state.worker(worker.id).steps
    return bool(steps and steps[-1].checks) and steps[-1].checks != checks_of(plan, state, worker, steps[-1])


def _unchanged_since_format_1(plan: Plan, state: State, worker: Worker, step: Step, old_digest: str) -> bool:
    """Whether a check that format 1 ran had today's `env` and `setup`. Its digest lacks them, so its job files tell."""
    if not (runs := state.series.get(f"{step.key}/{_CHECK}{old_digest}")):
        return step.checks == old_digest
    before = itertools.takewhile(lambda each: each is not runs[-1], state.steps.values())
    setups = [each for each in before if each.pins.saves_cache]
    try:
        check, *setup = (JobFolder(Layout(plan.root).job(each.key)).job() for each in (runs[-1], *setups[-1:]))
    except FileNotFoundError:
        return False
    env = {name: value for name, value in check.env.items() if name not in FLEET_VARIABLES}
    then = env, check.pass_env, setup[0].request.command if setup else None
    return then == (worker.access.env, worker.access.pass_env, plan.setup)


def failed_its_check(step: Step) -> bool:
    """Whether an attempt passed all but its `check` command."""
    return (step.failure or "").startswith(f"{_SUBJECT} failed")


async def judge(scope: Scope, worker: Worker, step: Step) -> None:
    """Record on the step what its checks found. They run again only if they have changed.

    A `check` that failed in an earlier run gets one more go too, which is cheaper than the work.
    """
    run = scope.run
    checks = checks_of(run.plan, run.state, worker, step)
    if step.checks != checks or (failed_its_check(step) and step.epoch != run.state.epoch):
        await run.saved.require(worker)
        failure = (
            await publish(run, worker, step)
            or await _unusable_answer(run, worker)
            or _missing_outputs(run, worker, step)
            or await _outside_targets(run, worker, step)
            or await _run_check(scope.inside(step), worker, checks)
        )
        if (step.checks, step.failure) != (checks, failure):
            run.record(Judged(step.key, checks, failure))
    elif not run.layout.result(worker.id).exists():
        await publish(run, worker, step)


async def publish(run: Run, worker: Worker, step: Step) -> str | None:
    """Write result.md. Returns what is wrong, if the message does not match the worker's schema."""
    message, failure = run.folder(step).final_message(), None
    if step.checks and (worker.feeds or worker.decides):  # it is checked again, and the user may have corrected it
        message = read_text(run.layout.result(worker.id), MESSAGE_LIMIT) or message
    if worker.output_schema is not None:
        try:
            message = await asyncio.to_thread(check_output, worker.output_schema, message) + "\n"
        except ValueError as mismatch:
            failure = str(mismatch)
    run.saved.write(run.layout.result(worker.id), message)
    return failure


def check_output_of(run: Run, step: Step) -> str:
    """Return what the check that failed this attempt printed."""
    checks = run.state.series.get(f"{step.key}/{_CHECK}{step.checks}")
    return log.printed(run.folder(checks[-1]).log, OUTPUT_LIMIT) if checks and checks[-1].cause != "ok" else ""


async def _unusable_answer(run: Run, worker: Worker) -> str | None:
    if not (worker.feeds or worker.decides):
        return None
    so_far = ListsSoFar.of(run.workspace.plan, run.state)
    message = read_text(run.layout.result(worker.id), MESSAGE_LIMIT) or ""
    return await asyncio.to_thread(answer_fault, so_far, worker, message)


def _missing_outputs(run: Run, worker: Worker, step: Step) -> str | None:
    folder = run.layout.output(worker.id)
    stale = ownership.untouched(run.layout, run.state, step, folder)
    missing = [name for name in worker.outputs if name in stale or not (folder / name).exists()]
    return f"it did not save {some(missing)} in its output folder" if missing else None


async def _outside_targets(run: Run, worker: Worker, step: Step) -> str | None:
    if not (worker.target_files and step.commit and step.pins.parent):
        return None
    changes = await asyncio.to_thread(run.git.repository.changes, step.pins.parent, step.commit)
    allowed = matcher(worker.target_files)
    outside = [change.path for change in changes if not allowed(change.path)]
    return f"it changed files outside its target_files: {some(outside)}" if outside else None


async def _run_check(scope: Scope, worker: Worker, checks: str) -> str | None:
    if not worker.check:
        return None
    return (await scope.command(_CHECK + checks, JobRequest(worker, worker.check), _SUBJECT)).failure
