"""How often noise fools the autoresearch loop, by seeded simulation. Exits 1 if a target is missed.

Each simulated loop starts from a fresh baseline, whose own runs are not counted. In the first table one edit in ten
gains three standard deviations, and the others change nothing. In the second no edit changes anything, and the
target lies a little beyond the true level. In the third every edit but the empty ones gains, and a second metric
has the noise and a constraint: an edit leaves it well within its limit, puts it on the limit, or breaks that.
"""

import argparse
import asyncio
import itertools
import math
import random
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from fleet.spec.plan import Constraint
from fleet.tasks.search import constraints
from fleet.tasks.search.noise import Rules, Side, baseline, judge
from fleet.tasks.search.runs import Measurement, Runs

LENGTHS = (10, 50, 500)
TARGET = 0.25  # standard deviations beyond the level at the start
MAX_FALSE_CLAIMS = 1 / 200  # of loops
MAX_FALSE_KEEPS = 1 / 200
MIN_GAINS_KEPT = 0.85
MAX_EVALS = 2.0
MAX_BREAKS_KEPT, MAX_GOOD_LOST = 1 / 100, 1 / 10


def normal(rng: random.Random) -> float:
    return rng.gauss(0, 1)


def skewed(rng: random.Random) -> float:
    """Like a timing: a floor, and a long tail of slow runs. Log-normal, scaled to a mean of 0 and a deviation of 1."""
    return (math.exp(0.75**2 / 2) - rng.lognormvariate(0, 0.75)) / math.sqrt(math.expm1(0.75**2) * math.exp(0.75**2))


def spiky(rng: random.Random) -> float:
    """One run in twenty is slower by ten times the usual noise. Scaled to a mean of 0 and a deviation of 1."""
    return (rng.gauss(0, 1) - 10 * ((rng.random() < 0.05) - 0.05)) / math.sqrt(1 + 100 * 0.05 * 0.95)


def coarse(rng: random.Random) -> float:
    """Two values only, so that runs often agree. Scaled to a mean of 0 and a deviation of 1."""
    return ((rng.random() < 0.3) - 0.3) / math.sqrt(0.3 * 0.7)


@dataclass(frozen=True)
class Scenario:
    noise: Callable[[random.Random], float]
    drift: float = 0.0  # standard deviations an attempt
    shrink: float = 1.0  # what each kept gain does to the noise
    repeats: int | None = None  # eval_repeats


SCENARIOS = {
    "normal": Scenario(normal),
    "skewed": Scenario(skewed),
    "spiky": Scenario(spiky),
    "slowing": Scenario(normal, drift=-0.05),
    "quickening": Scenario(normal, drift=0.05),
    "shrinking": Scenario(normal, shrink=0.8),
    "coarse": Scenario(coarse),
    "coarse, 5 repeats": Scenario(coarse, repeats=5),
}


@dataclass(frozen=True)
class Figures:
    false_keeps: float
    gains_kept: float
    evals: float  # for an empty edit
    gain_evals: float  # for a real gain

    def on_target(self, scenario: Scenario) -> bool:
        is_cheap = self.evals <= MAX_EVALS or scenario.repeats is not None  # the user chose those
        return self.false_keeps <= MAX_FALSE_KEEPS and self.gains_kept >= MIN_GAINS_KEPT and is_cheap


async def one_loop(scenario: Scenario, length: int, rng: random.Random, tally: Counter[str]) -> None:
    level, deviation, gain, edit = 0.0, 1.0, 0.0, "baseline"

    async def measure(side: Side) -> float:
        tally[f"{edit} evals"] += 1
        if gain and side == "candidate":
            return level + gain + deviation * scenario.shrink * scenario.noise(rng)
        return level + deviation * scenario.noise(rng)

    rules = Rules(repeats=scenario.repeats)
    belief = await baseline(lambda: measure("incumbent"), rules)
    for _ in range(length):
        level += scenario.drift * deviation
        edit, gain = ("real", 3 * deviation) if rng.random() < 0.1 else ("empty", 0.0)
        judgement = await judge(measure, belief, rules)
        belief = judgement.belief
        tally[edit] += 1
        tally[f"{edit} kept"] += judgement.keep
        if judgement.keep and gain:
            level, deviation = level + gain, deviation * scenario.shrink


