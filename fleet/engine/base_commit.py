"""What a plan needs to know of its base commit while it is being read."""

from pathlib import Path
from typing import TYPE_CHECKING

from fleet.base.errors import FleetError
from fleet.engine.state import State

if TYPE_CHECKING:
    from fleet.repo.repository import Repository


def base_files(root: Path, state: State, top: Path, name: str, base: str | None) -> list[str] | None:
    """The files that workers start from. None if git cannot tell: a launch then says why."""
    from fleet.repo.refs import Refs  # most commands that read a plan never get here
    from fleet.repo.repository import Repository

    git_dir = state.launch.get("git_dir")
    try:
        repository = Repository(top, git_dir and Path(git_dir))
        commit = Refs(repository, name, root).base() or repository.resolve(base or "HEAD")
        return repository.files(commit) if commit else None
    except FleetError:
        return None


def current_branch(repository: "Repository") -> str:
    """The branch that the user has checked out, or HEAD if there is none."""
    return repository.git("symbolic-ref", "--quiet", "--short", "HEAD", ok=(0, 1)).text or "HEAD"
