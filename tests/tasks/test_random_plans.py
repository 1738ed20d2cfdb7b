"""Properties of random plans that nest every way of growing and choosing. A test's id is its seed."""

import itertools
import random
import re
from collections import Counter

import pytest

from fleet.engine.events import Picked, Relaunched
from fleet.engine.state import UNFINISHED
from fleet.lifecycle.load import load_plan
from fleet.lifecycle.steering import to_relaunch
from fleet.spec.cost import worst_case_cost
from fleet.spec.growth import grown
from fleet.tasks.fingerprints import out_of_date
from tests.support.fake_host import FAILS, Ends
from tests.support.git import git, write
from tests.tasks.random_plans import RESULT, Play

seeds = pytest.mark.parametrize("seed", [0, 2, 4, 5, 6, 7, 10])


@pytest.fixture
def play(make_fake, seed):
    return lambda name="one", **keys: Play(make_fake(f"{name}/crew"), seed, **keys)


def plan_of(fake):
    return load_plan(fake.layout, fake.state)


def crashes(dice):
    return [dice.randrange(dice.choice([4, 15, 40])) for _ in range(8)]


def outcome(played):
    fake, rows = played.fake, played.fake.rows
    return {
        "stop": fake.state.stop[:2],
        "rows": {id: (row.status, row.winner, row.revisions, row.cost) for id, row in rows.items()},
        "jobs": Counter((job.title, job.command) for job in fake.host.jobs),
        "tree": played.repo and git(played.repo, "rev-parse", "-q", "--verify", f"{RESULT}^{{tree}}", check=False),
    }


def assert_at_rest(fake):
    assert {id: status for id, status in fake.statuses.items() if status in UNFINISHED} == {}
    assert sum(row.cost for row in fake.rows.values()) == pytest.approx(fake.status.total_cost, abs=1e-3)


def assert_a_second_run_is_free(played):
    fake = played.fake
    if fake.state.stop.status == "completed" and not any(each.forgiven for each in fake.state.workers.values()):
        before = outcome(played)
        assert out_of_date(plan_of(fake), fake.state) == {}
        fake.run()
        assert outcome(played) == before


@seeds
def test_crashes_change_nothing_and_a_second_run_is_free(play, seed):
    calm, shaken = play("calm"), play("shaken")
    calm.to_the_end()
    assert_at_rest(calm.fake)
    shaken.to_the_end(crashes=crashes(random.Random(seed)))
    assert outcome(shaken) == outcome(calm)
    assert_a_second_run_is_free(shaken)


def change(played, dice):
    """Change something as a user might. Returns the events of the command that goes on."""
    fake, entry = played.fake, dice.choice(played.plan["workers"])
    state, plan = fake.state, grown(plan_of(fake), fake.state.items)
    losers = [
        Picked(id, each.id)
        for id, choice in sorted(state.choices.items())
        for each in choice.entrants
        if state.worker(id).status == state.worker(each.id).status == "DONE" and each.id != choice.winner
    ]
    match dice.choice(["relaunch", "relaunch", "checklist", "prompt", "input", "reviewer", "check"] + ["pick"] * 3):
        case "pick" if losers:
            return [dice.choice(losers)]
        case "checklist" if "TODO.md" in str(played.plan):
            lines = dice.sample(["- [ ] one", f"- [{dice.choice(' x')}] two", "- [ ] new", "- [ ] one more"], 3)
            write(fake.root, {"TODO.md": "\n".join(lines)})
        case "prompt":
            entry["task"] += " Again."
        case "input":
            played.plan["inputs"]["goal"]["default"] += " more"
        case "reviewer" if reviews := entry.get("review") or played.plan.get("final_review"):
            reviews[0] += " Sure?"
        case _:
            return [Relaunched(to_relaunch(plan, dice.choice(sorted(each.id for each in plan.rows))))]
    played.write_plan()
    return []


