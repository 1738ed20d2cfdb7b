"""Reviewer-gated loops: their workspaces, what each side is told, and their stops."""

import shutil

import pytest

from tests.support.fakes import answer, fake_claude
from tests.support.fleets import TOP, scripted
from tests.support.git import files_of, git, make_repository, users_state, write
from tests.support.loops import outcomes, prompt_of, review_loop, trailers

RESULT = "fleet/crew/result"
WORK = "echo $n >> work.txt; echo REPORT-$n"
ITERATE, LGTM = "echo FINDING-$n; echo; echo 'verdict: iterate'", "echo 'verdict: lgtm'"


@pytest.mark.parametrize("workspace", ["in place", "in place in a repository", "worktrees"])
def test_rounds_go_from_a_failed_gate_through_a_review_to_approval(make_fleet, tmp_path, workspace):
    repo = None if workspace == "in place" else make_repository(tmp_path / "repo")
    fleet, before = make_fleet("repo/crew"), repo and users_state(repo)
    gate = "echo GATE-SAW-$(wc -l < work.txt); [ $FLEET_ITERATION != 1 ]"
    vandal = "echo spoilt >> work.txt; touch extra.txt; "
    keys = {"repo": str(repo)} if workspace == "worktrees" else {}
    review_loop(fleet, [WORK], ["", vandal + ITERATE, vandal + LGTM], config={"gate": gate}, **keys).run()

    status = fleet.status()
    assert (status["status"], status["stop_reason"], status["lgtm_count"]) == ("completed", "approved", 1)
    assert outcomes(status) == ["gate_failed", "iterate", "lgtm"]
    assert all((row["files"], row["added"]) == (1, 1) and row["seconds"] > 0 for row in status["iterations"])
    assert fleet.signalled("starts") == ["builder 1", "builder 2", "reviewer 2", "builder 3", "reviewer 3"]
    assert "GATE-SAW-1" in prompt_of(fleet, "builder", 2)
    assert "FINDING-2" in prompt_of(fleet, "builder", 3)
    for given in ("Build the thing.", "REPORT-3", "+1\n+2\n+3\n", "GATE-SAW-3", "FINDING-2", "`verdict: lgtm`"):
        assert given in prompt_of(fleet, "reviewer", 3)
    assert "FINDING-2" in (fleet.root / "iterations/2/review.md").read_text()
    assert "REPORT-2" in (fleet.root / "iterations/2/builder.log").read_text()

    commits = repo or fleet.root / ".fleet/run/git"
    assert trailers(commits, RESULT, "Fleet-Outcome") == outcomes(status)
    assert trailers(commits, RESULT, "Fleet-Iteration") == ["1", "2", "3"]
    assert trailers(commits, RESULT, "Fleet-Cost") == ["0"] * 3
    work = {name.removeprefix("crew/"): text for name, text in files_of(commits, RESULT).items() if name != "README.md"}
    assert work == {"work.txt": "1\n2\n3"}
    assert (fleet.root / "work.txt").exists() == (workspace != "worktrees")
    assert users_state(repo) == before if repo else not (fleet.root / ".git").exists()


def test_the_predecessors_reviewer_prompt_and_approvals_in_a_row(fleet):
    """Neither the gate's files nor the reviewer's count as a change, which would start the count again."""
    find = "for d in $(ls iterations | sort -n); do [ -e iterations/$d/review.md ] || last=$d; done"
    notes = 'echo $n > "$WORKER_OUTPUT_DIR/notes"'
    verdicts = ("lgtm", "iterate", "lgtm", "lgtm")
    reviews = [f"{find}; {notes}; echo '**verdict: {each}**' > iterations/$last/review.md" for each in verdicts]
    config = {"gate": f"{fleet.signal('gate')}; echo GATE-$FLEET_ITERATION | tee coverage.txt"}
    old = {"iterations/1/builder.log": "old\n", "iterations/1/review.md": "old\n", "iterations/7/builder.log": "old\n"}
    write(fleet.root, old | {"iterations/0/notes.txt": "mine\n"})
    done = review_loop(fleet, [WORK], reviews, config=config, stop_when={"reviewer_lgtm_count": 2}).run()
    (archive,) = (fleet.root / ".fleet/archive").iterdir()
    assert {name: (archive / name).read_text() for name in old} == old and str(archive) in done.text
    assert (fleet.root / "iterations/0/notes.txt").exists()
    assert "Nothing ran" not in done.text and "Nothing ran" in fleet.run().text
    status = fleet.status()
    assert (outcomes(status), status["lgtm_count"]) == (list(verdicts), 2)
    assert [each for each in fleet.signalled("starts") if "builder" in each] == ["builder 1", "builder 3"]
    assert len(fleet.signalled("gate")) == 2
    assert "GATE-3" in prompt_of(fleet, "reviewer", 4)
    assert "REPORT-3" in (fleet.root / "iterations/4/builder.log").read_text()


