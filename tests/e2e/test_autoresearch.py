"""Autoresearch loops: their decisions, what agents are told, and their stops."""

import json
import shutil

import pytest

from tests.support.agents import AGENTS
from tests.support.fakes import answer, fake_claude
from tests.support.fleets import TOP
from tests.support.git import files_of, git, make_repository, refs, users_state, write
from tests.support.loops import crash, outcomes, prompt_of, research, trailers
from tests.support.model_server import ModelServer

RESULT = "fleet/crew/result"


def score(value):
    return f"echo {value} > score; echo 'Try {value}'"


def test_only_gains_stay_and_everything_is_on_record(make_fleet, tmp_path):
    files = {"lab/program.md": "Raise the score.\n", "lab/score": "1\n", "other.txt": "x\n"}
    repo = make_repository(tmp_path / "repo", files)
    write(repo, {"lab/results.tsv": "commit\tmetric\tstatus\tdescription\nabc\t0.5\tkeep\tLast year\n"})
    fleet, before = make_fleet("repo/crew"), users_state(repo)
    attempts = [score(5), score(3), score("oops"), "echo y > ../other.txt; " + score(9), "true", score(5.5), score(7)]
    evaluate = f"{fleet.signal('eval')}; echo TAIL-$(cat score) >&2; cat score"
    problem = {"workdir": "../lab", "eval_command": evaluate, "eval_repeats": "auto", "min_gain": 0.5}
    done = research(fleet, attempts, files={}, problem=problem | {"mutable_files": "score"}).run()

    status = fleet.status()
    assert outcomes(status) == ["baseline", "keep", "discard", "crash", "rejected", "discard", "discard", "keep"]
    assert (status["status"], status["stop_reason"], status["best_metric"]) == ("completed", "max_iterations", 7)
    assert "Best: 7, from a baseline of 1" in done.text
    assert len(fleet.signalled("eval")) == 3 + 5 + 6 + 2  # the baseline's, one an attempt, and each gain's repeats
    assert trailers(repo, RESULT, "Fleet-Metric") == ["1.0", "5.0", "7.0"]
    assert files_of(repo, RESULT) == {"lab/program.md": "Raise the score.", "lab/score": "7", "other.txt": "x"}
    archived = {git(repo, "rev-parse", ref) for ref in refs(repo, "refs/fleet-archive/crew")}
    assert {row["commit"] for row in status["iterations"] if row["outcome"] not in ("baseline", "keep")} <= archived
    rows = [line.split("\t") for line in (repo / "lab/results.tsv").read_text().splitlines()]
    assert [row[1:] for row in rows[1:6]] == [
        ["0.5", "keep", "Last year"],
        ["1", "baseline", "Baseline"],
        ["5", "keep", "Try 5"],
        ["3", "discard", "Try 3"],
        ["", "crash", "Try oops"],
    ]
    assert [row[0] for row in rows[2:]] == [row["commit"][:12] for row in status["iterations"]]
    for told in (
        "Raise the score.",
        "maximize",
        "may change only score",
        "scores 5 (attempt 1",
        "Try 3 (worse by 2)",
        "TAIL-oops",
    ):
        assert told in prompt_of(fleet, "experiment", 4)
    assert (users_state(repo), (repo / "lab/score").read_text()) == (before, "1\n")


@pytest.mark.parametrize("key", ["eval_command", "check_command", "holdout_command"])
def test_a_baseline_that_fails_spends_nothing(fleet, key):
    done = research(fleet, [score(2)], problem={"mutable_files": "score", key: "echo no data >&2; exit 1"}).run(code=1)
    assert f"{key} failed: exit 1: no data" in done.text
    assert (fleet.status()["stop_reason"], fleet.signalled("starts")) == ("baseline_failed", [])


