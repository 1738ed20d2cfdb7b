"""Starting and ending jobs, on both back ends."""

import os
import select
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from fleet.sandbox import strays
from fleet.sandbox.rights import Network
from fleet.sandbox.strays import end_strays

# Every process in it holds stdout open, so the end of that pipe shows that all are gone.
STUBBORN = (
    "trap '' TERM INT HUP; (setsid sh -c 'echo up; exec sleep 600' &); (env -i sh -c 'echo up; exec sleep 600' &); "
)


def start(machine, script, lines, **rights):
    """Returns once the job has printed that many lines."""
    reader, writer = os.pipe()
    process = machine.start(script, writer, **rights)
    os.close(writer)
    output = os.fdopen(reader, "rb", buffering=0)
    assert all(output.readline() for _ in range(lines))
    return process, output


def is_closed(output):
    with output:
        return bool(select.select([output], [], [], 0)[0]) and output.read(1) == b""


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as process:
        yield process
        process.kill()


def test_exit_codes_and_streams(either):
    assert either.run("echo out; echo err >&2; exit 7") == (7, "out\n", "err\n")
    assert either.run("kill -9 $$").code == 137
    assert either.run("yes | head -1") == (0, "y\n", "")


def test_a_missing_program_is_named(either):
    code, _, err = either.run(["no-such-agent", "--version"])
    assert code == 127 and "no-such-agent: command not found" in err


def test_the_environment_is_an_allowlist(either):
    either.launcher |= {
        "SECRET": "x",
        "CLAUDECODE": "1",
        "LC_TIME": "C",
        "https_proxy": "http://proxy.invalid",
    }
    either.launcher["PATH"] += ":.::bin"
    seen = dict(line.split("=", 1) for line in either.output(["env"], env={"OWN": "1"}).splitlines())
    assert (seen["OWN"], seen["LC_TIME"], seen["PATH"]) == ("1", "C", "/usr/local/bin:/usr/bin:/bin")
    assert not {"SECRET", "CLAUDECODE"} & seen.keys()
    assert (seen["HOME"], seen.get("https_proxy")) == {
        "bwrap": (str(either.home), None),
        "none": (str(either.private_home), "http://proxy.invalid"),
    }[either.backend]


def test_the_temporary_folder_is_private_and_its_name_leaves_room_for_a_socket(either):
    name = either.output('touch "$TMPDIR/made"; echo "$TMPDIR"')
    assert (either.private_tmp / "made").exists() and len(name) < 40
    assert name == "/tmp" if either.backend == "bwrap" else not os.path.lexists(name)


def test_no_value_reaches_an_argv_or_bubblewraps_own_environment(machine):
    process, output = start(machine, "printenv KEY; sleep 600", 1, env={"KEY": "canary"})
    bwrap = next(child for child in psutil.Process().children() if child.name() == "bwrap")
    argvs, environment = [p.cmdline() for p in (bwrap, *bwrap.children(recursive=True))], bwrap.environ()
    process.kill()
    process.wait()
    assert "canary" not in str(argvs) and environment == {}
    assert is_closed(output)


def test_wait_ends_what_the_job_left_running(either, bystander):
    process, output = start(either, STUBBORN + "until test -e done; do sleep 0.02; done", 2)
    (either.private_tmp / "done").touch()
    assert process.wait() == 0
    assert is_closed(output) and bystander.poll() is None


def test_kill_ends_a_stubborn_job_and_no_bystander(either, bystander):
    process, output = start(either, STUBBORN + "sleep 600", 2)
    process.kill()
    assert process.wait() == 137
    assert is_closed(output) and bystander.poll() is None
    process.kill()
    process.interrupt()
    assert process.wait() == 137


@pytest.mark.parametrize("network", [Network(), Network(public=True)])
def test_kill_right_after_the_start(machine, network):
    process, output = start(machine, "sleep 600", 0, network=network)
    process.kill()
    assert process.wait() == 137 and is_closed(output)


