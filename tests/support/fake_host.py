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
from fleet.engine import control, halt, supervisor
from fleet.engine.events import Approved, Stopped, Told
from fleet.engine.journal import Journal
from fleet.lifecycle import launch
from fleet.lifecycle.load import load_plan
from fleet.lifecycle.research import Research
from fleet.lifecycle.steering import require_listener, undone_by_a_change
from fleet.runner.job import End, JobFolder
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
        if (lock := folder.claim()) is None:  # it has been withdrawn
            return
        job = folder.job()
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
        finished_at = 1.0 if ends.cause == "rate_limit" else 0.0  # so long ago that no test waits for the back-off
        folder.write_end(End(ends.cause, reason, finished_at, cost=ends.cost, session=ends.session))
        os.close(lock)

    def close(self):
        pass


class FakeFleet:
    def __init__(self, root, monkeypatch):
        self.root, self.layout, self.host = root, Layout(root), FakeHost(lambda job: None)
        root.mkdir(parents=True, exist_ok=True)
        self.inputs, self._monkeypatch, self._watch = {}, monkeypatch, None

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

    def steer(self, *events, crash_at=None):
        """Go on as `resume`, `approve`, `pick` and `relaunch-worker` do, with their events."""
        return self._launch(lambda proposal: proposal.to_run(again=False, events=events), crash_at)

    def approve(self, id):
        state = self.state
        return self.steer(*(Approved(name, token) for name in state.family(id) if (token := state.worker(name).asks)))

    def tell(self, id, text, crash_at=None):
        def agree(proposal):
            proposal = Proposal(self.layout, Options(yes=True, no_sandbox=True), told=id)
            stopped = undone_by_a_change(proposal.grown, require_listener(proposal.grown, proposal.state, id))
            return proposal.to_run(again=False, events=[Told(id, text, sorted(stopped))])._replace(unpause=True)

        return self._launch(agree, crash_at)

    def kill(self, id=None):
        """`fleet kill`, while there is no supervisor."""
        return control.kill_worker(self.layout, id, force=False) if id else control.kill_fleet(self.layout)

    def kill_when(self, is_time, id=None):
        """`fleet kill` in a later run, at the first journal entry for which `is_time` holds."""

        def watch(run, event):
            if is_time(event):
                self._watch = None
                if id:
                    self.layout.kills.mkdir(exist_ok=True)
                    (self.layout.kills / id).touch()
                handler = (supervisor.kill_workers, run) if id else (run.stop, halt.killed())
                asyncio.get_running_loop().call_soon(*handler)

        self._watch = watch

    def merge(self, resolve=False, crash_at=None):
        return self._launch(lambda proposal: proposal.to_merge(resolve=resolve), crash_at)

    def rewind(self, n, note=""):
        return Research(load_plan(self.layout, self.state), self.state).rewind(n, note)

    def try_change(self, ref, crash_at=None):
        """`fleet try`, while the loop is not running. Returns the last iteration."""
        tried = Research(load_plan(self.layout, self.state), self.state).change_at(ref)
        self._launch(lambda proposal: proposal.to_try(tried), crash_at)
        return self.status.iterations[-1]

    def _launch(self, agree, crash_at):
        """The supervisor dies just before its journal entry number `crash_at`, counted from 0."""
        spawned, append, entries = [], Journal.append, []

        def append_or_crash(journal, event):
            if spawned:
                entries.append(event)
                if crash_at is not None and len(entries) > crash_at:
                    raise Crash
            append(journal, event)
            if spawned and self._watch:
                self._watch(spawned[0], event)

        with self._monkeypatch.context() as patch:
            patch.setattr("fleet.cli.starting.preflight", lambda *_: [])
            patch.setattr("fleet.cli.starting.try_images", lambda *_: [])
            patch.setattr(launch, "_host", lambda *_: self.host)
            patch.setattr(supervisor, "spawn", lambda run, task, *_, **__: spawned.extend([run, task]))
            patch.setattr(Journal, "append", append_or_crash)
            patch.setattr(JobFolder, "stop", lambda folder, **_: folder.withdraw())  # its runner is this very process
            agreed = agree(Proposal(self.layout, Options(yes=True, no_sandbox=True, inputs=self.inputs)))
            with control.commanding(self.layout):
                launch.start(agreed)
            try:
                return asyncio.run(_supervise(*spawned))
            except Crash:
                return None


def _unless_a_crash(loop, context):
    if not isinstance(context.get("exception"), Crash):  # several tasks may meet one, and only the first is awaited
        loop.default_exception_handler(context)


async def _supervise(run, task):
    asyncio.get_running_loop().set_exception_handler(_unless_a_crash)
    stop = await supervisor.run_task(run, task, run.adopt())
    run.record(Stopped(stop, stop.exit_code))
    return stop
