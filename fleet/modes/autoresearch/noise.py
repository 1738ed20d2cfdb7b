"""Telling a gain from luck in few evals. Higher is better throughout.

An eval whose baseline runs all agree is deterministic, and costs one run an attempt.
Otherwise a candidate is screened against what is known of the incumbent. That only saves evals: a seeming gain is
decided by a sequential t-test on fresh runs of both, taken in turns, so neither a lucky screening run nor
a machine that has changed speed can win. Every choice depends on the values alone, so a replay of the same
values asks for the same runs. `benchmarks/noise.py` measures the error rates that these constants give.
"""

import json
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal, Self

Side = Literal["candidate", "incumbent"]
Measure = Callable[[Side], Awaitable[float]]

_AGREEING_RUNS = 3  # a baseline ends here if they all agree
_BASELINE_RUNS = 6
_WINNER_RUNS = 3  # after the decision, so that the winner's score owes nothing to luck
_MIN_PAIRS, _MAX_PAIRS = 3, 10
_RECHECK_AFTER = 3  # attempts in a row without a run of the incumbent
_MEMORY_RUNS, _MEMORY_DOF = 4, 30  # older runs fade, since the mean and the noise can both drift
_CONFIDENCE, _FIXED_CONFIDENCE = 2.5, 2.8  # normal deviates; under fixed repeats more luck passes the screen
_PATIENCE = 1.7  # standard errors of benefit of the doubt
# In standard deviations of one run:
_PROMISING = 0.9  # a screening run must gain this much
_WORTH_FINDING = 2.5  # a confirmation gives up once a gain of this size is unlikely
_SURPRISING = 3.0  # an incumbent this far from its mean has drifted


@dataclass(frozen=True)
class Belief:
    """What is known of the incumbent."""

    mean: float
    runs: int  # behind the mean
    spread: float  # the standard deviation of one run, pooled over `dof` degrees of freedom; 0 if deterministic
    dof: int
    unchecked: int = 0  # attempts since the incumbent last ran

    def to_json(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))


@dataclass(frozen=True)
class Judgement:
    keep: bool
    metric: float  # the candidate's
    reason: str  # names gains, never scores, so it reads the same in either direction
    belief: Belief  # of whichever is the incumbent now


async def baseline(run: Callable[[], Awaitable[float]], repeats: int | None) -> Belief:
    """Measure the first incumbent. `repeats` is a fixed number of runs, or None to choose it."""
    values = [await run() for _ in range(repeats or _AGREEING_RUNS)]
    if repeats is None and len(set(values)) > 1:
        values += [await run() for _ in range(_BASELINE_RUNS - _AGREEING_RUNS)]
    return _belief_from(values)


async def judge(measure: Measure, belief: Belief, min_gain: float, repeats: int | None) -> Judgement:
    """Decide whether the candidate beats the incumbent by more than `min_gain`."""
    if repeats is not None:
        return await _judge_fixed(measure, belief, min_gain, repeats)
    screened = [await measure("candidate")]
    if not belief.spread:
        return _compare(screened, belief, min_gain)
    belief = await _watch_for_drift(measure, belief, screened[0])
    margin = min_gain + _PROMISING * belief.spread
    if margin < screened[0] - belief.mean < min_gain + _WORTH_FINDING * belief.spread:
        screened.append(await measure("candidate"))  # cheaper than a pair, and it ends most luck
    if not _exceeds(screened[-1] - belief.mean, margin):
        return _discard(screened, _mean(screened) - belief.mean, belief, min_gain)
    return await _confirm(measure, belief, min_gain, screened)


async def _judge_fixed(measure: Measure, belief: Belief, min_gain: float, repeats: int) -> Judgement:
    """The screen is `repeats` runs, so it also finds noise that the baseline did not show."""
    screened = [await measure("candidate") for _ in range(repeats)]
    spread = _pool((belief.spread, belief.dof), _noise(screened))[0] if repeats > 1 else 0
    if not spread:
        return _compare(screened, belief, min_gain)
    belief = await _watch_for_drift(measure, belief, _mean(screened))
    if not _exceeds(gain := _mean(screened) - belief.mean, min_gain + _PROMISING * spread / math.sqrt(repeats)):
        return _discard(screened, gain, belief, min_gain)
    return await _confirm(measure, belief, min_gain, screened, repeats)


async def _watch_for_drift(measure: Measure, belief: Belief, candidate: float) -> Belief:
    """Run the incumbent now and then, or a machine that has slowed down would hide every gain.

    A candidate that looks very bad may be the first sign of that, and brings the run forward.
    """
    alarming = belief.mean - candidate > _SURPRISING * belief.spread
    if belief.unchecked < (1 if alarming else _RECHECK_AFTER):
        return replace(belief, unchecked=belief.unchecked + 1)
    return _updated(belief, [await measure("incumbent")])


