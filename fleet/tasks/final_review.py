"""The `final_review` task: `rounds` in which reviewers judge the merged result, and `final-fix` mends it.

A worktree fleet with no reviewers gets this task once the user has told `final-fix` something. Its position is a
memo for each merged result, so a later run goes on from the last round and repeats none.
"""

from collections.abc import Iterator
from typing import NamedTuple

from fleet.base.text import count
from fleet.engine.halt import Halt, paused
from fleet.engine.request import JobRequest
from fleet.engine.scope import Result, Scope, Task
from fleet.spec.plan import FinalReview, Plan, Worker
from fleet.tasks import prompt
from fleet.tasks.agent import Brief, agent
from fleet.tasks.fingerprints import settings_of
from fleet.tasks.gate import RUNS_TO_CONFIRM, MergeGate
from fleet.tasks.prompt import Handoff
from fleet.tasks.review.ask import raise_if_stopped
from fleet.tasks.review.changes import Changes
from fleet.tasks.review.panel import NEEDS_A_PERSON, Submission, earlier_review, review
from fleet.tasks.rounds import Verdict, rounds

_TASKS_LIMIT, _TASK_LEAST = 60_000, 300
_GATE_OUTPUT_KEPT = 20_000


class _Position(NamedTuple):
    """The round that is under way. Round 0 judges the merge itself, and each later one a fix."""

    n: int
    start: str  # the commit that it judges, or that its fix starts from
    gated: str  # the latest commit that passed the gate
    gate_output: str = ""  # if the round before failed the gate
    epoch: int = 0
    revisions: int = 0  # used in that epoch, with this round


def amended(scope: Scope, merged: str) -> str:
    """Return a merged result with the fixes of its final review, as far as those have passed the gate."""
    stored = scope.run.plan.final_review and _scope_of(scope, merged).recall("position")
    return _Position(*stored).gated if stored else merged


async def final_review(scope: Scope, task: Task, crew: FinalReview) -> Result:
    """Run a task that lands work on the result branch, and have all of that work reviewed."""
    run, everyone = scope.run, (*crew.reviewers, crew.fixer)
    landed = await task(scope)
    if landed.status != "DONE" or not landed.commit:
        for id in everyone if landed.as_stop().status != "paused" else ():
            run.mark(id, "SKIPPED", "the result is incomplete")
        return landed
    has_work = any(run.state.worker(each.id).status == "DONE" for each in _authors(run.plan))
    if not (has_work or run.state.messages_for(crew.fixer)):
        for id in everyone:
            run.mark(id, "NOT_NEEDED", "no worker that edits has run")
        return landed
    this = _FinalReview(scope, landed.commit, crew)
    try:
        result = await rounds(this.fix, [this.gate, this.review], this.conclude)
    except Halt as halted:
        is_login = halted.stop.stop_reason == "workers_failed"
        result = this.failed(halted.stop.reason) if is_login else Result("FAILED", halt=halted)
    for id in everyone if result.as_stop().status != "paused" else ():
        if run.state.worker(id).status == "PENDING":
            run.mark(id, "SKIPPED", "the final review did not get that far")
    return result


def _authors(plan: Plan) -> list[Worker]:
    return [each for each in plan.nodes if each.branch and not each.listing]


def _scope_of(scope: Scope, merged: str) -> Scope:
    return scope.child(f"final-{merged[:12]}")


