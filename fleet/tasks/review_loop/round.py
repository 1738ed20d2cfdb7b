"""One round of a review loop, up to its review: the builders, their combined work, and the gate."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fleet.base.files import read_text
from fleet.base.text import one_line
from fleet.engine.events import Fingerprint
from fleet.engine.request import JobRequest
from fleet.engine.scope import Result, Scope
from fleet.repo.checkouts import UnsafeWork
from fleet.repo.in_place import Author, SnapshotRequest, UnrecordedFiles
from fleet.repo.merges import Conflict
from fleet.runner import log
from fleet.spec.plan import StopWhen, Worker
from fleet.tasks import checks, prompt
from fleet.tasks.agent import Brief, agent
from fleet.tasks.gate import gate
from fleet.tasks.graph import Node, describe, graph, merged
from fleet.tasks.history import Decision, History
from fleet.tasks.prompt import Handoff
from fleet.tasks.review.ask import raise_if_stopped
from fleet.tasks.review_loop.in_place import leaking_files
from fleet.tasks.rounds import Verdict

CHANGED = "Fleet-Changed"  # a trailer of the rounds in which the builders ran: yes or no
_GATE_LOG = "_gate.log"
_REMEMBERED = 9  # earlier rounds in a prompt
_UNREVIEWED = {
    "gate_failed": "The last round's work failed the gate, so it was not reviewed",
    "failed": "The last round failed",
}


class Loop(NamedTuple):
    """What all the rounds of one review loop share."""

    scope: Scope
    builders: Sequence[Worker]
    reviewers: Sequence[Worker]
    limits: StopWhen
    history: History

    @property
    def folder(self) -> Path:
        """The folder that holds each round's review and logs."""
        return self.scope.run.layout.iterations / self.scope.path

    def review_file(self, n: int) -> Path:
        return self.folder / str(n) / "review.md"


