"""Where jobs work: in place, in worktrees, or on other machines. It prepares a job's files, and keeps its work."""

import os
import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from fleet.agents.provider import Request
from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.base.text import one_line
from fleet.engine.events import Ended, Pins
from fleet.engine.guidance import Guidance
from fleet.engine.request import JobRequest
from fleet.engine.state import INTERRUPTED, Step
from fleet.repo.checkouts import Checkout, Checkouts, UnsafeWork
from fleet.repo.in_place import SnapshotRequest
from fleet.repo.messages import attempt_message, message
from fleet.repo.paths import Paths
from fleet.repo.project_files import CommittedFiles, WorkingFiles
from fleet.repo.refs import Refs
from fleet.repo.remote import RemoteCheckouts
from fleet.repo.repository import Repository
from fleet.repo.setup_layers import flatten, home_layer, is_flattened
from fleet.runner.job import End, Job, JobFolder
from fleet.sandbox import backend
from fleet.sandbox.rights import Mount
from fleet.spec.plan import Plan, Worker


class JobPlace(NamedTuple):
    """A job's working directory, the mounts that hold it, and what to hide in them."""

    cwd: Path
    mounts: list[Mount]
    hidden: tuple[str, ...] = ()
    home_lower: str | None = None  # set-up's files, to show beneath the job's home


class Workspace:
    """The user's own folder. Jobs work in place, and fleet commits nothing."""

    def __init__(self, plan: Plan, git_dir: Path | None, sandbox: str) -> None:
        """`git_dir` is the one that an earlier launch recorded."""
        self.plan, self.sandbox, self._layout = plan, sandbox, Layout(plan.root)
        if plan.repository and not git_dir:
            dot_git = plan.repository / ".git"
            git_dir = dot_git if dot_git.is_dir() else Repository(plan.repository).git_dir
        self.git_dir = git_dir
        self.git_paths = [path for path in (plan.workspace / ".git", git_dir) if path and plan.repository]

    @property
    def start(self) -> str | None:
        """The commit that jobs start from. None in place."""
        return None

    def load_instructions(self) -> None:
        """Read the instructions, skills and subagents, before any job of this launch can edit them."""
        workers = self.plan.workers.values()
        closed = set(self._layout.entries) - {self._layout.shared}  # where workers write
        present = WorkingFiles(self.plan.workspace, closed, self.plan.repository and self.git_dir)
        self._for_builders = Guidance(self.plan, workers).read(present)
        self._for_reviewers = self._read_original(Guidance(self.plan, filter(self._reviews, workers)), present)

    def agent_request(self, worker: Worker) -> Request:
        """Return a worker's request, with the repository's instructions. No builder has edited a reviewer's."""
        return (self._for_reviewers if self._reviews(worker) else self._for_builders).fill(worker.request, worker)

    def pin(self, request: JobRequest, slot: int) -> Pins:
        """Return the request's pins, with all that is needed to find its files again after a crash."""
        return request.pins

    def prepare(self, request: JobRequest, folder: JobFolder) -> JobPlace:
        plan, agent = self.plan, request.agent
        if agent and agent.hide_repo:
            return JobPlace(plan.root if backend(self.sandbox).remaps else self._layout.output(agent.id), [])
        files = Mount(str(plan.workspace), str(plan.workspace), request.writes_workspace)
        return JobPlace(plan.root, [files, *(Mount(str(path), str(path)) for path in self.git_paths)])

    def watch_for_secrets(self, job: Job, request: JobRequest, folder: JobFolder) -> Job:
        """Return the job, set to look for secrets in any files that fleet will commit."""
        return job

    def collect(self, step: Step, end: End, worker: Worker | None, series: list[Step]) -> Ended:
        """Keep what an ended job left in its checkout. `series` holds the earlier tries at that job."""
        return Ended(step.key, None, end)

    def discard(self, step: Step) -> None:
        """Remove a collected job's checkout."""

    def _reviews(self, worker: Worker) -> bool:
        return worker.type == "reviewer" or worker.role in ("reviewer", "judge") or worker.id in self.plan.reviewers

    def _read_original(self, guidance: Guidance, present: WorkingFiles) -> Guidance:
        """Return the guidance as it was before any builder ran: with no commit to go by, at the run's first launch."""
        return guidance.keep_first(present)


