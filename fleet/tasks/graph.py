"""The `graph` task: other tasks in dependency order, each on the merged work of those that it depends on."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fleet.base.text import count, some
from fleet.engine import halt
from fleet.engine.halt import Halt
from fleet.engine.scope import Result, Scope, Task
from fleet.repo.merges import Conflict, merge_all
from fleet.spec.graph import heights


class Node(NamedTuple):
    task: Task
    depends_on: Sequence[str] = ()


async def graph(scope: Scope, nodes: Mapping[str, Node]) -> Result:
    """Run each node once its dependencies are done. The result's `parts` holds each node's result.

    Nodes come dependencies first. Each is named for a worker, which is marked if the node cannot start.
    """
    run, priorities = scope.run, heights({name: node.depends_on for name, node in nodes.items()})
    running: dict[str, asyncio.Task[Result]] = {}

    async def run_node(name: str, node: Node) -> Result:
        upstream = {other: await running[other] for other in node.depends_on}
        if held_back := _held_back(upstream):
            return not_started(name, held_back)
        try:
            start = await merged(scope, upstream)
        except Conflict as conflict:
            return not_started(name, Result("FAILED", f"its dependencies conflict: {describe(conflict)}"))
        try:
            return await node.task(replace(scope.child(name), start=start, priority=scope.priority + priorities[name]))
        except Halt as halted:
            return scope.halted(halted)

    def not_started(name: str, result: Result) -> Result:
        if run.state.worker(name).status == "KILLED":
            return Result("KILLED", run.state.worker(name).reason)
        run.mark(name, result.status, result.reason)
        return result

    running.update((name, asyncio.create_task(run_node(name, node))) for name, node in nodes.items())
    parts = dict(zip(running, await asyncio.gather(*running.values()), strict=True))
    if not (unfinished := [result for result in parts.values() if result.status != "DONE"]):
        return Result("DONE", parts=parts)
    gravest = halt.gravest([run.slots.halted, *(result.halt for result in unfinished)])
    return Result("FAILED", f"{count(len(unfinished), 'worker')} did not finish", halt=gravest, parts=parts)


async def merged(scope: Scope, results: Mapping[str, Result]) -> str | None:
    """Return the scope's commit with these results' work merged into it. Raises Conflict."""
    commits = {name: each.commit for name, each in results.items() if each.commit and each.commit != scope.start}
    if len(commits) < 2:
        return next(iter(commits.values()), scope.start)
    return await asyncio.to_thread(merge_all, scope.run.git.repository, commits)


def describe(conflict: Conflict) -> str:
    return f"{conflict.name} and {some(conflict.others)} both changed {some(conflict.paths)}"


def _held_back(upstream: Mapping[str, Result]) -> Result | None:
    words = {"FAILED": "failed", "SKIPPED": "was skipped", "KILLED": "was killed"}
    for name, result in upstream.items():
        if result.status in words:
            return Result("SKIPPED", f"its dependency {name} {words[result.status]}")
    return Result("PENDING") if any(result.status != "DONE" for result in upstream.values()) else None
