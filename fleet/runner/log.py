"""A job's readable log: written to a file and to the pane, and read back by the views."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from fleet.base import disk
from fleet.base.files import read_text
from fleet.base.text import clock, visible

LOG_LIMIT = 16 * 2**20
ENTRY_LIMIT = 20_000
CUT_OFF = "the log stops here"  # how the last entry of a full log begins
STYLES = {  # kind: (mark, ANSI style)
    "fleet": ("", "1"),
    "say": ("", "0"),
    "tool": ("→ ", "36"),
    "result": ("  ", "2"),
    "note": ("· ", "33"),
    "error": ("✗ ", "31"),
    "stderr": ("", "2"),
    "service": ("│ ", "2"),
    "reached": ("· reached ", "2"),
    "refused": ("✗ ", "31"),
    "blocked": ("✗ blocked, since it ", "31"),
}


class LogEntry(NamedTuple):
    time: float
    kind: str
    text: str

    def render(self, *, colour: bool = False, label: str = "") -> str:
        mark, style = STYLES[self.kind]
        head = f"{clock(self.time)} {label}"
        text = (mark + visible(self.text)).replace("\n", "\n" + " " * len(head))
        return f"\x1b[2m{head}\x1b[0m\x1b[{style}m{text}\x1b[0m" if colour else head + text


class CappedFile:
    """An append-only file with a size limit, at which it writes `notice` and drops all later lines."""

    def __init__(self, path: Path, limit: int, notice: str) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._room = limit
        self._notice = notice
        self.full = False
        self.starved = False  # the disk had no room for a line

    def write(self, line: str) -> None:
        if self.full:
            return
        self._room -= len(line)
        self.full = self._room < 0
        data = ((self._notice if self.full else line) + "\n").encode(errors="replace")
        try:
            while data:
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            if not disk.lacks_room(error):
                raise
            self.starved = self.full = True


class Log:
    def __init__(self, path: Path) -> None:
        notice = LogEntry(time.time(), "note", f"{CUT_OFF}, at {LOG_LIMIT // 2**20} MB")
        self._file = CappedFile(path, LOG_LIMIT, json.dumps(notice))

    def add(self, kind: str, text: str) -> None:
        if self._file.full:
            return
        entry = LogEntry(round(time.time(), 3), kind, text if len(text) <= ENTRY_LIMIT else text[:ENTRY_LIMIT] + "…")
        self._file.write(json.dumps(entry))
        show(entry)


def show(entry: LogEntry) -> None:
    with contextlib.suppress(OSError):  # a pane that is gone or frozen must not hold up the job
        os.write(1, (entry.render(colour=True) + "\n").encode())


def parse(text: str) -> Iterator[LogEntry]:
    for line in text.split("\n"):
        with contextlib.suppress(ValueError, TypeError):  # cut by a crash, or by reading only the tail
            if (entry := LogEntry(*json.loads(line))).kind in STYLES:
                yield entry


def read(path: Path, limit: int = 2 * LOG_LIMIT) -> list[LogEntry]:
    """The entries in the last `limit` bytes."""
    return list(parse(read_text(path, limit, tail=True) or ""))


def printed(path: Path, limit: int, tidy: Callable[[str], str] = str) -> str:
    """Return the last `limit` characters that a command printed, with stdout and stderr interleaved, after `tidy`."""
    entries = read(path, 8 * limit + 8 * ENTRY_LIMIT)
    text = tidy("\n".join(entry.text for entry in entries if entry.kind not in ("note", "reached", "service")))
    return text if len(text) <= limit else f"[Cut here: only the last {limit:,} characters are shown.]\n{text[-limit:]}"
