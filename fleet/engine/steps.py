"""The durable step. Its order is intent, runner, end record, ref, journal, and each part can be redone."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NoReturn

from fleet.base.errors import FleetError
from fleet.base.files import remove
from fleet.engine import receipts
from fleet.engine.halt import Halt, disk_full
from fleet.engine.jobs import Jobs
from fleet.engine.order import Order
from fleet.engine.slots import Seat
from fleet.engine.state import Step, own_name
from fleet.engine.work import Work
from fleet.runner.cleanup import clean_up
from fleet.runner.job import End, JobFolder

if TYPE_CHECKING:
    from fleet.engine.run import Run

INTERRUPTED = ("lost", "full", "rate_limit", "expired")  # ends that say nothing about the work, which then goes on
MOST_DEATHS = 10  # of one job's runners, in a row
_MOST_FILLS = 3  # each try began with room, so by then it is the job that fills the disk


class Steps:
    def __init__(self, run: "Run", jobs: Jobs, work: Work | None) -> None:
        self._run, self._state, self._jobs, self._work = run, run.state, jobs, work

    async def take(self, key: str, order: Order) -> None:
        """Wait for a seat, and run the job to its entry in the journal."""
        run = self._run
        seat = await run.slots.take(order.need)
        try:
            run.journal.require_in_place()
            if full := run.full_disk():
                self._pause(full)
            if order.worker:
                await run.saved.require(order.worker)
            with run.saved.in_use(self._jobs.user_folders(order)):
                await self._start(key, order, seat)
            await self._finish(step := self._state.steps[key])
            if step.end and step.end.cause == "full":
                self._pause(disk_full(f"the node {step.end.node}" if step.end.node else run.layout.root))
        finally:
            run.slots.release(seat)

    def adopt(self) -> dict[str, asyncio.Task[None]]:
        """Returns a task for each open step, by its key."""
        run, tasks = self._run, {}

        async def finish(step: Step, seat: Seat) -> None:
            await self._finish(step)
            run.slots.release(seat)

        receipts.restore_intents(run.layout, self._state, run.record)
        for step in self._state.steps.values():
            if step.end is None:
                run.folder(step).withdraw()
                if step.worker and _has_moved(run.folder(step)):
                    run.notice(f"The fleet has moved since {step.title} began, so it may have failed to save files.")
                tasks[step.key] = asyncio.create_task(finish(step, run.slots.adopt(Seat(step.slot, step.cap))))
            elif os.path.exists(run.layout.job(step.key) / "tmp"):  # the last to go
                asyncio.get_running_loop().run_in_executor(None, self._tidy, step)
        return tasks

    def _pause(self, why: Halt) -> NoReturn:
        self._run.slots.halt(why)
        raise why

    async def _start(self, key: str, order: Order, seat: Seat) -> None:
        run, folder = self._run, JobFolder(self._run.layout.job(key))
        pins = {**order.pins, "for": order.worker and order.worker.id}
        if order.commit:
            pins |= run.git.pins(order, seat.slot)
        if order.parent and order.agent and order.agent.branch:
            await run.advance(order.agent.branch, order.parent)
        if not folder.claimed:  # else a power cut took the intent, and its receipt too
            await asyncio.to_thread(self._jobs.prepare, folder, order, seat, pins)
            run.saved.note_start(folder)
        worker = order.agent and order.agent.id
        title = order.title if order.worker else own_name(order.title, run.plan.workers)
        intent = {"key": key, "title": title, "worker": worker, "cap": seat.cap, "slot": seat.slot, "pins": pins}
        receipts.keep(folder, "intent", {**intent, "number": len(self._state.steps)})
        run.record("intent", **intent)
        if run.slots.refusal(order.need):
            folder.withdraw()
        if not folder.claimed:
            await asyncio.to_thread(run.host.start, folder, title)

    async def _finish(self, step: Step) -> None:
        run, folder = self._run, self._run.folder(step)
        work = self._work if "commit" in step.pins else None
        end = await _in_own_thread(folder.wait)
        run.journal.require_in_place()
        if end.cause == "lost" and not step.pins.get("shipped"):
            await asyncio.to_thread(clean_up, folder, os.environ)
            end = folder.wait()
        earlier = [each.end and each.end.cause for each in self._state.series[step.series][-_MOST_FILLS:-1]]
        if [*earlier, end.cause] == ["full"] * _MOST_FILLS:
            end = end._replace(cause="failed", reason=f"it ran out of disk space {_MOST_FILLS} times in a row")
        entry = await asyncio.to_thread(self._collect, work, step, end) if work else {"commit": None, **end._asdict()}
        if entry["leaks"]:
            fate = "redacted from" if work else "left out of fleet's commits with"
            run.notice(f"{step.title} saved a login or pass_env value: it is {fate} {', '.join(entry['leaks'])}.")
        if end.cause != "unstarted":
            await run.saved.note_end(step, folder)
        run.record("end", key=step.key, **entry)
        if work and "worktree" in step.pins:  # before another job has it
            await asyncio.to_thread(work.checkouts.discard, work.checkout(folder, step.pins))
        asyncio.get_running_loop().run_in_executor(None, self._tidy, step)

    def _collect(self, work: Work, step: Step, end: End) -> dict[str, Any]:
        """Its entry for the journal. Once that is settled, its checkout may be gone, or be another job's."""
        folder = self._run.folder(step)
        if entry := receipts.kept(folder, "end"):
            return entry
        judged, commit = work.collect(step, folder, end, self._state.series[step.series])
        if judged != end and commit is None and self._run.full_disk(judged.reason):
            raise FleetError(judged.reason)  # the step stays open, and the next run takes the snapshot again
        receipts.keep(folder, "end", entry := {"commit": commit, **judged._asdict()})
        return entry

    def _tidy(self, step: Step) -> None:
        folder = self._run.folder(step)
        if self._work and "commit" in step.pins and "worktree" not in step.pins:
            self._work.checkouts.discard(self._work.checkout(folder, step.pins))
        if not (step.worker and step.end and step.end.cause in INTERRUPTED):  # else its conversation goes on
            remove(folder.home)
        remove(folder.tmp)


def _has_moved(folder: JobFolder) -> bool:
    try:
        return not folder.job().is_in(folder.path)
    except FileNotFoundError:
        return False


async def _in_own_thread(wait: Callable[[], End]) -> End:
    """For a wait that lasts hours: it must neither fill the thread pool nor keep the process from exiting."""
    done: Future[End] = Future()
    done.set_running_or_notify_cancel()

    def target() -> None:
        try:
            done.set_result(wait())
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=target, daemon=True).start()
    return await asyncio.wrap_future(done)
