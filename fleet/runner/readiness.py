"""Whether this machine can run a worker: its CLI, its login, and the variables that it is passed."""

import os
import shutil
import time
from collections.abc import Mapping
from pathlib import PurePath
from typing import NamedTuple

from fleet.agents import provider
from fleet.agents.provider import Login, Request
from fleet.agents.versions import installed_version, too_old
from fleet.base.errors import FleetError
from fleet.base.text import duration
from fleet.runner.sensitive_env import provider_environ

SOON = 12 * 3600  # seconds: a night. A saved Claude login lasts about 8 hours
# A plan that gives a worker one of these has arranged a cloud's login by itself.
_CLOUD_LOGINS = {"AWS_CONTAINER_CREDENTIALS_FULL_URI", "AZURE_FEDERATED_TOKEN_FILE", "AZURE_CLIENT_CERTIFICATE_PATH"}


class Needs(NamedTuple):
    """What one worker needs of the machine that runs it."""

    worker: str
    request: Request
    env: Mapping[str, str]
    pass_env: tuple[str, ...]
    granted: tuple[str, ...] = ()  # the paths in its `read` and `write`

    def login(self, launcher: Mapping[str, str]) -> Login:
        return provider(self.request.provider).login(self.request, provider_environ(launcher, self.env))

    def check(self, launcher: Mapping[str, str], *, sandboxed: bool = True, in_image: bool = False) -> list[str]:
        """Raise FleetError for anything that would fail the worker, and return warnings about the rest.

        An image may have a CLI of its own, so for a worker `in_image` this machine's is not looked at.
        """
        name, cli = self.request.provider, provider(self.request.provider)
        path = self.env.get("PATH") or launcher.get("PATH", os.defpath)
        program = None if in_image else cli.program
        if program and not shutil.which(program, path=path):
            raise FleetError(
                f"The worker {self.worker} needs `{program}`, which is not on PATH. Install it: {cli.install}"
            )
        login = self.login(launcher)
        if login.source is None and not self._finds_its_own(login, sandboxed):
            whose = f"the {self.request.model_api} API" if self.request.model_api else name
            raise FleetError(f"The worker {self.worker} needs a login for {whose}, and there is none. {login.fix}")
        warnings = [
            f"pass_env names {unset}, which is not set here." for unset in self.pass_env if unset not in launcher
        ]
        if program and (old := too_old(program, installed_version(program, {"PATH": path}))):
            warnings.append(f"{old}. Update it: {cli.install}")
        if login.expires_at and 0 < (left := login.expires_at - time.time()) < SOON:
            then = "and the fleet pauses then unless it has been renewed"
            warnings.append(f"The {name} login expires in {duration(left)}, {then}. {login.fix}")
        return [*warnings, *login.warnings]

    def _finds_its_own(self, login: Login, sandboxed: bool) -> bool:
        """Whether the CLI can reach a cloud login that fleet cannot lend it."""
        if login.ungranted is None:
            return False
        if not sandboxed or _CLOUD_LOGINS & {*self.env, *self.pass_env}:
            return True
        is_granted = (any(map(PurePath(path).is_relative_to, self.granted)) for path in login.ungranted)
        return bool(login.ungranted and all(is_granted))
