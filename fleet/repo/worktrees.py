"""Git's register of worktrees, and which of them are this fleet's. No git command runs inside one."""

import os
import re
import stat
import threading
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.base.files import read_text, remove, write_atomic
from fleet.base.text import one_line
from fleet.repo.git import Git
from fleet.repo.gitdirs import pointer
from fleet.repo.repository import Repository

_RECORD = "fleet"  # a folder of fleet's own in git's folder for the worktree, which also marks it as fleet's


class Worktrees:
    def __init__(self, repository: Repository, folder: Path) -> None:
        self._repository = repository
        self._folder = folder.resolve()
        self.lock = threading.RLock()  # git cannot list worktrees while it adds one

    def ours(self) -> list[Path]:
        """The user may keep worktrees of their own in the same folder. Any that were moved or copied are adopted."""
        paths = {*self._repository.registrations(), *self._folder.glob("*")}
        return sorted(path for path in paths if path.parent == self._folder and self.record(path))

    def record(self, path: Path) -> Path | None:
        """Where fleet keeps what it knows of a worktree; None unless the worktree is fleet's."""
        registration = self._repository.registration(path) or self._adopt(path)
        if registration is None:
            return None
        cut_off = path.parent.resolve() == self._folder and not (registration / "index").exists()
        return registration / _RECORD if cut_off or (registration / _RECORD).exists() else None

    def on_branch(self, branch: str) -> list[Path]:
        """The worktrees that have the branch checked out, the user's included."""
        listing = self._repository.git("worktree", "list", "--porcelain", "-z").text
        entries = (entry.split("\0") for entry in listing.split("\0\0"))
        line = f"branch refs/heads/{branch}"
        return [Path(entry[0].removeprefix("worktree ")) for entry in entries if line in entry]

    def operation_on(self, branch: str) -> str | None:
        """How the branch is being rebased or bisected, in any worktree: words that follow its name."""
        repository = self._repository
        for git_dir in (repository.git_dir, *repository.git_dir.glob("worktrees/*")):
            if verb := in_progress(git_dir).get(branch):
                folders = {each: path for path, each in repository.registrations().items()}
                main = git_dir.parent if git_dir.name == ".git" else git_dir
                return f"is being {verb} in {folders.get(git_dir, main)}"
        return None

    def unregistered(self) -> list[Path]:
        """Worktrees in the fleet's folder that git has pruned, or that are another repository's."""
        known = self._repository.registrations()
        return sorted(file.parent for file in self._folder.glob("*/.git") if file.parent not in known)

    def add(self, path: Path, commit: str, branch: str | None) -> None:
        """Register a worktree with no files yet."""
        if path.is_symlink() or (path.exists() and any(path.iterdir())):
            raise FleetError(f"{path} is in the way, and is not one of fleet's worktrees. Move it elsewhere.")
        start = (branch,) if branch else ("--detach", commit)
        with self.lock:
            self._repository.git("worktree", "add", "--force", "--no-checkout", str(path), *start)

    def head(self, record: Path) -> str | None:
        return self._repository.resolve(f"worktrees/{record.parent.name}/HEAD")

    def detach(self, record: Path, commit: str) -> None:
        self._repository.git("update-ref", "--no-deref", "HEAD", commit, env={"GIT_DIR": str(record.parent)})

    def reconnect(self, path: Path) -> None:
        """Give a worktree its real .git back. Without a sandbox, the job had a private one there."""
        if (record := self.record(path)) and path.is_dir() and not path.is_symlink():
            path.chmod(path.stat().st_mode | stat.S_IRWXU)
            if (path / ".git").is_dir():
                remove(path / ".git")
            write_atomic(path / ".git", pointer(record.parent))

    def remove(self, path: Path) -> None:
        """By hand: `git worktree remove` would run git in the worker's folder."""
        if record := self.record(path):
            for file in sorted(record.glob("*")):  # or a half-removed worktree would pass for edited
                remove(file)
            remove(path)
            with self.lock:
                remove(record.parent / "gitdir")  # from here on git passes over the rest
                remove(record.parent)

    def _adopt(self, path: Path) -> Path | None:
        """Register a worktree at its new place, after a move, or in a copy that has a repository of its own.

        In a copy of the fleet's folder alone, .git still leads to this repository, and the original keeps its place.
        """
        if path.parent.resolve() != self._folder or path.is_symlink():
            return None
        pointed = Path((read_text(path / ".git", 10_000) or "").rstrip("\n").removeprefix("gitdir: "))
        for old, registration in self._repository.registrations().items() if pointed.name else ():
            is_its_own = registration.name == pointed.name and (registration / _RECORD).exists()
            is_copy = old.name == path.name and pointed.resolve() != registration
            if is_its_own and (is_copy or not old.exists()):
                write_atomic(registration / "gitdir", os.fsencode(f"{self._folder / path.name}/.git\n"))
                write_atomic(path / ".git", pointer(registration))
                return registration
        return None


_LIMIT = 1 << 20  # bytes
# The files in which git names the branches that an operation will move, or return to, when it ends.
_MARKERS = {
    "rebase-merge/head-name": "rebased",
    "rebase-merge/update-refs": "rebased",
    "rebase-apply/head-name": "rebased",
    "BISECT_START": "bisected",
}


def in_progress(git_dir: Path) -> dict[str, str]:
    """What is being done to each branch, in the worktree to which this git folder belongs."""
    return {
        line.removeprefix("refs/heads/"): verb
        for name, verb in _MARKERS.items()
        for line in (read_text(git_dir / name, _LIMIT) or "").splitlines()
    }


_OLDEST_GIT = (2, 38)  # for `merge-tree --write-tree`


def require_supported(git: Git, commit: str) -> None:
    """Refuse an old git, and what would make a checkout of `commit` incomplete."""
    version = git("version").text
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_GIT:
        raise FleetError(f"Fleet needs git 2.38 or later, and found {version}. Install a newer git.")
    if _lacks_objects(git, commit):
        nothing = git("hash-object", "-t", "tree", "--stdin").text
        raise FleetError(
            "This partial clone has not fetched all the files of the base commit, and worktrees need them. "
            f"Fetch them by running this in the repository: git diff --shortstat {nothing} {commit}"
        )
    fix = "Use a `base` without them, or a dag fleet without `repo`, which runs in place."
    for entry in git("ls-tree", "-r", "-z", commit).fields:
        details, path = entry.split("\t", 1)
        if details.startswith("160000"):
            raise FleetError(f"{one_line(path)} is a submodule, and worktrees cannot hold those. {fix}")
    if stored := _in_lfs(git, commit):
        raise FleetError(f"{one_line(stored)} is in Git LFS, and worktrees cannot hold such files. {fix}")


def _lacks_objects(git: Git, commit: str) -> bool:
    """Asked in the one way that does not have git fetch them."""
    if git("config", "--get-regexp", r"^(remote\..*\.promisor|extensions\.partialclone)$", ok=(0, 1)).code:
        return False
    return bool(git("rev-list", "--quiet", "--objects", "--no-walk", "--missing=print", commit, "--").data)


def _in_lfs(git: Git, commit: str) -> str | None:
    attributes = ("-e", "^[^#]*filter=lfs", commit, "--", ":(glob)**/.gitattributes")
    if git("grep", "--quiet", *attributes, ok=(0, 1)).code:
        return None
    pointer = "^version https://git-lfs[.]github[.]com/spec/"
    found = git("grep", "--no-color", "-lz", "-e", pointer, commit, "--", ok=(0, 1)).fields
    return found[0].removeprefix(f"{commit}:") if found else None
