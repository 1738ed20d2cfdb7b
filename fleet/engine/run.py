"""One run of a fleet, and the durable step by which it runs each job.

A step goes intent, runner, end record, commit, journal, and each part can be redone. So resuming a run is calling its
task again: a step that has ended returns at once, and one that is still going is waited for.
"""

import asyncio
import itertools
import os
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

from fleet.base import disk
from fleet.base.errors import FleetError
from fleet.base.files import remove
from fleet.base.layout import Layout, make_folder
from fleet.base.text import one_line
from fleet.engine import events, halt
from fleet.engine.control import end_lost_job
from fleet.engine.events import Ended, WorkerStatus
from fleet.engine.halt import Halt
from fleet.engine.jobs import JobWriter
from fleet.engine.journal import Journal, end_receipt
from fleet.engine.request import JobRequest
from fleet.engine.rights import RightsPolicy
from fleet.engine.saved import SavedFiles
from fleet.engine.slots import Reservation, Slots
from fleet.engine.state import INTERRUPTED, Step, own_name
from fleet.engine.workspace import GitWorkspace, Workspace
from fleet.hosts import Host
from fleet.runner import log
from fleet.runner.job import End, JobFolder
from fleet.runner.prepare import keep_only_the_conversation
from fleet.spec.growth import grown
from fleet.spec.items import ListedItem
from fleet.spec.plan import Worker

T = TypeVar("T")
MOST_DEATHS = 10  # of one job's runners, in a row
_MOST_FILLS = 3  # each try began with room, so by then it is the job that fills the disk


class CommandResult(NamedTuple):
    """How a set-up, check, gate or eval ended."""

    failure: str | None  # such as "the gate failed: exit 1"
    step: Step | None = None  # None if it could not run, because set-up failed
    log: Path | None = None

    def printed(self, limit: int) -> str:
        return log.printed(self.log, limit) if self.log else ""


