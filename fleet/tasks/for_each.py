"""The `for_each` task: a worker for each item that a source or a checklist lists, as a graph of their own."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import replace

from fleet.base.text import count, some
from fleet.engine.run import Run
from fleet.engine.scope import Result, Scope
from fleet.spec.diagnostics import BadValue
from fleet.spec.growth import ticked_repeats
from fleet.spec.plan import Worker
from fleet.tasks.graph import Node, graph, if_killed, not_started
from fleet.tasks.sources import ListsSoFar, current_items, finished_sources


async def for_each(scope: Scope, template: Worker, nodes: Callable[[Iterable[Worker]], dict[str, Node]]) -> Result:
    """List the template's items, and run them. `nodes` gives the tasks of their workers."""
    run, id = scope.run, template.id
    if killed := if_killed(run, id):
        return killed
    await run.saved.require(template)
    try:
        await _list_items(run, template)
    except BadValue as bad:
        return not_started(run, id, Result("FAILED", f"its items cannot start: {bad.message}. Fix: {bad.fix}"))
    # The scope starts from the work of all other dependencies already.
    items = (replace(run.workers[each.id], depends_on=tuple(each.after)) for each in run.state.items[id])
    return _conclude(scope, template, await graph(scope.outer, nodes(items)))


async def _list_items(run: Run, template: Worker) -> None:
    assert template.listing
    async with run.listing:  # or two lists could each miss that they share a path, or an id
        so_far, sources = ListsSoFar.of(run.workspace.plan, run.state), finished_sources(run.plan, run.state, template)
        items, untaken = await asyncio.to_thread(current_items, so_far, template, sources)
        gone = {each.id for each in run.state.items.get(template.id, ())} - {each.id for each in items}
        if lost := sorted(id for id in gone if template.branch and run.state.worker(id).has_been_done):
            run.notice(f"The work of {some(lost, 10)} has left the result: it is no longer listed. Its branch stays.")
        run.list_items(template.id, items, ticked_repeats(template.listing))
        if run.state.worker(template.id).status != "DONE":
            run.mark(template.id, "RUNNING")
    if untaken:
        most, rest = template.listing.most, count(untaken, "more item")
        run.notice(f"{template.id} took the first {most}, and left {rest}. To take more, raise its `max`.")


def _conclude(scope: Scope, template: Worker, result: Result) -> Result:
    """Give the list a status that sums up its items'."""
    run, parts = scope.run, result.parts
    unfinished = [id for id, each in parts.items() if not each.is_settled]
    if not unfinished:
        failed = sum(each.forgiven for each in parts.values())
        reason = f"{failed} of {count(len(parts), 'item')} did not finish" if failed else None
        result = result._replace(reason=reason if parts else "there were no items", commit=scope.start)
    elif result.halt and result.halt.stop.status == "paused":
        result = result._replace(status="PENDING", reason=None)
        if approvals := sum(bool(run.state.worker(id).asks) for id in parts):
            run.ask(template.id, "its items", f"waiting for approval of {count(approvals, 'item')}")
            return result
    else:
        killed = all(parts[id].status == "KILLED" for id in unfinished)
        result = result._replace(
            status="KILLED" if killed else "FAILED", reason=f"{some(unfinished, 3)} did not finish"
        )
    run.mark(template.id, result.status, result.reason)
    return result
