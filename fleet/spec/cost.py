"""The most that one run of a plan can cost, and the default caps that let its agents run side by side."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from fleet.spec import graph
from fleet.spec.plan import FleetType, Plan, Worker

_ASKED = 2  # a reviewer or a judge is asked once more after an unclear answer


def worst_case_cost(plan: Plan) -> float:
    """Return the dollars that one run costs if every list is full, and every attempt is used and stops at its cap.

    Each model must have a price.
    """
    workers, rounds = plan.workers, plan.stop_when.max_iterations if plan.stop_when else 1
    starts = {worker.id: worker.listing.most if worker.listing else rounds for worker in plan.nodes}
    for id in plan.reviewers:
        starts[id] *= _ASKED
    for turn, lane in enumerate(lanes := plan.problem.lanes if plan.problem else ()):
        starts[lane.worker] = len(range(turn, rounds, len(lanes)))
    if plan.problem and plan.problem.plateau_threshold:
        starts["search"] = rounds // plan.problem.plateau_threshold
    if final := plan.final_review:
        starts |= dict.fromkeys(final.reviewers, _ASKED * (1 + final.revisions)) | {final.fixer: final.revisions}
    total = sum(times * _with_crew(workers[id], workers) for id, times in starts.items())
    return min(total, plan.max_budget_fleet or total)


def _with_crew(worker: Worker, workers: Mapping[str, Worker]) -> float:
    """Return the most that a worker and its crew can spend. Work that starts afresh is judged and reviewed afresh."""
    authors = [workers[id] for id in worker.candidates] or [worker]
    winners = 1 + len(authors) * worker.retries
    judging = _alone(workers[worker.judge]) if worker.judge else 0
    reviewing = (1 + worker.revisions) * sum(_alone(workers[id]) for id in worker.reviewers)
    return sum(map(_alone, authors)) + winners * _ASKED * (judging + reviewing)


def _alone(worker: Worker) -> float:
    return (1 + worker.retries) * (1 + worker.revisions) * worker.max_budget_usd


def widest_paid_level(workers: Mapping[str, Worker]) -> int:
    """Estimate how many agents run at once: the most that are at one depth of the graph."""

    def agents(ids: tuple[str, ...]) -> int:
        return sum(workers[id].calls_model for id in ids)

    nodes = {id: worker for id, worker in workers.items() if worker.is_node}
    levels = Counter(
        {-1: agents(tuple(id for id, each in workers.items() if each.role == "reviewer" and not each.parent))}
    )
    for id, depth in graph.depths({id: worker.depends_on for id, worker in nodes.items()}).items():
        worker, listing = nodes[id], nodes[id].listing
        items = listing.most if listing and not listing.in_order else 1
        levels[depth] += items * max(agents(worker.candidates or (id,)), agents(worker.reviewers))
    return max(1, *levels.values())


def capped(worker: Worker, type: FleetType, fleet_cap: float | None, side_by_side: int) -> Worker:
    """Give an agent with no cap of its own the default, shrunk so that it can run beside the others."""
    if worker.max_budget_usd or not worker.calls_model:
        return worker
    cap = 2.0 if type == "iterative" else 1.0
    return replace(worker, max_budget_usd=min(cap, fleet_cap / side_by_side) if fleet_cap else cap)