async def simulate(scenario: Scenario, length: int, attempts: int, seed: int = 0) -> Figures:
    rng = random.Random(length + 1000 * seed)
    tally: Counter[str] = Counter()
    for _ in range(attempts // length):
        await one_loop(scenario, length, rng, tally)
    empty, real = tally["empty"], tally["real"]
    return Figures(
        tally["empty kept"] / empty, tally["real kept"] / real, tally["empty evals"] / empty, tally["real evals"] / real
    )


async def first_claim(scenario: Scenario, length: int, rng: random.Random) -> float:
    """The attempt at which a loop of empty edits first keeps one or reaches the target: 0 for its baseline."""
    level, rules = 0.0, Rules(repeats=scenario.repeats, target=TARGET)

    async def measure(side: Side) -> float:
        return level + scenario.noise(rng)

    belief = await baseline(lambda: measure("incumbent"), rules)
    if belief.score.reaches(TARGET):
        return 0
    for n in range(1, length + 1):
        level += scenario.drift
        judgement = await judge(measure, belief, rules)
        belief = judgement.belief
        if judgement.keep or belief.score.reaches(TARGET):
            return n
    return math.inf


async def false_claims(scenario: Scenario, lengths: tuple[int, ...], loops: int, seed: int = 0) -> list[float]:
    """For each length, the share of loops that claim something. The shorter loops are the starts of the longest."""
    rng = random.Random(f"claims {seed}")
    firsts = [await first_claim(scenario, max(lengths), rng) for _ in range(loops)]
    return [sum(first <= length for first in firsts) / loops for length in lengths]


class Limited(NamedTuple):
    """A plan with one constraint, on a metric that starts at 100 with a standard deviation of 1."""

    is_share: bool
    is_max: bool
    main_noise: float  # the standard deviation of the metric that is optimised
    repeats: int | None

    @property
    def constraint(self) -> Constraint:
        return Constraint("other", self.is_max, 110 if self.is_max else 90, self.is_share)


PLANS = [Limited(*each) for each in itertools.product((False, True), (False, True), (0.0, 1.0), (None, 3))]
BEYOND = {"empty": -10, "within": -3, "on": 0, "breaks": 3}  # each edit's standard deviations beyond the limit


async def limited_loop(scenario: Scenario, plan: Limited, length: int, rng: random.Random, tally: Counter[str]) -> None:
    best, base, deviation, edit = 0.0, 100.0, 1.0, "baseline"
    constraint, rules, sign = plan.constraint, Rules(repeats=plan.repeats), 1 if plan.is_max else -1

    def runs(main: float, other: float, spread: float) -> Runs:
        async def run(_: int) -> Measurement:
            tally[f"{edit} evals"] += 1
            return Measurement(main + plan.main_noise * normal(rng), {"other": other + spread * scenario.noise(rng)})

        return Runs(run, 1)

    belief = await baseline((first := runs(best, base, 1)).next, rules)
    limits = await constraints.Limits.measure([constraint], plan.repeats, first)
    for _ in range(length):
        base += scenario.drift
        edit = rng.choice(list(BEYOND))
        gain, spread = (0, deviation) if edit == "empty" else (6, deviation * scenario.shrink)
        # A percentage is no sharper than the baseline that it rests on, whose noise does not shrink.
        limit, unit = (constraint.value / 100 * base, 1) if plan.is_share else (constraint.value, spread)
        candidate = runs(best + gain, limit + sign * BEYOND[edit] * unit, spread)
        incumbent = runs(best, base, deviation)
        judged, broken = await constraints.judge(candidate, incumbent, runs(0, base, 1), belief, rules, limits)
        tally[edit] += 1
        tally[f"{edit} lost"] += bool(broken)
        if judged and not (judged.keep and broken):
            belief = judged.belief
        if judged and judged.keep and not broken:
            tally[f"{edit} kept"] += 1
            best, deviation = best + gain, spread


async def simulate_limits(scenario: Scenario, plan: Limited, loops: int, seed: int = 0) -> dict[str, float]:
    """For each edit, the shares that are kept and that are lost to the constraint, and its evals."""
    rng, tally = random.Random(f"limits {plan} {seed}"), Counter[str]()
    for _ in range(loops):
        await limited_loop(scenario, plan, 50, rng, tally)
    return {
        f"{edit} {what}": tally[f"{edit} {what}"] / tally[edit] for edit in BEYOND for what in ("kept", "lost", "evals")
    }


def meets_limit_targets(found: dict[str, float]) -> bool:
    return found["breaks kept"] <= MAX_BREAKS_KEPT and max(found["on lost"], found["within lost"]) <= MAX_GOOD_LOST


def report_limits(seed: int) -> bool:
    line = "{:<12}{:<12}{:>13}{:>15}{:>14}  {}".format
    print("\nConstraints: the worst of min and max, a deterministic and a noisy main metric, and auto and 3 repeats.")
    print(line("noise", "limit", "breaks kept", "lost, on it", "lost, within", ""))
    print(line("target", "", f"<= {MAX_BREAKS_KEPT:.2%}", *[f"<= {MAX_GOOD_LOST:.1%}"] * 2, ""))
    met, found = True, dict[tuple[str, Limited], dict[str, float]]()
    for name, is_share in itertools.product((name for name in SCENARIOS if not SCENARIOS[name].repeats), (False, True)):
        plans = [plan for plan in PLANS if plan.is_share == is_share]
        found |= {(name, plan): asyncio.run(simulate_limits(SCENARIOS[name], plan, 60, seed)) for plan in plans}
        worst = {key: max(found[name, plan][key] for plan in plans) for key in found[name, plans[0]]}
        shares = f"{worst['breaks kept']:.2%}", f"{worst['on lost']:.1%}", f"{worst['within lost']:.1%}"
        verdict = "" if meets_limit_targets(worst) else "MISSED"
        print(line(name, "percentage" if is_share else "absolute", *shares, verdict), flush=True)
        met &= not verdict
    line = ("{:<15}{:<12}" + "{:>15}" * len(BEYOND)).format
    print("\nEvals an edit, with auto, from the cheapest to the dearest kind of noise:")
    print(line("main metric", "limit", *BEYOND))
    for noise, is_share in itertools.product((0.0, 1.0), (False, True)):
        rows = [row for (_, plan), row in found.items() if plan == (is_share, plan.is_max, noise, None)]
        costs = [sorted(row[f"{edit} evals"] for row in rows) for edit in BEYOND]
        ranges = (f"{each[0]:.1f} to {each[-1]:.1f}" for each in costs)
        print(line("noisy" if noise else "deterministic", "percentage" if is_share else "absolute", *ranges))
    return met


def report_edits(seed: int) -> bool:
    line = "{:<18}{:>6}{:>14}{:>13}{:>22}{:>15}  {}".format
    print(line("noise", "loop", "false keeps", "gains kept", "evals an empty edit", "evals a gain", ""))
    print(line("target", "", f"<= {MAX_FALSE_KEEPS:.2%}", f">= {MIN_GAINS_KEPT:.1%}", f"<= {MAX_EVALS:.2f}", "", ""))
    met = True
    for name, scenario in SCENARIOS.items():
        for length in LENGTHS:
            found = asyncio.run(simulate(scenario, length, 20_000, seed))
            shares = f"{found.false_keeps:.2%}", f"{found.gains_kept:.1%}"
            evals = f"{found.evals:.2f}", f"{found.gain_evals:.1f}"
            print(line(name, length, *shares, *evals, "" if found.on_target(scenario) else "MISSED"), flush=True)
            met &= found.on_target(scenario)
    return met


def report_loops(loops: int, seed: int) -> bool:
    line = ("{:<18}" + "{:>15}" * len(LENGTHS) + "  {}").format
    print(f"\nOf {loops:,} loops of empty edits, those that claim a gain or the target:")
    print(line("noise", *(f"{length} attempts" for length in LENGTHS), ""))
    print(line("target", *[f"<= {MAX_FALSE_CLAIMS:.2%}"] * len(LENGTHS), ""))
    met = True
    for name, scenario in SCENARIOS.items():
        shares = asyncio.run(false_claims(scenario, LENGTHS, loops, seed))
        on_target = max(shares) <= MAX_FALSE_CLAIMS
        print(line(name, *(f"{share:.2%}" for share in shares), "" if on_target else "MISSED"), flush=True)
        met &= on_target
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--loops", type=int, default=1000, help="of empty edits, for each kind of noise")
    args = parser.parse_args()
    return int(not all([report_edits(args.seed), report_loops(args.loops, args.seed), report_limits(args.seed)]))


if __name__ == "__main__":
    sys.exit(main())
