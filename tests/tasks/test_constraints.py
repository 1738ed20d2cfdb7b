"""`metric` and `constraints`: their statistics, and a loop that has them."""

import asyncio
import itertools
import json
import shutil

import pytest

from benchmarks.noise import PLANS, SCENARIOS, meets_limit_targets, simulate_limits
from fleet.spec.plan import Constraint
from fleet.tasks.search.constraints import Limits
from fleet.tasks.search.runs import Measurement, Runs
from tests.tasks.searches import agents, outcomes, plan_search

SHARE, ABSOLUTE = Constraint("rss", True, 110, True), Constraint("rss", True, 110)
NOISY = [99, 101, 100, 100]


def runs_of(values):
    async def run(number):
        return Measurement(0, {"rss": values[(number - 1) % len(values)]})

    return Runs(run, 1)


def verdict(constraint, baseline, candidate, baseline_now=None, repeats=None):
    """How the constraint is broken, and how often the candidate and the baseline ran for that."""

    async def judge():
        limits = await Limits.measure([constraint], repeats, runs_of(baseline))
        ours, theirs = runs_of(candidate), runs_of(baseline_now or baseline)
        return await limits.broken(ours, theirs), len(ours.scores), len(theirs.scores)

    return asyncio.run(judge())


@pytest.mark.parametrize("name", ["normal", "skewed", "spiky", "coarse", "slowing"])
def test_the_targets_hold(name):
    figures = [asyncio.run(simulate_limits(SCENARIOS[name], plan, loops=3)) for plan in PLANS]
    assert meets_limit_targets({key: sum(each[key] for each in figures) / len(figures) for key in figures[0]})
    assert min(each["within kept"] for each in figures) > 0.9


def test_a_metric_without_noise_is_held_to_its_limit_exactly():
    assert verdict(SHARE, [100], [110]) == (None, 2, 0)
    assert verdict(SHARE, [100], [110.01]) == (
        "rss is 110.01, and must be at most 110 (110% of the baseline's 100)",
        2,
        0,
    )
    assert verdict(ABSOLUTE, NOISY, [110.01, 1], repeats=1) == ("rss is 110.01, and must be at most 110", 1, 0)


def test_a_noisy_percentage_follows_a_machine_that_has_changed_speed():
    assert verdict(SHARE, NOISY, [149, 151], baseline_now=[149, 151])[0] is None
    assert "the baseline's 50" in verdict(SHARE, NOISY, NOISY, baseline_now=[49, 51])[0]


@pytest.mark.parametrize("baseline", [[100], NOISY])
def test_a_candidate_cannot_buy_room_by_being_erratic(baseline):
    assert verdict(ABSOLUTE, baseline, [900, 109, 109, 109, 109, 109, 109, 109])[0]


@pytest.mark.parametrize("is_max", [True, False])
def test_a_candidate_that_fails_every_other_run_breaks_a_limit_that_the_baseline_always_meets(is_max):
    good, bad = (0, 1) if is_max else (1, 0)
    assert "rss is 0.5" in verdict(Constraint("rss", is_max, good), [good], [bad, good])[0]
    assert verdict(Constraint("rss", is_max, 0.5), [good], [bad, good])[0] is None


def printed(speed, rss=10, **others):
    return json.dumps({"speed": speed, "rss": rss, **others})


def limited(fake, *attempts, rss=None, problem=(), **keys):
    problem = {"metric": "speed", **({"constraints": {"rss": rss}} if rss else {}), **dict(problem)}
    return plan_search(fake, *attempts, first=printed(1, f1=0.5), problem=problem, **keys)


def test_a_broken_constraint_is_a_discard_that_names_it_and_every_metric_is_on_record_in_git(fake):
    attempts = printed(9, 214), printed(0, 214), '{"speed": 9}', printed(2, 10.5, new=3), printed(3, 11)
    limited(fake, *attempts[:4], rss={"max": "105%"}).run()
    rows = fake.status.iterations
    assert outcomes(fake) == ["baseline", "discard", "discard", "crash", "keep"]
    broke = "breaks a constraint: rss is 214, and must be at most 10.5 (105% of the baseline's 10)"
    assert [row.reason for row in rows[1:3]] == [f"it {broke}", f"worse by 1; it also {broke}"]
    assert "the eval printed no rss, but only speed" in rows[3].reason
    assert [row.metrics for row in rows] == [
        json.loads(each) for each in (printed(1, f1=0.5), *attempts[:2], "{}", attempts[3])
    ]

    shutil.rmtree(fake.layout.private)
    limited(fake, *attempts, rss={"max": "105%"}).run()
    assert [row.metrics for row in fake.status.iterations[:5]] == [row.metrics for row in rows]
    assert "the baseline's 10)" in fake.status.iterations[5].reason and len(fake.started("eval")) == 6


