"""A loop that is cut off goes on in the right round, and pays for nothing twice."""

import shutil

import pytest

from tests.support.fakes import answer, fake_claude
from tests.support.fleets import scripted
from tests.support.git import files_of, git, make_repository, refs
from tests.support.loops import by_iteration, crash, outcomes, review_loop, trailers

RESULT = "fleet/crew/result"
WORK = "echo $n >> work.txt"
ITERATE, LGTM = "echo FINDING-$n; echo 'verdict: iterate'", "echo 'verdict: lgtm'"
STAGES = ("builder", "gate", "reviewer")


def held_in_round_two(fleet, repo, workspace):
    gate = f'echo "gate $FLEET_ITERATION" >> "$SIGNALS/starts"; [ $FLEET_ITERATION = 1 ] || {{ {fleet.hold("gate")}; }}'
    builds, reviews = [WORK, f"{fleet.hold('builder')}; {WORK}"], [ITERATE, f"{fleet.hold('reviewer')}; {LGTM}"]
    keys = {"repo": str(repo)} if workspace == "worktrees" else {}
    return review_loop(fleet, builds, reviews, config={"gate": gate}, **keys)


@pytest.mark.parametrize("workspace", ["in place", "worktrees"])
def test_a_supervisor_that_dies_at_each_stage_repeats_nothing(make_fleet, tmp_path, workspace):
    repo = make_repository(tmp_path / "repo")
    fleet = held_in_round_two(make_fleet("repo/crew"), repo, workspace)
    for stage in STAGES:
        fleet.launch()
        fleet.await_signal(stage)
        crash(fleet)
        fleet.release(stage)
    fleet.run()
    assert fleet.signalled("starts") == [f"{stage} {n}" for n in (1, 2) for stage in STAGES]
    assert outcomes(fleet.status()) == ["iterate", "lgtm"]
    assert "1\n2" in files_of(repo, RESULT).values()


@pytest.mark.parametrize("workspace", ["in place", "worktrees"])
def test_a_kill_at_each_stage_repeats_only_that_stage(make_fleet, tmp_path, workspace):
    repo = make_repository(tmp_path / "repo")
    fleet = held_in_round_two(make_fleet("repo/crew"), repo, workspace)
    for stage in STAGES:
        fleet.launch()
        fleet.await_signal(stage)
        fleet("kill")
        fleet.release(stage)
    status = fleet.status()
    assert (status["status"], outcomes(status)) == ("killed", ["iterate"])
    fleet.run()
    assert fleet.signalled("starts")[3:] == [f"{stage} 2" for stage in STAGES for _ in range(2)]
    assert outcomes(fleet.status()) == ["iterate", "lgtm"]
    assert "1\n2" in files_of(repo, RESULT).values()


@pytest.mark.parametrize("committed", [False, True], ids=["before its commit", "after its commit"])
def test_a_supervisor_that_dies_as_it_decides_a_round_pays_for_nothing_twice(make_fleet, tmp_path, committed):
    """These moments are too short to aim a signal at, so the test puts back what a death there would leave."""
    repo, fleet = make_repository(tmp_path / "repo"), make_fleet()
    verdict = by_iteration(answer("verdict: iterate", 0.25), answer("verdict: lgtm", 0.25))
    fake_claude(fleet, verdict)
    workers = scripted("builder", "echo x >> work.txt"), {"id": "judge", "type": "reviewer", "task": "Judge."}
    fleet.plan(*workers, stop_when={"max_iterations": 3}, repo=str(repo)).run()
    journal = fleet.root / ".fleet/run/journal.jsonl"
    journal.write_text(journal.read_text().rpartition('{"event": "iteration"')[0])
    if not committed:
        for ref in refs(repo, f"refs/**/{RESULT}"):
            git(repo, "update-ref", ref, f"{ref}^")
    assert (fleet.status()["status"], len(trailers(repo, RESULT, "Fleet-Cost"))) == ("interrupted", 1 + committed)
    fleet.run()
    status = fleet.status()
    assert (outcomes(status), status["total_cost"]) == (["iterate", "lgtm"], 0.5)
    assert trailers(repo, RESULT, "Fleet-Cost") == ["0.25", "0.25"]
    assert [worker["attempts"] for worker in status["workers"]] == [2, 2]


