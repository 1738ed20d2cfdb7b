"""A status as a tree: items below their list, and candidates, judges and reviewers below their worker."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from fleet.base.text import count, dollars
from fleet.engine.events import Reviewed
from fleet.engine.state import State
from fleet.views.lanes import lanes_of
from fleet.views.status import Status, WorkerRow

URGENCY = ("WAITING", "FAILED", "RUNNING", "KILLED", "PENDING", "SKIPPED", "DONE", "NOT_NEEDED")
LONG_LIST = 20  # items: views show no more than these one by one
_KEPT_OF_A_LONG_LIST = 10


class TreeNode(NamedTuple):
    row: WorkerRow
    depth: int
    name: str  # its id; for a candidate, with its letter and its provider
    note: str  # what there is to say of it now
    is_excused: bool  # the fleet does without it: it is optional, or another candidate does the work
    urgency: int  # an index into URGENCY: its own, or that of the most urgent node below it
    children: list["TreeNode"]

    @property
    def tone(self) -> str:
        """The status whose colour it has. A failure that does no harm is not red."""
        return "SKIPPED" if self.is_excused and self.row.status in ("FAILED", "KILLED") else self.row.status

    @property
    def has_begun(self) -> bool:
        return bool(self.row.attempts) or self.row.status == "WAITING" or any(each.has_begun for each in self.children)

    @property
    def is_long_list(self) -> bool:
        return self.row.role == "list" and len(self.children) > LONG_LIST


def tree_of(status: Status, state: State) -> list[TreeNode]:
    """Return the top of the tree. A written list or a glob has no row in the status, so it gets one here."""
    ids, below = {row.id for row in status.workers}, defaultdict[str | None, list[WorkerRow]](list)
    for row in status.workers:
        if row.parent and row.parent not in ids and row.parent not in below:
            below[None].append(_list_row(row.parent, [each for each in status.workers if each.parent == row.parent]))
        below[row.parent].append(row)
    verdicts = reviews_by_reviewer(state)
    tallies = {lane.worker: lane.tally for lane in lanes_of(status, state) if lane.outcomes}

    def node(row: WorkerRow, depth: int, owner: WorkerRow | None, is_excused: bool) -> TreeNode:
        rank = "SKIPPED" if row.forgiven else row.status
        if row.role == "candidate" and owner and owner.winner != row.id:
            is_excused |= owner.id in state.choices or owner.status not in ("FAILED", "KILLED")
        if is_excused and rank in ("FAILED", "KILLED"):
            rank = "DONE"
        is_excused |= row.forgiven
        children = [node(each, depth + 1, row, is_excused) for each in below.get(row.id, ())]
        urgency = min([URGENCY.index(rank), *(each.urgency for each in children if each.has_begun)])
        facts = tallies.get(row.id), *_facts(row, owner, children, verdicts.get(row.id, []), state)
        return TreeNode(row, depth, name_of(row), " · ".join(filter(None, facts)), is_excused, urgency, children)

    return [node(row, 0, None, False) for row in below[None]]


def walk(nodes: Iterable[TreeNode]) -> Iterator[TreeNode]:
    """Yield these nodes, each followed by all that is below it."""
    for node in nodes:
        yield node
        yield from walk(node.children)


def by_urgency(nodes: Iterable[TreeNode]) -> list[TreeNode]:
    """Return the tree with those that need a look first, at each level. A worker's crew keep their order."""
    ordered = sorted(nodes, key=lambda node: node.urgency)
    return [node._replace(children=by_urgency(node.children)) if node.row.role == "list" else node for node in ordered]


def folded(nodes: Iterable[TreeNode]) -> Iterator[TreeNode]:
    """Walk the tree, less the crews of items that have not begun, and all of a long list but its most urgent items."""
    for node in nodes:
        yield node
        if node.row.role != "list":
            yield from node.children
            continue
        is_long = node.is_long_list
        for item in by_urgency(node.children)[:_KEPT_OF_A_LONG_LIST] if is_long else node.children:
            yield item
            if any(each.has_begun for each in item.children) and not (is_long and item.row.status == "DONE"):
                yield from item.children


