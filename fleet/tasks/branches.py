"""Workers' branches, and what merging them would give. Runs nothing, and moves no ref."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fleet.base.text import some
from fleet.engine.state import State
from fleet.repo.merges import Chain, Conflict, KnownMerges, Stale
from fleet.repo.repository import Repository
from fleet.spec.graph import Graph, descendants
from fleet.spec.plan import Plan, Worker


class Branch(NamedTuple):
    worker: Worker
    parent: str | None  # what it started from
    commit: str | None  # None unless its worker is done


class TrialMerge(NamedTuple):
    """What merging some branches gives, before any gate."""

    tip: str
    left_out: dict[str, str]  # why, by worker
    conflicts: dict[str, Conflict]
    stale: Stale = frozenset()  # the common files that have yet to be made again


def resolution_memo(branch: Branch) -> str:
    """Return the name of the memo that holds what `merge --resolve` made of this branch."""
    return f"resolved/{branch.worker.id}/{branch.commit}"


def branches_of(plan: Plan, state: State) -> list[Branch]:
    """Return the branch of each editing worker that the fleet cannot do without, dependencies first."""
    found = []
    for worker in (each for each in plan.nodes if each.branch and not each.listing):
        record = state.worker(worker.id)
        if record.status == "DONE" and record.commit:
            found.append(Branch(worker, state.attempts_for(worker.id)[-1].pins.parent, record.commit))
        elif record.status == "DONE" or not record.is_settled:
            found.append(Branch(worker, None, None))
    return found


def try_merging(
    repository: Repository,
    plan: Plan,
    tip: str,
    branches: Sequence[Branch],
    left_out: Mapping[str, str],
    known: KnownMerges | None = None,
) -> TrialMerge:
    """Merge into `tip` each branch that is finished, builds on nothing that was left out, and merges cleanly."""
    graph, commits = plan.graph, (branch.commit for branch in branches if branch.commit)
    blocked, out, conflicts = _blocked_by(graph, left_out), {}, {}
    chain = Chain(repository, plan.common_files, tip, commits, {} if known is None else known)
    for branch in branches:
        name = branch.worker.id
        if branch.commit is None:
            out[name] = "its worker is not done"
        elif name in blocked:
            out[name] = f"it builds on {blocked[name]}, which was left out"
        else:
            try:
                chain.merge(branch.commit, name, [], branch.worker.label_trailer)
            except Conflict as conflict:
                conflicts[name] = conflict
                out[name] = why_left_out(conflict)
                blocked = dict.fromkeys(descendants(graph, [name]), name) | blocked
    return TrialMerge(chain.tip.commit, out, conflicts, chain.tip.stale)


def _blocked_by(graph: Graph, left_out: Mapping[str, str]) -> dict[str, str]:
    """Map each worker that builds on any that were left out to the first of those."""
    rank, blocked = {name: n for n, name in enumerate(left_out)}, dict[str, str]()
    for name, dependencies in graph.items():
        if causes := [each for id in dependencies for each in (id, blocked.get(id)) if each in rank]:
            blocked[name] = min(causes, key=rank.__getitem__)
    return blocked


def why_left_out(conflict: Conflict) -> str:
    return f"it conflicts with the work merged before it, in {some(conflict.paths)}{conflict.merge.cause}"
