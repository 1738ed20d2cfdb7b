"""What makes a finished worker's result out of date, and why. Limits, notes and fleet's header never do."""

from collections.abc import Mapping
from typing import Any

from fleet.base.digest import digest, digest_folder
from fleet.base.layout import Layout
from fleet.engine.state import State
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
        self._shared = digest_folder(self._layout.shared)
        self._outputs: dict[str, str] = {}

    def of(self, worker: Worker) -> dict[str, Any]:
        """Its dependencies must be done."""
        return {
            "prompt": digest(worker.prompt, worker.item),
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
            self._outputs[name] = digest_folder(self._layout.output(name))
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
    unsettled: set[str] = set()
    for worker in plan.workers.values():
        record = state.worker(worker.id)
        if record.status != "DONE" or not record.steps:
            unsettled.add(worker.id)
            continue
        now, then = fingerprints.of(worker), record.steps[-1].pins["fingerprint"]
        upstream = [name for name in worker.depends_on if name in unsettled]
        if why := _differences(now, then, skip="inputs" if upstream else ""):
            reasons[worker.id] = why
        elif upstream:
            reasons[worker.id] = f"if the result of {', '.join(upstream[:3])} changes"
        if worker.id in reasons:
            unsettled.add(worker.id)
    return reasons


def _differences(now: Mapping[str, Any], then: Mapping[str, Any], skip: str) -> str:
    return "; ".join(words for part, words in _CHANGED.items() if part != skip and now[part] != then.get(part))
