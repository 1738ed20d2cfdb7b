"""Where a fleet's things are: paths to show, and its repository."""

import shlex
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.engine.state import State
from fleet.repo.repository import Repository


def place(path: Path) -> str:
    """Return a path for the user to paste into a shell here."""
    here = Path.cwd()
    text = str(path.relative_to(here) if path.is_relative_to(here) else path)
    return shlex.quote(f"./{text}" if text.startswith("-") else text)


def repository_of(layout: Layout, state: State) -> Repository | None:
    """Return the repository that the journal names. None if the fleet keeps no commits, or they are gone."""
    launch = state.launch
    git_dir = Path(launch.git_dir or layout.git_dir)
    if not (launch.in_git and git_dir.is_dir()):
        return None
    repository = Repository(Path(launch.repository or layout.root), git_dir)
    repository.base = launch.base
    return repository


def require_repository(layout: Layout, state: State) -> Repository:
    """Return the repository of a fleet that keeps commits. Raises FleetError if it is gone."""
    if not (repository := repository_of(layout, state)):
        raise FleetError(f"The repository that held this fleet's branches is gone: {state.launch.git_dir}")
    return repository
