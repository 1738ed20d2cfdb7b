"""The resolver of `merge --resolve` and `ship --resolve`: a worker mends a merge that conflicts or fails the gate."""

import asyncio
import re
import shlex
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fleet.base.digest import digest
from fleet.base.text import some
from fleet.engine.events import Fingerprint, Judged
from fleet.engine.request import JobRequest
from fleet.engine.run import Run
from fleet.engine.scope import Result, Scope
from fleet.engine.state import Step
from fleet.repo.merges import TreeMerge, merge_commit, pick_trees
from fleet.repo.messages import message, split_footers
from fleet.repo.repository import Change
from fleet.spec.plan import Worker, as_written
from fleet.tasks import merging, prompt
from fleet.tasks.agent import Brief, agent
from fleet.tasks.approval import untrusted_shell
from fleet.tasks.branches import Branch, TrialMerge, resolution_memo
from fleet.tasks.gate import RUNS_TO_REJECT, MergeGate
from fleet.tasks.prompt import Handoff
from fleet.tasks.rounds import Verdict, rounds

_MARKER = re.compile(rb"^(<+|>{7,}) [0-9a-f]{40}", re.MULTILINE)  # `conflict-marker-size` sets their length
_TASK_LIMIT, _TASK_LEAST = 20_000, 300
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


class Resolution(NamedTuple):
    """A merge as the resolver mended it."""

    commit: str
    message: str
    files: list[Change]  # that the resolver changed


class Trouble(NamedTuple):
    """What is wrong with a merge, as the resolver is told."""

    task: str
    authors: Sequence[Worker]  # of the work that was merged
    merge: TreeMerge | None  # if it conflicts
    gated: Verdict
    hide: tuple[Path, ...] = ()  # from the resolver, as from those authors
    must_decide: bool = False  # a conflicted file with no markers must be changed, or be named as kept


class Unresolved(Exception):
    """The merge was not mended. The text says why, in words that can follow "since"."""


def stand_by(run: Run) -> None:
    """Mark a pending or killed resolver as skipped, so that it may start again and is not left pending."""
    resolver = run.plan.resolver
    if resolver and (record := run.state.workers.get(resolver.id)) and record.status in ("PENDING", "KILLED"):
        run.mark(resolver.id, "SKIPPED", "it runs only when `--resolve` needs it")


def earlier_resolution(scope: Scope, branch: Branch) -> Resolution | None:
    stored = scope.recall(resolution_memo(branch))
    return Resolution(**stored) if stored else None


async def replay(run: Run, resolution: Resolution, branch: Branch, tip: str) -> str | None:
    """Return the resolution as a merge into `tip`; None if it no longer fits.

    The work that it was first merged into may have been redone or left out since, and must not come back with it.
    """
    assert branch.commit
    repository = run.git.repository
    merge = await asyncio.to_thread(pick_trees, repository, run.plan.common_files, resolution.commit, tip)
    if merge.stale and not merge.conflicts:
        picked = await asyncio.to_thread(merge_commit, repository, merge.tree, [tip], resolution.message)
        merge = await merging.regenerate(run, picked, merge.stale)
    if merge.conflicts:
        return None
    return await asyncio.to_thread(merge_commit, repository, merge.tree, [tip, branch.commit], resolution.message)


async def resolve(
    scope: Scope, gate: MergeGate, branch: Branch, tip: str, trial: TrialMerge, gated: Verdict
) -> Resolution:
    """Mend the merge of `branch` into `tip`, which went as `trial` and `gated` say. Raises Unresolved."""
    assert branch.commit
    run, name, parents = scope.run, branch.worker.id, [tip, branch.commit]
    repository, conflict, start = run.git.repository, trial.conflicts.get(name), trial.tip
    if conflict:
        text = message(f"Merge the work of {name}, with its conflicts", "", {})
        start = await asyncio.to_thread(merge_commit, repository, conflict.tree, parents, text)
    task = (_CONFLICT if conflict else _BROKEN_GATE).format(name=name)
    if run.plan.gate:
        task += f"\n\nYour result must pass the gate: {shlex.join(run.plan.gate)}"
    trouble = Trouble(task, [branch.worker], conflict.merge if conflict else None, gated)
    tree, report, trailers = await mend(scope.on(start), trouble, lambda work: gate.judge(work, RUNS_TO_REJECT))
    text = message(f"Merge the work of {name}, and resolve it", report, trailers)
    commit = merge_commit(repository, tree, parents, text)
    run.git.refs.archive(f"resolved/{name}/{commit[:12]}", commit)
    resolution = Resolution(commit, text, repository.changes(start, commit))
    scope.remember(resolution_memo(branch), resolution._asdict())
    return resolution


def _declare(scope: Scope, task: str) -> Worker:
    plan = scope.run.plan
    assert plan.resolver
    if why := untrusted_shell(scope.run, plan.resolver):
        raise Unresolved(f"the resolver would need approval ({why}): merge it by hand")
    return scope.declare(plan.resolver, plan.resolver.id, task)


