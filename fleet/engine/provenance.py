"""Untrusted labels that come with commits, which no rewording of the plan takes away."""

from dataclasses import replace
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.engine.state import State
from fleet.spec.plan import Plan, Worker
from fleet.spec.trust import has_shell
from fleet.workspace.refs import Refs
from fleet.workspace.repository import Repository


def with_inherited_labels(plan: Plan, state: State) -> Plan:
    """Label every worker that would start from a labelled commit: a loop's earlier rounds, or a `base` that
    another fleet made. A commit that the user has merged into their own HEAD is theirs, and labels nothing."""
    commit = _labelled_commit(plan, state)
    if not commit:
        return plan

    def labelled(worker: Worker) -> Worker:
        if worker.untrusted or (worker.hide_repo and not worker.depends_on):
            return worker
        worker = replace(worker, untrusted=f"builds on the untrusted commit {commit[:12]}")
        if plan.untrusted_input == "refuse" and has_shell(worker):
            raise FleetError(
                f'untrusted_input is "refuse", but {worker.id} has a shell and {worker.untrusted}. '
                "Read that work and merge it yourself, or start afresh with `fleet reset`."
            )
        return worker

    workers = {name: labelled(worker) for name, worker in plan.workers.items()}
    return replace(plan, workers=workers, resolver=plan.resolver and labelled(plan.resolver))


def _labelled_commit(plan: Plan, state: State) -> str | None:
    git_dir = state.launch.get("git_dir")
    if not (plan.in_worktrees or plan.stop_when) or not (plan.repository or git_dir):
        return None
    repository = Repository(plan.workspace, git_dir and Path(git_dir))
    refs = Refs(repository, plan.name, plan.root)
    latest_round = refs.tip(plan.result_branch) if plan.stop_when else None
    start, head = latest_round or refs.base() or repository.resolve(plan.base or "HEAD"), repository.resolve("HEAD")
    entries = repository.log([start], [head] if head else []) if start and start != head else []
    return next((entry.commit for entry in entries if "Fleet-Untrusted" in entry.trailers), None)
