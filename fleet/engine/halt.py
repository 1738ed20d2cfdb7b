"""How a run ends (`Stop`), and the exception that ends it early (`Halt`)."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

StopReason = Literal[
    "done",
    "workers_failed",
    "merge_incomplete",
    "approved",
    "max_iterations",
    "budget",
    "max_seconds",
    "stalled",
    "plateau",
    "target_metric",
    "baseline_failed",
    "killed",
    "review_failed",
]


class Stop(NamedTuple):
    """How a run ended."""

    status: Literal["completed", "failed", "killed", "paused", "interrupted"]
    stop_reason: StopReason | None
    reason: str = ""
    by_fault: bool = False  # paused by the machine's trouble: what follows is the same run, as after a crash

    @property
    def exit_code(self) -> int:
        return {"completed": 0, "paused": 3}.get(self.status, 1)


class Halt(Exception):
    """A reason for which no further job may start."""

    def __init__(self, stop: Stop) -> None:
        super().__init__(stop.reason)
        self.stop = stop


def paused(reason: str) -> Halt:
    return Halt(Stop("paused", None, reason))


def fault(reason: str) -> Halt:
    """Return a pause for trouble that says nothing about the work, and that a person must mend."""
    return Halt(Stop("paused", None, reason, by_fault=True))


def disk_full(where: Path | str) -> Halt:
    return fault(f"the disk of {where} is full. Make room, then go on: no attempt was used up")


def failed(stop_reason: StopReason, reason: str) -> Halt:
    return Halt(Stop("failed", stop_reason, reason))


def killed(reason: str = "the fleet was killed") -> Halt:
    return Halt(Stop("killed", "killed", reason))


def gravest(halts: Iterable[Halt | None]) -> Halt | None:
    """Return the halt that says most about why the run ended."""
    order = ["killed", "max_seconds", None, "budget"]
    ranks = {stop_reason: rank for rank, stop_reason in enumerate(order)}
    return min(filter(None, halts), key=lambda halt: ranks.get(halt.stop.stop_reason, len(order)), default=None)
