"""One round of an iterative fleet, up to its review: the builders, their combined work, and the gate."""

import asyncio
from collections.abc import Collection, Iterator
from typing import Any

from fleet.base.files import read_text
from fleet.base.text import one_line
from fleet.engine import halt, leaks
from fleet.engine.run import Run
from fleet.engine.state import Outcome, own_name
from fleet.modes import checks, prompt
from fleet.modes.attempts import Assignment, Result
from fleet.modes.gate import Gated, run_gate
from fleet.modes.graph import describe, merged, run_graph
from fleet.modes.history import Decision, History
from fleet.modes.prompt import Handoff
from fleet.repo.checkouts import UnsafeWork
from fleet.repo.in_place import Author, SnapshotRequest, UnrecordedFiles
from fleet.repo.merges import Conflict
from fleet.runner import log
from fleet.spec.plan import Worker

CHANGED = "Fleet-Changed"  # a trailer of the rounds in which the builders ran: yes or no
_GATE_LOG = "_gate.log"
_REMEMBERED = 9  # earlier rounds in a prompt
_UNREVIEWED = {
    "gate_failed": "The last round's work failed the gate, so it was not reviewed",
    "failed": "The last round failed",
}


class Round:
    def __init__(self, run: Run, history: History) -> None:
        self.run, self._recent = run, history.decided[-_REMEMBERED:]
        last = self._recent[-1] if self._recent else None
        self.n = last.n + 1 if last else 1
        self.scope, self.folder = history.scope(self.n), run.layout.round(self.n)
        self.env = {"FLEET_ITERATION": str(self.n)}
        self.reviewer = run.plan.workers[run.plan.reviewer or ""]
        self.builders = [worker for worker in run.plan.workers.values() if worker is not self.reviewer]
        self.last_review = next((each for each in reversed(self._recent) if each.outcome not in _UNREVIEWED), None)
        self.parent = last.entry.commit if last else run.git.base
        self.tree = self._parent_tree = run.git.repository.tree(self.parent)
        self.commit = self.parent if run.plan.in_worktrees else None  # the work, for the gate and the reviewer
        # After an approval that is not yet enough, only the reviewer runs again.
        self._builds = not (last and last.outcome == "lgtm")
        self._changed = False
        self._follows_a_round = bool(history.decided_in_this_run)

    async def build(self) -> Decision | None:
        """Run the builders and take in their work. Returns a decision if that fails the round."""
        run = self.run
        self.folder.mkdir(parents=True, exist_ok=True)
        if not (run.plan.in_worktrees or self._follows_a_round or self.scope in run.state.scopes):
            await asyncio.to_thread(self.read_tree, "user")  # what has changed between runs is no builder's doing
        if not self._builds:
            self._carry_logs_over()
        results = await run_graph(run, self.builders, self.commit, self._assign) if self._builds else {}
        self.settle(results)
        if run.plan.in_worktrees:
            failure = await self._merge(results)
        else:
            failure = await self._snapshot(
                "built", "builders", seen_by=(own_name("gate", run.plan.workers), self.reviewer.id)
            )
        self._changed = self.tree != self._parent_tree
        for name, result in results.items():
            if result.status == "FAILED":
                output = checks.check_output_of(run, result.step) if result.step else ""
                return self.decision("failed", f"{name} failed: {result.reason}", output)
        return self.decision("failed", failure) if failure else None

    async def gate(self) -> Gated:
        """Work that was approved as it stands has passed already."""
        if not self.run.plan.gate:
            return Gated()
        if not (self._builds or self._changed):
            return Gated(output=read_text(self.folder / _GATE_LOG, checks.OUTPUT_LIMIT, tail=True) or "")
        gated = await run_gate(self.run, f"{self.scope}/{self.tree[:12]}", self.commit, self.env)
        self.run.saved.write(self.folder / _GATE_LOG, f"{gated.output}\n{gated.failure or 'the gate passed'}\n")
        if self.run.plan.in_worktrees:
            return gated
        # In place, what the gate wrote is this round's too, or it would pass for the next builders' progress.
        unsafe = await self._snapshot("gated", "gate", seen_by=(self.reviewer.id,))
        return gated._replace(failure=gated.failure or unsafe)

    def decision(self, outcome: Outcome, reason: str | None, feedback: str = "") -> Decision:
        if outcome in _UNREVIEWED:
            feedback = f"{reason}\n\n{feedback}"
        trailers = {CHANGED: "yes" if self._changed else "no"} if self._builds else {}
        if label := next(filter(None, (worker.untrusted for worker in self.builders)), None):
            trailers["Fleet-Untrusted"] = label
        return Decision(outcome, self.tree, f"Round {self.n}: {outcome}", reason, feedback, trailers=trailers)

    def unrecorded(self) -> UnrecordedFiles:
        """What the snapshots in place leave out."""
        return UnrecordedFiles(self.run.git.repository.top, self.run.layout)

    def fingerprint(self, worker: Worker) -> dict[str, Any]:
        """Within a round, only `relaunch-worker` makes finished work run again."""
        return {"relaunches": self.run.state.worker(worker.id).relaunches}

    def settle(self, results: dict[str, Result]) -> None:
        """Write the workers' logs, and leave the round undecided if something has stopped the fleet."""
        for name in results:
            self._write_log(name)
        kills = (halt.killed(f"{name} was killed") for name, result in results.items() if result.status == "KILLED")
        if halted := halt.gravest(result.halt for result in results.values()) or next(kills, None):
            raise halted

    def _assign(self, worker: Worker, start: str | None) -> Assignment:
        def handoffs() -> Iterator[Handoff]:
            yield from prompt.reports(self.run.layout, [self.run.plan.workers[name] for name in worker.depends_on])
            yield from self._feedback()

        rule = f"This is round {self.n} of a loop. Earlier rounds' work is in place, and a reviewer will judge yours."
        series = f"{self.scope}/{worker.id}"
        return Assignment(
            worker, series, self.fingerprint(worker), start, [rule], handoffs, keeps_output=True, env=self.env
        )

    def _feedback(self) -> Iterator[Handoff]:
        """The last review and any failure since in full, and a line for each other recent round."""
        in_full = [each for each in self._recent if each is self.last_review or each is self._recent[-1]]
        for each in in_full:
            yield Handoff(_UNREVIEWED.get(each.outcome, f"The review of round {each.n}"), each.entry.body)
        if others := [each for each in self._recent if each not in in_full]:
            lines = (f"Round {each.n}, {each.outcome}: {one_line(each.entry.body, 300)}" for each in others)
            yield Handoff("Earlier rounds, in brief", "\n".join(lines))

    async def _merge(self, results: dict[str, Result]) -> str | None:
        try:
            self.commit = await merged(self.run, self.parent, results)
        except Conflict as conflict:
            return f"the builders' work conflicts, so none of it was taken: {describe(conflict)}"
        self.tree = await asyncio.to_thread(self.run.git.repository.tree, self.commit or self.parent)
        return None

    async def _snapshot(self, stage: str, author: Author, seen_by: Collection[str]) -> str | None:
        """Take the files in place as they are now. Returns why they cannot be committed, if so.

        Once a job has begun to judge a snapshot, that one stands, so a crash cannot slip other files under a verdict.
        """
        run, key = self.run, f"{self.scope}/tree-{stage}"
        state, repository = run.state, run.git.repository
        last = state.scopes.get(self.scope, [])[-1:]
        stands = key in state.pins and any(step.title in seen_by and step.epoch == state.epoch for step in last)
        if not (stands and await asyncio.to_thread(repository.has, state.pins[key][0])):
            run.record("pin", key=key, value=await asyncio.to_thread(self.read_tree, author))
        self.tree, failure = state.pins[key]
        await asyncio.to_thread(repository.hold, self.tree)
        unrecorded = await asyncio.to_thread(self.unrecorded)
        for remark in await asyncio.to_thread(unrecorded.remarks, repository, self.tree):
            run.notice(remark)
        return str(failure) if failure else None

    def read_tree(self, author: Author) -> tuple[str, str | None]:
        """The tree of the files in place, and any reason to refuse it. It lacks secrets and the reviewer's files."""
        run, layout = self.run, self.run.layout
        steps = [step for worker in self.builders for step in run.state.worker(worker.id).steps]
        leaking = leaks.remaining(layout, run.plan.workspace, steps)
        request = SnapshotRequest(self.parent, author, leaking, [layout.output(self.reviewer.id)])
        try:
            return run.git.checkouts.snapshot_in_place(request, layout.run), None
        except UnsafeWork as unsafe:
            return unsafe.tree, str(unsafe)

    def _carry_logs_over(self) -> None:
        """A further review of the same work has the same material, and prompts name this round's logs."""
        for name in (_GATE_LOG, *(f"{worker.id}.log" for worker in self.builders)):
            if (text := read_text(self.run.layout.round(self.n - 1) / name, 2 * log.LOG_LIMIT)) is not None:
                self.run.saved.write(self.folder / name, text)

    def _write_log(self, name: str) -> None:
        steps = [step for step in self.run.state.scopes.get(self.scope, []) if step.pins["for"] == name]
        if steps:
            entries = (entry for step in steps for entry in log.read(self.run.folder(step).log))
            self.run.saved.write(self.folder / f"{name}.log", "".join(entry.render() + "\n" for entry in entries))
