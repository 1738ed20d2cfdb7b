import asyncio
import itertools
from collections import Counter

import pytest

from benchmarks.noise import MAX_FALSE_CLAIMS, SCENARIOS, Scenario, false_claims, normal, simulate
from fleet.tasks.search.candidate import explain
from fleet.tasks.search.noise import Belief, Rules, baseline, judge
from fleet.tasks.search.score import Score

NOISY = Belief.of(Score(mean=10, runs=6, spread=1))
EXACT = Belief.of(Score(mean=1, runs=9, spread=0, exact=True))


def start(values, repeats=None, target=None):
    values = itertools.cycle(values)

    async def run():
        return next(values)

    return asyncio.run(baseline(run, Rules(repeats=repeats, target=target)))


def attempt(belief, candidate, incumbent=(), **rules):
    """The judgement and how often each side ran. Each side's values repeat."""
    values = {"candidate": itertools.cycle(candidate), "incumbent": itertools.cycle(incumbent)}
    runs = Counter()

    async def measure(side):
        runs[side] += 1
        return next(values[side])

    return asyncio.run(judge(measure, belief, Rules(**rules))), runs


def reason(belief, candidate, incumbent=(), min_gain=0):
    return explain(attempt(belief, candidate, incumbent, min_gain=min_gain)[0], belief.score.mean, min_gain, float)


@pytest.mark.parametrize("length", [10, 50])
@pytest.mark.parametrize("name", SCENARIOS)
def test_the_targets_hold(name, length):
    figures = asyncio.run(simulate(SCENARIOS[name], length, attempts=4000))
    assert figures.on_target(SCENARIOS[name]), figures


@pytest.mark.parametrize("name", ["normal", "skewed", "coarse"])
def test_loops_of_empty_edits_seldom_claim_a_gain_or_the_target(name):
    assert asyncio.run(false_claims(SCENARIOS[name], (20,), loops=2000))[0] <= MAX_FALSE_CLAIMS


def test_a_baseline_runs_longer_once_it_shows_noise():
    assert start([0.1]).score == Score(mean=0.1, runs=3, spread=0)
    assert start([1, 2, 3]).score == Score(pytest.approx(2), 6, pytest.approx(0.8**0.5))
    assert start([1, 2, 3], repeats=1).score == Score(1, 1, 0, exact=True)


@pytest.mark.parametrize("lucky", [[30, 30, 30], [30, 31, 29, 30, 31, 29]])
def test_a_baseline_reaches_the_target_only_if_further_runs_agree(lucky):
    assert start(lucky, target=25).score.reaches(25)
    score = start(lucky + [10] * 30, target=25).score
    assert score.mean < 25 and not score.reaches(25)


def test_a_score_within_the_noise_of_the_target_does_not_reach_it_and_the_runs_end():
    score = start([11, 9, 10.1], target=10).score
    assert (score.mean > 10, score.reaches(10), score.runs) == (True, False, 30)


def test_a_winner_reaches_the_target_only_if_further_runs_agree():
    lucky = [20, 20.1] * 2 + [20] + [30, 31] * 3  # the screen and the pairs, then the first of its score
    judgement, _ = attempt(NOISY, lucky + [20] * 30, [9, 10, 11.1], target=28)
    assert judgement.keep and not judgement.belief.score.reaches(28)
    assert attempt(NOISY, [30, 31], [9, 10, 11], target=28)[0].belief.score.reaches(28)


def test_a_test_that_seldom_fails_does_not_reach_the_target_by_a_streak():
    assert not start([1] * 15 + [0], target=1).score.reaches(1)
    assert not attempt(NOISY, [20] * 20 + [10], [9, 10, 11], target=20)[0].belief.score.reaches(20)


def test_the_first_candidate_with_noise_does_not_reach_the_target_in_two_runs():
    assert not attempt(EXACT, [5, 5, 5, -20], [1], target=5)[0].belief.score.reaches(5)
    judgement, runs = attempt(EXACT, [5], [1], target=5)
    assert (judgement.belief.score.reaches(5), runs["candidate"]) == (True, 10)


@pytest.mark.parametrize("place", [0, 3])
def test_a_freak_run_of_the_baseline_hides_no_gain_and_flatters_none(place):
    values = [100, 101, 99, 100.5, 99.5]
    values.insert(place, 0)
    judgement, _ = attempt(belief := start(values), [110, 111, 109], [100, 101, 99])
    assert judgement.keep
    assert (belief.score.runs, judgement.belief.drifted) == ((6, True) if place else (5, False))


def test_a_freak_run_in_a_confirmation_hides_no_later_gain():
    assert attempt(NOISY, [20, 21], [9, -190, 10, 11])[0].belief.spread < 3
    winner = attempt(NOISY, [20, 21, 19, 20, 21, 220] + [20, 21, 19] * 9, [9, 10, 11], repeats=6)[0]
    assert winner.belief.spread < 3


def test_a_keep_under_a_steady_drift_gives_the_gain_that_was_measured_in_turns():
    clock = itertools.count(30)

    async def measure(side):
        return next(clock) + 100 * (side == "candidate")

    judged = asyncio.run(judge(measure, NOISY, Rules()))
    assert explain(judged, 10, 0, float).startswith("better by 100 ± ")


