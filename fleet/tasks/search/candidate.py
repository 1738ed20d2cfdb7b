"""Deciding one experiment: which files it changed, whether it passes the check, and whether it truly beats the best."""

import asyncio
import json
import math
import re
from collections.abc import Callable
from pathlib import PurePosixPath

from fleet.base.text import one_line, some
from fleet.engine.events import Outcome
from fleet.engine.scope import Result
from fleet.repo.merges import merge_commit
from fleet.spec.globs import matcher
from fleet.tasks.history import Decided, Decision
from fleet.tasks.search import noise
from fleet.tasks.search.evals import Crash
from fleet.tasks.search.ledger import Incumbent, Ledger, Ruling
from fleet.tasks.search.noise import Judgement
from fleet.tasks.search.score import exceeds

_AGENT, _REJECTED = "Fleet-Agent", "Fleet-Rejected"  # trailers
_TRAILER_ROOM = 900
_FILLER = re.compile(r"(?:summary|done|perfect|excellent|great|experiment|attempt|completed?|\d|\W)*+", re.IGNORECASE)
_BEYOND_NOISE = 3  # standard errors


def agent_failed(each: Decided) -> bool:
    return _AGENT in each.entry.trailers


def rejected_files(each: Decided) -> set[str]:
    return set(json.loads(each.entry.trailers.get(_REJECTED, "[]")))


def headline(message: str) -> str:
    """Return the first line that says something. It is all that later experiments learn of what this one tried."""
    lines = [text for line in message.splitlines() if (text := line.strip("#* \t"))]
    return next((line for line in lines if not _FILLER.fullmatch(line)), lines[0] if lines else "")


class Candidate:
    """An experiment's work, as a commit on the incumbent that it is measured against."""

    def __init__(self, ledger: Ledger, n: int) -> None:
        run, self._scope = ledger.run, ledger.history.scope(n)
        self._ledger, self._problem, self._repository = ledger, ledger.problem, run.git.repository
        self._against = ledger.best_as_remembered(self._scope, "against")
        if not self._scope.recall("start"):
            self._scope.remember("start", self._against.commit)
        self.start: str = self._scope.recall("start")  # what the agent works on
        self._parent = self._commit = self._tree = self.start
        self._description = f"Attempt {n}"

    async def judge(self, result: Result) -> Ruling:
        await self._take(result)
        if result.status != "DONE":
            return self._ruling("crash", f"the agent failed: {result.reason}", {_AGENT: "failed"})
        changes = await asyncio.to_thread(self._repository.changes, self.start, self._tree)
        if not changes:
            return self._ruling("discard", "it changed nothing")
        if forbidden := self._forbidden([change.path for change in changes]):
            reason = f"it changed {some(forbidden)}, which it may not"
            return self._ruling("rejected", reason, {_REJECTED: _as_trailer(forbidden)})
        # These differ if the eval has changed since it began: nothing is known of its start any more.
        if self._against.commit != self.start:
            return await self._judge_on(self._against)
        return await self._measure()

    async def judge_on_the_best(self) -> Ruling:
        return await self._judge_on(self._ledger.best_as_remembered(self._scope, f"onto-{self._ledger.best.commit}"))

    async def _judge_on(self, best: Incumbent) -> Ruling:
        """Apply the change to a newer best, and measure that as it stands."""
        applied = await asyncio.to_thread(self._repository.cherry_pick, self._commit, best.commit)
        if applied.conflicts:
            return self._ruling("discard", f"it conflicts with a newer best, in {some(applied.conflicts)}")
        self._against = best
        await self._set_candidate(applied.tree, best.commit)
        if applied.tree == await asyncio.to_thread(self._repository.tree, best.commit):
            return self._ruling("discard", "a newer best has the same change")
        return await self._measure()

    async def _take(self, result: Result) -> None:
        """Make the agent's work the candidate, less whatever it wrote to the results file."""
        step, results_file = result.step, self._problem.results_file.relative_to(self._repository.top)
        self._description = (step and headline(self._ledger.run.folder(step).final_message())) or self._description
        work = (step and step.commit) or self.start
        tree = await asyncio.to_thread(self._repository.restore, work, self.start, [str(results_file)])
        await self._set_candidate(tree, self.start)

    def _forbidden(self, paths: list[str]) -> list[str]:
        """Return those of these paths, from the repository's top, that an experiment may not change."""
        workdir = self._problem.workdir.relative_to(self._repository.top)
        is_mutable, is_protected = matcher(self._problem.mutable_files), matcher(self._problem.protected_files)

        def allowed(path: PurePosixPath) -> bool:
            name = str(path.relative_to(workdir)) if path.is_relative_to(workdir) else None
            return name is not None and is_mutable(name) and not is_protected(name)

        return [path for path in paths if not allowed(PurePosixPath(path))]

    async def _measure(self) -> Ruling:
        evals, problem, scope = self._ledger.evals, self._problem, self._scope.child(self._commit[:12]).on(self._commit)
        scorers = {
            "candidate": evals.scorer(scope, "_candidate", sets_unit=False),
            "incumbent": evals.scorer(scope.on(self._against.commit), "_incumbent"),
        }

        async def measure(side: noise.Side) -> float:
            try:
                return await scorers[side]()
            except Crash as crash:
                if side == "candidate":
                    raise
                raise Crash(f"not its own fault: on the best so far, {crash}", crash.output, fix=crash.fix) from None

        try:
            await evals.check(scope)
            judged = await noise.judge(measure, self._against.belief, self._ledger.rules)
        except Crash as crash:
            return Ruling(Decision("crash", self._tree, self._description, crash.with_fix, crash.output), self._parent)
        reason = explain(judged, self._against.belief.score.mean, problem.min_gain, evals.metric)
        decision = self._ruling("keep" if judged.keep else "discard", reason).decision
        return Ruling(decision._replace(metric=evals.metric(judged.metric)), self._parent, judged.belief)

    def _ruling(self, outcome: Outcome, reason: str, trailers: dict[str, str] | None = None) -> Ruling:
        return Ruling(Decision(outcome, self._tree, self._description, reason, trailers=trailers or {}), self._parent)

    async def _set_candidate(self, tree: str, parent: str) -> None:
        self._tree, self._parent = tree, parent
        self._commit = await asyncio.to_thread(merge_commit, self._repository, tree, [parent], "Candidate\n")


