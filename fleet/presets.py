"""The four types of fleet, each as a task. Nothing below this module asks which type of fleet it is in."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from fleet.agents.types import TYPES
from fleet.engine.halt import Stop
from fleet.engine.scope import Task
from fleet.spec import names
from fleet.spec.plan import Plan
from fleet.tasks.make import make

if TYPE_CHECKING:
    from fleet.tasks.ship import ShipRequest


def task_for(plan: Plan) -> Task:
    """Return the task that runs a plan. Only the code of that task is imported."""
    limits, branch = plan.stop_when, plan.result_branch
    if plan.problem and limits:
        from fleet.tasks.search import search

        return partial(search, problem=plan.problem, limits=limits, branch=branch, at_once=plan.max_concurrent)
    if plan.reviewers and limits:
        from fleet.tasks.review_loop import review_loop

        builders = [worker for worker in plan.workers.values() if worker.id not in plan.reviewers]
        reviewers = [plan.workers[id] for id in plan.reviewers]
        return partial(review_loop, builders=builders, reviewers=reviewers, limits=limits, branch=branch)
    if plan.type == "worktree":
        from fleet.tasks.land import land

        return _reviewed(plan, partial(land, task=make))
    return make


def merge_task_for(plan: Plan, before: Stop, *, resolve: bool) -> Task:
    """Return the task of `fleet merge --apply`, after a run that ended as `before` says."""
    from fleet.tasks.land import land_again

    return _reviewed(plan, partial(land_again, before=before, resolve=resolve))


def try_task_for(plan: Plan, before: Stop) -> Task:
    """Return the task of `fleet try`, for a search that is not running, and that ended as `before` says."""
    from fleet.tasks.search import only_try

    assert plan.problem and plan.stop_when
    return partial(only_try, problem=plan.problem, limits=plan.stop_when, branch=plan.result_branch, before=before)


def ship_plan_for(plan: Plan) -> Plan:
    """Return the plan as a ship runs it. A loop loses its time limit, and gains a resolver like its first builder."""
    if not plan.stop_when:
        return plan
    builders = [each for each in plan.workers.values() if TYPES[each.type].writes_workspace and not each.hide_repo]
    id = names.unused("resolve", plan.name, {each.lower() for each in plan.workers})
    label = next((each.untrusted for each in builders if each.untrusted), None)
    task_keys: dict[str, Any] = {"task": "", "check": None, "output_schema": None, "item": None, "parent": None}
    task_keys |= {"depends_on": (), "outputs": (), "target_files": (), "branch": None, "repeats": False}
    resolver = replace(builders[0], id=id, untrusted=label, **task_keys) if builders else None
    return replace(plan, stop_when=replace(plan.stop_when, max_seconds=None), resolver=resolver)


def ship_task_for(plan: Plan, request: "ShipRequest") -> Task:
    """Return the task of `fleet ship`."""
    from fleet.tasks.ship import combine

    return partial(combine, request=request, problem=plan.problem)


def _reviewed(plan: Plan, landing: Task) -> Task:
    from fleet.tasks.final_review import final_review

    return partial(final_review, task=landing, crew=plan.final_review) if plan.final_review else landing
