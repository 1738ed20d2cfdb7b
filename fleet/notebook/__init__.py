"""`fleet doc`: an experiment notebook, as plain files under the repository's docs/.

Each worktree has its own copy of the notebook. They share a lock and see each other's numbers, so that what they add
does not clash when their branches are merged.
"""

import contextlib
import fcntl
import itertools
import json
import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fleet.base.errors import FleetError
from fleet.base.files import read_text, write_atomic
from fleet.spec.paths import find_repository

FOLDERS = ("plans", "findings", "checkpoints", "research", "review")


class Notebook:
    """The notebook of the git working tree that holds `cwd`."""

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
        """Hold the lock that all worktrees share.

        The lock is on a folder, so it leaves no file, and works where git's folder is read-only.
        """
        descriptor = os.open(self._common if self._common.is_dir() else self.top, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def next_number(self, folder: Path) -> int:
        """Return the next number that no worktree's copy of `folder` uses. Call it, and use it, while `writing`."""
        copies = (top / folder.relative_to(self.top) for top in self._worktrees())
        return 1 + max((number_of(path) for copy in copies for path in numbered(copy)), default=0)

    def _worktrees(self) -> set[Path]:
        linked = (_pointed_to(file) for file in self._common.glob("worktrees/*/gitdir"))
        main = [self._common] if self._common.name == ".git" else []
        return {self.top, *(dot_git.parent for dot_git in (*main, *linked) if dot_git)}


def numbered(folder: Path) -> list[Path]:
    """Return the entries of `folder` whose names start with a number, in that order."""
    found = (path for path in folder.glob("[0-9]*") if re.match("[0-9]+-", path.name))
    return sorted(found, key=lambda path: (number_of(path), path.name))


def number_of(path: Path) -> int:
    return int(path.name.partition("-")[0])


def _pointed_to(file: Path, prefix: str = "") -> Path | None:
    """Return the path in one of git's one-line files, such as `commondir`."""
    text = (read_text(file, 4096) or "").removeprefix(prefix).rstrip("\n")
    return Path(os.path.realpath(file.parent / text)) if text and "\0" not in text else None


class Experiment:
    def __init__(self, folder: Path) -> None:
        self.folder, self.number = folder, number_of(folder)
        self.slug = folder.name.partition("-")[2]
        self._file = folder / ".meta.json"

    def notes(self, kind: str) -> list[Path]:
        return [path for path in numbered(self.folder / kind) if path.suffix == ".md"]

    def meta(self) -> dict[str, Any]:
        """Return .meta.json with defaults filled in. A broken file reads as an empty one.

        The counts come from the notes themselves, which people also add by hand.
        """
        counts = {f"{noun}_count": len(self.notes(f"{noun}s")) for noun in ("plan", "finding", "checkpoint")}
        counts["research_count"] = len({number_of(path) for path in self.notes("research")})  # those are pairs
        origin = {"name": self.slug, "created": "", "created_by": "", "created_date": ""}
        blank = {**origin, "status": "planning", "question": "", "tags": [], **counts, "last_activity": ""}
        return {**blank, **(self._stored() or {}), **counts}

    def update(self, **changes: str) -> None:
        """Write changes to .meta.json. Unknown keys are kept, and an unreadable file is kept under another name."""
        meta = {**self.meta(), **changes, "last_activity": now()}
        if os.path.lexists(self._file) and self._stored() is None:
            names = (self.folder / f".meta.broken-{n}.json" for n in itertools.count(1))
            self._file.rename(next(name for name in names if not os.path.lexists(name)))
        write_atomic(self._file, json.dumps(meta, indent=2, ensure_ascii=False) + "\n")

    def _stored(self) -> dict[str, Any] | None:
        try:
            stored = json.loads((read_text(self._file, 2**20) or "").removeprefix("\ufeff"))
        except (ValueError, RecursionError):
            return None
        return stored if isinstance(stored, dict) else None


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def experiments(notebook: Notebook) -> list[Experiment]:
    return [Experiment(path) for path in numbered(notebook.experiments) if path.is_dir()]


def find(notebook: Notebook, word: str) -> Experiment:
    """Find an experiment by its number, or by its folder's name, which tells two of one number apart."""
    found = [
        each
        for each in experiments(notebook)
        if word == each.folder.name or (word.isdigit() and word.lstrip("0") == str(each.number).lstrip("0"))
    ]
    if not found:
        raise FleetError(f"There is no experiment {word} in {notebook.experiments}. `fleet doc list` shows them.")
    if len(found) > 1:
        names = ", ".join(each.folder.name for each in found)
        raise FleetError(f"Several experiments have the number {word}. Give the folder's name instead: {names}")
    return found[0]
