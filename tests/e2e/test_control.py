"""Starting, stopping and steering a fleet, and looking in on it."""

import json
import os
import shlex
import signal
import subprocess
import uuid

import pytest

from tests.support.fleets import scripted, until


@pytest.fixture
def chain(fleet):
    """`first` holds until it is released, and `second` follows it."""
    first = scripted("first", f"echo thinking hard; {fleet.hold('first')}; echo answer")
    return fleet.plan(first, scripted("second", f"{fleet.signal('second')}; cat", depends_on=["first"]), signals=True)


def tmux(socket, *args):
    return subprocess.run(["tmux", "-S", socket, *args], capture_output=True, text=True).stdout


def test_workers_outlive_the_terminal_and_the_supervisor(chain):
    terminal = chain.spawn("run", "--yes", start_new_session=True)
    chain.await_signal("first")
    os.killpg(terminal.pid, signal.SIGHUP)
    terminal.wait()
    status = chain.status()
    assert status["status"] == "running"

    os.kill(status["supervisor_pid"], signal.SIGKILL)
    assert "fleet run" in chain("wait", code=1).stdout
    assert (chain.status()["status"], chain.statuses()["first"]) == ("interrupted", "RUNNING")
    chain.release("first")
    until(lambda: chain.statuses()["first"] == "WAITING")

    chain("run")
    assert chain.signalled("first") == ["first"]
    assert "answer" in chain.result("second")


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupted_run_stops_the_workers_and_the_next_runs_them_again(chain, number, code):
    running = chain.spawn("run", "--yes")
    chain.await_signal("first")
    running.send_signal(number)
    assert running.wait() == code
    assert "Go on with: fleet run" in running.stdout.read()
    assert chain.statuses() == {"first": "KILLED", "second": "SKIPPED"}
    chain.release("first")
    chain("run")
    assert chain.workers()["first"]["attempts"] == 2


def test_nothing_starts_twice_unless_it_is_forced(chain):
    launches = [chain.spawn("launch", "--yes") for _ in range(3)]
    assert [launch.wait() for launch in launches] == [0, 0, 0]
    assert sorted("Launched." in launch.stdout.read() for launch in launches) == [False, False, True]
    chain.await_signal("first")
    assert "running" in chain("reset", code=2).text
    chain("launch", "--force-relaunch")
    chain.await_signal("first", 2)
    follower = chain.spawn("run")
    chain.release("first")
    assert follower.wait() == 0
    assert (len(chain.signalled("first")), len(chain.signalled("second"))) == (2, 1)


def test_pause_lets_jobs_finish_and_resume_brings_a_note(chain):
    chain.launch()
    chain.await_signal("first")
    chain("pause")
    chain.release("first")
    assert "fleet resume" in chain("wait", code=3).stdout
    status = chain.status()
    assert (status["status"], status["paused"]) == ("paused", True)
    assert chain.statuses() == {"first": "DONE", "second": "PENDING"}
    chain("run", code=3)

    chain("resume", "--note", "Mind the gap.")
    chain("wait")
    chain("resume")
    chain("wait")
    assert "Mind the gap." in chain.result("second")
    assert chain.signalled("first") + chain.signalled("second") == ["first", "second"]


def test_a_pause_file_made_and_removed_by_hand(fleet):
    workers = scripted("long", fleet.hold("long")), scripted("a", fleet.hold("a"))
    fleet.plan(*workers, scripted("b", fleet.signal("b"), depends_on=["a"]), signals=True).launch()
    fleet.await_signal("a")
    fleet.await_signal("long")
    fleet.write(".paused", "")
    fleet.release("a")
    until(lambda: fleet.statuses()["a"] == "DONE")
    assert fleet.statuses()["b"] == "PENDING"
    (fleet.root / ".paused").unlink()
    fleet.await_signal("b")


def test_kill_reaches_a_worker_that_has_not_started_and_one_in_its_check(fleet):
    fleet.plan(
        scripted("checked", "true", check=fleet.hold("check")),
        scripted("gate", fleet.hold("gate")),
        scripted("later", fleet.signal("later"), depends_on=["gate"]),
        signals=True,
    ).launch()
    fleet.await_signal("check")
    assert "no worker lator" in fleet("kill", "lator", code=2).text
    fleet.cwd = fleet.root
    fleet("kill", "later", root=False)
    fleet("kill", "checked", "--force")
    fleet.release("gate")
    fleet("wait", code=1)
    assert fleet.statuses() == {"checked": "KILLED", "gate": "DONE", "later": "KILLED"}
    assert not fleet.signalled("later")
    assert fleet.status()["stop_reason"] == "workers_failed"


