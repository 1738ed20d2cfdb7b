"""The journal: an append-only file of events, one JSON line each. Its only writer holds the supervisor's lock.

It is synced only when a list gets its items, so a power cut can take its last lines. A job's start and end are
therefore first written to the job's folder, as receipts.
"""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from fleet.base.errors import FleetError
from fleet.base.files import after_move, read_text, write_atomic
from fleet.base.layout import Layout
from fleet.engine.events import KINDS, Created, Ended, Event, Intent, ItemsListed, Launched, decode, encode
from fleet.engine.state import State
from fleet.hosts.runtime import runtime_folder
from fleet.runner.job import JobFolder

FORMAT = 3
_READABLE = range(1, FORMAT + 1)


class TimedEvent(NamedTuple):
    event: Event
    time: float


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

    def catch_up(self) -> list[TimedEvent]:
        """Apply and return the new events. A last line without its newline is torn, or still being written."""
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
        self.append(Created(FORMAT, os.urandom(8).hex(), spent))

    def require_in_place(self) -> None:
        if self.is_gone:
            raise FleetError(f"{self.path.parent} was moved or removed while the fleet ran.")

    def append(self, event: Event) -> None:
        if not (self._lines or isinstance(event, Created)):
            self.create()
        self.require_in_place()
        fields = {"event": KINDS[type(event)], "t": round(time.time(), 3), **encode(event)}
        line = json.dumps(fields, allow_nan=False).encode()
        with self.path.open("r+b") as file:
            if self._format != FORMAT:
                self._upgrade(file)
            file.seek(self._size)
            file.truncate()  # drops a torn line
            file.write(line + b"\n")
            if isinstance(event, ItemsListed):  # or a receipt could bring back the job of a worker that is unknown
                file.flush()
                os.fsync(file.fileno())
        self._fold(line)
        if self._copy:
            self._update(self._copy)

    def restore_intents(self, layout: Layout) -> None:
        """Append, from their receipts, the starts of jobs that the journal has lost."""
        known = {layout.job(key).name for key in self.state.steps}
        unknown = set(os.listdir(layout.jobs)) - known if layout.jobs.is_dir() else ()
        receipts = filter(None, (_read_receipt(JobFolder(layout.jobs / name), "intent") for name in unknown))
        for fields in sorted(receipts, key=lambda fields: fields.pop("number")):
            self.append(decode("intent", fields))

    def write_receipt(self, folder: JobFolder, event: Intent | Ended) -> None:
        order = {"number": len(self.state.steps)} if isinstance(event, Intent) else {}
        write_atomic(folder.path / f"{KINDS[type(event)]}.receipt", json.dumps(encode(event) | order))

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

    def _fold(self, line: bytes) -> TimedEvent:
        try:
            fields = json.loads(line)
            if not self._lines:
                self._format = _require_format(self.path, fields["format"])
            now = float(fields.pop("t"))
            event = decode(fields.pop("event"), fields)
            if isinstance(event, Launched):
                event = _relocated(event, self.path.parent.parent.parent)
            self.state.apply(event, now)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise DamagedJournal(
                f"{self.path} is damaged at line {self._lines + 1}. Delete the lines from there on, "
                "or start afresh with `fleet reset`."
            ) from error
        self._size += len(line) + 1
        self._lines += 1
        return TimedEvent(event, now)


class DamagedJournal(FleetError):
    pass


def refuse_newer(path: Path) -> None:
    """Raise FleetError if a newer fleet wrote this journal. Other faults are left to whoever reads all of it."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError), path.open("rb") as file:
        _require_format(path, json.loads(file.readline(65536))["format"])


def end_receipt(folder: JobFolder, key: str) -> Event | None:
    """Return the `Ended` event that was settled for this job, if there is one."""
    fields = _read_receipt(folder, "end")
    return decode("end", fields | {"key": key}) if fields else None


def _read_receipt(folder: JobFolder, kind: str) -> dict[str, Any] | None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
        return dict(json.loads((folder.path / f"{kind}.receipt").read_bytes()))
    return None


def _require_format(path: Path, found: object) -> int:
    if not (isinstance(found, int) and found in _READABLE):
        raise FleetError(
            f"{path} has format {found!r}, and this fleet reads formats up to {FORMAT}. "
            "Upgrade fleet; nothing was changed."
        )
    return found


def _relocated(launch: Launched, root: Path) -> Launched:
    """Return the launch with today's paths, if its project has been moved or copied since."""

    def was_at(folder: Path) -> bool:  # the folder of a fleet's socket is named for the fleet's path
        return Path(launch.socket or "").parent.name == runtime_folder(folder).name

    if not (launch.socket and launch.git_dir) or was_at(root):
        return launch
    if not launch.repository:
        return launch._replace(git_dir=str(Layout(root).git_dir))
    old_top = Path(launch.repository)
    for top in (root, *root.parents):
        if was_at(old_top / root.relative_to(top)) and (top / ".git").exists():
            git_dir = after_move(Path(launch.git_dir), old_top, top)
            # That of a linked worktree or a submodule lies outside the project, and may have stayed behind.
            return launch._replace(repository=str(top), git_dir=str(git_dir) if git_dir.is_dir() else launch.git_dir)
    return launch
