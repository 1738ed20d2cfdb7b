"""Companions: things that live exactly as long as a job, such as its services."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from fleet.sandbox.rights import Start


class NotUp(Exception):
    """A companion did not come up, so the job's program was never started."""

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason)
        self.output = output  # the end of what it printed, redacted


class Companion(ABC):
    """Something that is up before a job's program starts, and is gone once the job has ended."""

    @abstractmethod
    def around(self, start: Start, is_stopped: Callable[[], bool]) -> Start:
        """Return a way to start the job that brings this up first, unless `is_stopped`. That raises NotUp."""

    @abstractmethod
    def close(self) -> list[str]:
        """Let go of all that it holds, once the job has ended. Return what went wrong with it while the job ran."""
