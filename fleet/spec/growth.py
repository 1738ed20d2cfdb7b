"""How a plan grows: the items of a list get ids and an order, and become workers beside the plan's own."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace

from fleet.spec import conditions, graph, names, reader
from fleet.spec.answers import require_fields
from fleet.spec.checklist import without_ticks
from fleet.spec.common_files import exclusive
from fleet.spec.crew import with_crew
from fleet.spec.diagnostics import BadValue, quoted
from fleet.spec.item_paths import output_for, targets_for
from fleet.spec.items import (
    Item,
    ListedItem,
    after_of,
    fill,
    filled_length,
    id_of,
    label_of,
    placeholders_in,
    text_of,
    values_of,
)
from fleet.spec.overlap import overlaps
from fleet.spec.plan import ANY_ITEM, CommonFile, Listing, Plan, Worker, own_branch

Lists = Mapping[str, Sequence[ListedItem]]  # by the id of each list

_LONGEST_SLUG = 32  # of an item without an `id`, which leaves room in a name for its crew's


def grown(plan: Plan, lists: Lists) -> Plan:
    """Return the plan with a worker for each listed item. Whoever depends on a list then depends on its items too.

    `plan` is the one that was loaded. An item that no longer fits it is left out, until it is listed again.
    """
    if not (lists := {id: items for id, items in lists.items() if id in plan.workers and plan.workers[id].listing}):
        return plan
    taken = {id.lower() for id in (*plan.workers, *(each.id for items in lists.values() for each in items))}
    workers: dict[str, Worker] = {}
    members: dict[str, list[str]] = defaultdict(list)

    def widened(ids: tuple[str, ...], but: str | None) -> tuple[str, ...]:
        return tuple(each for id in ids for each in (*(members.get(id, ()) if id != but else ()), id))

    for worker in plan.workers.values():
        if not members.keys().isdisjoint(worker.depends_on):
            but = None if worker.is_node else worker.parent
            worker = replace(worker, depends_on=widened(worker.depends_on, but), sources=widened(worker.sources, but))
        for listed in (each for each in lists.get(worker.id, ()) if each.id not in plan.workers):
            with contextlib.suppress(BadValue):
                member = _member(plan, worker, listed._replace(after=[id for id in listed.after if id in workers]))
                patterns, values = [plan.workers[id] for id in worker.crew], values_of(listed.item, plan.inputs)
                workers |= {each.id: each for each in with_crew(member, patterns, values, plan.name, taken)}
                members[worker.id].append(member.id)
        if worker.id in members:
            worker = replace(worker, depends_on=(*worker.depends_on, *members[worker.id]))
        workers[worker.id] = worker
    return replace(plan, workers=workers)


def arranged(
    plan: Plan,
    lists: Lists,
    id: str,
    answers: Sequence[Sequence[Item]],
    finished: Container[str] = (),
    stale: Container[str] = (),
) -> list[ListedItem]:
    """Return the items of the list `id` as they will run. Raises BadValue for one that cannot.

    `answers` holds the items of each source. An item that `lists` has already keeps its id, and if it is among the
    `finished` its place too, so that no change to the rest of the list makes it run again. The `stale` lists are yet to
    be listed again, so their items stand in nobody's way.
    """
    template, earlier = plan.workers[id], lists.get(id, ())
    assert template.listing
    others = {name: items for name, items in lists.items() if name != id}
    named = _named(template, answers, earlier, {name.lower() for name in grown(plan, others).workers})
    last_finished = max((n for n, each in enumerate(earlier) if each.id in finished), default=-1)
    places = [each.id for each in earlier[: last_finished + 1]]
    if template.listing.in_order:  # all that built on an item which is gone runs again, so the list's order holds
        places = list(itertools.takewhile(lambda id: id in named or id not in finished, places))
    kept = [id for id in places if id in named]
    order, _ = graph.sort({name: named[name].after for name in (*kept, *named)})
    listed = _ordered(plan, template, [named[name] for name in order])
    if template.target_files:
        _require_apart(grown(plan, {name: others[name] for name in others if name not in stale} | {id: listed}), listed)
    return listed


def checklist_items(listing: Listing, earlier: Sequence[ListedItem]) -> list[Item]:
    """Return a checklist's unticked entries. One that differs from an `earlier` item only by a tick is that item."""
    known = {without_ticks(text_of(each.item)): each.item for each in earlier}
    unticked = (entry for n, entry in enumerate(listing.entries) if n not in listing.ticked)
    return [known.get(without_ticks(entry), entry) for entry in unticked]


def ticked_repeats(listing: Listing) -> list[str]:
    """Return a checklist's ticked entries that say the same as one that is to be done."""
    entries = [without_ticks(entry) for entry in listing.entries]
    unticked = {entry for n, entry in enumerate(entries) if n not in listing.ticked}
    return [entries[n] for n in sorted(listing.ticked) if entries[n] in unticked]


def clashes(workers: Mapping[str, Worker], common: Sequence[CommonFile]) -> Iterator[tuple[str, str, str]]:
    """Yield each two workers that may change the same path, with no dependency or condition to keep them apart."""
    nodes = {id: worker for id, worker in workers.items() if worker.is_node}
    needed = conditions.needed_when(nodes)
    targets = {
        id: exclusive(common, (each for each in worker.target_files if not (worker.listing and placeholders_in(each))))
        for id, worker in nodes.items()
    }
    for first, second, path in overlaps({id: worker.depends_on for id, worker in nodes.items()}, targets):
        if not conditions.exclude_each_other(needed[first], needed[second]):
            yield first, second, path


