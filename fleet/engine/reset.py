"""`cleanup` and `reset`, which save before they remove."""

import json
import os
import time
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


def cleanup(layout: Layout, state: State, *, force: bool) -> list[str]:
    git = _open_git(layout, state)
    return git.checkouts.cleanup(force) if git else []


def belongings(layout: Layout) -> list[Path]:
    """What a run leaves in the fleet's folder. The journal's folder is last: until it goes, a reset can be redone."""
    outputs = (path for path in layout.workers.glob("*/output") if path.is_dir() and any(path.iterdir()))
    paths = (*outputs, *layout.workers.glob("*/session.jsonl"), layout.iterations, layout.paused, layout.run)
    return [path for path in paths if os.path.lexists(path)]


def reset(layout: Layout, state: State, *, hard: bool) -> list[str]:
    said = []
    if git := _open_git(layout, state):
        said += git.checkouts.cleanup(force=False)
        if layout.worktrees.exists() and any(layout.worktrees.glob("*/.git")):
            raise FleetError("\n".join([*said, "Nothing was reset. `fleet cleanup --force` gives that work up."]))
        said += git.refs.retire(hard)
    said += _keep_repository(layout, state)
    TmuxHost(layout.root).close()
    paths = belongings(layout)
    if hard:
        for path in paths:
            _delete(path, since=0 if path in (layout.run, layout.paused) else state.created_at)
        said.append("Deleted the run.")
    elif paths:
        archive = layout.archive / f"{time.strftime('%Y%m%d-%H%M%S')}-{state.run or os.urandom(8).hex()}"
        for path in paths:
            target = archive / (path.name if path == layout.run else path.relative_to(layout.root))
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
        said.append(f"Archived the run in {archive}.")
    registry.forget(layout.root)
    return said


def _open_git(layout: Layout, state: State) -> _Git | None:
    """From the journal, so that a broken fleet.json is no obstacle; from the plan if .fleet/ is gone."""
    launch = state.launch
    if launch:
        if not (launch["in_git"] and launch["repository"] and os.path.isdir(launch["git_dir"])):
            return None
        name, repository = launch["name"], Repository(Path(launch["repository"]), Path(launch["git_dir"]))
    else:
        try:
            plan = load_plan(layout, state)
        except PlanError:
            return None
        if not (plan.repository and (plan.in_worktrees or plan.stop_when)):
            return None
        name, repository = plan.name, Repository(plan.repository)
    refs = Refs(repository, name, layout.root)
    sandbox = backend(launch.get("sandbox", "bwrap"))
    return _Git(refs, Checkouts(repository, layout, sandbox, os.environ, None, refs))


def _keep_repository(layout: Layout, state: State) -> list[str]:
    """A `.git` that appeared in the workspace during the run must not become the next run's repository."""
    if not state.launch or state.launch["in_worktrees"]:
        return []
    recorded = state.launch["repository"]
    above = (layout.root, *layout.root.parents)
    inside = (
        [path for path in above if path.is_relative_to(recorded) and path != Path(recorded)] if recorded else above[:1]
    )
    new = next((path / ".git" for path in inside if os.path.lexists(path / ".git")), None)
    if new is None:
        return []
    write_atomic(layout.kept_repository, json.dumps(recorded))
    return [f"Fleet ignores {new}, which a worker may have made. If it is yours, delete {layout.kept_repository}."]


def _delete(path: Path, since: float) -> None:
    """All but the files that were there before the run: those are the user's own."""
    if since and path.is_dir() and not path.is_symlink():
        for child in path.iterdir():
            _delete(child, since)
        if not any(path.iterdir()):
            path.rmdir()
    elif path.lstat().st_ctime >= since:
        remove(path)
