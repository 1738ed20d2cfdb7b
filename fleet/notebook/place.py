"""Where the notebook is, and how parallel writers get different numbers.

Each worktree has its own copy of the notebook. They share a lock and see each other's numbers, so that what they add
does not clash when their branches are merged.
"""

import contextlib
import fcntl
import os
import re
from collections.abc import Iterator
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.base.files import read_text
from fleet.spec.paths import find_repository


class Notebook:
    def __init__(self, cwd: Path) -> None:
        top = find_repository(cwd)
        if top is None:
            raise FleetError(f"The notebook lives in a git repository, and {cwd} is in none. Go to one, or `git init`.")
        self.top, self.docs = top, top / "docs"
        self.experiments = self.docs / "experiments"
        own = _pointed_to(top / ".git", "gitdir: ") or top / ".git"
        self._common = _pointed_to(own / "commondir") or own

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """The lock is on a folder, so it leaves no file, and works where git's folder is read-only."""
        descriptor = os.open(self._common if self._common.is_dir() else self.top, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def next_number(self, folder: Path) -> int:
        """Call it, and use the number, while `writing`."""
        copies = (top / folder.relative_to(self.top) for top in self._worktrees())
        return 1 + max((number_of(path) for copy in copies for path in numbered(copy)), default=0)

    def _worktrees(self) -> set[Path]:
        linked = (_pointed_to(file) for file in self._common.glob("worktrees/*/gitdir"))
        main = [self._common] if self._common.name == ".git" else []
        return {self.top, *(dot_git.parent for dot_git in (*main, *linked) if dot_git)}


def numbered(folder: Path) -> list[Path]:
    """The entries whose names start with a number, in its order."""
    found = (path for path in folder.glob("[0-9]*") if re.match("[0-9]+-", path.name))
    return sorted(found, key=lambda path: (number_of(path), path.name))


def number_of(path: Path) -> int:
    return int(path.name.partition("-")[0])


def _pointed_to(file: Path, prefix: str = "") -> Path | None:
    """The path in one of git's one-line files."""
    text = (read_text(file, 4096) or "").removeprefix(prefix).rstrip("\n")
    return Path(os.path.realpath(file.parent / text)) if text and "\0" not in text else None
