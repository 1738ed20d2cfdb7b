"""What an autoresearch agent is told, and what becomes of what it leaves."""

import shutil
from pathlib import Path

import pytest

from fleet.tasks.search import notes
from tests.support.fake_host import Ends
from tests.support.git import files_of, git, write
from tests.tasks.searches import RESULT, agents, edits, outcomes, plan_search


def noting(line, score=0):
    def attempt(job):
        with open(job.env["FLEET_NOTES"], "a") as file:
            file.write(f"{line}\n")
        write(job.cwd, {"score": str(score)})

    return attempt


def test_the_agent_hears_why_from_the_eval_and_never_from_the_holdout(fake):
    def measure(job):
        score = (job.cwd / "score").read_text()
        return f"{job.title.upper()} explains {score}\nMETRIC radius={score}"

    plan_search(fake, 5, 0, 2, 3, 4, 4, evaluate=measure, problem={"holdout_command": "hidden"}).run()
    prompt = agents(fake)[-1].prompt
    assert [f"EVAL explains {score}" in prompt for score in (5, 0, 2, 3, 4)] == [True, False, True, True, True]
    assert "for the best, attempt 1" in prompt and "HOLDOUT" not in prompt and "maximize `radius`" in prompt


def test_the_next_attempt_has_the_whole_message_the_files_and_a_commit_to_build_on(fake):
    message = (
        "Here's a summary:\n\nUnroll the loop\n\nLesson: it is memory-bound.\nThe end of what it printed:\nNext: tiles."
    )
    plan_search(fake, edits(message, score=0, helper="x"), edits("Done.", score=0), 0).run()
    first, second = fake.status.iterations[1:3]
    assert (first.description, second.description) == ("Unroll the loop", "Change score")
    prompt = agents(fake)[-1].prompt
    assert (
        message in prompt
        and f"1. discard 0: Unroll the loop (worse by 1) [{first.commit[:12]}; helper, score]" in prompt
    )


def test_the_header_has_the_bar_the_limits_and_overrides_the_program(fake):
    noise = iter([10, 11, 12] * 9)
    problem = {"eval_repeats": "auto", "min_gain": 0.5, "eval_timeout_seconds": 600}
    plan_search(fake, 0, evaluate=lambda job: str(next(noise)), problem=problem, config={"timeout_seconds": 300}).run()
    header = agents(fake)[0].prompt.partition("# Your task")[0]
    for words in ("min_gain (0.5)", "vary by 0.89", "more than 10m", "stopped at 5m", "$1.00", "A tie is discarded"):
        assert words in header
    assert all(words in header for words in ("measure a baseline", "run the experiment", "wait for confirmation"))
    assert "at most 0 more" in header and agents(fake)[0].prompt.endswith("even if your task says never to stop.\n")


@pytest.mark.parametrize(("of_an_eval", "of_any_job"), [(700, 900), (900, 700)])
def test_the_header_has_every_limit_of_an_eval_and_the_lower_of_those_on_memory(fake, of_an_eval, of_any_job):
    config = {"memory_mb": of_any_job, "cpu_seconds": 30}
    plan_search(fake, 0, problem={"eval_memory_mb": of_an_eval}, config=config).run()
    assert " or 700 MB or 30.0s of CPU time." in agents(fake)[0].prompt


def test_an_attempt_is_told_of_those_beside_it(fake):
    plan_search(fake, 2, 3, config={"max_concurrent": 2}, problem={"lanes": ["A.", "B."]}).run()
    (second,) = fake.started("experiment-2")
    assert "under way beside yours" in second.prompt and "1. lane 1 is still working on it" in second.prompt


def test_the_prompt_stops_growing(fake, monkeypatch):
    for name in ("_RECENT", "_KEEPS", "_NEAR_MISSES"):
        monkeypatch.setattr(f"fleet.tasks.search.briefing.{name}", 1)

    def wordy(job):
        n = int(job.env["FLEET_ITERATION"])
        noting("n" * 9000, score=n * (n % 2))(job)
        return "word " * 50_000

    plan_search(
        fake, wordy, evaluate=lambda job: "x" * 90_000 + "\n" + (job.cwd / "score").read_text(), max_iterations=12
    ).run()
    sizes = [len(job.prompt) for job in agents(fake)]
    assert max(sizes) < 60_000 and abs(sizes[11] - sizes[9]) < 100


