"""The project's files as git knows them: in a commit, or in the working tree."""

import contextlib
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.base.project_files import PresentFiles, ProjectFiles
from fleet.repo import trees
from fleet.repo.repository import Repository

_LINK, _EXECUTABLE = "120000", "100755"


class CommittedFiles(ProjectFiles):
    """The files of a commit, and those of the working tree that are `copied` into its checkouts."""

    def __init__(self, repository: Repository, commit: str, copied: Iterable[str] = ()) -> None:
        super().__init__(repository.top)
        self._git, self._commit = repository.git, commit
        self._present, self._copied = PresentFiles(self.top), {path for path in copied if not path.endswith("/")}
        self._blobs: dict[str, bytes] = {}

    @cached_property
    def _entries(self) -> dict[str, tuple[str, str]]:
        """The mode and the blob of each file and link."""
        entries = trees.entries(self._git, self._commit)
        return {path: (entry.mode, entry.id) for path, entry in entries.items() if entry.kind == "blob"}

    @cached_property
    def _folders(self) -> dict[str, set[str]]:
        folders = defaultdict(set)
        for path in self._all():
            while path:
                path, _, name = path.rpartition("/")
                folders[path].add(name)
        return folders

    def is_executable(self, path: str) -> bool:
        real = self.resolve(path) or ""
        return self._entries[real][0] == _EXECUTABLE if real in self._entries else self._present.is_executable(real)

    def _all(self) -> Iterable[str]:
        return self._entries.keys() | self._copied

    def _names(self, folder: str) -> Iterable[str]:
        return self._folders.get(folder, ())

    def _is_file(self, path: str) -> bool:
        return path in self._entries or path in self._copied

    def _link(self, path: str) -> str | None:
        if path in self._entries:
            return os.fsdecode(self._blob(path)) if self._entries[path][0] == _LINK else None
        return self._present._link(path) if path in self._copied else None

    def _content(self, path: str, limit: int) -> bytes | None:
        if path in self._entries:
            return self._blob(path)[: limit if limit >= 0 else None]
        return self._present.read(path, limit) if path in self._copied else None

    def _blob(self, path: str) -> bytes:
        """Read a file, and at once all Markdown files of its name: a large repository has hundreds of AGENTS.md."""
        if (id := self._entries[path][1]) not in self._blobs:
            name = f"/{posixpath.basename(path)}"
            alike = [each for each in self._entries if each.endswith(name)] if name.endswith(".md") else []
            self._blobs |= trees.contents(self._git, [id, *(self._entries[each][1] for each in alike)])
        if id not in self._blobs:
            raise FleetError(f"git lacks the content of {path} in {self._commit[:12]}. Check that commit out once.")
        return self._blobs[id]


class WorkingFiles(PresentFiles):
    """The files of a folder as they are now. With a `git_dir`, the folder is that repository's working tree."""

    def __init__(self, top: Path, closed: Iterable[Path], git_dir: Path | None) -> None:
        super().__init__(top, closed)
        self._git_dir = git_dir

    def _all(self) -> Iterable[str]:
        if self._git_dir:
            with contextlib.suppress(FleetError):  # a fleet in place needs no git
                git = Repository(self.top, self._git_dir).working_tree()
                return git("ls-files", "-z", "--cached", "--others", "--exclude-standard").fields
        return super()._all()
