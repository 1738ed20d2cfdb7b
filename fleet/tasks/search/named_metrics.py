"""Reading an eval's named metrics: its `METRIC name=number` lines, and the JSON object that it may end in."""

import contextlib
import itertools
import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from fleet.base.text import plain, some
from fleet.tasks.search.metric import NoMetric, finite

Metrics = dict[str, float]

MOST_METRICS, _LONGEST_NAME = 100, 100
_LINE = re.compile(r"^[^\S\n]*+METRIC[^\S\n]++([^\s=]++)[^\S\n]*+=(.*)", re.MULTILINE)
_OBJECT = re.compile(r'^\{\s*+"', re.MULTILINE)
_DEEPEST = 3  # objects within objects, whose names are joined by dots

_Printed = dict[str, list[str]]  # by name, each value as it was written


def read_metrics(stdout: str, needed: Collection[str], usual: Collection[str] = ()) -> Metrics:
    """Return each name that has exactly one finite value. Raises NoMetric unless all of `needed` do.

    `usual` are the names that the baseline printed, if it has run.
    """
    stdout = stdout.removeprefix("\ufeff")
    found = _printed(plain(stdout), usual)
    if "\r" in stdout.replace("\r\n", ""):  # text that was written over counts only for a name that the rest lacks
        found |= {
            name: each for name, each in _printed(plain(stdout.replace("\r", "\n")), usual).items() if name not in found
        }
    metrics = {name: _only_value(name, found) for name in needed}
    for name in found:
        if len(metrics) < MOST_METRICS and 0 < len(name) <= _LONGEST_NAME and name.isprintable():
            with contextlib.suppress(NoMetric):
                metrics[name] = _only_value(name, found)
    return metrics


def _only_value(name: str, found: _Printed) -> float:
    if name not in found:
        printed = f"but only {some(list(found), 8, 40)}" if found else "and no METRIC line or valid JSON at its end"
        raise NoMetric(
            f"the eval printed no {name}, {printed}",
            f"Correct the name in fleet.json, or print it on stdout: as a line `METRIC {name}=NUMBER`, "
            f'or in a JSON object at the very end, such as {{"{name}": 1.5}}',
        )
    first, *others = (finite(text, name) for text in dict.fromkeys(found[name]))
    if other := [value for value in others if value != first]:
        raise NoMetric(
            f"the eval printed more than one value for {name}: {first} and {other[0]}",
            "Print only the one that counts on stdout, and progress on stderr",
        )
    return first


def _printed(text: str, usual: Collection[str]) -> _Printed:
    """Return the values of the result, with those of any other object that could be the true result.

    A candidate can print a result of its own after the eval's. An object with a number that a result lacks is progress.
    """
    found, objects = _Printed(), list(_objects(text))
    last = objects.pop()[0] if objects and not text[objects[-1][1] :].strip() else []
    for name, value in (*_LINE.findall(text), *last):
        found.setdefault(name, []).append(value.strip())
    results = {*usual, *found}
    for fields, _ in objects:
        if all(name in results for name, value in fields if isinstance(value, _Number)):
            for name, value in fields:
                if name in found:
                    found[name].append(value)
    return found


def _objects(text: str) -> Iterator[tuple[list[tuple[str, str]], int]]:
    """Yield the fields of each JSON object that begins a line, and where it ends."""
    starts = [found.start() for found in _OBJECT.finditer(text)]
    for start, stop in itertools.pairwise([*starts, len(text)]):
        try:
            pairs, length = _DECODER.raw_decode(text[start:stop])  # an error costs as much as all the text before it
        except (ValueError, RecursionError):
            continue
        yield list(_fields(pairs)), start + length


class _Number(str):
    """A JSON number, as it was written."""


_DECODER = json.JSONDecoder(parse_float=_Number, parse_int=_Number, parse_constant=_Number, object_pairs_hook=tuple)


def _fields(pairs: Any, prefix: str = "", depth: int = 1) -> Iterator[tuple[str, str]]:
    """Yield each name with its value's text. A value that is no number counts too: JavaScript writes NaN as null."""
    for name, value in pairs:
        if isinstance(value, tuple) and depth < _DEEPEST:
            yield from _fields(value, f"{prefix}{name}.", depth + 1)
        elif isinstance(value, tuple | list):
            yield prefix + name, "{...}" if isinstance(value, tuple) else "[...]"
        else:
            yield prefix + name, value if isinstance(value, _Number) else json.dumps(value)
