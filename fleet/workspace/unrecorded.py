"""Checksums of the files that snapshots in place leave out, so that a builder's change to one is still noticed."""

import json
import os
import stat
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from fleet.base.digest import checksum
from fleet.base.files import write_atomic
from fleet.base.layout import Layout
from fleet.base.text import some
from fleet.workspace.nested import is_real_folder
from fleet.workspace.repository import Repository
from fleet.workspace.screening import FILE_LIMIT


class Unrecorded:
    def __init__(self, top: Path, layout: Layout) -> None:
        self._top, self._file = top, layout.run / "in-place.unrecorded"
        self.is_new = not self._file.exists()
        saved = {} if self.is_new else json.loads(self._file.read_bytes())
        self.accepted: dict[str, str] = saved.get("accepted", {})  # each file's checksum, as the user left it
        self.products: set[str] = set(saved.get("products", ()))  # what the gate writes: never compared again
        self.causes: dict[str, str] = saved.get("causes", {})  # why, but for the user's in nested repositories
        self._before: dict[str, list[str]] = saved.get("seen", {})  # each file's stamp and checksum, last time
        self._seen: dict[str, list[str]] = {}
        self._is_real_folder = cache(is_real_folder)

    def differs(self, path: str) -> bool:
        return self._look(path) != self.accepted.get(path, "")

    def changed_lately(self, path: str) -> bool:
        """Since the last snapshot."""
        return self._look(path) != self._before.get(path, ["", ""])[1]

    def accept(self, paths: Iterable[str]) -> None:
        self.accepted |= {path: self._look(path) for path in paths}

    def forget(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.accepted.pop(path, None)
            self.causes.pop(path, None)

    def remarks(self, repository: Repository, tree: str) -> list[str]:
        """A sentence for each cause that keeps files, as they are now, out of this snapshot."""
        present = sorted(path for path in self.causes if os.path.lexists(self._top / path))
        committed = set(repository.files(tree)) if present else set()
        groups = defaultdict(list)
        for path in present:
            cause = self.causes[path].partition(". ")[0]  # what follows is advice for a builder
            groups[path in committed, cause].append(path)
        return [
            f"The rounds' commits keep {some(paths)} as last committed: {cause}."
            if is_committed
            else f"The rounds' commits leave out {some(paths)}: {cause}."
            for (is_committed, cause), paths in groups.items()
        ]

    def save(self) -> None:
        self.forget([path for path, value in self.accepted.items() if not value])
        saved = {"accepted": self.accepted, "products": sorted(self.products), "causes": self.causes}
        write_atomic(self._file, json.dumps(saved | {"seen": self._seen}))

    def _look(self, path: str) -> str:
        """A file's checksum; nothing if it is absent. It is read again only if it has been written since."""
        if path not in self._seen:
            self._seen[path] = self._examine(self._top / path, self._before.get(path))
        return self._seen[path][1]

    def _examine(self, file: Path, before: list[str] | None) -> list[str]:
        try:
            status = os.lstat(file)
        except OSError:
            return ["", ""]
        if not self._is_real_folder(file.parent):
            return ["", ""]
        stamp = f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"
        if before and before[0] == stamp:
            return before
        if stat.S_ISDIR(status.st_mode):
            return [stamp, "folder"]
        content = f"{status.st_size} {status.st_mtime_ns}" if status.st_size > FILE_LIMIT else checksum(file)
        return [stamp, f"{status.st_mode & stat.S_IXUSR} {content}"]
