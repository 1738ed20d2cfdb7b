"""Telling a gain from luck in few evals. Higher is better throughout.

An eval whose runs all agree passes for deterministic: a candidate costs one run, and a gain must repeat exactly.
Otherwise a candidate is screened against what is known of the incumbent. That only saves evals: a seeming gain is
decided by a sequential t-test on fresh runs of both, taken in turns, so neither a lucky screening run nor
a machine that has changed speed can win. Every choice depends on the values alone, so a replay of the same
values asks for the same runs. `benchmarks/noise.py` measures the error rates that these constants give.
"""

import itertools
import json
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal, NamedTuple, Self

from fleet.tasks.search.score import (
    TARGET_RUNS,
    Sample,
    Score,
    critical_t,
    deviation,
    exceeds,
    mean,
    pool,
    settle,
    without_outlier,
)

Side = Literal["candidate", "incumbent"]
Measure = Callable[[Side], Awaitable[float]]

_AGREEING_RUNS = 3  # runs that are enough for a baseline, if they all agree
_SCORING_RUNS = 6  # runs that score a noisy baseline, or a confirmed candidate
_EXACT_DOF = 8  # repeats that must all have agreed before a gain is kept without a t-test
_MIN_PAIRS, _MAX_PAIRS = 4, 20
_RECHECK_AFTER = 3  # attempts in a row without a run of the incumbent
_MEMORY_RUNS, _MEMORY_DOF = 4, 30  # older runs fade, since the mean and the noise can both drift
# The t-test's z-scores. A loop makes hundreds of attempts, and under fixed repeats more luck passes the screen.
_CONFIDENCE, _FIXED_CONFIDENCE = 4.3, 4.6
# In standard errors:
_PATIENCE = 1.7  # added to the gain so far, before a confirmation gives up
_LASTING = 1.5  # the gain that a winner's score must still show
_DRIFTED = 4.0  # an incumbent this far from its score has drifted
# In standard deviations of one run:
_PROMISING = 0.9  # a screening run must gain this much
_WORTH_FINDING = 2.5  # a confirmation gives up once a gain of this size is unlikely
_SURPRISING = 3.0  # an incumbent this far from its mean has drifted


class Rules(NamedTuple):
    """The plan's settings for the test. `target` is signed, as scores are."""

    min_gain: float = 0.0
    repeats: int | None = None  # a fixed number of runs, or None to choose it
    target: float | None = None


