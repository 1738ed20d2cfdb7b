"""Reading the metric from what an eval printed."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from fleet.base import cpu_limit
from fleet.base.text import last_line, one_line, plain
from fleet.tasks.search.units import Unit, is_cut_short, unit_of

_EXPONENT = r"[eE][-+]?[0-9]++"
_NUMBER = rf"[-+]?(?:(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:{_EXPONENT})?|(?ai:nan|inf(?:inity)?))"
_DEFAULT = rf"^\s*+(?:METRIC\s++[^\s=]++\s*+=\s*+|(?={_NUMBER}\s*+$))(.*)"
_THOUSANDS = r"[-+]?[1-9][0-9]{0,2}(?:,[0-9]{3})++(?:\.[0-9]++)?"
_UNCAPTURED_EXPONENT = re.compile(rf"[0-9]*+({_EXPONENT})")
_EASILY_MISSED = re.compile(r"(?<![\w-])(?:-?(?ai:nan|inf(?:inity)?)\b|-[0-9.]++)")  # what ([0-9.]+) passes over
_LARGEST = 1e300  # beyond it, the statistics overflow
_SECONDS, _SECONDS_PER_MB = 3, 1  # of CPU time, to read one eval's output


class NoMetric(ValueError):
    """The output does not hold exactly one distinct finite value. `fix` is for the person who wrote the eval."""

    def __init__(self, reason: str, fix: str = "") -> None:
        super().__init__(reason)
        self.fix = fix


class Reading(NamedTuple):
    value: float
    unit: Unit


def read_metric(stdout: str, regex: str | None, baseline: Unit | None = None) -> Reading:
    """Return the one value in the output, which must be in the baseline's unit. This may block for seconds.

    Different values raise NoMetric. Neither the first nor the last can be trusted, since a candidate can print
    a score of its own before or after the real one.
    """
    if not regex:
        return _read(stdout, regex, baseline)
    seconds = _SECONDS + _SECONDS_PER_MB * len(stdout) // 10**6
    try:
        return cpu_limit.within(seconds, lambda: _read(stdout, regex, baseline))
    except TimeoutError:
        raise NoMetric(
            f"metric_regex `{one_line(regex, 80)}` took over {seconds} s to search the eval's output",
            'Begin it with fixed text, and put no repeat inside a repeat, as in "^score: (.+)"',
        ) from None


def _read(stdout: str, regex: str | None, baseline: Unit | None) -> Reading:
    pattern, stdout = re.compile(regex or _DEFAULT), stdout.removeprefix("\ufeff")
    # Text that a carriage return wrote over is searched only if the rest holds no metric.
    for text in (stdout, stdout.replace("\r", "\n")):
        matches = _matches(text, pattern)
        if first := next(matches, None):
            break
    else:
        raise _missing(stdout, regex)
    value = _value(first)
    for other in map(_value, matches):
        if other != value:
            raise NoMetric(
                f"the eval printed more than one value for the metric: {value} and {other}",
                "Name the one that counts in problem.metric, or give a metric_regex that matches only that one",
            )
    if regex and (line := _passed_over(text, pattern)):
        raise NoMetric(
            f"the eval printed {value} as the metric, but also `{one_line(line, 80)}`, which metric_regex passes over",
            "Give a metric_regex that matches only the line that counts, and captures any value, as (\\S+) does",
        )
    unit = unit_of(first)
    if baseline is not None and not unit.agrees_with(baseline):
        raise NoMetric(
            f"the metric in `{_quoted(first)}` has {unit}, but the baseline's had {baseline}",
            "Make the eval print a plain number, always in the same unit",
        )
    return Reading(value, unit)


def _matches(stdout: str, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
    lines = dict.fromkeys(plain(stdout).split("\n"))
    return (found for line in lines for found in pattern.finditer(line) if found[1] is not None)


def _passed_over(stdout: str, pattern: re.Pattern[str]) -> str | None:
    """Return a line that the pattern misses only because its value is a NaN, an infinity or negative."""
    for line in dict.fromkeys(plain(stdout).split("\n")):
        mended = _EASILY_MISSED.sub("1.0", line)
        if mended != line and pattern.search(mended) and not pattern.search(line):
            return line
    return None


def _missing(stdout: str, regex: str | None) -> NoMetric:
    if not (last := last_line(stdout) or plain(stdout).strip()):
        return NoMetric("the eval printed nothing on stdout", "If the metric goes to stderr, add 2>&1 to the command")
    wanted = f"matches `{one_line(regex)}`" if regex else "is a number or `METRIC name=number`"
    return NoMetric(
        f"no line of the eval's output {wanted}; the last is `{one_line(last, 80)}`",
        'Give a metric_regex that captures the number, such as "score: ([-+0-9.e]+)"; or, if the eval ends in a JSON '
        "object, name its key in problem.metric. Only stdout is read",
    )


def _value(found: re.Match[str]) -> float:
    """Return the captured number with any exponent after it. Refuse a part of a number, such as the 1 of 1,002."""
    text = found[1]
    if text[-1:].isdigit() and (exponent := _UNCAPTURED_EXPONENT.match(found.string, found.end(1))):
        text += exponent[1]
    value = finite(text.strip().removesuffix("."))  # the end of a sentence
    if is_cut_short(found):
        raise NoMetric(
            f"metric_regex captures only `{one_line(found[1], 30)}` of a number in `{_quoted(found)}`",
            "Make the eval print one plain number, such as 62.5, and capture all of it, as ([-+0-9.,e]+) does. "
            "If a comma parts two figures, put the comma in the pattern",
        )
    return value


def _quoted(found: re.Match[str]) -> str:
    return one_line(found.string[max(0, found.start(1) - 40) :], 80)


def finite(text: str, name: str = "the metric") -> float:
    """Return a printed number. Raises NoMetric unless it is one that can be compared."""
    if not re.fullmatch(f"{_NUMBER}|{_THOUSANDS}", text) or not math.isfinite(value := float(text.replace(",", ""))):
        raise NoMetric(f"the eval printed `{one_line(text, 60)}` as {name}, which is not a finite number")
    if abs(value) > _LARGEST:
        raise NoMetric(f"the eval printed {value} as {name}, which is too large to compare: the limit is 1e300")
    return value
