"""`cleanup` and `reset`, which save before they remove."""

import contextlib
import json
import os
import shutil
from pathlib import Path

from fleet.base.digest import contents
from fleet.base.errors import FleetError
from fleet.base.files import remove, write_atomic
from fleet.base.layout import Layout
from fleet.base.text import count, some
from fleet.engine import ownership, registry
from fleet.engine.backup import Backup, lost_run
from fleet.engine.journal import DamagedJournal, Journal
from fleet.engine.ownership import Files
from fleet.engine.state import State, Step
from fleet.hosts.tmux import TmuxHost
from fleet.lifecycle.load import load_plan
from fleet.repo.checkouts import Checkouts
from fleet.repo.refs import Refs
from fleet.repo.repository import Repository
from fleet.runner.job import JobFolder
from fleet.sandbox import backend
from fleet.spec.diagnostics import PlanError
from fleet.tasks.search import artifacts


def readable_state(layout: Layout) -> State:
    """Return the fleet's state, or an empty one if the journal is damaged: that must not keep it from a reset."""
    try:
        return Journal(layout.journal).state
    except DamagedJournal:
        return State()


def cleanup(layout: Layout, state: State, *, force: bool) -> tuple[list[str], bool]:
    """Remove the fleet's worktrees. Returns what was done, and whether all are gone."""
    checkouts = _open_checkouts(layout, state)
    return (checkouts.cleanup(force), not checkouts.refs.worktrees.ours()) if checkouts else ([], True)


def affected(layout: Layout, state: State) -> list[str]:
    """List all that a reset would take away."""
    found = []
    if checkouts := _open_checkouts(layout, state):
        found += [f"the worktree {path}" for path in checkouts.refs.worktrees.ours()]
        found += [f"the branch {branch}" for branch in checkouts.refs.branches()]
    known = _state_or_backup(layout, state)
    for folder, (own, mixed) in _saved_files(layout, known).items():
        found += [f"{count(len(own), 'file')} in {folder}"] if own else []
        found += [f"(never deleted, only archived: {some(mixed)} in {folder})"] if mixed else []
    for saved in artifacts.all_saved(layout, known):
        found.append(str(saved.folder) if saved.is_unchanged() else f"(never deleted, only archived: {saved.folder})")
    return [*found, *map(str, _other_belongings(layout))]


def reset(layout: Layout, state: State, *, hard: bool) -> list[str]:
    said = []
    if checkouts := _open_checkouts(layout, state):
        said += checkouts.cleanup(force=False)
        if checkouts.refs.worktrees.ours():
            raise FleetError("\n".join([*said, "Nothing was reset. `fleet cleanup --force` gives that work up."]))
        said += checkouts.refs.retire(hard)
    said += _keep_repository(layout, state)
    TmuxHost(layout.root).close()
    said += _clear_folder(layout, state, hard=hard)
    registry.forget(layout.root)
    remove(Backup(layout.root).folder)
    return said


def _clear_folder(layout: Layout, state: State, *, hard: bool) -> list[str]:
    """Archive or delete what the run left. Only what is recorded as fleet's own is ever deleted."""
    deletes, lost = hard and state.is_launched, lost_run(layout, state)
    archive = layout.new_archive(state.run or os.urandom(8).hex())
    known = _state_or_backup(layout, state)
    folders, others = _saved_files(layout, known), _other_belongings(layout)
    if not (folders or others or lost):
        return []
    if not deletes:
        _archive_copies(layout, archive)
    for folder, (own, mixed) in folders.items():
        ownership.move_files(folder, mixed if deletes else own + mixed, archive / layout.name_of(folder))
        for name in own if deletes else ():
            remove(folder / name)
    _clear_artifacts(layout, known, archive, deletes=deletes)
    _rescue_set_aside(layout, state, archive if deletes else None)
    for folder in _writable_folders(layout, known):
        ownership.remove_empty_folders(folder)
        _remove_if_empty(folder)
    _remove_if_empty(layout.iterations)
    for path in others:
        if deletes:
            remove(path)
        else:
            target = archive / (path.name if path == layout.run else layout.name_of(path))
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
    _remove_made_folders(layout, known)
    remove(archive / layout.seeds.relative_to(layout.run.parent))  # set-up's files: large, and nobody's work
    if not archive.exists():
        return ["Deleted the run." if deletes else "Forgot the earlier run, and what it had spent."]
    if deletes:
        return [f"Deleted the run. Files that you may have written or edited were moved to {archive}."]
    why = " Without its journal, fleet cannot tell its files from yours, so it deleted none." if hard else ""
    return [f"Archived the run in {archive}.{why}"]


def _clear_artifacts(layout: Layout, state: State, archive: Path, *, deletes: bool) -> None:
    """Archive or delete the folders that `keep_artifacts` saved. The rest of `artifacts/` is the user's."""
    for saved in (all_saved := artifacts.all_saved(layout, state)):
        if deletes and saved.is_unchanged():
            remove(saved.folder)
        else:
            (target := archive / layout.name_of(saved.folder)).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(saved.folder, target)
    if all_saved:
        _remove_if_empty(layout.kept_artifacts)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def _remove_made_folders(layout: Layout, state: State) -> None:
    """Remove the empty folders of the workers that were made at run time: the next run may have others."""
    for name in state.workers.keys() - {each.id for each in state.launch.workers}:
        if (output := layout.output(name)).resolve() == output:
            _remove_if_empty(output)
            _remove_if_empty(output.parent)


