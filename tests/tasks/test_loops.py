"""The review loop and the search."""

import pytest

from tests.support.fake_host import FAILS
from tests.support.git import files_of, write

TEAM = {"id": "builder", "type": "write", "task": "Build."}, {"id": "reviewer", "type": "reviewer", "task": "Judge."}


def outcomes(fake):
    return [row.outcome for row in fake.status.iterations]


def three_rounds(job):
    """The gate fails the first, and the reviewer the second."""
    n = job.env["FLEET_ITERATION"]
    if job.title == "builder":
        return write(job.cwd, {"work": n})
    if job.title == "gate":
        return FAILS if n == "1" else "42 passed"
    return "verdict: lgtm" if n == "3" else "Name it better.\n\nverdict: iterate"


@pytest.mark.parametrize("in_worktrees", [True, False])
def test_each_round_is_gated_then_reviewed_and_the_next_hears_why(fake, repo, in_worktrees):
    keys = {"repo": str(repo)} if in_worktrees else {}
    stop = fake.plan(three_rounds, *TEAM, type="iterative", config={"gate": "test"}, **keys).run()
    assert stop.stop_reason == "approved" and outcomes(fake) == ["gate_failed", "iterate", "lgtm"]
    _, second, third = fake.started("builder")
    assert "the gate failed: no luck" in second.prompt and "Name it better." in third.prompt
    assert "42 passed" in fake.started("reviewer")[0].prompt


def test_a_reviewer_without_a_verdict_is_asked_once_more_and_then_a_person_is(fake):
    stop = fake.plan(lambda job: "Hm.", *TEAM, type="iterative").run()
    assert (stop.status, outcomes(fake), len(fake.started("reviewer"))) == ("paused", ["invalid"], 2)


def scores(*values):
    def act(job):
        if job.title == "eval":
            return (job.cwd / "score").read_text()
        return write(job.cwd, {"score": str(values[int(job.env["FLEET_ITERATION"]) - 1])})

    return act


def search_plan(fake, *values):
    write(fake.root, {"program.md": "Raise the score.\n", "score": "1"})
    problem = {"eval_command": "measure", "metric_direction": "maximize", "eval_repeats": 1}
    keys = {"search": {"enabled": False}, "stop_when": {"max_iterations": len(values)}}
    return fake.plan(scores(*values), problem=problem, **keys)


def test_a_search_keeps_gains_alone(fake):
    assert search_plan(fake, 3, 2, "nonsense", 4).run().stop_reason == "max_iterations"
    assert outcomes(fake) == ["baseline", "keep", "discard", "crash", "keep"]
    assert files_of(fake.root, "fleet/crew/result")["score"] == "4"