def test_a_baseline_without_a_metric_names_the_fixes_and_the_next_run_tries_again(fleet):
    problem = {"eval_command": 'cat "$SIGNALS/data" || echo No data', "mutable_files": "score"}
    done = research(fleet, ["true"], problem=problem).run(code=1)
    assert all(told in done.text for told in ("the last is `No data`", "Give a metric_regex", "`fleet reset`"))
    (fleet.signals / "data").write_text("4\n")
    assert "Best: 4" in fleet.run().text


def test_a_crash_of_the_best_is_not_blamed_on_the_candidate(fleet):
    flaky = '[ "$FLEET_ITERATION $(cat score)" != "1 1" ] && echo $(($(cat score) * 10))$(wc -l < "$SIGNALS/evals")'
    problem = {"eval_command": f"{fleet.signal('evals')}; {flaky}", "mutable_files": "score", "eval_repeats": 2}
    research(fleet, [score(9)], problem=problem).run()
    assert fleet.status()["iterations"][1]["reason"].startswith("not its own fault: on the best so far")


def test_a_lucky_run_is_not_kept_and_the_best_comes_from_fresh_runs(fleet):
    # The noise is a function of how many evals came before. An eval that finds `lucky` is lucky once.
    noise = 'echo >> "$SIGNALS/runs"; k=$(wc -l < "$SIGNALS/runs")'
    luck = '[ -e lucky ] && mkdir "$SIGNALS/luck" && luck=500'
    evaluate = f"{noise}; {luck}; echo $(($(cat score) + k % 3 + ${{luck:-0}}))"
    problem = {"eval_command": evaluate, "eval_repeats": "auto", "mutable_files": ["score", "lucky"]}
    research(fleet, ["touch lucky", score(100)], problem=problem).run()
    status = fleet.status()
    assert outcomes(status) == ["baseline", "discard", "keep"]
    assert status["best_metric"] == pytest.approx(101) and 0 < status["best_spread"] < 2


def test_a_plateau_brings_a_search_that_uses_no_iteration_and_then_a_stop(fleet):
    attempts = [score(0), score(0), score(2), *[score(0)] * 9]
    keys = {"search": {"plateau_threshold": 2}, "searching": fleet.hold("search"), "max_plateau": 3}
    research(fleet, attempts, problem={"mutable_files": "score"}, **keys).launch()
    fleet.await_signal("search")
    crash(fleet)  # which must not buy a second search
    fleet.release("search")
    fleet.run()
    status = fleet.status()
    assert (status["status"], status["stop_reason"], status["iteration"]) == ("completed", "plateau", 6)
    assert [each for each in fleet.signalled("starts") if "search" in each] == ["search 3", "search 6"]
    assert "Try 0" in prompt_of(fleet, "search", 3)
    assert ["IDEA-3" in prompt_of(fleet, "experiment", n) for n in (2, 3, 4, 6)] == [False, True, True, False]
    assert "IDEA-6" in prompt_of(fleet, "experiment", 6)


def test_a_missed_target_is_a_failure_and_more_attempts_can_reach_it(fleet):
    problem = {"mutable_files": "score", "metric_direction": "minimize"}
    attempts = [score(0), score(-3), score(-9)]
    fell_short = research(fleet, attempts, problem=problem, target_metric=-3, max_iterations=1).run(code=1)
    assert "Take the result" in fell_short.text
    status = fleet.status()
    assert (status["status"], status["stop_reason"]) == ("failed", "max_iterations")
    research(fleet, attempts, files={}, problem=problem, target_metric=-3).run()
    status = fleet.status()
    assert (status["stop_reason"], status["iteration"], status["best_metric"]) == ("target_metric", 2, -3)


