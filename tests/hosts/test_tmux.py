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


def runner_of(fleet, name):
    fleet.await_signal(name)
    return psutil.Process(holder(Layout(fleet.root).job(f"work/{name}/1") / "claim/lock"))


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_runners_are_forked_from_a_server_that_may_die_and_that_ends_with_its_supervisor(fleet):
    workers = (scripted(name, fleet.hold(name), depends_on=list(after)) for name, after in ("ba", "cb"))
    fleet.plan(scripted("a", fleet.hold("a")), *workers, signals=True).launch()
    first = runner_of(fleet, "a").parent()
    fleet.release("a")
    assert runner_of(fleet, "b").parent() == first and "fleet.runner" in first.cmdline()
    first.kill()
    fleet.release("b")
    second = runner_of(fleet, "c").parent()
    assert second != first and "fleet.runner" in second.cmdline()
    crash(fleet)
    until(lambda: has_ended(second))
    fleet.release("c")
    fleet.run()
    assert [fleet.signalled(name) for name in "abc"] == [["a"], ["b"], ["c"]]


def test_a_window_passes_on_ctrl_c_and_ends_with_its_runner_which_does_not_need_it(fleet):
    fleet.plan(*(scripted(name, fleet.hold(name)) for name in "abc"), signals=True).launch()
    host, runners = TmuxHost(fleet.root), {name: runner_of(fleet, name) for name in "abc"}
    tmux(host, "kill-window", "-t", "fleet:c")
    tmux(host, "send-keys", "-t", "fleet:a", "C-c")
    until(lambda: has_ended(runners["a"]) and set(host.windows().values()) == {"(fleet)", "b"})
    fleet.release("b")
    fleet.release("c")
    fleet("wait", code=None)
    assert fleet.statuses() == {"a": "KILLED", "b": "DONE", "c": "DONE"} and fleet.signalled("c") == ["c"]