def test_kill_needs_neither_a_supervisor_nor_a_readable_plan(chain):
    chain.launch()
    chain.await_signal("first")
    status = chain.status()
    os.kill(status["supervisor_pid"], signal.SIGKILL)
    chain.write("fleet.json", "{ broken")
    chain("kill", "all")
    assert (chain.status()["status"], chain.statuses()["first"]) == ("killed", "KILLED")
    assert not os.path.exists(status["tmux_socket"])


def test_relaunch_runs_one_worker_and_its_dependents_while_the_rest_go_on(fleet):
    ran = fleet.signal("ran")
    fleet.plan(
        scripted("a", ran),
        scripted("b", f"{ran}; {fleet.hold('b')}", depends_on=["a"]),
        scripted("other", fleet.hold("other")),
        scripted("broken", "false"),
        signals=True,
    )
    follower = fleet.spawn("run", "--yes")
    fleet.await_signal("b")
    fleet("relaunch-worker", "a")
    fleet.await_signal("b", 2)
    fleet.release("b")
    fleet.release("other")
    assert follower.wait() == 1
    assert fleet.signalled("ran") == ["a", "b", "a", "b"]
    assert {id: worker["attempts"] for id, worker in fleet.workers().items()} == {
        "a": 2,
        "b": 2,
        "other": 1,
        "broken": 1,
    }


def test_panes_and_logs_are_readable(chain):
    chain.launch()
    chain.await_signal("first")
    socket = chain.status()["tmux_socket"]
    assert "first" in tmux(socket, "list-windows", "-F", "#W").split()
    until(lambda: "thinking hard" in tmux(socket, "capture-pane", "-p", "-t", "=fleet:=first"))
    assert "needs a terminal" in chain("attach", "first", code=2).text
    assert "PENDING" in chain("view", "second").stdout
    viewer, feeder = chain.spawn("view", "first", "-f"), chain.spawn("feed", "-f")
    chain.release("first")
    assert "answer" in viewer.communicate()[0]
    fed = feeder.communicate()[0]
    assert fed.index("first: thinking hard") < fed.index("first: DONE") < fed.index("second: started")
    assert chain("feed", "--agent", "first", "--type", "say", "--lines", 1).stdout.endswith(" first: answer\n")
    assert len(chain("view", "first", "--lines", 2).stdout.splitlines()) == 2
    assert "code-run" in chain("status", "-v").stdout


def test_on_a_terminal_run_asks_shows_a_table_and_attach_opens_the_window(chain):
    socket = f"/tmp/fleet-test-{uuid.uuid4().hex}"

    def open_terminal(name, *command):
        line = shlex.join(chain.argv(*command)) + "; echo exit $?; sleep 1000"
        argv = ["tmux", "-S", socket, "-f", os.devnull, "new-session", "-d", "-x80", "-y24", "-s", name, line]
        subprocess.run(argv, env=chain.env, check=True)

    def shows(name, *words):
        until(lambda: all(word in tmux(socket, "capture-pane", "-p", "-t", name) for word in words), words)

    try:
        open_terminal("run", "run")
        shows("run", "grants", "[y/N]")
        tmux(socket, "send-keys", "-t", "run", "y", "Enter")
        shows("run", "RUNNING", "PENDING", "thinking hard")
        open_terminal("attach", "attach", "first")
        shows("attach", "thinking hard")
        chain.release("first")
        shows("run", "2/2 done", "exit 0")
        shows("attach", "windows have closed", "exit 0")
    finally:
        tmux(socket, "kill-server")
        os.unlink(socket)


def test_commands_that_only_look_write_nothing(chain):
    before = sorted(chain.root.rglob("*"))
    assert "second ← first" in chain("validate").stdout
    assert json.loads(chain("validate", "--json").stdout)["workers"][1]["depends_on"] == ["first"]
    assert "w0 --> w1" in chain("graph", "--mermaid").stdout
    assert "nothing was started" in chain("run", "--dry-run").stdout
    assert "workers" in json.loads(chain("schema", root=False).stdout)["properties"]
    assert "not been launched" in chain("wait", code=2).text
    assert "not running" in chain("kill").stdout
    assert "--yes" in chain("launch", code=2).text
    assert sorted(chain.root.rglob("*")) == before


def test_bad_input_is_exit_2_with_the_cause(fleet):
    assert "no fleet.json" in fleet("run", code=2).text
    assert "fleet list" in fleet("status", "nowhere", root=False, code=2).text
    fleet.plan({"id": "a", "task": "x", "depends_on": ["b"], "modle": "x"})
    refused = fleet("validate", "--json", code=2)
    assert len(json.loads(refused.stdout)["problems"]) == 2
    assert "Traceback" not in refused.text
