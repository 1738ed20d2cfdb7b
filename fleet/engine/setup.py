"""Set-up: paid for once, and again only for a commit that changes its inputs."""

import asyncio
import shlex
from pathlib import Path

from fleet.base.digest import digest
from fleet.engine import halt
from fleet.engine.order import Order
from fleet.engine.run import Run
from fleet.engine.state import StopReason, own_name
from fleet.spec.globs import matcher


class SetupFailed(Exception):
    pass


async def require_setup(run: Run, stop_reason: StopReason) -> None:
    """Set up the base commit, or end the run before anything is spent."""
    try:
        await seed_for(run, run.git.base if run.plan.in_worktrees else None)
    except SetupFailed as failure:
        log = shlex.join(["fleet", "view", str(run.plan.root), own_name("setup", run.plan.workers)])
        raise halt.failed(stop_reason, f"{failure}. Read its log: {log}") from None


async def seed_for(run: Run, commit: str | None, *, twice: bool = False) -> Path | None:
    """What set-up leaves for a job on that commit. With `twice`, a failure on changed inputs must repeat to count."""
    plan = run.plan
    if not (plan.setup and commit):
        return None
    base = run.git.base
    # A seed fits only the sandbox and the machines that made it.
    name = digest(plan.setup, plan.access.env, base, run.sandbox, run.host.local)
    first = await run.shared(f"setup-{name}", lambda: _set_up(run, name, base, None))
    if commit == base or not (inputs := await asyncio.to_thread(_changed_inputs, run, commit)):
        return first
    later = digest(name, plan.access.allow_hosts, inputs)
    try:
        return await run.shared(f"setup-{later}", lambda: _set_up(run, later, commit, first))
    except SetupFailed:
        if not twice:
            raise
    return await run.shared(f"setup-{later}-2", lambda: _set_up(run, f"{later}-2", commit, first))


def _changed_inputs(run: Run, commit: str) -> dict[str, bytes | None]:
    repository, is_input = run.git.repository, matcher(run.plan.setup_inputs)
    changed = (change.path for change in repository.changes(run.git.base, commit))
    return {path: repository.read(commit, path) for path in changed if is_input(path)}


async def _set_up(run: Run, name: str, commit: str, first: Path | None) -> Path:
    """Only the base commit is the user's own, so only its set-up has the public network."""
    plan, seed = run.plan, run.layout.seeds / name
    order = Order(
        "setup",
        plan.access,
        plan.timeout_seconds,
        command=plan.setup,
        commit=commit,
        seed=first,
        saves_seed=seed,
        public_network=first is None,
    )
    step = await run.command(f"setup-{name}", order)
    if step.end and step.end.cause != "ok":
        which = "setup" if first is None else "setup, run again for changed setup_inputs with only allow_hosts,"
        raise SetupFailed(f"{which} failed: {step.end.reason}")
    return seed
