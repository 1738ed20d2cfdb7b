"""`fleet shell`: a worker's sandbox, on copies that leave no trace."""

import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import termios

import pytest

from fleet.base.files import walk
from tests.support.fleets import scripted, until
from tests.support.git import make_repository, write
from tests.support.journals import Written
from tests.support.loops import research
from tests.support.web import web_server

SANDBOXES = pytest.mark.parametrize("sandbox", ["bwrap", "srt"])


@pytest.fixture
def top(tmp_path):
    return make_repository(tmp_path / "code/my repo", {".gitignore": "deps/\n", "count": "1\n"})


def everything(*folders):
    """Each path below the folders, with a file's content."""
    entries = (entry for folder in folders for entry in walk(folder))
    return {each.path: each.is_file() and open(each.path, "rb").read() for each in entries}


def sh(fleet, id, script, *options, code=0):
    return fleet("shell", id, *options, "--", "sh", "-ec", script, code=code)


@SANDBOXES
def test_failed_work_is_there_with_set_ups_files_and_nothing_is_changed(make_fleet, top, sandbox):
    fleet = make_fleet("code/crew")
    fleet.env |= {"FLEET_SANDBOX": sandbox, "PASSED": "passed", "ANTHROPIC_API_KEY": "sk-not-for-the-shell"}
    work = "echo 2 > count; echo saved > $WORKER_OUTPUT_DIR/note; exit 1"
    config = {"setup": "mkdir deps; echo lib > deps/lib", "env": {"SET": "set"}, "pass_env": ["PASSED"]}
    config["write"] = [str(top.parent)]  # which holds the user's checkout and the fleet
    fleet.plan(scripted("w", work, target_files=["count"]), repo=str(top), type="worktree", config=config).run(code=1)
    before = everything(top, fleet.root)
    script = f"""echo $(cat count deps/lib $WORKER_OUTPUT_DIR/note) $WORKER_ID $SET $PASSED $ANTHROPIC_API_KEY
        echo 3 | tee count deps/lib $WORKER_OUTPUT_DIR/note '{top.parent}/granted' >/dev/null; git commit -qam Three
        touch '{top}/new' {fleet.root}/new 2>/dev/null || true; echo complaint >&2; exit 7"""
    done = sh(fleet, "w", script, code=7)
    assert (done.stdout, done.stderr) == ("2 lib saved w set passed\n", "complaint\n")
    assert everything(top, fleet.root) == before and (top.parent / "granted").exists()


@SANDBOXES
def test_in_place_it_works_on_a_copy_while_the_fleet_runs(make_fleet, top, sandbox):
    fleet = make_fleet("code/my repo/crew")
    fleet.env["FLEET_SANDBOX"] = sandbox
    fleet.plan(scripted("w", f"echo 2 > ../count; {fleet.hold('w')}"), signals=True).launch()
    fleet.await_signal("w")
    script = """git diff --name-only; cat ../count; echo 3 | tee ../count new "$WORKER_OUTPUT_DIR/new" >/dev/null
        test ! -e .fleet/run; ! git commit -qam Three 2>/dev/null"""
    assert sh(fleet, "w", script).stdout == "count\n2\n"
    assert (top / "count").read_text() == "2\n" and not list(top.rglob("new"))
    fleet.release("w")
    fleet("wait")


def test_it_has_the_rights_of_the_workers_type_and_only_agreed_grants(fleet):
    write(fleet.home, {"secret": "granted later\n"})
    with web_server() as opened, web_server() as closed:
        worker = scripted("w", "true", type="read-only", allow_ports=[opened.port])
        fleet.plan(worker).run()
        sh(fleet, "w", f"curl -sSf {opened.url}; test ! -e ~/secret; ! touch new")
        assert "allow_ports" in sh(fleet, "w", f"curl -sS --noproxy '' {closed.url} >/dev/null").stderr
        assert opened.requests and not closed.requests
    fleet.plan(worker | {"read": ["~/secret"]})
    assert sh(fleet, "w", "cat ~/secret", "--yes").stdout == "granted later\n"
    refused = sh(fleet, "w", "cat ~/secret", code=2)
    assert refused.stdout == "" and f"read {fleet.home}/secret: for worker w" in refused.stderr


def test_in_place_with_no_sandbox_it_is_refused(fleet):
    fleet.plan(scripted("w", "true")).run("--no-sandbox")
    assert "in place with no sandbox" in sh(fleet, "w", "touch new", code=2).stderr


