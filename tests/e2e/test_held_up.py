"""Nothing holds the supervisor beyond `kill --force`, or makes it blame a worker for fleet's own trouble."""

import os
import shutil
import signal
import sys

import pytest

from fleet.base.locks import holder
from tests.support.fakes import processes_naming
from tests.support.fleets import TOP, scripted, until
from tests.support.git import make_repository


def test_force_ends_a_supervisor_and_a_runner_that_do_not_answer(fleet):
    fleet.plan(scripted("a", fleet.hold("busy")), signals=True).launch()
    fleet.await_signal("busy")
    locks = fleet.root / ".fleet/supervisor.lock", fleet.root / ".fleet/run/jobs/work+a+1/claim/lock"
    for lock in locks:
        os.kill(holder(lock), signal.SIGSTOP)
    patient = fleet.spawn("kill")
    until(lambda: holder(fleet.root / ".fleet/launch.lock") is not None, "the first kill to wait")

    assert "Killed the fleet" in fleet("kill", "--force").text
    assert patient.wait() == 0 and [holder(lock) for lock in locks] == [None, None]
    assert fleet.status()["status"] == "killed"


def test_force_ends_a_hook_that_hangs(fleet):
    fleet.plan(scripted("a", "true"), on_complete_hook=fleet.hold("hook")).launch()
    fleet.await_signal("hook")
    fleet("kill", "--force")
    until(lambda: not processes_naming(str(fleet.signals)), "the hook to end")
    assert fleet.status()["status"] == "completed"


@pytest.mark.parametrize("id", ["None", "all"])
def test_a_worker_with_one_of_fleets_words_for_its_id_is_killed_alone(fleet, tmp_path, id):
    top = make_repository(tmp_path / "repo")
    workers = (scripted(name, f"{fleet.hold(name)}; touch {name}", target_files=[name]) for name in (id, "other"))
    fleet.plan(*workers, repo=str(top), signals=True, config={"gate": fleet.signal("gated")}).launch()
    fleet.await_signal(id)
    fleet("kill", id)
    fleet.release("other")
    fleet("wait", code=1)
    assert fleet.statuses() == {id: "KILLED", "other": "DONE"} and fleet.signalled("gated")


def test_a_worker_named_gate_and_the_gate_have_their_own_logs(fleet, tmp_path):
    worker = scripted("gate", "echo WORKER | tee made", target_files=["made"])
    fleet.plan(worker, repo=str(make_repository(tmp_path / "repo")), config={"gate": "echo CHECKED"}).run()
    assert "CHECKED" not in fleet("view", "gate").text and "CHECKED" in fleet("view", "_gate").text


@pytest.mark.parametrize("missing", ["", "agents/command.py"])
def test_a_reinstall_during_a_run_pauses_it_and_blames_no_worker(fleet, tmp_path, missing):
    def install():
        shutil.copytree(TOP / "fleet", tmp_path / "site/fleet", dirs_exist_ok=True)

    install()
    (tmp_path / "site/sitecustomize.py").write_text(f"import sys; sys.path[:] = [p for p in sys.path if p != '{TOP}']")
    fleet.env["PYTHONPATH"], fleet.program = str(tmp_path / "site"), [fleet.program[0], "-B", *fleet.program[1:]]
    chain = (scripted(name, "true", depends_on=[before]) for before, name in ("ab", "bc"))
    fleet.plan(scripted("a", fleet.hold("busy")), *chain, signals=True).launch()
    fleet.await_signal("busy")
    (shutil.rmtree if not missing else os.unlink)(tmp_path / "site/fleet" / missing)
    fleet.release("busy")
    until(lambda: holder(fleet.root / ".fleet/supervisor.lock") is None, "the supervisor's end")

    install()
    status = fleet.status()
    assert status["status"] == "paused" and "reinstalled" in status["reason"] and not status["summary"]["failed"]
    fleet.run()
    assert fleet.signalled("busy") == ["a"]


def test_a_failure_is_seen_when_fleets_parent_ignores_its_children(fleet):
    ignoring = "import os, signal as s, sys; s.signal(s.SIGCHLD, s.SIG_IGN); os.execv(sys.argv[1], sys.argv[1:])"
    fleet.program = [sys.executable, "-c", ignoring, *fleet.program]
    assert "on_complete_hook failed" in fleet.plan(scripted("a", "true"), on_complete_hook="false").run(code=1).text
