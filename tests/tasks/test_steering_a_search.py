"""`rewind`, `try` and lanes."""

import itertools
import shutil

import pytest

from fleet.base.errors import FleetError
from tests.support.fake_host import Ends
from tests.support.git import files_of, git, write
from tests.tasks.searches import RESULT, agents, edits, outcomes, plan_search


def commit_on(fake, branch, start, *changes):
    """Make a branch of the user's, with a commit for each change."""
    git(fake.root, "worktree", "add", "-q", "-b", branch, place := fake.root.parent / branch, start)
    for change in changes:
        write(place, change)
        git(place, "add", "-A")
        git(place, "commit", "-q", "-m", f"Change {', '.join(change)}")


@pytest.mark.parametrize("loses_its_state", [False, True])
def test_a_rewind_reverts_later_keeps_and_the_loop_goes_on_from_there_with_the_note(fake, loses_its_state):
    def paid(job):
        return Ends(edits("Game it", score=99)(job), cost=0.5)

    plan_search(fake, 2, paid, 3, 100, max_plateau=2).run()
    best, reverted, *_ = fake.rewind(1, "Do not GAME it.")
    assert (best.n, [each.n for each in reverted]) == (1, [2, 4]) and len(agents(fake)) == 4
    assert outcomes(fake) == ["baseline", "keep", "reverted", "discard", "reverted"]
    assert (fake.status.best_metric, fake.status.total_cost, files_of(fake.root, RESULT)["score"]) == (2, 0.5, "2")
    assert (fake.root / "results.tsv").read_text().count("\treverted\t") == 2

    if loses_its_state:
        shutil.rmtree(fake.layout.private)
    plan_search(fake, 0, 0, 0, 0, 3, max_plateau=2).run()
    assert outcomes(fake) == ["baseline", "keep", "reverted", "discard", "reverted", "keep"]
    assert (fake.status.best_metric, fake.status.total_cost) == (3, 0.5)
    prompt = agents(fake)[-1].prompt
    assert "rewound it to attempt 1, and undid the keep of attempt 2, 4. They say: Do not GAME it." in prompt
    assert "The best so far scores 2 " in prompt and "2. reverted 99: Game it" in prompt
    assert git(fake.root, "log", "--format=%(trailers:key=Fleet-Iteration,valueonly)", RESULT).split() == [
        "5",
        "1",
        "0",
    ]


def test_only_the_baseline_or_a_keep_that_stands_can_be_rewound_to(fake):
    plan_search(fake, 2, 1, 3).run()
    fake.rewind(1)
    for n, why in ((2, "was not kept"), (3, "only `fleet try` can"), (9, "no attempt 9")):
        with pytest.raises(FleetError, match=f"{why}.*or to a keep: 1$"):
            fake.rewind(n)
    assert fake.rewind(1)[1] == [] and [each.n for each in fake.rewind(0)[1]] == [1]
    assert fake.status.best_metric == 1


def test_a_rewind_takes_back_a_target_that_was_reached(fake):
    assert plan_search(fake, 99, 2, target_metric=50).run().stop_reason == "target_metric"
    fake.rewind(0)
    assert (fake.status.status, fake.status.stop_reason) == ("paused", None)
    assert fake.run()[:2] == ("failed", "max_iterations")


def test_an_attempt_that_began_before_a_rewind_is_judged_against_the_new_best(fake):
    def measure(job):
        return str(sum(int(path.read_text()) for path in job.cwd.glob("score*")))

    plan_search(fake, 99, edits(score2=5), evaluate=measure)
    assert next(n for n in itertools.count() if fake.run(crash_at=n % 4 + 2) is None and len(agents(fake)) == 2)
    fake.rewind(0)
    fake.run()
    assert outcomes(fake) == ["baseline", "reverted", "keep"] and fake.status.best_metric == 6