def test_on_a_cluster_it_is_refused(fleet):
    written = Written(fleet.root, ["w"])
    written.add(written.journal.state.launch._replace(cluster="127.0.0.1:6379"))
    written.start("w")
    assert "ran on a Ray cluster" in fleet("shell", "w", code=2).stderr


def test_an_experiments_shell_cannot_read_the_holdout(fleet):
    files = {"program.md": "Raise it.\n", "model.sh": "echo 1\n", "unseen.sh": "echo 7\n"}
    problem = {"eval_command": "sh model.sh", "mutable_files": "model.sh", "holdout_command": "sh unseen.sh"}
    research(fleet, ["echo 'echo 0' > model.sh"], files=files, problem=problem).run(code=None)
    assert sh(fleet, "experiment", "cat model.sh unseen.sh").stdout == "echo 0\n"


def test_input_reaches_a_command_which_cannot_write_the_file_behind_it(fleet):
    fleet.plan(scripted("w", "true")).run()
    write(fleet.home, {"input": "x" * 200_000})
    with (fleet.home / "input").open() as file:
        shell = fleet.spawn("shell", "w", "--", "sh", "-c", "cat; echo spoilt > /proc/self/fd/0", stdin=file)
        assert shell.communicate()[0].count("x") == 200_000
    assert (fleet.home / "input").read_text() == "x" * 200_000


def test_output_that_cannot_be_saved_is_no_success(fleet):
    fleet.plan(scripted("w", "true")).run()
    with open("/dev/full", "w") as full:
        assert fleet.spawn("shell", "w", "--", "echo", "lost", stdout=full, stderr=subprocess.DEVNULL).wait() == 2


@pytest.mark.parametrize("options", [[], ["--no-sandbox"]])
def test_killed_it_leaves_no_file_and_no_process(fleet, top, options):
    fleet.plan(scripted("w", "true"), signals=True, repo=str(top)).run(*options)
    before, lock = everything(fleet.root), fleet.signals / "lock"
    script = f"touch made $WORKER_OUTPUT_DIR/made; flock {lock} sh -c 'echo up; sleep 999'"
    shell = fleet.spawn("shell", "w", "--", "sh", "-c", script, start_new_session=True, stderr=subprocess.DEVNULL)
    assert shell.stdout.readline() == "up\n"
    os.killpg(shell.pid, signal.SIGKILL)
    until(lambda: not list(fleet.root.glob(".fleet/throwaway-*")), "the copy to go")
    until(lambda: subprocess.call(["flock", "-n", lock, "true"]) == 0, "its processes to end")
    assert everything(fleet.root) == before


def test_a_shell_has_a_terminal_of_its_own(fleet):
    fleet.env |= {"SHELL": "/no/such/shell", "TERM": "vt100"}
    fleet.plan(scripted("w", "true")).run()
    user, terminal = pty.openpty()
    settings, screen = termios.tcgetattr(terminal), bytearray()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)

    def resize(rows, columns):
        fcntl.ioctl(user, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def press(keys, then):
        def is_shown():
            while select.select([user], [], [], 0)[0]:
                screen.extend(os.read(user, 4096))
            return then.encode() in screen

        screen.clear()
        os.write(user, keys.encode())
        until(is_shown, f"{then!r} after {keys!r}")

    resize(31, 97)
    shell = fleet.spawn(
        "shell", "w", **streams, start_new_session=True, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    )
    press("", then="$ ")
    press("echo $TERM $(stty size)\r", then="vt100 31 97")
    resize(20, 60)
    press("until stty size | grep 20; do :; done\r", then="20 60")
    press("stat -Lc device-%i. /dev/std{in,out,err}; echo $((6*7))!\r", then="42!")
    assert screen.count(b"device-") == 4 and f"device-{os.fstat(terminal).st_ino}.".encode() not in screen
    press("sh -c 'echo $((6*7))!; exec sleep 999'\r", then="42!")
    press("\x1a", then="Stopped")
    press("kill -9 %1; wait; sh -c 'echo $((6*7))!; exec sleep 999'\r", then="42!")
    press("\x03", then="$ ")
    press("exit $?\r", then="exit")
    assert shell.wait() == 130 and termios.tcgetattr(terminal) == settings
    os.close(user), os.close(terminal)