def _state_or_backup(layout: Layout, state: State) -> State:
    """Return the state, or if the journal was removed, that of its copy."""
    return lost.state if (lost := lost_run(layout, state)) else state


def _writable_folders(layout: Layout, state: State) -> dict[Path, list[Step]]:
    """Return the output and round folders that the run has used, each with the attempts that could write it.

    The fleet's folder may be a repository's top, whose own `workers/` and `iterations/` are not to be touched.
    """
    ran = {name for name, worker in state.workers.items() if worker.steps}
    ran |= {session.parent.name for session in layout.workers.glob("*/session.jsonl")}
    folders: dict[Path, list[Step]] = {layout.root / name: [] for name in state.saved}
    folders |= {layout.output(name): state.worker(name).steps for name in sorted(ran)}
    for folder in (path for path in layout.iterations.glob("*") if path.name.isdecimal()):
        folders[folder] = [step for step in state.loop.steps.get(int(folder.name), []) if step.worker]
    return {folder: steps for folder, steps in folders.items() if folder.resolve() == folder}


def _saved_files(layout: Layout, state: State) -> dict[Path, Files]:
    folders = _writable_folders(layout, state).items()
    found = {folder: ownership.files_in(layout, state, folder, steps) for folder, steps in folders}
    return {folder: files for folder, files in found.items() if files.own or files.mixed}


def _other_belongings(layout: Layout) -> list[Path]:
    """Return fleet's other files. The journal's folder is last: until it goes, a reset can be redone."""
    paths = (*sorted(layout.workers.glob("*/session.jsonl")), layout.paused, layout.run)
    return [path for path in paths if os.path.lexists(path)]


def _archive_copies(layout: Layout, archive: Path) -> None:
    """Archive the backup's copy of each saved file that is gone from the fleet's folder."""
    copies = Backup(layout.root).files
    gone = (name for name in contents(copies) if not os.path.lexists(layout.root / name))
    ownership.move_files(copies, gone, archive)


def _rescue_set_aside(layout: Layout, state: State, archive: Path | None) -> None:
    """Rescue the user's files that format 1 set aside together with an earlier attempt's.

    Those that are older than the run go back. The rest go to `archive`, if the job's folder is to be deleted.
    """
    for name, worker in state.workers.items():
        if all(ownership.is_recorded(layout, step) for step in worker.steps):
            continue
        for aside in (JobFolder(layout.job(step.key)).earlier_output for step in worker.steps):
            older = (file for file in contents(aside) if (aside / file).lstat().st_ctime < state.created_at)
            free = [file for file in older if not os.path.lexists(layout.output(name) / file)]
            ownership.move_files(aside, free, layout.output(name))
            if archive:
                ownership.move_files(aside, contents(aside), archive / aside.relative_to(layout.private))


def _open_checkouts(layout: Layout, state: State) -> Checkouts | None:
    """Open the fleet's repository, as the journal names it, so that a broken fleet.json is no obstacle.

    If .fleet/ is gone, or the repository has moved, the plan has to name it.
    """
    launch = state.launch
    if state.is_launched and not (launch.in_git and launch.repository):
        return None
    if launch.repository and launch.git_dir and os.path.isdir(launch.git_dir):
        name, repository = launch.name, Repository(Path(launch.repository), Path(launch.git_dir))
    elif state.is_launched and not launch.in_worktrees:  # any .git that is there now may be a worker's
        return None
    else:
        try:
            plan = load_plan(layout, State())
        except PlanError as error:
            if not state.is_launched and any(layout.worktrees.glob("*/.git")):
                raise FleetError(f"With no journal, only fleet.json leads to this fleet's branches. {error}") from None
            return None
        if not (plan.repository and plan.keeps_commits):
            return None
        name, repository = launch.name or plan.name, Repository(plan.repository)
    sandbox = backend(launch.sandbox or "bwrap")
    return Checkouts(repository, layout, sandbox, os.environ, None, Refs(repository, name, layout.root))


def _keep_repository(layout: Layout, state: State) -> list[str]:
    """Record the repository, if a `.git` appeared during the run: that must not become the next run's."""
    if not state.is_launched or state.launch.in_worktrees:
        return []
    recorded = state.launch.repository
    folders = [layout.root]
    if recorded:
        folders = [path for path in (layout.root, *layout.root.parents) if Path(recorded) in path.parents]
    new = next((path / ".git" for path in folders if os.path.lexists(path / ".git")), None)
    if new is None:
        return []
    write_atomic(layout.kept_repository, json.dumps(recorded))
    return [f"Fleet ignores {new}, which a worker may have made. If it is yours, delete {layout.kept_repository}."]