async def _confirm(
    measure: Measure, belief: Belief, min_gain: float, screened: list[float], repeats: int = 1
) -> Judgement:
    """Fresh pairs of runs until the gain is clear or hopeless. More `repeats` ask for more pairs and a smaller gain."""
    new: list[float] = []
    old: list[float] = []
    confidence = _CONFIDENCE if repeats == 1 else _FIXED_CONFIDENCE
    for pairs in range(1, max(_MAX_PAIRS, 2 * repeats) + 1):
        if pairs % 2:  # each goes first in turn, which cancels a steady drift
            old.append(await measure("incumbent"))
        new.append(await measure("candidate"))
        if not pairs % 2:
            old.append(await measure("incumbent"))
        gain = _mean(new) - _mean(old)
        spread, dof = _pool((belief.spread, belief.dof), _noise(old), _noise(screened + new))
        error = spread * math.sqrt(2 / pairs)
        is_clear = _exceeds(gain, min_gain + _critical(confidence, dof) * error)
        if pairs >= max(_MIN_PAIRS, repeats) and is_clear and _is_broad(new, old):
            winner = await _measure_winner(measure, screened + new, spread, max(_WINNER_RUNS, repeats))
            return Judgement(True, winner.mean, f"better by {gain:.4g} ± {error:.2g} over {pairs} runs of each", winner)
        hope = _mean(screened + new) - _mean(old)  # flattered by the screen, so fit only for giving up
        if hope - min_gain + _PATIENCE * error <= _WORTH_FINDING * spread / math.sqrt(repeats):
            break
    return _discard(screened + new, gain, _updated(belief, old), min_gain)


def _is_broad(new: Sequence[float], old: Sequence[float]) -> bool:
    """Whether the gain survives the loss of its best pair, so that one freak run cannot make it."""
    gains = sorted(after - before for after, before in zip(new, old, strict=True))
    return _mean(gains[:-1]) > gains[-1] / (2 * len(gains))


async def _measure_winner(measure: Measure, earlier: list[float], old_spread: float, runs: int) -> Belief:
    """Noise often scales with the metric, so the winner's is taken from its own runs, unless all agree."""
    fresh = [await measure("candidate") for _ in range(runs)]
    spread, dof = _noise(earlier + fresh)
    return Belief(_mean(fresh), len(fresh), spread or old_spread, dof)


def _compare(values: Sequence[float], belief: Belief, min_gain: float) -> Judgement:
    """The decision where there is no noise to allow for."""
    gain = values[0] - belief.mean
    if _exceeds(gain, min_gain):
        winner = _belief_from(values)
        return Judgement(True, winner.mean, f"better by {gain:.4g}", winner)
    return _discard(values, gain, belief, min_gain)


def _discard(values: Sequence[float], gain: float, belief: Belief, min_gain: float) -> Judgement:
    if gain <= 0:
        reason = f"worse by {-gain:.4g}" if gain else "no better"
    elif not _exceeds(gain, min_gain):
        reason = f"better by {gain:.4g}, which does not exceed min_gain ({min_gain:g})"
    else:
        reason = f"seemed better by {gain:.4g}, which is within the noise"
    return Judgement(False, _mean(values), reason, belief)


def _belief_from(values: Sequence[float]) -> Belief:
    return Belief(_mean(values), len(values), *_noise(values))


def _updated(belief: Belief, values: Sequence[float]) -> Belief:
    """Take in fresh runs of the incumbent. If they show a drift, the old mean is forgotten."""
    shift = _mean(values) - belief.mean
    scaled = abs(shift) / math.sqrt(1 / belief.runs + 1 / len(values))  # varies as one run does
    limit = _SURPRISING * belief.spread or math.inf
    spread, dof = _pool((belief.spread, belief.dof), _noise(values), (min(scaled, limit), 1))
    runs = len(values) + (0 if scaled > limit else min(belief.runs, _MEMORY_RUNS))
    return Belief(belief.mean + shift * len(values) / runs, runs, spread, min(dof, _MEMORY_DOF))


def _critical(confidence: float, dof: int) -> float:
    """The critical value of a one-sided t-test, by Wallace's approximation."""
    deviate = confidence * (8 * dof + 3) / (8 * dof + 1)
    return math.sqrt(dof * math.expm1(deviate**2 / dof))


def _exceeds(gain: float, bar: float) -> bool:
    """Not by rounding alone: 1.1 - 1.0 does not exceed 0.1."""
    return gain > bar and not math.isclose(gain, bar)


def _mean(values: Sequence[float]) -> float:
    """Exact when all the values agree, which a plain sum is not."""
    return values[0] + sum((value - values[0]) / len(values) for value in values)


def _noise(values: Sequence[float]) -> tuple[float, int]:
    """A standard deviation and its degrees of freedom."""
    mean, dof = _mean(values), len(values) - 1
    return math.hypot(*(value - mean for value in values)) / math.sqrt(dof or 1), dof


def _pool(*parts: tuple[float, int]) -> tuple[float, int]:
    total = sum(dof for _, dof in parts)
    return math.hypot(*(spread * math.sqrt(dof / total) for spread, dof in parts)), total
