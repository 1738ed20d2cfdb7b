"""One round of an iterative fleet, up to its review: the builders, their combined work, and the gate."""

import asyncio
from collections.abc import Iterator
from typing import Any

from fleet.base.files import remove, write_atomic
from fleet.base.text import one_line
from fleet.engine import halt
from fleet.engine.run import Run
from fleet.engine.state import Outcome, Step
from fleet.modes import checks, prompt
from fleet.modes.attempts import Assignment, Result
from fleet.modes.gate import Gated, run_gate
from fleet.modes.graph import describe, merged, run_graph
from fleet.modes.history import Decision, History
from fleet.modes.prompt import Handoff
from fleet.runner import log
from fleet.spec.plan import Worker
from fleet.workspace.checkouts import UnsafeWork
from fleet.workspace.combine import Conflict

_REMEMBERED = 8  # earlier rounds in a builder's prompt
_FEEDBACK = {
    "gate_failed": "The last round's work failed the gate, so it was not reviewed",
    "failed": "The last round failed",
}


class Round:
    def __init__(self, run: Run, history: History) -> None:
        self.run, self._earlier = run, history.decided
        self._last = history.decided[-1] if history.decided else None
        self.n = self._last.n + 1 if self._last else 1
        self.scope, self.folder = history.scope(self.n), run.layout.round(self.n)
        self.env = {"FLEET_ITERATION": str(self.n)}
        self.builders = [worker for worker in run.plan.workers.values() if worker.id != run.plan.reviewer]
        self.parent = self._last.entry.commit if self._last else run.git.base
        self.tree = self._parent_tree = run.git.repository.tree(self.parent)
        self.commit = self.parent if run.plan.in_worktrees else None  # the work, for the gate and the reviewer
        # After an approval that is not yet enough, only the reviewer runs again.
        self._builds = not (self._last and self._last.outcome == "lgtm")
        self._failed_check = ""

    async def build(self) -> str | None:
        """Run the builders and take in their work. Returns why the round failed, if it did."""
        run = self.run
        self.folder.mkdir(parents=True, exist_ok=True)
        results = await run_graph(run, self.builders, self.commit, self._assign) if self._builds else {}
        self.settle(results)
        failure = await (self._merge(results) if run.plan.in_worktrees else self._snapshot())
        for name, result in results.items():
            if result.status == "FAILED":
                self._failed_check = checks.check_output_of(run, result.step) if result.step else ""
                return f"{name} failed: {result.reason}"
        return failure

    async def gate(self) -> Gated:
        if not self._builds and self.tree == self._parent_tree:
            return Gated()
        gated = await run_gate(self.run, self.scope, self.commit, self.env)
        if self.run.plan.gate:
            write_atomic(self.folder / "_gate.log", f"{gated.output}\n{gated.failure or 'the gate passed'}\n")
        return gated

    def decision(self, outcome: Outcome, reason: str | None, feedback: str = "") -> Decision:
        if outcome in _FEEDBACK:
            feedback = f"{reason}\n\n{feedback or self._failed_check}"
        trailers = {"Fleet-Changed": "no" if self.tree == self._parent_tree else "yes"} if self._builds else {}
        if label := next(filter(None, (worker.untrusted for worker in self.builders)), None):
            trailers["Fleet-Untrusted"] = label
        return Decision(outcome, self.tree, f"Round {self.n}: {outcome}", reason, feedback, trailers=trailers)

    def fingerprint(self, worker: Worker) -> dict[str, Any]:
        """Within a round, only `relaunch-worker` makes finished work run again."""
        return {"relaunches": self.run.state.worker(worker.id).relaunches}

    def settle(self, results: dict[str, Result]) -> None:
        """Write the workers' logs, and leave the round undecided if something has stopped the fleet."""
        for name, result in results.items():
            if result.step:
                self._write_log(name, result.step)
        kills = (halt.killed(f"{name} was killed") for name, result in results.items() if result.status == "KILLED")
        if halted := halt.gravest(result.halt for result in results.values()) or next(kills, None):
            raise halted

    def _assign(self, worker: Worker, start: str | None) -> Assignment:
        def handoffs() -> Iterator[Handoff]:
            yield from prompt.reports(self.run.layout, [self.run.plan.workers[name] for name in worker.depends_on])
            if self._last:
                title = _FEEDBACK.get(self._last.outcome, f"The review of round {self._last.n}")
                yield Handoff(title, self._last.entry.body)
            if before := self._earlier[-_REMEMBERED - 1 : -1]:
                lines = (f"Round {each.n}, {each.outcome}: {one_line(each.entry.body, 300)}" for each in before)
                yield Handoff("Earlier rounds, in brief", "\n".join(lines))

        rule = f"This is round {self.n} of a loop. Earlier rounds' work is in place, and a reviewer will judge yours."
        series = f"{self.scope}/{worker.id}"
        return Assignment(
            worker, series, self.fingerprint(worker), start, [rule], handoffs, keeps_output=True, env=self.env
        )

    async def _merge(self, results: dict[str, Result]) -> str | None:
        try:
            self.commit = await merged(self.run, self.parent, results)
        except Conflict as conflict:
            return f"the builders' work conflicts, so none of it was taken: {describe(conflict)}"
        self.tree = await asyncio.to_thread(self.run.git.repository.tree, self.commit or self.parent)
        return None

    async def _snapshot(self) -> str | None:
        """Pinned, so that the round's commit is the very tree that the reviewer was shown."""
        run = self.run
        attempts = [step for step in run.state.steps.values() if step.worker and step.worker != run.plan.reviewer]
        leaks = {path for step in attempts if step.end for path in step.end.leaks}

        def take() -> tuple[str, str | None]:
            try:
                tree, failure = run.git.checkouts.snapshot_in_place(self.parent, run.layout.run), None
            except UnsafeWork as unsafe:
                tree, failure = unsafe.tree, str(unsafe)
            return run.git.repository.restore(tree, self.parent, leaks) if leaks else tree, failure

        self.tree, failure = await run.once(f"{self.scope}/tree-{len(attempts)}", take)
        return failure

    def _write_log(self, name: str, step: Step) -> None:
        path = self.folder / f"{name}.log"
        remove(path)
        write_atomic(path, "".join(entry.render() + "\n" for entry in log.read(self.run.folder(step).log)))
