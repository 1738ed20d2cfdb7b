"""`fleet tell`, a cap that is raised, and a check that gets one more go."""

import itertools

import pytest

from fleet.base.errors import FleetError
from fleet.engine.events import Picked
from tests.support.command_line import call
from tests.support.fake_host import FAILS, Ends
from tests.support.git import files_of, write
from tests.tasks.test_best_of import LAST, contest
from tests.tasks.test_loops import TEAM, outcomes
from tests.tasks.test_reviews import attempts, built

RESULT = "fleet/crew/result"


def test_a_finished_worker_goes_on_from_its_files_and_conversation_and_is_checked_and_reviewed(fake, repo):
    built(fake, repo, check="test", review="Right?", revisions=0).run()
    assert fake.tell("a", "One more mark.").status == "completed"
    first, second = attempts(fake)
    assert (second.resumes, second.cap) == (True, 1) and "One more mark." in second.prompt
    assert "a new message" in second.prompt and "message for you" not in first.prompt
    assert fake.titles[3:] == ["a", "a", "a-review"] and files_of(repo, RESULT)["a"] == "xx"
    assert fake.run().status == "completed" and len(fake.titles) == 6 and fake.rows["a"].revisions == 0


def test_whoever_reviews_the_work_is_shown_the_message(fake, repo):
    built(fake, repo, review="Right?", final_review="API?").run()
    fake.tell("a", "TO-THE-WORKER")
    assert all("TO-THE-WORKER" in fake.started(id)[-1].prompt for id in ("a-review", "final-review"))
    fake.tell("final-fix", "TO-THE-FIXER")
    assert "TO-THE-FIXER" in fake.started("final-review")[-1].prompt


def test_finished_work_is_neither_dropped_nor_redone_when_a_follow_up_fails(fake, repo):
    act = built(fake, repo, optional=True, retries=1).host.act
    fake.run()
    fake.host.act = lambda job: FAILS._replace(session="s")
    assert fake.tell("a", "One more mark.").exit_code == 1 and len(fake.titles) == 2
    fake.host.act = act
    assert fake.run().status == "completed" and files_of(repo, RESULT)["a"] == "xx"


def test_an_edited_plan_comes_with_a_message_only_after_a_yes(fake, repo):
    built(fake, repo, provider="command", command="true").run()
    built(fake, repo, provider="command", command="false")
    said = call("tell", ".", "a", "Hm.", cwd=fake.root, code=2).err
    assert "fleet.json has changed" in said and "may start afresh" in said and not fake.state.messages


def test_a_message_that_no_prompt_held_is_named(fake):
    when = {"from": "a", "is": "yes"}
    fake.plan(
        lambda job: "no", {"id": "a", "provider": "command", "command": "x"}, {"id": "b", "task": "x", "when": when}
    )
    fake.run()
    assert fake.tell("b", "Hm.").status == "completed" and "your message to b" in fake.status.notices[0]


def test_a_loops_reviewer_that_is_told_reads_the_same_work_again(fake):
    fake.plan(
        lambda job: f"verdict: {'lgtm' if 'Accept it' in job.prompt else 'escalate'}", *TEAM, type="iterative"
    ).run()
    assert fake.tell("reviewer", "Accept it.").stop_reason == "approved" and len(fake.started("builder")) == 1


def test_a_worker_at_its_cap_that_is_told_gets_all_of_a_new_one(fake, repo):
    built(fake, repo).host.act = lambda job: Ends(cause="budget", cost=1)
    fake.run()
    built(fake, repo, max_budget_usd=1.25).tell("a", "Finish it.")
    assert attempts(fake)[1].cap == 1.25


def test_a_failed_worker_goes_on_and_hears_why_it_failed(fake, repo):
    built(fake, repo, passes_from=2, check="test").run()
    assert fake.tell("a", "Add a mark.").status == "completed" and "only 1" in attempts(fake)[1].prompt


def test_a_failure_that_was_mended_is_not_brought_up_again(fake, repo):
    built(fake, repo, passes_from=2, check="test", revisions=1).run()
    fake.tell("a", "Add a mark.")
    assert "only 1" not in attempts(fake)[2].prompt and "come back" not in attempts(fake)[2].prompt


def test_a_message_approves_nothing_and_waits_in_the_prompt(fake, repo):
    built(fake, repo, needs_approval=True).run()
    assert fake.tell("a", "Be brief.").exit_code == 3 and not fake.titles
    fake.approve("a")
    assert "Be brief." in attempts(fake)[0].prompt and "as you left them" not in attempts(fake)[0].prompt


def test_a_message_answers_a_reviewers_question(fake, repo):
    assert built(fake, repo, {"a-review": {1: "escalate"}}, review="Right?", revisions=0).run().exit_code == 3
    assert fake.tell("a", "Two marks.").status == "completed"


def test_a_reviewer_can_be_told_and_may_then_send_the_work_back(fake, repo):
    built(fake, repo, review="Right?").run()
    built(fake, repo, {"a-review": {1: "iterate"}}, review="Right?")
    assert fake.tell("a-review", "Count again.").status == "completed" and files_of(repo, RESULT)["a"] == "xx"


