"""The `make` task: a graph of workers in which, as with make, only what is out of date runs."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from fleet.base.text import some
from fleet.engine.run import Run
from fleet.engine.scope import Result, Scope
from fleet.engine.setup import require_setup
from fleet.spec.diagnostics import BadValue
from fleet.spec.plan import Worker
from fleet.tasks.approval import Tokens, untrusted_shell, wait_for_approval
from fleet.tasks.fingerprints import Fingerprints, asked_again, unsettled
from fleet.tasks.for_each import for_each
from fleet.tasks.graph import Node, graph, not_started
from fleet.tasks.sources import unmet_condition
from fleet.tasks.work import work


async def make(scope: Scope) -> Result:
    """Run each of the plan's workers once its dependencies are done, unless its earlier result still stands."""
    run, plan = scope.run, scope.run.workspace.plan
    changing = unsettled(plan, run.state, retries=False)  # if there are any, the launch has made those pending
    for name in (*changing, *asked_again(plan, run.state, changing)):
        if run.state.worker(name).status in ("DONE", "NOT_NEEDED"):
            run.mark(name, "PENDING")
    await require_setup(run, "workers_failed")
    fingerprints = Fingerprints(plan, run.state)

    def nodes(workers: Iterable[Worker]) -> dict[str, Node]:
        return {
            each.id: Node(partial(start, id=each.id), each.depends_on, each.siblings, each.optional) for each in workers
        }

    async def start(scope: Scope, id: str) -> Result:
        worker = run.workers[id]  # by now, its dependencies include the items of any list among them
        if idle := await _reason_not_to_start(run, worker):
            return not_started(run, id, idle._replace(commit=scope.start))
        if worker.listing:
            return await for_each(scope, worker, nodes)
        result = await work(scope, worker, fingerprints)
        if run.state.worker(id).asks and not untrusted_shell(run, worker):
            _ask_for_later_items(run, worker, fingerprints)
        return result

    result = await graph(scope.child("work"), nodes(plan.nodes))
    if forgiven := [each.id for each in run.plan.nodes if run.state.worker(each.id).forgiven]:
        run.notice(f"The fleet went on without these optional workers, which did not finish: {some(forgiven, 10)}")
    return result


async def _reason_not_to_start(run: Run, worker: Worker) -> Result | None:
    """Return the result of a worker whose `when` does not hold, or whose items have no source."""
    for ids in filter(None, (worker.sources, worker.when and (worker.when.source,))):
        answering = [id for id in ids if not (run.workers[id].listing and run.state.items.get(id))]
        statuses = {run.state.worker(id).status for id in answering}
        if statuses == {"NOT_NEEDED"}:
            return Result("NOT_NEEDED", f"it goes by the answer of {some(answering, 3)}, which did not need to run")
        if "DONE" not in statuses:
            return Result("SKIPPED", f"it goes by the answer of {some(answering, 3)}, which did not finish")
    if not worker.when:
        return None
    await run.saved.require(replace(worker, sources=()))  # it may go by the answer of a source
    try:
        why = unmet_condition(run.layout, worker)
    except BadValue as bad:  # its source passed this check, so the user has edited the answer since
        return Result("FAILED", f"its `when` cannot be decided: {bad.message}")
    return Result("NOT_NEEDED", why) if why else None


def _ask_for_later_items(run: Run, first: Worker, fingerprints: Fingerprints) -> None:
    """Ask for approval of the items that wait for a sibling too, so that one approval can cover them all."""
    for each in (worker for worker in run.plan.nodes if worker.siblings and worker.parent == first.parent):
        if run.state.worker(each.id).status == "PENDING":
            token = fingerprints.own_token(run.plan, each)
            wait_for_approval(run, each, Tokens(token, token))