class Round:
    """The loop's next round. `tree` is its work so far; in worktrees, `scope.start` is a commit of that."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.run, self._recent = loop, loop.scope.run, loop.history.decided[-_REMEMBERED:]
        last = self._recent[-1] if self._recent else None
        self.n = last.n + 1 if last else 1
        self.folder = loop.folder / str(self.n)
        self.last_review = next((each for each in reversed(self._recent) if each.outcome not in _UNREVIEWED), None)
        self.parent = last.entry.commit if last else loop.history.base
        self.tree = self._parent_tree = self.run.git.repository.tree(self.parent)
        self.in_place = loop.scope.start is None
        self.scope = loop.history.scope(self.n).on(None if self.in_place else self.parent)
        self.gate_output = ""
        # After an approval or a message to a reviewer, no builder runs unless one has been told something.
        self._is_approved = bool(last and last.outcome == "lgtm")
        is_reviewer_told = (
            last is not None and last is self.last_review and self.run.state.loops[loop.scope.path].has_message
        )
        self._builds = not (self._is_approved or is_reviewer_told) or any(map(self._has_work, loop.builders))
        self._built: Mapping[str, Result] = {}
        self._changed = False

    async def build(self) -> None:
        """Run the builders."""
        history = self.loop.history
        self.folder.mkdir(parents=True, exist_ok=True)
        if self.in_place and not (history.decided_in_this_run or history.steps(self.n)):
            await asyncio.to_thread(self.read_tree, "user")  # what has changed between runs is no builder's doing
        if not self._builds:
            self._carry_logs_over()
            return
        nodes = {each.id: Node(partial(self._run_builder, worker=each), each.depends_on) for each in self.loop.builders}
        self._built = (await graph(self.scope, nodes)).parts
        self.write_logs(self._built)
        raise_if_stopped(self._built.items())  # which leaves the round undecided

    async def take_in_work(self) -> Verdict:
        """Combine the builders' work. It fails if a builder did, or if the work cannot be committed."""
        failure = await (self._snapshot("built", "builders") if self.in_place else self._merge())
        self._changed = self.tree != self._parent_tree
        for name, result in self._built.items():
            if result.status == "FAILED":
                output = checks.check_output_of(self.run, result.step) if result.step else ""
                return Verdict("failed", f"{name} failed: {result.reason}", output)
        return Verdict("failed", failure) if failure else Verdict()

    async def gate(self) -> Verdict:
        """Run the gate on the round's work, unless that is approved work which has passed it already."""
        if not self.run.plan.gate:
            return Verdict()
        if not (self._builds or self._changed):
            self.gate_output = read_text(self.folder / _GATE_LOG, checks.OUTPUT_LIMIT, tail=True) or ""
            return Verdict()
        verdict = await gate(self.scope.child(self.tree[:12]))
        self.gate_output = verdict.feedback
        self.run.saved.write(self.folder / _GATE_LOG, f"{verdict.feedback}\n{verdict.reason or 'the gate passed'}\n")
        # In place, what the gate wrote is this round's too, or it would pass for the next builders' progress.
        unsafe = await self._snapshot("gated", "gate") if self.in_place else None
        return Verdict("gate_failed", unsafe, verdict.feedback) if unsafe and verdict.passed else verdict

    async def decide(self, verdict: Verdict) -> None:
        """Commit the round, with its verdict."""
        outcome, reason = verdict.outcome, verdict.reason
        feedback = f"{reason}\n\n{verdict.feedback}" if outcome in _UNREVIEWED else verdict.feedback
        trailers = {CHANGED: "yes" if self._changed else "no"} if self._builds else {}
        trailers |= next((worker.label_trailer for worker in self.loop.builders if worker.untrusted), {})
        decision = Decision(outcome, self.tree, f"Round {self.n}: {outcome}", reason, feedback, trailers=trailers)
        await self.loop.history.decide(self.n, self.parent, decision, lands=True)

    def unrecorded(self) -> UnrecordedFiles:
        """Return what the snapshots in place leave out."""
        return UnrecordedFiles(self.run.git.repository.top, self.run.layout)

    def fingerprint(self, worker: Worker) -> Fingerprint:
        """Return a worker's fingerprint. Within a round, only `relaunch-worker` makes finished work run again."""
        return Fingerprint(relaunches=self.run.state.worker(worker.id).relaunches)

    def write_logs(self, workers: Iterable[str]) -> None:
        for name in workers:
            if steps := [step for step in self.loop.history.steps(self.n) if step.pins.owner == name]:
                entries = (entry for step in steps for entry in log.read(self.run.folder(step).log))
                self.run.saved.write(self.folder / f"{name}.log", "".join(entry.render() + "\n" for entry in entries))

    def read_tree(self, author: Author) -> tuple[str, str | None]:
        """Return the tree of the files in place, less secrets and the reviewers' files, and any reason to refuse it."""
        run, layout = self.run, self.run.layout
        steps = [step for worker in self.loop.builders for step in run.state.worker(worker.id).steps]
        leaking = leaking_files(layout, run.plan.workspace, steps)
        request = SnapshotRequest(
            self.parent, author, leaking, [layout.output(each.id) for each in self.loop.reviewers]
        )
        try:
            return run.git.checkouts.snapshot_in_place(request, layout.run), None
        except UnsafeWork as unsafe:
            return unsafe.tree, str(unsafe)

    def _has_work(self, builder: Worker) -> bool:
        """Whether a builder has a message that it has yet to see, or it or a dependency has begun this round."""
        begun = {step.worker for step in self.loop.history.steps(self.n)}
        return self.run.state.has_unread_message(builder.id) or not begun.isdisjoint((builder.id, *builder.depends_on))

    async def _run_builder(self, scope: Scope, worker: Worker) -> Result:
        if self._is_approved and not self._has_work(worker):
            return Result("DONE", commit=scope.start)

        def handoffs() -> Iterator[Handoff]:
            yield from prompt.reports(self.run.layout, [self.run.workers[name] for name in worker.depends_on])
            yield from self._feedback()

        earlier = " Earlier rounds' work is in place." if self.n > 1 else ""
        rules = [
            f"This is round {self.n} of a loop of at most {max(self.n, self.loop.limits.max_iterations)}.{earlier} "
            "Your work will be reviewed, and the loop ends when it is approved.",
            *prompt.gate_rules(self.run.plan, worker),
        ]
        return await agent(scope, JobRequest(worker), Brief(self.fingerprint(worker), rules, handoffs))

    def _feedback(self) -> Iterator[Handoff]:
        """Yield the last review and any failure since in full, and a line for each other recent round."""
        in_full = [each for each in self._recent if each is self.last_review or each is self._recent[-1]]
        for each in in_full:
            yield Handoff(_UNREVIEWED.get(each.outcome, f"The review of round {each.n}"), each.entry.body)
        if others := [each for each in self._recent if each not in in_full]:
            lines = (f"Round {each.n}, {each.outcome}: {one_line(each.entry.body, 300)}" for each in others)
            yield Handoff("Earlier rounds, in brief", "\n".join(lines))

    async def _merge(self) -> str | None:
        """Merge the builders' commits. Returns why they cannot be merged, if so."""
        try:
            self.scope = self.scope.on(await merged(self.scope, self._built))
        except Conflict as conflict:
            return f"the builders' work conflicts, so none of it was taken: {describe(conflict)}"
        self.tree = await asyncio.to_thread(self.run.git.repository.tree, self.scope.start or self.parent)
        return None

    async def _snapshot(self, stage: str, author: Author) -> str | None:
        """Take the files in place as they are now. Returns why they cannot be committed, if so.

        Once a job has begun to judge a snapshot, that one stands, so a crash cannot slip other files under a verdict.
        """
        run, repository, memo = self.run, self.run.git.repository, f"tree-{stage}"
        reviewers = [each.id for each in self.loop.reviewers]
        is_judged = any(
            step.epoch == run.state.epoch
            and (step.pins.owner in reviewers or (step.kind == "gate" and author != "gate"))
            for step in self.loop.history.steps(self.n)[-1:]
        )
        earlier = self.scope.recall(memo)
        if not (earlier and is_judged and await asyncio.to_thread(repository.has, earlier[0])):
            self.scope.remember(memo, await asyncio.to_thread(self.read_tree, author))
        self.tree, failure = self.scope.recall(memo)
        await asyncio.to_thread(repository.hold, self.tree)
        unrecorded = await asyncio.to_thread(self.unrecorded)
        for remark in await asyncio.to_thread(unrecorded.remarks, repository, self.tree):
            run.notice(remark)
        return str(failure) if failure else None

    def _carry_logs_over(self) -> None:
        """Copy the last round's logs: a further review has the same material, and its prompt names this round's."""
        for name in (_GATE_LOG, *(f"{worker.id}.log" for worker in self.loop.builders)):
            if (text := read_text(self.loop.folder / str(self.n - 1) / name, 2 * log.LOG_LIMIT)) is not None:
                self.run.saved.write(self.folder / name, text)
