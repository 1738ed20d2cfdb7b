"""`git clean` and `git stash -u` remove a fleet's state and outputs. Nothing is paid twice unasked, or lost."""

import shutil

import pytest

from fleet.base.locks import holder
from tests.support.fakes import answer, fake_claude, processes_naming
from tests.support.fleets import scripted, until
from tests.support.git import commit, git, make_repository, write
from tests.support.loops import review_loop

SAVE = 'mkdir "$WORKER_OUTPUT_DIR/data"; echo FINDINGS > "$WORKER_OUTPUT_DIR/data/report.md"; echo MESSAGE'
READ = "grep -c MESSAGE; cat workers/a/output/data/report.md"


@pytest.fixture
def top(tmp_path):
    return make_repository(tmp_path / "repo")


@pytest.fixture
def crew(make_fleet, top):
    return make_fleet(top / "crew")


def committed(fleet):
    """Commit the plan, as a user would, so that git leaves it alone."""
    commit(fleet.root, {"fleet.json": (fleet.root / "fleet.json").read_text()})
    return fleet


def paid(fleet, *others, script="true", **config):
    fake_claude(fleet, f"{fleet.signal('paid')}; {script}; {answer('ANSWER', cost=0.4)}")
    agent = {"id": "a", "type": "code-run", "task": "Work.", "max_budget_usd": 0.5}
    return committed(fleet.plan(agent, *others, signals=True, config=config))


def test_after_git_clean_paying_again_needs_a_yes_and_the_earlier_cost_counts(crew, top):
    paid(crew, max_budget_fleet=0.9).run()
    git(top, "clean", "-xfd")

    assert crew.status()["total_cost"] == pytest.approx(0.4)
    text = crew("run", code=2).text
    assert "has run before" in text and "$0.40" in text and "paid for, again: a" in text
    assert len(crew.signalled("paid")) == 1

    crew.run()
    assert crew.status()["total_cost"] == pytest.approx(0.8)
    assert [path.read_text() for path in crew.root.glob(".fleet/archive/*/workers/a/output/result.md")] == ["ANSWER"]

    git(top, "clean", "-xfd")
    crew.run(code=1)
    assert crew.status()["stop_reason"] == "budget" and len(crew.signalled("paid")) == 2


def test_a_plan_without_grants_also_needs_the_yes_and_reset_forgets_the_lost_run(crew, top):
    committed(crew.plan(scripted("a", SAVE)))("run")
    git(top, "clean", "-xfd")
    assert "--yes" in crew("run", code=2).text
    crew("reset")
    assert list(crew.root.glob(".fleet/archive/*/workers/a/output/data/report.md"))
    assert "has run before" not in crew("run").text


def test_git_clean_during_a_run_stops_its_jobs_and_their_cost_still_counts(crew, top):
    paid(crew, scripted("b", crew.hold("busy"), depends_on=["a"]))
    running = crew.spawn("run", "--yes")
    crew.await_signal("busy")
    git(top, "clean", "-xfd")

    text = running.communicate()[0]
    assert running.returncode == 1 and "was moved or removed" in text and "bug" not in text
    until(lambda: not processes_naming(str(crew.signals)), "the job to stop")
    assert not (crew.root / ".fleet").exists() and crew.status()["total_cost"] == pytest.approx(0.4)


def test_a_loop_goes_on_from_git_and_counts_each_round_once(crew, top):
    fake_claude(crew, f"echo $FLEET_ITERATION >> work; {answer(cost=0.25)}")
    reviewer = scripted("reviewer", "echo verdict: iterate", type="reviewer")
    for rounds in (1, 2):
        builder = {"id": "builder", "type": "code-run", "task": "Work."}
        committed(crew.plan(builder, reviewer, repo="..", stop_when={"max_iterations": rounds}))("run", code=1)
        assert crew.status()["total_cost"] == pytest.approx(0.25 * rounds)
        assert (crew.root / "iterations/1/review.md").exists()
        git(top, "clean", "-xfd")


