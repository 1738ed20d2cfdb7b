"""Workers' branches, and what merging them would give. Runs nothing, and moves no ref."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fleet.base.text import some
from fleet.engine.state import State
from fleet.repo.merges import Conflict, Stale, Tip, merge_into
from fleet.repo.repository import Repository
from fleet.spec.graph import descendants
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
    repository: Repository, plan: Plan, tip: str, branches: Iterable[Branch], left_out: Mapping[str, str]
) -> TrialMerge:
    """Merge into `tip` each branch that is finished, builds on nothing that was left out, and merges cleanly."""
    graph = plan.graph
    blocked = {name: out for out in reversed(list(left_out)) for name in descendants(graph, [out])}
    merged, out, conflicts = Tip(tip), {}, {}
    for branch in branches:
        name = branch.worker.id
        if branch.commit is None:
            out[name] = "its worker is not done"
        elif name in blocked:
            out[name] = f"it builds on {blocked[name]}, which was left out"
        else:
            try:
                trailers = branch.worker.label_trailer
                merged = merge_into(repository, plan.common_files, merged, branch.commit, name, [], trailers)
            except Conflict as conflict:
                conflicts[name] = conflict
                out[name] = why_left_out(conflict)
                blocked = dict.fromkeys(descendants(graph, [name]), name) | blocked
    return TrialMerge(merged.commit, out, conflicts, merged.stale)


def why_left_out(conflict: Conflict) -> str:
    return f"it conflicts with the work merged before it, in {some(conflict.paths)}{conflict.merge.cause}"
