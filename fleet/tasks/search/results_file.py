"""Writing results.tsv, which has a row for each attempt. Git holds the record; this file is only a view of it."""

import codecs
import os
import stat
from collections.abc import Sequence
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.base.files import write_atomic
from fleet.base.text import one_line
from fleet.spec.plan import Problem
from fleet.tasks.history import Decided

HEADER = b"commit\tmetric\tstatus\tdescription"


def row(commit: str, metric: float | None, status: str, description: str) -> str:
    """Return an attempt's row, without a line ending. An attempt that was not measured has an empty metric."""
    number = "" if metric is None else f"{metric + 0.0:.15g}"  # adding zero turns -0 into 0
    return "\t".join((_cell(commit), number, _cell(status), _cell(description)))


def _row(each: Decided) -> str:
    return row(each.entry.commit[:12], each.metric, each.outcome, each.entry.subject)


def write_all(problem: Problem, decided: Sequence[Decided]) -> None:
    """Make the file end with exactly these rows, after whatever else it held."""
    path, ours = problem.results_file, [_row(each).encode() for each in decided]
    try:
        before = _read(path)
        lines = _with_header(_other_lines(before, ours)) + ours
        if (after := b"\n".join(lines) + b"\n") != before:
            write_atomic(path, after)
    except OSError as error:
        raise _unwritable(path, error) from error


def append(problem: Problem, decided: Decided) -> None:
    """Add a row, at a cost that does not grow with the file."""
    path, row = problem.results_file, _row(decided)
    try:
        if not _is_regular(path) or not path.lstat().st_size:
            write_all(problem, [decided])
            return
        with open(os.open(path, os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW), "r+b") as file:
            file.seek(-1, os.SEEK_END)
            start = b"" if file.read(1) == b"\n" else b"\n"
            file.write(start + row.encode() + b"\n")
    except OSError as error:
        raise _unwritable(path, error) from error


def _cell(text: str) -> str:
    """Make text safe for a cell: a double quote would swallow later rows, and `=`, `+`, `-` or `@` starts a formula."""
    cell = one_line(text).replace('"', "'")
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell


def _is_regular(path: Path) -> bool:
    try:
        return stat.S_ISREG(path.lstat().st_mode)
    except FileNotFoundError:
        return False


def _read(path: Path) -> bytes:
    """Return a regular file's bytes, else none. UTF-16 is converted, since fleet's rows are in UTF-8."""
    if not _is_regular(path):
        return b""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
        data = file.read()
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace").encode()
    return data


def _other_lines(data: bytes, ours: list[bytes]) -> list[bytes]:
    """Return the file's lines, without fleet's rows and without a last line that fleet left half-written."""
    *lines, unfinished = data.split(b"\n")
    if not any(line.startswith(unfinished) for line in (HEADER, *ours)):
        lines.append(unfinished)
    known = {line.partition(b"\t")[0] for line in ours}
    return [line for line in lines if line.partition(b"\t")[0] not in known]


def _with_header(lines: list[bytes]) -> list[bytes]:
    """Add fleet's header if it is missing: on top, or at the end if the lines start with another header."""
    bare = [line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r") for line in lines]
    if HEADER in bare:
        return lines
    if bare and bare[0].lower().startswith(b"commit"):
        return [*lines, HEADER]
    return [HEADER, *lines]


def _unwritable(path: Path, error: OSError) -> FleetError:
    return FleetError(
        f"Cannot write the results file {path}: {error.strerror}. "
        "Make it writable, or name another in `problem.results_file`."
    )