class Run:
    """What all the tasks of one launch share: the journal, the slots, the workspace and the host."""

    def __init__(self, workspace: Workspace, journal: Journal, host: Host) -> None:
        self.plan = plan = grown(workspace.plan, journal.state.items)  # with the items that are listed so far
        self.layout, self.workspace, self.host = Layout(plan.root), workspace, host
        if isinstance(workspace, GitWorkspace):
            workspace.repository.base = workspace.base
        self.journal, self.state, self.record = journal, journal.state, journal.append
        self.workers = {worker.id: worker for worker in plan.rows}  # and all that were made at run time
        for name, declared in self.state.declared.items():
            if template := plan.template(declared.template):
                self.workers.setdefault(name, replace(template, id=name))
        self.saved = SavedFiles(self.layout, self.workers, journal, self.notice)
        self.slots = Slots(
            plan.max_concurrent,
            plan.max_budget_fleet,
            plan.launch_delay_seconds,
            spent=lambda: self.state.spent,
            is_paused=lambda: os.path.lexists(self.layout.paused) and self.state.launch.task != "try",
            on_wait=lambda worker, reason: self.mark(worker, "WAITING", reason),
        )
        self.on_ask: Callable[[str], object] = lambda worker: None
        workspace.load_instructions()
        self._policy = RightsPolicy(workspace, self.workers.values(), local=host.local)
        self._jobs = JobWriter(workspace, self._policy)
        self.listing = asyncio.Lock()  # held while a list's items are worked out
        self._announced: set[str] = set()
        self._shared: dict[str, asyncio.Future[Any]] = {}
        self._adopted: dict[str, asyncio.Task[None]] = {}

    @property
    def git(self) -> GitWorkspace:
        assert isinstance(self.workspace, GitWorkspace), "this fleet keeps no commits"
        return self.workspace

    def folder(self, step: Step) -> JobFolder:
        return JobFolder(self.layout.job(step.key))

    def add_worker(self, worker: Worker, template: Worker) -> None:
        self._admit(worker)
        declared = events.Declared(template.id, events.WorkerOutline.of(worker))
        if self.state.declared.get(worker.id) != declared:
            self.record(declared)

    def list_items(self, id: str, items: Sequence[ListedItem], passed_over: list[str]) -> None:
        """Give a list these items in place of any that it had, and grow the plan by their workers."""
        self.plan = grown(self.workspace.plan, {**self.state.items, id: items})
        ids = {each.id for each in items}
        made = [worker for worker in self.plan.rows if worker.id in ids or worker.parent in ids]
        for worker in self.plan.rows:
            if self.workers.get(worker.id) is not worker:
                self._admit(worker)
        listed = events.ItemsListed(id, list(items), [events.WorkerOutline.of(worker) for worker in made], passed_over)
        if self.state.listed.get(id) != listed:
            self.record(listed)
        for step in self.state.open.values():
            if step.pins.owner in self.state.dropped:  # an earlier supervisor started it
                self.folder(step).stop()

    def _admit(self, worker: Worker) -> None:
        if worker.id not in self.workers:
            make_folder(self.layout.output(worker.id))
        self.workers[worker.id] = worker
        self._policy.add(worker)

    async def step(self, series: str, request: JobRequest) -> Step:
        """Run one more job in a series, up to its entry in the journal. Raises Halt if it may not start."""
        key = self.state.next_key(series)
        reservation = await self.slots.take(request.need)
        try:
            self.journal.require_in_place()
            if full := self.full_disk():
                self.pause(full)
            if request.worker:
                await self.saved.require(request.worker)
            with self.saved.in_use(self._jobs.user_folders(request)):
                await self._start(key, request, reservation)
            await self._finish(step := self.state.steps[key])
            if step.end and step.end.cause == "full":
                self.pause(halt.disk_full(f"the node {step.end.node}" if step.end.node else self.layout.root))
        finally:
            self.slots.release(reservation)
        return step

    async def latest(self, series: str) -> Step | None:
        """Wait for a series' jobs to end, and return the last."""
        steps = self.state.series.get(series, [])
        while step := next((step for step in steps if step.end is None), None):
            await self._adopted[step.key]
        return steps[-1] if steps else None

    async def command(self, series: str, request: JobRequest, subject: str) -> CommandResult:
        """Run a command until it passes or fails, unless it has. A failure stands until the next run.

        `subject` names the command in a failure, as in "the gate failed".
        """
        deaths = 0
        while True:
            step = await self.latest(series)
            if step and step.end:
                if step.cause == "killed" and (refusal := self.slots.refusal(request.need)):
                    raise refusal
                if step.cause == "ok":
                    return CommandResult(None, step, self.folder(step).log)
                if step.epoch == self.state.epoch and step.cause not in (*INTERRUPTED, "killed"):
                    return CommandResult(f"{subject} failed: {step.end.reason}", step, self.folder(step).log)
            step = await self.step(series, request)
            deaths += step.cause == "lost"
            limit_deaths(step, deaths)

    async def shared(self, key: str, start: Callable[[], Awaitable[T]]) -> T:
        """Await something that several tasks need. Only the first to ask for this key starts it."""
        if key not in self._shared:
            self._shared[key] = asyncio.ensure_future(start())
        return cast(T, await asyncio.shield(self._shared[key]))

    def require_login(self, worker: Worker) -> None:
        """Pause the fleet, without using an attempt, if the login that the worker would get has expired."""
        login = worker.needs.login(os.environ) if self.host.local else None
        if login and login.expires_at and login.expires_at <= time.time():
            self.pause(halt.paused(f"the {worker.provider} login has expired. {login.fix}"))

    def pause(self, why: Halt) -> NoReturn:
        """Let no further job start, in this task or any other."""
        self.slots.halt(why)
        raise why

    def full_disk(self, said: str = "") -> Halt | None:
        """Return the reason to pause, if there is no room for jobs or for their commits."""
        places = [self.layout.root, *([self.git.repository.git_dir] if self.plan.keeps_commits else [])]
        return next((halt.disk_full(place) for place in places if disk.is_full(place, said)), None)

    def mark(
        self, id: str, status: WorkerStatus, reason: str | None = None, by: Step | None = None, forgiven: bool = False
    ) -> None:
        """Record a worker's status. `by` is the attempt that brought it there."""
        worker, commit = self.state.worker(id), by.commit if by else None
        if (worker.status, worker.reason, worker.commit, worker.forgiven) != (status, reason, commit, forgiven):
            self.record(events.WorkerChanged(id, status, reason, commit, by.key if by else None, forgiven))

    def ask(self, id: str, token: str | None, reason: str) -> None:
        """Leave a worker waiting for a person: for `fleet approve`, which will cover `token`, or else for an answer."""
        worker = self.state.worker(id)
        if not (worker.needs_person and (worker.asks, worker.reason) == (token, reason)):
            self.record(events.Asked(id, token, reason))
        if (group := self.workers[id].parent or id) not in self._announced:  # one notification for all of its items
            self._announced.add(group)
            self.on_ask(id)

    def notice(self, text: str | None) -> None:
        """Add a line to the summary. It may name an agent's files, so it is kept to one line."""
        if (line := one_line(text or "", 2000)) and line not in self.state.notices:
            self.record(events.Notice(line))

    async def advance(self, branch: str, commit: str) -> None:
        """Move one of the fleet's branches, or tell the user why it stayed."""
        self.notice(await asyncio.to_thread(self.git.refs.advance, branch, commit))
        if branch == self.plan.result_branch and self.state.result_branch != branch:
            self.record(events.ResultMoved(branch))

    def stop(self, why: Halt, worker: str | None = None) -> None:
        """Stop one worker's running jobs, and let it start no more. Without a `worker`, do that for every job."""
        self.slots.halt(why, worker=worker)
        for step in self.state.open.values():
            if worker in (None, step.pins.owner):
                self.folder(step).stop()

    def adopt(self) -> list[asyncio.Task[None]]:
        """Take over the jobs that an earlier supervisor left open, before anything new is admitted."""

        async def finish(step: Step, reservation: Reservation) -> None:
            await self._finish(step)
            self.slots.release(reservation)

        self.journal.restore_intents(self.layout)
        for step in self.state.steps.values():
            if step.end is None:
                self.folder(step).withdraw()
                if step.worker and _has_moved(self.folder(step)):
                    self.notice(f"The fleet has moved since {step.title} began, so it may have failed to save files.")
                reservation = self.slots.adopt(Reservation(step.slot, step.cap))
                self._adopted[step.key] = asyncio.create_task(finish(step, reservation))
            elif os.path.exists(self.layout.job(step.key) / "tmp"):  # the last thing that `_tidy` removes
                asyncio.get_running_loop().run_in_executor(None, self._tidy, step)
        return list(self._adopted.values())

    async def _start(self, key: str, request: JobRequest, reservation: Reservation) -> None:
        folder, owner, agent = JobFolder(self.layout.job(key)), request.worker, request.agent
        pins = self.workspace.pin(request, reservation.slot)._replace(owner=owner.id if owner else None)
        if pins.parent and agent and agent.branch:
            await self.advance(agent.branch, pins.parent)
        if not folder.claimed:  # else a power cut took the intent, and its receipt too
            await asyncio.to_thread(self._jobs.write, folder, replace(request, pins=pins), reservation)
            self.saved.note_start(folder)
        title = owner.id if owner else own_name(request.title, self.plan.workers)
        intent = events.Intent(key, title, agent.id if agent else None, reservation.cap, reservation.slot, pins)
        self.journal.write_receipt(folder, intent)
        self.record(intent)
        if self.slots.refusal(request.need):
            folder.withdraw()
        if not folder.claimed:
            await asyncio.to_thread(self.host.start, folder, title)

    async def _finish(self, step: Step) -> None:
        folder = self.folder(step)
        end = await _in_own_thread(folder.wait)
        self.journal.require_in_place()
        if end.cause == "lost":
            end = await asyncio.to_thread(end_lost_job, step, folder)
        if end.cause == "killed" and step.is_cut_short:
            end = end._replace(cause="lost", reason="it was interrupted for your message")
        earlier = [each.cause for each in self.state.series[step.series][-_MOST_FILLS:-1]]
        if [*earlier, end.cause] == ["full"] * _MOST_FILLS:
            end = end._replace(cause="failed", reason=f"it ran out of disk space {_MOST_FILLS} times in a row")
        ended = await asyncio.to_thread(self._collect, step, end) if step.pins.commit else Ended(step.key, None, end)
        if leaks := ended.end.leaks:
            fate = "redacted from" if step.pins.commit else "left out of fleet's commits with"
            self.notice(f"{step.title} saved a login or pass_env value: it is {fate} {', '.join(leaks)}.")
        if end.cause != "unstarted":
            await self.saved.note_end(step, folder)
        if step.pins.keeps_conversation and ended.end.cause not in INTERRUPTED:  # before the next takes that home over
            await asyncio.to_thread(keep_only_the_conversation, folder)
        self.record(ended)
        if step.pins.worktree:  # before another job has it
            await asyncio.to_thread(self.workspace.discard, step)
        asyncio.get_running_loop().run_in_executor(None, self._tidy, step)

    def _collect(self, step: Step, end: End) -> Ended:
        """Commit a job's work, once: after the receipt is written, its checkout may be gone, or be another job's."""
        folder = self.folder(step)
        if isinstance(ended := end_receipt(folder, step.key), Ended):
            return ended
        ended = self.workspace.collect(step, end, self.workers.get(step.worker or ""), self.state.series[step.series])
        if ended.end != end and ended.commit is None and self.full_disk(ended.end.reason):
            raise FleetError(ended.end.reason)  # the step stays open, and the next run takes the snapshot again
        self.journal.write_receipt(folder, ended)
        return ended

    def _tidy(self, step: Step) -> None:
        folder = self.folder(step)
        if step.pins.commit and not step.pins.worktree:
            self.workspace.discard(step)
        if not (step.worker and (step.cause in INTERRUPTED or step.pins.keeps_conversation)):
            remove(folder.home)
        elif step.cause not in (*INTERRUPTED, "unstarted"):  # only a worker's latest conversation can go on
            for before, each in itertools.pairwise(self.state.worker(step.worker).steps):
                if each is step:
                    remove(self.folder(before).home)
        remove(folder.tmp)


def limit_deaths(step: Step, in_a_row: int) -> None:
    """Pause the fleet if a job's runner keeps dying. The job has not failed, but more tries would not help it."""
    if step.end and in_a_row >= MOST_DEATHS:
        raise halt.fault(f"{step.title} was cut off {in_a_row} times in a row: {step.end.reason}")


def _has_moved(folder: JobFolder) -> bool:
    try:
        return not folder.job().is_in(folder.path)
    except FileNotFoundError:
        return False


async def _in_own_thread(wait: Callable[[], End]) -> End:
    """Await a call that blocks for hours, without filling the thread pool or keeping the process from exiting."""
    done: Future[End] = Future()
    done.set_running_or_notify_cancel()

    def target() -> None:
        try:
            done.set_result(wait())
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=target, daemon=True).start()
    return await asyncio.wrap_future(done)
