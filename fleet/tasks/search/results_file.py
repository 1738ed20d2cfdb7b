"""Writing results.tsv, which has a row for each attempt. Git holds the record; this file is only a view of it.

The file is one table, which the user may have begun. Fleet fills the columns that are there, and removes no row.
"""

import codecs
import io
import os
import re
import stat
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, get_args

from fleet.base.errors import FleetError
from fleet.base.files import write_atomic
from fleet.base.text import one_line
from fleet.engine.events import Outcome
from fleet.spec.plan import Problem
from fleet.tasks.history import Decided

_COLUMNS = ["commit", "metric", "status", "description"]
_BOM = "\ufeff"
_NUMBER = r"[-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?"
_OUTCOME = "|".join(get_args(Outcome))
_FOUR_COLUMN_ROW = re.compile(rf"[0-9a-f]{{12}}\t(?:{_NUMBER})?\t(?:{_OUTCOME})\t[^\t]*")

Row = dict[int, str]  # the cells that fleet fills, by column


def write_all(problem: Problem, decided: Sequence[Decided]) -> None:
    """Give each attempt its row: add those that are missing, and bring the others up to date where they stand."""
    path = problem.results_file
    try:
        before = _read(path)
        after = _updated(_decoded(before), problem, decided).encode(errors="surrogateescape")
        if after != before:
            write_atomic(path, after)
    except OSError as error:
        raise _unwritable(path, error) from error


def append(problem: Problem, decided: Decided) -> None:
    """Add a row, at a cost that does not grow with the file."""
    path = problem.results_file
    try:
        if _is_regular(path):
            with open(os.open(path, os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW), "r+b") as file:
                header = _header_in(_lines(file.read(2**16).decode(errors="replace")))
                if header and "\0" not in header:  # which UTF-16 has
                    table = _Table.of(header, problem)
                    file.seek(-1, os.SEEK_END)
                    start = "" if file.read(1) in b"\r\n" else table.ending
                    file.write((start + table.line(table.row(decided))).encode())
                    return
    except OSError as error:
        raise _unwritable(path, error) from error
    write_all(problem, [decided])


class _Table(NamedTuple):
    """The columns of a results file, and how an attempt fills them."""

    names: list[str]
    ending: str  # of a line
    problem: Problem

    @classmethod
    def of(cls, header: str, problem: Problem) -> "_Table":
        return cls(_names(header), _ending(header) or "\n", problem)

    def column(self, name: str) -> int | None:
        """Return where the column of this name is. Case counts only between two that differ in nothing else."""
        alike = [n for n, each in enumerate(self.names) if each.casefold() == name.casefold()]
        return min(alike, key=lambda n: self.names[n] != name, default=None)

    def row(self, each: Decided) -> Row:
        metrics = {_cell(name): _number(value) for name, value in each.metrics.items()}
        name = self.problem.metric or (next(iter(metrics)) if [*each.metrics.values()] == [each.metric] else "metric")
        return self.placed(_cells(_four_columns(each)), {**metrics, "lane": _cell(each.lane or "")}, _cell(name))

    def placed(self, texts: Sequence[str], others: Mapping[str, str], metric_name: str) -> Row:
        """Return a row, given the texts of the four usual columns and of any others.

        A metric that has no column of its name takes one that `metric_regex` names, or else the second, or else
        the next that has no other use.
        """
        usual = dict(zip(_COLUMNS, texts, strict=True))
        if usual["status"] == "baseline" and self.names[:4] != _COLUMNS:
            usual["status"] = "keep"  # what reads the user's own table takes its first keep for the baseline
        named = sorted(others.items(), key=lambda item: item[0] in self.names)
        row = {n: text for name, text in (*named, *usual.items()) if (n := self.column(name)) is not None}
        if self.column("metric") is None and self.column(metric_name) is None:
            free = [n for n in (*range(1, len(self.names)), 0) if n not in row]
            words = re.findall(r"\w+", re.sub(r"\\.", " ", self.problem.metric_regex or "").casefold())
            free.sort(key=lambda n: self.names[n].casefold() not in words)
            row |= dict.fromkeys(free[:1], usual["metric"])
        return row

    def line(self, row: Row) -> str:
        return "\t".join(row.get(n, "") for n in range(len(self.names))) + self.ending

    def identity(self, row: Row) -> tuple[tuple[int, str], ...]:
        """Return the cells by which fleet knows this row for its own. The commit alone is too little."""
        pair = (self.column("commit"), self.column("description"))
        columns = set(row) - {self.column("status")} if None in pair else pair
        return tuple((n, text) for n, text in row.items() if n in columns)

    def refreshed(self, line: str, row: Row) -> str:
        """Return a line of fleet's with its empty cells filled and a rewind marked. The user's cells stay."""
        cells = _cells(line)
        cells += [""] * (len(self.names) - len(cells))
        for n, text in row.items():
            if not cells[n] or (n == self.column("status") and text == "reverted"):
                cells[n] = text
        return "\t".join(cells) + _ending(line)


