"""Candidates, the judge and `fleet pick`."""

import json
from pathlib import Path

import pytest

from fleet.engine.events import Note, Picked, Relaunched
from fleet.lifecycle.load import load_plan
from fleet.tasks.fingerprints import out_of_date
from tests.support.command_line import call
from tests.support.fake_host import FAILS, Ends
from tests.support.git import files_of, write

RESULT = "fleet/crew/result"


def contest(fake, repo, work, *others, prefers="good", **keys):
    """`work` gives what each candidate adds to the file, or how it ends. The judge looks for `prefers`."""

    def act(job):
        if job.title == "fix-judge":
            diffs = Path(job.env["FLEET_CANDIDATES"]).glob("*.diff")
            return Ends(
                f"My reasons.\n\nwinner: {next((each.stem for each in diffs if prefers in each.read_text()), 'none')}",
                cost=0.25,
            )
        if job.title == "fix-review":
            return f"verdict: {'lgtm' if 'goodgood' in (job.cwd / 'notes').read_text() else 'iterate'}"
        if job.title == "last":
            return (job.cwd / "notes").read_text()
        if isinstance(made := work[int(job.title[-1]) - 1], Ends):
            return made
        write(job.cwd, {"notes": (job.cwd / "notes").read_text().strip() + made})
        write(job.env["WORKER_OUTPUT_DIR"], {f"{made}.txt": made})
        return Ends(f"I, {job.title}, am done.", cost=0.5, session="s")

    fix = {"id": "fix", "task": "Fix it.", "target_files": ["notes"], "candidates": len(work), **keys}
    return fake.plan(act, fix, *others, repo=str(repo))


LAST = {"id": "last", "type": "read-only", "task": "Read.", "depends_on": ["fix"]}


def test_only_the_winners_commit_message_and_files_move_on(fake, repo):
    assert contest(fake, repo, ["poor", "good", FAILS], LAST).run().status == "completed"
    assert files_of(repo, RESULT) == {"notes": "startgood"} and "I, fix-2, am done." in fake.started("last")[0].prompt
    assert {path.name for path in fake.layout.output("fix").iterdir()} == {"result.md", "good.txt"}
    rows = fake.rows
    assert (rows["fix"].winner, rows["fix"].commit, rows["fix-3"].parent) == ("fix-2", rows["fix-2"].commit, "fix")
    assert sum(row.cost for row in rows.values()) == fake.status.total_cost == 1.25
    statuses = fake.statuses
    assert fake.run().status == "completed" and len(fake.titles) == 5 and fake.statuses == statuses


def test_the_judge_is_not_told_who_did_what(fake, repo):
    contest(fake, repo, ["poor", "good"], candidates=[{"provider": "claude"}, {"provider": "codex"}]).run()
    (job,) = fake.started("fix-judge")
    files = [path for path in Path(job.env["FLEET_CANDIDATES"]).rglob("*") if path.is_file()]
    assert {"A.diff", "A.md", "B.diff", "B.md", "good.txt"} <= {path.name for path in files}
    seen = job.prompt + "".join(path.read_text() for path in files)
    assert not any(word in seen for word in ("fix-1", "fix-2", "claude", "codex"))


def test_the_letters_are_shuffled(make_fake):
    def letter_of_the_first(n):
        fake = make_fake(f"crew{n}")
        fake.plan(
            lambda job: "winner: A" if "judge" in job.title else job.title, {"id": "a", "task": "x", "candidates": 2}
        )
        fake.run()
        return fake.rows["a"].winner

    assert len({letter_of_the_first(n) for n in range(30)}) == 2  # by chance, this fails once in 500 million times


@pytest.mark.parametrize("work", [["same", "same"], [FAILS, "poor"]])
def test_without_two_distinct_survivors_no_judge_is_paid(fake, repo, work):
    assert contest(fake, repo, work).run().status == "completed" and fake.statuses["fix-judge"] == "NOT_NEEDED"


def test_without_a_survivor_the_worker_fails(fake, repo):
    assert contest(fake, repo, [FAILS, FAILS]).run().exit_code == 1
    assert "no candidate finished" in fake.rows["fix"].reason and fake.statuses["fix-judge"] == "SKIPPED"


