"""`merge --resolve`: a worker mends a merge that conflicts or fails the gate, and fleet keeps what passes."""

import asyncio
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fleet.base.digest import digest
from fleet.base.text import some
from fleet.engine.run import Run
from fleet.modes import prompt
from fleet.modes.attempts import Assignment, work
from fleet.modes.branches import Branch, Trial, resolution_pin
from fleet.modes.gate import RUNS_TO_REJECT, Gated, MergeGate
from fleet.modes.prompt import Handoff
from fleet.repo.merges import Conflict, merge_commit
from fleet.repo.messages import message
from fleet.spec.grants import needs_approval
from fleet.spec.plan import Worker

Resolution = dict[str, Any]  # as the journal keeps it: commit, message, and the files that the resolver changed

_MARKER = re.compile(rb"^(<{7}|>{7}) [0-9a-f]{40}", re.MULTILINE)
_TASK_LIMIT = 20_000
_CONFLICT = """\
Resolve the conflicts between the work of `{name}` and the work that has landed before it.

Your working directory holds the merge, already committed with its conflict markers. `HEAD^1` is what has landed, \
and `HEAD^2` is the work of `{name}`; `git log` tells what each was for. Keep the intent of both, and remove every \
marker. A file that one side deleted, or a binary file, has no markers: decide what should become of it."""
_BROKEN_GATE = """\
Make the gate pass with the work of `{name}` merged.

Your working directory holds that work, merged with the work that has landed before it; `git log` tells what each \
part was for. Find out why they fail together, and mend that. Keep the intent of all of it: do not undo the work, \
and do not weaken or remove a test."""


class Unresolved(Exception):
    """Says why, in words that can follow "since"."""


def stand_by(run: Run) -> None:
    """A resolver that was killed may start again, and one that no run will start is not left pending."""
    resolver = run.plan.resolver
    if resolver and (record := run.state.workers.get(resolver.id)) and record.status in ("PENDING", "KILLED"):
        run.mark(resolver.id, "SKIPPED", "it runs only when `merge --resolve` needs it")


def earlier_resolution(run: Run, branch: Branch) -> Resolution | None:
    return run.state.pins.get(resolution_pin(branch))


def replay(run: Run, resolution: Resolution, branch: Branch, tip: str) -> str | None:
    """The resolution as a merge into `tip`; None if it no longer fits.

    The work that it was first merged into may have been redone or left out since, and must not come back with it.
    """
    assert branch.commit
    repository = run.git.repository
    merge = repository.cherry_pick(resolution["commit"], tip)
    if merge.conflicts:
        return None
    return merge_commit(repository, merge.tree, [tip, branch.commit], resolution["message"])


async def resolve(run: Run, gate: MergeGate, branch: Branch, tip: str, trial: Trial, gated: Gated) -> Resolution:
    """Mend the merge of `branch` into `tip`, which went as `trial` and `gated` say. Raises Unresolved."""
    assert branch.commit
    repository, name, parents = run.git.repository, branch.worker.id, [tip, branch.commit]
    conflict, start = trial.conflicts.get(name), trial.tip
    if conflict:
        text = message(f"Merge the work of {name}, with its conflicts", "", {})
        start = await asyncio.to_thread(merge_commit, repository, conflict.tree, parents, text)
    resolver = _resolver(run, (_CONFLICT if conflict else _BROKEN_GATE).format(name=name))
    mended, report = await _attempts(run, gate, resolver, branch, start, conflict, gated)

    trailers = {"Fleet-Worker": resolver.id}
    if resolver.untrusted:
        trailers["Fleet-Untrusted"] = resolver.untrusted
    text = message(f"Merge the work of {name}, and resolve it", prompt.clip(report, 4000), trailers)
    commit = merge_commit(repository, repository.tree(mended), parents, text)
    run.git.refs.archive(f"resolved/{name}/{commit[:12]}", commit)
    resolution = {"commit": commit, "message": text, "files": repository.changes(start, commit)}
    run.record("pin", key=resolution_pin(branch), value=resolution)
    return resolution


def _resolver(run: Run, task: str) -> Worker:
    resolver, gate = run.plan.resolver, run.plan.gate
    assert resolver
    if why := needs_approval(run.plan, resolver, sandboxed=run.sandbox != "none"):
        raise Unresolved(f"the resolver would need approval ({why}): merge it by hand")
    if gate:
        task += f"\n\nYour result must pass the gate: {shlex.join(gate)}"
    return replace(resolver, task=task, prompt=task)


async def _attempts(
    run: Run, gate: MergeGate, resolver: Worker, branch: Branch, start: str, conflict: Conflict | None, gated: Gated
) -> tuple[str, str]:
    """The commit and final message of an attempt that passes. One that does not has failed like any other."""

    def handoffs() -> Iterator[Handoff]:
        yield Handoff(f"The task that `{branch.worker.id}` had", prompt.task_of(run.layout, branch.worker, _TASK_LIMIT))
        if conflict:
            yield Handoff("The files in conflict", "\n".join(conflict.paths))
        if gated.failure:
            yield Handoff("What the gate printed", f"{gated.failure}\n{gated.output}")

    fingerprint = {"prompt": digest(resolver.prompt, resolver.command, resolver.provider, resolver.model)}
    assignment = Assignment(resolver, f"resolve-{start[:12]}/{resolver.id}", fingerprint, start, handoffs=handoffs)
    while True:
        result = await work(run, assignment)
        if result.halt and result.halt.stop.status in ("paused", "killed"):
            raise result.halt
        if not (result.status == "DONE" and result.step and result.commit):
            fate = "failed" if result.status == "FAILED" else "did not finish"
            raise Unresolved(f"the resolver {fate}: {result.reason}")
        failure = _markers(run, result.commit, conflict)
        if not failure:
            gated = await gate.judge(result.commit, RUNS_TO_REJECT)
            failure = gated.failure
        if not failure:
            return result.commit, run.folder(result.step).final_message()
        run.record("judged", key=result.step.key, checks=result.step.checks, failure=failure)


def _markers(run: Run, commit: str, conflict: Conflict | None) -> str | None:
    paths = conflict.paths if conflict else []
    marked = [path for path in paths if _MARKER.search(run.git.repository.read(commit, path) or b"")]
    return f"conflict markers remain in {some(marked)}" if marked else None
