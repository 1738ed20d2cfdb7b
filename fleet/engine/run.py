"""The run that modes are written against.

Resuming a run is calling its mode again: a step that has ended returns at once, and one that is still going is
waited for.
"""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from fleet.base import disk
from fleet.base.layout import Layout
from fleet.base.text import one_line
from fleet.engine.halt import Halt, disk_full, fault, paused
from fleet.engine.instructions import Instructions
from fleet.engine.jobs import Jobs
from fleet.engine.journal import Journal
from fleet.engine.order import Order
from fleet.engine.preflight import needs_of
from fleet.engine.rights import Policy
from fleet.engine.saved import SavedFiles
from fleet.engine.slots import Slots
from fleet.engine.state import Step, WorkerStatus
from fleet.engine.steps import INTERRUPTED, MOST_DEATHS, Steps
from fleet.engine.work import Work
from fleet.hosts.host import Host
from fleet.runner.job import JobFolder
from fleet.spec.plan import Plan, Worker

T = TypeVar("T")


class Run:
    def __init__(
        self, plan: Plan, journal: Journal, host: Host, sandbox: str, work: Work | None, git_dir: Path | None
    ) -> None:
        self.plan, self.layout, self.host, self.sandbox = plan, Layout(plan.root), host, sandbox
        self.journal, self.state, self.record = journal, journal.state, journal.append
        self.saved = SavedFiles(plan, self.state, self.record, self.notice)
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
        jobs = Jobs(plan, sandbox, work, Policy(plan, git_dir, local=host.local), Instructions(plan, work))
        self._steps = Steps(self, jobs, work)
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
            await self._steps.take(key, order)
        return self.state.steps[key]

    async def latest(self, series: str) -> Step | None:
        """The latest attempt of a series, once they have all ended."""
        steps = self.state.series.get(series, [])
        while step := next((step for step in steps if step.end is None), None):
            await self._adopted[step.key]
        return steps[-1] if steps else None

    async def command(self, series: str, order: Order) -> Step:
        """One of fleet's own jobs, run to an end that means something. A failure stands until the next run."""
        deaths = 0
        while True:
            step = await self.latest(series)
            if step and step.end:
                if step.end.cause == "killed" and (halt := self.slots.refusal(order.need)):
                    raise halt
                failed_now = step.epoch == self.state.epoch and step.end.cause not in (*INTERRUPTED, "killed")
                if step.end.cause == "ok" or failed_now:
                    return step
            step = await self.step(self.state.next_key(series), order)
            deaths += bool(step.end and step.end.cause == "lost")
            self.limit_deaths(step, deaths)

    def limit_deaths(self, step: Step, in_a_row: int) -> None:
        """A job whose runner keeps dying has not failed, but to go on trying would not help it."""
        if step.end and in_a_row >= MOST_DEATHS:
            raise fault(f"{step.title} was cut off {in_a_row} times in a row: {step.end.reason}")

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

    def full_disk(self, said: str = "") -> Halt | None:
        """The reason to pause, if there is no room for jobs or for their commits."""
        places = [self.layout.root, *([self._work.repository.git_dir] if self._work else [])]
        return next((disk_full(place) for place in places if disk.is_full(place, said)), None)

    def mark(self, id: str, status: WorkerStatus, reason: str | None = None, by: Step | None = None) -> None:
        """`by` is the attempt that brought the worker there."""
        worker, commit = self.state.worker(id), by and by.commit
        if (worker.status, worker.reason, worker.commit) != (status, reason, commit):
            self.record("worker", id=id, status=status, reason=reason, commit=commit, by=by and by.key)

    def ask(self, id: str, token: str, reason: str) -> None:
        """Leave a worker waiting for `fleet approve`, which will cover `token`."""
        self.record("asks", id=id, token=token, reason=reason)
        self.on_ask(id)

    def notice(self, text: str | None) -> None:
        """Something for the user to read in the summary. It may name an agent's files, so it is kept to one line."""
        if (line := one_line(text or "", 2000)) and line not in self.state.notices:
            self.record("notice", text=line)

    async def advance(self, branch: str, commit: str) -> None:
        self.notice(await asyncio.to_thread(self.git.refs.advance, branch, commit))
        if branch == self.plan.result_branch and self.state.result_branch != branch:
            self.record("result", branch=branch)

    def adopt(self) -> list[asyncio.Task[None]]:
        """Take over the jobs that an earlier supervisor left open, before anything new is admitted."""
        self._adopted = self._steps.adopt()
        return list(self._adopted.values())

    def stop(self, why: Halt, worker: str | None = None) -> None:
        """Start nothing more, and stop what is running: of one worker, or of all."""
        self.slots.halt(why, worker=worker)
        for step in self.state.open.values():
            if worker in (None, step.pins.get("for")):
                self.folder(step).stop()
