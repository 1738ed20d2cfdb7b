"""A loop's history: one commit for each decided iteration. The loop's position is read from their trailers."""

import asyncio
import itertools
import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self, cast

from fleet.base.files import write_atomic
from fleet.base.text import one_line
from fleet.engine import halt
from fleet.engine.events import Iteration, IterationEnded, Outcome
from fleet.engine.scope import Scope
from fleet.engine.state import Step
from fleet.repo.messages import message
from fleet.repo.refs import Refs
from fleet.repo.repository import CommitInfo, Repository

ARCHIVE = "iterations/"
LANE, TRIED, _METRICS, _REWIND = "Fleet-Lane", "Fleet-Tried", "Fleet-Metrics", "Fleet-Rewind"  # trailers
_TRAILER_ROOM = 900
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
    metrics: Mapping[str, float] = {}  # by name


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

    @property
    def metrics(self) -> dict[str, float]:
        return json_in(self.entry.trailers, _METRICS)

    @property
    def lane(self) -> str | None:
        return self.entry.trailers.get(LANE)


class Rewind(NamedTuple):
    """The user's return to an earlier iteration that had landed. It is a commit too, on top of that iteration's."""

    to: int
    reverted: Sequence[int]  # those that had landed since
    note: str
    after: int  # how many decisions had been made

    @classmethod
    def of(cls, entry: CommitInfo) -> "Rewind":
        fields = json_in(entry.trailers, _REWIND)
        return cls(fields["to"], fields["reverted"], entry.body, fields["after"])


class LoopLog(NamedTuple):
    """All that git holds of one loop."""

    decided: list[Decided]  # in the order of their decisions
    rewinds: list[Rewind]

    @classmethod
    def read(cls, repository: Repository, refs: Refs, branch: str, base: str, archive: str = ARCHIVE) -> "LoopLog":
        heads = [*filter(None, [refs.tip(branch)]), *refs.archived(archive).values()]
        entries = repository.log(heads, [base])
        rewinds = sorted((each for each in entries if _REWIND in each.trailers), key=_sequence)
        log = cls([], list(map(Rewind.of, rewinds)))
        reverted = {n for rewind in log.rewinds for n in rewind.reverted}
        for entry in sorted((each for each in entries if "Fleet-Iteration" in each.trailers), key=_sequence):
            n = int(entry.trailers["Fleet-Iteration"])
            outcome = "reverted" if n in reverted else cast(Outcome, entry.trailers["Fleet-Outcome"])
            log.decided.append(Decided(n, outcome, entry))
        return log

    def kept(self) -> list[Decided]:
        """Return the baseline and the keeps that stand, the best last."""
        return [each for each in self.decided if each.outcome in ("baseline", "keep")]

    def rewind(self, repository: Repository, refs: Refs, to: Decided, note: str) -> None:
        """Record a rewind. From then on it holds, even if the loop's branch has yet to be moved."""
        later = self.kept()[self.kept().index(to) + 1 :]
        for each in later:  # they leave the branch
            refs.archive(f"{ARCHIVE}{each.n}", each.entry.commit)
        fields = {"to": to.n, "reverted": [each.n for each in later], "after": len(self.decided)}
        trailers = {**json_trailers(_REWIND, fields), "Fleet-Sequence": str(len(self.rewinds))}
        text = message(f"Rewind to attempt {to.n}", note, trailers)
        commit = repository.commit(to.entry.tree, [to.entry.commit], text, int(time.time()))
        refs.archive(f"{ARCHIVE}rewind-{len(self.rewinds) + 1}", commit)


class History:
    """The decisions of the loop that runs in one scope."""

    def __init__(self, scope: Scope, noun: str, branch: str) -> None:
        self._scope, self._run, self._git, self._noun = scope, scope.run, scope.run.git, noun
        self.branch = branch  # holds the iterations that land
        self.base = scope.start or self._git.base
        self.decided: list[Decided] = []  # in the order of their decisions
        self.rewinds: list[Rewind] = []
        self._inherited = 0  # how many decisions an earlier run made

    def scope(self, n: int) -> Scope:
        return self._scope.iteration(self._noun, n)

    def steps(self, n: int) -> list[Step]:
        return self._run.state.loops[self._scope.path].steps.get(n, [])

    @property
    def decided_in_this_run(self) -> int:
        return max(0, len(self.decided) - self._inherited)

    @property
    def since_the_rewind(self) -> list[Decided]:
        return self.decided[self.rewinds[-1].after :] if self.rewinds else self.decided

    @property
    def position(self) -> Decided:
        """The decision that the loop goes on from: the last, or the one that it was rewound to since."""
        return (self.since_the_rewind or self.kept())[-1]

    def kept(self) -> list[Decided]:
        return LoopLog(self.decided, self.rewinds).kept()

    @classmethod
    async def load(cls, scope: Scope, noun: str, branch: str) -> Self:
        """Read the history from git, and tell the journal whatever it lacks. `noun` is the `round` of `round-3`."""
        history, run, git = cls(scope, noun, branch), scope.run, scope.run.git
        log = LoopLog.read(git.repository, git.refs, branch, history.base, scope.key(ARCHIVE))
        history.rewinds = log.rewinds
        for decided in log.decided:
            await history._add(decided)
        if tip := log.kept()[-1].entry.commit if log.rewinds else git.refs.tip(branch):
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
            **(json_trailers(_METRICS, decision.metrics) if decision.metrics else {}),
            **decision.trailers,
        }
        text = message(decision.subject, decision.body, {key: value for key, value in trailers.items() if value})
        commit = await asyncio.to_thread(repository.commit, decision.tree, [parent], text, int(time.time()))
        if lands:
            await run.advance(self.branch, commit)
        else:
            await asyncio.to_thread(self._git.refs.archive, self._scope.key(f"{ARCHIVE}{n}"), commit)
        (entry,) = await asyncio.to_thread(repository.log, [commit], [parent])
        return await self._add(Decided(n, decision.outcome, entry))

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

    async def _add(self, decided: Decided) -> Decided:
        run, entry, trailers = self._run, decided.entry, decided.entry.trailers
        known = run.state.loops[self._scope.path].iterations.get(decided.n)
        if known and known.outcome != decided.outcome:
            run.record(IterationEnded(known._replace(outcome=decided.outcome), loop=self._scope.path))
        elif not known:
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
                metrics=decided.metrics,
                lane=decided.lane,
                tried=TRIED in trailers,
            )
            run.record(IterationEnded(iteration, recovered=not steps, loop=self._scope.path))
        self.decided.append(decided)
        return decided


def json_trailers(name: str, table: Mapping[str, Any]) -> dict[str, str]:
    """Return a JSON object as a trailer, which goes on in NAME-2 and so on if it is long."""
    text = json.dumps(table, separators=(",", ":")).replace(" ", "\\u0020")  # a trailer's spaces are not kept
    pieces = [text[start : start + _TRAILER_ROOM] for start in range(0, len(text), _TRAILER_ROOM)]
    return dict(zip(_continued(name), pieces, strict=False))


def json_in(trailers: Mapping[str, str], name: str) -> dict[str, Any]:
    """Return the object that `json_trailers` wrote, or an empty one."""
    return dict(
        json.loads(
            "".join(map(trailers.__getitem__, itertools.takewhile(trailers.__contains__, _continued(name)))) or "{}"
        )
    )


def _continued(name: str) -> Iterator[str]:
    return itertools.chain([name], (f"{name}-{n}" for n in itertools.count(2)))


def _sequence(entry: CommitInfo) -> int:
    return int(entry.trailers["Fleet-Sequence"])
