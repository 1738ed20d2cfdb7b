"""Preparing a job to start: its private home, its provider's login, and the variables that it is passed."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.agents import provider
from fleet.agents.home import FOLDER
from fleet.agents.provider import Invocation, Reader, Request, Site
from fleet.base.errors import FleetError
from fleet.base.files import remove
from fleet.runner.job import Job, JobFolder
from fleet.runner.mcp_variables import filled, required
from fleet.runner.secrets import Secrets
from fleet.runner.sensitive_env import provider_environ
from fleet.sandbox import backend
from fleet.sandbox.rights import Sandbox


class PreparedJob(NamedTuple):
    """A job that is ready to start. Unlike `Job`, it holds secrets, and is never saved."""

    invocation: Invocation
    reader: Reader
    passed: dict[str, str]  # the launcher's values of the job's `pass_env`

    def secrets(self, but: tuple[str, ...] = ()) -> Secrets:
        """Return the values to redact, except those of the `pass_env` names in `but`."""
        return Secrets([*self.invocation.secrets, *(value for name, value in self.passed.items() if name not in but)])


def prepare(job: Job, folder: JobFolder, launcher: Mapping[str, str]) -> PreparedJob:
    """Find the job's login in the launcher's environment, fill its private home, and build its command."""
    folder.home.mkdir(exist_ok=True)
    folder.tmp.mkdir(exist_ok=True)
    sandbox, cli = backend(job.sandbox), provider(job.request.provider)
    seen = {mount.target if sandbox.remaps else mount.source: mount.writable for mount in job.rights.mounts}
    site = Site(
        environ=provider_environ(launcher, job.env) if cli.program or job.request.model_api else {},
        home=folder.home,
        home_inside=Path(launcher.get("HOME") or Path.home()) if sandbox.remaps else Path(job.rights.home),
        cwd=job.rights.cwd,
        readable=tuple(path for path in seen if path != job.rights.cwd),
        writable=tuple(path for path, writable in seen.items() if writable),
        sandboxed=sandbox.confines,
        python=sandbox.python,
        variables=(*job.env, *job.pass_env),
        intercepts=lambda url: job.request.gateway and passes_the_exit(url, sandbox),
    )
    passed = {name: launcher[name] for name in job.pass_env if name in launcher}
    invocation, reader = cli.start(_with_variables(job.request, {**passed, **job.env}), site)
    return PreparedJob(invocation, reader, passed)


def passes_the_exit(url: str, sandbox: Sandbox) -> bool:
    """Return whether a job's connections to a URL pass its network exit, where the gateway can take them."""
    from fleet.sandbox.network.policy import is_loopback, url_target

    try:
        host = url_target(url).host
    except ValueError:
        return False
    return sandbox.confines and not (sandbox.shares_loopback and is_loopback(host))


def _with_variables(request: Request, values: Mapping[str, str]) -> Request:
    """Fill in the variables of the request's MCP servers."""
    for server in request.mcp:
        if name := next((name for name in required(server) if name not in values), None):
            raise FleetError(f"the MCP server {server.name} uses {name}, which was not set when fleet was launched")
    return request._replace(mcp=tuple(filled(server, values) for server in request.mcp))


def take_over_home(job: Job, folder: JobFolder) -> Job:
    """Move what the earlier job's home holds into this job's, and return the job. It is safe to call twice.

    That home holds the conversation to continue. If it is gone, the returned job starts afresh.
    """
    if not job.earlier_home:
        return job.resuming(None)
    source, target = Path(job.earlier_home), folder.home
    if not _is_handed_on_whole(source):  # the rest of this job's home is set-up's
        source, target = source / FOLDER, target / FOLDER
    if os.path.lexists(source):
        remove(target)
        os.rename(source, target)
    return job if os.path.lexists(folder.home / FOLDER) else job.resuming(None)


def _is_handed_on_whole(home: Path) -> bool:
    """Whether a home is all there, as an interrupted job's is. A finished job's may be half deleted just now."""
    end = JobFolder(home.parent).end()
    return not (end and end.cause == "ok") and home.is_dir() and bool(set(os.listdir(home)) - {FOLDER})


def keep_only_the_conversation(folder: JobFolder) -> None:
    """Remove all from an ended job's home but the CLI's own folder. The rest may be gigabytes of caches."""
    with contextlib.suppress(OSError):
        for path in list(folder.home.iterdir()):
            if path.name != FOLDER:
                remove(path)