@pytest.mark.parametrize("stopped_by", ["pause", "kill", "login"])
def test_an_attempt_with_no_work_to_keep_starts_from_the_best_after_a_rewind(fake, stopped_by):
    def pause_at_the_keep(job):
        if stopped_by == "pause" and (job.cwd / "score").read_text() == "99":
            fake.layout.paused.touch()
        return (job.cwd / "score").read_text()

    def stopped(job):
        return Ends(cause={"kill": "killed", "login": "login"}[stopped_by])

    plan_search(fake, 99, stopped, evaluate=pause_at_the_keep).run()
    fake.rewind(0)
    fake.layout.paused.unlink(missing_ok=True)
    plan_search(fake, 0, lambda job: write(job.cwd, {"score": (job.cwd / "score").read_text() + "0"})).run()
    assert (outcomes(fake), fake.status.best_metric) == (["baseline", "reverted", "keep"], 10)


def test_a_try_applies_only_its_own_commit_uses_no_iteration_and_leaves_the_loop_as_it_ended(fake):
    def measure(job):
        return str(sum(int(path.read_text()) for path in job.cwd.glob("score*")))

    before = plan_search(fake, 99, edits("Add an honest five", score2=5), evaluate=measure).run()
    honest = fake.rewind(0)[1][1].entry.commit
    row = fake.try_change(honest[:12])
    assert (row.n, row.outcome, row.metric, row.description) == (3, "keep", 6, "Add an honest five")
    assert fake.state.stop == before and len(agents(fake)) == 2
    assert "the best has the same change" in fake.try_change("2").reason

    assert plan_search(fake, 0, 0, 0, 0, 7, evaluate=measure, max_iterations=3).run().reason == "it made 3 attempts"
    assert [row.n for row in fake.status.iterations] == [0, 1, 2, 3, 4, 5] and len(agents(fake)) == 3
    assert "tried by the person who runs this fleet" in agents(fake)[-1].prompt


def test_a_branch_is_tried_whole_without_what_its_base_has_gained_and_by_the_same_rules(fake):
    plan_search(fake, 2, problem={"mutable_files": ["score", "lib/"]}, files={"eval.py": ""}).run()
    write(fake.root, {"eval.py": "the user's later work"})
    git(fake.root, "commit", "-qam", "Go on with other things")
    commit_on(fake, "helper", "HEAD", {"lib/a": "1"}, {"lib/b": "1"})
    commit_on(fake, "stale", "HEAD", {"score": "9"})
    commit_on(fake, "cheat", RESULT, {"score": "9", "eval.py": "changed"})
    commit_on(fake, "gain", RESULT, {"lib/a": "1"}, {"score": "9"})
    rows = [fake.try_change(name) for name in ("helper", "stale", "cheat", "gain")]
    assert [(row.outcome, row.files) for row in rows] == [("discard", 2), ("discard", 1), ("rejected", 2), ("keep", 2)]
    assert "conflicts with the best, in score" in rows[1].reason
    with pytest.raises(FleetError, match="neither an attempt's number nor a commit"):
        fake.try_change("--no-such-thing")


def test_a_decision_that_the_user_has_copied_into_their_branch_is_not_the_loops(fake):
    plan_search(fake, 99, problem={"mutable_files": ["score"]}, files={"eval.py": ""}).run()
    git(fake.root, "cherry-pick", "-x", RESULT)
    git(
        fake.root,
        "commit",
        "--amend",
        "-qm",
        git(fake.root, "log", "-1", "--format=%B", RESULT).replace(": 1\n", ": 7\n"),
    )
    fake.rewind(0)
    commit_on(fake, "mine", "HEAD", {"eval.py": "changed"})
    row = fake.try_change("mine")
    assert git(fake.root, "show", "--format=", "--name-only", row.commit) == "eval.py"
    fake.run()
    assert (outcomes(fake), fake.status.best_metric) == (["baseline", "reverted", "rejected"], 1)