class GitWorkspace(Workspace):
    """A workspace in place whose history fleet keeps as commits, as a loop needs.

    Opening one claims the fleet's name in the repository and pins its base. A plan can change between launches, so
    it also finishes jobs that began in a checkout, here or on a cluster.
    """

    def __init__(self, plan: Plan, git_dir: Path | None, sandbox: str) -> None:
        self.repository = Repository(plan.repository, git_dir) if plan.repository else self._new_repository(plan)
        if plan.in_worktrees:  # fleet may just have started the repository
            plan = replace(plan, repository=self.repository.top)
        super().__init__(plan, self.repository.git_dir, sandbox)
        self.refs = Refs(self.repository, plan.name, plan.root)
        parts = (self.repository, self._layout, backend(sandbox), os.environ, plan.copy, self.refs)
        self.checkouts, self._shipped = Checkouts(*parts), RemoteCheckouts(*parts)
        pinned = self.refs.base()
        self.base = self._choose_base(pinned)
        self.refs.claim([plan.result_branch, *(w.branch for w in plan.rows if w.branch and not w.is_template)])
        self.repository.held_refs = self.refs.held  # only now, for the name might have been another fleet's
        if not pinned:
            self.refs.pin_base(self.base, plan.base)
        self.refs.worktrees.ours()  # in a copied project, they would lead the user's git to the original

    def watch_for_secrets(self, job: Job, request: JobRequest, folder: JobFolder) -> Job:
        if request.pins.saves_cache and (own := self.plan.setup_access.pass_env):  # other jobs get the cache
            shared = tuple(name for name in job.pass_env if name not in own)
            checkout = self._checkout(folder, request.pins)
            return job._replace(watch=str(checkout.path), redact_watched=True, committed_env=shared)
        if not (request.agent and request.writes_workspace):
            return job
        in_checkout = bool(request.pins.commit)
        watched = self._checkout(folder, request.pins).path if in_checkout else self.plan.workspace
        return job._replace(watch=str(watched), redact_watched=in_checkout, committed_env=self._committed_env)

    def collect(self, step: Step, end: End, worker: Worker | None, series: list[Step]) -> Ended:
        folder, parent = JobFolder(self._layout.job(step.key)), step.pins.parent
        checkout, checkouts = self._checkout(folder, step.pins), self._checkouts(step.pins)
        if step.pins.saves_cache and end.cause == "ok":
            checkouts.save_setup_cache(checkout, self._layout.seeds / step.pins.saves_cache)
        if not (parent and step.worker) or end.cause == "unstarted":
            return Ended(step.key, None, end)
        try:
            tree = checkouts.snapshot(checkout)
        except UnsafeWork as unsafe:
            tree, end = unsafe.tree, _refused(end, unsafe, checkouts.withheld_whereabouts)
        except FleetError as error:
            return Ended(step.key, None, end._replace(cause="failed", reason=f"its work cannot be committed: {error}"))
        # The same work keeps its commit, on which dependents may have built.
        earlier = (each.commit for each in reversed(series) if each.checks and each.pins.parent == parent)
        commit = next((each for each in (parent, *earlier) if each and self.repository.tree(each) == tree), None)
        if not commit:
            begun = [each.body for each in self.repository.log([checkout.commit], [parent])]  # a revision's footers
            text = attempt_message(step.worker, worker, checkouts.messages(checkout), folder.final_message(), begun)
            commit = self.repository.commit(tree, [parent], text, int(step.started_at))
            self.refs.archive(step.key, commit)
        return Ended(step.key, commit, end)

    def discard(self, step: Step) -> None:
        self.checkouts.discard(self._checkout(JobFolder(self._layout.job(step.key)), step.pins))

    def _new_repository(self, plan: Plan) -> Repository:
        layout = Layout(plan.root)
        return Repository.create(plan.workspace, layout.git_dir, layout.entries)

    def _choose_base(self, pinned: str | None) -> str:
        """Return the commit that the fleet's work builds on: at first, the files as they are, committed or not."""
        if pinned:
            return pinned
        head = self.repository.resolve("HEAD")
        tree = self.checkouts.snapshot_in_place(SnapshotRequest(head, "user"), self._layout.run)
        if head and tree == self.repository.tree(head):
            return head
        text = message("Record uncommitted files before the first round", "", {})
        return self.repository.commit(tree, [head] if head else [], text, int(time.time()))

    @cached_property
    def _committed_env(self) -> tuple[str, ...]:
        """The passed variables whose values the base holds already: redacting those would only break code."""
        names = {name for worker in self.plan.workers.values() for name in worker.access.pass_env}
        values = {name: os.environ[name] for name in sorted(names) if os.environ.get(name)}
        return tuple(name for name, value in values.items() if self.repository.contains_text(self.base, value))

    def _checkouts(self, pins: Pins) -> Checkouts:
        return self._shipped if pins.shipped else self.checkouts

    def _checkout(self, folder: JobFolder, pins: Pins) -> Checkout:
        assert pins.commit, "a job in place has no checkout"
        path = self._layout.worktrees / pins.worktree if pins.worktree else folder.path / "checkout"
        return Checkout(path, folder.path, pins.commit, pins.writable, worktree=bool(pins.worktree))

    def _read_original(self, guidance: Guidance, present: WorkingFiles) -> Guidance:
        return guidance.read(self._base_files())

    def _base_files(self) -> CommittedFiles:
        return CommittedFiles(self.repository, self.base)


