"""Services: programs, such as a database, that live in a job's sandbox for as long as the job does."""

import shlex
from typing import NamedTuple

START_SECONDS = 90.0  # for each service to come up
SUBJECT = "its service"  # how the reason begins when one does not


class Service(NamedTuple):
    """A program to start before a job. It is up once `port` answers on loopback, or else once `ready` exits 0."""

    command: tuple[str, ...]
    port: int | None = None
    ready: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        """The command, as a person would type it."""
        return self.command[-1] if self.command[:-1] == ("sh", "-c") else shlex.join(self.command)
