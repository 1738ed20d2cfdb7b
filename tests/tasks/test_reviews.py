"""Revisions, a worker's reviewers, the final review, and several reviewers in a loop."""

import json
from pathlib import Path

import pytest

from fleet.engine.events import Note
from tests.support.command_line import call
from tests.support.fake_host import FAILS, Ends
from tests.support.git import files_of, write

RESULT = "fleet/crew/result"


def count_up(job):
    """Each attempt adds a mark to the file that it finds."""
    path = job.cwd / "a"
    path.write_text((path.read_text() if path.exists() else "") + "x")
    return Ends(cost=0.5, session="s")


def built(fake, repo, reviews=None, passes_from=1, **keys):
    """`reviews` gives each reviewer's verdicts, by the number of marks. Any other is an approval."""

    def act(job):
        marks = len((job.cwd / "a").read_text()) if (job.cwd / "a").exists() else 0
        if job.command == "test":
            return None if marks >= passes_from else Ends(f"only {marks}", "failed")
        if job.title in ("a", "final-fix"):
            return count_up(job)
        verdict = (reviews or {}).get(job.title, {}).get(marks, "lgtm")
        return verdict if isinstance(verdict, Ends) else f"{job.title} saw {marks}.\n\nverdict: {verdict}"

    top = {key: keys.pop(key) for key in ("final_review", "config") if key in keys}
    return fake.plan(act, {"id": "a", "task": "Mark it.", "target_files": ["a"], **keys}, repo=str(repo), **top)


def attempts(fake, title="a"):
    return [job for job in fake.started(title) if not job.command]


def test_a_failed_check_goes_back_to_the_same_files_and_conversation_with_a_fresh_cap(fake, repo):
    assert built(fake, repo, passes_from=3, check="test", revisions=2).run().status == "completed"
    assert [(job.resumes, job.cap) for job in attempts(fake)] == [(False, 1), (True, 1), (True, 1)]
    first, second, third = (job.prompt for job in attempts(fake))
    assert "`test`" in first and "at most 2 revisions" in first and "as you left them" not in first
    assert "only 1" in second and "1 revision left" in second and "last revision" in third
    assert files_of(repo, RESULT)["a"] == "xxx" and fake.rows["a"].revisions == 2


def test_a_retry_starts_afresh_with_its_revisions_back(fake, repo):
    built(fake, repo, passes_from=3, check="test", revisions=1, retries=1).run()
    assert [job.resumes for job in attempts(fake)] == [False, True, False, True]
    assert fake.rows["a"].reason == "its check failed: only 2, after 1 revision"


def test_all_reviewers_must_approve_the_same_work(fake, repo):
    reviews = {"a-review": {1: "iterate"}, "a-style": {2: "iterate"}}
    assert built(fake, repo, reviews, review=["Correct?", {"id": "style"}]).run().status == "completed"
    assert files_of(repo, RESULT)["a"] == "xxx" and len(fake.started("a-review")) == 3
    assert "a-review saw 1" in attempts(fake)[1].prompt and "a-style saw 1" in attempts(fake)[1].prompt
    job = fake.started("a-review")[1]
    assert "+xx" in Path(job.env["FLEET_DIFF"]).read_text() and "A a (+1 -0)" in job.prompt and "saw 1" in job.prompt
    assert fake.run().status == "completed" and len(fake.titles) == 9


def test_work_that_is_never_approved_fails_and_does_not_land(fake, repo):
    built(fake, repo, {"a-review": dict.fromkeys(range(9), "iterate")}, review="Correct?").run()
    assert fake.rows["a"].reason == "a-review asks for changes, after 2 revisions"
    assert fake.merge().exit_code == 1 and "a" not in files_of(repo, RESULT)


@pytest.mark.parametrize("verdict", ["escalate", "perhaps"])
def test_a_reviewers_question_waits_for_a_note_which_uses_no_revision(fake, repo, verdict):
    assert built(fake, repo, {"a-review": {1: verdict}}, review="Correct?", revisions=0).run().exit_code == 3
    paid = len(fake.titles)
    assert fake.steer().exit_code == fake.run().exit_code == 3 and len(fake.titles) == paid
    assert fake.steer(Note("Go on.")).status == "completed"
    assert "Go on." in attempts(fake)[1].prompt and attempts(fake)[1].resumes and fake.rows["a"].revisions == 0


def test_a_failed_reviewer_costs_the_worker_nothing(fake, repo):
    assert built(fake, repo, {"a-review": {1: FAILS}}, review="Correct?").run().exit_code == 1
    assert built(fake, repo, review="Correct?").run().status == "completed" and len(attempts(fake)) == 1


def test_a_reviewer_that_the_plan_gains_must_approve_before_a_merge(fake, repo):
    built(fake, repo).run()
    said = call("merge", cwd=built(fake, repo, review="Correct?").root).err
    assert "has yet to approve a" in said and "as it is" not in said and fake.merge().exit_code == 1
    assert fake.run().status == "completed" and fake.titles == ["a", "a-review"]


def test_the_final_review_is_mended_gated_and_reviewed_again(fake, repo):
    built(fake, repo, {"final-safe": {1: "iterate"}}, final_review=[{"id": "safe"}, "API?"], config={"gate": "test"})
    assert fake.run().status == "completed" and files_of(repo, RESULT)["a"] == "xx"
    assert sorted(fake.titles) == sorted(["a", "final-fix", *["gate", "final-safe", "final-review"] * 2])
    assert "final-review saw 1" in fake.started("final-fix")[0].prompt
    assert fake.run().status == fake.merge().status == "completed"
    assert len(fake.titles) == 8 and files_of(repo, RESULT)["a"] == "xx"