class WorktreeWorkspace(GitWorkspace):
    """A workspace in which each job gets a checkout of a commit, and each attempt's work becomes a commit."""

    @property
    def start(self) -> str:
        return self.base

    def load_instructions(self) -> None:
        workers, base = self.plan.workers.values(), self._base_files()
        with_copies = CommittedFiles(self.repository, self.base, self.copied) if self.copied else base
        self._for_builders = Guidance(self.plan, workers).read(with_copies)
        self._for_reviewers = Guidance(self.plan, filter(self._reviews, workers)).read(base)

    @property
    def copied(self) -> list[str]:
        """The user's ignored files that each checkout gets."""
        return self.checkouts.copied()

    def pin(self, request: JobRequest, slot: int) -> Pins:
        pins, agent = request.pins, request.agent
        if agent and pins.parent:
            pins = pins._replace(worktree=f"{agent.id}-{slot}" if request.side_by_side and slot else agent.id)
        return pins._replace(writable=request.writes_workspace) if pins.commit else pins

    def prepare(self, request: JobRequest, folder: JobFolder) -> JobPlace:
        if not request.pins.commit:  # a worker with hide_repo, or its check
            return super().prepare(request, folder)
        branch = request.agent.branch if request.agent else None
        checkout = self._checkout(folder, request.pins)._replace(branch=branch, setup_cache=request.setup_cache)
        earlier, cache = self._interrupted(request), request.setup_cache
        had = earlier and earlier.job().rights.home_lower
        if earlier and cache and (had != home_layer(cache) or is_flattened(earlier.home)):
            checkout = checkout._replace(may_overlay=False)  # or what that job deleted from its home would show again
        place = place_in_checkout(self.plan, self._checkouts(request.pins), checkout, request)
        if earlier and had and had != place.home_lower:
            flatten(earlier.home, Path(had))
        return place

    def _interrupted(self, request: JobRequest) -> JobFolder | None:
        """Return the folder of the interrupted job whose whole home this one takes over, if there is one."""
        if not (request.continues and request.continues.cause in INTERRUPTED) or request.pins.shipped:
            return None
        folder = JobFolder(self._layout.job(request.continues.key))
        return folder if folder.home.is_dir() and folder.has_job else None

    def _new_repository(self, plan: Plan) -> Repository:
        return Repository.create(plan.workspace, exclude=(*Layout(plan.root).entries, *plan.own_files))

    def _choose_base(self, pinned: str | None) -> str:
        """Return the commit that the plan names. Refuses a plan whose work could not be committed on top of it."""
        plan, top = self.plan, self.repository.top
        if not (base := pinned or self.repository.resolve(plan.base or "HEAD")):
            if plan.base:
                raise FleetError(f"`base` is {plan.base!r}, which is no commit in {top}.")
            raise FleetError(f"{top} has no commit for workers to start from. Commit your files.")
        entries = Paths.below(top, self._layout.entries)
        for worker in plan.workers.values():
            if glob := next((glob for glob in worker.target_files if glob in entries), None):
                raise FleetError(
                    f"The worker {worker.id} is to change {one_line(glob)}, but in the fleet's folder that name is "
                    "fleet's own. Move the fleet into a folder of its own, such as .fleets/NAME."
                )
        return base


class RemoteWorkspace(WorktreeWorkspace):
    """A workspace whose checkouts are made on a cluster's nodes. The work travels as commits."""

    @property
    def copied(self) -> list[str]:
        return self._shipped.copied()

    def pin(self, request: JobRequest, slot: int) -> Pins:
        return super().pin(request, slot)._replace(shipped=bool(request.pins.commit))


def place_in_checkout(plan: Plan, checkouts: Checkouts, checkout: Checkout, request: JobRequest) -> JobPlace:
    """Make a checkout, and return the place of a job that works in it."""
    # Set-up's files are saved from its own folders, which must hold them all. A container takes no overlay.
    if request.pins.saves_cache or request.access_in(plan).image:
        checkout = checkout._replace(may_overlay=False)
    prepared = checkouts.prepare(checkout)
    below = plan.workdir.relative_to(plan.workspace)
    (checkout.path / below).mkdir(parents=True, exist_ok=True)
    return JobPlace(prepared.cwd / below, list(prepared.mounts), prepared.hidden, prepared.home_lower)


def _refused(end: End, unsafe: UnsafeWork, whereabouts: str) -> End:
    """Return the end of an attempt that left unsafe work.

    An interrupted attempt fails too if files were withheld: it would go on without them, and not know.
    """
    if not unsafe.withheld:
        return end._replace(cause="failed", reason=str(unsafe)) if end.cause == "ok" else end
    reason = f"{unsafe} {whereabouts}"
    if end.cause in ("ok", *INTERRUPTED):
        return end._replace(cause="failed", reason=reason)
    return end._replace(reason=f"{end.reason}. {reason}")