class _FinalReview:
    def __init__(self, scope: Scope, merged: str, crew: FinalReview) -> None:
        self._scope, self._run, self._crew = _scope_of(scope, merged), scope.run, crew
        self._gate, self._fixer = MergeGate(scope), scope.run.workers[crew.fixer]
        self._at = _Position(*self._scope.recall("position") or (0, merged, merged))
        self._authors = _authors(self._run.plan)

    async def fix(self) -> Result:
        run, at = self._run, self._at
        if not at.n and run.state.messages_for(self._fixer.id):  # which uses no revision
            self._move_to(at := at._replace(n=1, epoch=run.state.epoch))
        if not at.n:
            return Result("DONE", commit=at.start)

        def handoffs() -> Iterator[Handoff]:
            yield from self._tasks()
            reviewed = next((path for path in reversed(self._earlier_rounds) if path in run.state.reviews), "")
            yield from prompt.reviews(run, reviewed)
            if at.gate_output:
                yield Handoff("Your last fix is in place, but it failed the gate", at.gate_output)

        left = self._crew.revisions - (at.revisions if at.epoch == run.state.epoch else 1)
        rest = f"you have {count(left, 'more chance')} after this" if left > 0 else "this is your last chance"
        rules = prompt.gate_rules(run.plan, self._fixer)
        rules += [f"The result will be reviewed again: {rest}."] if self._crew.reviewers else []
        brief = Brief(settings_of(run.state, self._fixer), rules, handoffs)
        result = await agent(self._round(at.start).child(self._fixer.id), JobRequest(self._fixer), brief)
        raise_if_stopped([(self._fixer.id, result)])
        return result

    async def gate(self, work: Result) -> Verdict:
        if work.status != "DONE" or not work.commit:
            return Verdict("failed", f"{self._fixer.id} failed: {work.reason}")
        verdict = await self._gate.judge(work.commit, RUNS_TO_CONFIRM)
        if verdict.passed and work.commit != self._at.gated:
            self._move_to(self._at._replace(gated=work.commit))
            await self._run.advance(self._run.plan.result_branch, work.commit)
        return verdict

    async def review(self, work: Result) -> Verdict:
        run = self._run
        if not self._crew.reviewers:
            return Verdict()

        def handoffs(reviewer: Worker) -> Iterator[Handoff]:
            yield from self._tasks()
            for text in run.state.messages_for(self._fixer.id):
                yield Handoff(f"What the person who runs this fleet asked `{self._fixer.id}` to change since", text)
            yield from prompt.results(run.plan, run.state, (each.id for each in self._authors))
            yield from prompt.reports(run.layout, [self._fixer] if self._at.n else [])
            yield from earlier_review(run, reviewer, self._earlier_rounds)

        gated = ", which has passed the gate" if run.plan.gate else ""
        submission = Submission(
            introduction=f"You review the merged work of all workers{gated}. Whoever mends it reads your review.",
            authors=[*self._authors, self._fixer],
            changes=Changes(run, run.git.base, work.commit),
            title="All changes since the base",
            handoffs=handoffs,
            fingerprint=lambda reviewer: settings_of(run.state, reviewer)._replace(tree=work.commit),
        )
        return await review(self._round(work.commit), [run.workers[id] for id in self._crew.reviewers], submission)

    async def conclude(self, work: Result, verdict: Verdict) -> Result | None:
        run, at = self._run, self._at
        if verdict.passed and not at.n:
            run.mark(self._fixer.id, "NOT_NEEDED", "no reviewer has asked for a change")
        if verdict.passed and run.git.refs.is_behind(run.plan.result_branch):
            return Result("FAILED", "the result branch could not be brought up to date", stop_reason="merge_incomplete")
        if verdict.passed:
            return Result("DONE", commit=work.commit)
        is_new_fix = work.step is not None and work.step.epoch == run.state.epoch
        used = at.revisions if at.epoch == run.state.epoch else int(is_new_fix)
        if verdict.outcome in NEEDS_A_PERSON:
            if not run.state.has_note_since(self._round(None).path):
                answer = f"`fleet resume --note`, or a `fleet tell` to {self._fixer.id}"
                raise paused(f"in the final review, {verdict.reason}. Answer with {answer}")
        elif verdict.outcome == "failed" or used >= self._crew.revisions:
            return self.failed(f"{verdict.reason}, after {count(used, 'revision')}" if used else verdict.reason)
        else:
            used += 1
        output = (
            f"{verdict.reason}\n{verdict.feedback[-_GATE_OUTPUT_KEPT:]}" if verdict.outcome == "gate_failed" else ""
        )
        self._move_to(_Position(at.n + 1, str(work.commit), at.gated, output, run.state.epoch, used))
        return None

    def failed(self, reason: str | None) -> Result:
        if not self._crew.reviewers:
            return Result("FAILED", f"the result is not amended as you asked: {reason}")
        return Result("FAILED", f"the final review did not approve the result: {reason}", stop_reason="review_failed")

    @property
    def _earlier_rounds(self) -> list[str]:
        return [self._scope.key(f"round-{n}") for n in range(self._at.n)]

    def _round(self, commit: str | None) -> Scope:
        return self._scope.child(f"round-{self._at.n}").on(commit)

    def _move_to(self, position: _Position) -> None:
        self._scope.remember("position", position)
        self._at = position

    def _tasks(self) -> Iterator[Handoff]:
        done = [each for each in self._authors if self._run.state.worker(each.id).status == "DONE"]
        share = max(_TASK_LEAST, _TASKS_LIMIT // max(1, len(done)))
        for worker in done:
            yield Handoff(
                f"The task of `{worker.id}`", prompt.task_of(self._run.layout, self._run.state, worker, share)
            )
