import asyncio
import itertools
from collections import Counter

import pytest

from benchmarks.noise import CAVEATS, MAX_FALSE_KEEPS, MIN_GAINS_KEPT, SCENARIOS, Scenario, normal, simulate
from fleet.modes.autoresearch.noise import Belief, baseline, judge

NOISY = Belief(mean=10, runs=6, spread=1, dof=5)
EXACT = Belief(mean=1, runs=1, spread=0, dof=0)


def start(values, repeats=None):
    values = itertools.cycle(values)

    async def run():
        return next(values)

    return asyncio.run(baseline(run, repeats))


def attempt(belief, candidate, incumbent=(), min_gain=0, repeats=None):
    """The judgement and how often each side ran. Each side's values repeat."""
    values = {"candidate": itertools.cycle(candidate), "incumbent": itertools.cycle(incumbent)}
    runs = Counter()

    async def measure(side):
        runs[side] += 1
        return next(values[side])

    return asyncio.run(judge(measure, belief, min_gain, repeats)), runs


@pytest.mark.parametrize("length", [10, 50])
@pytest.mark.parametrize("name", SCENARIOS)
def test_the_targets_hold(name, length):
    figures = asyncio.run(simulate(SCENARIOS[name], length, attempts=4000))
    assert figures.on_target, figures


def test_a_baseline_runs_longer_once_it_shows_noise():
    assert start([0.1]) == Belief(mean=0.1, runs=3, spread=0, dof=2)
    assert start([1, 2, 3]) == Belief(pytest.approx(2), 6, pytest.approx(0.8**0.5), 5)
    assert start([1, 2, 3], repeats=1) == Belief(1, 1, 0, 0)


def test_a_belief_survives_a_commit_trailer():
    belief = start([0.1, 1e-9, 1 / 3])
    assert Belief.from_json(belief.to_json()) == belief
    assert "\n" not in belief.to_json()


def test_a_deterministic_eval_costs_one_run_an_attempt():
    belief, best, seen = start([0.1]), 0.1, []
    for value in (0.1, 0.0, 0.3, 0.3, 0.7, 0.5, 0.7000001):
        judgement, runs = attempt(belief, [value], [best])
        assert judgement.metric == value
        belief, best = judgement.belief, max(best, value)
        seen.append((judgement.keep, runs.total()))
    assert seen == [(False, 1), (False, 1), (True, 1), (False, 1), (True, 1), (False, 1), (True, 1)]


def test_fixed_repeats_protect_a_coarse_metric_whose_baseline_agreed_by_chance():
    assert attempt(start([12]), [13, 12, 12, 12], [12])[0].keep
    assert not attempt(start([12], repeats=5), [13, 12, 12, 12], [12], repeats=5)[0].keep
    figures = asyncio.run(simulate(CAVEATS["coarse, 5 repeats"], 50, attempts=4000))
    assert figures.false_keeps <= MAX_FALSE_KEEPS
    assert figures.gains_kept >= MIN_GAINS_KEPT


@pytest.mark.parametrize("repeats", [2, 3])
def test_a_few_fixed_repeats_are_as_hard_to_fool_and_miss_no_more(repeats):
    figures = asyncio.run(simulate(Scenario(normal, repeats=repeats), 50, attempts=3000))
    assert figures.false_keeps <= MAX_FALSE_KEEPS and figures.gains_kept >= MIN_GAINS_KEPT


def test_a_lucky_run_is_not_kept_and_a_real_gain_is():
    assert not attempt(NOISY, [1000] + [10, 11, 9] * 9, [9, 10, 11])[0].keep
    assert attempt(NOISY, [14, 15, 13], [9, 10, 11])[0].keep


def test_one_freak_run_of_the_incumbent_makes_no_gain():
    assert not attempt(NOISY, [14] + [10] * 30, [-50] + [10] * 30)[0].keep


def test_a_winner_is_scored_by_runs_that_did_not_select_it():
    judgement, _ = attempt(NOISY, [31, 31, 31, 31, 29, 30, 28], [10])
    assert (judgement.keep, judgement.metric, judgement.belief.mean) == (True, 29, 29)


def test_a_machine_that_became_faster_makes_no_gain():
    judgement, _ = attempt(NOISY, [30, 31, 29], [31, 29, 30])
    assert not judgement.keep
    assert judgement.belief.mean == pytest.approx(30, abs=1)


def test_a_machine_that_became_slower_does_not_go_on_hiding_gains():
    first, _ = attempt(NOISY, [-10], [-10])
    assert attempt(first.belief, [-4, -5, -3], [-10, -11, -9])[0].keep


def test_noise_that_shrinks_with_the_metric_is_learnt():
    faster, _ = attempt(start([-100, -105, -95]), [-1, -1.05, -0.95], [-100, -105, -95])
    assert faster.keep
    assert attempt(faster.belief, [-0.7, -0.73, -0.67], [-1, -1.05, -0.95])[0].keep


def test_a_wild_loser_does_not_spoil_what_is_known():
    judgement, _ = attempt(NOISY, [1e200, -1e200], [9, 10, 11])
    assert not judgement.keep
    assert judgement.belief.spread < 2


def test_a_gain_must_exceed_min_gain():
    judgement, _ = attempt(EXACT, [1.1], min_gain=0.1)
    assert not judgement.keep
    assert "min_gain" in judgement.reason
    assert attempt(EXACT, [1.11], min_gain=0.1)[0].keep
    assert not attempt(NOISY, [22, 19, 20, 19], [9, 10, 11], min_gain=10)[0].keep
    assert attempt(NOISY, [25, 24, 26], [9, 10, 11], min_gain=10)[0].keep


def test_one_repeat_turns_noise_handling_off():
    judgement, runs = attempt(NOISY, [10.01], repeats=1)
    assert (judgement.keep, runs) == (True, {"candidate": 1})


@pytest.mark.parametrize(
    ("belief", "candidate", "keep", "expected_runs"),
    [
        (NOISY, [8, 9], False, (4, 0)),
        (NOISY, [10, 10.5], False, (4, 0)),
        (NOISY, [15, 16], True, (4 + 4 + 4, 4)),  # the screen, fresh pairs, and the winner's score
        (EXACT, [2], True, (4, 0)),
    ],
)
def test_fixed_repeats_screen_each_commit_and_noise_still_needs_fresh_runs(belief, candidate, keep, expected_runs):
    judgement, runs = attempt(belief, candidate, [9, 11], repeats=4)
    assert (judgement.keep, runs["candidate"], runs["incumbent"]) == (keep, *expected_runs)
