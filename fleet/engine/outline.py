"""As much of the plan as the journal keeps, so that `status` needs neither fleet.json nor its libraries."""

from typing import TYPE_CHECKING, Any

from fleet.base.digest import digest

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


def criteria(plan: "Plan") -> str:
    """A digest of the keys that decide which work is wanted, and whether it passes."""
    problem, access = plan.problem, plan.access
    measure = problem and (problem.check_command, problem.eval_command, problem.metric_regex, problem.metric_direction)
    checks = [
        (each.id, each.check, each.outputs, each.output_schema, each.target_files, each.check and each.access.env)
        for each in plan.workers.values()
    ]
    return digest(plan.gate, plan.setup, plan.setup_inputs, plan.copy, access.env, access.pass_env, measure, checks)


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