@pytest.mark.parametrize("network", [Network(), Network(public=True)])
def test_interrupt_lets_the_program_have_its_last_word(either, network):
    script = "trap 'echo spent; exit 3' INT; echo up; while :; do sleep 0.02; done"
    process, output = start(either, script, 1, network=network)
    process.interrupt()
    assert process.wait() == 3
    with output:
        assert output.read() == b"spent\n"


def test_a_job_outlives_the_thread_that_started_it(machine):
    started = []
    script = "echo up; until test -e done; do sleep 0.02; done"
    thread = threading.Thread(target=lambda: started.extend(start(machine, script, 1)))
    thread.start()
    thread.join()
    machine.output("sleep 0.1; touch done")
    assert started[0].wait() == 0 and is_closed(started[1])


def test_the_sandbox_dies_with_its_caller(anyone):
    argv = anyone.caller(STUBBORN + "sleep 600", network=Network(public=True))
    with subprocess.Popen(argv, env=anyone.launcher, stdout=subprocess.PIPE) as caller:
        assert caller.stdout.read(6) == b"up\nup\n"
        caller.kill()
        assert caller.stdout.read() == b""


def test_no_job_runs_if_the_caller_dies_while_bubblewrap_starts(machine):
    """This bubblewrap starts late, and so too late to ask for a signal at the caller's death."""
    gate = machine.top / "gate"
    os.mkfifo(gate)
    bwrap = subprocess.check_output(["sh", "-c", "command -v bwrap"], env=machine.launcher, text=True).strip()
    machine.program("slow/bwrap", f'echo starting; read line < {gate}; exec {bwrap} "$@"')
    machine.on_path("slow")
    for dies, expected in ((False, b"ran\n"), (True, b"")):
        with subprocess.Popen(machine.caller("echo ran"), env=machine.launcher, stdout=subprocess.PIPE) as caller:
            assert caller.stdout.readline() == b"starting\n"
            if dies:
                caller.kill()
                caller.wait()
            gate.write_text("go\n")
            assert caller.stdout.read() == expected


def test_strays_are_ended_after_their_caller_was_killed(machine, bystander):
    machine.backend = "none"
    argv = machine.caller(STUBBORN + "sleep 600")
    with subprocess.Popen(argv, env=machine.launcher, stdout=subprocess.PIPE, bufsize=0) as caller:
        assert caller.stdout.readline() and caller.stdout.readline()
        caller.kill()
        caller.wait()
        end_strays(f"{machine.private_tmp}-of-another-job")
        spared = not select.select([caller.stdout], [], [], 0)[0]
        end_strays(str(machine.private_tmp))
        assert spared and is_closed(caller.stdout) and bystander.poll() is None


def test_jobs_leak_no_descriptor(either):
    either.run("true", network=Network(public=True))
    before = psutil.Process().num_fds()
    either.run("true", network=Network(public=True), memory_mb=500)
    assert psutil.Process().num_fds() <= before


def test_a_job_without_a_network_loads_no_library():
    code = (
        "import sys; from fleet.sandbox import backend; backend('bwrap'); "
        "print(*{'h11', 'psutil', 'socket', 'fleet.sandbox.filesystem'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["fleet.sandbox.filesystem"]


def test_a_stray_that_ends_by_itself_just_after_it_was_found_is_no_error(tmp_path, monkeypatch):
    def find_and_lose(*args):
        found = find(*args)
        stray.kill()
        stray.wait()
        return found

    def as_on_macos(self, monotonic=False):
        if not psutil.pid_exists(self.pid):
            raise psutil.NoSuchProcess(self.pid)
        return create_time(self, monotonic)

    find, create_time = strays.find_strays, psutil._psplatform.Process.create_time
    monkeypatch.setattr(strays, "find_strays", find_and_lose)
    monkeypatch.setattr(psutil._psplatform.Process, "create_time", as_on_macos)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stray:
        strays.end_strays(str(tmp_path), stray.pid)
        assert stray.returncode == -signal.SIGKILL
