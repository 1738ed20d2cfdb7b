"""The durable step, and the run that modes are written against.

A step's order is intent, runner, end record, ref, journal, and each part can be redone. So resuming a run
is calling its mode again: a step that has ended returns at once, and one that is still going is waited for.
"""

import asyncio
import os
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar, cast

from fleet.base.files import remove
from fleet.base.layout import Layout
from fleet.engine.halt import Halt, paused
from fleet.engine.instructions import Instructions
from fleet.engine.jobs import Jobs
from fleet.engine.journal import Journal
from fleet.engine.order import Order
from fleet.engine.preflight import needs_of
from fleet.engine.rights import Policy
from fleet.engine.slots import Seat, Slots
from fleet.engine.state import Step, WorkerStatus
from fleet.engine.work import Work
from fleet.hosts.host import Host
from fleet.runner.aftermath import clear_up
from fleet.runner.job import End, JobFolder
from fleet.spec.plan import Plan, Worker

T = TypeVar("T")
INTERRUPTED = ("lost", "rate_limit", "expired")  # ends that say nothing about the work, which then goes on


class Run:
    def __init__(
        self, plan: Plan, journal: Journal, host: Host, sandbox: str, work: Work | None, git_dir: Path | None
    ) -> None:
        self.plan, self.layout, self.host, self.sandbox = plan, Layout(plan.root), host, sandbox
        self.state, self.record = journal.state, journal.append
        self.slots = Slots(
            plan.max_concurrent,
            plan.max_budget_fleet,
            plan.launch_delay_seconds,
            spent=lambda: self.state.spent,
            is_paused=lambda: os.path.lexists(self.layout.paused),
            on_wait=lambda worker, reason: self.mark(worker, "WAITING", reason),
        )
        self.on_ask: Callable[[str], object] = lambda worker: None
        self._work = work
        self._jobs = Jobs(plan, sandbox, work, Policy(plan, git_dir, local=host.local), Instructions(plan, work))
        self._shared: dict[str, asyncio.Future[Any]] = {}
        self._adopted: dict[str, asyncio.Task[None]] = {}

    @property
    def git(self) -> Work:
        assert self._work, "only fleets in worktrees, and loops, keep their work in git"
        return self._work

    def folder(self, step: Step) -> JobFolder:
        return JobFolder(self.layout.job(step.key))

    async def step(self, key: str, order: Order) -> Step:
        """Run the job of this key, unless it has run. Raises Halt if it may not start."""
        if key in self._adopted:
            await self._adopted[key]
        if key not in self.state.steps:
            seat = await self.slots.take(order.need)
            try:
                await self._start(key, order, seat)
                await self._finish(self.state.steps[key])
            finally:
                self.slots.release(seat)
        return self.state.steps[key]

    async def latest(self, series: str) -> Step | None:
        """The latest attempt of a series, once it has ended."""
        while (steps := self.state.series.get(series)) and steps[-1].end is None:
            await self._adopted[steps[-1].key]
        return steps[-1] if steps else None

    async def command(self, series: str, order: Order) -> Step:
        """One of fleet's own jobs, run to an end that means something. A failure stands until the next run."""
        deaths = 0
        while True:
            step = await self.latest(series)
            if step and step.end:
                if step.end.cause == "killed" and (halt := self.slots.refusal(order.need)):
                    raise halt
                deaths += step.end.cause == "lost"
                failed_now = step.epoch == self.state.epoch and step.end.cause not in ("lost", "killed")
                if step.end.cause == "ok" or failed_now or deaths > 10:
                    return step
            await self.step(self.state.next_key(series), order)

    async def once(self, key: str, compute: Callable[[], T]) -> T:
        """A JSON value that is computed one time, in a thread, and is the same after a crash."""
        if key not in self.state.pins:
            self.record("pin", key=key, value=await asyncio.to_thread(compute))
        return cast(T, self.state.pins[key])

    async def shared(self, key: str, start: Callable[[], Awaitable[T]]) -> T:
        """Something that several tasks need, and only the first starts."""
        if key not in self._shared:
            self._shared[key] = asyncio.ensure_future(start())
        return cast(T, await asyncio.shield(self._shared[key]))

    def require_login(self, worker: Worker) -> None:
        """Pause the fleet, without using an attempt, if the login that the worker would get has expired."""
        login = needs_of(worker).login(os.environ) if self.host.local else None
        if login and login.expires_at and login.expires_at <= time.time():
            self.slots.halt(why := paused(f"the {worker.provider} login has expired. {login.fix}"))
            raise why

    def mark(self, id: str, status: WorkerStatus, reason: str | None = None, commit: str | None = None) -> None:
        worker = self.state.worker(id)
        if (worker.status, worker.reason, worker.commit) != (status, reason, commit):
            self.record("worker", id=id, status=status, reason=reason, commit=commit)

    def ask(self, id: str, token: str, reason: str) -> None:
        """Leave a worker waiting for `fleet approve`, which will cover `token`."""
        self.record("asks", id=id, token=token, reason=reason)
        self.on_ask(id)

    def notice(self, text: str | None) -> None:
        """Something for the user to read in the summary."""
        if text and text not in self.state.notices:
            self.record("notice", text=text)

    async def advance(self, branch: str, commit: str) -> None:
        self.notice(await asyncio.to_thread(self.git.refs.advance, branch, commit))
        if branch == self.plan.result_branch and self.state.result_branch != branch:
            self.record("result", branch=branch)

    def adopt(self) -> list[asyncio.Task[None]]:
        """Take over the jobs that an earlier supervisor left open, before anything new is admitted."""

        async def finish(step: Step, seat: Seat) -> None:
            await self._finish(step)
            self.slots.release(seat)

        for step in self.state.open.values():
            self.folder(step).withdraw()
            self.slots.adopt(seat := Seat(step.slot, step.cap))
            self._adopted[step.key] = asyncio.create_task(finish(step, seat))
        return list(self._adopted.values())

    def stop(self, why: Halt, worker: str | None = None) -> None:
        """Start nothing more, and stop what is running: of one worker, or of all."""
        self.slots.halt(why, worker=worker)
        for step in self.state.open.values():
            if worker in (None, step.pins.get("for")):
                self.folder(step).stop()

    async def _start(self, key: str, order: Order, seat: Seat) -> None:
        folder = JobFolder(self.layout.job(key))
        pins = {**order.pins, "for": order.worker and order.worker.id}
        if order.commit:
            pins |= self.git.pins(order, seat.slot)
        if order.parent and order.agent and order.agent.branch:
            await self.advance(order.agent.branch, order.parent)
        if not folder.claimed:  # else it is the journal that lost the intent
            await asyncio.to_thread(self._jobs.prepare, folder, order, seat, pins)
        worker = order.agent and order.agent.id
        self.record("intent", key=key, title=order.title, worker=worker, cap=seat.cap, slot=seat.slot, pins=pins)
        if self.slots.refusal(order.need):
            folder.withdraw()
        if not folder.claimed:
            await asyncio.to_thread(self.host.start, folder, order.title)

    async def _finish(self, step: Step) -> None:
        folder = self.folder(step)
        end, commit = await _in_own_thread(folder.wait), None
        if end.cause == "lost" and not step.pins.get("shipped"):
            end = end._replace(leaks=await asyncio.to_thread(clear_up, folder, os.environ))
        in_git = self._work is not None and "commit" in step.pins
        if in_git:
            end, commit = await asyncio.to_thread(self.git.collect, step, folder, end, self.state.series[step.series])
        self.record("end", key=step.key, commit=commit, **end._asdict())
        if end.leaks:
            fate = "redacted from" if in_git else "left out of fleet's commits with"
            self.notice(f"{step.title} saved a login or pass_env value: it is {fate} {', '.join(end.leaks)}.")
        if in_git:
            await asyncio.to_thread(self.git.checkouts.discard, self.git.checkout(folder, step.pins))
        asyncio.get_running_loop().run_in_executor(None, _tidy, folder, end)


def _tidy(folder: JobFolder, end: End) -> None:
    remove(folder.tmp)
    if end.cause not in INTERRUPTED:  # else the next attempt continues the conversation that it holds
        remove(folder.home)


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
