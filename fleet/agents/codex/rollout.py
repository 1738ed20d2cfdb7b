"""Follows codex's record of a conversation: the only place where it reports usage as it goes."""

from collections.abc import Iterator
from pathlib import Path

from fleet.agents.stream import Data
from fleet.agents.tail import Tail

CALL = b'_call"'  # ends the type of each kind of tool call


class Rollout:
    def __init__(self, sessions: Path) -> None:
        self._sessions = sessions
        path = self._find()
        self._tail = Tail(path, path.lstat().st_size) if path else None  # earlier attempts have been counted

    def _find(self) -> Path | None:
        try:
            return next(self._sessions.glob("*/*/*/rollout-*.jsonl"), None)
        except OSError:
            return None

    def records(self) -> Iterator[Data]:
        """The records added since the last call."""
        if not self._tail and (path := self._find()):
            self._tail = Tail(path)
        for line in self._tail.lines() if self._tail else ():
            yield Data.parse(line) or _too_long(line)


def _too_long(start: bytes) -> Data:
    """A very large patch is still a tool call."""
    return Data({"type": "response_item", "payload": {"type": "function_call"}} if CALL in start[:200] else None)
