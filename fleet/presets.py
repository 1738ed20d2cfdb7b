"""The four types of fleet, each as a task. Nothing below this module asks which type of fleet it is in."""

from functools import partial

from fleet.engine.halt import Stop
from fleet.engine.scope import Task
from fleet.spec.plan import Plan
from fleet.tasks.make import make


def task_for(plan: Plan) -> Task:
    """Return the task that runs a plan. Only the code of that task is imported."""
    limits, branch = plan.stop_when, plan.result_branch
    if plan.problem and limits:
        from fleet.tasks.search import search

        return partial(search, problem=plan.problem, limits=limits, branch=branch, lanes=plan.max_concurrent)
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


def _reviewed(plan: Plan, landing: Task) -> Task:
    from fleet.tasks.final_review import final_review

    return partial(final_review, task=landing, crew=plan.final_review) if plan.final_review else landing
