"""Following the files in which a CLI records what it does not print."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

from fleet.base.files import open_regular

LINE_LIMIT = 1_000_000  # bytes; of a longer line, only the start is looked at
MOST_FILES = 1000  # that are followed at once
READ_LIMIT = 256_000_000  # bytes at one look


class FileTail:
    """Follows one file. The worker can write its folder, so the file may be anything, or missing."""

    def __init__(self, path: Path, offset: int = 0) -> None:
        self._path = path
        self._offset = offset
        self._start = b""  # of a line that has not ended yet

    def lines(self) -> Iterator[bytes]:
        """Yield the lines completed since the last call."""
        if not (file := open_regular(self._path)):
            return
        with file:
            end = file.seek(self._offset) + READ_LIMIT
            while self._offset < end and (piece := file.readline(LINE_LIMIT)):
                self._offset += len(piece)
                self._start = (self._start + piece)[:LINE_LIMIT]
                if piece.endswith(b"\n"):
                    line, self._start = self._start, b""
                    yield line


class FileTails:
    """Follows the files below a folder that match a glob, but not what they hold already: earlier jobs wrote that."""

    def __init__(self, folder: Path, pattern: str) -> None:
        self._folder, self._pattern = folder, pattern
        self._tails = {path: FileTail(path, size) for path, size in self._sizes()}

    def lines(self) -> Iterator[tuple[Path, bytes]]:
        """Yield the lines completed since the last call, each with its file."""
        for path, _ in list(self._sizes()):
            for line in self._tails.setdefault(path, FileTail(path)).lines():
                yield path, line

    def _sizes(self) -> Iterator[tuple[Path, int]]:
        with contextlib.suppress(OSError):
            for path in itertools.islice(self._folder.glob(self._pattern), MOST_FILES):
                yield path, path.lstat().st_size
