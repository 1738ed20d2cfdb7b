"""A job's services, under a real runner."""

import json
import os
import socket
import subprocess
import sys

import pytest

from fleet.agents.provider import Request
from fleet.runner import log
from fleet.runner.job import Job, JobFolder
from fleet.runner.services import Service
from fleet.sandbox.rights import Network, Rights
from tests.support.fleets import until

SECRET, PORT = "a-secret-value", 7311
LISTEN = "socat TCP-LISTEN:{port},bind=127.0.0.1,reuseaddr,fork 'SYSTEM:echo {answer}'"
ASK = "socat -u TCP:127.0.0.1:{port} -"


def service(command, port=None, ready=None):
    return Service(("sh", "-c", command), port, ("sh", "-c", ready) if ready else ())


def server(answer="hello", port=PORT, first=":"):
    return service(f"{first}; exec " + LISTEN.format(port=port, answer=answer), port)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


@pytest.fixture
def start(tmp_path):
    """Starts a runner, and returns its job's folder."""
    runners = []

    def start(command, *services, sandbox="bwrap", ports=(), hosts=(), env=(), timeout=None, idle_timeout=None):
        folder = JobFolder(tmp_path / f"job-{len(runners)}")
        folder.path.mkdir()
        cwd = "/tmp" if sandbox == "bwrap" else str(folder.tmp)
        rights = Rights(cwd, str(folder.home), str(folder.tmp), network=Network(hosts=hosts, ports=ports))
        request = Request("command", command=("sh", "-c", command))
        folder.write_job(Job(request, rights, sandbox, dict(env), ("TOKEN",), timeout, idle_timeout, services=services))
        folder.prompt.write_text("the prompt\n")
        ticket, launcher = folder.path / "ticket", {"PATH": os.environ["PATH"], "TOKEN": SECRET}
        ticket.write_text(json.dumps({"folder": str(folder.path), "environ": launcher}))
        code = f"import pathlib, fleet.runner.main as runner\nrunner.main(pathlib.Path({str(ticket)!r}))"
        runners.append((subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.DEVNULL), folder))
        until(lambda: folder.claimed)
        return folder

    yield start
    for runner, folder in runners:
        folder.stop(at_once=True)
        runner.wait()


def logged(folder):
    return "\n".join(entry.text for entry in log.read(folder.log))


@pytest.mark.parametrize("sandbox", ["bwrap", "srt", "none"])
def test_services_start_in_order_and_stay_out_of_the_jobs_input_and_output(start, sandbox):
    port = free_port()
    ask = ASK.format(port=port)
    first = server(port=port, first="cat; echo metric: 1 $TOKEN; echo noise >&2; sleep 0.2")
    daemon = service(f"(sleep 0.1; {ask} >a; mv a second; exec sleep 1000) &", ready="test -e second")
    job = start(f"cat - second; {ask}; echo ${{LC_CTYPE-unset}}", first, daemon, sandbox=sandbox)
    assert (job.wait().cause, job.final_message()) == ("ok", "the prompt\nhello\nhello\nunset\n")
    assert "metric: 1 [redacted]\nnoise" in logged(job) and "stopped" not in logged(job)
    assert "metric" not in job.session.read_text() + log.printed(job.log, 10_000)


@pytest.mark.parametrize(
    ("broken", "reason"),
    [
        (service("echo no disk for $TOKEN; exit 3", PORT + 1), "exited with code 3. Its log: no disk for [redacted]"),
        (service("true", PORT + 1), "it exited, and left nothing running"),
        (Service(("no-such-server",), PORT + 1), "no-such-server cannot be run"),
        (service("sleep 1000", ready="no-such-probe"), "its `ready` command was not found"),
        (service("sleep 1000", PORT), f"something else already listens on port {PORT}"),
        (service("sleep 1000", 61080), "something else already listens on port 61080"),  # the proxy
        (service("sleep 1000", PORT + 2), f"`allow_ports` leads port {PORT + 2}"),
    ],
)
def test_a_service_that_does_not_come_up_fails_the_job_before_its_program(start, broken, reason):
    job = start("touch ran", server(), broken, ports=(PORT + 2,))
    end = job.wait()
    assert (end.cause, end.cost) == ("failed", 0) and reason in end.reason and "its service `" in end.reason
    assert not (job.tmp / "ran").exists() and SECRET not in job.log.read_text()


@pytest.mark.parametrize("probe", [{"port": PORT}, {"ready": "sleep 1000"}, {"ready": "echo not yet; false"}])
def test_the_wait_for_a_service_that_hangs_is_bounded(start, probe):
    job = start("touch ran", service("sleep 1000", **probe), timeout=0.5)
    assert job.wait().cause == "failed" and "within 0.5s" in job.wait().reason and not (job.tmp / "ran").exists()
    assert logged(job).count("not yet") <= 3  # as it came, at the end, and in the reason


