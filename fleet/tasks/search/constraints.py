"""Judging a candidate's other metrics against the plan's `constraints`, with their noise.

A candidate breaks a limit if its mean lies beyond it by more than the noise of that comparison explains. The limit of
a percentage is itself measured, on the baseline. `benchmarks/noise.py` has the error rates that these constants give.
"""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple, Self

from fleet.spec.plan import Constraint
from fleet.tasks.search.named_metrics import Metrics
from fleet.tasks.search.score import Score, deviation, exceeds, mean, pool, without_outlier

MoreRuns = Callable[[int], Awaitable[Sequence[Metrics]]]  # returns all runs of a commit, and at least so many

_AGREEING_RUNS, _NOISY_RUNS = 3, 8  # that measure a commit: if they all agree, and if not
_ALLOWANCE = 1.7  # standard errors
_HOPELESS = 6.0  # standard deviations, by which one run settles the matter
_MOST_NOISE = 2.0  # times the baseline's: a candidate cannot buy room by being erratic


class Limits(NamedTuple):
    """The plan's constraints, with the baseline's score on each of their metrics."""

    constraints: Sequence[Constraint] = ()
    baseline: Mapping[str, Score] = {}
    repeats: int | None = None  # the plan's fixed number of runs

    @classmethod
    async def measure(cls, constraints: Sequence[Constraint], repeats: int | None, baseline: MoreRuns) -> Self:
        names = {each.metric for each in constraints}
        runs = await baseline(repeats or _AGREEING_RUNS) if names else ()
        if any(_varies(runs, name) for name in names):
            runs = await baseline(_NOISY_RUNS)
        scores = {name: Score.of(without_outlier(_values(runs, name))) for name in sorted(names)}
        return cls(constraints, scores, repeats)

    def limit(self, constraint: Constraint) -> float:
        return (
            constraint.value / 100 * self.baseline[constraint.metric].mean if constraint.is_share else constraint.value
        )

    def rules_out_the_baseline(self, constraint: Constraint) -> bool:
        return self._is_beyond(constraint, self.baseline[constraint.metric].mean, 0)

    def describe(self, constraint: Constraint) -> str:
        """Return a constraint in words, as in "at most 14.7 (105% of the baseline's 14)"."""
        words = f"at {'most' if constraint.is_max else 'least'} {self.limit(constraint):.6g}"
        if constraint.is_share:
            words += f" ({constraint.value:g}% of the baseline's {self.baseline[constraint.metric].mean:.6g})"
        return words

    async def clearly_broken(self, candidate: MoreRuns) -> str | None:
        """Return how a candidate breaks a limit, if its first run leaves no doubt. That saves measuring its gain."""
        for each in self.constraints:
            runs, spread = await candidate(1), self.baseline[each.metric].spread
            if not self._is_beyond(each, runs[0][each.metric], _HOPELESS * spread):
                continue
            if self.repeats != 1:  # a spike is no verdict, and runs that have agreed so far may not go on to
                runs = await candidate(2)
            values = _values(runs, each.metric)
            if all(self._is_beyond(each, value, _HOPELESS * (spread or deviation(values)[0])) for value in values):
                return self._broke(each, values)
        return None

    async def broken(self, candidate: MoreRuns, *, at_stake: bool = True) -> str | None:
        """Return how a candidate breaks its limits, if it does. If its keep is `at_stake`, it gets the runs needed."""
        runs = await candidate(1) if self.constraints else ()
        is_noisy = any(score.spread or _varies(runs, name) for name, score in self.baseline.items())
        if at_stake and is_noisy and self.repeats != 1:
            runs = await candidate(_NOISY_RUNS)
        breaks = (each for each in self.constraints if self._is_broken(each, _values(runs, each.metric)))
        return "; ".join(self._broke(each, _values(runs, each.metric)) for each in breaks) or None

    def _is_broken(self, constraint: Constraint, values: list[float]) -> bool:
        baseline = self.baseline[constraint.metric]
        spread = deviation(without_outlier(values))[0]
        if baseline.spread:
            own = min(spread, _MOST_NOISE * baseline.spread), len(values) - 1
            spread = pool((baseline.spread, baseline.runs - 1), own)[0]
        share = constraint.value / 100 * constraint.is_share
        error = spread * math.sqrt(1 / len(values) + share**2 / baseline.runs)
        return self._is_beyond(constraint, mean(values), _ALLOWANCE * error)

    def _is_beyond(self, constraint: Constraint, value: float, allowance: float) -> bool:
        sign = 1 if constraint.is_max else -1
        return exceeds(sign * value, sign * self.limit(constraint) + allowance)

    def _broke(self, constraint: Constraint, values: list[float]) -> str:
        return f"{constraint.metric} is {mean(values):.6g}, and must be {self.describe(constraint)}"


def _values(runs: Sequence[Metrics], name: str) -> list[float]:
    return [run[name] for run in runs]


def _varies(runs: Sequence[Metrics], name: str) -> bool:
    return len(set(_values(runs, name))) > 1
