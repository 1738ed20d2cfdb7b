"""Set-up: it runs once, and again only for a commit that changes its inputs. Jobs get its files from a cache."""

import asyncio
import shlex
from pathlib import Path

from fleet.base.digest import digest
from fleet.engine import halt
from fleet.engine.events import Pins
from fleet.engine.halt import StopReason
from fleet.engine.request import JobRequest
from fleet.engine.run import Run
from fleet.engine.state import own_name
from fleet.spec.globs import matcher


class SetupFailed(Exception):
    pass


async def require_setup(run: Run, stop_reason: StopReason) -> None:
    """Set up the base commit, or end the run before anything is spent."""
    try:
        await setup_cache_for(run, run.workspace.start)
    except SetupFailed as failure:
        log = shlex.join(["fleet", "view", str(run.plan.root), own_name("setup", run.plan.workers)])
        raise halt.failed(stop_reason, f"{failure}. Read its log: {log}") from None


async def setup_cache_for(run: Run, commit: str | None, *, twice: bool = False) -> Path | None:
    """Return the folder with what set-up leaves on that commit. Raises SetupFailed.

    With `twice`, a failure on changed inputs must repeat to count.
    """
    plan = run.plan
    if not (plan.setup and commit):
        return None
    base = run.git.base
    # A cache fits only the sandbox and the machines that made it.
    name = digest(plan.setup, plan.access.env, base, run.workspace.sandbox, run.host.local)
    first = await _set_up(run, name, base, None)
    if commit == base or not (inputs := await asyncio.to_thread(_changed_inputs, run, commit)):
        return first
    later = digest(name, plan.access.allow_hosts, inputs)
    try:
        return await _set_up(run, later, commit, first)
    except SetupFailed:
        if not twice:
            raise
    return await _set_up(run, f"{later}-2", commit, first)


def _changed_inputs(run: Run, commit: str) -> dict[str, bytes | None]:
    repository, is_input = run.git.repository, matcher(run.plan.setup_inputs)
    changed = (change.path for change in repository.changes(run.git.base, commit))
    return {path: repository.read(commit, path) for path in changed if is_input(path)}


async def _set_up(run: Run, name: str, commit: str, first: Path | None) -> Path:
    """Fill the cache of this name. Only the base commit is the user's own, so only its set-up has the network."""
    pins, series = Pins(commit=commit, saves_cache=name), f"setup-{name}"
    request = JobRequest(command=run.plan.setup, title="setup", setup_cache=first, public_network=not first, pins=pins)
    subject = "setup, run again for changed setup_inputs with only allow_hosts," if first else "setup"
    if failure := (await run.shared(series, lambda: run.command(series, request, subject))).failure:
        raise SetupFailed(failure)
    return run.layout.seeds / name
