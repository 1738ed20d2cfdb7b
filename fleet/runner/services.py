"""Services: programs, such as a database, that live in a job's sandbox for as long as the job does."""

from typing import NamedTuple


class Service(NamedTuple):
    """A program to start before a job. It is up once `port` answers on loopback, or else once `ready` exits 0."""

    command: tuple[str, ...]
    port: int | None = None
    ready: tuple[str, ...] = ()
