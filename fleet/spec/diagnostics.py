"""What is wrong with a plan: gathered while it is read, and reported all at once.

A "place" is the path to a value in fleet.json, such as `workers[2].depends_on`.
"""

import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fleet.base.errors import FleetError
from fleet.base.text import count, one_line

API_KEY = re.compile(
    r"(?<![A-Za-z0-9])(?:sk-(?:ant|proj|or|svcacct|admin)-[\w-]{8,}|sk-[A-Za-z0-9]{20,}|AIza[\w-]{35}"
    r"|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|(?:gsk_|xai-|hf_)[A-Za-z0-9]{30,})"
)
_MOST_SHOWN = 50
_MOST_KEPT = 20_000  # each of thousands of items may have thousands


class Diagnostic(NamedTuple):
    place: str
    message: str
    fix: str


class PlanError(FleetError):
    def __init__(self, problems: list[Diagnostic]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        lines = [f"fleet.json has {count(len(self.problems), 'problem')}:"]
        for place, message, fix in self.problems[:_MOST_SHOWN]:
            lines += [f"  {place}: {message}", f"    Fix: {fix}"]
        if len(self.problems) > _MOST_SHOWN:
            lines.append(f"  and {len(self.problems) - _MOST_SHOWN} more")
        return "\n".join(lines)


class BadValue(ValueError):
    """A value that cannot be used. The code that catches this knows the value's place, and reports it."""

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix


class Diagnostics:
    """The problems and warnings found so far: each kept once, safe to print and free of API keys."""

    def __init__(self) -> None:
        self.problems: dict[Diagnostic, None] = {}
        self.warnings: dict[str, None] = {}
        self.dropped: set[str] = set()  # places whose value was dropped: more about them is only noise

    def refuse(self, place: str, message: str, fix: str) -> None:
        """Record a problem, which makes the plan invalid. Loading goes on, to find the others."""
        if place not in self.dropped and len(self.problems) < _MOST_KEPT:
            self.problems[Diagnostic(_safe(place), _safe(message), _safe(fix))] = None

    def drop(self, place: str, message: str, fix: str) -> None:
        """Record a problem that makes a value unusable, and report nothing more about its place."""
        self.refuse(place, message, fix)
        self.dropped.add(place)

    @contextlib.contextmanager
    def at(self, place: str) -> Iterator[None]:
        """Record a BadValue that is raised inside as a problem at this place."""
        try:
            yield
        except BadValue as bad:
            self.refuse(place, bad.message, bad.fix)

    def warn(self, place: str, message: str) -> None:
        self.warnings[_safe(f"{place}: {message}")] = None

    def error(self) -> PlanError:
        return PlanError(list(self.problems))

    def fatal(self, place: str, message: str, fix: str) -> PlanError:
        """Record a problem after which loading cannot go on, and return the error to raise."""
        self.refuse(place, message, fix)
        return self.error()


def within(place: str, key: str | int) -> str:
    """Return the place of a key, or of a list's entry, inside `place`."""
    if isinstance(key, int):
        return f"{place}[{key}]"
    return f"{place}.{key}" if place else key


def quoted(value: object) -> str:
    """Return a user's value as a message shows it: in quotes, on one line, with API keys redacted."""
    return '"' + _safe(str(value), 120) + '"'


def closest(word: str, known: Iterable[str]) -> str | None:
    """Return the known name that `word` is probably a misspelling of, if any."""
    by_lower_case = {name.lower(): name for name in known}
    found = difflib.get_close_matches(word.strip().lower()[:100], by_lower_case, n=1, cutoff=0.7)
    return by_lower_case[found[0]] if found else None


def _safe(text: str, width: int = 600) -> str:
    return one_line(API_KEY.sub("[redacted]", text), width)
