"""What a loop claims rests on enough runs, in the baseline's unit, and its reasons agree with its numbers."""

import shutil

import pytest

from tests.support.loops import outcomes, research

EMPTY_EDIT = "echo $FLEET_ITERATION > note"
COUNT = 'echo >> "$SIGNALS/runs"; k=$(wc -l < "$SIGNALS/runs")'
NOISY = {"metric_direction": "minimize", "eval_repeats": "auto", "mutable_files": ["score", "note"]}


def in_turn(*values):
    """An eval that prints these values, one a run. The last one repeats."""
    cases = "".join(f"{k if k < len(values) else '*'}) echo {value};; " for k, value in enumerate(values, 1))
    return NOISY | {"eval_command": f"{COUNT}; case $k in {cases}esac"}


def printing(fleet, baseline, *candidates, regex, **problem):
    """A loop whose eval prints the file `score`, and whose attempts write these lines to it."""
    files = {"program.md": "Lower it.\n", "score": f"{baseline}\n"}
    problem = {"mutable_files": "score", "metric_direction": "minimize", "metric_regex": regex, **problem}
    return research(fleet, [f"echo '{line}' > score" for line in candidates], files=files, problem=problem)


def test_two_lucky_runs_reach_no_target_and_make_no_gain(fleet):
    problem = in_turn(100, 110, 90, 100, 110, 90, 70, 70, 100)
    research(fleet, [EMPTY_EDIT] * 2, problem=problem, target_metric=75).run(code=1)
    status = fleet.status()
    assert outcomes(status) == ["baseline", "discard", "discard"]
    assert (status["stop_reason"], status["best_metric"]) == ("max_iterations", status["iterations"][0]["metric"])


def test_a_lucky_baseline_does_not_reach_the_target(fleet):
    research(fleet, ["true"], problem=in_turn(70, 70, 70, 100), target_metric=75).run(code=1)
    assert fleet.status()["best_metric"] > 75


def test_a_baseline_that_does_reach_the_target_says_that_nothing_was_kept(fleet):
    done = research(fleet, ["true"], problem=in_turn(70), target_metric=75).run()
    assert "nothing was kept: the baseline itself reached the target of 75" in done.text


def test_a_target_that_is_set_later_needs_more_runs_and_they_are_not_repeated(fleet):
    problem = in_turn(70, 71, 69, 70, 71, 69, 100)
    research(fleet, ["true"], problem=problem).run()
    for _ in range(2):
        research(fleet, ["true"], files={}, problem=problem, target_metric=75).run(code=1)
        assert len(fleet.signalled("runs")) == 8


def test_a_lucky_run_of_a_coarse_metric_is_not_kept(fleet):
    research(fleet, [EMPTY_EDIT], problem=in_turn(5, 5, 5, 4, 5)).run()
    assert outcomes(fleet.status()) == ["baseline", "discard"]


def test_a_candidate_that_beats_the_baselines_score_is_not_called_worse(fleet):
    research(fleet, [EMPTY_EDIT], problem=in_turn(100, 101, 99, 100, 101, 99, 85, 55, 85)).run()
    row = fleet.status()["iterations"][1]
    assert (row["outcome"], row["metric"]) == ("discard", 85)
    assert row["reason"].startswith("no gain, as the eval has drifted: 85 against 55 for the best")


def test_another_unit_is_a_crash_even_when_the_loop_goes_on_from_git_alone(fleet):
    lines, regex = ["mean: 950.0 ms", "mean: 1.210 s", "mean: 1.3 s", "mean: 900.0 ms (run 7)"], r"mean:\s+([0-9.]+)"
    printing(fleet, *lines[:2], regex=regex).run()
    shutil.rmtree(fleet.root / ".fleet")
    printing(fleet, *lines, regex=regex).run()
    status = fleet.status()
    assert (outcomes(status), status["best_metric"]) == (["baseline", "crash", "crash", "keep"], 900)
    assert "`mean: 1.3 s` has `s` beside it, but the baseline's had `ms`" in status["iterations"][2]["reason"]


def test_a_part_of_a_number_is_a_crash(fleet):
    printing(fleet, "real 0m41.5s", "real 1m02.0s", "real 0m0,93s", "real 0m40.0s", regex=r"([0-9.]+)s$").run()
    status = fleet.status()
    assert (outcomes(status), status["best_metric"]) == (["baseline", "crash", "crash", "keep"], 40)
    assert "captures only `02.0` of a number in `real 1m02.0s`" in status["iterations"][1]["reason"]


def test_a_holdout_in_another_unit_gives_no_score(fleet):
    holdout = "grep -q 5 score && echo 't 950 ms' || echo 't 1.2 s'"
    done = printing(fleet, "t 5", "t 4", regex=r"t ([0-9.]+)", holdout_command=holdout).run()
    assert (fleet.status()["holdout_best"], "The best has no holdout score" in done.text) == (None, True)


@pytest.mark.parametrize("form", [r"\033[1m%s\033(B\033[m", r"working\r\033[2K%s\033[K"])
def test_a_metric_among_terminal_escapes_is_read(fleet, form):
    problem = {"mutable_files": "score", "eval_command": rf"printf '{form}\n' $(cat score)"}
    research(fleet, ["echo 2 > score"], problem=problem).run()
    assert fleet.status()["best_metric"] == 2


def test_a_best_that_fails_a_tightened_check_is_named_with_the_fixes(fleet):
    research(fleet, ["echo 5 > score"], problem={"mutable_files": "score"}).run()
    problem = {"mutable_files": "score", "check_command": "grep -q 1 score"}
    research(fleet, ["", "true"], files={}, problem=problem).run(code=1)
    status = fleet.status()
    assert status["stop_reason"] == "baseline_failed"
    for told in ("the best so far (attempt 1, ", "check_command failed", "correct fleet.json", "`fleet reset`"):
        assert told in status["reason"]


def test_a_changed_env_runs_the_check_on_the_best_again(fleet):
    problem = {"mutable_files": "score", "check_command": '[ -z "$STRICT" ]'}
    research(fleet, ["true"], problem=problem).run()
    env = {"SIGNALS": str(fleet.signals), "STRICT": "1"}
    assert "check_command failed" in research(fleet, ["true"], problem=problem, config={"env": env}).run(code=1).text
