"""As much of the plan as the journal keeps, so that `status` needs neither fleet.json nor its libraries."""

from fleet.base.digest import digest
from fleet.engine.events import Launched, WorkerOutline
from fleet.engine.images import surroundings
from fleet.spec.plan import Plan


def outline(plan: Plan) -> Launched:
    """Return the plan's part of a launch's record."""
    return Launched(
        name=plan.name,
        type=plan.type,
        in_worktrees=plan.in_worktrees,
        gated=bool(plan.gate),
        budget=plan.max_budget_fleet,
        direction=plan.problem.metric_direction if plan.problem else None,
        metric=plan.problem.metric if plan.problem else None,
        keeps_artifacts=bool(plan.problem and plan.problem.keep_artifacts),
        workers=[WorkerOutline.of(worker) for worker in plan.rows],
        resolver=WorkerOutline.of(plan.resolver) if plan.resolver else None,
    )


def criteria(plan: Plan) -> str:
    """Return a digest of the keys that decide which work is wanted, and whether it passes."""
    problem, access = plan.problem, plan.access
    measure: object = problem and (
        problem.check_command,
        problem.eval_command,
        problem.metric_regex,
        problem.metric_direction,
    )
    if problem and (problem.metric or problem.constraints):  # without them, the digest is as released
        measure = (measure, problem.metric, problem.constraints)
    checks: list[object] = [
        (each.id, each.check, each.outputs, each.output_schema, each.target_files, each.check and each.access.env)
        for each in plan.workers.values()
    ]
    reviews: list[object] = [(each.id, each.prompt) for each in plan.workers.values() if each.role == "reviewer"]
    checked = (each.access for each in plan.workers.values() if each.check)
    rules = [
        *checks,
        *reviews,
        *plan.common_files,
        *(part for each in (access, *checked) for part in surroundings(plan, each)),
    ]
    return digest(plan.gate, plan.setup, plan.setup_inputs, plan.copy, access.env, access.pass_env, measure, rules)
