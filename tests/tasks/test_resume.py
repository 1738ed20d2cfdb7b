"""Wherever the supervisor dies, the next one reaches the same end and runs no job twice."""

import itertools
import random
from collections import Counter

import pytest

from tests.support.fake_host import FAILS, Ends
from tests.support.git import make_repository
from tests.tasks.test_land import adds_its_file, editor
from tests.tasks.test_loops import TEAM, search_plan, three_rounds


def end_of(fake):
    status = fake.status
    jobs = Counter((job.title, job.command) for job in fake.host.jobs)
    return status.stop_reason, fake.statuses, [row.outcome for row in status.iterations], status.total_cost, jobs


def run_with_crashes(fake, gaps):
    """Each supervisor gets so many journal entries done."""
    crashes = sum(1 for _ in itertools.takewhile(lambda gap: not fake.run(crash_at=gap), gaps))
    assert crashes and fake.state.stop


def random_graph(fake, seed):
    """Some workers need a retry, and some fail for good."""
    chance = random.Random(seed)
    failures = {f"w{n}": chance.choice([0, 0, 1, 2]) for n in range(6)}
    workers = [
        {
            "id": id,
            "task": "x",
            "retries": 1,
            "depends_on": chance.sample(list(failures)[:n], chance.randint(0, n) // 2),
        }
        for n, id in enumerate(failures)
    ]

    def act(job):
        return FAILS._replace(cost=0.125) if len(fake.started(job.title)) <= failures[job.title] else Ends(cost=0.25)

    return fake.plan(act, *workers)


@pytest.mark.parametrize("seed", range(10))
def test_a_random_graph_ends_the_same_after_crashes(make_fake, seed):
    calm, troubled = random_graph(make_fake("calm"), seed), random_graph(make_fake("troubled"), seed)
    calm.run()
    chance = random.Random(seed)
    run_with_crashes(troubled, (chance.randint(1, 6) for _ in range(200)))
    assert end_of(troubled) == end_of(calm)


def landing(fake):
    repo = make_repository(fake.root.with_suffix(".repo"))
    return fake.plan(adds_its_file, editor("a"), editor("broken"), repo=str(repo), config={"gate": "test"})


def review_loop(fake):
    return fake.plan(three_rounds, *TEAM, type="iterative", config={"gate": "test"})


def search(fake):
    return search_plan(fake, 3, 2)


@pytest.mark.parametrize("plan", [landing, review_loop, search])
def test_work_in_git_ends_the_same_after_crashes(make_fake, plan):
    calm, troubled = plan(make_fake("calm")), plan(make_fake("troubled"))
    calm.run()
    run_with_crashes(troubled, itertools.islice(itertools.cycle([5, 7, 6]), 60))
    assert end_of(troubled) == end_of(calm)