def test_what_a_branch_has_merged_in_is_not_its_own_change(fake):
    plan_search(fake, edits(**{"lib/gamed": 1, "score": 99}), problem={"mutable_files": ["score", "lib/"]}).run()
    commit_on(fake, "mine", "HEAD", {"lib/a": "1"})
    write(fake.root, {"program.md": "The user's later words."})
    git(fake.root, "commit", "-qam", "Go on with other things")
    for other in (git(fake.root, "rev-parse", "HEAD"), RESULT):
        git(fake.root.parent / "mine", "merge", "-q", "--no-edit", other)
    fake.rewind(0)
    row = fake.try_change("mine")
    assert (row.outcome, row.metric, row.files, row.description) == ("discard", 1, 1, "Change lib/a")
    with pytest.raises(FleetError, match="has no parent"):
        fake.try_change(fake.state.launch.base)


def test_a_try_needs_no_budget_and_repeats_no_claim_to_a_target_that_was_raised(fake):
    def paid(job):
        return Ends(edits(score=9)(job), cost=1)

    keys = {"config": {"max_budget_fleet": 1}}
    assert plan_search(fake, paid, target_metric=5, **keys).run().stop_reason == "target_metric"
    plan_search(fake, paid, target_metric=50, **keys)
    commit_on(fake, "mine", RESULT, {"score": "10"})
    assert fake.try_change("mine").outcome == "keep"
    assert (fake.status.status, fake.status.stop_reason) == ("paused", None)


def test_a_try_works_while_paused_and_survives_a_crash_at_any_point(make_fake):
    for crash_at in itertools.count(0, 2):
        fake = plan_search(make_fake(f"{crash_at}/crew"), 2)
        fake.run()
        commit_on(fake, "mine", RESULT, {"score": "9"})
        fake.layout.paused.touch()
        fake.try_change("mine", crash_at)
        survived = fake.state.stop is not None
        fake.layout.paused.unlink()
        fake.run()
        assert outcomes(fake) == ["baseline", "keep", "keep"] and len(fake.started("eval")) == 3
        if survived:
            return


def test_lanes_take_turns_each_with_its_own_settings(fake):
    lanes = ["Be CAREFUL.", {"id": "bold", "provider": "codex", "instructions": "Be BOLD.", "max_budget_usd": 3}]
    plan_search(fake, 2, 3, 1, problem={"lanes": lanes}).run()
    assert [row.lane for row in fake.status.iterations] == [None, "1", "bold", "1"]
    assert [(job.title, job.cap) for job in agents(fake)[:2]] == [("experiment-1", 1), ("experiment-bold", 3)]
    assert [("CAREFUL" in job.prompt, "BOLD" in job.prompt) for job in agents(fake)[:2]] == [(1, 0), (0, 1)]
    assert (
        all("Raise the score." in job.prompt for job in agents(fake))
        and fake.rows["experiment-bold"].provider == "codex"
    )


def test_finished_work_is_not_paid_for_again_when_the_lanes_change(fake):
    def pause(job):
        fake.layout.paused.touch()
        write(job.cwd, {"score": "5"})

    plan_search(fake, pause, problem={"lanes": [{"id": "a"}, {"id": "b"}]}).run()
    fake.layout.paused.unlink()
    plan_search(fake, 0, 0, problem={"lanes": [{"id": "new"}, {"id": "b"}, {"id": "a"}]}).run()
    assert [(row.lane, row.metric) for row in fake.status.iterations[1:]] == [("a", 5), ("b", 0)]
    assert len(agents(fake)) == 2


def test_a_lane_that_always_fails_leaves_its_turns_to_the_others(fake):
    def attempt(job):
        return Ends(cause="failed") if job.title == "experiment-bad" else "Nothing"

    plan_search(fake, attempt, problem={"lanes": [{"id": "bad"}, {"id": "good"}]}, max_iterations=11).run()
    assert [row.lane for row in fake.status.iterations[1:]] == ["bad", "good"] * 5 + ["good"]
    assert any("lane bad" in notice for notice in fake.state.notices)
