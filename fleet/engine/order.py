"""A job as a mode asks for it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fleet.agents.types import TYPES
from fleet.engine.slots import Need
from fleet.engine.state import Step
from fleet.spec.plan import Access, Command, Worker

_OWN_JOBS_FIRST = 10**9  # a check or an eval finishes something that is already paid for


@dataclass(frozen=True)
class Order:
    title: str  # names its window
    access: Access
    timeout: float | None
    worker: Worker | None = None  # whose attempt this is, or with `command`, whose check
    command: Command | None = None  # one of fleet's own jobs
    begin: Callable[[], str] = lambda: ""  # called in a thread, once it has a seat; returns the prompt
    priority: int = _OWN_JOBS_FIRST
    cap: float = 0.0
    continues: Step | None = None  # an interrupted attempt, whose conversation goes on
    edits: bool = True  # False keeps the workspace as it is, whatever the worker's type
    commit: str | None = None  # what to check out; None runs in place
    parent: str | None = None  # commit what it leaves on top of this
    seed: Path | None = None  # what set-up left
    saves_seed: Path | None = None  # this job is the set-up
    public_network: bool = False
    memory_mb: int | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()  # swept afterwards, like an output folder
    hide: tuple[Path, ...] = ()
    pins: Mapping[str, Any] = field(default_factory=dict)  # the mode's own, kept with the step

    @property
    def agent(self) -> Worker | None:
        return None if self.command else self.worker

    @property
    def writes_workspace(self) -> bool:
        return self.edits and (self.agent is None or TYPES[self.agent.type].writes_workspace)

    @property
    def need(self) -> Need:
        return Need(
            self.priority,
            self.cap,
            self.worker.id if self.worker else None,
            account(self.agent) if self.agent else None,
        )


def account(worker: Worker) -> str:
    """Workers that share a login and its rate limits. One CLI may reach several vendors, as `vendor/model`."""
    vendor, slash, _ = (worker.model or "").partition("/")
    return f"{worker.provider} ({vendor})" if slash else worker.provider
