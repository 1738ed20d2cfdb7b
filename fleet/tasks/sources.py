"""What the answers of finished workers mean for the plan: the items of a list, and whether a `when` holds."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fleet.agents.command import MESSAGE_LIMIT as COMMAND_LIMIT
from fleet.base.files import read_text
from fleet.base.layout import Layout
from fleet.base.text import one_line, some
from fleet.engine.state import State
from fleet.runner.job import MESSAGE_LIMIT
from fleet.spec.answers import ItemList, answer_to, field_of, items_in, subject_of
from fleet.spec.diagnostics import BadValue
from fleet.spec.growth import Lists, arranged, checklist_items
from fleet.spec.items import Item, ListedItem, text_of
from fleet.spec.plan import Listing, Plan, Worker


class ListsSoFar(NamedTuple):
    """What the state says of the plan's lists: a copy, for use in a thread."""

    plan: Plan  # as it was loaded
    lists: Lists
    finished: frozenset[str]  # the items that are done, or were until this launch
    stale: frozenset[str]  # the lists that are yet to be listed again

    @classmethod
    def of(cls, plan: Plan, state: State) -> "ListsSoFar":
        lists = state.items
        ids = (each.id for items in lists.values() for each in items)
        finished = (id for id in ids if state.worker(id).has_been_done)
        stale = (id for id in lists if state.worker(id).status in ("PENDING", "SKIPPED", "NOT_NEEDED"))
        return cls(plan, lists, frozenset(finished), frozenset(stale))

    def arrange(self, id: str, answers: Sequence[Sequence[Item]]) -> list[ListedItem]:
        return arranged(self.plan, self.lists, id, answers, self.finished, self.stale)


def author_of(plan: Plan, state: State, worker: Worker) -> Worker:
    """Return the worker whose attempts are this one's work: itself, or its winning candidate."""
    winner = state.choices[worker.id].winner if worker.id in state.choices else None
    return plan.workers[winner] if winner and winner in worker.candidates else worker


def answer_fault(so_far: ListsSoFar, worker: Worker, message: str) -> str | None:
    """Return why the plan cannot use a worker's final message for its conditions and its lists, if it cannot."""
    try:
        for key in worker.decides:
            field_of(message, key)
        for id in worker.feeds:
            listing = so_far.plan.workers[id].listing
            assert listing
            listed = so_far.arrange(id, [_items(message, listing, worker).items])
            so_far = so_far._replace(lists={**so_far.lists, id: listed}, stale=so_far.stale - {id})
    except BadValue as bad:
        return f"{bad.message}. Fix: {bad.fix}"
    return None


def finished_sources(plan: Plan, state: State, template: Worker) -> dict[str, Worker]:
    """Return the author of each answer that a list takes its items from. `plan` is grown."""
    sources = (plan.workers[id] for id in template.sources if state.worker(id).status == "DONE")
    return {each.id: author_of(plan, state, each) for each in sources if not each.listing}


def current_items(so_far: ListsSoFar, template: Worker, sources: dict[str, Worker]) -> tuple[list[ListedItem], int]:
    """Return a list's items as they are now, and how many more a command listed than `max` allows. Raises BadValue."""
    listing, layout = template.listing, Layout(so_far.plan.root)
    assert listing
    if listing.checklist:
        return so_far.arrange(template.id, [checklist_items(listing, so_far.lists.get(template.id, ()))]), 0
    answers = [_items(_message(layout, id), listing, author) for id, author in sources.items()]
    distinct = list(dict.fromkeys(text_of(item) for answer in answers for item in answer.items))
    if len(distinct) > listing.most and any(author.calls_model for author in sources.values()):
        message = f"{some(list(sources), 3)} list {len(distinct):,} items in all, and its `max` is {listing.most}"
        raise BadValue(message, "raise it, and run the fleet again")
    taken = set(distinct[: listing.most])
    listed = so_far.arrange(template.id, [[item for item in each.items if text_of(item) in taken] for each in answers])
    return listed, len(distinct) - len(taken) + sum(each.untaken for each in answers)


def unmet_condition(layout: Layout, worker: Worker) -> str | None:
    """Return why a worker's `when` does not hold, or None. Its source must be done. Raises BadValue."""
    if not (when := worker.when) or (answer := answer_to(when, _message(layout, when.source))) in when.values:
        return None
    return f"{subject_of(when)} is {_quoted([answer])}, and it is for {_quoted(when.values)}"


def _quoted(answers: Iterable[str]) -> str:
    return " or ".join(f'"{one_line(answer, 60)}"' for answer in answers)


def _message(layout: Layout, id: str) -> str:
    """Return a finished worker's message as its dependents get it, with any correction that the user has made."""
    if (message := read_text(layout.result(id), MESSAGE_LIMIT)) is None:
        raise BadValue(f"{layout.result(id)} cannot be read", f"put it back, or relaunch {id}")
    return message


def _items(message: str, listing: Listing, author: Worker) -> ItemList:
    if author.provider == "command" and len(message) >= COMMAND_LIMIT:  # only its end was kept
        raise BadValue(f"it printed over {COMMAND_LIMIT:,} characters", "print fewer items, as with `| head`")
    return items_in(message, listing, of_command=not author.calls_model)
