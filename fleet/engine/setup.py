"""Set-up: it runs once, and again only for a commit that changes its inputs. Jobs get its files from a cache."""

import asyncio
import shlex
from dataclasses import replace
from pathlib import Path

from fleet.base.digest import digest
from fleet.base.layout import Layout
from fleet.engine import halt
from fleet.engine.events import Pins
from fleet.engine.halt import StopReason
from fleet.engine.images import image_id
from fleet.engine.request import JobRequest
from fleet.engine.run import Run
from fleet.engine.state import own_name
from fleet.repo.repository import Repository
from fleet.spec.globs import matcher
from fleet.spec.plan import Access, Plan


class SetupFailed(Exception):
    pass


async def require_setup(run: Run, stop_reason: StopReason) -> None:
    """Set up the base commit, or end the run before anything is spent."""
    try:
        await setup_cache_for(run, run.workspace.start)
    except SetupFailed as failure:
        log = shlex.join(["fleet", "view", str(run.plan.root), own_name("setup", run.plan.workers)])
        raise halt.failed(stop_reason, f"{failure}. Read its log: {log}") from None


async def setup_cache_for(
    run: Run, commit: str | None, access: Access | None = None, *, twice: bool = False
) -> Path | None:
    """Return the folder with what set-up leaves on that commit. Raises SetupFailed.

    Set-up runs in the image of the job that has `access`, since what it installs may fit no other. With `twice`, a
    failure on changed inputs must repeat to count.
    """
    plan = run.plan
    if not (plan.setup and commit):
        return None
    base, repository, access = run.git.base, run.git.repository, access or plan.access
    name = _first_name(plan, base, run.workspace.sandbox, access, local=run.host.local)
    first = await _set_up(run, name, base, None, access)
    if commit == base or not (later := await asyncio.to_thread(_later_name, plan, repository, name, base, commit)):
        return first
    try:
        return await _set_up(run, later, commit, first, access)
    except SetupFailed:
        if not twice:
            raise
    return await _set_up(run, f"{later}-2", commit, first, access)


def saved_setup_cache(
    plan: Plan, repository: Repository, base: str, sandbox: str, commit: str, access: Access
) -> Path | None:
    """Return the folder with what set-up has left on that commit, on this machine. None if it has not run there."""
    first = _first_name(plan, base, sandbox, access, local=True)
    later = _later_name(plan, repository, first, base, commit)
    caches = (Layout(plan.root).seeds / name for name in ((later, f"{later}-2") if later else (first,)))
    return next(filter(Path.is_dir, caches), None)


def _first_name(plan: Plan, base: str, sandbox: str, access: Access, *, local: bool) -> str:
    """Return the name of the base commit's cache. It fits only the sandbox, the image and the machines that made it."""
    image = [image_id(plan, access.image), access.runtime] if access.image else []
    return digest(plan.setup, plan.access.env, base, sandbox, local, *filter(any, [plan.setup_access, image]))


def _later_name(plan: Plan, repository: Repository, first: str, base: str, commit: str) -> str | None:
    """Return the name of a commit's own cache, or None if it changes none of set-up's inputs."""
    changed = filter(matcher(plan.setup_inputs), (change.path for change in repository.changes(base, commit)))
    inputs = {path: repository.read(commit, path) for path in changed}
    return digest(first, plan.access.allow_hosts, inputs) if inputs else None


async def _set_up(run: Run, name: str, commit: str, first: Path | None, access: Access) -> Path:
    """Fill the cache of this name. Only the base commit is the user's own, so only its set-up has the network."""
    plan, pins, series = run.plan, Pins(commit=commit, saves_cache=name), f"setup-{name}"
    request = JobRequest(command=plan.setup, title="setup", setup_cache=first, public_network=not first, pins=pins)
    installer = replace(plan.installer_access(on_base=not first), image=access.image, runtime=access.runtime)
    request = replace(request, access=installer)
    subject = "setup, run again for changed setup_inputs with only allow_hosts," if first else "setup"
    if failure := (await run.shared(series, lambda: run.command(series, request, subject))).failure:
        failure += plan.setup_access.withheld_hint if first else ""
        if access.image != plan.access.image:
            where = f"in {access.image}" if access.image else "with no image"
            failure += f" (set-up ran {where}, as this worker does, and must work there too)"
        raise SetupFailed(failure)
    return run.layout.seeds / name
