import contextlib
import subprocess

import psutil
import pytest

from fleet.base.errors import FleetError
from fleet.base.files import remove
from fleet.base.layout import Layout
from fleet.base.locks import holder
from fleet.hosts.tmux import TmuxHost
from fleet.runner.job import JobFolder
from tests.support.fleets import scripted, until
from tests.support.loops import crash


def tmux(host, *command):
    return subprocess.run(["tmux", "-S", host.socket, *command], capture_output=True, text=True, check=True).stdout


def test_a_runner_that_cannot_boot_says_why(tmp_path):
    class Broken(TmuxHost):
        _program = "fleet.missing"

    with contextlib.closing(Broken(tmp_path)) as host, pytest.raises(FleetError, match="No module named fleet"):
        host.start(JobFolder(tmp_path), "a")


def test_jobs_still_start_after_tmp_is_cleared(tmp_path):
    first, second = folders = [JobFolder(tmp_path / name) for name in "ab"]
    for folder in folders:
        folder.path.mkdir()
    with contextlib.closing(TmuxHost(tmp_path)) as host:
        host.start(first, "a")
        server = psutil.Process(int(tmux(host, "display-message", "-p", "#{pid}")))
        remove(host.socket.parent)
        try:
            host.start(second, "b")
        finally:
            server.terminate()  # no socket leads to it any more
    assert second.claimed


def test_a_runner_that_waits_for_the_next_job_gets_it_and_ends_with_its_supervisor(fleet):
    workers = scripted("a", fleet.hold("a")), scripted("b", fleet.hold("b"), depends_on="a")
    fleet.plan(*workers, signals=True).launch()
    fleet.await_signal("a")
    first = holder(Layout(fleet.root).job("work/a/1") / "claim/lock")
    server = psutil.Process(first).ppid()

    def runners():
        listed = psutil.process_iter(["ppid", "cmdline"])
        return {p.pid for p in listed if p.info["ppid"] == server and "fleet.runner" in (p.info["cmdline"] or ())}

    [spare] = until(lambda: runners() - {first})
    host = TmuxHost(fleet.root)
    until(lambda: "The next job will run" in tmux(host, "capture-pane", "-p", "-t", "fleet:{end}"))
    fleet.release("a")
    fleet.await_signal("b")
    assert holder(Layout(fleet.root).job("work/b/1") / "claim/lock") == spare
    assert "b" in host.windows().values()
    assert "The next job" not in tmux(host, "capture-pane", "-p", "-t", "fleet:b")
    until(lambda: runners() - {first, spare})
    crash(fleet)
    until(lambda: runners() == {spare})
