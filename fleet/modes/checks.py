"""Whether an attempt that reported success is done: fleet's decision, never the agent's."""

import asyncio
from collections.abc import Mapping

from fleet.base.digest import digest
from fleet.base.files import remove, write_atomic
from fleet.base.text import one_line
from fleet.engine.order import Order
from fleet.engine.run import Run
from fleet.engine.setup import SetupFailed, seed_for
from fleet.engine.state import Step
from fleet.runner import log
from fleet.spec.globs import matcher
from fleet.spec.output import check_output
from fleet.spec.plan import Worker

OUTPUT_LIMIT = 50_000  # of a failed check or gate, as handed on


def checks_of(worker: Worker) -> str:
    return digest(worker.outputs, worker.output_schema, worker.target_files, worker.check)


async def judge(run: Run, worker: Worker, step: Step, env: Mapping[str, str]) -> None:
    """Record on the step what its checks found. Checks that have not changed do not run again."""
    checks = checks_of(worker)
    if step.checks != checks:
        failure = (
            publish(run, worker, step)
            or _missing_outputs(run, worker)
            or await _out_of_scope(run, worker, step)
            or await _check(run, worker, step, env)
        )
        run.record("judged", key=step.key, checks=checks, failure=failure)
    elif not run.layout.result(worker.id).exists():
        publish(run, worker, step)


def publish(run: Run, worker: Worker, step: Step) -> str | None:
    """Write result.md. Returns what is wrong, if the message does not match the worker's schema."""
    message, failure = run.folder(step).final_message(), None
    if worker.output_schema is not None:
        try:
            message = check_output(worker.output_schema, message) + "\n"
        except ValueError as mismatch:
            failure = str(mismatch)
    result = run.layout.result(worker.id)
    result.parent.mkdir(parents=True, exist_ok=True)
    if result.is_dir():
        remove(result)
    write_atomic(result, message)
    return failure


def check_output_of(run: Run, step: Step) -> str:
    """What the check that failed this attempt printed."""
    checks = run.state.series.get(f"{step.key}/_check-{step.checks}")
    return log.printed(run.folder(checks[-1]).log, OUTPUT_LIMIT) if checks else ""


def some(paths: list[str]) -> str:
    more = f" and {len(paths) - 5} more" if len(paths) > 5 else ""
    return ", ".join(one_line(path) for path in paths[:5]) + more


def _missing_outputs(run: Run, worker: Worker) -> str | None:
    missing = [name for name in worker.outputs if not (run.layout.output(worker.id) / name).exists()]
    return f"it did not save {some(missing)} in its output folder" if missing else None


async def _out_of_scope(run: Run, worker: Worker, step: Step) -> str | None:
    if not (worker.target_files and step.commit):
        return None
    changes = await asyncio.to_thread(run.git.repository.changes, step.pins["parent"], step.commit)
    allowed = matcher(worker.target_files)
    outside = [change.path for change in changes if not allowed(change.path)]
    return f"it changed files outside its target_files: {some(outside)}" if outside else None


async def _check(run: Run, worker: Worker, step: Step, env: Mapping[str, str]) -> str | None:
    if not worker.check:
        return None
    commit = step.commit or step.pins.get("commit")
    try:
        seed = await seed_for(run, commit)
    except SetupFailed as failure:
        return str(failure)
    order = Order(
        worker.id,
        worker.access,
        worker.timeout_seconds,
        worker,
        worker.check,
        commit=commit,
        seed=seed,
        env=env,
    )
    end = (await run.command(f"{step.key}/_check-{checks_of(worker)}", order)).end
    return f"its check failed: {end.reason}" if end and end.cause != "ok" else None
