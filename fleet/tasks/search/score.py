"""A commit's score: the statistics of its runs, and whether they reach the target. Higher is better."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Self

Sample = Callable[[], Awaitable[float]]  # one fresh run

TARGET_RUNS, _MOST_RUNS = 10, 30  # the fewest and the most runs that show whether a target is reached
_OUTLIER = 8  # standard deviations from the mean of the other runs
_CONFIDENCE = 3.8  # a z-score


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
        """Return the score with one more run added, by Welford's method."""
        runs, shift = self.runs + 1, value - self.mean
        spread = math.hypot(self.spread * math.sqrt((runs - 2) / self.runs), shift / math.sqrt(runs))
        return Score(self.mean + shift / runs, runs, spread)

    def reaches(self, target: float) -> bool:
        """Whether the score is at or above the target, by more than luck would explain.

        Runs that all agree give no measure of luck, so more of them are needed: a test that fails one time in ten
        often passes ten in a row.
        """
        if self.exact or self.runs < (TARGET_RUNS if self.spread else _MOST_RUNS):
            return self.exact and self.mean >= target
        return self.mean - critical_t(_CONFIDENCE, self.runs - 1) * self.spread / math.sqrt(self.runs) >= target


async def settle(score: Score, sample: Sample, target: float | None) -> Score:
    """Add runs to a score for as long as its mean reaches the target but luck could explain that."""
    while target is not None and score.mean >= target and not score.reaches(target) and score.runs < _MOST_RUNS:
        score = score.plus(await sample())
    return score


def mean(values: Sequence[float]) -> float:
    """Return the mean. Unlike a plain sum and division, this is exact when all the values agree."""
    return values[0] + sum((value - values[0]) / len(values) for value in values)


def deviation(values: Sequence[float]) -> tuple[float, int]:
    """Return the sample standard deviation, and its degrees of freedom."""
    centre, dof = mean(values), len(values) - 1
    return math.hypot(*(value - centre for value in values)) / math.sqrt(dof or 1), dof


def without_outlier(values: Sequence[float]) -> list[float]:
    """Return the values without the one that lies far from all the others, if there is one.

    If the others all agree, it stays: it is then the only evidence of noise.
    """
    centre, rest = mean(values), list(values)
    rest.remove(farthest := max(values, key=lambda value: abs(value - centre)))
    is_outlier = len(rest) >= 4 and 0 < _OUTLIER * deviation(rest)[0] < abs(farthest - mean(rest))
    return rest if is_outlier else list(values)


def pool(*parts: tuple[float, int]) -> tuple[float, int]:
    """Return the pooled standard deviation and degrees of freedom of several such pairs."""
    total = sum(dof for _, dof in parts)
    return math.hypot(*(spread * math.sqrt(dof / (total or 1)) for spread, dof in parts)), total


def critical_t(confidence: float, dof: int) -> float:
    """Return the critical value of a one-sided t-test, by Wallace's approximation. `confidence` is a z-score."""
    deviate = confidence * (8 * dof + 3) / (8 * dof + 1)
    return math.sqrt(dof * math.expm1(deviate**2 / dof))


def exceeds(gain: float, bar: float) -> bool:
    """Whether a gain is above the bar, and not by rounding alone: 1.1 - 1.0 does not exceed 0.1."""
    return gain > bar and not math.isclose(gain, bar)