@seeds
def test_what_a_change_makes_a_run_pay_for_again_is_announced(play, seed, capsys):
    played, dice = play(trouble=0.05), random.Random(seed)
    fake = played.fake
    played.to_the_end()
    for _ in range(3):
        before, paid, events = fake.state, len(fake.host.jobs), change(played, dice)
        capsys.readouterr()
        fake.steer(*events, crash_at=0) if events else fake.run(crash_at=0)
        announced = set(re.findall(r"(?m)^  (\S+): ", capsys.readouterr().err))
        announced |= {id for event in events for id in (event.ids if isinstance(event, Relaunched) else [event.id])}
        played.to_the_end(crashes=crashes(dice)[:2])
        for id in {job.title for job in fake.host.jobs[paid:] if not job.command} & before.roster.keys():
            row = before.roster[id]
            owner = row.parent if row.parent and row.role != "worker" else id
            is_final = not row.parent and row.role != "worker"
            if before.worker(owner).status == "DONE" and not (is_final and before.stop.status != "completed"):
                assert announced & {id, owner}, (id, events)
        assert_at_rest(fake)
        assert_a_second_run_is_free(played)


@seeds
def test_a_run_never_spends_more_than_the_worst_case(play, seed):
    dice = random.Random(seed)
    played = play(trouble=dice.choice([0, 0.15, 0.3]), wasteful=True)
    if dice.random() < 0.4:
        played.plan["config"]["max_budget_fleet"] = dice.randint(2, 12)
        played.write_plan()
    most = worst_case_cost(plan_of(played.fake))
    played.to_the_end(crashes=crashes(dice)[:2])
    assert played.fake.state.spent <= most + 1e-6
    assert_at_rest(played.fake)


@pytest.mark.parametrize(
    ("keys", "top", "most"),
    [
        ({"check": "fails", "retries": 1, "revisions": 2}, {}, 6),
        ({"review": "Right?", "retries": 1, "revisions": 1}, {}, 12),
        ({"candidates": 3}, {}, 5),
        ({"candidates": 2, "for_each": {"from": "list", "max": 2}}, {}, 8),
        ({}, {"final_review": "Whole?"}, 9),
        ({"review": "Right?"}, {"config": {"max_budget_usd": 1, "max_budget_fleet": 4.5}}, 4.5),
    ],
)
def test_the_most_wasteful_agents_reach_the_worst_case_of_a_simple_plan(fake, repo, keys, top, most):
    def act(job):
        if job.command:
            return FAILS if job.command == "fails" else "a\nb\nc"
        if "FLEET_DIFF" in job.env or "FLEET_CANDIDATES" in job.env:
            decision = "verdict: iterate" if "FLEET_DIFF" in job.env else "winner: A"
            return Ends(decision if "/_again/" in job.key else "Hard to say.", cost=job.cap)
        write(job.cwd, {"file": job.key})
        return Ends(cost=job.cap)

    source = {"id": "list", "type": "read-only", "provider": "command", "command": "list"}
    fake.plan(act, source, {"id": "a", "task": "Do it.", "target_files": ["file"], **keys}, repo=str(repo), **top).run()
    assert fake.state.spent == worst_case_cost(plan_of(fake)) == most


@seeds
def test_after_a_kill_at_any_point_only_good_work_is_merged(play, seed):
    played, dice = play(), random.Random(seed)
    fake, events = played.fake, []
    if dice.random() < 0.5:
        played.to_the_end()
        events = change(played, dice)
    entries, last = itertools.count(), dice.randrange(40)
    if dice.random() < 0.5:
        fake.steer(*events, crash_at=last)
    else:
        fake.kill_when(lambda event: next(entries) >= last)
        fake.steer(*events)
    fake.kill_when(lambda event: False)
    fake.kill()
    if played.repo:
        fake.merge()
        played.assert_only_good_work_has_landed()
    played.to_the_end()
    assert_at_rest(fake)


@seeds
def test_a_fleet_comes_to_rest_whichever_worker_is_killed(play, seed):
    dice, probe, played = random.Random(seed), play("probe"), play()
    probe.to_the_end()
    victim, entries, last = dice.choice(sorted(probe.fake.rows)), itertools.count(), dice.randrange(30)
    played.fake.kill_when(lambda event: next(entries) >= last, victim)
    played.to_the_end()
    assert_at_rest(played.fake)
