"""Whether this machine can run a worker: its CLI, its login, and the variables that it is passed."""

import shutil
import time
from collections.abc import Mapping
from typing import NamedTuple

from fleet.agents import provider
from fleet.agents.provider import Login, Request
from fleet.base.errors import FleetError
from fleet.base.text import duration
from fleet.runner.sensitive_env import provider_environ

_SOON = 4 * 3600  # seconds


class Needs(NamedTuple):
    """What one worker needs of the machine that runs it."""

    worker: str
    request: Request
    env: Mapping[str, str]
    pass_env: tuple[str, ...]

    def login(self, launcher: Mapping[str, str]) -> Login:
        return provider(self.request.provider).login(self.request, provider_environ(launcher, self.env))

    def check(self, launcher: Mapping[str, str]) -> list[str]:
        """Raise FleetError for anything that would fail the worker, and return warnings about the rest."""
        name, cli = self.request.provider, provider(self.request.provider)
        if cli.program and not shutil.which(cli.program, path=self.env.get("PATH") or launcher.get("PATH")):
            raise FleetError(
                f"The worker {self.worker} needs `{cli.program}`, which is not on PATH. Install it: {cli.install}"
            )
        login = self.login(launcher)
        if login.source is None:
            raise FleetError(f"The worker {self.worker} needs a login for {name}, and there is none. {login.fix}")
        warnings = [
            f"pass_env names {unset}, which is not set here." for unset in self.pass_env if unset not in launcher
        ]
        if login.expires_at and 0 < (left := login.expires_at - time.time()) < _SOON:
            warnings.append(f"The {name} login expires in {duration(left)}, and the fleet pauses then. {login.fix}")
        return warnings
