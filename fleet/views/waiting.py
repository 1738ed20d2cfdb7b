"""What a fleet needs from a person: an approval, an answer or a pick. What to read first, and the command to give."""

import os
from collections.abc import Iterator
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.engine.events import Reviewed
from fleet.engine.state import State
from fleet.views.places import place, repository_of
from fleet.views.status import Status, WorkerRow, awaited_approval
from fleet.views.tree import TreeNode, reviews_by_reviewer, tree_of, walk

_MOST = 5  # of each kind of need


def waiting_for_you(status: Status, state: State, *, verbose: bool = False) -> Iterator[str]:
    """Yield what each approval would cover, and the candidates of each open choice. Only then is the plan loaded."""
    layout = Layout(Path(status.fleet_root))
    if ids := _to_approve(status, state):
        from fleet.views.approval import given, plan_with_items

        try:
            plan = plan_with_items(layout, state)
            for id in ids if verbose else ids[:_MOST]:
                yield from ("", *given(layout, state, plan, id, whole=verbose))
        except FleetError:
            yield from ("", "What waits for approval cannot be shown: `fleet validate` says why.")
    nodes = [each for each in walk(tree_of(status, state)) if each.row.id in state.choices] if state.choices else []
    if nodes := nodes if verbose else _to_pick(nodes, state)[:_MOST]:
        from fleet.views.candidates import comparison_of, describe

        for node in nodes:
            yield from ("", *describe(comparison_of(node, layout, state, repository_of(layout, state))))


def commands_for_you(status: Status, state: State, tree: list[TreeNode]) -> Iterator[str]:
    """Yield where to read each objection, and the commands with which a waiting or paused fleet goes on."""
    layout = Layout(Path(status.fleet_root))
    root, nodes = place(layout.root), list(walk(tree))
    objections, approvals, picks = _objections(status, state, nodes), _to_approve(status, state), _to_pick(nodes, state)
    for id in approvals[:_MOST]:
        yield f"Read what {id} would be given, then: fleet approve {root} {id}"
    for review in objections[:_MOST]:
        yield f"Read the review by {review.reviewer} ({review.outcome}): fleet view {root} {review.reviewer}"
    for node in picks[:_MOST]:
        reasons = ", and the judge's reasons" if state.choices[node.row.id].judge_key else ""
        yield f"Read the candidates of {node.row.id}{reasons}: fleet view {root} {node.row.id}"
        for row in _survivors(node):
            agent = " ".join(filter(None, (row.provider, row.model)))
            yield f"Choose {row.letter} ({agent}): fleet pick {root} {row.id}"
    if rest := sum(len(each[_MOST:]) for each in (objections, picks, approvals)):
        yield f"There are {rest} more like these, which `fleet status --verbose` shows."
    asks_a_question = any(each.needs_person and not each.asks for each in state.workers.values()) or any(
        each.outcome != "iterate" and not state.has_note_since(each.work) for each in objections
    )
    if asks_a_question and status.status in ("paused", "running"):
        yield f"{'Or answer' if picks else 'Answer'}, and go on: fleet resume {root} --note TEXT"
    elif status.status == "paused" and (os.path.lexists(layout.paused) or not approvals):
        yield f"Go on with: fleet resume {root} [--note TEXT]"


def _to_approve(status: Status, state: State) -> list[str]:
    """Return the ids to approve. That of a `for_each` stands for its items."""
    asking = (row for row in status.workers if awaited_approval(state, row.id))
    return list(dict.fromkeys(row.parent if row.parent and row.role == "worker" else row.id for row in asking))


def _to_pick(nodes: list[TreeNode], state: State) -> list[TreeNode]:
    """Return the workers that a pick would help: the judge chose none or did not finish, or the winner has failed."""
    stuck = (each for each in nodes if each.tone in ("WAITING", "FAILED", "KILLED") and each.row.id in state.choices)
    open_ = (each for each in stuck if not each.row.winner or each.tone == "FAILED")
    return [each for each in open_ if _survivors(each) and not awaited_approval(state, each.row.id)]


def _survivors(node: TreeNode) -> list[WorkerRow]:
    rows = (each.row for each in node.children if each.row.letter and each.row.id != node.row.winner)
    return sorted((row for row in rows if row.status == "DONE"), key=lambda row: str(row.letter))


def _objections(status: Status, state: State, nodes: list[TreeNode]) -> list[Reviewed]:
    """Return the reviews that stand in the way: of a worker that waits or has failed, or of the merged result."""
    stuck: set[str | None] = {each.row.id for each in nodes if each.tone in ("WAITING", "FAILED")}
    if status.status == "paused" or status.stop_reason == "review_failed":
        stuck.add(None)  # the final reviewers have no parent
    reviews = reviews_by_reviewer(state)
    reviewers = (row.id for row in status.workers if row.role == "reviewer" and row.parent in stuck)
    return [review for id in reviewers for review in reviews.get(id, [])[-1:] if review.outcome != "lgtm"]
