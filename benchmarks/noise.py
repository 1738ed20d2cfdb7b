"""How often noise fools the autoresearch loop, by seeded simulation. Exits 1 if a target is missed.

Each simulated loop starts from a fresh baseline, whose own runs are not counted. One edit in ten gains three
standard deviations; the others change nothing. The last rows have no target: they show a metric so coarse
that its baseline can pass for deterministic, without and with its remedy, `eval_repeats`.
"""

import asyncio
import math
import random
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from fleet.modes.autoresearch.noise import Side, baseline, judge

MAX_FALSE_KEEPS = 1 / 200
MIN_GAINS_KEPT = 0.85
MAX_EVALS = 2.0


def normal(rng: random.Random) -> float:
    return rng.gauss(0, 1)


def skewed(rng: random.Random) -> float:
    """Like a timing: a floor, and a long tail of slow runs. Log-normal, scaled to a deviation of 1."""
    return -rng.lognormvariate(0, 0.75) / math.sqrt(math.expm1(0.75**2) * math.exp(0.75**2))


def spiky(rng: random.Random) -> float:
    """One run in twenty is slower by ten times the usual noise. Scaled to a deviation of 1."""
    return (rng.gauss(0, 1) - 10 * (rng.random() < 0.05)) / math.sqrt(1 + 100 * 0.05 * 0.95)


def coarse(rng: random.Random) -> float:
    """Two values only, so that runs often agree. Scaled to a deviation of 1."""
    return (rng.random() < 0.3) / math.sqrt(0.3 * 0.7)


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
}
CAVEATS = {"coarse": Scenario(coarse), "coarse, 5 repeats": Scenario(coarse, repeats=5)}


@dataclass(frozen=True)
class Figures:
    false_keeps: float
    gains_kept: float
    evals: float  # for an empty edit

    @property
    def on_target(self) -> bool:
        return self.false_keeps <= MAX_FALSE_KEEPS and self.gains_kept >= MIN_GAINS_KEPT and self.evals <= MAX_EVALS


async def one_loop(scenario: Scenario, length: int, rng: random.Random, tally: Counter[str]) -> None:
    level, deviation, gain, edit = 0.0, 1.0, 0.0, "baseline"

    async def measure(side: Side) -> float:
        tally[f"{edit} evals"] += 1
        if gain and side == "candidate":
            return level + gain + deviation * scenario.shrink * scenario.noise(rng)
        return level + deviation * scenario.noise(rng)

    belief = await baseline(lambda: measure("incumbent"), scenario.repeats)
    for _ in range(length):
        level += scenario.drift * deviation
        edit, gain = ("real", 3 * deviation) if rng.random() < 0.1 else ("empty", 0.0)
        judgement = await judge(measure, belief, 0, scenario.repeats)
        belief = judgement.belief
        tally[edit] += 1
        tally[f"{edit} kept"] += judgement.keep
        if judgement.keep and gain:
            level, deviation = level + gain, deviation * scenario.shrink


async def simulate(scenario: Scenario, length: int, attempts: int) -> Figures:
    rng = random.Random(length)
    tally: Counter[str] = Counter()
    for _ in range(attempts // length):
        await one_loop(scenario, length, rng, tally)
    empty = tally["empty"]
    return Figures(tally["empty kept"] / empty, tally["real kept"] / tally["real"], tally["empty evals"] / empty)


def main() -> int:
    line = "{:<18}{:>6}{:>14}{:>13}{:>22}  {}".format
    print(line("noise", "loop", "false keeps", "gains kept", "evals an empty edit", ""))
    print(line("target", "", f"<= {MAX_FALSE_KEEPS:.2%}", f">= {MIN_GAINS_KEPT:.1%}", f"<= {MAX_EVALS:.2f}", ""))
    missed = False
    for name, scenario in (SCENARIOS | CAVEATS).items():
        for length in (10, 50, 500):
            found = asyncio.run(simulate(scenario, length, attempts=20_000))
            figures = f"{found.false_keeps:.2%}", f"{found.gains_kept:.1%}", f"{found.evals:.2f}"
            miss = name in SCENARIOS and not found.on_target
            print(line(name, length, *figures, "MISSED" if miss else ""))
            missed |= miss
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
