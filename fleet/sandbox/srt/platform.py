"""What differs between srt on macOS and srt on Linux."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from fleet.sandbox.rights import Rights
from fleet.sandbox.srt.install import Install
from fleet.sandbox.srt.reach import Reach


class Platform(ABC):
    limits: tuple[str, ...]
    shares_loopback: bool  # the job has no network of its own, so its exit listens on this machine's

    @abstractmethod
    def real(self, path: str) -> str:
        """The name by which the kernel knows a path."""

    @abstractmethod
    def system(self, install: Install) -> list[str]:
        """What every job may read."""

    @abstractmethod
    def variables(self, tmp: str) -> dict[str, str]: ...

    @abstractmethod
    def command_line(
        self,
        install: Install,
        launcher: Mapping[str, str],
        reach: Reach,
        rights: Rights,
        ports: Sequence[int],
        run: str,
    ) -> list[str]:
        """Runs the shell command `run`, confined. `ports` are those of this machine that it may connect to."""


def closed_settings() -> dict[str, Any]:
    """srt's settings for a job that may do nothing."""
    return {
        "network": {"allowedDomains": [], "deniedDomains": []},
        "filesystem": {"denyRead": ["/"], "allowRead": [], "allowWrite": [], "denyWrite": []},
    }


# srt lets every command write here, and Claude Code keeps its own temporary files here.
CLAUDES_TMP = ("/tmp/claude", "/private/tmp/claude")
