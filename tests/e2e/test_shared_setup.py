"""Whole runs whose set-up leaves enough to be shared through an overlay."""

import signal
import subprocess

from fleet.base.files import walk
from fleet.base.layout import Layout
from fleet.base.locks import signal_holder, wait_until_free
from fleet.runner.job import JobFolder
from tests.support.fakes import MODEL, answer, emit, fake_claude
from tests.support.fleets import Fleet, scripted, until
from tests.support.git import files_of, make_repository
from tests.support.users import as_user

SETUP = """set -e
if test -e deps; then rm deps/lib/2; else
    for top in deps ~/cache; do mkdir -p $top/lib; (cd $top/lib; seq 70 | xargs touch); done
fi
cp requirements.txt deps/installed
"""
IS_SHARED = "test $(stat -fc %T deps) = overlayfs && test $(stat -fc %T ~) = overlayfs"


def test_an_ordinary_users_fleet_is_interrupted_moved_set_up_again_and_reset(tmp_path):
    top = make_repository(tmp_path / "code", {".gitignore": "deps/\n", "requirements.txt": "one\n"})
    fleet = Fleet(top / "crew", tmp_path / "home", tmp_path / "signals")
    fake_claude(
        fleet,
        f"""set -e; {IS_SHARED}; {emit(type="assistant", session_id="talk", message={"model": MODEL})}
        if test ! -e begun; then
            rm -r deps/lib ~/cache/lib/1; echo mine >~/cache/lib/3; touch begun; {fleet.hold("held")}
        fi
        test -e deps/lib/1; echo $(ls ~/cache/lib | wc -l) $(cat ~/cache/lib/3) >seen; echo two >requirements.txt
        {answer()}""",
    )
    sees_the_change = f"{IS_SHARED} && grep -q two deps/installed && test -e deps/lib/1 -a ! -e deps/lib/2"
    service = {"command": "touch deps/served; sleep 1000", "ready": "test -e deps/served -a -e deps/lib/1"}
    agent = {"id": "w", "task": "Work.", "target_files": ["*"], "check": f"test -e seen && {sees_the_change}"}
    reader = scripted("r", f"{sees_the_change} && ! touch deps/x", type="read-only", depends_on=["w"])
    config = {"setup": SETUP, "gate": f"{IS_SHARED} && test -e deps/lib/1"}
    fleet.plan(agent | {"services": [service]}, reader, repo="..", type="worktree", config=config, signals=True)
    fleet.program = as_user("ordinary", fleet.program, tmp_path)
    try:
        fleet.launch()
        fleet.await_signal("held")
        until(lambda: "talk" in "".join(path.read_text() for path in fleet.root.rglob("live.json")))
        socket = fleet.status()["tmux_socket"]
        for lock in (fleet.root / ".fleet/supervisor.lock", *fleet.root.rglob("claim/lock")):  # as by a power cut
            signal_holder(lock, signal.SIGKILL)
            wait_until_free(lock)
        subprocess.run(["tmux", "-S", socket, "kill-server"], check=True)
        fleet.release("held")
        fleet.root = top.rename(tmp_path / "moved") / "crew"
        fleet.run()
        assert "use plain `mv`" in JobFolder(Layout(fleet.root).job("work/w/1")).prompt.read_text()
        assert (
            fleet("shell", "w", "--", "sh", "-c", f"{sees_the_change} && rm -r deps && cat seen").stdout == "69 mine\n"
        )
        fleet("reset", "--yes")
    finally:
        fleet("kill", code=None)
    left = [entry for entry in walk(tmp_path) if entry.name in ("overlays", "70")]
    assert left == []


def test_a_command_that_cannot_rename_a_shared_folder_runs_again_from_its_start_with_copies(fleet, tmp_path):
    top = make_repository(tmp_path / "code", {".gitignore": "deps/\n", "web/requirements.txt": "one\n"})
    moves = scripted("moves", "echo once >>log; git mv web site; echo all is well", target_files=["**"])
    fails = scripted(
        "fails", "echo Invalid cross-device link; exit 1", depends_on=["moves"], type="read-only", retries=0
    )
    config = {"setup": f"cd web; {SETUP}", "setup_inputs": ["nothing"]}
    text = fleet.plan(moves, fails, repo=str(top), type="worktree", config=config).run(code=1).text
    assert text.count("jobs now get copies") == 1 and fleet.statuses() == {"moves": "DONE", "fails": "FAILED"}
    files = files_of(top, "fleet/crew/workers/moves")
    assert (files["log"], files["site/requirements.txt"]) == ("once", "one")
