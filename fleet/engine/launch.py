"""From a checked plan to a running supervisor."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fleet.base import disk
from fleet.base.digest import checksum
from fleet.base.errors import FleetError
from fleet.base.files import remove
from fleet.base.layout import Layout
from fleet.base.text import count, one_line
from fleet.engine import backup, control, registry, supervisor
from fleet.engine.base_commit import current_branch
from fleet.engine.journal import Journal
from fleet.engine.outline import criteria, outline
from fleet.engine.run import Run
from fleet.engine.work import Work
from fleet.hosts.ray import RayHost
from fleet.hosts.tmux import TmuxHost
from fleet.repo.refs import Refs
from fleet.repo.repository import Repository
from fleet.spec.plan import Plan


class Launch(NamedTuple):
    plan: Plan
    mode: supervisor.Mode
    sandbox: str
    grants: list[str]  # all agreed to
    task: Literal["run", "merge"] = "run"
    again: bool = True  # what failed in the last run gets another go
    events: Sequence[tuple[str, dict[str, Any]]] = ()  # for the journal, first: a note, an approval
    stop_first: frozenset[str] = frozenset()  # workers whose running jobs are to be stopped
    unpause: bool = False
    cluster: str | None = None  # the address of a Ray cluster


def start(launch: Launch) -> list[str]:
    """Start the supervisor, in place of any that is running. The caller is `commanding`. Returns warnings."""
    plan, layout = launch.plan, Layout(launch.plan.root)
    if disk.is_full(layout.root):
        raise FleetError(f"The disk of {layout.root} is full. Make room, then run this again.")
    before = Journal(layout.journal).state
    git_dir = Path(recorded) if (recorded := before.launch.get("git_dir")) else None
    layout.run.mkdir(exist_ok=True)
    if before.launch.get("in_git") and git_dir:
        _require_its_refs(plan, git_dir)
    in_git = plan.in_worktrees or plan.stop_when
    work = Work(plan, git_dir, launch.sandbox, ships=bool(launch.cluster)) if in_git else None
    if work and plan.problem:  # fleet may just have started the repository
        plan = replace(plan, repository=work.repository.top)
    if work:
        git_dir = work.repository.git_dir
    elif plan.repository and not git_dir:
        dot_git = plan.repository / ".git"
        git_dir = dot_git if dot_git.is_dir() else Repository(plan.repository).git_dir
    warnings = _unseen_files(plan, work) if work and plan.in_worktrees and launch.task == "run" else []
    _make_folders(plan, layout)

    control.step_down(layout)
    with control.writing(layout) as lock:
        journal = backup.open_for_writing(layout)
        if lost := backup.lost_run(layout, journal.state):
            journal.create(lost.spent)
            for folder, files in lost.state.saved.items():
                journal.append("saved", folder=folder, files=files)
            for folder, files in lost.state.users_files.items():
                journal.append("users_files", folder=folder, files=files)
        control.stop_jobs(layout, journal.state, launch.stop_first)
        if launch.unpause:
            remove(layout.paused)
        host = _host(plan, launch.cluster)
        run = Run(plan, journal, host, launch.sandbox, work, git_dir)
        state = journal.state
        interrupted = state.launch and not state.came_to_its_end
        if state.launch and state.stop is None:
            journal.append("taken_up")
        for kind, fields in launch.events:  # first, so that no launch is ever found without them
            journal.append(kind, **fields)
        journal.append(
            "launched",
            again=launch.again and not interrupted,  # after a crash, the same run goes on
            task=launch.task,
            grants=launch.grants,
            sandbox=launch.sandbox,
            cluster=launch.cluster,
            socket=str(host.socket),
            repository=plan.repository and str(plan.repository),
            git_dir=git_dir and str(git_dir),
            in_git=work is not None,
            base=work and work.base,
            base_name=work and (before.launch.get("base_name") or plan.base or current_branch(work.repository)),
            plan_checksum=checksum(layout.plan.resolve()),
            criteria=criteria(plan),
            **outline(plan),
        )
        unsandboxed = launch.sandbox == "none"
        registry.record(registry.Entry(plan.root, plan.name, state.run, launch.grants, unsandboxed, launch.cluster))
        backup.remove_orphans()
        supervisor.spawn(run, launch.mode, lock, announce=launch.task == "run")
    return warnings


def _require_its_refs(plan: Plan, git_dir: Path) -> None:
    """The journal names commits, which are of use only in the repository that holds the fleet's refs."""
    if not (git_dir.is_dir() and Refs(Repository(plan.workspace, git_dir), plan.name, plan.root).base()):
        raise FleetError(
            f"This fleet kept its work in {git_dir}, under refs/fleet-state/{plan.name}/, and that is gone. "
            "Put the repository back as it was, or start afresh with `fleet reset`."
        )


def _host(plan: Plan, cluster: str | None) -> TmuxHost:
    if cluster:
        return RayHost(plan.root, cluster, keep_panes=plan.keep_panes_open)
    return TmuxHost(plan.root, keep_panes=plan.keep_panes_open)


def _make_folders(plan: Plan, layout: Layout) -> None:
    """They must exist before any job does, for a sandbox can only protect or hide what is there."""
    folders = [layout.output(name) for name in plan.workers]
    if not plan.in_worktrees:
        folders.append(layout.shared)
    if plan.type == "iterative":
        folders.append(layout.iterations)
    for folder in folders:
        if folder != layout.shared and folder.resolve() != folder:
            raise FleetError(f"{folder} is, or lies behind, a symbolic link. Make it a real folder.")
        if not os.path.isdir(folder):
            folder.mkdir(parents=True)


def _unseen_files(plan: Plan, work: Work) -> list[str]:
    roots = {plan.root, *(entry.root for entry in registry.entries())}  # other fleets may share the repository
    own = [path for root in roots for path in Layout(root).entries]
    own += [plan.problem.results_file] if plan.problem else []
    warnings = []
    if paths := work.repository.uncommitted(own):
        listed = ", ".join(map(one_line, paths[:10])) + (", …" if len(paths) > 10 else "")
        warnings.append(
            f"Workers start from a commit, so they will not see {count(len(paths), 'uncommitted file')}: {listed}"
        )
    wanted = work.repository.resolve(plan.base or "HEAD")
    if wanted != work.base and not (
        wanted and work.repository.is_ancestor(wanted, work.refs.tip(plan.result_branch) or work.base)
    ):
        warnings.append(
            f"The base stays pinned at {work.base[:12]}. `fleet reset` starts from {plan.base or 'HEAD'} as it is now."
        )
    return warnings
