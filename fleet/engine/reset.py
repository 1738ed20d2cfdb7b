"""`cleanup` and `reset`, which save before they remove."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fleet.base.errors import FleetError
from fleet.base.files import remove, write_atomic
from fleet.base.layout import Layout
from fleet.engine import registry
from fleet.engine.journal import DamagedJournal, Journal
from fleet.engine.plans import load_plan
from fleet.engine.state import State
from fleet.hosts.tmux import TmuxHost
from fleet.sandbox import backend
from fleet.spec.problems import PlanError
from fleet.workspace.checkouts import Checkouts
from fleet.workspace.refs import Refs
from fleet.workspace.repository import Repository


class _Git(NamedTuple):
    refs: Refs
    checkouts: Checkouts


def readable_state(layout: Layout) -> State:
    """A damaged journal must not stand in the way of starting afresh."""
    try:
        return Journal(layout.journal).state
    except DamagedJournal:
        return State()


def cleanup(layout: Layout, state: State, *, force: bool) -> tuple[list[str], bool]:
    """What it did, and whether all of the fleet's worktrees are gone."""
    git = _open_git(layout, state)
    return (git.checkouts.cleanup(force), not git.refs.worktrees.ours()) if git else ([], True)


def affected(layout: Layout, state: State) -> list[str]:
    """All that a reset would take away."""
    found = []
    if git := _open_git(layout, state):
        found += [f"the worktree {path}" for path in git.refs.worktrees.ours()]
        found += [f"the branch {branch}" for branch in git.refs.branches()]
    return [*found, *map(str, _belongings(layout, state))]


def reset(layout: Layout, state: State, *, hard: bool) -> list[str]:
    said = []
    if git := _open_git(layout, state):
        said += git.checkouts.cleanup(force=False)
        if git.refs.worktrees.ours():
            raise FleetError("\n".join([*said, "Nothing was reset. `fleet cleanup --force` gives that work up."]))
        said += git.refs.retire(hard)
    said += _keep_repository(layout, state)
    TmuxHost(layout.root).close()
    said += _clear_folder(layout, state, hard=hard)
    registry.forget(layout.root)
    return said


def _clear_folder(layout: Layout, state: State, *, hard: bool) -> list[str]:
    paths, deletes = _belongings(layout, state), hard and bool(state.launch)
    if not paths:
        return []
    archive = layout.archive / f"{time.strftime('%Y%m%d-%H%M%S')}-{state.run or os.urandom(8).hex()}"
    for path in paths:
        if path == layout.run:
            _give_back(layout, state)
        if deletes:
            remove(path)
        else:
            target = archive / (path.name if path == layout.run else path.relative_to(layout.root))
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
    remove(archive / layout.seeds.relative_to(layout.run.parent))  # set-up's files: large, and nobody's work
    with contextlib.suppress(OSError):
        layout.iterations.rmdir()  # only if it is empty
    if deletes:
        return ["Deleted the run."]
    why = " Without its journal, fleet cannot tell its files from yours, so it deleted none." if hard else ""
    return [f"Archived the run in {archive}.{why}"]


def _belongings(layout: Layout, state: State) -> list[Path]:
    """What a run leaves in the fleet's folder. The journal's folder is last: until it goes, a reset can be redone.

    The folder may be a repository's top, whose own `workers/` and `iterations/` are not to be touched.
    """
    ran = {name for name, worker in state.workers.items() if worker.steps}
    ran |= {session.parent.name for session in layout.workers.glob("*/session.jsonl")}
    folders = [*map(layout.output, sorted(ran)), *(path for path in layout.iterations.glob("*") if path.name.isdigit())]
    made = [path for folder in folders if folder.resolve() == folder for path in _made_since(state.created_at, folder)]
    paths = (*made, *map(layout.session, sorted(ran)), layout.paused, layout.run)
    return [path for path in paths if os.path.lexists(path)]


def _made_since(start: float, path: Path) -> Iterator[Path]:
    """`path`, or as much of it as was not there before the run: that is the user's own."""
    if path.is_dir() and not path.is_symlink():
        children = sorted(path.iterdir())
        made = [found for child in children for found in _made_since(start, child)]
        yield from [path] if made == children else made
    elif os.path.lexists(path) and path.lstat().st_ctime >= start:
        yield path


def _give_back(layout: Layout, state: State) -> None:
    """A second attempt sets the first one's output folder aside, and with it any file of the user's that was there."""
    for name, worker in state.workers.items():
        for aside in (layout.job(step.key) / "output" for step in worker.steps):
            for path in aside.rglob("*"):
                target = layout.output(name) / path.relative_to(aside)
                if path.is_file() and path.lstat().st_ctime < state.created_at and not os.path.lexists(target):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    path.rename(target)


def _open_git(layout: Layout, state: State) -> _Git | None:
    """From the journal, so that a broken fleet.json is no obstacle; else from the plan.

    The journal is of no use if .fleet/ is gone, or the repository has moved.
    """
    launch = state.launch
    if launch and not (launch["in_git"] and launch["repository"]):
        return None
    if launch and os.path.isdir(launch["git_dir"]):
        name, repository = launch["name"], Repository(Path(launch["repository"]), Path(launch["git_dir"]))
    elif launch and not launch["in_worktrees"]:  # any .git that is there now may be a worker's
        return None
    else:
        try:
            plan = load_plan(layout, State())
        except PlanError as error:
            if not launch and any(layout.worktrees.glob("*/.git")):
                raise FleetError(f"With no journal, only fleet.json leads to this fleet's branches. {error}") from None
            return None
        if not (plan.repository and (plan.in_worktrees or plan.stop_when)):
            return None
        name, repository = launch.get("name", plan.name), Repository(plan.repository)
    refs = Refs(repository, name, layout.root)
    sandbox = backend(launch.get("sandbox", "bwrap"))
    return _Git(refs, Checkouts(repository, layout, sandbox, os.environ, None, refs))


def _keep_repository(layout: Layout, state: State) -> list[str]:
    """A `.git` that appeared in the workspace during the run must not become the next run's repository."""
    if not state.launch or state.launch["in_worktrees"]:
        return []
    recorded = state.launch["repository"]
    folders = [layout.root]
    if recorded:
        folders = [path for path in (layout.root, *layout.root.parents) if Path(recorded) in path.parents]
    new = next((path / ".git" for path in folders if os.path.lexists(path / ".git")), None)
    if new is None:
        return []
    write_atomic(layout.kept_repository, json.dumps(recorded))
    return [f"Fleet ignores {new}, which a worker may have made. If it is yours, delete {layout.kept_repository}."]