def test_two_rejections_for_one_file_pause_and_five_failures_stop(fleet):
    attempts, files = ["echo > a", "echo > b", "echo | tee b c", "exit 1"], dict.fromkeys(("score", *"abc"), "1")
    files["program.md"] = "Raise the score."
    done = research(fleet, attempts, files=files, problem={"mutable_files": "score"}, max_iterations=20).run(code=3)
    assert "rejected for changing b" in done.text and "Take the result" not in done.text
    assert outcomes(fleet.status()) == ["baseline", "rejected", "rejected", "rejected"]
    fleet("resume", "--note", "Leave b alone.")
    fleet("wait", code=1)
    status = fleet.status()
    assert (status["stop_reason"], outcomes(status)[4:]) == ("workers_failed", ["crash"] * 5)
    assert "Leave b alone." in prompt_of(fleet, "experiment", 4)


def test_money_and_time_are_stop_conditions_and_the_holdout_is_still_scored(fleet):
    fake_claude(fleet, f"[ $FLEET_ITERATION = 3 ] && sleep 1000; echo 1$FLEET_ITERATION > score; {answer(cost=0.5)}")
    config = {"provider": "claude", "command": None, "budget_per_iter": 0.6}
    problem = {"mutable_files": "score", "holdout_command": "echo -$(cat score)"}
    research(fleet, ["", "", ""], config=config, problem=problem, cost_cap_usd=1.1).run()
    status = fleet.status()
    assert (status["stop_reason"], status["total_cost"], status["holdout_best"]) == ("budget", 1, -12)

    problem["holdout_command"] = "echo -1$(cat score)"
    research(fleet, ["", "", ""], files={}, config=config, problem=problem, max_seconds=0.001).run()
    status = fleet.status()
    assert (status["status"], status["stop_reason"], status["iteration"]) == ("completed", "max_seconds", 2)
    assert (status["holdout_baseline"], status["holdout_best"]) == (-11, -112)


def run_example(fleet, name, attempts):
    shutil.copytree(TOP / "examples" / name, fleet.root, dirs_exist_ok=True)
    plan = json.loads((fleet.root / "fleet.json").read_text())
    fleet.plan(**plan | {"stop_when": {"max_iterations": attempts}})("run")
    return fleet.status()


def test_the_circle_packing_example_runs_from_a_copy(fleet):
    status = run_example(fleet, "circle-packing", attempts=2)
    assert outcomes(status) == ["baseline", "keep", "discard"]
    assert status["iterations"][0]["metric"] < 2.5 < status["best_metric"] < 2.64


def test_the_speed_up_example_runs_from_a_copy(fleet):
    status = run_example(fleet, "speed-up", attempts=2)
    wrong, faster = status["iterations"][1:]
    assert wrong["outcome"] == "crash" and wrong["reason"].startswith("check_command failed")
    assert faster["metric"] > 0 and status["best_spread"] > 0  # whether a timing is kept depends on the machine


def test_claude_makes_a_keep_and_a_discard_and_searches_on_a_plateau(fleet):
    claude = AGENTS["claude"]
    tries = [(claude.shell(f"echo {value} > score"), claude.say(f"Try {value}")) for value in (5, 2, 8)]
    config = {**claude.plan, "command": None, "write": []}
    research(fleet, [""] * 3, config=config, problem={"mutable_files": "score"}, search={"plateau_threshold": 1})
    with ModelServer() as server:
        fleet.env |= claude.set_up(fleet.home, server)
        server.script(*(step for pair in tries for step in pair), marker="the worker `experiment`")
        server.script(claude.say("IDEA-EIGHT"), marker="the worker `search`")
        fleet.run()
    status = fleet.status()
    assert (outcomes(status), status["best_metric"]) == (["baseline", "keep", "discard", "keep"], 8)
    (search,), briefed = server.requests("the worker `search`"), server.requests("the worker `experiment`")[-1]
    assert "WebSearch" in search.tools and "Bash" not in search.tools
    assert "IDEA-EIGHT" in briefed.text and not {"WebSearch", "WebFetch"} & briefed.tools
    assert sum(row["cost"] for row in status["iterations"]) == pytest.approx(status["total_cost"], abs=1e-5)