def test_a_winner_that_always_has_the_top_score_reaches_it():
    assert attempt(NOISY, [20], [9, 10, 11], target=20)[0].belief.score.reaches(20)


def test_a_score_takes_in_runs_one_by_one():
    assert Score.of([1]).plus(2).plus(6) == Score(3, 3, pytest.approx(Score.of([1, 2, 6]).spread))


def test_runs_of_the_best_during_a_discard_do_not_move_its_score():
    judgement, _ = attempt(NOISY, [30, 31], [31, 30])
    assert (judgement.keep, judgement.belief.score) == (False, NOISY.score)


def test_a_streak_of_luck_that_ends_before_the_winner_is_scored_is_not_kept():
    assert not attempt(NOISY, [30, 30.1] * 2 + [30] + [10, 11, 9] * 9, [9, 10, 11])[0].keep


def test_a_keep_on_a_machine_that_has_changed_speed_is_marked():
    assert attempt(NOISY, [60, 61], [30, 31])[0].belief.drifted
    assert not attempt(NOISY, [60, 61], [10, 11])[0].belief.drifted


@pytest.mark.parametrize(
    ("belief", "candidate", "incumbent", "said"),
    [
        (NOISY, [9], [], "within the noise: 9 against 10 for the best"),
        (NOISY, [10.5], [], "within the noise: 10.5 against 10 for the best"),
        (NOISY, [2], [], "worse by 8: 2 against 10 for the best"),
        (NOISY, [20], [50], "no gain, as the eval has drifted: 20 against 50 for the best in its latest runs (its"),
        (NOISY, [20, 21], [9, 11], "better by 10.5 ± "),
        (EXACT, [0], [], "worse by 1"),
        (EXACT, [1], [], "no better"),
    ],
)
def test_a_reason_agrees_with_its_numbers(belief, candidate, incumbent, said):
    assert reason(belief, candidate, incumbent).startswith(said)


def test_a_belief_that_the_first_release_stored_is_read():
    assert Belief.from_json('{"mean":10,"runs":6,"spread":1,"dof":5,"unchecked":0}') == NOISY


def test_a_belief_survives_a_commit_trailer():
    belief = start([0.1, 1e-9, 1 / 3])
    assert Belief.from_json(belief.to_json()) == belief
    assert "\n" not in belief.to_json()


def test_a_deterministic_eval_costs_one_run_an_attempt_and_a_gain_is_repeated():
    belief, best, seen = start([0.1]), 0.1, []
    for value in (0.1, 0.0, 0.3, 0.3, 0.7, 0.5, 0.7000001):
        judgement, runs = attempt(belief, [value], [best])
        assert judgement.metric == value
        belief, best = judgement.belief, max(best, value)
        seen.append((judgement.keep, runs.total()))
    assert seen == [(False, 1), (False, 1), (True, 7), (False, 1), (True, 3), (False, 1), (True, 3)]


@pytest.mark.parametrize("repeats", [None, 2, 5])
def test_a_lucky_run_of_a_coarse_metric_whose_baseline_agreed_by_chance_is_not_kept(repeats):
    assert not attempt(start([12], repeats), [13, 13] + [12] * 9, [12], repeats=repeats)[0].keep
    assert attempt(start([12], repeats), [13], [12], repeats=repeats)[0].keep


def test_a_deterministic_eval_whose_level_has_moved_makes_no_gain():
    assert not attempt(EXACT, [5], [5])[0].keep


def test_a_candidate_that_adds_randomness_is_kept_only_for_a_true_gain():
    assert not attempt(EXACT, [3, -1, 2, 0], [1])[0].keep
    assert attempt(EXACT, [13, 11, 12], [1])[0].keep


@pytest.mark.parametrize("repeats", [2, 3])
def test_a_few_fixed_repeats_are_as_hard_to_fool_and_miss_no_more(repeats):
    scenario = Scenario(normal, repeats=repeats)
    assert asyncio.run(simulate(scenario, 50, attempts=3000)).on_target(scenario)


def test_a_lucky_run_is_not_kept_and_a_real_gain_is():
    assert not attempt(NOISY, [1000] + [10, 11, 9] * 9, [9, 10, 11])[0].keep
    assert attempt(NOISY, [14, 15, 13], [9, 10, 11])[0].keep


def test_one_freak_run_of_the_incumbent_makes_no_gain():
    assert not attempt(NOISY, [14] + [10] * 30, [-50] + [10] * 30)[0].keep


def test_a_winner_is_scored_by_runs_that_did_not_select_it():
    judgement, _ = attempt(NOISY, [31, 31.1, 31, 31, 31] + [29, 30, 28] * 2, [10])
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
    assert reason(EXACT, [1.1], min_gain=0.1) == "better by 0.1, which does not exceed min_gain (0.1)"
    assert attempt(EXACT, [1.11], [1], min_gain=0.1)[0].keep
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
        (NOISY, [25, 26], True, (4 + 4 + 6, 4)),  # the screen, fresh pairs, and the winner's score
        (EXACT, [0], False, (4, 0)),
    ],
)
def test_fixed_repeats_screen_each_commit_and_noise_still_needs_fresh_runs(belief, candidate, keep, expected_runs):
    judgement, runs = attempt(belief, candidate, [9, 11], repeats=4)
    assert (judgement.keep, runs["candidate"], runs["incumbent"]) == (keep, *expected_runs)
