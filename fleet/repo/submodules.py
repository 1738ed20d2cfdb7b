"""A commit's submodules, and the user's clones that hold their pinned commits.

A clone is found by the commit that it holds, and never by a name or a URL: a worker can edit .gitmodules, but it
cannot change a pin.
"""

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from fleet.repo import trees
from fleet.repo.git import GitError
from fleet.repo.repository import Repository


class Submodule(NamedTuple):
    path: str  # from the top of the outermost repository
    commit: str
    parent: str  # the path of the submodule that holds it, or ""
    clone: Repository | None  # None if no clone of the user's has the commit
    git_dir: Path  # where a job's git folder keeps that of the submodule
    name: str | None = None  # in .gitmodules, if it has no clone and the user has not chosen to leave it out

    @property
    def is_missing(self) -> bool:
        return self.name is not None


def gitlinks(repository: Repository, commit: str) -> dict[str, str]:
    """Return the commit that each of a commit's own submodules is pinned at, by path."""
    entries = trees.entries(repository.git, commit, "-d")
    return {path: entry.id for path, entry in entries.items() if entry.kind == "commit"}


class Submodules:
    """Finds the submodules of one repository's commits. `base` gives a commit that no worker has edited, if any."""

    def __init__(self, repository: Repository, base: Callable[[], str | None] = lambda: None) -> None:
        self._repository, self._base = repository, base
        self._found: dict[frozenset[tuple[str, str]], list[Submodule]] = {}
        self._lock = threading.Lock()

    def of(self, commit: str, pins: Mapping[str, str]) -> list[Submodule]:
        """List the submodules of a commit whose `gitlinks` are `pins`, each before those inside it."""
        if not pins:
            return []
        with self._lock:
            if (key := frozenset(pins.items())) not in self._found:
                base = self._base()
                is_as_base = base and gitlinks(self._repository, base).keys() >= pins.keys()
                top = Submodule("", base if base and is_as_base else commit, "", self._repository, Path())
                self._found[key] = list(self._find(top, pins))
            return self._found[key]

    def checked_out(self, path: str) -> Repository | None:
        """Return the clone that the user has at this path of their working tree."""
        folder = self._repository.top / path
        if os.path.lexists(folder / ".git") and folder.resolve() == folder:
            with contextlib.suppress(GitError):
                clone = Repository(folder)
                return clone if clone.git_dir != self._repository.git_dir else None
        return None

    def _find(self, owner: Submodule, pins: Mapping[str, str]) -> Iterator[Submodule]:
        """Yield the submodules that `owner` has at `pins`, and theirs."""
        assert owner.clone
        clones = {path: self.checked_out(os.path.join(owner.path, path)) for path in pins}
        holders = {path: clone for path, clone in clones.items() if clone and _held(clone, {pins[path]})}
        for clone in self._stored if len(holders) < len(pins) else ():
            if wanted := {pin for path, pin in pins.items() if path not in holders}:
                held = _held(clone, wanted)
                holders = {path: clone for path, pin in pins.items() if pin in held} | holders
        names = _wanted_names(owner.clone, owner.commit) if len(holders) < len(pins) else {}
        for path, pin in pins.items():
            whole, git_dir = os.path.join(owner.path, path), owner.git_dir / "modules" / path
            if holder := holders.get(path):
                yield (found := Submodule(whole, pin, owner.path, holder, git_dir))
                yield from self._find(found, gitlinks(holder, pin))
            else:
                yield Submodule(whole, pin, owner.path, None, git_dir, names.get(path))

    @cached_property
    def _stored(self) -> list[Repository]:
        """The clones in .git/modules, and in each linked worktree's folder of that name, checked out or not."""
        git_dir, found = self._repository.git_dir, []
        pending = [git_dir / "modules", *sorted(git_dir.glob("worktrees/*/modules"))]
        for folder in pending:
            if (folder / "HEAD").is_file() and (folder / "objects").is_dir():
                found.append(Repository(folder, folder))
                pending.append(folder / "modules")
            elif folder.is_dir():
                pending += sorted(each for each in folder.iterdir() if not each.is_symlink())
        return found


def _held(clone: Repository, commits: set[str]) -> set[str]:
    """Return those of the commits that a clone has. It is asked in a way that makes a partial clone fetch none."""
    options = ("--no-walk", "--ignore-missing", "--missing=allow-any", "--stdin")
    asked = "".join(f"{commit}\n" for commit in commits).encode()
    return commits.intersection(clone.git("rev-list", *options, stdin=asked, ok=(0, 128)).text.split())


def declarations(owner: Repository, commit: str) -> dict[str, str]:
    """Return the settings in a commit's .gitmodules."""
    return owner.settings_in(commit, ".gitmodules")


def names_by_path(declared: Mapping[str, str]) -> dict[str, str]:
    return {path: found[1] for key, path in declared.items() if (found := re.fullmatch(r"submodule\.(.+)\.path", key))}


def _wanted_names(owner: Repository, commit: str) -> dict[str, str]:
    """Return the name of each submodule that a commit declares and that the user has not switched off, by path."""
    settings = (declared := declarations(owner, commit)) | owner.config
    return {
        path: name
        for path, name in names_by_path(declared).items()
        if settings.get(f"submodule.{name}.update") != "none"
        and owner.config.get(f"submodule.{name}.active") != "false"
    }