def _as_trailer(paths: list[str]) -> str:
    """Return as many of the paths as a trailer has room for."""
    names = [one_line(path, 10_000)[-70:] for path in paths[:20]]
    while len(text := json.dumps(names)) > _TRAILER_ROOM:
        names.pop()
    return text


def explain(judged: Judgement, best: float, min_gain: float, metric: Callable[[float], float]) -> str:
    """Return the reason for a judgement, in words that agree with the numbers beside them.

    `best` is the incumbent's reported score, and `metric` turns a score into the number that the eval prints.
    """
    candidate = judged.metric if judged.paired is None else judged.paired
    gain = candidate - judged.against
    if not judged.error:
        return _explain_without_noise(gain, judged.keep, min_gain)
    decimals = 2 - int(math.frexp(judged.error)[1] * math.log10(2))  # further decimals are noise
    ours, theirs, score = (round(metric(each), decimals) for each in (candidate, judged.against, best))
    figures = f"{ours:.15g} against {theirs:.15g} for the best"
    if theirs != score:
        figures += f" in its latest runs (its score is {score:.15g})"
    if judged.keep:
        verdict = f"better by {gain:.4g} ± {judged.error:.2g}" + ("" if judged.paired is None else " side by side")
    elif abs(gain) <= _BEYOND_NOISE * judged.error:
        verdict = "within the noise"
    elif gain < 0:
        verdict = f"worse by {-gain:.4g}" if judged.metric < best else "no gain, as the eval has drifted"
    elif min_gain and not exceeds(gain - _BEYOND_NOISE * judged.error, min_gain):
        verdict = f"no clear gain above min_gain ({min_gain:g})"
    else:
        verdict = "not confirmed, so it may be noise"
    return f"{verdict}: {figures}"


def _explain_without_noise(gain: float, keep: bool, min_gain: float) -> str:
    if gain <= 0:
        return f"worse by {-gain:.4g}" if gain else "no better"
    return f"better by {gain:.4g}" + ("" if keep else f", which does not exceed min_gain ({min_gain:g})")
