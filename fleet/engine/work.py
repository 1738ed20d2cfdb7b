"""The fleet's work in git: its base, a checkout for each job, and a commit for what each attempt leaves."""

import os
import time
from functools import cached_property
from pathlib import Path
from typing import Any

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.base.text import one_line
from fleet.engine.order import Order
from fleet.engine.state import Step
from fleet.repo.checkouts import Checkout, Checkouts, UnsafeWork
from fleet.repo.in_place import SnapshotRequest
from fleet.repo.messages import message
from fleet.repo.paths import Paths
from fleet.repo.refs import Refs
from fleet.repo.remote import RemoteCheckouts
from fleet.repo.repository import Repository
from fleet.repo.worktrees import require_supported
from fleet.runner.job import End, JobFolder
from fleet.sandbox import backend
from fleet.spec.plan import Plan, Worker


class Work:
    def __init__(self, plan: Plan, git_dir: Path | None, sandbox: str, *, ships: bool = False) -> None:
        """Takes the fleet's name in the repository and pins its base. Refuses what would fail later.

        It `ships` checkouts if jobs run on other machines.
        """
        self._plan, self._layout = plan, Layout(plan.root)
        self.repository = self._open(git_dir)
        self.refs = Refs(self.repository, plan.name, plan.root)
        parts = (self.repository, self._layout, backend(sandbox), os.environ, plan.copy, self.refs)
        self.checkouts, self._shipped, self._ships = Checkouts(*parts), RemoteCheckouts(*parts), ships
        pinned = self.refs.base()
        self.base = pinned or (self._requested_base() if plan.in_worktrees else self._present_state())
        if plan.in_worktrees:
            require_supported(self.repository.git, self.base)
            self._refuse_own_targets()
        self.refs.claim([plan.result_branch, *(w.branch for w in plan.workers.values() if w.branch)])
        self.repository.held_refs = self.refs.held  # only now, for the name might have been another fleet's
        if not pinned:
            self.refs.pin_base(self.base)
        self.refs.worktrees.ours()  # in a copied project, they would lead the user's git to the original

    def _open(self, git_dir: Path | None) -> Repository:
        plan, entries = self._plan, self._layout.entries
        if plan.repository:
            return Repository(plan.repository, git_dir)
        if plan.problem:
            return Repository.create(plan.workspace, exclude=(*entries, plan.problem.results_file))
        self._layout.run.mkdir(exist_ok=True)
        return Repository.create(plan.workspace, self._layout.git_dir, entries)

    def _requested_base(self) -> str:
        if base := self.repository.resolve(self._plan.base or "HEAD"):
            return base
        if self._plan.base:
            raise FleetError(f"`base` is {self._plan.base!r}, which is no commit in {self.repository.top}.")
        raise FleetError(f"{self.repository.top} has no commit for workers to start from. Commit your files.")

    def _refuse_own_targets(self) -> None:
        """Fleet's own entries are in no commit, so a worker that is meant to edit one would be paid for nothing."""
        entries = Paths.below(self.repository.top, self._layout.entries)
        for worker in self._plan.workers.values():
            if glob := next((glob for glob in worker.target_files if glob in entries), None):
                raise FleetError(
                    f"The worker {worker.id} is to change {one_line(glob)}, but in the fleet's folder that name is "
                    "fleet's own. Move the fleet into a folder of its own, such as .fleets/NAME."
                )

    def _present_state(self) -> str:
        """In place, the first round starts from the files as they are, committed or not."""
        head = self.repository.resolve("HEAD")
        tree = self.checkouts.snapshot_in_place(SnapshotRequest(head, "user"), self._layout.run)
        if head and tree == self.repository.tree(head):
            return head
        text = message("Record uncommitted files before the first round", "", {})
        return self.repository.commit(tree, [head] if head else [], text, int(time.time()))

    @cached_property
    def committed_env(self) -> tuple[str, ...]:
        """Passed variables whose values the base holds already: redacting those would only break code."""
        names = {name for worker in self._plan.workers.values() for name in worker.access.pass_env}
        values = {name: os.environ[name] for name in sorted(names) if os.environ.get(name)}
        return tuple(name for name, value in values.items() if self.repository.contains_text(self.base, value))

    def pins(self, order: Order, slot: int) -> dict[str, Any]:
        """All that is needed to find a job's checkout again, and to commit it, after a crash."""
        agent = order.agent
        pins: dict[str, Any] = {"commit": order.commit, "writable": order.writes_workspace, "shipped": self._ships}
        if order.saves_seed:
            pins["saves_seed"] = order.saves_seed.name
        if agent and order.parent:
            side_by_side = self._plan.problem is not None and slot > 0
            pins |= {"parent": order.parent, "worktree": f"{agent.id}-{slot}" if side_by_side else agent.id}
        return pins

    def checkouts_for(self, pins: dict[str, Any]) -> Checkouts:
        return self._shipped if pins["shipped"] else self.checkouts

    def checkout(self, folder: JobFolder, pins: dict[str, Any]) -> Checkout:
        name = pins.get("worktree")
        path = self._layout.worktrees / name if name else folder.path / "checkout"
        return Checkout(path, folder.path, pins["commit"], pins["writable"], worktree=bool(name))

    def collect(self, step: Step, folder: JobFolder, end: End, series: list[Step]) -> tuple[End, str | None]:
        """Keep what an ended job left: set-up's files as a seed, and a worker's as a commit."""
        checkout, checkouts = self.checkout(folder, step.pins), self.checkouts_for(step.pins)
        if "saves_seed" in step.pins and end.cause == "ok":
            checkouts.save_setup_cache(checkout, self._layout.seeds / step.pins["saves_seed"])
        parent = step.pins.get("parent")
        if not (parent and step.worker) or end.cause == "unstarted":
            return end, None
        try:
            tree = checkouts.snapshot(checkout)
        except UnsafeWork as unsafe:
            tree, end = unsafe.tree, _refused(end, unsafe, checkouts.withheld_whereabouts)
        except FleetError as error:
            return end._replace(cause="failed", reason=f"its work cannot be committed: {error}"), None
        if tree == self.repository.tree(parent):
            return end, parent
        for earlier in reversed(series):  # the same work keeps its commit, on which dependents may have built
            same_start = earlier.checks and earlier.pins.get("parent") == parent
            if same_start and earlier.commit and tree == self.repository.tree(earlier.commit):
                return end, earlier.commit
        worker = self._plan.workers.get(step.worker)
        text = _describe(step.worker, worker, checkouts.subjects(checkout), folder.final_message())
        commit = self.repository.commit(tree, [parent], text, int(step.started_at))
        self.refs.archive(step.key, commit)
        return end, commit


def _refused(end: End, unsafe: UnsafeWork, whereabouts: str) -> End:
    """An interrupted attempt fails too if files were withheld: it would go on without them, and not know."""
    if not unsafe.withheld:
        return end._replace(cause="failed", reason=str(unsafe)) if end.cause == "ok" else end
    reason = f"{unsafe} {whereabouts}"
    if end.cause in ("ok", "lost", "full", "rate_limit", "expired"):
        return end._replace(cause="failed", reason=reason)
    return end._replace(reason=f"{end.reason}. {reason}")


def _describe(name: str, worker: Worker | None, subjects: list[str], report: str) -> str:
    """The agent's own subject if it made one commit; else its task; else the start of its report."""
    task = worker.task.strip() if worker else ""
    choices = (subjects[0] if len(subjects) == 1 else "", task, report.strip(), f"Work of {name}")
    subject = next(filter(None, choices)).partition("\n")[0]
    steps = "\n".join(f"- {line}" for line in subjects) if len(subjects) > 1 else ""
    trailers = {"Fleet-Worker": name}
    if worker and worker.untrusted:
        trailers["Fleet-Untrusted"] = worker.untrusted
    return message(subject, f"{report[:4000]}\n\n{steps}", trailers)
