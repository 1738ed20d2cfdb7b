"""A commit's score: the statistics of its runs, and whether they reach the target. Higher is better."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Self

Sample = Callable[[], Awaitable[float]]  # one fresh run

TARGET_RUNS, _MOST_RUNS = 10, 30
_FREAK = 8  # standard deviations
_CONFIDENCE = 3.8  # normal deviates


@dataclass(frozen=True)
class Score:
    mean: float
    runs: int
    spread: float  # the standard deviation of these runs
    exact: bool = False  # the eval has been found deterministic, or the plan says that one run decides

    @classmethod
    def of(cls, values: Sequence[float], *, exact: bool = False) -> Self:
        return cls(mean(values), len(values), deviation(values)[0], exact)

    def plus(self, value: float) -> "Score":
        """With one more run, by Welford's method."""
        runs, shift = self.runs + 1, value - self.mean
        spread = math.hypot(self.spread * math.sqrt((runs - 2) / self.runs), shift / math.sqrt(runs))
        return Score(self.mean + shift / runs, runs, spread)

    def reaches(self, target: float) -> bool:
        """Whether enough runs put it at or beyond the target, by more than luck would.

        Runs that all agree give no measure of luck: a test that fails one time in ten often passes ten in a row.
        """
        if self.exact or self.runs < (TARGET_RUNS if self.spread else _MOST_RUNS):
            return self.exact and self.mean >= target
        return self.mean - critical(_CONFIDENCE, self.runs - 1) * self.spread / math.sqrt(self.runs) >= target


async def settle(score: Score, sample: Sample, target: float | None) -> Score:
    """Add runs for as long as the score seems to reach the target, but that may be luck."""
    while target is not None and score.mean >= target and not score.reaches(target) and score.runs < _MOST_RUNS:
        score = score.plus(await sample())
    return score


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
