"""As much of the plan as the journal keeps, so that `status` needs neither fleet.json nor its libraries."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fleet.spec.plan import Plan, Worker


def outline(plan: "Plan") -> dict[str, Any]:
    return {
        "name": plan.name,
        "type": plan.type,
        "in_worktrees": plan.in_worktrees,
        "gated": bool(plan.gate),
        "budget": plan.max_budget_fleet,
        "direction": plan.problem.metric_direction if plan.problem else None,
        "workers": [_worker(worker) for worker in plan.workers.values()],
        "resolver": _worker(plan.resolver) if plan.resolver else None,
    }


def _worker(worker: "Worker") -> dict[str, Any]:
    return {
        "id": worker.id,
        "type": worker.type,
        "provider": worker.provider,
        "model": worker.model,
        "branch": worker.branch,
        "untrusted": worker.untrusted,
        "depends_on": worker.depends_on,
    }
