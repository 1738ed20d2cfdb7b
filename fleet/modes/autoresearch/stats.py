"""The statistics of a few runs of an eval."""

import math
from collections.abc import Sequence

_FREAK = 8  # standard deviations


def mean(values: Sequence[float]) -> float:
    """The mean. It is exact when all the values agree, which a plain sum is not."""
    return values[0] + sum((value - values[0]) / len(values) for value in values)


def deviation(values: Sequence[float]) -> tuple[float, int]:
    """The standard deviation, and its degrees of freedom."""
    centre, dof = mean(values), len(values) - 1
    return math.hypot(*(value - centre for value in values)) / math.sqrt(dof or 1), dof


def without_a_freak(values: Sequence[float]) -> list[float]:
    """The values, less one that lies far from all the others. Where those agree, it is all that shows of the noise."""
    centre, rest = mean(values), list(values)
    rest.remove(farthest := max(values, key=lambda value: abs(value - centre)))
    is_freak = len(rest) >= 4 and 0 < _FREAK * deviation(rest)[0] < abs(farthest - mean(rest))
    return rest if is_freak else list(values)


def pool(*parts: tuple[float, int]) -> tuple[float, int]:
    """One standard deviation from several, each with its degrees of freedom."""
    total = sum(dof for _, dof in parts)
    return math.hypot(*(spread * math.sqrt(dof / (total or 1)) for spread, dof in parts)), total


def critical(confidence: float, dof: int) -> float:
    """The critical value of a one-sided t-test, by Wallace's approximation. `confidence` is in normal deviates."""
    deviate = confidence * (8 * dof + 3) / (8 * dof + 1)
    return math.sqrt(dof * math.expm1(deviate**2 / dof))


def exceeds(gain: float, bar: float) -> bool:
    """Whether a gain is above the bar, and not by rounding alone: 1.1 - 1.0 does not exceed 0.1."""
    return gain > bar and not math.isclose(gain, bar)