@pytest.mark.parametrize("removal", [("stash", "-u"), ("clean", "-fd")])
def test_outputs_that_git_removes_during_a_run_are_back_before_a_dependent_starts(crew, top, removal):
    slow = scripted("slow", crew.hold("busy"))
    crew.plan(scripted("a", SAVE), slow, scripted("b", READ, depends_on=["a", "slow"]), signals=True)
    committed(crew).launch()
    crew.await_signal("busy")
    until(lambda: crew.statuses()["a"] == "DONE")
    git(top, *removal)
    crew.release("busy")
    assert "put back" in crew("wait").text and crew.result("b") == "1\nFINDINGS\n"


def test_outputs_that_git_removes_later_are_missed_and_put_back_with_nothing_run_again(crew, top):
    workers = scripted("a", SAVE, outputs=["data"]), scripted("b", READ, depends_on=["a"])
    committed(crew.plan(*workers))("run")
    git(top, "clean", "-fd")
    assert "have been removed: workers/a/output/data/report.md" in crew("status").text
    crew("run")
    assert (crew.root / "workers/a/output/data/report.md").read_text() == "FINDINGS\n"
    assert [worker["attempts"] for worker in crew.workers().values()] == [1, 1]


def test_an_output_of_which_no_copy_is_left_is_named_and_made_again_only_with_a_yes(crew, top):
    slow = scripted("slow", crew.hold("busy"))
    crew.plan(scripted("a", SAVE), slow, scripted("b", READ, depends_on=["a", "slow"]), signals=True)
    committed(crew).launch()
    crew.await_signal("busy")
    until(lambda: crew.statuses()["a"] == "DONE")
    git(top, "clean", "-fd")
    shutil.rmtree(next(crew.home.glob(".local/state/fleet/*/files")))
    crew.release("busy")

    assert "data/report.md, which a saved, was removed" in crew("wait", code=3).text
    assert crew.workers()["b"]["attempts"] == 0
    assert "a: its output is missing data/report.md" in crew("run", code=2).text
    crew.run()
    assert crew.result("b") == "1\nFINDINGS\n"


def test_no_worker_starts_without_the_shared_inputs_that_the_run_began_with(crew, top):
    workers = scripted("a", crew.hold("busy")), scripted("b", "cat shared/input || true", depends_on=["a"])
    committed(crew.plan(*workers, signals=True)).write("shared/input", "INPUT")
    crew.launch()
    crew.await_signal("busy")
    git(top, "stash", "-u", "--", "crew/shared")
    crew.release("busy")
    assert "inputs were removed during the run: shared/input" in crew("wait", code=3).text
    git(top, "stash", "pop")
    crew("run")
    assert crew.result("b") == "INPUT"


def test_a_hard_reset_deletes_only_what_fleet_recorded_as_its_own(crew, top):
    output = crew.root / "workers/a/output"
    write(output, {"before.md": "mine"})
    fails_once = f'{SAVE}; echo x > "$WORKER_OUTPUT_DIR/edited"; [ -e once ] || {{ touch once; exit 1; }}'
    committed(crew.plan(scripted("a", fails_once, retries=1)))("run")
    assert (output / "before.md").exists()
    write(output, {"data/after.md": "mine", "edited": "mine"})
    git(top, "stash", "-u")
    git(top, "stash", "pop")

    assert "were moved to" in crew("reset", "--hard").text
    assert {str(path.relative_to(output)) for path in output.rglob("*")} == {"before.md", "data", "data/after.md"}
    archived = [path for path in crew.root.glob(".fleet/archive/**/*") if path.is_file()]
    assert [(path.name, path.read_text()) for path in archived] == [("edited", "mine")]
    assert not list(crew.home.glob(".local/state/fleet/*"))


def test_an_edited_output_outlives_another_attempt_a_changed_check_and_a_hard_reset(crew):
    crew.plan(scripted("a", SAVE))("run")
    crew.write("workers/a/output/result.md", "my message")
    crew.plan(scripted("a", SAVE, check="true"))("run")
    crew.write("workers/a/output/data/report.md", "my report")
    crew.plan(scripted("a", SAVE, task="Another task.")).run()
    crew("reset", "--hard")
    archived = (path.read_text() for path in crew.root.glob(".fleet/archive/**/*.md"))
    assert sorted(archived) == ["my message", "my report"]


