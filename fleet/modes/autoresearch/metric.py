"""Reading the metric from what an eval printed."""

import math
import re
from collections.abc import Iterator

from fleet.base.text import one_line

_EXPONENT = r"[eE][-+]?[0-9]++"
_NUMBER = rf"[-+]?(?:(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:{_EXPONENT})?|(?ai:nan|inf(?:inity)?))"
_DEFAULT = rf"^\s*+(?:METRIC\s++[^\s=]++\s*+=\s*+)?({_NUMBER})\s*+$"
_THOUSANDS = r"[-+]?[1-9][0-9]{0,2}(?:,[0-9]{3})++(?:\.[0-9]++)?"
_COLOUR = re.compile(r"\x1b\[[0-9;]*+m")
# The rest of a number that a pattern such as `([0-9.]+)` cuts short, with | where the capture begins or ends.
_REST_BEFORE = re.compile(r"(?:[0-9][eE][-+]?|(?<![\w-])-)\|[0-9.]|[0-9],\|[0-9]{3}(?![0-9])")
_REST_AFTER = re.compile(r"(?<![0-9.,])[1-9][0-9]{0,2}\|,[0-9]{3}(?![0-9])")


class NoMetric(ValueError):
    """The output does not hold exactly one distinct finite value. `fix` is for the person who wrote the eval."""

    def __init__(self, reason: str, fix: str = "") -> None:
        super().__init__(reason)
        self.fix = fix


def read_metric(stdout: str, regex: str | None) -> float:
    """The one value in the output.

    Neither the first nor the last of several wins, since a candidate can print a score of its own
    before or after the real one.
    """
    lines = re.split(r"\r\n|\r|\n", _COLOUR.sub("", stdout.removeprefix("\ufeff")))
    values = map(_finite, _captures(lines, re.compile(regex or _DEFAULT)))
    first = next(values, None)
    if first is None:
        raise _missing(lines, regex)
    for value in values:
        if value != first:
            raise NoMetric(
                f"the eval printed more than one value for the metric: {first} and {value}",
                'Give a metric_regex that matches only the one that counts, such as "^METRIC loss=(.+)"',
            )
    return first


def _missing(lines: list[str], regex: str | None) -> NoMetric:
    last = next(filter(str.strip, reversed(lines)), None)
    if last is None:
        return NoMetric("the eval printed nothing on stdout", "If the metric goes to stderr, add 2>&1 to the command")
    wanted = f"matches `{one_line(regex)}`" if regex else "is a number or `METRIC name=number`"
    return NoMetric(
        f"no line of the eval's output {wanted}; the last is `{one_line(last, 80)}`",
        'Give a metric_regex that captures the number, such as "score: ([-+0-9.e]+)". Only stdout is read',
    )


def _captures(lines: list[str], pattern: re.Pattern[str]) -> Iterator[str]:
    for line in lines:
        yield from (_whole(found) for found in pattern.finditer(line) if found[1] is not None)


def _whole(found: re.Match[str]) -> str:
    """The captured number, for 9.5e-05 must not pass for 9.5, nor 1,002 for 1."""
    text, (start, end) = found[1], found.span(1)
    before, after = found.string[max(0, start - 4) : start], found.string[end : end + 30]
    # Where the pattern goes on beyond the capture, it says itself what stands there.
    cut_before = start == found.start() and _REST_BEFORE.search(f"{before}|{text[:4]}")
    cut_after = end == found.end() and _REST_AFTER.search(f"{before}{text}|{after}")
    if cut_before or cut_after:
        raise NoMetric(
            f"metric_regex captures only `{one_line(text, 30)}` of a number in `{one_line(found.string, 80)}`",
            "Capture all of it, as ([-+0-9.,e]+) does, or match what stands beside it",
        )
    if text[-1:].isdigit() and (exponent := re.match(_EXPONENT, after)):
        text += exponent[0]
    return text.strip().removesuffix(".")  # the end of a sentence


def _finite(text: str) -> float:
    if not re.fullmatch(f"{_NUMBER}|{_THOUSANDS}", text) or not math.isfinite(value := float(text.replace(",", ""))):
        raise NoMetric(f"the eval printed `{one_line(text, 60)}` as the metric, which is not a finite number")
    return value