def _updated(text: str, problem: Problem, decided: Sequence[Decided]) -> str:
    """Return the file's text with one header, and a row for each attempt."""
    bom, text = _BOM * text.startswith(_BOM), text.removeprefix(_BOM)
    new_header = _new_header(problem, decided)
    lines = [] if new_header.startswith(text) else _lines(text)
    if not _header_in(lines):
        lines.insert(0, new_header)
    table, lines = _as_one_table(lines, problem, decided)
    rows = [table.row(each) for each in decided]
    unfinished = "" if _ending(lines[-1]) else lines.pop()
    places = _find(table, rows, lines)
    missing = [each for each, place in zip(decided, places, strict=True) if place is None]
    wholes = [*(table.line(table.row(each)) for each in missing), *(_four_columns(each) for each in missing)]
    begun = unfinished.encode(errors="surrogateescape")  # it may end within a character
    if unfinished and not any(whole.encode().startswith(begun) for whole in wholes):  # or fleet left it half-written
        lines.append(unfinished + table.ending)
        places = _find(table, rows, lines)
    following = len(lines)
    added: list[list[str]] = [[] for _ in range(following + 1)]  # before each line, the last first
    for row, place in zip(reversed(rows), reversed(places), strict=True):
        if place is None:
            added[following].append(table.line(row))
        else:
            lines[place], following = table.refreshed(lines[place], row), place
    return bom + "".join("".join(reversed(new)) + line for new, line in zip(added, [*lines, ""], strict=True))


def _new_header(problem: Problem, decided: Sequence[Decided]) -> str:
    """Return a new file's header. Where the plan names its metric, the lane and every metric follow the usual four."""
    names = list(_COLUMNS)
    if problem.metric:
        names += ["lane"] * bool(problem.lanes[0].id)
        names += [problem.metric, *(name for each in decided[:1] for name in each.metrics)]
    return "\t".join(dict.fromkeys(map(_cell, names))) + "\n"


def _as_one_table(lines: list[str], problem: Problem, decided: Sequence[Decided]) -> tuple[_Table, list[str]]:
    """Return the table and its lines, without the header that earlier releases added above or below the user's.

    The four-column rows that they wrote are moved into the user's columns.
    """
    ours = next((n for n, line in enumerate(lines) if _cells(line) == _COLUMNS), len(lines))
    above, below = lines[:ours], lines[ours + 1 :]
    theirs = _header_in(above if above else below[:1])
    if not theirs:
        return _Table.of(_header_in(lines) or "", problem), lines
    table, known = _Table.of(theirs, problem), {_four_columns(each): each for each in decided}

    def moved(line: str) -> str:
        cells = _cells(line)
        if each := known.get("\t".join(cells).replace("\tkeep\t", "\treverted\t")) or known.get("\t".join(cells)):
            return table.line(table.row(each))
        if _FOUR_COLUMN_ROW.fullmatch(line.rstrip("\r\n")) and _ending(line):
            row = table.placed(cells, {}, "metric")
            return table.line(row) if len(row) == len(cells) else line  # which would lose a cell
        return line

    return table, [*above, *map(moved, below)]


def _find(table: _Table, rows: Sequence[Row], lines: Sequence[str]) -> list[int | None]:
    """Return the line that holds each row, if one does."""
    wanted = [table.identity(row) for row in rows]
    found: dict[tuple[tuple[int, str], ...], list[int]] = {}
    for columns in {tuple(n for n, _ in identity) for identity in wanted}:
        for place, line in enumerate(lines):
            cells = dict(enumerate(_cells(line)))
            found.setdefault(tuple((n, cells.get(n, "")) for n in columns), []).append(place)
    return [found[identity].pop(0) if found.get(identity) else None for identity in wanted]


def _header_in(lines: Iterable[str]) -> str | None:
    """Return the first line that has several cells, unless a number or a status shows it to be a row.

    A line with one of the usual four names is a header even then, since a metric may be called `failed` or `95`.
    """
    first = next((line for line in lines if "\t" in line.strip()), None)
    names = {name.lower() for name in _names(first or "")}
    is_row = names.isdisjoint(_COLUMNS) and any(re.fullmatch(f"{_NUMBER}|{_OUTCOME}", name) for name in names)
    return None if is_row else first


def _four_columns(each: Decided) -> str:
    return "\t".join((each.entry.commit[:12], _number(each.metric), each.outcome, _cell(each.entry.subject)))


def _lines(text: str) -> list[str]:
    return list(io.StringIO(text, newline=""))


def _cells(line: str) -> list[str]:
    return line.rstrip("\r\n").split("\t")


def _names(header: str) -> list[str]:
    return [cell.strip(f'{_BOM}#" ') for cell in _cells(header)]


def _ending(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def _number(value: float | None) -> str:
    return "" if value is None else f"{value + 0.0:.15g}"  # adding zero turns -0 into 0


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
    """Return a regular file's bytes, else none."""
    if not _is_regular(path):
        return b""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
        return file.read()


def _decoded(data: bytes) -> str:
    """Return text that encodes to the same bytes again. Only UTF-16 is converted, since fleet's rows are in UTF-8."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    return data.decode(errors="surrogateescape")


def _unwritable(path: Path, error: OSError) -> FleetError:
    return FleetError(
        f"Cannot write the results file {path}: {error.strerror}. "
        "Make it writable, or name another in `problem.results_file`."
    )
