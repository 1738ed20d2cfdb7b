"""A project's files, by their paths from its top. No path or link leads out of them."""

import os
import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from fleet.base.files import open_regular, walk

TEXT_LIMIT = 200_000  # bytes of one file
_MOST_LINKS = 40
_NO_NAME = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")  # JSON can hold these, and a path cannot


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
            if name == ".git" or _NO_NAME.search(name) or here in self._closed or (name == ".." and not done):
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

    def is_file(self, path: str) -> bool:
        return (real := self.resolve(path)) is not None and self._is_file(real)

    def names(self, folder: str) -> list[str]:
        """Return the names in a folder. Anything else has none."""
        return [] if (real := self.resolve(folder)) is None else sorted(self._names(real))

    def below(self, folder: str, entered: tuple[str, ...] = ()) -> Iterator[str]:
        """Yield the files below a folder. `entered` holds the folders on the way, to which a link may lead back."""
        real = self.resolve(folder)
        if real is None or real in entered:
            return
        for name in sorted(self._names(real)):
            path = posixpath.join(folder, name)
            if self.is_file(path):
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


class PresentFiles(ProjectFiles):
    """The files of a folder as they are now."""

    def is_executable(self, path: str) -> bool:
        return bool((self.top / path).stat().st_mode & 0o100)

    def _all(self) -> Iterable[str]:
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
