"""Runs a fleet inside the test's process, on a host whose jobs are Python functions.

The journal, the job folders and git are real. There is no tmux, runner, sandbox or supervisor process.
"""

import asyncio
import json
import os
from pathlib import Path
from typing import NamedTuple

from fleet.base.layout import Layout
from fleet.cli.starting import Options, Proposal
from fleet.engine import control, supervisor
from fleet.engine.events import Approved, Stopped
from fleet.engine.journal import Journal
from fleet.lifecycle import launch
from fleet.runner.job import End
from fleet.views.status import status_of


class Crash(BaseException):
    """The supervisor's sudden death. Nothing in fleet may catch it."""


class FakeJob(NamedTuple):
    key: str
    title: str
    command: str  # the script of a check, gate or eval; empty for an agent
    prompt: str
    cwd: Path
    env: dict
    cap: float
    resumes: bool


class Ends(NamedTuple):
    """What a fake job does: a string alone is its message."""

    message: str = "done"
    cause: str = "ok"
    cost: float = 0.0
    session: str | None = None


FAILS = Ends("no luck", "failed")


class FakeHost:
    local = True

    def __init__(self, act):
        self.act, self.jobs = act, []
        self.socket = ""

    def start(self, folder, title):
        lock, job = folder.claim(), folder.job()
        script = " ".join(job.request.command[2:])
        fake = FakeJob(
            folder.path.name.replace("+", "/"),
            title,
            script,
            folder.prompt.read_text(),
            Path(job.rights.cwd),
            job.env,
            job.request.cap,
            job.request.resume is not None,
        )
        self.jobs.append(fake)
        said = self.act(fake)
        ends = said if isinstance(said, Ends) else Ends(said or "done")
        folder.message.write_text(ends.message)
        folder.log.write_text(json.dumps([0, "say", ends.message]) + "\n")
        folder.session.write_text(json.dumps({"type": "stdout", "text": ends.message}) + "\n")
        reason = "" if ends.cause == "ok" else ends.message
        folder.write_end(End(ends.cause, reason, cost=ends.cost, session=ends.session))
        os.close(lock)

    def close(self):
        pass


class FakeFleet:
    def __init__(self, root, monkeypatch):
        self.root, self.layout, self.host = root, Layout(root), FakeHost(lambda job: None)
        root.mkdir(parents=True, exist_ok=True)
        self.inputs, self._monkeypatch = {}, monkeypatch

    def plan(self, act, *workers, **keys):
        """Write fleet.json. `act` is called with each job, and returns a message, `Ends` or None."""
        self.layout.plan.write_text(json.dumps({**keys, **({"workers": list(workers)} if workers else {})}))
        self.host.act = act
        return self

    @property
    def state(self):
        return Journal(self.layout.journal).state

    @property
    def status(self):
        return status_of(self.layout, self.state, None)

    @property
    def statuses(self):
        return {row.id: row.status for row in self.status.workers}

    @property
    def rows(self):
        return {row.id: row for row in self.status.workers}

    @property
    def titles(self):
        return [job.title for job in self.host.jobs]

    def started(self, title):
        return [job for job in self.host.jobs if job.title == title]

    def run(self, crash_at=None, task=None):
        """`fleet run`, or another `task` on the same plan. Returns how it stopped, or None after a crash."""

        def agree(proposal):
            agreed = proposal.to_run(again=True)
            return agreed._replace(task=task(agreed.plan)) if task else agreed

        return self._launch(agree, crash_at)

    def steer(self, *events):
        """Go on as `resume`, `approve`, `pick` and `relaunch-worker` do, with their events."""
        return self._launch(lambda proposal: proposal.to_run(again=False, events=events), None)

    def approve(self, id):
        state = self.state
        return self.steer(*(Approved(name, token) for name in state.family(id) if (token := state.worker(name).asks)))

    def merge(self, resolve=False, crash_at=None):
        return self._launch(lambda proposal: proposal.to_merge(resolve=resolve), crash_at)

    def _launch(self, agree, crash_at):
        """The supervisor dies just before its journal entry number `crash_at`, counted from 0."""
        spawned, append, entries = [], Journal.append, []

        def append_or_crash(journal, event):
            if spawned:
                entries.append(event)
                if crash_at is not None and len(entries) > crash_at:
                    raise Crash
            append(journal, event)

        with self._monkeypatch.context() as patch:
            patch.setattr("fleet.cli.starting.preflight", lambda *_: [])
            patch.setattr(launch, "_host", lambda *_: self.host)
            patch.setattr(supervisor, "spawn", lambda run, task, *_, **__: spawned.extend([run, task]))
            patch.setattr(Journal, "append", append_or_crash)
            with control.commanding(self.layout):
                launch.start(agree(Proposal(self.layout, Options(yes=True, no_sandbox=True, inputs=self.inputs))))
            try:
                return asyncio.run(_supervise(*spawned))
            except Crash:
                return None


async def _supervise(run, task):
    stop = await supervisor.run_task(run, task, run.adopt())
    run.record(Stopped(stop, stop.exit_code))
    return stop
