"""Follows a file in which a CLI records what it does not print."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

LINE_LIMIT = 1_000_000  # bytes; of a longer line, only the start is looked at
READ_LIMIT = 256_000_000  # bytes at one look


class Tail:
    """The folder is the worker's to write, so the file may be anything, or missing."""

    def __init__(self, path: Path, offset: int = 0) -> None:
        self._path = path
        self._offset = offset
        self._start = b""  # of a line that has not ended yet

    def lines(self) -> Iterator[bytes]:
        """The lines completed since the last call."""
        try:
            descriptor = os.open(self._path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError:
            return
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            return
        with open(descriptor, "rb") as file:
            end = file.seek(self._offset) + READ_LIMIT
            while self._offset < end and (piece := file.readline(LINE_LIMIT)):
                self._offset += len(piece)
                self._start = (self._start + piece)[:LINE_LIMIT]
                if piece.endswith(b"\n"):
                    line, self._start = self._start, b""
                    yield line
