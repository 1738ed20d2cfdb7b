"""Runs a fleet to its end while killing its processes. The suite and scripts/chaos both use it.

The product has no hook for this. Kills are timed by the files that fleet writes, and by a `git` in front of the real
one. A seed fixes the choice of faults, but not the very instruction that each one hits.
"""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import time
from collections import Counter

import psutil

from fleet.base.disk import lacks_room
from fleet.base.layout import Layout
from fleet.base.locks import holder
from fleet.hosts.runtime import runtime_folder
from fleet.runner.job import JobFolder
from tests.support.fleets import PATIENCE, until
from tests.support.outcomes import state_of

_GIT = """#!/bin/sh
if [ -e {trap}-$1 ] && read -r when < {trap}-$1 && mv {trap}-$1 {sprung}; then
    [ $when = after ] && {git} "$@"
    kill -9 $PPID
    exit 1
fi
exec {git} "$@"
"""


def on_a_small_disk(folder):
    """The start of a command that sees a disk of 8 MB at `folder`."""
    folder.mkdir()
    return ["bwrap", "--dev-bind", "/", "/", "--size", str(8 * 2**20), "--tmpfs", str(folder)]


def fill(filler):
    with open(filler, "ab", buffering=0) as file:
        try:
            for _ in range(4096):  # twice what a small disk holds
                file.write(bytes(4096))
        except OSError as error:
            if lacks_room(error):
                return
            raise
    raise AssertionError(f"{filler} is not on a small disk")


class GitTrap:
    """SIGKILLs the process of fleet's that next runs a git command: just before it, or just after."""

    def __init__(self, fleet):
        program = fleet.home.parent / "shim/git"
        program.parent.mkdir(exist_ok=True)
        self._trap, self._sprung = fleet.home.parent / "trap", fleet.home.parent / "sprung"
        paths = {"trap": self._trap, "sprung": self._sprung, "git": shutil.which("git")}
        program.write_text(_GIT.format(**{name: shlex.quote(str(path)) for name, path in paths.items()}))
        program.chmod(0o755)
        fleet.env["PATH"] = f"{program.parent}:{fleet.env['PATH']}"

    def set(self, when, command):
        self._sprung.unlink(missing_ok=True)
        self._trap.write_text(f"{when}\n")
        self._trap.rename(f"{self._trap}-{command}")

    def clear(self):
        for path in self._trap.parent.glob("trap-*"):
            path.unlink(missing_ok=True)

    @property
    def sprung(self):
        return self._sprung.exists()


