"""The four types of fleet, each as a task. Nothing below this module asks which type of fleet it is in."""

from functools import partial

from fleet.engine.scope import Task
from fleet.spec.plan import Plan
from fleet.tasks.make import make


def task_for(plan: Plan) -> Task:
    """Return the task that runs a plan. Only the code of that task is imported."""
    limits, branch = plan.stop_when, plan.result_branch
    if plan.problem and limits:
        from fleet.tasks.search import search

        return partial(search, problem=plan.problem, limits=limits, branch=branch, lanes=plan.max_concurrent)
    if plan.reviewer and limits:
        from fleet.tasks.review_loop import review_loop

        builders, reviewer = [w for w in plan.workers.values() if w.id != plan.reviewer], plan.workers[plan.reviewer]
        return partial(review_loop, builders=builders, reviewer=reviewer, limits=limits, branch=branch)
    if plan.type == "worktree":
        from fleet.tasks.land import land

        return partial(land, task=make)
    return make
