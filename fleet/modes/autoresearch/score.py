"""The score that is reported for a commit, and whether it reaches the target. Higher is better throughout."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Self

from fleet.modes.autoresearch import stats

Sample = Callable[[], Awaitable[float]]  # one fresh run

TARGET_RUNS, _MOST_RUNS = 10, 30
_CONFIDENCE = 3.8  # normal deviates


@dataclass(frozen=True)
class Score:
    mean: float
    runs: int
    spread: float  # the standard deviation of these runs
    exact: bool = False  # the eval has been found deterministic, or the plan says that one run decides

    @classmethod
    def of(cls, values: Sequence[float], *, exact: bool = False) -> Self:
        return cls(stats.mean(values), len(values), stats.deviation(values)[0], exact)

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
        return self.mean - stats.critical(_CONFIDENCE, self.runs - 1) * self.spread / math.sqrt(self.runs) >= target


async def settle(score: Score, sample: Sample, target: float | None) -> Score:
    """Add runs for as long as the score seems to reach the target, but that may be luck."""
    while target is not None and score.mean >= target and not score.reaches(target) and score.runs < _MOST_RUNS:
        score = score.plus(await sample())
    return score