def test_a_users_file_that_a_stash_brings_back_during_an_attempt_stays_theirs(crew, top):
    crew.plan(scripted("first", crew.hold("one")), scripted("a", crew.hold("two"), depends_on=["first"]), signals=True)
    committed(crew).write("workers/a/output/mine.md", "mine")
    crew.launch()
    crew.await_signal("one")
    git(top, "stash", "-u", "--", "crew/workers/a")
    crew.release("one")
    crew.await_signal("two")
    git(top, "stash", "pop")
    crew.release("two")
    crew("wait")
    crew("reset", "--hard")
    assert (crew.root / "workers/a/output/mine.md").read_text() == "mine"


@pytest.mark.parametrize(
    "script, code",
    [
        ("true", 1),
        ('[ -e once ] || { touch once; echo HALF > "$WORKER_OUTPUT_DIR/r.md"; exit 1; }', 1),
        ('printf OLD > "$WORKER_OUTPUT_DIR/r.md"', 0),
    ],
)
def test_a_file_from_before_the_attempt_does_not_pass_for_its_output(crew, script, code):
    crew.plan(scripted("a", script, outputs=["r.md"], retries=1)).write("workers/a/output/r.md", "OLD")
    crew("run", code=code)


def test_no_dependent_is_given_the_old_outputs_that_a_stash_brings_back(crew, top):
    slow = scripted("slow", crew.hold("busy"))
    committed(crew.plan(scripted("a", SAVE), slow, scripted("b", READ, depends_on=["a", "slow"]), signals=True))
    commit(crew.root, {"workers/a/output/data/report.md": "OLD"})
    crew.launch()
    crew.await_signal("busy")
    until(lambda: crew.statuses()["a"] == "DONE")
    git(top, "stash")
    crew.release("busy")
    assert "were changed during the run" in crew("wait", code=3).text
    git(top, "stash", "pop")
    crew("run")
    assert crew.result("b") == "1\nFINDINGS\n"


def test_an_attempt_whose_saved_files_are_removed_under_it_is_taken_up_again(crew, top):
    workers = scripted("a", f"{SAVE}; {crew.hold('a')}"), scripted("idle", crew.hold("idle"))
    committed(crew.plan(*workers, scripted("b", READ, depends_on=["a"]), signals=True)).launch()
    for name in ("a", "idle"):
        crew.await_signal(name)
    git(top, "clean", "-fd")
    for name in ("a", "idle"):
        crew.release(name)
    crew("wait")
    assert crew.result("b") == "1\nFINDINGS\n"
    assert (crew.signalled("a"), crew.signalled("idle")) == (
        ["a"] * 2,
        ["idle"],
    )


def test_ordinary_changes_raise_no_alarm(crew):
    crew.plan(scripted("a", "rm -f nothing; cat", type="read-only"), scripted("dropped", SAVE))("run")
    shutil.rmtree(crew.root / "workers/dropped")
    text = crew.plan(scripted("a", "cat", type="read-only", task="Another task.")).run().text
    assert "removed" not in text and not (crew.root / "workers/dropped").exists()


def test_a_hard_reset_leaves_a_users_file_beside_a_review(crew):
    review_loop(crew, ["echo work > made"], ["echo verdict: lgtm"]).run()
    write(crew.root, {"iterations/1/my-notes.md": "mine"})
    assert crew("reset", "--hard").stdout.endswith("Deleted the run.\n")
    assert [path.name for path in crew.root.glob("iterations/*/*")] == ["my-notes.md"]


@pytest.mark.parametrize("depth", [1100, 2500])
def test_a_deeply_nested_output_is_handed_on_and_reset(fleet, depth):
    nest = f"import os\nfor _ in range({depth}): os.mkdir('d'); os.chdir('d')\nopen('file', 'w')"
    deep = scripted("a", f'cd "$WORKER_OUTPUT_DIR" && python3 -c "{nest}"')
    try:
        fleet.plan(deep, scripted("b", "true", depends_on=["a"]))("run")
    finally:
        fleet("reset", "--hard")
    assert not (fleet.root / "workers/a/output").exists() and holder(fleet.root / ".fleet/supervisor.lock") is None
