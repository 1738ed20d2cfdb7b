"""A loop's decisions. Each is one commit, and the loop's position is read from their trailers."""

import asyncio
import itertools
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self, cast

from fleet.base.files import write_atomic
from fleet.base.text import one_line
from fleet.engine import halt
from fleet.engine.run import Run
from fleet.engine.state import Iteration, Outcome
from fleet.repo.messages import message
from fleet.repo.repository import CommitInfo

_ARCHIVE = "iterations/"
MOST_FAILURES = 5  # in a row


class Decision(NamedTuple):
    outcome: Outcome
    tree: str
    subject: str
    reason: str | None = None
    body: str = ""  # what the next round or attempt should read
    metric: float | None = None
    trailers: Mapping[str, str] = {}


class Decided(NamedTuple):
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
    def __init__(self, run: Run, noun: str) -> None:
        """`noun` names each iteration's steps: `round` for `round-3/builder/1`."""
        self._run, self._noun, self._git = run, noun, run.git
        self.decided: list[Decided] = []  # in the order of their decisions
        self._inherited = 0  # how many of them an earlier run made

    def scope(self, n: int) -> str:
        return f"{self._noun}-{n}"

    @property
    def decided_in_this_run(self) -> int:
        return max(0, len(self.decided) - self._inherited)

    @classmethod
    async def load(cls, run: Run, noun: str) -> Self:
        """Read git, and tell the journal whatever it lacks: the last decision, or with .fleet/ gone, all."""
        history, git = cls(run, noun), run.git
        tip = git.refs.tip(run.plan.result_branch)
        heads = [*([tip] if tip else []), *git.refs.archived(_ARCHIVE).values()]
        entries = [entry for entry in git.repository.log(heads, [git.base]) if "Fleet-Iteration" in entry.trailers]
        for entry in sorted(entries, key=lambda entry: int(entry.trailers["Fleet-Sequence"])):
            await history._add(entry)
        if tip:
            await run.advance(run.plan.result_branch, tip)
        history._inherited = await run.once(f"epoch-{run.state.epoch}/decided", lambda: len(history.decided))
        return history

    async def decide(self, n: int, parent: str, decision: Decision, *, lands: bool) -> Decided:
        """Commit a decision: onto the result branch if it `lands`, else into the archive. One at a time."""
        run, repository = self._run, self._git.repository
        steps = run.state.scopes.get(self.scope(n), [])
        trailers = {
            "Fleet-Iteration": str(n),
            "Fleet-Outcome": decision.outcome,
            "Fleet-Cost": f"{sum(step.charge(step.end) for step in steps):.6g}",
            "Fleet-Metric": None if decision.metric is None else repr(decision.metric),
            "Fleet-Reason": decision.reason,
            "Fleet-Sequence": str(len(self.decided)),
            **decision.trailers,
        }
        text = message(decision.subject, decision.body, {key: value for key, value in trailers.items() if value})
        commit = await asyncio.to_thread(repository.commit, decision.tree, [parent], text, int(time.time()))
        if lands:
            await run.advance(run.plan.result_branch, commit)
        else:
            await asyncio.to_thread(self._git.refs.archive, f"{_ARCHIVE}{n}", commit)
        return await self._add((await asyncio.to_thread(repository.log, [commit], [parent]))[0])

    def streak(self, fits: Callable[[Decided], bool], most: int, among: Callable[[Decided], bool] = bool) -> bool:
        """Whether the last `most` decisions all fit. Running the fleet again starts the count again."""
        this_run = itertools.islice(reversed(self.decided), self.decided_in_this_run)
        recent = list(itertools.islice(filter(among, this_run), most))
        return len(recent) == most and all(map(fits, recent))

    def pause_after(self, decided: Decided, reason: str) -> None:
        """Stop for a person, once. The loop goes on when they remove `.paused`, as `fleet resume` does."""
        key = f"{self.scope(decided.n)}/paused"
        if key not in self._run.state.pins:
            write_atomic(self._run.layout.paused, one_line(reason, 1000) + "\n")
            self._run.record("pin", key=key, value=True)
            raise halt.paused(reason)

    async def _add(self, entry: CommitInfo) -> Decided:
        run, trailers = self._run, entry.trailers
        decided = Decided(int(trailers["Fleet-Iteration"]), cast(Outcome, trailers["Fleet-Outcome"]), entry)
        if decided.n not in run.state.iterations:
            changes = await asyncio.to_thread(self._git.repository.changes, entry.parents[0], entry.commit)
            steps = run.state.scopes.get(self.scope(decided.n), [])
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
            run.record("iteration", recovered=not steps, **iteration._asdict())
        self.decided.append(decided)
        return decided
