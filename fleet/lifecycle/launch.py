"""From a checked plan to a running supervisor."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fleet.base import disk
from fleet.base.digest import checksum
from fleet.base.errors import FleetError
from fleet.base.files import remove
from fleet.base.layout import Layout, make_folder
from fleet.engine import backup, control, registry, supervisor
from fleet.engine.events import Event, FilesSaved, Launched, Purpose, TakenOver, UserFilesFound
from fleet.engine.journal import Journal
from fleet.engine.run import Run
from fleet.engine.scope import Task
from fleet.engine.workspace import GitWorkspace, RemoteWorkspace, Workspace, WorktreeWorkspace
from fleet.hosts.ray import RayHost
from fleet.hosts.tmux import TmuxHost
from fleet.lifecycle.load import extensions_left_off
from fleet.lifecycle.outline import criteria, outline
from fleet.lifecycle.unseen_files import unseen_files
from fleet.repo.refs import Refs
from fleet.repo.repository import Repository
from fleet.spec.growth import grown
from fleet.spec.plan import Plan


class Launch(NamedTuple):
    """A start of the supervisor that the user has agreed to."""

    plan: Plan
    task: Task
    sandbox: str
    grants: list[str]
    cluster: str | None  # the address of a Ray cluster
    events: Sequence[Event]  # for the journal, first: a note, an approval
    purpose: Purpose = "run"
    again: bool = True  # what failed in the last run gets another go
    stop_first: frozenset[str] = frozenset()  # workers whose running jobs are to be stopped
    unpause: bool = False
    inputs: Mapping[str, str] = {}  # to remember
    untrusted_inputs: Sequence[str] = ()
    plan_checksum: str | None = None  # of the fleet.json that the plan came from, if that has been edited since


def start(launch: Launch) -> list[str]:
    """Start the supervisor, in place of any that is running. The caller holds `commanding`. Returns warnings."""
    layout = Layout(launch.plan.root)
    if disk.is_full(layout.root):
        raise FleetError(f"The disk of {layout.root} is full. Make room, then run this again.")
    before = Journal(layout.journal).state
    layout.run.mkdir(exist_ok=True)
    workspace = _open_workspace(launch, before.launch)
    plan = workspace.plan
    warnings = unseen_files(workspace) if isinstance(workspace, WorktreeWorkspace) and launch.purpose == "run" else []
    if launch.purpose == "run" and (off := extensions_left_off(plan, before)):
        warnings.append(off)
    _make_folders(plan, [*(worker.id for worker in grown(plan, before.items).rows), *before.declared])

    control.step_down(layout)
    with control.writing(layout) as lock:
        journal = backup.open_for_writing(layout)
        state = journal.state
        if lost := backup.lost_run(layout, state):
            journal.create(lost.spent)
            for folder, files in lost.state.saved.items():
                journal.append(FilesSaved(folder, files))
            for folder, files in lost.state.users_files.items():
                journal.append(UserFilesFound(folder, files))
        control.stop_jobs(layout, state, launch.stop_first)
        if launch.unpause:
            remove(layout.paused)
        host = _host(plan, launch.cluster)
        run = Run(workspace, journal, host)
        again = launch.again and (state.came_to_its_end or not state.is_launched)  # after a crash, the run goes on
        if state.is_launched and state.stop is None:
            journal.append(TakenOver())
        for event in launch.events:  # first, so that no launch is ever found without them
            journal.append(event)
        journal.append(_record(launch, workspace, before.launch)._replace(again=again, socket=str(host.socket)))
        unsandboxed = launch.sandbox == "none"
        registry.record(registry.Consent(plan.root, plan.name, state.run, launch.grants, unsandboxed, launch.cluster))
        backup.remove_orphans()
        supervisor.spawn(run, launch.task, lock, announce=launch.purpose == "run")
    return warnings


def _open_workspace(launch: Launch, before: Launched) -> Workspace:
    plan, git_dir = launch.plan, Path(before.git_dir) if before.git_dir else None
    if before.in_git and git_dir:
        _require_its_refs(plan, git_dir)
    if plan.in_worktrees:
        return (RemoteWorkspace if launch.cluster else WorktreeWorkspace)(plan, git_dir, launch.sandbox)
    return (GitWorkspace if plan.keeps_commits else Workspace)(plan, git_dir, launch.sandbox)


def _record(launch: Launch, workspace: Workspace, before: Launched) -> Launched:
    plan = workspace.plan
    record = outline(plan)._replace(
        task=launch.purpose,
        grants=launch.grants,
        sandbox=launch.sandbox,
        cluster=launch.cluster,
        repository=str(plan.repository) if plan.repository else None,
        git_dir=str(workspace.git_dir) if workspace.git_dir else None,
        plan_checksum=launch.plan_checksum or checksum(Layout(plan.root).plan.resolve()),
        criteria=criteria(plan),
        inputs=launch.inputs,
        untrusted_inputs=sorted({*before.untrusted_inputs, *launch.untrusted_inputs}),
    )
    if launch.purpose == "ship":  # the result was built and judged under the plan as it was then
        record = record._replace(gated=before.gated, plan_checksum=before.plan_checksum, criteria=before.criteria)
    if not isinstance(workspace, GitWorkspace):
        return record
    base_name = before.base_name or plan.base or workspace.repository.current_branch()
    return record._replace(in_git=True, base=workspace.base, base_name=base_name)


def _require_its_refs(plan: Plan, git_dir: Path) -> None:
    """Refuse a repository without the fleet's refs: the commits that the journal names are of no use there."""
    if not (git_dir.is_dir() and Refs(Repository(plan.workspace, git_dir), plan.name, plan.root).base()):
        raise FleetError(
            f"This fleet kept its work in {git_dir}, under refs/fleet-state/{plan.name}/, and that is gone. "
            "Put the repository back as it was, or start afresh with `fleet reset`."
        )


def _host(plan: Plan, cluster: str | None) -> TmuxHost:
    if cluster:
        return RayHost(plan.root, cluster, keep_panes=plan.keep_panes_open)
    return TmuxHost(plan.root, keep_panes=plan.keep_panes_open)


def _make_folders(plan: Plan, workers: Iterable[str]) -> None:
    """Make the fleet's folders before any job starts, for a sandbox can only protect or hide what is there."""
    layout = Layout(plan.root)
    folders = [layout.output(name) for name in workers]
    if not (plan.in_worktrees or os.path.isdir(layout.shared)):
        layout.shared.mkdir()
    for folder in [*folders, layout.iterations] if plan.reviewers else folders:
        make_folder(folder)
