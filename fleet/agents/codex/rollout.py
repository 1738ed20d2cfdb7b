"""Follows codex's record of a conversation: the only place where it reports usage as it goes."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from fleet.agents.stream import Data

LINE_LIMIT = 1_000_000  # bytes; of a longer record, only the start is looked at
READ_LIMIT = 256_000_000  # bytes at one look
CALL = b'_call"'  # ends the type of each kind of tool call


class Rollout:
    """The folder is the worker's to write, so the file may be anything."""

    def __init__(self, sessions: Path) -> None:
        self._sessions = sessions
        self._path = self._find()
        self._offset = self._path.lstat().st_size if self._path else 0  # earlier attempts have been counted
        self._start = b""  # of a line that has not ended yet

    def _find(self) -> Path | None:
        try:
            return next(self._sessions.glob("*/*/*/rollout-*.jsonl"), None)
        except OSError:
            return None

    def records(self) -> Iterator[Data]:
        """The records added since the last call."""
        self._path = self._path or self._find()
        if self._path is None:
            return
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
                    yield Data.parse(line) or _too_long(line)


def _too_long(start: bytes) -> Data:
    """A very large patch is still a tool call."""
    return Data({"type": "response_item", "payload": {"type": "function_call"}} if CALL in start[:200] else None)
