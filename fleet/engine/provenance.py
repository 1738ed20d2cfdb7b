"""Untrusted labels that come with finished work and with commits, which no rewording of the plan takes away."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from fleet.engine.state import State
from fleet.spec.diagnostics import Diagnostic, PlanError
from fleet.spec.plan import Plan, Worker
from fleet.spec.trust import has_shell


def with_kept_labels(plan: Plan, state: State) -> Plan:
    """A worker that finished under the label keeps it until a reset. By the journal alone: this runs no git."""
    finished = {name for name, worker in state.workers.items() if worker.status == "DONE"}
    kept = (worker["id"] for worker in state.launch.get("workers", ()) if worker["untrusted"])
    return _with_labels(plan, {name: "has worked on untrusted input" for name in kept if name in finished})


def with_inherited_labels(plan: Plan, state: State) -> Plan:
    """Label every worker that would start from a labelled commit: a loop's earlier rounds, or a `base` that
    another fleet made. A commit that the user has merged into their own HEAD is theirs, and labels nothing."""
    if not (commit := _labelled_commit(plan, state)):
        return plan
    sighted = (worker.id for worker in plan.workers.values() if not worker.hide_repo)
    return _with_labels(plan, dict.fromkeys(sighted, f"builds on the untrusted commit {commit[:12]}"))


def _with_labels(plan: Plan, reasons: Mapping[str, str]) -> Plan:
    """Label these workers and all that reads their work: dependents, the rest of a loop, and the resolver."""
    sources = [name for name in plan.workers if name in reasons and not plan.workers[name].untrusted]
    if not sources:
        return plan
    workers: dict[str, Worker] = {}
    for name, worker in plan.workers.items():
        read = sources if plan.stop_when else [other for other in worker.depends_on if workers[other].untrusted]
        workers[name] = _labelled(plan, worker, reasons.get(name) or _reads(read))
    merged = [worker.id for worker in workers.values() if worker.untrusted and worker.branch]
    return replace(plan, workers=workers, resolver=plan.resolver and _labelled(plan, plan.resolver, _reads(merged)))


def _reads(names: list[str]) -> str | None:
    return f"reads the work of {names[0]}, which is labelled" if names else None


def _labelled(plan: Plan, worker: Worker, reason: str | None) -> Worker:
    if worker.untrusted or not reason:
        return worker
    if plan.untrusted_input == "refuse" and has_shell(worker):
        fault = f'it is "refuse", but {worker.id} has a shell and {reason}'
        fix = "read that work and merge it yourself, or start afresh with `fleet reset`"
        raise PlanError([Diagnostic("config.untrusted_input", fault, fix)])
    return replace(worker, untrusted=reason)


def _labelled_commit(plan: Plan, state: State) -> str | None:
    from fleet.repo.refs import Refs  # most commands that read a plan never get here
    from fleet.repo.repository import Repository

    git_dir = state.launch.get("git_dir")
    if not (plan.in_worktrees or plan.stop_when) or not (plan.repository or git_dir):
        return None
    repository = Repository(plan.workspace, git_dir and Path(git_dir))
    refs = Refs(repository, plan.name, plan.root)
    latest_round = refs.tip(plan.result_branch) if plan.stop_when else None
    start, head = latest_round or refs.base() or repository.resolve(plan.base or "HEAD"), repository.resolve("HEAD")
    if not start or start == head:
        return None
    # Through every parent, since a merge by hand carries no trailer of its own.
    span = (start, *([f"^{head}"] if head else []))
    return repository.git("rev-list", "-1", "--basic-regexp", "--grep=^Fleet-Untrusted: ", *span, "--").text or None