def test_a_kill_during_the_start_is_a_kill_and_an_idle_timeout_is_not_counted(start):
    job = start("touch ran", service("sleep 0.3; touch waited; sleep 1000", PORT), idle_timeout=0.1)
    until((job.tmp / "waited").exists)
    job.stop()
    assert job.wait().cause == "killed" and not (job.tmp / "ran").exists()


def test_an_interrupt_reaches_the_job_and_not_its_services(start):
    job = start(f'trap "{ASK.format(port=PORT)}; exit" INT; touch ran; while :; do sleep 0.05; done', server())
    until((job.tmp / "ran").exists)
    job.stop()
    assert (job.wait().cause, job.final_message()) == ("killed", "hello\n")


@pytest.mark.parametrize("form", ["exec {}", "setsid {} >/dev/null 2>&1 &"], ids=["foreground", "daemon"])
def test_a_failure_says_that_a_service_had_stopped(start, form):
    dies = form.format("sh -c 'touch up; until [ -e die ]; do sleep 0.02; done; rm up; exit 9'")
    job = start(
        "touch die; until [ -e go ]; do sleep 0.02; done; echo refused; exit 1",
        service(f"echo out of memory; {dies}", ready="test -e up"),
    )
    until(lambda: "has stopped" in logged(job))
    (job.tmp / "go").touch()
    reason = job.wait().reason
    assert reason.startswith("exit 1: refused; its service `") and "had stopped: it exited" in reason
    assert reason.endswith("Its log: out of memory")


def test_a_flood_from_a_service_leaves_room_in_the_log_and_does_not_hide_a_stall(start):
    flood = service("yes $TOKEN | head -n 200000; touch up; while echo more; do sleep 0.01; done", ready="test -e up")
    job = start("sleep 1000", flood, idle_timeout=0.3)
    assert job.wait().cause == "stalled" and job.log.stat().st_size < 20_000 and "secret" not in logged(job)


def test_without_a_sandbox_jobs_take_turns_at_a_port(start):
    port = free_port()
    script = f"touch ran; until [ -e go ]; do sleep 0.02; done; {ASK.format(port=port)}"
    first = start(script, server("first", port), sandbox="none")
    until((first.tmp / "ran").exists)
    second = start(script, server("second", port), sandbox="none")
    until(lambda: "waiting for another job" in logged(second))
    for job in (first, second):
        (job.tmp / "go").touch()
    assert [(job.wait().cause, job.final_message()) for job in (first, second)] == [
        ("ok", "first\n"),
        ("ok", "second\n"),
    ]


@pytest.mark.parametrize(("sandbox", "probe"), [("none", "port"), ("none", "ready"), ("bwrap", "ready")])
def test_the_users_own_server_is_not_taken_for_a_service(start, sandbox, probe):
    with socket.create_server(("127.0.0.1", 0)) as theirs:
        port = theirs.getsockname()[1]
        probes = {"port": port, "ready": f"socat -u /dev/null TCP:127.0.0.1:{port}"}
        ours = service("sleep 1000", **{probe: probes[probe]})
        job = start("touch ran", ours, sandbox=sandbox, ports=(port,) * (sandbox == "bwrap"))
        assert job.wait().cause == "failed" and not (job.tmp / "ran").exists()
    assert ("already listens" if probe == "port" else "passes before it has started") in job.wait().reason


def test_without_a_sandbox_a_daemon_that_hides_itself_ends_with_the_job(start):
    port = free_port()
    daemon = service(f"env -i PATH=$PATH setsid {LISTEN.format(port=port, answer='hello')} &", port)
    job = start(ASK.format(port=port), daemon, sandbox="none")
    assert (job.wait().cause, job.final_message()) == ("ok", "hello\n")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_a_job_has_the_same_variables_with_services_as_without(start):
    given = {"hosts": ("a.invalid",), "env": {"JAVA_TOOL_OPTIONS": "-Dmine=1", "LC_CTYPE": "C"}}
    plain, served = start("env | sort", **given), start("env | sort", server(), **given)
    assert plain.wait().cause == served.wait().cause == "ok"
    assert served.final_message() == plain.final_message() and "proxyHost" in served.final_message()


def test_the_users_own_server_is_not_suggested_in_place_of_a_service_that_failed(start):
    with socket.create_server(("127.0.0.1", 0)) as theirs:
        refused = f"echo Could not connect to 127.0.0.1:{theirs.getsockname()[1]}; exit 1"
        assert "`allow_ports`" in start(refused).wait().reason
        assert "`allow_ports`" not in start("true", service(refused, PORT)).wait().reason
