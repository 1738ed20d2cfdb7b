"""Attempts side by side, a changed eval, and loops that are cut off."""

import shutil

from fleet.engine.journal import Journal
from tests.support.fleets import until
from tests.support.git import files_of
from tests.support.loops import crash, outcomes, prompt_of, research, trailers

RESULT = "fleet/crew/result"
PARTS = {"program.md": "Raise a and b.\n", "a": "1\n", "b": "1\n"}
SUM = {"eval_command": 'echo $(cat a b) >> "$SIGNALS/evals"; echo $(($(cat a) + $(cat b)))', "mutable_files": "{a,b}"}


def await_decision(fleet, n):
    until(lambda: n in Journal(fleet.root / ".fleet/run/journal.jsonl").state.loop.iterations, f"attempt {n}")


def table(fleet):
    return (fleet.root / "results.tsv").read_text()


def test_a_late_winner_is_measured_again_on_the_new_best_and_a_conflict_is_discarded(fleet):
    edits = ["echo 5 > a", "echo 3 > b", "echo 9 > a", "echo 5 > a"]
    attempts = [f"{fleet.hold(str(n))}; {edit}" for n, edit in enumerate(edits, 1)]
    research(fleet, attempts, files=PARTS, problem=SUM, config={"max_concurrent": 4}).launch()
    for n in "1234":
        fleet.await_signal(n)
    for n in range(1, 5):
        fleet.release(str(n))
        await_decision(fleet, n)
    fleet("wait")
    status = fleet.status()
    assert outcomes(status) == ["baseline", "keep", "keep", "discard", "discard"]
    assert [row["reason"] for row in status["iterations"][3:]] == [
        "it conflicts with a newer best, in a",
        "a newer best has the same change",
    ]
    assert fleet.signalled("evals") == ["1 1", "5 1", "1 3", "5 3", "9 1", "5 1"]
    assert trailers(fleet.root, RESULT, "Fleet-Metric") == ["2.0", "6.0", "8.0"]
    assert files_of(fleet.root, RESULT) == {"program.md": "Raise a and b.", "a": "5", "b": "3"}


def test_a_changed_eval_measures_the_best_again_and_judges_a_waiting_attempt_on_it(fleet):
    """Attempt 2 began on the baseline. Under the new eval it beats the best's score, but harms the best."""
    attempts = [f"{fleet.hold('1')}; echo 5 > a", f"{fleet.hold('2')}; echo 3 > b"]
    keys = {"config": {"max_concurrent": 2}}
    research(fleet, attempts, files=PARTS, problem=SUM, **keys).launch()
    fleet.await_signal("2")
    fleet.release("1")
    await_decision(fleet, 1)
    crash(fleet)
    changed = SUM | {"eval_command": 'echo $(cat a b) >> "$SIGNALS/evals"; echo $((-$(cat a) * $(cat b)))'}
    fleet.release("2")
    done = research(fleet, [*attempts], files={}, problem=changed, **keys).run()
    status = fleet.status()
    assert fleet.signalled("evals") == ["1 1", "5 1", "5 1", "5 3"]
    assert (outcomes(status), status["best_metric"]) == (["baseline", "keep", "discard"], -5)
    assert status["iterations"][2]["reason"] == "worse by 10"
    assert "eval has changed" in done.text


def test_a_changed_scorer_outside_the_commits_is_a_changed_eval(fleet):
    problem = {"eval_command": 'sh "$FLEET_ROOT/shared/eval.sh"', "mutable_files": "score"}
    fleet.write("shared/eval.sh", "cat score\n")
    research(fleet, ["echo 2 > score"], problem=problem).run()
    fleet.write("shared/eval.sh", "echo $(($(cat score) * 100))\n")
    research(fleet, ["", "echo 1 > score"], files={}, problem=problem).run()
    status = fleet.status()
    assert (outcomes(status), status["best_metric"]) == (["baseline", "keep", "discard"], 200)
    assert "1. keep 2 by an earlier eval" in prompt_of(fleet, "experiment", 2)


def test_a_changed_check_runs_on_the_best_before_any_spending_and_no_eval_does(fleet):
    def run(check, attempts, code=0):
        problem = SUM | {"check_command": f'cat a >> "$SIGNALS/checks"; {check}'}
        return research(fleet, ["echo 5 > a"] * attempts, files=PARTS, problem=problem).run(code=code)

    run("true", 1)
    assert "check_command failed" in run("[ $(cat a) -lt 5 ]", 2, code=1).text
    run("true", 1)
    assert (fleet.signalled("checks"), fleet.signalled("evals")) == (["1", "5", "5"], ["1 1", "5 1"])
    assert fleet.signalled("starts") == ["experiment 1"]


def test_crashes_repeat_no_eval_and_no_attempt_and_git_alone_rebuilds_the_record(make_fleet):
    def noisy(fleet, **stop_when):
        """Its 2nd eval is the baseline's and its 9th confirms attempt 1. Both wait, as attempt 2 does."""
        count = 'echo >> "$SIGNALS/evals"; k=$(wc -l < "$SIGNALS/evals")'
        wait = f"case $k in 2) {fleet.hold('baseline')};; 9) {fleet.hold('confirming')};; esac"
        problem = {"eval_command": f"{count}; {wait}; echo $(($(cat score) + k % 3))", "eval_repeats": "auto"}
        attempts = ["echo 100 > score", f"{fleet.hold('attempt')}; echo 50 > score"]
        return research(fleet, attempts, problem=problem | {"mutable_files": "score"}, **stop_when)

    calm, rough = noisy(make_fleet("calm")), noisy(make_fleet("rough"))
    for stage in ("baseline", "confirming", "attempt"):
        calm.release(stage)
        rough.launch()
        rough.await_signal(stage)
        crash(rough)
        rough.release(stage)
    rough.run()
    calm.run()
    assert outcomes(rough.status()) == ["baseline", "keep", "discard"]
    for record in ("evals", "starts"):
        assert rough.signalled(record) == calm.signalled(record)
    without_commits = [[row.partition("\t")[2] for row in table(each).splitlines()] for each in (calm, rough)]
    assert without_commits[0] == without_commits[1]

    before, best = table(rough), rough.status()["best_metric"]
    shutil.rmtree(rough.root / ".fleet")
    (rough.root / "results.tsv").unlink()
    rough.run()
    assert (table(rough), rough.status()["best_metric"]) == (before, best)
    assert rough.signalled("evals") == calm.signalled("evals")


def test_a_kill_during_an_eval_is_no_crash_and_the_attempt_is_not_paid_for_again(fleet):
    evaluate = f'[ -z "$FLEET_ITERATION" ] || {{ {fleet.hold("eval")}; }}; cat score'
    research(fleet, ["echo 2 > score"], problem={"eval_command": evaluate, "mutable_files": "score"}).launch()
    fleet.await_signal("eval")
    fleet("kill")
    status = fleet.status()
    assert (status["status"], outcomes(status)) == ("killed", ["baseline"])
    fleet.release("eval")
    fleet.run()
    assert (outcomes(fleet.status()), fleet.signalled("starts")) == (["baseline", "keep"], ["experiment 1"])
