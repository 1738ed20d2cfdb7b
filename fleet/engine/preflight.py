"""What must be true of this machine before anything starts."""

import os
import shutil
import time
from collections.abc import Iterable

from fleet.agents import provider
from fleet.agents.provider import Login
from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.base.text import duration
from fleet.runner.steering import provider_environ
from fleet.sandbox.probe import probe
from fleet.spec.paths import named_scripts
from fleet.spec.plan import Plan, Worker

_SOON = 4 * 3600  # seconds


def preflight(plan: Plan, workers: Iterable[Worker], sandbox: str) -> list[str]:
    """For the workers that may run. Raises on what would fail them all, and returns warnings."""
    for tool in ("tmux", "git") if plan.in_worktrees or plan.stop_when else ("tmux",):
        if not shutil.which(tool):
            raise FleetError(f"{tool} is not installed. Install it with your package manager, then run this again.")
    if sandbox != "none":
        probe(os.environ)
    _check_hook(plan)
    warnings: dict[str, None] = {}
    checked = set()
    for worker in workers:
        for name in worker.access.pass_env:
            if name not in os.environ:
                warnings[f"pass_env names {name}, which is not set here."] = None
        if (setup := (worker.provider, worker.model, *worker.access.env.items())) not in checked:
            checked.add(setup)
            warnings |= dict.fromkeys(_check_agent(worker))
    return list(warnings)


def login_of(worker: Worker) -> Login:
    return provider(worker.provider).login(worker.request, provider_environ(os.environ, worker.access.env))


def _check_hook(plan: Plan) -> None:
    """The hook runs outside the sandbox, and only a file that exists can be made read-only to workers."""
    writable = [Layout(plan.root).workers, *([] if plan.in_worktrees else [plan.workspace]), *plan.access.write]
    writable += [path for worker in plan.workers.values() for path in worker.access.write]
    for script in named_scripts(plan.on_complete_hook, plan.root):
        if not os.path.exists(script) and any(map(script.is_relative_to, writable)):
            raise FleetError(
                f"on_complete_hook runs {script}, which does not exist, so a worker could supply it. "
                "Create it, or correct the path."
            )


def _check_agent(worker: Worker) -> list[str]:
    cli = provider(worker.provider)
    if cli.program and not shutil.which(cli.program, path=worker.access.env.get("PATH")):
        raise FleetError(
            f"The worker {worker.id} needs `{cli.program}`, which is not on PATH. Install it: {cli.install}"
        )
    login = login_of(worker)
    if login.source is None:
        raise FleetError(f"The worker {worker.id} needs a login for {worker.provider}, and there is none. {login.fix}")
    if login.expires_at and 0 < (left := login.expires_at - time.time()) < _SOON:
        return [f"The {worker.provider} login expires in {duration(left)}, and the fleet pauses then. {login.fix}"]
    return []
