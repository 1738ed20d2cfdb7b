"""`status --watch`, in a real terminal and without one."""

import json
import subprocess
import tempfile

import pytest

from tests.support.fleets import scripted, until
from tests.support.git import files_of, make_repository


@pytest.fixture
def tmux(fleet):
    """Commands to a tmux server of the test's own."""
    with tempfile.TemporaryDirectory() as folder:

        def tmux(*words):
            argv = ["tmux", "-u", "-f", "/dev/null", "-S", f"{folder}/socket", *words]
            return subprocess.run(argv, env=fleet.env, capture_output=True, text=True).stdout

        yield tmux
        tmux("kill-server")


@pytest.fixture
def press(tmux):
    def press(*keys, then):
        tmux("send-keys", "--", *keys)
        until(lambda: then in tmux("capture-pane", "-p"), f"the screen to show {then!r}")
        return tmux("capture-pane", "-p")

    return press


def test_steering_a_fleet_from_a_real_terminal(fleet, tmux, press):
    fleet.plan(
        scripted("web", "echo 'a stranger wrote this'", type="research"),
        scripted("slow", f"printf 'at \\033[2Jwork\\n'; {fleet.hold('slow')}"),
        scripted("fix", "echo mended", depends_on=["web"]),
        signals=True,
    ).launch()
    tmux("new-session", "-d", "-x", "80", "-y", "24", *fleet.argv("status", "--watch"))
    press(then="fix untrusted  waiting")
    press("End", "Up", then=r"at \x1b[2Jwork")
    press(then="attach")
    press("Enter", then="slow*")  # tmux's own status line
    press("C-b", "d", then="kill all")
    press("p", then="(pausing)")
    press("p", then="p pause")
    press("Down", then="a approve")
    press("a", then="│ a stranger wrote this")
    press("y", then="fix untrusted  done")
    press("Up", "k", then="Kill slow?")
    press("y", then="■ slow")
    fleet("wait", code=1)
    assert fleet.statuses() == {"web": "DONE", "slow": "KILLED", "fix": "DONE"}
    tmux("send-keys", "q")
    until(lambda: not tmux("list-panes"), "the dashboard to close")


def test_reading_picking_and_telling_from_a_real_terminal(fleet, tmux, press, tmp_path):
    top = make_repository(tmp_path / "repo")
    candidates = [{"command": f"cat > fix; printf '{n}\\033[2J' > which"} for n in (1, 2, 3)]
    fleet.plan(
        scripted("fix", "true", target_files=["fix", "which"], candidates=candidates, judge="Choose."),
        scripted("copy", "cp fix copy", target_files=["copy"], depends_on=["fix"]),
        repo=str(top),
        type="worktree",
        config={"provider": "command", "command": "echo 'winner: none'"},
    ).run(code=3)
    tmux("new-session", "-d", "-x", "80", "-y", "30", *fleet.argv("status", "--watch"))
    shown = press(then="q quit")
    assert all(f"Choose {letter}" in shown for letter in "ABC") and "w pick" not in shown
    press("Down", then="w pick")
    press("d", then="The work of fix-1")
    press("End", then=r"+1\x1b[2J")
    press("q", then="w pick")
    press("w", then="Pick fix-1?")
    press("y", then="completed")
    press("Home", "t", then="Tell fix")
    assert "paid for, again" in press("-v is wrong", "Enter", then="Go ahead?")
    press("n", then="Nothing was done.")
    press("t", then="Tell fix")
    press("-q is right", "Enter", then="Go ahead?")
    press("y", then="Told fix")
    fleet("wait")
    told = files_of(top, "fleet/crew/result")["copy"]
    assert "-q is right" in told and "-v is wrong" not in told


def test_without_a_terminal_each_change_is_printed_until_the_end(fleet):
    fleet.plan(scripted("a", fleet.hold("a")), signals=True)
    assert "pending" in fleet("status", "--watch").stdout
    fleet.launch()
    fleet.await_signal("a")
    watcher = fleet.spawn("status", "--watch", "--json")
    seen = [json.loads(watcher.stdout.readline())]
    fleet.release("a")
    seen += map(json.loads, watcher.stdout)
    assert watcher.wait() == 0
    assert (seen[0]["status"], seen[-1]["status"]) == ("running", "completed")
    facts = [json.dumps(each | {"elapsed_seconds": 0}) for each in seen]
    assert len(set(facts)) == len(facts)
