"""Git worktrees: which are this fleet's, and adding and removing them."""

import os
import re
import stat
import threading
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.base.files import read_text, remove, write_atomic
from fleet.repo.git import Git
from fleet.repo.gitdirs import pointer, read_pointer
from fleet.repo.repository import Repository

_METADATA = "fleet"  # the name of fleet's folder in .git/worktrees/NAME, which also marks the worktree as fleet's
NEWER_GIT = (  # how to get one where the system's own package is too old, as on Ubuntu 22.04 and Debian 11
    "on Ubuntu, `sudo add-apt-repository ppa:git-core/ppa && sudo apt update && sudo apt install git`; "
    "on any system, `conda install -c conda-forge git` or `brew install git`, with that git first on PATH"
)
_OLDEST_GIT = (2, 38)  # for `merge-tree --write-tree`
# The files in which git names the branches that an operation will move, or return to, when it ends.
_OPERATION_FILES = {
    "rebase-merge/head-name": "rebased",
    "rebase-merge/update-refs": "rebased",
    "rebase-apply/head-name": "rebased",
    "BISECT_START": "bisected",
}


class Worktrees:
    """The worktrees of a fleet, which lie in `folder`. No git command runs inside one."""

    def __init__(self, repository: Repository, folder: Path) -> None:
        self._repository = repository
        self._folder = folder.resolve()
        self.lock = threading.RLock()  # git cannot list worktrees while it adds one

    def ours(self) -> list[Path]:
        """List this fleet's worktrees, adopting any that were moved or copied. The user's may lie beside them."""
        paths = {*self._repository.admin_dirs(), *self._folder.glob("*")}
        return sorted(path for path in paths if path.parent == self._folder and self.metadata_dir(path))

    def metadata_dir(self, path: Path) -> Path | None:
        """Return the folder where fleet keeps what it knows of a worktree, or None if that is not fleet's."""
        admin_dir = self._repository.admin_dir(path) or self._adopt(path)
        if admin_dir is None:
            return None
        is_half_made = path.parent.resolve() == self._folder and not (admin_dir / "index").exists()
        return admin_dir / _METADATA if is_half_made or (admin_dir / _METADATA).exists() else None

    def on_branch(self, branch: str) -> list[Path]:
        """List the worktrees that have the branch checked out, the user's included."""
        listing = self._repository.git("worktree", "list", "--porcelain", "-z").text
        entries = (entry.split("\0") for entry in listing.split("\0\0"))
        line = f"branch refs/heads/{branch}"
        return [Path(entry[0].removeprefix("worktree ")) for entry in entries if line in entry]

    def operation_on(self, branch: str) -> str | None:
        """Return a phrase such as "is being rebased in FOLDER", if the branch is being rebased or bisected."""
        repository = self._repository
        for git_dir in (repository.git_dir, *repository.git_dir.glob("worktrees/*")):
            if verb := in_progress(git_dir).get(branch):
                folders = {each: path for path, each in repository.admin_dirs().items()}
                main = git_dir.parent if git_dir.name == ".git" else git_dir
                return f"is being {verb} in {folders.get(git_dir, main)}"
        return None

    def unregistered(self) -> list[Path]:
        """List the worktrees in the fleet's folder that git has pruned, or that are another repository's."""
        known = self._repository.admin_dirs()
        return sorted(file.parent for file in self._folder.glob("*/.git") if file.parent not in known)

    def add(self, path: Path, commit: str, branch: str | None) -> None:
        """Register a worktree with no files yet."""
        if path.is_symlink() or (path.exists() and any(path.iterdir())):
            raise FleetError(f"{path} is in the way, and is not one of fleet's worktrees. Move it elsewhere.")
        start = (branch,) if branch else ("--detach", commit)
        with self.lock:
            self._repository.git("worktree", "add", "--force", "--no-checkout", str(path), *start)

    def detach(self, metadata: Path, commit: str) -> None:
        self._repository.git("update-ref", "--no-deref", "HEAD", commit, env={"GIT_DIR": str(metadata.parent)})

    def reconnect(self, path: Path) -> None:
        """Give a worktree its real .git back. Without a sandbox, the job had a private one there."""
        if (metadata := self.metadata_dir(path)) and path.is_dir() and not path.is_symlink():
            path.chmod(path.stat().st_mode | stat.S_IRWXU)
            if (path / ".git").is_dir():
                remove(path / ".git")
            write_atomic(path / ".git", pointer(metadata.parent))

    def remove(self, path: Path) -> None:
        """Delete one of fleet's worktrees, by hand: `git worktree remove` would run git in the worker's folder."""
        if metadata := self.metadata_dir(path):
            for file in sorted(metadata.glob("*")):  # or a half-removed worktree would pass for edited
                remove(file)
            remove(path)
            with self.lock:
                remove(metadata.parent / "gitdir")  # from here on git passes over the rest
                remove(metadata.parent)

    def _adopt(self, path: Path) -> Path | None:
        """Register a worktree at its new place, after a move, or in a copy that has a repository of its own.

        In a copy of the fleet's folder alone, .git still leads to this repository, and the original keeps its place.
        """
        if path.parent.resolve() != self._folder or path.is_symlink():
            return None
        pointed = Path(read_pointer(path))
        for old, admin_dir in self._repository.admin_dirs().items() if pointed.name else ():
            is_its_own = admin_dir.name == pointed.name and (admin_dir / _METADATA).exists()
            is_copy = old.name == path.name and pointed.resolve() != admin_dir
            if is_its_own and (is_copy or not old.exists()):
                write_atomic(admin_dir / "gitdir", os.fsencode(f"{self._folder / path.name}/.git\n"))
                write_atomic(path / ".git", pointer(admin_dir))
                return admin_dir
        return None


def in_progress(git_dir: Path) -> dict[str, str]:
    """Map each branch that a worktree is rebasing or bisecting to "rebased" or "bisected".

    Both operations detach HEAD, so `git worktree list` does not show their branches.
    """
    return {
        line.removeprefix("refs/heads/"): verb
        for name, verb in _OPERATION_FILES.items()
        for line in (read_text(git_dir / name, 1 << 20) or "").splitlines()
    }


def require_recent(git: Git) -> None:
    """Refuse a git that is too old for worktrees' merges."""
    version = git("version").text
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_GIT:
        raise FleetError(f"Fleet needs git 2.38 or later, and found {version}. Get one: {NEWER_GIT}.")
