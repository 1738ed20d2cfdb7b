"""Judging a candidate's other metrics against the plan's `constraints`, with their noise.

A metric whose runs all agree is held to its limit exactly. A noisy one runs until its mean is within the limit or
clearly beyond it; if it stays in doubt, it may lie one standard deviation beyond. The limit of a noisy percentage
comes from fresh runs of the baseline, so a machine that has changed speed moves both sides. Every choice depends on
the values alone, as in noise.py. `benchmarks/noise.py` measures the error rates that these constants give.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from fleet.spec.plan import Constraint
from fleet.tasks.search import noise
from fleet.tasks.search.named_metrics import Metrics
from fleet.tasks.search.noise import Belief, Judgement, Rules
from fleet.tasks.search.runs import Runs
from fleet.tasks.search.score import Score, critical_t, exceeds, mean, without_outlier

_REFERENCE_RUNS = 8  # that show whether a metric has noise; a coarse one's often agree three times
_FEWEST_RUNS, _PASSING_RUNS, _MOST_RUNS = 2, 4, 16  # for a clear case; for a mean within the limit; for any
_CLEAR = 3.5  # a z-score
_LIMIT_ERRORS = 2.5  # standard errors of a percentage's limit, by which the most runs may lie beyond it
# In standard deviations of one run:
_ALLOWANCE = 1.0  # the most runs may also lie this far beyond: rare spikes put most means on one side
_FAR = 5.0  # a value this far beyond its limit looks broken
_PROMISING = 2.0  # a first run that gains this much is likely to be confirmed, which is dear
_MOST_NOISE = 2.5  # of a candidate, in the reference's: it cannot buy room by being erratic


class Limits(NamedTuple):
    """The plan's constraints, with a reference score for each of their metrics.

    The reference shows a metric's noise. If any limit is a percentage, it must be the baseline's.
    """

    constraints: Sequence[Constraint] = ()
    reference: Mapping[str, Score] = {}
    repeats: int | None = None  # the plan's fixed number of runs

    @classmethod
    async def measure(cls, constraints: Sequence[Constraint], repeats: int | None, reference: Runs) -> Self:
        runs = await reference.at_least(1 if repeats == 1 else _REFERENCE_RUNS)
        scores = {each.metric: Score.of(without_outlier(_values(runs, each))) for each in constraints}
        return cls(constraints, scores, repeats)

    def limit(self, constraint: Constraint) -> float:
        return _limit(constraint, self.reference[constraint.metric].mean)

    def describe(self, constraint: Constraint, baseline: float | None = None) -> str:
        """Return a constraint in words, as in "at most 14.7 (105% of the baseline's 14)"."""
        baseline = self.reference[constraint.metric].mean if baseline is None else baseline
        words = f"at {'most' if constraint.is_max else 'least'} {_limit(constraint, baseline):.7g}"
        return f"{words} ({constraint.value:g}% of the baseline's {baseline:.7g})" if constraint.is_share else words

    def looks_broken(self, runs: Sequence[Metrics]) -> str | None:
        """Return the limits that these runs are far beyond, in words. This runs no eval, and decides nothing."""
        breaks = []
        for each in self.constraints:
            reference, value = self.reference[each.metric], mean(_values(runs, each))
            if _is_beyond(each, value, reference.mean, _FAR * reference.spread):
                breaks.append(self._broke(each, value, reference.mean))
        return "; ".join(breaks) or None

    async def broken(self, candidate: Runs, baseline: Runs) -> str | None:
        """Return the limits that a candidate breaks, in words. `baseline` is for runs that are made beside its own."""
        breaks = [await self._test(each, candidate, baseline) for each in self.constraints]
        return "; ".join(filter(None, breaks)) or None

    async def _test(self, constraint: Constraint, candidate: Runs, baseline: Runs) -> str | None:
        """Add runs until one constraint is settled. Return how it is broken, if it is."""
        reference, share = self.reference[constraint.metric], constraint.value / 100 if constraint.is_share else 0
        for count in range(1 if self.repeats == 1 else _FEWEST_RUNS, _MOST_RUNS + 1):
            ours, theirs = Score.of(_values(await candidate.at_least(count), constraint)), reference
            if share and (reference.spread or ours.spread):
                theirs = Score.of(_values(await baseline.at_least(count), constraint))
            usual = max(reference.spread, theirs.spread)
            limit_error = share * usual / math.sqrt(theirs.runs)
            if count < _MOST_RUNS:
                dof = ours.runs - 1 + (reference.runs - 1 if usual else 0)
                error = math.hypot(max(ours.spread, usual) / math.sqrt(ours.runs), limit_error)
                allowance = critical_t(_CLEAR, dof or 1) * error
            else:
                spread = min(ours.spread, _MOST_NOISE * usual)
                allowance = max(_ALLOWANCE * spread, _LIMIT_ERRORS * limit_error)
            if _is_beyond(constraint, ours.mean, theirs.mean, allowance):
                return self._broke(constraint, ours.mean, theirs.mean)
            if not _is_beyond(constraint, ours.mean, theirs.mean, 0 if count >= _PASSING_RUNS else -allowance):
                break
        return None

    def _broke(self, constraint: Constraint, value: float, baseline: float) -> str:
        return f"{constraint.metric} is {value:.7g}, and must be {self.describe(constraint, baseline)}"


async def judge(
    candidate: Runs, incumbent: Runs, baseline: Runs, belief: Belief, rules: Rules, limits: Limits
) -> tuple[Judgement | None, str | None]:
    """Return whether a candidate gains, and the limits that it breaks. It is a keep if it gains and breaks none.

    There is no judgement of one that broke a limit before its gain was confirmed.
    """
    looks_broken = limits.looks_broken(await candidate.at_least(1))
    is_promising = exceeds(candidate.scores[0] - belief.mean, rules.min_gain + _PROMISING * belief.spread)
    if looks_broken and is_promising and (broken := await limits.broken(candidate, baseline)):
        return None, broken
    judged = await noise.judge(lambda side: (candidate if side == "candidate" else incumbent).next(), belief, rules)
    return judged, await limits.broken(candidate, baseline) if judged.keep else limits.looks_broken(candidate.metrics)


def _values(runs: Sequence[Metrics], constraint: Constraint) -> list[float]:
    return [run[constraint.metric] for run in runs]


def _limit(constraint: Constraint, baseline: float) -> float:
    return constraint.value / 100 * baseline if constraint.is_share else constraint.value


def _is_beyond(constraint: Constraint, value: float, baseline: float, allowance: float) -> bool:
    sign = 1 if constraint.is_max else -1
    return exceeds(sign * value, sign * _limit(constraint, baseline) + allowance)