def test_a_plan_with_a_pattern_records_the_other_metrics_and_runs_as_often_as_ever(fake):
    problem = {"metric_regex": "^METRIC speed=(.+)", "eval_repeats": "auto"}
    plan_search(fake, "METRIC speed=0\nMETRIC rss=?", first="METRIC speed=1\nMETRIC rss=5", problem=problem).run()
    assert [row.metrics for row in fake.status.iterations] == [{"speed": 1, "rss": 5}, {"speed": 0}]
    assert outcomes(fake) == ["baseline", "discard"] and len(fake.started("eval")) == 3 + 1


def test_a_baseline_that_breaks_a_limit_spends_nothing_and_a_percentage_may_ask_for_a_change(fake):
    stop = limited(fake, printed(2), rss={"max": 9}).run()
    assert stop.stop_reason == "baseline_failed" and "reset" not in stop.reason
    assert "the baseline breaks a constraint: rss is 10, and must be at most 9. Loosen it" in stop.reason
    stop = limited(fake, printed(2), problem={"constraints": {"RSS": {"max": 9}}}).run()
    assert "no RSS, but only speed, rss, f1. Correct the name in fleet.json" in stop.reason and not agents(fake)

    limited(fake, printed(2), printed(2, 9), rss={"max": "90%"}).run()
    assert outcomes(fake) == ["baseline", "discard", "keep"]
    assert "The baseline itself misses a constraint" in fake.state.notices[0]


def test_a_best_that_breaks_a_new_constraint_stops_the_loop_until_it_is_loosened_or_rewound(fake):
    attempts = printed(2, 11), printed(3, 50), printed(4, 30), printed(5, 30)
    limited(fake, *attempts[:2]).run()
    stop = limited(fake, *attempts[:3], rss={"max": "120%"}).run()
    assert stop.stop_reason == "baseline_failed" and len(agents(fake)) == 2
    assert "(attempt 2, " in stop.reason and f"`fleet rewind {fake.root} 1`" in stop.reason
    fake.rewind(1)
    fake.run()
    limited(fake, *attempts).run()
    assert outcomes(fake) == ["baseline", "keep", "reverted", "discard", "keep"]
    assert limited(fake, *attempts, rss={"max": "120%"}).run().stop_reason == "baseline_failed"
    assert limited(fake, *attempts, rss={"max": "300%"}).run().stop_reason == "max_iterations"


def test_a_changed_eval_measures_the_baseline_again_for_a_percentage(fake):
    def in_kilobytes(job):
        found = json.loads((job.cwd / "score").read_text())
        return printed(found["speed"], found["rss"] * 1000)

    attempts, rss = (printed(2, 11), printed(3, 12), printed(4, 13)), {"max": "120%"}
    limited(fake, attempts[0], rss=rss).run()
    limited(fake, *attempts, rss=rss, problem={"eval_command": "other"}, evaluate=in_kilobytes).run()
    assert outcomes(fake) == ["baseline", "keep", "keep", "discard"]
    assert "at most 12000 " in fake.status.iterations[3].reason


def test_an_absolute_limit_may_be_on_a_metric_that_the_baseline_did_not_print(fake):
    attempts = printed(2, size=5), printed(3, size=6)
    limited(fake, attempts[0]).run()
    limited(fake, *attempts, problem={"constraints": {"size": {"max": 5}}}).run()
    assert outcomes(fake) == ["baseline", "keep", "discard"]


def test_a_noisy_constraint_pays_for_no_eval_twice_however_often_the_loop_crashes(make_fake):
    def evals(name, crashes):
        fake, jitter = make_fake(f"{name}/crew"), itertools.cycle([0, 0.1, -0.1])

        def measure(job):
            found = json.loads((job.cwd / "score").read_text())
            return printed(found["speed"], found["rss"] + next(jitter))

        limited(fake, printed(2, 30), rss={"max": "150%"}, problem={"eval_repeats": "auto"}, evaluate=measure)
        assert any(fake.run(crash_at) for crash_at in crashes)
        return [job.key.split("/")[2].partition("-")[0] for job in fake.started("eval")], fake.status.iterations[
            1
        ].reason

    undisturbed = evals("calm", [None])
    assert undisturbed[0][8:] == ["_candidate"] * 2 + ["_baseline"] * 2
    assert evals("crashing", itertools.islice(itertools.cycle([3, 4, 5, 6]), 200)) == undisturbed