class Chaos:
    def __init__(self, fleet, undisturbed, random, most, filler=None):
        """It kills `most` processes at most, spread over as many jobs as the undisturbed fleet had.

        If the fleet is on a small disk, `filler` is the file with which to fill that now and then.
        """
        self.kills = Counter()  # by victim
        self.cuts = self.fills = 0
        self._fleet, self._random, self._layout = fleet, random, Layout(fleet.root)
        self._trap = GitTrap(fleet)
        self._client, self._filler = None, filler
        self._most, self._due = most, state_of(undisturbed)

    def run(self):
        """`fleet run`, again and again, until a run has ended."""
        strikes = [self._supervisor, self._after_a_job, self._at_git, self._runner, self._ending_runner, self._tmux]
        weights = (3, 2, 4 if self._due.launch.in_git else 0, 5, 2, 3)
        if self._filler:
            strikes, weights = [*strikes, self._fill_the_disk], (*weights, 20)
        while True:
            self._client, before = self._fleet.spawn("run", "--yes"), self.kills["supervisor"] + self.fills
            while self._client.poll() is None and self.kills.total() + self.fills < self._most:
                self._await(self._is_time, pause=0.02)
                self._random.choices(strikes, weights)[0]()
            said = self._client.communicate(timeout=PATIENCE)[0]
            stop = state_of(self._fleet).stop
            if stop and not stop.by_fault:
                assert stop.status != "interrupted", said
                return
            assert self.kills["supervisor"] + self.fills > before or "cut off" in said, (
                f"it stopped though nobody killed it:\n{said}"
            )
            if self._random.random() < 0.3 and holder(self._layout.supervisor_lock) is None:
                self._cut_the_journal()

    def _supervisor(self):
        self._some_time()
        self._kill("supervisor", holder(self._layout.supervisor_lock))

    def _after_a_job(self):
        """Between a job's end record and its entry in the journal."""
        self._await_new("end.json")
        self._kill("supervisor", holder(self._layout.supervisor_lock))

    def _at_git(self):
        """Around a ref, above all. Only the supervisor, or the command that starts it, runs git outside a sandbox."""
        command = self._random.choice(["update-ref"] * 4 + ["commit-tree", "unpack-objects", "cat-file", "read-tree"])
        lines = self._lines()
        self._trap.set(self._random.choice(["before", "after"]), command)
        self._await(lambda: self._trap.sprung or self._lines() > lines + 1)
        self._trap.clear()
        if self._trap.sprung:
            self.kills["supervisor"] += 1
            self._client.wait(PATIENCE)

    def _runner(self):
        """Also one that has outlived its tmux server, and now and then a window or the fork server."""

        def claimants():  # a supervisor claims the jobs that it withdraws
            pids = set(map(holder, self._layout.jobs.glob("*/claim/lock")))
            return sorted(pids - {None, holder(self._layout.supervisor_lock)})

        def windows():
            return self._ask_tmux("list-panes", "-a", "-f", "#{!=:#{window_index},0}", "-F", "#{pane_pid}")

        def fork_server():
            pid = holder(self._layout.supervisor_lock)
            listed = psutil.process_iter(["ppid", "cmdline"])
            return [p.pid for p in listed if p.info["ppid"] == pid and "fleet.runner" in (p.info["cmdline"] or ())]

        find = self._random.choice([*[claimants] * 6, windows, fork_server])
        self._await(find)
        time.sleep(self._random.uniform(0, 0.3) ** 2)
        if pids := find():
            self._kill("runner", self._random.choice(pids))

    def _ending_runner(self):
        """Once it has first written its figures, or between its program's end and its end record."""
        if folder := self._await_new(self._random.choice(["live.json", "message.md", "outcome.json"])):
            self._kill("runner", holder(folder / "claim/lock"))

    def _tmux(self):
        self._some_time()
        self._kill("tmux", next(iter(self._ask_tmux("display-message", "-p", "#{pid}")), None))

    def _fill_the_disk(self):
        """Until the run has stopped and its jobs are gone. A job that meets this three times takes the blame."""
        folders = [JobFolder(path) for path in self._layout.jobs.glob("*")]
        starved = Counter(
            f.path.name.rpartition("+")[0] for f in folders if (end := f.outcome()) and end.cause == "full"
        )
        if max(starved.values(), default=0) < 2:
            self._some_time()
            fill(self._filler)
            self.fills += 1
            self._client.wait(PATIENCE)
            until(lambda: not any(JobFolder(path).alive for path in self._layout.jobs.glob("*")))
            self._filler.unlink()

    def _cut_the_journal(self):
        """In the middle of one of its last three lines, as a power cut can."""
        if self._layout.journal.exists() and (lines := self._layout.journal.read_bytes().splitlines(keepends=True)):
            lost = sum(map(len, lines[-self._random.randint(1, 3) :]))
            os.truncate(self._layout.journal, sum(map(len, lines)) - self._random.randint(1, lost))
            self.cuts += 1

    def _kill(self, victim, pid):
        if pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
                self.kills[victim] += 1
                if victim == "supervisor":
                    self._client.wait(PATIENCE)

    def _ask_tmux(self, *command):
        argv = ["tmux", "-N", "-S", str(runtime_folder(self._fleet.root) / "tmux"), *command]
        return [int(word) for word in subprocess.run(argv, capture_output=True).stdout.split()]

    def _is_time(self):
        finished = len(self._jobs_with("outcome.json"))
        return (self.kills.total() + self.fills) / self._most < (finished + 0.5) / (len(self._due.steps) + 0.5)

    def _some_time(self):
        self._await(lambda: holder(self._layout.supervisor_lock))
        time.sleep(self._random.uniform(0, 0.5) ** 2)

    def _await_new(self, name):
        """The folder of the next job to get a file of this name."""
        known = self._jobs_with(name)
        new = self._await(lambda: self._jobs_with(name, but=known), pause=0.001)
        return new and self._layout.jobs / new.pop()

    def _jobs_with(self, name, but=()):
        """The names of the jobs that have such a file. Asked this often, a glob would take most of a core."""
        jobs = self._layout.jobs
        names = os.listdir(jobs) if jobs.exists() else ()
        return {job for job in names if job not in but and os.access(f"{jobs}/{job}/{name}", os.F_OK)}

    def _lines(self):
        return self._layout.journal.read_bytes().count(b"\n") if self._layout.journal.exists() else 0

    def _await(self, condition, pause=0.005):
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()) and self._client.poll() is None:
            assert time.monotonic() < deadline, "the fleet hangs"
            time.sleep(pause)
        return value