def test_an_edit_by_hand_during_a_pause_is_what_gets_reviewed(fleet):
    review_loop(fleet, [f"{WORK}; {fleet.hold('builder')}"], [LGTM]).launch()
    fleet.await_signal("builder")
    fleet("pause")
    fleet.release("builder")
    fleet("wait", code=3)
    fleet.write("work.txt", "by hand\n")
    fleet("resume")
    fleet("wait")
    assert files_of(fleet.root / ".fleet/run/git", RESULT) == {"work.txt": "by hand"}


def test_a_relaunched_builders_work_is_gated_again(fleet, tmp_path):
    repo = make_repository(tmp_path / "repo")
    build = 'if [ -e "$SIGNALS/reviewer" ]; then echo bad; else echo good; fi > work.txt'
    keys = {"config": {"gate": "grep good work.txt"}, "stop_when": {"max_iterations": 1}, "repo": str(repo)}
    review_loop(fleet, [build], [f"{fleet.hold('reviewer')}; {LGTM}"], **keys).launch()
    fleet.await_signal("reviewer")
    fleet("relaunch-worker", "builder")
    fleet.release("reviewer")
    fleet("wait", code=1)
    assert outcomes(fleet.status()) == ["gate_failed"]


@pytest.mark.parametrize("workspace", ["in place", "worktrees"])
def test_a_loop_goes_on_from_git_alone(make_fleet, tmp_path, workspace):
    repo = make_repository(tmp_path / "repo")
    fleet = make_fleet("repo/crew")
    fake_claude(fleet, f'echo "$PROMPT" | grep -x FINDING-. >> work.txt; echo x >> work.txt; {answer(cost=0.25)}')
    builder = {"id": "builder", "type": "code-run", "task": "Build."}
    reviewer = scripted("reviewer", f"n=$FLEET_ITERATION; if [ $n = 1 ]; then {ITERATE}; else {LGTM}; fi")
    keys = {"repo": str(repo)} if workspace == "worktrees" else {}
    fleet.plan(builder, reviewer, stop_when={"max_iterations": 1}, **keys).run(code=1)
    first = git(repo, "rev-parse", RESULT)
    shutil.rmtree(fleet.root / ".fleet")
    fleet.plan(builder, reviewer, stop_when={"max_iterations": 2}, **keys).run()
    status = fleet.status()
    assert (outcomes(status), status["total_cost"]) == (["iterate", "lgtm"], 0.5)
    assert git(repo, "rev-parse", f"{RESULT}^") == first
    assert "x\nFINDING-1\nx" in files_of(repo, RESULT).values()


def test_in_place_the_reviewer_keeps_the_first_instructions_even_with_its_state_gone(make_fleet, tmp_path):
    make_repository(tmp_path / "repo", {"CLAUDE.md": "BASE-RULE\n"})
    fleet = make_fleet("repo/crew")
    # Whichever way the instructions reach the CLI: as an argument, or as a file that one names.
    given = 'for a; do echo "$a"; [ -f "$a" ] && cat "$a"; done > "$WORKER_OUTPUT_DIR/given"'
    fake_claude(fleet, f"{given}; {answer('verdict: iterate')}")
    workers = (
        scripted("builder", "echo PLANTED > ../CLAUDE.md"),
        {"id": "reviewer", "type": "reviewer", "task": "Judge."},
    )
    for rounds in (1, 2):
        fleet.plan(*workers, stop_when={"max_iterations": rounds}).run(code=1)
        instructions = (fleet.root / "workers/reviewer/output/given").read_text()
        assert "BASE-RULE" in instructions and "PLANTED" not in instructions
        shutil.rmtree(fleet.root / ".fleet")
