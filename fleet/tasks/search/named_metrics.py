"""Reading an eval's named metrics: its `METRIC name=number` lines, and the JSON object that it may end in."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from fleet.base.text import one_line, plain, some
from fleet.tasks.search.metric import NoMetric, finite

Metrics = dict[str, float]

MOST_METRICS, _LONGEST_NAME = 100, 100
_LINE = re.compile(r"^[ \t]*+METRIC[ \t]++([^\s=]++)[ \t]*+=(.*)", re.MULTILINE)
_DEEPEST = 3  # objects within objects, whose names are joined by dots
_MOST_OBJECTS = 10_000  # the last so many are looked at


def read_metrics(stdout: str, needed: Collection[str], usual: Collection[str] = ()) -> Metrics:
    """Return each name that has exactly one finite value. Raises NoMetric unless all of `needed` do.

    `usual` are the names that the baseline printed, if it has run.
    """
    text, found = plain(stdout.removeprefix("\ufeff").replace("\r", "\n")), dict[str, list[str]]()
    for name, value in (*_LINE.findall(text), *_in_json(text, usual)):
        found.setdefault(name, []).append(value.strip())
    metrics = {name: _only_value(name, found) for name in needed}
    for name in found:
        if len(metrics) < MOST_METRICS and len(name) <= _LONGEST_NAME:
            try:
                metrics[name] = _only_value(name, found)
            except NoMetric:
                continue
    return metrics


def _only_value(name: str, found: dict[str, list[str]]) -> float:
    if name not in found:
        printed = f"only {some([one_line(each, 40) for each in found], 8)}" if found else "no named metric"
        raise NoMetric(
            f"the eval printed no {name}, but {printed}",
            f'Print a line `METRIC {name}=NUMBER` on stdout, or end with one JSON object, such as {{"{name}": 1.5}}',
        )
    first, *others = (finite(text, name) for text in dict.fromkeys(found[name]))
    if other := [value for value in others if value != first]:
        raise NoMetric(
            f"the eval printed more than one value for {name}: {first} and {other[0]}",
            "Print only the one that counts on stdout, and progress on stderr",
        )
    return first


def _in_json(text: str, usual: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield the numbers of the object that ends the text, and of any earlier one that could be the true result.

    A candidate can print a result of its own after the eval's. An object with a name that a result lacks is progress.
    """
    objects, end = [], 0
    for start in [found.start() for found in re.finditer(r"^\{", text, re.MULTILINE)][-_MOST_OBJECTS:]:
        if start >= end:
            # One line, or as json.dumps indents it. A slice, since an error costs as much as all the text before it.
            stop = text.find("\n{", start)
            try:
                value, length = _DECODER.raw_decode(text[start : stop if stop > 0 else None])
            except (ValueError, RecursionError):
                continue
            objects.append(list(_numbers(value)))
            end = start + length
    if objects and not text[end:].strip():
        results = {*usual, *(name for name, _ in objects[-1])}
        for numbers in objects:
            yield from numbers if results.issuperset(name for name, _ in numbers) else ()


class _Number(str):
    """A JSON number, as it was written."""


_DECODER = json.JSONDecoder(parse_float=_Number, parse_int=_Number, parse_constant=_Number, object_pairs_hook=tuple)


def _numbers(pairs: Any, prefix: str = "", depth: int = 1) -> Iterator[tuple[str, str]]:
    for name, value in pairs:
        if isinstance(value, _Number):
            yield prefix + name, value
        elif isinstance(value, tuple) and depth < _DEEPEST:
            yield from _numbers(value, f"{prefix}{name}.", depth + 1)