def _require_apart(plan: Plan, listed: Sequence[ListedItem]) -> None:
    ours = {each.id: each.item for each in listed}
    for first, second, path in clashes(plan.workers, plan.common_files):
        if ours.keys() & {first, second}:
            item, other = (ours[first], second) if first in ours else (ours[second], first)
            message = f"the item {quoted(label_of(item))} may change {quoted(path)}, and so may the worker {other}"
            raise BadValue(message, "leave that path out")


def _member(plan: Plan, template: Worker, listed: ListedItem) -> Worker:
    """Make an item's worker. Only its prompt and its paths come from the item. Raises BadValue."""
    assert template.listing
    require_fields(listed.item, template.listing.fields)
    own, values = values_of(listed.item), values_of(listed.item, plan.inputs)
    try:
        if filled_length(template.prompt, values) > reader.MAX_PROMPT:
            raise BadValue("it takes the prompt over 2 MB", "shorten it")
        targets = targets_for(template.target_files, own, template.listing.within, plan.workspace, plan.common_files)
        outputs = dict.fromkeys(output_for(name, own) for name in template.outputs)
    except BadValue as bad:
        raise BadValue(f"in the item {quoted(label_of(listed.item))}, {bad.message}", bad.fix) from None
    return replace(
        template,
        id=listed.id,
        role="worker",
        listing=None,
        parent=template.id,
        item=listed.item,
        task=fill(template.task, values),
        prompt=fill(template.prompt, values),
        outputs=tuple(outputs),
        target_files=tuple(targets),
        branch=template.branch and own_branch(plan.name, listed.id),
        depends_on=(*template.depends_on, *listed.after),
        siblings=tuple(listed.after),
    )


def _named(
    template: Worker, answers: Sequence[Sequence[Item]], earlier: Sequence[ListedItem], taken: set[str]
) -> dict[str, ListedItem]:
    """Give each item an id. Sources that list the same item share its worker; an `after` stays within its answer."""
    keys = [_keys([text_of(item) for item in answer]) for answer in answers]
    wanted = {
        key: item for own, answer in zip(keys, answers, strict=True) for key, item in zip(own, answer, strict=True)
    }
    known = zip(_keys([text_of(each.item) for each in earlier]), earlier, strict=True)
    ids = {key: each.id for key, each in known if key in wanted and each.id.lower() not in taken}
    suffixes = ["", *(id.rpartition(ANY_ITEM)[2] for id in template.crew)]  # or an item could take a candidate's id
    taken = taken | {f"{id}{suffix}".lower() for id in ids.values() for suffix in suffixes}
    for key, item in wanted.items():
        if key not in ids:
            ids[key] = names.unused(f"{template.id}-{_slug(item)}", f"{template.id}/{key}", taken)
            taken |= {f"{ids[key]}{suffix}".lower() for suffix in suffixes}
    named: dict[str, ListedItem] = {}
    for own in keys:
        by_id = {id_of(wanted[key]): ids[key] for key in own}
        for key in own:
            after = [by_id[name] for name in after_of(wanted[key]) if name in by_id]
            named.setdefault(ids[key], ListedItem(ids[key], wanted[key], after))
    return named


def _keys(texts: Sequence[str]) -> list[str]:
    """Tell equal texts apart by a count, since a checklist may say "Run the tests" twice."""
    counts: dict[str, Iterator[int]] = defaultdict(itertools.count)
    return [f"{next(counts[text])}/{text}" for text in texts]


def _slug(item: Item) -> str:
    slug = names.slug(label_of(item).partition("\n")[0])
    if id_of(item) or len(slug) <= _LONGEST_SLUG:
        return slug
    # A path is known by its end, and a sentence by its start.
    if " " not in label_of(item):
        return slug[-_LONGEST_SLUG - 1 :].partition("-")[2]
    return slug[: _LONGEST_SLUG + 1].rpartition("-")[0]


def _ordered(plan: Plan, template: Worker, items: list[ListedItem]) -> list[ListedItem]:
    """Make each item wait for the one before if the list is in order, and else for those whose files it shares."""
    assert template.listing
    targets = {each.id: exclusive(plan.common_files, _member(plan, template, each).target_files) for each in items}
    after = {each.id: dict.fromkeys(each.after) for each in items}
    all_overlap = bool(
        exclusive(plan.common_files, (each for each in template.target_files if not placeholders_in(each)))
    )
    if template.listing.in_order or all_overlap:
        for before, each in itertools.pairwise(items):
            after[each.id][before.id] = None
    else:
        position = {id: n for n, id in enumerate(after)}
        shared: dict[str, list[str]] = defaultdict(list)
        for first, second, _ in overlaps({each.id: each.after for each in items}, targets):
            shared[second].append(first)
        above: dict[str, set[str]] = {}
        for id, own in after.items():
            above[id] = set(own).union(*(above[other] for other in own))
            for other in sorted(shared[id], key=position.__getitem__, reverse=True):
                if other not in above[id]:
                    own[other] = None
                    above[id] |= {other, *above[other]}
    return [each._replace(after=list(after[each.id])) for each in items]