class _Mended(NamedTuple):
    step: Step
    commit: str


async def mend(
    merged: Scope, trouble: Trouble, gate: Callable[[str], Awaitable[Verdict]]
) -> tuple[str, str, dict[str, str]]:
    """Run the resolver on the scope's commit until its work has no markers and passes the gate. Raises Unresolved.

    Work that does not is a failed attempt. Returns the tree, the resolver's report, and the trailers for its commit.
    """
    run, resolver, (_, authors, merge, gated, hide, must_decide) = merged.run, _declare(merged, trouble.task), trouble
    scope = merged.child(f"resolve-{str(merged.start)[:12]}/{resolver.id}")
    conflicts, finished = merge.conflicts if merge else [], ""
    is_generated, unmarked = bool(merge and merge.failure), list(merge.unmarked if merge else ())
    if merge and merge.failure:
        gated = Verdict("failed", merge.failure, merge.output)

    def handoffs() -> Iterator[Handoff]:
        for author in (each for each in authors if each.prompt):
            task = prompt.task_of(run.layout, run.state, author, max(_TASK_LEAST, _TASK_LIMIT // len(authors)))
            yield Handoff(f"The task that `{author.id}` had", task)
        if conflicts and not is_generated:
            yield Handoff("The files in conflict", "\n".join(conflicts))
        if unmarked:
            title = (
                "Both sides changed these files, but they have no markers and hold only the changes of `HEAD^1`. Bring "
                "in those of `HEAD^2`, or put the line `keep: PATH` in your final message"
            )
            yield Handoff(title, "\n".join(unmarked))
        if merge and merge.stale:
            made = sorted(f"{rule.glob}: {as_written(rule.command or ())}" for rule in merge.stale)
            yield Handoff(
                "Fleet makes these files again after you, so mend only what they are made from", "\n".join(made)
            )
        if not gated.passed:
            yield Handoff(
                f"What the {'gate' if gated.outcome == 'gate_failed' else 'command'} printed",
                f"{gated.reason}\n{gated.feedback}",
            )

    async def attempt() -> _Mended:
        fingerprint = Fingerprint(prompt=digest(resolver.prompt, resolver.command, resolver.provider, resolver.model))
        result = await agent(scope, JobRequest(resolver, hide=hide), Brief(fingerprint, handoffs=handoffs))
        if result.halt and result.halt.stop.status in ("paused", "killed"):
            raise result.halt
        if not (result.status == "DONE" and result.step and result.commit):
            fate = "failed" if result.status == "FAILED" else "did not finish"
            raise Unresolved(f"the resolver {fate}: {result.reason}")
        return _Mended(result.step, result.commit)

    async def has_no_markers(work: _Mended) -> Verdict:
        marked = [path for path in conflicts if _MARKER.search(run.git.repository.read(work.commit, path) or b"")]
        return Verdict("failed", f"conflict markers remain in {some(marked)}") if marked else Verdict()

    async def has_decided(work: _Mended) -> Verdict:
        if not (must_decide or unmarked) or is_generated:
            return Verdict()
        changed = {change.path for change in run.git.repository.changes(str(merged.start), work.commit)}
        kept = {line.strip(" `") for line in run.folder(work.step).final_message().splitlines()}
        undecided = conflicts if must_decide else unmarked
        left = [path for path in undecided if path not in changed and f"keep: {path}" not in kept]
        return (
            Verdict("failed", f"{some(left)} was neither changed nor named in a line `keep: PATH`")
            if left
            else Verdict()
        )

    async def regenerates(work: _Mended) -> Verdict:
        nonlocal gated, finished
        made = await merging.regenerate(run, work.commit, merge.stale if merge else frozenset())
        if made.failure:
            return (gated := Verdict("failed", made.failure, made.output))
        finished = work.commit
        if made.tree != run.git.repository.tree(work.commit):
            finished = merge_commit(run.git.repository, made.tree, [work.commit], "Regenerate\n")
        return Verdict()

    async def passes_the_gate(_: _Mended) -> Verdict:
        nonlocal gated
        gated = await gate(finished)
        return gated

    async def conclude(work: _Mended, verdict: Verdict) -> Result | None:
        if verdict.passed:
            return Result("DONE", step=work.step, commit=finished)
        run.record(Judged(work.step.key, work.step.checks, verdict.reason))
        return None

    mended = await rounds(attempt, [has_no_markers, has_decided, regenerates, passes_the_gate], conclude)
    assert mended.step and mended.commit
    report = prompt.clip(run.folder(mended.step).final_message(), 4000)
    for own in run.git.repository.log([mended.step.commit], [str(merged.start)]) if mended.step.commit else ():
        report += "\n\n" + "\n".join(line for line in split_footers(own.body)[1] if line not in report)
    return run.git.repository.tree(mended.commit), report, {"Fleet-Worker": resolver.id, **resolver.label_trailer}
