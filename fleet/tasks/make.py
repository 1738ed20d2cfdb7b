"""The `make` task: a graph of workers in which, as with make, only what is out of date runs.

A worker is out of date when its fingerprint changes. Limits, notes and fleet's header are not part of that.
"""

from collections.abc import Iterator
from functools import partial

from fleet.base.digest import contents, digest, digest_pair
from fleet.base.layout import Layout
from fleet.base.text import some
from fleet.engine.events import Fingerprint
from fleet.engine.request import JobRequest
from fleet.engine.saved import lost_outputs
from fleet.engine.scope import Result, Scope
from fleet.engine.setup import require_setup
from fleet.engine.state import State
from fleet.spec.plan import Plan, Worker
from fleet.tasks import checks, prompt
from fleet.tasks.agent import Brief, agent
from fleet.tasks.graph import Node, graph
from fleet.tasks.prompt import Handoff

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


async def make(scope: Scope) -> Result:
    """Run each of the plan's workers once its dependencies are done, unless its earlier result still stands."""
    run, base, workers = scope.run, scope.start, scope.run.plan.workers
    for name in out_of_date(run.plan, run.state):
        run.mark(name, "PENDING")
    await require_setup(run, "workers_failed")
    fingerprints = _Fingerprints(run.plan, run.state)

    async def work(scope: Scope, worker: Worker) -> Result:
        def handoffs() -> Iterator[Handoff]:
            yield from prompt.reports(run.layout, [workers[name] for name in worker.depends_on])
            if base and scope.start and scope.start != base and not (worker.branch or worker.hide_repo):
                diff = run.git.repository.diff(base, scope.start, prompt.DIFF_LIMIT)
                yield Handoff("What your dependencies changed", diff, "diff")

        fingerprint = fingerprints.of(worker)
        approval = digest({part: getattr(fingerprint, part) for part in (*_CHANGED, "relaunches")})
        return await agent(scope, JobRequest(worker), Brief(fingerprint, handoffs=handoffs, approval=approval))

    nodes = {name: Node(partial(work, worker=worker), worker.depends_on) for name, worker in workers.items()}
    return await graph(scope.child("work"), nodes)


class _Fingerprints:
    def __init__(self, plan: Plan, state: State) -> None:
        self._plan, self._state, self._layout = plan, state, Layout(plan.root)
        self._shared = digest(contents(self._layout.shared))
        self._outputs: dict[str, str] = {}

    def of(self, worker: Worker) -> Fingerprint:
        """Return the inputs whose change reruns this worker. Call it once its dependencies are done."""
        return Fingerprint(
            prompt=digest_pair(worker.prompt, worker.item),
            type=worker.type,
            provider=worker.provider,
            model=worker.model,
            command=digest(worker.command),
            shared=self._shared,
            inputs=digest({name: self._result(name) for name in worker.depends_on}),
            worktree=self._plan.in_worktrees,
            relaunches=self._state.worker(worker.id).relaunches,
        )

    def _result(self, name: str) -> tuple[str, list[str]]:
        if name not in self._outputs:
            output = self._layout.output(name)  # a recorded file that is gone will be put back
            self._outputs[name] = digest(self._state.saved.get(self._layout.name_of(output), {}) | contents(output))
        return self._outputs[name], self._commits(name) if self._plan.in_worktrees else []

    def _commits(self, name: str) -> list[str]:
        """Return the commits that a worker hands on. One that had no checkout hands on those of its dependencies."""
        commits, pending, seen = set(), [name], {name}
        while pending:
            worker = self._plan.workers[pending.pop()]
            steps = self._state.worker(worker.id).steps
            if steps and (commit := steps[-1].commit or steps[-1].pins.commit):
                commits.add(commit)
            else:
                pending += set(worker.depends_on) - seen
                seen.update(worker.depends_on)
        return sorted(commits)


def out_of_date(plan: Plan, state: State) -> dict[str, str]:
    """Return the finished workers that a run would pay for again, each with the reason."""
    if not (workers := _run_once(plan)):
        return {}
    fingerprints, reasons = _Fingerprints(plan, state), {}
    lost = with_lost_outputs(plan, state)
    unsettled: set[str] = set()
    for worker in workers:
        record = state.worker(worker.id)
        if record.status != "DONE" or not record.steps:
            unsettled.add(worker.id)
            continue
        now, then = fingerprints.of(worker), record.steps[-1].pins.fingerprint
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
    """Return the finished workers whose saved files are gone for good, each with the reason to run it again."""
    layout, reasons = Layout(plan.root), {}
    for worker in _run_once(plan):
        if state.worker(worker.id).status == "DONE":
            required = () if checks.have_changed(plan, state, worker) else worker.outputs
            if gone := lost_outputs(layout, state, worker.id, required):
                reasons[worker.id] = f"its output is missing {some(gone)}, and fleet has no copy"
    return reasons


def _run_once(plan: Plan) -> list[Worker]:
    """Return the workers that are in no loop. A loop never goes back on an iteration that it has decided."""
    return [worker for worker in plan.workers.values() if not worker.repeats]


def _differences(now: Fingerprint, then: Fingerprint | None, skip: str) -> str:
    changed = (part for part in _CHANGED if part != skip and getattr(now, part) != getattr(then, part, None))
    return "; ".join(_CHANGED[part] for part in changed)
