"""What the summary, `merge` and `resume` say is true when they say it."""

import pytest

from tests.support.fakes import emit, fake_claude
from tests.support.fleets import scripted
from tests.support.git import commit, git, make_repository
from tests.support.loops import prompt_of, research, review_loop

RESULT = "fleet/crew/result"


@pytest.fixture
def top(tmp_path):
    return make_repository(tmp_path / "repo", {"a": "a\n"})


def editing(fleet, top, script="true", check=None, **config):
    worker = scripted("w", f"echo more >> a; {script}", target_files=["a"], check=check)
    return fleet.plan(worker, repo=str(top), signals=True, config={"gate": "true", **config})


def everything_said(fleet):
    return [fleet(*command).text for command in (["status"], ["merge"], ["report"])]


@pytest.mark.parametrize(
    "check, before, after",
    [
        ('test "$MODE" = lax', {"env": {"MODE": "lax"}}, {"env": {"MODE": "strict"}}),
        ('test -n "$MODE"', {"env": {"MODE": "lax"}}, {}),
        ("test -e ~/lax", {"setup": "touch ~/lax"}, {"setup": "touch ~/strict"}),
    ],
)
def test_a_check_runs_again_when_what_it_runs_with_has_changed(fleet, top, check, before, after):
    editing(fleet, top, check=check, **before).run()
    assert "checks of w have changed" in editing(fleet, top, check=check, **after)("merge").text
    assert "its check failed" in fleet.run(code=1).text
    assert fleet.workers()["w"]["attempts"] == 1


def test_a_base_that_gains_a_commit_during_the_run_is_named_until_the_result_is_merged(fleet, top):
    editing(fleet, top, fleet.hold("busy")).launch()
    fleet.await_signal("busy")
    commit(top, {"b": "b\n"})
    fleet.release("busy")
    for text in (fleet("wait").text, *everything_said(fleet)):
        assert "main has moved on by 1 commit" in text and "combination is untested" in text
        assert "Take the result" not in text
    git(top, "merge", "--quiet", "--no-edit", RESULT)
    text = fleet("status").text
    assert "has the result already" in text and "moved on" not in text


def test_the_bases_branch_is_watched_when_another_is_checked_out_and_before_anything_is_merged(fleet, top):
    fleet.plan(scripted("w", "echo more >> a"), type="dag", repo=str(top)).run()
    commit(top, {"b": "b\n"})
    git(top, "switch", "--quiet", "--create", "older", "HEAD^")
    assert "main has moved on" in fleet("merge").text and "main has moved on" in fleet("merge", "--apply").text


def test_a_base_that_was_rewound_is_named(fleet, top):
    commit(top, {"secret": "x"})
    editing(fleet, top).run()
    git(top, "reset", "--quiet", "--hard", "HEAD^")
    text = fleet("status").text
    assert "main no longer holds the commit" in text and "Take the result" not in text


def test_a_result_is_not_recommended_under_a_plan_that_has_changed_since(fleet, top):
    editing(fleet, top).run()
    assert "Take the result" in editing(fleet, top, max_budget_fleet=9)("status").text
    for text in everything_said(editing(fleet, top, gate="false")):
        assert "Take the result" not in text and "passes the gate" not in text


def test_applying_a_merge_runs_the_checks_that_have_changed(fleet, top):
    editing(fleet, top, check='test -n "$MODE"', env={"MODE": "lax"}).run()
    text = editing(fleet, top, check='test -n "$MODE"')("merge", "--apply", code=1).text
    assert "its check failed" in text and git(top, "rev-parse", RESULT) == git(top, "rev-parse", "main")


def test_a_hook_is_not_given_a_result_branch_that_fleet_could_not_move(fleet, top):
    def loop(rounds):
        hook = f'git -C {top} log -1 --format=%s "$FLEET_RESULT_BRANCH" > {fleet.signals}/shipped'
        keys = {"repo": str(top), "on_complete_hook": hook, "stop_when": {"max_iterations": rounds}}
        return review_loop(fleet, ["echo $n > a"], ["echo verdict: iterate", "echo verdict: lgtm"], **keys)

    loop(1).run(code=1)
    git(top, "switch", "--quiet", RESULT)
    loop(2).run()
    assert fleet.signalled("shipped") == ["Round 2: lgtm"]


def test_a_result_branch_that_the_user_moved_or_deleted_is_not_recommended(fleet, top):
    assert "passes the gate.\nTake the result" in editing(fleet, top).run().text
    result = git(top, "rev-parse", RESULT)
    git(top, "branch", "--force", RESULT, "main")
    for text in everything_said(fleet):
        assert "was moved" in text and result[:12] in text and "Take the" not in text and "passes the gate" not in text
    git(top, "branch", "-D", RESULT)
    assert "has been deleted" in fleet("status").text


def test_a_best_that_fails_a_tightened_check_is_not_recommended(fleet):
    def loop(check):
        return research(fleet, ["echo 5 > score"], problem={"check_command": check, "mutable_files": ["score"]})

    assert "Take the result" in loop("true").run().text
    text = loop("! grep 5 score").run(code=1).text
    assert "check_command failed" in text and "Do not merge" in text and "Take the result" not in text


def test_work_that_no_reviewer_approved_is_not_recommended(fleet, top):
    review_loop(fleet, ["echo b > a"], ["echo verdict: iterate"], repo=str(top), stop_when={"max_iterations": 1})
    text = fleet.run(code=1).text
    assert "is not approved" in text and "Take the result" not in text


def test_a_cost_without_a_price_is_given_no_bound(fleet):
    usage = {"input_tokens": 30_000_000, "output_tokens": 1}
    said = emit(type="assistant", message={"id": "m", "model": "in-house-1", "content": [], "usage": usage})
    fake_claude(fleet, f"{said}; exit 1")
    summary = fleet.plan({"id": "a", "task": "Work.", "model": "in-house-1"}).run(code=1).stdout
    for text in (summary, fleet("status").stdout, fleet("report").stdout):
        assert "unknown" in text and "at most" not in text and "≤" not in text


def test_a_note_for_a_finished_graph_is_not_kept(fleet):
    fleet.plan(scripted("a", "cat")).run()
    text = fleet("resume", "--note", "LATE NOTE").text
    assert "Nothing will run" in text and "not kept" in text and "Resumed" not in text
    fleet.plan(scripted("a", "cat"), scripted("b", "cat")).run()
    assert "LATE NOTE" not in fleet.result("b")


def test_a_note_for_a_loop_that_has_ended_is_not_kept_but_one_that_lets_it_go_on_is(fleet):
    def loop(rounds):
        return review_loop(fleet, ["date +%N > made"], ["echo verdict: iterate"], stop_when={"max_iterations": rounds})

    loop(1).run(code=1)
    text = fleet("resume", "--note", "LATE NOTE").text
    assert "Nothing will run" in text and "not kept" in text
    assert loop(2)("resume", "--note", "TIMELY NOTE").stdout == "Resumed.\n"
    fleet("wait", code=1)
    assert "TIMELY NOTE" in prompt_of(fleet, "builder", 2) and "LATE NOTE" not in prompt_of(fleet, "builder", 2)