@dataclass(frozen=True)
class Belief:
    """The running estimate of the incumbent, which is the best commit so far.

    `mean` follows its latest runs, and is used only to screen candidates. `score` is the figure that is reported.
    """

    mean: float
    runs: int  # how many runs the mean rests on
    spread: float  # the standard deviation of one run, pooled over `dof` degrees of freedom; 0 if deterministic
    dof: int
    score: Score
    unchecked: int = 0  # attempts since the incumbent last ran
    drifted: bool = False  # the eval has drifted since the baseline, whose score cannot be compared with this one

    @classmethod
    def of(cls, score: Score) -> Self:
        return cls(score.mean, score.runs, score.spread, score.runs - 1, score)

    def to_json(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Parse a stored belief. Format 1 has no score, so the mean stands in: that is right for a baseline or keep."""
        fields = json.loads(text)
        score = fields.pop("score", None) or {key: fields[key] for key in ("mean", "runs", "spread")}
        return cls(**fields, score=Score(**score))


@dataclass(frozen=True)
class Judgement:
    """Whether to keep a candidate, and the figures behind that decision."""

    keep: bool
    metric: float  # the candidate's mean
    against: float  # the incumbent's mean at the time
    error: float  # the standard error of their difference; 0 if deterministic
    belief: Belief  # about the winner, which is the incumbent from now on
    paired: float | None = None  # the candidate's mean in the paired runs; set if a drift may have moved `metric`


async def baseline(sample: Sample, rules: Rules) -> Belief:
    """Measure the first incumbent."""
    values = [await sample() for _ in range(rules.repeats or _AGREEING_RUNS)]
    if rules.repeats is None and len(set(values)) > 1:
        values += [await sample() for _ in range(_SCORING_RUNS - _AGREEING_RUNS)]
    # An outlier would pass for noise, and hide gains for hundreds of attempts. If it came first, it was a warm-up.
    usual = without_outlier(values)
    score = Score.of(usual if usual == values[1:] else values, exact=rules.repeats == 1)
    score = await settle(score, sample, rules.target)
    return replace(Belief.of(score if usual == values else Score.of(usual)), score=score)


async def judge(measure: Measure, belief: Belief, rules: Rules) -> Judgement:
    """Decide whether the candidate beats the incumbent by more than `min_gain`."""
    screened = [await measure("candidate") for _ in range(rules.repeats or 1)]
    if rules.repeats == 1 or not (belief.spread or deviation(screened)[0]):
        return await _judge_exactly(measure, belief, rules, screened)
    belief = await _watch_for_drift(measure, belief, mean(screened))
    spread, gain = pool((belief.spread, belief.dof), deviation(screened))[0], mean(screened) - belief.mean
    margin = rules.min_gain + _PROMISING * spread / math.sqrt(len(screened))
    if rules.repeats is None and margin < gain < rules.min_gain + _WORTH_FINDING * spread:
        screened.append(await measure("candidate"))  # cheaper than a pair, and it ends most luck
        gain = screened[-1] - belief.mean
    if exceeds(gain, margin):
        return await _confirm(measure, belief, rules, screened)
    error = spread * math.sqrt(1 / len(screened) + 1 / belief.runs)
    return Judgement(False, mean(screened), belief.mean, error, belief)


async def _judge_exactly(measure: Measure, belief: Belief, rules: Rules, values: list[float]) -> Judgement:
    """Judge a candidate when no noise has shown. A coarse metric can hide noise, so both sides must repeat exactly."""
    if not exceeds(values[0] - belief.mean, rules.min_gain):
        return Judgement(False, values[0], belief.mean, 0, belief)
    dof = 0
    if rules.repeats != 1:
        if (again := await measure("incumbent")) != belief.mean:
            return await _confirm(measure, _updated(belief, [again]), rules, values)
        # This candidate may be the first to have noise, and reaching the target ends the loop.
        fewest = TARGET_RUNS if rules.target is not None and values[0] >= rules.target else 2
        while len(values) < fewest or (dof := belief.dof + len(values)) < _EXACT_DOF:
            values.append(await measure("candidate"))
            if values[-1] != values[0]:
                return await _confirm(measure, belief, rules, values)
    winner = Belief(values[0], len(values), 0, dof, Score.of(values, exact=True), drifted=belief.drifted)
    return Judgement(True, values[0], belief.mean, 0, winner)


async def _watch_for_drift(measure: Measure, belief: Belief, candidate: float) -> Belief:
    """Rerun the incumbent every few attempts, or a machine that has slowed down would hide every gain.

    A candidate that looks very bad may be the first sign of that, and brings the run forward.
    """
    alarming = belief.mean - candidate > _SURPRISING * belief.spread
    if belief.unchecked < (1 if alarming else _RECHECK_AFTER):
        return replace(belief, unchecked=belief.unchecked + 1)
    return _updated(belief, [await measure("incumbent")])


async def _confirm(measure: Measure, belief: Belief, rules: Rules, screened: list[float]) -> Judgement:
    """Run the sequential t-test: measure both sides in pairs, until the gain is clear or hopeless.

    A higher `repeats` allows more pairs, and looks for a smaller gain.
    """
    new: list[float] = []
    old: list[float] = []
    repeats, confidence = rules.repeats or 1, _FIXED_CONFIDENCE if rules.repeats else _CONFIDENCE
    if not belief.spread:  # runs that agreed say nothing of the noise that has now shown
        belief = replace(belief, dof=0)
    for pairs in range(1, max(_MAX_PAIRS, 5 * repeats) + 1):
        if pairs % 2:  # each goes first in turn, which cancels a steady drift
            old.append(await measure("incumbent"))
        new.append(await measure("candidate"))
        if not pairs % 2:
            old.append(await measure("incumbent"))
        fresh = pool(deviation(old), deviation(screened + new))
        spread, dof = pool((belief.spread, belief.dof), fresh)
        error = max(spread, fresh[0]) * math.sqrt(2 / pairs)
        worst_error = max(error, _resolution(new + old) / math.sqrt(2 * pairs))
        is_clear = exceeds(mean(new) - mean(old), rules.min_gain + critical_t(confidence, dof) * worst_error)
        if pairs >= max(_MIN_PAIRS, repeats) and is_clear:
            return await _score_winner(measure, belief, rules, screened + new, old)
        hope = mean(screened + new) - mean(old)  # biased upward by the screen, so used only to give up
        if hope - rules.min_gain + _PATIENCE * spread * math.sqrt(2 / pairs) <= _WORTH_FINDING * spread / repeats**0.5:
            break
    return Judgement(False, mean(new), mean(old), error, _updated(belief, old))


async def _score_winner(
    measure: Measure, belief: Belief, rules: Rules, earlier: list[float], old: list[float]
) -> Judgement:
    """Score a confirmed candidate on fresh runs, since those that selected it are biased upward.

    If the fresh runs do not show the gain, it was a streak of luck, and the candidate is discarded.
    """
    fresh = [await measure("candidate") for _ in range(max(_SCORING_RUNS, rules.repeats or 1))]
    score = await settle(Score.of(fresh), lambda: measure("candidate"), rules.target)
    # Noise often scales with the metric, so the winner's is taken from its own runs, unless all agree.
    spread, dof = deviation(without_outlier(earlier + fresh))
    old_spread = pool((belief.spread, belief.dof), deviation(old))[0]
    error = math.hypot(max(spread, score.spread) / math.sqrt(score.runs), old_spread / math.sqrt(len(old)))
    if not exceeds(score.mean - mean(old), rules.min_gain + _LASTING * error):
        return Judgement(False, score.mean, mean(old), error, _updated(belief, old))
    usual = old_spread * math.sqrt(1 / len(old) + 1 / belief.score.runs)
    moved = abs(mean(old) - belief.score.mean) > _DRIFTED * usual or score.mean <= belief.score.mean
    drifted = belief.drifted or moved
    winner = Belief(score.mean, score.runs, spread or old_spread, min(dof, _MEMORY_DOF), score, drifted=drifted)
    return Judgement(True, score.mean, mean(old), error, winner, mean(earlier[-len(old) :]) if moved else None)


def _resolution(values: Sequence[float]) -> float:
    """Return the smallest step between values. A coarse metric's runs can agree, and hide noise of half a step."""
    return min((high - low for low, high in itertools.pairwise(sorted(set(values)))), default=0)


def _updated(belief: Belief, values: Sequence[float]) -> Belief:
    """Return the belief updated with fresh runs of the incumbent. If they show a drift, the old mean is forgotten."""
    shift = mean(values) - belief.mean
    scaled = abs(shift) / math.sqrt(1 / belief.runs + 1 / len(values))  # varies as one run does
    limit = _SURPRISING * belief.spread or math.inf
    among = min(deviation(values)[0], limit), len(values) - 1
    spread, dof = pool((belief.spread, belief.dof), among, (min(scaled, limit), 1))
    runs = len(values) + (0 if scaled > limit else min(belief.runs, _MEMORY_RUNS))
    centre = belief.mean + shift * len(values) / runs
    return replace(belief, mean=centre, runs=runs, spread=spread, dof=min(dof, _MEMORY_DOF), unchecked=0)
