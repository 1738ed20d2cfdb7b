"""The journal: append-only JSON lines. Only the holder of the supervisor's lock writes it."""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any, BinaryIO

from fleet.base.errors import FleetError
from fleet.base.files import read_text
from fleet.engine.relocation import relocated
from fleet.engine.state import State

FORMAT = 2
_READABLE = range(1, FORMAT + 1)  # each format has added to the one before, and changed nothing


class Journal:
    """A journal file and the state that it folds to."""

    def __init__(self, path: Path, *, read: bool = True, copy: Path | None = None) -> None:
        """Each append also brings the file `copy` up to date."""
        self.path = path
        self.state = State()
        self._size = 0  # of the whole lines read so far
        self._lines = 0
        self._copy, self._copied = copy, 0
        self._format = FORMAT
        self.limit: int | None = None  # read no further than this many bytes
        if read:
            self.catch_up()

    @property
    def is_gone(self) -> bool:
        """Whether the file that was read has since been moved, removed or replaced by another run's."""
        return self.state.run is not None and self.state.run not in (read_text(self.path, 200) or "")

    def catch_up(self) -> list[dict[str, Any]]:
        """Fold the lines that are new. A last line without its newline is torn, or still being written."""
        if self.is_gone:
            return []
        try:
            with self.path.open("rb") as file:
                file.seek(self._size)
                *lines, _ = file.read(None if self.limit is None else max(0, self.limit - self._size)).split(b"\n")
        except FileNotFoundError:
            return []
        return [self._fold(line) for line in lines]

    def create(self, spent: float = 0.0) -> None:
        """Begin a run. `spent` is the cost of an earlier run whose journal was lost."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch(0o600)
        self.append("created", format=FORMAT, run=os.urandom(8).hex(), spent=spent)

    def require_in_place(self) -> None:
        if self.is_gone:
            raise FleetError(f"{self.path.parent} was moved or removed while the fleet ran.")

    def append(self, kind: str, **fields: Any) -> None:
        if not self._lines and kind != "created":
            self.create()
        self.require_in_place()
        line = json.dumps({"event": kind, "t": round(time.time(), 3), **fields}, allow_nan=False).encode()
        with self.path.open("r+b") as file:
            if self._format != FORMAT:
                self._upgrade(file)
            file.seek(self._size)
            file.truncate()  # drops a torn line
            file.write(line + b"\n")
        self._fold(line)
        if self._copy:
            self._update(self._copy)

    def _upgrade(self, file: BinaryIO) -> None:
        """Name today's format in the first line, so that an older fleet refuses the events that it does not know."""
        header = file.readline().replace(b'"format": %d' % self._format, b'"format": %d' % FORMAT)
        file.seek(0)
        file.write(header)
        self._format = FORMAT

    def _update(self, copy: Path) -> None:
        """Bring the copy up to date. If its disk is full, the next append tries again."""
        with contextlib.suppress(OSError):
            with self.path.open("rb") as source, open(os.open(copy, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as target:
                start = min(self._copied, target.seek(0, os.SEEK_END))
                source.seek(start)
                target.seek(start)
                target.write(source.read())
                target.truncate()
            self._copied = self._size

    def _fold(self, line: bytes) -> dict[str, Any]:
        try:
            event: dict[str, Any] = json.loads(line)
            if not self._lines:
                self._format = _require_format(self.path, event["format"])
            if event["event"] == "launched":
                event = relocated(event, self.path.parent.parent.parent)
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


def _require_format(path: Path, found: object) -> int:
    if not (isinstance(found, int) and found in _READABLE):
        raise FleetError(
            f"{path} has format {found!r}, and this fleet reads formats up to {FORMAT}. "
            "Upgrade fleet; nothing was changed."
        )
    return found