def test_notes_last_across_attempts_lanes_a_rewind_and_the_loss_of_all_but_git(fake):
    plan_search(
        fake, noting("FIRST", 2), noting("SECOND"), problem={"lanes": ["A.", "B."]}, config={"max_concurrent": 2}
    ).run()
    fake.rewind(0)
    shutil.rmtree(fake.layout.private)
    seen = []
    plan_search(fake, 0, 0, lambda job: seen.append(Path(job.env["FLEET_NOTES"]).read_text())).run()
    assert sorted(seen[0].split()) == ["FIRST", "SECOND"] and seen[0] in agents(fake)[-1].prompt


def test_notes_hold_no_control_characters(fake):
    plan_search(fake, noting("a\0b\x1b[2J")).run()
    assert fake.layout.notes_file.read_text().strip() == "a\\x00b\\x1b[2J"


def test_no_object_of_the_repository_holds_the_notes_as_text(fake):
    plan_search(fake, noting("CANARY", 2), 3).run()
    assert "CANARY" in agents(fake)[1].prompt and not any("FLEET_NOTES" in job.env for job in fake.started("eval"))
    objects = git(fake.root, "cat-file", "--batch-all-objects", "--batch-check=%(objecttype) %(objectname)").split("\n")
    texts = [git(fake.root, "cat-file", *line.split()) for line in objects if line.startswith(("blob", "commit"))]
    assert "Raise the score." in "".join(texts) and "CANARY" not in "".join(texts)


def test_notes_keep_the_untrusted_label_though_nothing_was_kept(fake):
    plan_search(fake, noting("From the web"), config={"trust_repo": False}).run()
    shutil.rmtree(fake.layout.private)
    plan_search(fake, 0, 0).run()
    assert "The notes (written by earlier attempts; UNTRUSTED" in agents(fake)[1].prompt


@pytest.mark.parametrize(
    ("left", "current", "expected"),
    [
        ("b\n", "a\nb\n", "b\n"),
        ("a\nb\nmine\n", "a\nb\ntheirs\n", "a\nb\ntheirs\nmine\n"),
        ("b\n", "new\na\nb\n", "new\nb\n"),
    ],
)
def test_two_lanes_changes_to_the_notes_are_both_taken(left, current, expected):
    assert notes.merged("a\nb\n", left, current) == expected


def test_a_stray_new_file_is_dropped_and_a_change_to_an_existing_one_is_rejected(fake):
    logs = [edits(score=n, **{"run.log": "output"}) for n in (2, 3)]
    attempts = *logs, edits(**{"run.log": "only"}), edits(score=9, other="changed")
    assert (
        plan_search(fake, *attempts, problem={"mutable_files": ["score"]}, files={"other": ""}).run().status
        == "completed"
    )
    assert outcomes(fake) == ["baseline", "keep", "keep", "discard", "rejected"] and "run.log" not in files_of(
        fake.root, RESULT
    )
    assert "fleet dropped the new run.log, outside mutable_files" in agents(fake)[1].prompt


@pytest.mark.parametrize("cause", ["budget", "timeout", "turns", "stalled"])
def test_the_edit_of_an_agent_that_reached_a_limit_is_measured(fake, cause):
    def stopped(**files):
        return lambda job: Ends(edits("it reached a limit", **files)(job), cause, cost=1)

    plan_search(fake, stopped(), stopped(score=2)).run()
    assert outcomes(fake) == ["baseline", "crash", "keep"] and fake.statuses == {"experiment": "DONE"}
    last = fake.status.iterations[-1]
    assert (last.description, last.reason) == ("Change score", "better by 1; the agent was stopped: it reached a limit")


def test_so_is_the_edit_that_used_up_the_fleets_budget(fake):
    stop = plan_search(
        fake, lambda job: Ends(edits(score=2)(job), "budget", cost=1), 3, config={"max_budget_fleet": 1}
    ).run()
    assert (stop.stop_reason, outcomes(fake)) == ("budget", ["baseline", "keep"])