def name_of(row: WorkerRow) -> str:
    if row.role != "candidate":
        return row.id
    return f"{row.letter}: {row.id} ({row.provider})" if row.letter else f"{row.id} ({row.provider})"


def word_for(status: str) -> str:
    """Return a status or an outcome as running text has it."""
    return status.lower().replace("_", " ")


def tally(rows: Iterable[WorkerRow]) -> str:
    """Count workers by status, as in "7 done, 1 failed"."""
    counts = Counter("optional and unfinished" if row.forgiven else word_for(row.status) for row in rows)
    return ", ".join(f"{counts[word]} {word}" for word in sorted(counts, key=lambda word: (word != "done", word)))


def cost_in_all(nodes: Iterable[TreeNode]) -> str:
    """Return what these nodes and all below them have cost, or nothing if that is nothing."""
    costs = [node.row.cost for node in walk(nodes)]
    return "unknown cost" if None in costs else dollars(total) if (total := sum(filter(None, costs))) else ""


def reviews_by_reviewer(state: State) -> dict[str, list[Reviewed]]:
    """Return each reviewer's reviews, the latest last."""
    found = defaultdict(list)
    given = (review for reviews in state.reviews.values() for review in reviews.values())
    for review in sorted(given, key=lambda review: state.steps[review.key].started_at):
        found[review.reviewer].append(review)
    return found


def _list_row(id: str, items: list[WorkerRow]) -> WorkerRow:
    statuses = {"DONE" if each.forgiven else each.status for each in items}
    status = "RUNNING" if "RUNNING" in statuses else min(statuses, key=URGENCY.index)
    return replace(
        items[0], id=id, role="list", parent=None, status=status, provider=None, model=None, reason=None,
        attempts=0, cost=0.0, input_tokens=0, output_tokens=0, started_at=None, branch=None,
        node=None, last_msg=None, revisions=0, winner=None, item=None, forgiven=False,
    )  # fmt: skip


def _facts(
    row: WorkerRow, owner: WorkerRow | None, children: list[TreeNode], reviews: list[Reviewed], state: State
) -> Iterator[str | None]:
    """Yield the parts of a node's note. Fleet's own words come before an agent's."""
    choice = state.choices.get(owner.id) if owner else None
    if row.forgiven:
        yield "optional"
    if row.role == "list" and (items := [each.row for each in children if each.row.id not in state.dropped]):
        yield f"{count(len(items), 'item')}: {tally(items)}"
    elif row.role == "list":
        yield row.reason or "its items are not listed yet"
    elif row.role == "candidate" and owner and owner.winner and row.status == "DONE":
        yield "not chosen" if owner.winner != row.id else "your pick" if choice and choice.by_user else "winner"
    elif row.role == "reviewer" and row.status == "DONE":
        yield ", then ".join(review.outcome for review in reviews[-4:])
    yield next((f"winner {each.name}" for each in children if each.row.id == row.winner), None)
    if row.revisions and row.status != "FAILED":  # a failure's reason counts them
        yield count(row.revisions, "revision")
    if not row.attempts and (cost := cost_in_all(children)):
        yield f"{cost} in all"
    if row.role != "list":
        idle_item = row.item if row.role == "worker" and not row.winner else None
        if not row.reason and (why := state.left_out.get(row.id)):
            yield f"left out: {why}"
        is_checked = row.status == "RUNNING" and (row.id, "check") in ((s.title, s.kind) for s in state.open.values())
        yield "its check is running" if is_checked else row.reason or row.last_msg or idle_item
    elif items and row.reason and not any(each.status == row.status for each in items) and row.status != "DONE":
        yield row.reason