def test_reviewers_are_told_what_the_worker_was_given(fake, repo):
    def act(job):
        return "verdict: lgtm" if job.title.endswith("review") else count_up(job)

    worker = {"id": "a", "for_each": {"checklist": "TODO.md"}, "task": "Do it.", "target_files": ["a*"], "review": "?"}
    write(fake.root, {"TODO.md": "- [ ] the entry"})
    assert fake.plan(act, worker, repo=str(repo), final_review="API?").run().status == "completed"
    own, final = (job.prompt for job in fake.host.jobs[1:])
    assert "\nthe entry\n" in own and "\nthe entry\n" in final
    assert "\na*\n" in own and "working directory holds that work" in own


def test_the_fixer_is_not_needed_only_once_the_reviewers_have_approved(fake, repo):
    act, seen = built(fake, repo, final_review="API?").host.act, []
    fake.host.act = lambda job: seen.append(fake.statuses["final-fix"]) or act(job)
    assert fake.run().status == "completed" and seen == ["PENDING"] * 2 and fake.statuses["final-fix"] == "NOT_NEEDED"


def test_work_that_waits_on_a_reviewers_question_is_announced_before_it_is_done_again(fake, repo, capsys):
    for task in ("Mark it.", "Mark it well."):
        built(fake, repo, {"a-review": {1: "escalate"}}, review="Right?", task=task).run()
    assert "a: its prompt changed" in capsys.readouterr().err


def test_a_result_that_changes_nothing_is_reviewed_too(fake, repo):
    built(fake, repo, final_review="Is it built?", config={"final_revisions": 0})
    fake.host.act = lambda job: "I could not." if job.title == "a" else "verdict: iterate"
    assert fake.run().stop_reason == "review_failed"


def test_a_fix_that_is_tried_again_counts_as_a_revision(fake, repo):
    act = built(fake, repo, {"final-review": dict.fromkeys(range(9), "iterate")}, final_review="API?").host.act
    fake.host.act = lambda job: FAILS if job.title == "final-fix" else act(job)
    fake.run()
    fake.host.act = act
    assert fake.run().stop_reason == "review_failed" and len(fake.started("final-fix")) == 1 + 2


def test_a_fix_that_would_be_paid_for_again_is_announced(fake, repo, capsys):
    for model in ("sonnet", "haiku"):
        keys = {"model": "opus", "final_review": {"model": "opus"}, "config": {"model": model}}
        built(fake, repo, {"final-review": {1: "iterate"}}, **keys).run()
    assert "final-fix: its settings changed" in capsys.readouterr().err


def test_without_approval_the_final_review_fails_and_another_run_goes_on(fake, repo):
    built(fake, repo, {"final-review": dict.fromkeys(range(4), "iterate")}, final_review="API?")
    assert (fake.run().stop_reason, len(fake.started("final-fix"))) == ("review_failed", 2)
    assert json.loads(call("merge", "--json", cwd=fake.root).out)["approved"] is False
    assert fake.run().status == "completed" and len(fake.started("final-review")) == 4


def test_a_final_fix_that_fails_the_gate_stays_off_the_result_branch(fake, repo):
    built(fake, repo, {"final-review": {1: "iterate"}}, final_review="API?", config={"gate": "check"})
    act = fake.host.act
    fake.host.act = lambda job: act(job) if job.title != "gate" or (job.cwd / "a").read_text() == "x" else FAILS
    assert fake.run().stop_reason == "review_failed" and files_of(repo, RESULT)["a"] == "x"
    assert "failed the gate" in fake.started("final-fix")[1].prompt


def test_the_final_review_pauses_for_a_person(fake, repo):
    built(fake, repo, {"final-review": {1: "escalate"}}, final_review="API?", config={"final_revisions": 0})
    assert fake.run().exit_code == fake.steer().exit_code == 3
    assert fake.steer(Note("Add a mark.")).status == "completed"


def test_a_loop_needs_every_reviewers_approval(fake):
    def act(job):
        if job.title == "build":
            return write(job.cwd, {"file": job.env["FLEET_ITERATION"]})
        objects = job.title + job.env["FLEET_ITERATION"] in ("one1", "two2")
        return f"From {job.title}.\n\nverdict: {'iterate' if objects else 'lgtm'}"

    reviewers = [{"id": id, "type": "reviewer", "task": "Review."} for id in ("one", "two")]
    assert (
        fake.plan(act, {"id": "build", "type": "write", "task": "Build."}, *reviewers, type="iterative").run().exit_code
        == 0
    )
    first, second, _ = (job.prompt for job in fake.started("build"))
    assert "in place" not in first and "From one." in second and "From two." in second
    assert "From two." in (fake.layout.round(1) / "review.md").read_text()


@pytest.mark.parametrize(
    ("change", "why"),
    [({"task": "Again."}, "if the merged result changes"), ({"final_review": "New?"}, "its settings")],
)
def test_a_final_review_that_would_be_paid_for_again_is_announced(fake, repo, capsys, change, why):
    for _ in range(2):
        built(fake, repo, final_review="API?").run()
    assert "final-review" not in capsys.readouterr().err
    built(fake, repo, **{"final_review": "API?"} | change).run()
    assert f"final-review: {why}" in capsys.readouterr().err
