"""Fleets on a small disk that fills. Each story runs in a process of its own, in which that disk is mounted."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fleet.base.runtime import RUNTIME
from fleet.hosts.runtime import runtime_folder
from tests.support.chaos import fill, on_a_small_disk
from tests.support.fleets import TOP, Fleet, scripted, until
from tests.support.loops import outcomes, research
from tests.support.outcomes import assert_no_orphan, state_of


def a_loop_loses_no_attempt(fleet, filler):
    evaluate = f"grep -q 2 score && {{ {fleet.hold('eval')}; }}; copy=$(mktemp) && cat score > $copy && cat $copy"
    problem = {"eval_command": evaluate, "mutable_files": "score"}
    research(fleet, [f"{fleet.hold('agent')}; new=$(mktemp) && echo 2 > $new && cp $new score"], problem=problem)
    for job in ("agent", "eval"):
        running = fleet.spawn("run", "--yes")
        until(lambda job=job, running=running: fleet.signalled(job) or running.poll() is not None)
        assert running.poll() is None, running.stdout.read()
        fill(filler)
        fleet.release(job)
        said = running.communicate()[0]
        assert running.returncode == 3 and "is full. Make room" in said, said
        if job == "agent":
            fill(filler)
            assert "is full. Make room" in fleet("run", code=2).text
        filler.unlink()
    fleet("run")
    assert outcomes(fleet.status()) == ["baseline", "keep"]
    assert len(fleet.signalled("agent")) == len(fleet.signalled("eval")) == 2
    assert_no_orphan(fleet)


def a_job_that_fills_the_disk_itself_fails_in_the_end(fleet, filler):
    talker = scripted("talker", "echo No space left on device; false")
    hog = scripted("hog", "cat /dev/zero > $(mktemp); false", depends_on="first")
    fleet.plan(talker, scripted("first", "true"), hog, config={"max_concurrent": 1})
    while (code := fleet("run", code=None).returncode) == 3:
        assert len(state_of(fleet).steps) <= 5
    rows = fleet.workers()
    assert (code, rows["hog"]["attempts"], rows["talker"]["attempts"]) == (1, 3, 1), rows
    assert "out of disk space 3 times" in rows["hog"]["reason"] and "exit 1" in rows["talker"]["reason"]


@pytest.mark.parametrize("story", [a_loop_loses_no_attempt, a_job_that_fills_the_disk_itself_fails_in_the_end])
def test_on_a_small_disk(tmp_path, story):
    argv = [*on_a_small_disk(tmp_path / "disk"), sys.executable, __file__, story.__name__, tmp_path]
    done = subprocess.run(argv, env=os.environ | {"PYTHONPATH": str(TOP)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_full_tmp_is_not_blamed_on_the_fleets_own_disk(fleet):
    fleet.plan(scripted("a", "true"))
    RUNTIME.mkdir(mode=0o700, exist_ok=True)
    small = ["bwrap", "--dev-bind", "/", "/", "--perms", "0700", "--size", "4096", "--tmpfs", str(RUNTIME)]
    stop = f"tmux -S {runtime_folder(fleet.root)}/tmux kill-server"
    fleet.program = [*small, "sh", "-c", f'echo > {RUNTIME}/filler; trap "{stop}" EXIT; "$@"', "sh", *fleet.program]
    assert f"the disk of {RUNTIME} is full" in fleet.run(code=3).text


if __name__ == "__main__":
    top = Path(sys.argv[2])
    with contextlib.closing(Fleet(top / "disk/crew", top / "home", top / "signals")) as on_the_disk:
        globals()[sys.argv[1]](on_the_disk, top / "disk/filler")
