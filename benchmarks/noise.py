"""How often noise fools the autoresearch loop, by seeded simulation. Exits 1 if a target is missed.

Each simulated loop starts from a fresh baseline, whose own runs are not counted. In the first table one edit in ten
gains three standard deviations, and the others change nothing. In the second no edit changes anything, and the
target lies a little beyond the true level.
"""

import argparse
import asyncio
import math
import random
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from fleet.tasks.search.noise import Rules, Side, baseline, judge

LENGTHS = (10, 50, 500)
TARGET = 0.25  # standard deviations beyond the level at the start
MAX_FALSE_CLAIMS = 1 / 200  # of loops
MAX_FALSE_KEEPS = 1 / 200
MIN_GAINS_KEPT = 0.85
MAX_EVALS = 2.0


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
    return int(not all([report_edits(args.seed), report_loops(args.loops, args.seed)]))


if __name__ == "__main__":
    sys.exit(main())