def test_builders_run_as_a_graph_and_a_conflict_fails_the_round(fleet, tmp_path):
    repo = make_repository(tmp_path / "repo")
    peer = scripted("peer", "if [ $FLEET_ITERATION = 1 ]; then echo x > work.txt; else echo x > peer.txt; fi")
    after = scripted("after", "cp work.txt copy.txt", depends_on=["builder"])
    review_loop(fleet, [WORK], [LGTM], peer, after, repo=str(repo)).run()
    assert outcomes(fleet.status()) == ["failed", "lgtm"]
    assert "both changed work.txt" in prompt_of(fleet, "builder", 2)
    assert files_of(repo, RESULT) == {"README.md": "hello", "work.txt": "2", "copy.txt": "2", "peer.txt": "x"}


def test_prompts_stay_bounded_and_the_last_review_outlives_a_failed_round(fleet):
    long_review = "seq 2000 | sed s/^/FINDING-$n-/; echo; echo 'verdict: iterate'"
    builds = [WORK, "exit 1", WORK]
    review_loop(fleet, builds, [long_review], stop_when={"max_iterations": 13}).run(code=1)
    status = fleet.status()
    assert (status["stop_reason"], status["iteration"]) == ("max_iterations", 13)
    assert "FINDING-1-2000" in prompt_of(fleet, "builder", 3)
    assert "builder failed: exit 1" in prompt_of(fleet, "builder", 3)
    last = prompt_of(fleet, "builder", 13)
    assert "FINDING-12-2000" in last
    assert "Round 11, iterate" in last and "FINDING-11-2000" not in last
    assert "Round 3," not in last
    assert len(last) < len(prompt_of(fleet, "builder", 12)) + 100

    review_loop(fleet, builds, [LGTM], stop_when={"max_iterations": 14}).run()
    assert fleet.signalled("starts")[-3:] == ["reviewer 13", "builder 14", "reviewer 14"]


def test_three_rounds_without_a_change_are_a_stall(fleet):
    review = 'echo $n > "$WORKER_OUTPUT_DIR/notes"; ' + ITERATE
    config = {"gate": "echo $FLEET_ITERATION > coverage.txt"}
    done = review_loop(fleet, ["true", "true", WORK, "true"], [review], config=config).run(code=1)
    status = fleet.status()
    assert (status["stop_reason"], status["iteration"]) == ("stalled", 6)
    assert "changed nothing in 3 rounds" in done.text


def test_five_failed_rounds_stop_the_loop_and_another_run_goes_on(fleet):
    done = review_loop(fleet, [*["echo broken >&2; exit 1"] * 6, WORK], [LGTM]).run(code=1)
    status = fleet.status()
    assert (status["stop_reason"], outcomes(status)) == ("workers_failed", ["failed"] * 5)
    assert "5 rounds in a row failed" in done.text and "broken" in done.text
    fleet.run()
    assert outcomes(fleet.status())[5:] == ["failed", "lgtm"]


def test_money_and_time_stop_the_loop(make_fleet):
    fleet = make_fleet()
    fake_claude(fleet, f"echo x >> work.txt; {answer(cost=0.5)}")
    builder = {"id": "builder", "type": "code-run", "task": "Build.", "max_budget_per_iter": 0.6}
    fleet.plan(builder, scripted("reviewer", ITERATE, type="reviewer"), stop_when={"cost_cap_usd": 1.1}).run(code=1)
    status = fleet.status()
    assert (status["stop_reason"], status["total_cost"]) == ("budget", 1.0)
    assert [row["cost"] for row in status["iterations"]] == [0.5, 0.5]

    slow = make_fleet("slow")
    review_loop(slow, ["sleep 1000"], [LGTM], stop_when={"max_seconds": 1}).run(code=1)
    status = slow.status()
    assert (status["status"], status["stop_reason"], status["iterations"]) == ("failed", "max_seconds", [])


def test_the_example_runs_from_a_copy(fleet):
    shutil.copytree(TOP / "examples/review-loop", fleet.root, dirs_exist_ok=True)
    fleet("run")
    assert outcomes(fleet.status()) == ["gate_failed", "iterate", "lgtm"]
    assert "unicodedata" in git(fleet.root / ".fleet/run/git", "show", "fleet/review-loop/result:slug.py")
