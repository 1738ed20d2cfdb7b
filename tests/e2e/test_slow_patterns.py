"""A user's pattern or schema that would run for ever fails one attempt, by name."""

import json

import psutil

from fleet.base.locks import holder
from tests.support.fleets import scripted, until
from tests.support.loops import outcomes, research

SENTENCE = "the quick brown fox jumps over the lazy dog and then runs far away into the woods"


def is_spinning(process):
    try:
        return process.cpu_times().user > 0.3
    except psutil.NoSuchProcess:
        return False


def test_a_slow_metric_regex_is_a_crash_and_the_loop_goes_on(fleet):
    files = {"program.md": "Raise it.\n", "score": "final score: 1\n"}
    attempts = [f"echo {SENTENCE} >> score", "echo 'final score: 2' > score"]
    problem = {"mutable_files": "score", "metric_regex": r"^(?:\w+\s?)+: (\S+)"}
    research(fleet, attempts, files=files, problem=problem).run()
    status = fleet.status()
    assert outcomes(status) == ["baseline", "crash", "keep"]
    assert all(told in status["iterations"][1]["reason"] for told in (problem["metric_regex"], "no repeat inside"))


def test_the_supervisor_starts_other_jobs_and_can_be_killed_while_a_pattern_spins(fleet):
    files = {"program.md": "Raise it.\n", "score": "final score: 1\n"}
    attempts = [f"echo {SENTENCE} >> score", fleet.hold("second"), fleet.hold("third")]
    problem = {"mutable_files": "score", "metric_regex": r"^(?:\w+\s?)+: (\S+)"}
    research(fleet, attempts, files=files, problem=problem, config={"max_concurrent": 2}).launch()
    supervisor = psutil.Process(holder(fleet.root / ".fleet/supervisor.lock"))
    until(lambda: any(map(is_spinning, supervisor.children())), "the pattern to spin")
    fleet.release("second")
    fleet.await_signal("third")
    fleet("kill")
    assert fleet.status()["status"] == "killed"


def test_a_slow_pattern_in_a_schema_fails_its_worker_and_no_other(fleet):
    schema = {"properties": {"id": {"pattern": "^a"}, "text": {"pattern": r"^(\w+\s?)+$"}}}
    answers = {"slow": {"id": "a", "text": f"{SENTENCE}!"}, "quick": {"id": "a", "text": SENTENCE}}
    workers = (scripted(id, f"echo '{json.dumps(answer)}'", output_schema=schema) for id, answer in answers.items())
    fleet.plan(*workers).run(code=1)
    assert fleet.statuses() == {"slow": "FAILED", "quick": "DONE"}
    assert r"its pattern `^(\w+\s?)+$` is too slow" in fleet.workers()["slow"]["reason"]


def test_a_schema_whose_references_double_at_each_step_is_refused(fleet):
    steps = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    fleet.plan(scripted("a", "true", output_schema={"$ref": "#/$defs/0", "$defs": steps | {"40": True}}))
    assert "the schema took over 3 s to check" in fleet("validate", code=2).text
