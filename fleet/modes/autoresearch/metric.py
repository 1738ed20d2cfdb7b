"""Reading the metric from what an eval printed."""

import math
import re
from collections.abc import Iterator

from fleet.base.text import one_line

_NUMBER = r"[-+]?(?:(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?|(?ai:nan|inf(?:inity)?))"
_DEFAULT = rf"^\s*+(?:METRIC\s++[^\s=]++\s*+=\s*+)?({_NUMBER})\s*+$"


class NoMetric(ValueError):
    """The output does not hold exactly one distinct finite value."""


def read_metric(stdout: str, regex: str | None) -> float:
    """The one value in the output.

    Neither the first nor the last of several wins, since a candidate can print a score of its own
    before or after the real one.
    """
    values = map(_finite, _captures(stdout, re.compile(regex or _DEFAULT)))
    first = next(values, None)
    if first is None:
        wanted = f"matches `{one_line(regex)}`" if regex else "is a number or `METRIC name=number`"
        raise NoMetric(f"no line of the eval's output {wanted}")
    for value in values:
        if value != first:
            raise NoMetric(f"the eval printed more than one value for the metric: {first} and {value}")
    return first


def _captures(stdout: str, pattern: re.Pattern[str]) -> Iterator[str]:
    for line in re.split(r"\r\n|\r|\n", stdout.removeprefix("\ufeff")):
        yield from (found[1].strip() for found in pattern.finditer(line) if found[1] is not None)


def _finite(text: str) -> float:
    if not re.fullmatch(_NUMBER, text) or not math.isfinite(value := float(text)):
        raise NoMetric(f"the eval printed `{one_line(text, 60)}` as the metric, which is not a finite number")
    return value
