"""What a task is: an async function from a `Scope` to a `Result`. It may call others, each in its own scope."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar, cast

from fleet.engine.events import TOP, Memo, WorkerStatus
from fleet.engine.halt import Halt, Stop, StopReason
from fleet.engine.request import JobRequest
from fleet.engine.run import CommandResult, Run
from fleet.engine.setup import SetupFailed, setup_cache_for
from fleet.engine.state import Step
from fleet.spec.plan import Worker, own_branch

T = TypeVar("T")


class Result(NamedTuple):
    """What a task came to."""

    status: WorkerStatus
    reason: str | None = None
    step: Step | None = None  # of a worker: its last attempt
    commit: str | None = None  # what dependents build on
    halt: Halt | None = None  # set when the cause reaches beyond this task
    stop_reason: StopReason | None = None  # if there is more to say than done or failed
    parts: Mapping[str, "Result"] = {}  # of a graph: its nodes' results
    forgiven: bool = False  # it did not finish, but it is optional

    @property
    def is_settled(self) -> bool:
        """Whether the task around it can succeed with this result."""
        return self.status in ("DONE", "NOT_NEEDED") or self.forgiven

    def as_stop(self) -> Stop:
        """Return how the run ends, if this task is all of it."""
        if self.halt:
            return self.halt.stop
        if self.status == "DONE":
            return Stop("completed", self.stop_reason or "done", self.reason or "")
        return Stop("failed", self.stop_reason or "workers_failed", self.reason or "")


@dataclass(frozen=True)
class Scope:
    """A task's place in a run: the prefix of its keys, the commit that it starts from, and the loops around it.

    A task that is called again in the same scope finds its jobs and memos, and repeats none of them.
    """

    run: Run
    path: str = TOP
    start: str | None = None  # None in place
    priority: int = 0
    iterations: Mapping[str, int] = field(default_factory=dict)  # by the path of each loop's scope

    def key(self, name: str) -> str:
        return "/".join(filter(None, (self.path, name)))

    def child(self, name: str) -> "Scope":
        return replace(self, path=self.key(name))

    @property
    def outer(self) -> "Scope":
        """The scope whose child this is. Items and candidates have their keys there, which keeps keys short."""
        return replace(self, path=self.path.rpartition("/")[0])

    def on(self, commit: str | None) -> "Scope":
        return replace(self, start=commit)

    def iteration(self, noun: str, n: int) -> "Scope":
        """Return the scope of one iteration, such as `round-3`, of the loop that runs in this scope."""
        return replace(self, path=self.key(f"{noun}-{n}"), iterations={**self.iterations, self.path: n})

    def inside(self, step: Step) -> "Scope":
        """Return the scope for an attempt's check: below the attempt's key, and on the commit that it made."""
        return Scope(self.run, step.key, step.commit or step.pins.commit, iterations=step.pins.iterations)

    def declare(self, template: Worker, id: str, prompt: str) -> Worker:
        """Make a worker at run time. It has the settings and rights of a template that the user agreed to."""
        assert template is self.run.plan.template(template.id), "only the plan's own workers were agreed to"
        assert id == template.id or not self.run.plan.template(id), "the plan has another worker of that id"
        worker = replace(template, id=id, prompt=prompt, branch=template.branch and own_branch(self.run.plan.name, id))
        self.run.add_worker(worker, template)
        return worker

    async def attempt(self, request: JobRequest) -> Step:
        """Run one more attempt, in the series that has this scope's path. Raises SetupFailed or Halt."""
        cache = await setup_cache_for(self.run, request.pins.commit and self.start, request.access_in(self.run.plan))
        pins = request.pins._replace(iterations=self.iterations)
        return await self.run.step(self.path, replace(request, priority=self.priority, setup_cache=cache, pins=pins))

    async def command(
        self, name: str, request: JobRequest, subject: str, *, setup_twice: bool = False
    ) -> CommandResult:
        """Set up this scope's commit and run a check, gate or eval on it, unless that has run. Raises Halt."""
        try:
            cache = await setup_cache_for(self.run, self.start, request.access_in(self.run.plan), twice=setup_twice)
        except SetupFailed as failure:
            return CommandResult(str(failure))
        pins = request.pins._replace(commit=self.start, iterations=self.iterations)
        return await self.run.command(self.key(name), replace(request, setup_cache=cache, pins=pins), subject)

    def recall(self, name: str) -> Any:
        """Return the memo of this name, or None."""
        return self.run.state.memos.get(self.key(name))

    def remember(self, name: str, value: object) -> None:
        """Keep a JSON value in the journal, as a memo."""
        self.run.record(Memo(self.key(name), value))

    async def once(self, name: str, compute: Callable[[], T]) -> T:
        """Return a JSON value that is computed one time, in a thread, and is the same after a crash."""
        if self.key(name) not in self.run.state.memos:
            self.remember(name, await asyncio.to_thread(compute))
        return cast(T, self.recall(name))

    def halted(self, halt: Halt) -> Result:
        """Return the result of a task that a halt has cut short."""
        if halt.stop.status == "paused":
            return Result("PENDING", halt=halt)
        if halt.stop.stop_reason in ("killed", "max_seconds"):
            return Result("KILLED", halt.stop.reason, halt=self.run.slots.halted)  # one worker's kill halts no other
        return Result("SKIPPED", halt.stop.reason, halt=halt)


Task = Callable[[Scope], Awaitable[Result]]