def test_none_pauses_until_a_pick_and_a_later_pick_reruns_dependents(fake, repo):
    assert contest(fake, repo, ["poor", "weak"], LAST).run().exit_code == fake.steer().exit_code == 3
    assert fake.steer(Picked("fix", "fix-1")).status == "completed"
    assert fake.steer(Picked("fix", "fix-2")).status == "completed"
    assert fake.titles[2:] == ["fix-judge", "last", "last"] and files_of(repo, RESULT) == {"notes": "startweak"}
    assert {path.name for path in fake.layout.output("fix").iterdir()} == {"result.md", "weak.txt"}


def test_a_note_has_the_judge_asked_again(fake, repo):
    contest(fake, repo, ["poor", "weak"]).run()
    assert contest(fake, repo, ["poor", "weak"], prefers="weak").steer(Note("Weak will do.")).status == "completed"
    assert fake.titles[2:] == ["fix-judge", "fix-judge"] and fake.rows["fix"].winner == "fix-2"


def test_a_review_goes_back_to_the_winner_alone(fake, repo):
    assert contest(fake, repo, ["poor", "good"], review="Twice?").run().status == "completed"
    assert fake.titles[2:] == ["fix-judge", "fix-review", "fix-2", "fix-review"] and fake.started("fix-2")[1].resumes
    assert files_of(repo, RESULT) == {"notes": "startgoodgood"} and fake.rows["fix"].revisions == 1


@pytest.mark.parametrize("judge_decides", [True, False])
def test_approval_that_the_plan_asks_for_after_the_judge_is_needed_before_another_attempt(fake, repo, judge_decides):
    work = ["poor", "good"] if judge_decides else ["poor", "weak", FAILS]
    contest(fake, repo, work).run()
    before = len(fake.titles)
    assert contest(fake, repo, work, review="Twice?", needs_approval=True).run().exit_code == 3
    assert fake.titles[before:] == ["fix-review"] * judge_decides and fake.state.worker("fix").asks
    fake.approve("fix")
    assert ("fix-2" if judge_decides else "fix-3") in fake.titles[before:]


def test_a_judge_that_is_asked_again_reads_the_work_as_it_is_now(fake, repo):
    contest(fake, repo, ["poor", "good"], review="Twice?").run()
    assert fake.steer(Relaunched(["fix-judge"])).status == "completed" and fake.rows["fix"].winner == "fix-2"
    folder = Path(fake.started("fix-judge")[-1].env["FLEET_CANDIDATES"])
    assert "+startgoodgood" in (folder / f"{fake.rows['fix-2'].letter}.diff").read_text()


def test_a_new_item_does_not_take_the_id_of_a_finished_items_candidate(fake):
    items = ["api"]
    part = {"id": "p", "task": "{item}", "for_each": {"from": "plan"}, "candidates": 2}
    fake.plan(
        lambda job: json.dumps(items) if job.title == "plan" else "the same", {"id": "plan", "task": "x"}, part
    ).run()
    items.append("api 2")
    assert fake.steer(Relaunched(["plan", "p"])).status == "completed"
    assert {job.env.get("FLEET_ITEM") for job in fake.host.jobs[3:]} == {None, "api 2"}


def stale(fake):
    return out_of_date(load_plan(fake.layout, fake.state), fake.state)


def test_finished_candidates_without_a_winner_are_announced_once_before_they_run_again(fake, repo):
    contest(fake, repo, ["poor", "weak"], needs_approval=True).run()
    fake.approve("fix")
    write(fake.root, {"shared/hint": "x"})
    assert stale(fake) == dict.fromkeys(["fix-1", "fix-2"], "shared/ changed")
    assert fake.run().exit_code == 3 and stale(fake) == {}


def test_taking_the_candidates_away_is_announced(fake, repo):
    contest(fake, repo, ["poor", "good"]).run()
    contest(fake, repo, ["poor", "good"], candidates=None)
    assert stale(fake) == {"fix": "its candidates changed"}


def test_another_survivor_is_offered_when_the_winner_has_failed(fake, repo):
    contest(fake, repo, ["poor", "good"], review="Twice?", revisions=0).run()
    said = call("status", cwd=fake.root).out
    assert " fix-1\n" in said and "fleet pick . fix-2" not in said and "no check command; not approved" in said
    assert "These can be picked: fix-1" in call("pick", ".", "fix-2", cwd=fake.root, code=2).err
    assert "letter for fix-1" in call("pick", ".", fake.rows["fix-1"].letter, cwd=fake.root, code=2).err
