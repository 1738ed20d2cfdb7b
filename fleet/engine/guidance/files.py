"""A repository's files, in a commit or in the working tree. No path or link leads out of them."""

import contextlib
import os
import posixpath
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.base.files import open_regular, walk
from fleet.repo.repository import Repository

TEXT_LIMIT = 200_000  # bytes of one file
_MOST_LINKS = 40
_LINK, _EXECUTABLE = "120000", "100755"


class ProjectFiles(ABC):
    """Files by their paths from `top`. Links are followed while they stay inside, and `closed` paths do not exist."""

    def __init__(self, top: Path, closed: Iterable[Path] = ()) -> None:
        self.top = top
        self._closed = {str(path.relative_to(top)) for path in closed if top in path.parents}

    @cached_property
    def paths(self) -> list[str]:
        """The files and links, without those that git ignores."""
        closed = tuple(f"{path}/" for path in self._closed)
        return sorted(path for path in self._all() if not f"{path}/".startswith(closed))

    def resolve(self, path: str) -> str | None:
        """Return the path with no link in it, or None if it leads outside. The top is ""."""
        done: list[str] = []
        rest, links = self._parts(path), 0
        while rest:
            name = rest.pop(0)
            here = "/".join([*done, name])
            if name == ".git" or "\0" in name or here in self._closed or (name == ".." and not done):
                return None
            if name == "..":
                done.pop()
            elif (target := self._link(here)) is None:
                done.append(name)
            elif (links := links + 1) > _MOST_LINKS:
                return None
            else:
                done, rest = [] if target.startswith("/") else done, self._parts(target) + rest
        return "/".join(done)

    def read(self, path: str, limit: int = -1) -> bytes | None:
        real = self.resolve(path)
        return self._content(real, limit) if real else None

    def text(self, path: str) -> str:
        """Return the start of a text file. A file that is missing or binary is empty."""
        content = self.read(path, TEXT_LIMIT) or b""
        return "" if b"\0" in content else content.decode("utf-8-sig", errors="replace")

    def below(self, folder: str, entered: tuple[str, ...] = ()) -> Iterator[str]:
        """Yield the files below a folder. `entered` holds the folders on the way, to which a link may lead back."""
        real = self.resolve(folder)
        if real is None or real in entered:
            return
        for name in sorted(self._names(real)):
            path = posixpath.join(folder, name)
            if (target := self.resolve(path)) is not None and self._is_file(target):
                yield path
            else:
                yield from self.below(path, (*entered, real))

    def _parts(self, path: str) -> list[str]:
        relative = os.path.relpath(path, self.top) if path.startswith("/") else path
        return [name for name in relative.split("/") if name not in ("", ".")]

    @abstractmethod
    def is_executable(self, path: str) -> bool: ...

    @abstractmethod
    def _all(self) -> Iterable[str]: ...

    @abstractmethod
    def _names(self, folder: str) -> Iterable[str]: ...

    @abstractmethod
    def _is_file(self, path: str) -> bool: ...

    @abstractmethod
    def _link(self, path: str) -> str | None: ...

    @abstractmethod
    def _content(self, path: str, limit: int) -> bytes | None: ...


class CommittedFiles(ProjectFiles):
    def __init__(self, repository: Repository, commit: str) -> None:
        super().__init__(repository.top)
        self._git, self._commit = repository.git, commit
        self._blobs: dict[str, bytes] = {}

    @cached_property
    def _entries(self) -> dict[str, tuple[str, str]]:
        """The mode and the blob of each file and link."""
        entries = (entry.split("\t", 1) for entry in self._git("ls-tree", "-r", "-z", self._commit).fields)
        details = ((path, *words.split()) for words, path in entries)
        return {path: (mode, id) for path, mode, kind, id in details if kind == "blob"}

    @cached_property
    def _folders(self) -> dict[str, set[str]]:
        folders = defaultdict(set)
        for path in self._entries:
            while path:
                path, _, name = path.rpartition("/")
                folders[path].add(name)
        return folders

    def is_executable(self, path: str) -> bool:
        return self._entries[self.resolve(path) or ""][0] == _EXECUTABLE

    def _all(self) -> Iterable[str]:
        return self._entries

    def _names(self, folder: str) -> Iterable[str]:
        return self._folders.get(folder, ())

    def _is_file(self, path: str) -> bool:
        return path in self._entries

    def _link(self, path: str) -> str | None:
        mode, id = self._entries.get(path, ("", ""))
        return os.fsdecode(self._blob(id)) if mode == _LINK else None

    def _content(self, path: str, limit: int) -> bytes | None:
        return self._blob(self._entries[path][1])[: limit if limit >= 0 else None] if path in self._entries else None

    def _blob(self, id: str) -> bytes:
        if id not in self._blobs:
            self._blobs[id] = self._git("cat-file", "blob", id).data
        return self._blobs[id]


class PresentFiles(ProjectFiles):
    """The files of a folder as they are now. With a `git_dir`, the folder is that repository's working tree."""

    def __init__(self, top: Path, closed: Iterable[Path] = (), git_dir: Path | None = None) -> None:
        super().__init__(top, closed)
        self._git_dir = git_dir

    def is_executable(self, path: str) -> bool:
        return bool((self.top / path).stat().st_mode & 0o100)

    def _all(self) -> Iterable[str]:
        if self._git_dir:
            with contextlib.suppress(FleetError):  # a fleet in place needs no git
                git = Repository(self.top, self._git_dir).working_tree()
                return git("ls-files", "-z", "--cached", "--others", "--exclude-standard").fields
        skipped = {".git", ".venv", "node_modules", ".fleet"}
        return (entry.path.removeprefix(f"{self.top}/") for entry in walk(self.top, skipped))

    def _names(self, folder: str) -> Iterable[str]:
        try:
            return os.listdir(self.top / folder)
        except OSError:
            return ()

    def _is_file(self, path: str) -> bool:
        return os.path.isfile(self.top / path)

    def _link(self, path: str) -> str | None:
        return os.readlink(self.top / path) if os.path.islink(self.top / path) else None

    def _content(self, path: str, limit: int) -> bytes | None:
        if not (file := open_regular(self.top / path)):
            return None
        with file:
            return file.read(limit)
