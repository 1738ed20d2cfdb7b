"""What makes a finished worker's result out of date, and why. Limits, notes and fleet's header never do."""

from collections.abc import Mapping
from typing import Any

from fleet.base.digest import contents, digest, digest_pair
from fleet.base.layout import Layout
from fleet.base.text import some
from fleet.engine.saved import lost_outputs
from fleet.engine.state import State
from fleet.modes import checks
from fleet.spec.plan import Plan, Worker

_CHANGED = {
    "prompt": "its prompt changed",
    "type": "its type changed",
    "provider": "its provider changed",
    "model": "its model changed",
    "command": "its command changed",
    "shared": "shared/ changed",
    "inputs": "its dependencies, or their results, changed",
    "worktree": "its workspace changed",
}


class Fingerprints:
    def __init__(self, plan: Plan, state: State) -> None:
        self._plan, self._state, self._layout = plan, state, Layout(plan.root)
        self._shared = digest(contents(self._layout.shared))
        self._outputs: dict[str, str] = {}

    def of(self, worker: Worker) -> dict[str, Any]:
        """Its dependencies must be done."""
        return {
            "prompt": digest_pair(worker.prompt, worker.item),
            "type": worker.type,
            "provider": worker.provider,
            "model": worker.model,
            "command": digest(worker.command),
            "shared": self._shared,
            "inputs": digest({name: self._result(name) for name in worker.depends_on}),
            "worktree": self._plan.in_worktrees,
            "relaunches": self._state.worker(worker.id).relaunches,
        }

    def _result(self, name: str) -> tuple[str, list[str]]:
        if name not in self._outputs:
            output = self._layout.output(name)  # a recorded file that is gone will be put back
            self._outputs[name] = digest(self._state.saved.get(self._layout.name_of(output), {}) | contents(output))
        return self._outputs[name], self._commits(name) if self._plan.in_worktrees else []

    def _commits(self, name: str) -> list[str]:
        """The code that a worker hands on. One that had no checkout hands on that of its dependencies."""
        commits, pending, seen = set(), [name], {name}
        while pending:
            worker = self._plan.workers[pending.pop()]
            steps = self._state.worker(worker.id).steps
            if steps and (commit := steps[-1].commit or steps[-1].pins.get("commit")):
                commits.add(commit)
            else:
                pending += set(worker.depends_on) - seen
                seen.update(worker.depends_on)
        return sorted(commits)


def out_of_date(plan: Plan, state: State) -> dict[str, str]:
    """The finished workers that a run would pay for again, each with the reason."""
    if plan.stop_when:  # a loop never goes back on a decided round
        return {}
    fingerprints, reasons = Fingerprints(plan, state), {}
    lost = with_lost_outputs(plan, state)
    unsettled: set[str] = set()
    for worker in plan.workers.values():
        record = state.worker(worker.id)
        if record.status != "DONE" or not record.steps:
            unsettled.add(worker.id)
            continue
        now, then = fingerprints.of(worker), record.steps[-1].pins["fingerprint"]
        upstream = [name for name in worker.depends_on if name in unsettled]
        if worker.id in lost:
            reasons[worker.id] = lost[worker.id]
        elif why := _differences(now, then, skip="inputs" if upstream else ""):
            reasons[worker.id] = why
        elif upstream:
            reasons[worker.id] = f"if the result of {', '.join(upstream[:3])} changes"
        if worker.id in reasons:
            unsettled.add(worker.id)
    return reasons


def with_lost_outputs(plan: Plan, state: State) -> dict[str, str]:
    """The finished workers that must run again because files which they saved are gone for good, and which files."""
    layout, reasons = Layout(plan.root), {}
    for worker in plan.workers.values() if not plan.stop_when else ():
        if state.worker(worker.id).status == "DONE":
            required = () if checks.have_changed(plan, state, worker) else worker.outputs
            if gone := lost_outputs(layout, state, worker.id, required):
                reasons[worker.id] = f"its output is missing {some(gone)}, and fleet has no copy"
    return reasons


def _differences(now: Mapping[str, Any], then: Mapping[str, Any], skip: str) -> str:
    return "; ".join(words for part, words in _CHANGED.items() if part != skip and now[part] != then.get(part))
