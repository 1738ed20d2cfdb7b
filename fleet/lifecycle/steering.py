"""Which workers `relaunch-worker`, `pick` and `tell` reach. A `plan` here is grown, unless it is named `loaded`."""

from collections.abc import Iterable

from fleet.base.errors import FleetError
from fleet.base.text import some
from fleet.engine.state import State
from fleet.spec.graph import descendants
from fleet.spec.plan import Plan, Worker
from fleet.tasks.fingerprints import Fingerprints, expected_plan


def to_relaunch(plan: Plan, id: str) -> list[str]:
    """Return a worker or the items of a `for_each`, with their dependents. An item outlasts a new run of its source."""
    named = {each.id for each in plan.rows if each.id == id or (each.is_node and each.parent == id)}
    if id in plan.workers and not plan.workers[id].is_node:  # the rest follows only if it changes the result
        return list(named)
    graph = {
        each.id: [name for name in each.depends_on if each.listing or name not in each.sources] for each in plan.nodes
    }
    reached = named | descendants(graph, named)
    return [name for name in graph if name in reached]


def with_crews(plan: Plan, ids: Iterable[str]) -> frozenset[str]:
    return frozenset(name for id in ids for name in (id, *plan.workers[id].crew))


def require_survivor(loaded: Plan, state: State, id: str) -> Worker:
    """Return the worker of which this is a candidate. Raises FleetError unless its work can be picked."""
    plan = expected_plan(loaded, state)
    worker = next((each for each in plan.nodes if id in each.candidates), None)
    if not worker:
        known = [name for each in plan.nodes if not each.listing for name in each.candidates]
        raise FleetError(
            f"{id} is not a candidate. {f'These are: {some(known, 20)}' if known else 'This fleet has none.'}"
        )
    choice, record = state.choices.get(worker.id), state.worker(id)
    if not choice or any(state.worker(name).status == "RUNNING" for name in worker.candidates if name != choice.winner):
        raise FleetError(f"The candidates of {worker.id} have not all ended. Wait, or `fleet kill` the rest.")
    is_ready = all(state.worker(name).is_settled for name in worker.depends_on)
    if not is_ready or choice.basis != Fingerprints(plan, state).of_choice(plan, worker):
        raise FleetError(f"The work of the candidates of {worker.id} is out of date. `fleet run` does it again.")
    survivors = [each.id for each in choice.entrants if each.letter and state.worker(each.id).status == "DONE"]
    if id not in survivors and (id != choice.winner or record.status == "FAILED"):
        others = f"These can be picked: {some(survivors, 26)}" if survivors else "`fleet run` tries again."
        raise FleetError(f"{id} is {record.status}{f' ({record.reason})' if record.reason else ''}. {others}")
    return worker


def require_listener(plan: Plan, state: State, id: str) -> Worker:
    """Return the worker that a message to this id is for. Raises FleetError if it cannot take one."""
    if items := [each.id for each in plan.nodes if each.parent == id]:
        raise FleetError(f"{id} is a for_each. Tell one of its items: {some(items, 10)}")
    if id not in plan.workers:
        raise FleetError(f"{id} takes no message: it is not, or is no longer, a worker of the plan.")
    worker = plan.workers[id]
    if worker.listing:
        instead = f"tell {some(worker.sources, 3)}, which lists them" if worker.sources else "edit its checklist"
        raise FleetError(f"{id} is a for_each, and has no items now. To change that, {instead}.")
    choice = state.choices.get(worker.works_for)
    if worker.role == "candidate" and choice and choice.winner not in (None, id):
        raise FleetError(
            f"{id} did not win. Tell {worker.parent}, which reaches its winner, or `fleet pick` {id} first."
        )
    if plan.problem and state.came_to_its_end and state.has_ended:
        raise FleetError("This search has ended. Raise its limits, and go on with `fleet resume --note TEXT`.")
    return worker


def undone_by_a_change(plan: Plan, worker: Worker) -> frozenset[str]:
    """Return the workers whose running jobs are of no more use, once this worker's result is to change."""
    if worker.role == "judge" or plan.is_reviewer(worker) or plan.problem:
        return frozenset([worker.id])
    final = (*plan.final_review.reviewers, plan.final_review.fixer) if plan.final_review else plan.reviewers
    owner = plan.workers[worker.works_for]
    after = descendants(plan.graph, [owner.id]) if owner.is_node else ()
    return with_crews(plan, [worker.id, *after, *final]) | {*owner.reviewers, *filter(None, [owner.judge])}
