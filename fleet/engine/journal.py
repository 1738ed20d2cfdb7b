"""The journal: append-only JSON lines. Only the holder of the supervisor's lock writes it."""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any

from fleet.base.errors import FleetError
from fleet.engine.state import State

FORMAT = 1


class Journal:
    """A journal file and the state that it folds to."""

    def __init__(self, path: Path, *, read: bool = True) -> None:
        self.path = path
        self.state = State()
        self._size = 0  # of the whole lines read so far
        self._lines = 0
        self.limit: int | None = None  # read no further than this many bytes
        if read:
            self.catch_up()

    def catch_up(self) -> list[dict[str, Any]]:
        """Fold the lines that are new. A last line without its newline is torn, or still being written."""
        try:
            with self.path.open("rb") as file:
                file.seek(self._size)
                *lines, _ = file.read(None if self.limit is None else max(0, self.limit - self._size)).split(b"\n")
        except FileNotFoundError:
            return []
        return [self._fold(line) for line in lines]

    def append(self, kind: str, **fields: Any) -> None:
        if not self._lines and kind != "created":
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.append("created", format=FORMAT, run=os.urandom(8).hex())
        line = json.dumps({"event": kind, "t": round(time.time(), 3), **fields}, allow_nan=False).encode()
        with open(os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            file.seek(self._size)
            file.truncate()  # drops a torn line
            file.write(line + b"\n")
        self._fold(line)

    def _fold(self, line: bytes) -> dict[str, Any]:
        try:
            event: dict[str, Any] = json.loads(line)
            if not self._lines:
                _require_format(self.path, event["format"])
            self.state.apply(event)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise DamagedJournal(
                f"{self.path} is damaged at line {self._lines + 1}. Delete the lines from there on, "
                "or start afresh with `fleet reset`."
            ) from error
        self._size += len(line) + 1
        self._lines += 1
        return event


class DamagedJournal(FleetError):
    pass


def refuse_newer(path: Path) -> None:
    """Every format begins with a line that names it. Other faults are left to whoever reads the whole journal."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError), path.open("rb") as file:
        _require_format(path, json.loads(file.readline(65536))["format"])


def _require_format(path: Path, found: object) -> None:
    if found != FORMAT:
        raise FleetError(
            f"{path} has format {found!r}, and this fleet reads format {FORMAT}. Upgrade fleet; nothing was changed."
        )
