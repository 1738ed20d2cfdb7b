"""The `graph` task: other tasks in dependency order, each on the merged work of those that it depends on."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fleet.base.text import count, some
from fleet.engine import halt
from fleet.engine.halt import Halt
from fleet.engine.run import Run
from fleet.engine.scope import Result, Scope, Task
from fleet.repo.merges import Conflict, merge_all
from fleet.spec.graph import heights
from fleet.tasks import merging


class Node(NamedTuple):
    task: Task
    depends_on: Sequence[str] = ()
    siblings: Sequence[str] = ()  # the dependencies that only set its turn: it has a use even if they all fail
    optional: bool = False  # its dependents and the graph can do without it


async def graph(scope: Scope, nodes: Mapping[str, Node]) -> Result:
    """Run each node once its dependencies have settled. The result's `parts` holds each node's result.

    Nodes come dependencies first. Each is named for a worker, which is marked if the node cannot start.
    """
    run, priorities = scope.run, heights({name: node.depends_on for name, node in nodes.items()})
    running: dict[str, asyncio.Task[Result]] = {}

    async def run_node(name: str, node: Node) -> Result:
        results = {other: await running[other] for other in node.depends_on}
        if held_back := _held_back(results):
            return not_started(run, name, held_back)
        try:
            start = await merged(scope, _with_items(results))
        except Conflict as conflict:
            reason = f"its dependencies conflict: {describe(conflict)}"
            return not_started(run, name, Result("FAILED", reason, forgiven=node.optional))
        except Halt as halted:
            return not_started(run, name, scope.halted(halted))
        needed = _with_items({other: result for other, result in results.items() if other not in node.siblings})
        if idle := _without_input(needed):
            return not_started(
                run, name, idle._replace(commit=start, forgiven=node.optional and idle.status == "SKIPPED")
            )
        try:
            result = await node.task(
                replace(scope.child(name), start=start, priority=scope.priority + priorities[name])
            )
        except Halt as halted:
            return scope.halted(halted)
        if not (node.optional and _is_forgivable(result)) or (result.step and run.state.is_follow_up(result.step)):
            return result
        result = result._replace(commit=start, halt=None, forgiven=True)
        if run.workers[name].listing:  # with the items of an earlier run
            return not_started(run, name, result)
        run.mark(name, result.status, result.reason, result.step, forgiven=True)
        return result

    running.update((name, asyncio.create_task(run_node(name, node))) for name, node in nodes.items())
    parts = dict(zip(running, await asyncio.gather(*running.values()), strict=True))
    if not (unfinished := [result for result in parts.values() if not result.is_settled]):
        return Result("DONE", parts=parts)
    unfinished = [each for each in _with_items(parts).values() if not each.is_settled] or unfinished
    gravest = halt.gravest([run.slots.halted, *(result.halt for result in unfinished)])
    return Result("FAILED", f"{count(len(unfinished), 'worker')} did not finish", halt=gravest, parts=parts)


def not_started(run: Run, name: str, result: Result) -> Result:
    """Record why a worker does not start. That goes for its items too, and for any of its crew that have yet to run."""
    state = run.state
    if killed := if_killed(run, name):
        return killed
    if result.status == "PENDING" and state.worker(name).needs_person:  # an item, asked for with the first of its list
        return result
    worker = run.workers[name]
    for each in state.family(name) if worker.listing or worker.crew else [name]:
        if state.roster[each].role in ("worker", "list") or state.worker(each).status != "DONE":
            run.mark(each, result.status, result.reason, forgiven=result.forgiven)
    return result


def if_killed(run: Run, name: str) -> Result | None:
    """Return the result of a worker that has been killed. That stands until the next run, or a relaunch."""
    worker = run.state.worker(name)
    return Result("KILLED", worker.reason) if worker.status == "KILLED" else None


async def merged(scope: Scope, results: Mapping[str, Result]) -> str | None:
    """Return the scope's commit with these results' work merged into it. Raises Conflict or Halt."""
    commits = {name: each.commit for name, each in results.items() if each.commit and each.commit != scope.start}
    if len(commits) < 2:
        return next(iter(commits.values()), scope.start)
    run = scope.run
    tip = await asyncio.to_thread(merge_all, run.git.repository, run.plan.common_files, commits)
    return await merging.finish(run, tip, list(commits))


def describe(conflict: Conflict) -> str:
    if conflict.merge.failure:
        return f"with {some([*conflict.others, conflict.name])} merged, {conflict.merge.failure}"
    return f"{conflict.name} and {some(conflict.others)} both changed {some(conflict.paths)}{conflict.merge.cause}"


def _with_items(results: Mapping[str, Result]) -> dict[str, Result]:
    """Return the results, with those of a list's items in place of the list's own."""
    return {name: each for id, result in results.items() for name, each in (result.parts or {id: result}).items()}


def _held_back(upstream: Mapping[str, Result]) -> Result | None:
    words = {"FAILED": "failed", "SKIPPED": "was skipped", "KILLED": "was killed"}
    unsettled = {name: result for name, result in upstream.items() if not result.is_settled}
    for name, result in unsettled.items():
        if result.status in words:
            return Result("SKIPPED", f"its dependency {name} {words[result.status]}")
    return Result("PENDING") if unsettled else None


def _without_input(upstream: Mapping[str, Result]) -> Result | None:
    """Return the result of a node that has dependencies, of which none has done anything."""
    if not upstream or any(result.status == "DONE" for result in upstream.values()):
        return None
    if failed := [name for name, result in upstream.items() if result.forgiven]:
        return Result("SKIPPED", f"it has nothing to work with, since {some(failed, 3)} did not finish")
    return Result("NOT_NEEDED", f"it depends only on {some(list(upstream), 3)}, which did not need to run")


def _is_forgivable(result: Result) -> bool:
    """Whether a result is a failure of the work itself. A list's items answer for themselves."""
    out_of_money = result.halt and result.halt.stop.stop_reason == "budget"
    return result.status in ("FAILED", "SKIPPED") and not (result.parts or out_of_money)
