"""Git worktrees: which are this fleet's, and adding and removing them.

Every `git worktree` command reads all of them, so a job uses none: a fleet may have a thousand.
"""

import contextlib
import itertools
import os
import re
import stat
import threading
from functools import cached_property
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.base.files import read_text, remove, write_atomic
from fleet.repo.gitdirs import pointer, read_pointer
from fleet.repo.repository import Repository, worktree_of

_METADATA = "fleet"  # the name of fleet's folder in .git/worktrees/NAME, which also marks the worktree as fleet's
_HEAD = re.compile(r"ref: refs/heads/(?!\.invalid\n)(.+)\n|[0-9a-f]+\n")  # with reftable, the file is a placeholder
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
        self._admin = repository.git_dir / "worktrees"
        self.lock = threading.RLock()  # for the refs too, so that no branch moves while it is being checked out
        # By the names of their folders in .git/worktrees: the worktrees of any fleet, and those made for each branch.
        self._of_fleets: set[str] = set()
        self._made_for: dict[str, set[str]] = {}

    def ours(self) -> list[Path]:
        """List this fleet's worktrees, adopting any that were moved or copied. The user's may lie beside them."""
        paths = {*self._repository.admin_dirs(), *self._folder.glob("*")}
        return sorted(path for path in paths if path.parent == self._folder and self.metadata_dir(path))

    def metadata_dir(self, path: Path) -> Path | None:
        """Return the folder where fleet keeps what it knows of a worktree, or None if that is not fleet's."""
        admin_dir = self._admin_dir(path) or self._adopt(path)
        if admin_dir is None:
            return None
        is_half_made = path.parent.resolve() == self._folder and not (admin_dir / "index").exists()
        return admin_dir / _METADATA if is_half_made or (admin_dir / _METADATA).exists() else None

    def on_branch(self, branch: str) -> list[Path]:
        """List the worktrees that have the branch checked out, the user's included."""
        return self._on_branch(branch, self._that_may_use(branch, is_new=False))

    def _on_branch(self, branch: str, git_dirs: list[Path]) -> list[Path]:
        return [path for each in git_dirs if self._branch_in(each) == branch and (path := self._path_of(each))]

    def use_of(self, branch: str, *, is_new: bool) -> str | None:
        """Return a phrase such as "is being rebased in FOLDER", if a person is using the branch."""
        git_dirs = self._that_may_use(branch, is_new)
        for git_dir in git_dirs:
            if verb := in_progress(git_dir).get(branch):
                return f"is being {verb} in {self._path_of(git_dir) or git_dir}"
        users = (path for path in self._on_branch(branch, git_dirs) if not self.metadata_dir(path))
        return next((f"is checked out in {path}" for path in users), None)

    def unregistered(self) -> list[Path]:
        """List the worktrees in the fleet's folder that git has pruned, or that are another repository's."""
        known = self._repository.admin_dirs()
        return sorted(file.parent for file in self._folder.glob("*/.git") if file.parent not in known)

    def add(self, path: Path, commit: str, branch: str | None) -> None:
        """Register a worktree with no files yet."""
        if path.is_symlink() or (path.exists() and any(path.iterdir())):
            raise FleetError(f"{path} is in the way, and is not one of fleet's worktrees. Move it elsewhere.")
        path, admin_dir = path.parent.resolve() / path.name, None
        with self.lock:
            if self._repository.config.get("extensions.refstorage", "files") == "files":
                admin_dir = self._register(path, f"ref: refs/heads/{branch}" if branch else commit)
            else:  # only git can write its HEAD
                start = (branch,) if branch else ("--detach", commit)
                self._repository.git("worktree", "add", "--force", "--no-checkout", str(path), *start)
            self._admin_dirs[path] = admin_dir = admin_dir or Path(read_pointer(path))
            self._note(admin_dir, branch)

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
                self._of_fleets.discard(metadata.parent.name)

    @cached_property
    def _admin_dirs(self) -> dict[Path, Path]:
        """Each worktree's folder in .git/worktrees, as last seen."""
        return self._repository.admin_dirs()

    def _admin_dir(self, path: Path) -> Path | None:
        path = path.parent.resolve() / path.name
        for admin_dir in filter(None, (self._admin / path.name, self._admin_dirs.get(path))):
            if worktree_of(admin_dir) == path:
                return admin_dir
        return self._repository.admin_dir(path) if os.path.lexists(path) else None

    def _register(self, path: Path, head: str) -> Path:
        """Write what `git worktree add --no-checkout` would, as in gitrepository-layout(5), and in git's order."""
        name = re.sub(r"\.(?=\.|$|lock$)|^\.|[^\w.-]", "-", path.name)  # it must be valid in a ref's name
        if stale := self._admin_dir(path):  # of a worktree that was deleted by hand
            if (stale / "locked").exists():
                raise FleetError(f"{path} is a locked worktree that is gone. Run `git worktree unlock` on it.")
            remove(stale)
        path.mkdir(parents=True, exist_ok=True)
        for n in itertools.count():
            with contextlib.suppress(FileExistsError):
                (admin_dir := self._admin / f"{name}{n or ''}").mkdir(parents=True)
                break
        (admin_dir / "locked").write_text("initializing\n")  # against `git worktree prune`
        (admin_dir / "HEAD").write_bytes(os.fsencode(f"{head}\n"))
        (admin_dir / "commondir").write_text("../..\n")
        write_atomic(admin_dir / "gitdir", os.fsencode(f"{path}/.git\n"))
        (path / ".git").write_bytes(pointer(admin_dir))
        (admin_dir / "locked").unlink()
        return admin_dir

    def _that_may_use(self, branch: str, is_new: bool) -> list[Path]:
        """List the git folders of the worktrees in which the branch may be in use.

        Git keeps a branch to one worktree. So of the fleets' worktrees, only those made for it count, if there are
        any, and none if the branch `is_new`.
        """
        with self.lock:
            names = set(os.listdir(self._admin)) if self._admin.is_dir() else set()
            for name in names - self._of_fleets:
                if (self._admin / name / _METADATA).exists():
                    self._note(self._admin / name, self._branch_in(self._admin / name))
            if is_new or branch in self._made_for:
                names = (names - self._of_fleets) | (names & self._made_for.get(branch, set()))
        return [self._repository.git_dir, *(self._admin / name for name in sorted(names))]

    def _note(self, admin_dir: Path, branch: str | None) -> None:
        self._of_fleets.add(admin_dir.name)
        if branch:
            self._made_for.setdefault(branch, set()).add(admin_dir.name)

    def _branch_in(self, git_dir: Path) -> str | None:
        """Return the branch that a worktree has checked out."""
        if found := _HEAD.fullmatch(read_text(git_dir / "HEAD", 10_000) or ""):
            return found[1]
        head = self._repository.git("symbolic-ref", "--quiet", "HEAD", env={"GIT_DIR": str(git_dir)}, ok=(0, 1, 128))
        return head.text.removeprefix("refs/heads/") or None

    def _path_of(self, git_dir: Path) -> Path | None:
        if git_dir != self._repository.git_dir:
            return worktree_of(git_dir)
        is_bare = self._repository.config.get("core.bare") == "true"
        return None if is_bare else git_dir.parent if git_dir.name == ".git" else git_dir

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
                self._admin_dirs[self._folder / path.name] = admin_dir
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
