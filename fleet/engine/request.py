"""A job as a task asks for it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from fleet.agents.types import TYPES
from fleet.engine.events import Pins
from fleet.engine.slots import Need
from fleet.engine.state import Step
from fleet.spec.plan import Access, Command, Plan, Worker

_OWN_JOBS_FIRST = 10**9  # a check or an eval finishes something that is already paid for


@dataclass(frozen=True)
class JobRequest:
    """A worker's attempt, a worker's check (`worker` and `command`), or a job of fleet's own (`command` alone).

    A worker's job has that worker's grants and timeout, and any other has the fleet's.
    """

    worker: Worker | None = None
    command: Command | None = None
    title: str = ""  # of a job of fleet's own: setup, gate, regenerate, eval or holdout
    timeout: float | None = None  # in place of the fleet's
    begin: Callable[[], str] = lambda: ""  # called in a thread just before the job starts; returns the prompt
    priority: int = 0  # among attempts, the highest goes first
    continues: Step | None = None  # an interrupted or revised attempt, whose conversation goes on
    conversation_cost: float = 0.0  # of that conversation, so far
    edits: bool = True  # False keeps the workspace as it is, whatever the worker's type
    side_by_side: bool = False  # other attempts of this worker may run meanwhile, each in a worktree of its own
    setup_cache: Path | None = None  # the files that set-up left, to add to its checkout
    access: Access | None = None  # of a job that installs: in place of the fleet's
    public_network: bool = False
    eval_memory_mb: int | None = None  # the lower of this and `memory_mb` holds
    env: Mapping[str, str] = field(default_factory=dict)
    default_env: Mapping[str, str] = field(default_factory=dict)  # the plan's `env` wins over these
    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()  # swept afterwards, like an output folder
    hide: tuple[Path, ...] = ()
    pins: Pins = field(default_factory=Pins)

    @property
    def agent(self) -> Worker | None:
        """The worker, if this is an attempt."""
        return None if self.command else self.worker

    @property
    def writes_workspace(self) -> bool:
        return self.edits and (self.agent is None or TYPES[self.agent.type].writes_workspace)

    def access_in(self, plan: Plan) -> Access:
        """Return the job's access. An agent that can run no program has no use for services."""
        access = self.access or (self.worker or plan).access
        return replace(access, services=()) if self.agent and not self.agent.runs_programs else access

    @property
    def need(self) -> Need:
        if agent := self.agent:
            return Need(self.priority, agent.max_budget_usd - self.pins.spent, agent.id, account(agent))
        return Need(_OWN_JOBS_FIRST, worker=self.worker.id if self.worker else None)


def account(worker: Worker) -> str:
    """Return the name of the login, with its rate limits, that a worker uses. One CLI may reach several vendors."""
    if worker.model_api:
        return f"{worker.provider} ({worker.model_api})"
    vendor, slash, _ = (worker.model or "").partition("/")
    return f"{worker.provider} ({vendor})" if slash else worker.provider
