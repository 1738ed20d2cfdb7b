"""A worker's attempts: retries, interruptions, checks and money."""

import pytest

from fleet.views.approval import briefing
from tests.support.fake_host import FAILS, Ends


def worker(id="a", **keys):
    return {"id": id, "task": f"Do {id}.", **keys}


def in_turn(*endings):
    """Each job ends as the next of these says."""
    rest = iter(endings)
    return lambda job: next(rest)


def test_a_retry_is_told_why_the_last_attempt_failed(fake):
    assert fake.plan(in_turn(FAILS, "fine"), worker(retries=1)).run().status == "completed"
    first, second = fake.host.jobs
    assert "no luck" in second.prompt and "no luck" not in first.prompt
    assert fake.layout.result("a").read_text() == "fine"


def test_a_worker_fails_once_its_retries_are_used(fake):
    assert fake.plan(lambda job: FAILS, worker(retries=2)).run().stop_reason == "workers_failed"
    assert [job.key for job in fake.host.jobs] == ["work/a/1", "work/a/2", "work/a/3"]


def test_the_next_run_gives_a_failed_worker_its_retries_again(fake):
    fake.plan(lambda job: FAILS, worker(retries=1)).run()
    fake.run()
    assert len(fake.host.jobs) == 4


def test_an_interrupted_attempt_goes_on_with_what_is_left_of_its_cap(fake):
    lost = Ends("cut off", "lost", cost=0.25, session="s")
    assert fake.plan(in_turn(lost, "fine"), worker(retries=0, max_budget_usd=1)).run().status == "completed"
    assert [(job.cap, job.resumes) for job in fake.host.jobs] == [(1, False), (0.75, True)]


def test_an_interrupted_attempt_that_has_spent_its_cap_has_failed(fake):
    fake.plan(in_turn(Ends("cut off", "lost", cost=1)), worker(retries=3, max_budget_usd=1)).run()
    assert fake.status.workers[0].reason == "cut off, and it has spent its cap of $1.00"


def test_a_runner_that_keeps_dying_pauses_the_fleet(fake):
    stop = fake.plan(lambda job: Ends("gone", "lost"), worker()).run()
    assert (stop.status, stop.by_fault, len(fake.host.jobs)) == ("paused", True, 10)


def test_a_failed_check_fails_the_attempt_and_its_output_reaches_the_retry(fake):
    fake.plan(in_turn("one", Ends("3 tests fail", "failed"), "two", "ok"), worker(check="test", retries=1)).run()
    assert [job.command for job in fake.host.jobs] == ["", "test", "", "test"]
    assert "What the check printed" in fake.host.jobs[2].prompt and fake.statuses == {"a": "DONE"}


def test_a_changed_check_runs_again_without_its_worker(fake):
    for check in ("old", "old", "new"):
        fake.plan(lambda job: None, worker(check=check)).run()
    assert [job.command for job in fake.host.jobs] == ["", "old", "new"]


def test_a_changed_prompt_reruns_dependents_only_if_the_result_changes(fake):
    for task, message in (("x", "same"), ("y", "same"), ("z", "other")):
        fake.plan(lambda job, said=message: said, worker(task=task), worker("b", depends_on=["a"])).run()
    assert [job.title for job in fake.host.jobs] == ["a", "b", "a", "a", "b"]


def test_a_failure_skips_dependents_and_no_others(fake):
    workers = worker(retries=0), worker("b", depends_on=["a"]), worker("c")
    fake.plan(lambda job: FAILS if job.title == "a" else None, *workers).run()
    assert fake.statuses == {"a": "FAILED", "b": "SKIPPED", "c": "DONE"}


def test_the_last_worker_gets_what_is_left_of_the_budget_and_then_none_starts(fake):
    workers = [worker(id, max_budget_usd=1) for id in "abc"]
    config = {"max_budget_fleet": 1.5, "max_concurrent": 1}
    assert fake.plan(lambda job: Ends(cost=job.cap), *workers, config=config).run().stop_reason == "budget"
    assert [job.cap for job in fake.host.jobs] == [1, 0.5] and fake.state.spent == 1.5


@pytest.mark.parametrize(("cause", "status"), [("login", "failed"), ("expired", "paused")])
def test_a_bad_login_is_tried_once_for_all_its_workers(fake, cause, status):
    workers = worker(retries=3), worker("b")
    assert fake.plan(lambda job: Ends("no", cause), *workers, config={"max_concurrent": 1}).run().status == status
    assert len(fake.host.jobs) == 1


def test_an_approval_shows_every_grant_that_the_worker_would_hold(fake):
    fake.plan(in_turn(), worker(needs_approval=True, allow_ports=[5432], image="node:22")).run()
    assert "│ allow_ports 5432\n│ image node:22\n" in briefing(fake.layout, fake.state, "a").plain
