"""Workers in dependency order: one task for each, which waits for those that it depends on."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from fleet.base.text import some
from fleet.engine.run import Run
from fleet.modes.attempts import Assignment, Result, work
from fleet.repo.merges import Conflict, merge_all
from fleet.spec.graph import heights
from fleet.spec.plan import Worker

# From a worker and the commit that it starts from.
Assign = Callable[[Worker, str | None], Assignment]


async def run_graph(run: Run, workers: Sequence[Worker], base: str | None, assign: Assign) -> dict[str, Result]:
    """`workers` come dependencies first. `base` is None in place."""
    priorities = heights({worker.id: worker.depends_on for worker in workers})
    tasks: dict[str, asyncio.Task[Result]] = {}

    async def one(worker: Worker) -> Result:
        upstream = {name: await tasks[name] for name in worker.depends_on}
        if held_back := _held_back(upstream):
            return settle(worker, held_back)
        try:
            start = await merged(run, base, upstream)
        except Conflict as conflict:
            return settle(worker, Result("FAILED", f"its dependencies conflict: {describe(conflict)}"))
        return await work(run, replace(assign(worker, start), priority=priorities[worker.id]))

    def settle(worker: Worker, result: Result) -> Result:
        if run.state.worker(worker.id).status == "KILLED":
            return Result("KILLED", run.state.worker(worker.id).reason)
        run.mark(worker.id, result.status, result.reason)
        return result

    tasks.update((worker.id, asyncio.create_task(one(worker))) for worker in workers)
    return dict(zip(tasks, await asyncio.gather(*tasks.values()), strict=True))


async def merged(run: Run, base: str | None, results: Mapping[str, Result]) -> str | None:
    """The base with these workers' commits. Raises Conflict."""
    commits = {name: result.commit for name, result in results.items() if result.commit and result.commit != base}
    if len(commits) < 2:
        return next(iter(commits.values()), base)
    return await asyncio.to_thread(merge_all, run.git.repository, commits)


def describe(conflict: Conflict) -> str:
    return f"{conflict.name} and {some(conflict.others)} both changed {some(conflict.paths)}"


def _held_back(upstream: Mapping[str, Result]) -> Result | None:
    words = {"FAILED": "failed", "SKIPPED": "was skipped", "KILLED": "was killed"}
    for name, result in upstream.items():
        if result.status in words:
            return Result("SKIPPED", f"its dependency {name} {words[result.status]}")
    return Result("PENDING") if any(result.status != "DONE" for result in upstream.values()) else None
