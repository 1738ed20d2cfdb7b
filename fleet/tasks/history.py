"""A loop's history: one commit for each decided iteration. The loop's position is read from their trailers."""

import asyncio
import itertools
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self, cast

from fleet.base.files import write_atomic
from fleet.base.text import one_line
from fleet.engine import halt
from fleet.engine.events import Iteration, IterationEnded, Outcome
from fleet.engine.scope import Scope
from fleet.engine.state import Step
from fleet.repo.messages import message
from fleet.repo.repository import CommitInfo

_ARCHIVE = "iterations/"
MOST_FAILURES = 5  # in a row


class Decision(NamedTuple):
    """What is to be committed for an iteration."""

    outcome: Outcome
    tree: str
    subject: str
    reason: str | None = None
    body: str = ""  # what the next round or attempt should read
    metric: float | None = None
    trailers: Mapping[str, str] = {}


class Decided(NamedTuple):
    """An iteration, as its commit records it."""

    n: int
    outcome: Outcome
    entry: CommitInfo

    @property
    def reason(self) -> str | None:
        return self.entry.trailers.get("Fleet-Reason")

    @property
    def metric(self) -> float | None:
        return float(text) if (text := self.entry.trailers.get("Fleet-Metric")) else None


class History:
    """The decisions of the loop that runs in one scope."""

    def __init__(self, scope: Scope, noun: str, branch: str) -> None:
        self._scope, self._run, self._git, self._noun = scope, scope.run, scope.run.git, noun
        self.branch = branch  # holds the iterations that land
        self.base = scope.start or self._git.base
        self.decided: list[Decided] = []  # in the order of their decisions
        self._inherited = 0  # how many of them an earlier run made

    def scope(self, n: int) -> Scope:
        return self._scope.iteration(self._noun, n)

    def steps(self, n: int) -> list[Step]:
        return self._run.state.loops[self._scope.path].steps.get(n, [])

    @property
    def decided_in_this_run(self) -> int:
        return max(0, len(self.decided) - self._inherited)

    @classmethod
    async def load(cls, scope: Scope, noun: str, branch: str) -> Self:
        """Read the history from git, and tell the journal whatever it lacks. `noun` is the `round` of `round-3`."""
        history, run, git = cls(scope, noun, branch), scope.run, scope.run.git
        tip = git.refs.tip(branch)
        heads = [*([tip] if tip else []), *git.refs.archived(scope.key(_ARCHIVE)).values()]
        entries = [entry for entry in git.repository.log(heads, [history.base]) if "Fleet-Iteration" in entry.trailers]
        for entry in sorted(entries, key=lambda entry: int(entry.trailers["Fleet-Sequence"])):
            await history._add(entry)
        if tip:
            await run.advance(history.branch, tip)
        history._inherited = await scope.once(f"epoch-{run.state.epoch}/decided", lambda: len(history.decided))
        return history

    async def decide(self, n: int, parent: str, decision: Decision, *, lands: bool) -> Decided:
        """Commit a decision: onto the loop's branch if it `lands`, else into the archive. One at a time."""
        run, repository = self._run, self._git.repository
        trailers = {
            "Fleet-Iteration": str(n),
            "Fleet-Outcome": decision.outcome,
            "Fleet-Cost": f"{sum(step.charge(step.end) for step in self.steps(n)):.6g}",
            "Fleet-Metric": None if decision.metric is None else repr(decision.metric),
            "Fleet-Reason": decision.reason,
            "Fleet-Sequence": str(len(self.decided)),
            **decision.trailers,
        }
        text = message(decision.subject, decision.body, {key: value for key, value in trailers.items() if value})
        commit = await asyncio.to_thread(repository.commit, decision.tree, [parent], text, int(time.time()))
        if lands:
            await run.advance(self.branch, commit)
        else:
            await asyncio.to_thread(self._git.refs.archive, self._scope.key(f"{_ARCHIVE}{n}"), commit)
        return await self._add((await asyncio.to_thread(repository.log, [commit], [parent]))[0])

    def streak(self, fits: Callable[[Decided], bool], most: int, among: Callable[[Decided], bool] = bool) -> bool:
        """Whether the last `most` decisions all fit. Running the fleet again starts the count again."""
        this_run = itertools.islice(reversed(self.decided), self.decided_in_this_run)
        recent = list(itertools.islice(filter(among, this_run), most))
        return len(recent) == most and all(map(fits, recent))

    def pause_after(self, decided: Decided, reason: str) -> None:
        """Stop for a person, once. The loop goes on when they remove `.paused`, as `fleet resume` does."""
        if not self.scope(decided.n).recall("paused"):
            write_atomic(self._run.layout.paused, one_line(reason, 1000) + "\n")
            self.scope(decided.n).remember("paused", True)
            raise halt.paused(reason)

    async def _add(self, entry: CommitInfo) -> Decided:
        run, trailers = self._run, entry.trailers
        decided = Decided(int(trailers["Fleet-Iteration"]), cast(Outcome, trailers["Fleet-Outcome"]), entry)
        if decided.n not in run.state.loops[self._scope.path].iterations:
            changes = await asyncio.to_thread(self._git.repository.changes, entry.parents[0], entry.commit)
            steps = self.steps(decided.n)
            iteration = Iteration(
                decided.n,
                entry.commit,
                decided.outcome,
                decided.reason,
                decided.metric,
                cost=float(trailers["Fleet-Cost"]),
                seconds=max(0.0, time.time() - steps[0].started_at) if steps else None,
                files=len(changes),
                added=sum(change.added for change in changes),
                deleted=sum(change.deleted for change in changes),
                description=entry.subject,
            )
            run.record(IterationEnded(iteration, recovered=not steps, loop=self._scope.path))
        self.decided.append(decided)
        return decided