@pytest.mark.parametrize("id", ["fix", "fix-2"])
def test_a_message_reaches_the_winner_and_dependents_follow(fake, repo, capsys, id):
    contest(fake, repo, ["poor", "good"], LAST).run()
    assert fake.tell(id, "Again.").status == "completed" and fake.titles[4:] == ["fix-2", "last"]
    assert "last: if the result of fix changes" in capsys.readouterr().err
    with pytest.raises(FleetError, match="did not win"):
        fake.tell("fix-1", "And you.")
    fake.steer(Picked("fix", "fix-1"))
    assert files_of(repo, RESULT) == {"notes": "startpoorpoor" if id == "fix" else "startpoor"}


def test_without_a_winner_all_candidates_are_told_and_judged_again(fake, repo):
    assert contest(fake, repo, ["poor", "good"], prefers="goodgood").run().exit_code == 3
    assert fake.tell("fix", "Again.").status == "completed" and fake.rows["fix"].winner == "fix-2"


def test_a_judge_can_be_told(fake, repo):
    contest(fake, repo, ["poor", "good"]).run()
    contest(fake, repo, ["poor", "good"], prefers="poor").tell("fix-judge", "Look again.")
    assert fake.titles[3:] == ["fix-judge"] and fake.rows["fix"].winner == "fix-1"


def test_a_for_each_is_not_one_worker(fake):
    fake.plan(lambda job: None, {"id": "a", "task": "{item}", "for_each": ["x", "y"]}).run()
    with pytest.raises(FleetError, match="one of its items: a-x, a-y"):
        fake.tell("a", "Hm.")


@pytest.mark.parametrize("keys", [{}, {"final_review": "API?"}])
def test_final_fix_amends_the_result_of_any_worktree_fleet_and_reruns_nobody(fake, repo, keys):
    built(fake, repo, config={"gate": "test"}, **keys).run()
    assert ("final-fix" in fake.rows) == bool(keys)
    for marks in ("xx", "xxx"):
        assert fake.tell("final-fix", "One more mark.").status == "completed"
        assert files_of(repo, RESULT)["a"] == marks and fake.titles.count("gate") == len(marks)
    assert [job.resumes for job in fake.started("final-fix")] == [False, True] and len(attempts(fake)) == 1
    before = len(fake.titles)
    assert fake.run().status == fake.merge().status == "completed" and len(fake.titles) == before
    assert files_of(repo, RESULT)["a"] == "xxx"


def test_an_amendment_is_made_again_on_a_new_result(fake, repo, capsys):
    built(fake, repo).run()
    fake.tell("final-fix", "One more mark.")
    assert fake.tell("a", "And one from you.").status == "completed" and files_of(repo, RESULT)["a"] == "xxx"
    assert "final-fix: if the merged result changes" in capsys.readouterr().err


def test_an_amendment_that_breaks_the_gate_fails_and_stays_off_the_result(fake, repo):
    act = built(fake, repo, config={"gate": "check"}).host.act
    fake.host.act = lambda job: act(job) if job.title != "gate" or (job.cwd / "a").read_text() == "x" else FAILS
    fake.run()
    assert "not amended" in fake.tell("final-fix", "One more mark.").reason and files_of(repo, RESULT)["a"] == "x"


@pytest.mark.parametrize("in_worktrees", [True, False])
def test_an_approved_loop_gets_one_more_round_in_which_only_the_told_builder_works(fake, repo, in_worktrees):
    def act(job):
        write(job.cwd, {job.title: job.env["FLEET_ITERATION"]} if job.title != "reviewer" else {})
        return Ends("verdict: lgtm", session="s")

    keys = {"repo": str(repo)} if in_worktrees else {}
    other = TEAM[0] | {"id": "other"}
    fake.plan(act, other, *TEAM, type="iterative", stop_when={"max_iterations": 1}, **keys).run()
    assert fake.tell("builder", "Rename it.").stop_reason == "approved" and outcomes(fake) == ["lgtm", "lgtm"]
    assert fake.titles[3:] == ["builder", "reviewer"] and fake.started("builder")[1].resumes
    assert fake.run().stop_reason == "approved" and len(fake.titles) == 5


def test_a_message_survives_a_crash_at_any_point_and_is_acted_on_once(make_fake, repo):
    for n in itertools.count():
        fake = built(make_fake(f"crew{n}"), repo, check="test")
        fake.run()
        has_ended = fake.tell("a", "One more mark.", crash_at=n)
        assert fake.run().status == "completed" and len(attempts(fake)) == 2, n
        assert files_of(repo, f"fleet/crew{n}/result")["a"] == "xx"
        if has_ended:
            break


@pytest.mark.parametrize(("cap", "expected"), [(1, (False, 1, "x")), (3, (True, 2, "xx"))])
def test_a_worker_that_reached_its_cap_goes_on_once_that_is_raised(fake, repo, cap, expected):
    act = built(fake, repo).host.act
    fake.host.act = lambda job: act(job)._replace(cause="budget", cost=1.25)
    assert fake.run().exit_code == 1 and len(fake.titles) == 1
    assert built(fake, repo, max_budget_usd=cap).run().status == "completed"
    assert (attempts(fake)[1].resumes, attempts(fake)[1].cap, files_of(repo, RESULT)["a"]) == expected


@pytest.mark.parametrize(("passes_from", "paid"), [(1, 1), (9, 2)])
def test_a_worker_that_failed_only_its_check_is_checked_once_more_before_it_is_paid_for(fake, repo, passes_from, paid):
    built(fake, repo, passes_from=9, check="test").run()
    built(fake, repo, passes_from=passes_from, check="test").run()
    assert fake.host.jobs[2].command == "test" and len(attempts(fake)) == paid
