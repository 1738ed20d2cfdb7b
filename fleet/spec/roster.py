"""Which workers a plan has: `for_each` expanded, the reviewers chosen, dependencies resolved and sorted."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fleet.spec import graph, names
from fleet.spec.answers import in_dependency_order
from fleet.spec.checklist import read_checklist
from fleet.spec.context import Context
from fleet.spec.diagnostics import BadValue, Diagnostics, closest, quoted
from fleet.spec.glob_items import glob_items
from fleet.spec.items import Item, after_of, id_of, label_of, placeholders_in, text_of
from fleet.spec.keys import MAX_WORKERS, ChecklistKeys, GlobKeys, SourceKeys, WorkerKeys
from fleet.spec.loop_reviewers import reviewer_places
from fleet.spec.paths import checked_globs
from fleet.spec.plan import Listing
from fleet.spec.size import PlanSize, size_of

_MOST_GUESSES = 20  # each one reads every id


@dataclass
class Member:
    """One worker to build: an entry of `workers`, or one item of an entry's `for_each`."""

    id: str
    place: str
    keys: WorkerKeys  # shared by the members of a `for_each`
    item: Item | None = None
    listing: Listing | None = None  # if its items are listed at run time
    depends_on: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    siblings: tuple[str, ...] = ()


def build_roster(entries: dict[str, WorkerKeys], context: Context, size: PlanSize) -> tuple[list[Member], list[str]]:
    """Return the members, dependencies first, and the ids of an iterative fleet's reviewers."""
    diagnostics = context.diagnostics
    groups = _expand(_with_distinct_ids(entries, diagnostics), context)
    members = {member.id: member for group in groups.values() for member in group}
    _resolve_dependencies(groups, members, size, diagnostics)
    reviewers = _loop_reviewers(list(members.values()), diagnostics) if context.type == "iterative" else []
    order, cycles = graph.sort({member.id: member.depends_on for member in members.values()})
    for cycle in cycles:
        path = " -> ".join(cycle if len(cycle) <= 20 else [*cycle[:10], "...", *cycle[-3:]])
        place = f"{members[cycle[0]].place}.depends_on"
        diagnostics.refuse(place, f"these wait for each other: {path}", "remove one of those dependencies")
    if cycles:  # cut them, so that the remaining checks can run
        rank = {id: index for index, id in enumerate(order)}
        for member in members.values():
            member.depends_on = tuple(other for other in member.depends_on if rank[other] < rank[member.id])
    return [members[id] for id in order], reviewers


def _with_distinct_ids(entries: dict[str, WorkerKeys], diagnostics: Diagnostics) -> dict[str, WorkerKeys]:
    """Refuse unusable and repeated ids, and return the entries without the repeats."""
    places: dict[str, str] = {}
    for place, keys in entries.items():
        if not names.is_name(keys.id):
            diagnostics.refuse(f"{place}.id", f"{quoted(keys.id)} is not a usable name", names.NAME_RULE)
        if (first := places.setdefault(keys.id.lower(), place)) != place:
            message = f"{quoted(keys.id)} is already the id of {first}"
            diagnostics.refuse(f"{place}.id", message, "rename one; ids must differ by more than letter case")
    return {place: entries[place] for place in places.values()}


def _expand(entries: dict[str, WorkerKeys], context: Context) -> dict[str, list[Member]]:
    """Map each id in the file to the members that it stands for. A made id that would clash gets a hash."""
    groups: dict[str, list[Member]] = {}
    total = 0
    for place, keys in entries.items():
        group = [Member(keys.id, place, keys)]
        try:
            if isinstance(keys.for_each, SourceKeys | ChecklistKeys):
                group[0].listing = _listing(keys.for_each, keys, place, context)
            elif keys.for_each is not None:
                items = _items(keys.for_each, context)
                if len(items) == 1 and any(items[0] == other.id for other in entries.values() if other is not keys):
                    fix = f'to take the items from that worker, write {{"from": {quoted(items[0])}}}'
                    context.diagnostics.warn(f"{place}.for_each", f"its one item is the text {quoted(items[0])}; {fix}")
                group = [Member(f"{keys.id}-{names.slug(label_of(item))}", place, keys, item) for item in items]
            elif f"{place}.for_each" not in context.diagnostics.dropped:
                context.refuse_keys(keys, ("in_order",), place, "without for_each", "add that, or remove it")
        except BadValue as bad:
            context.diagnostics.drop(f"{place}.for_each", bad.message, bad.fix)
        groups[keys.id] = group
        crew = len(keys.candidates) + bool(keys.candidates) + len(keys.review)
        total += (group[0].listing.most if group[0].listing else len(group)) * (1 + crew)
        if total > MAX_WORKERS:
            raise context.diagnostics.fatal(
                "workers", f"there are more than {MAX_WORKERS:,} workers", "split the fleet"
            )
    made = [member for group in groups.values() for member in group if member.item is not None]
    uses = Counter(id.lower() for id in itertools.chain(groups, (member.id for member in made)))
    for member in made:
        if uses[member.id.lower()] > 1 or member.id.endswith("-") or len(member.id) > names.MAX_NAME:
            member.id = names.hashed(member.id, f"{member.keys.id}/{text_of(member.item)}")
    return groups


def _listing(source: SourceKeys | ChecklistKeys, keys: WorkerKeys, place: str, context: Context) -> Listing:
    if context.type == "iterative":
        raise BadValue("a loop's builders are fixed before it starts", "write a list or a glob, or use a dag fleet")
    if keys.branch:
        context.diagnostics.refuse(f"{place}.branch", "fleet names the branches of these items itself", "remove it")
    if isinstance(source, ChecklistKeys):
        path, entries = read_checklist(source.checklist, f"{place}.for_each", context)
        ticked = frozenset(n for n, entry in enumerate(entries) if entry.ticked)
        listing = Listing(len(entries) - len(ticked), keys.in_order is not False, checklist=path, ticked=ticked)
        return listing._replace(entries=tuple(entry.text for entry in entries))
    if not any(map(placeholders_in, keys.target_files)):
        why, fix = "while no item goes into target_files", "put {item} or {item.NAME} there, or remove it"
        context.refuse_keys(source, ("within",), f"{place}.for_each", why, fix)
    within = checked_globs(source.within, context.glob_root, f"{place}.for_each.within", context.diagnostics)
    return Listing(source.max, bool(keys.in_order), key=source.key_, within=within)


def _resolve_dependencies(
    groups: dict[str, list[Member]], members: dict[str, Member], size: PlanSize, diagnostics: Diagnostics
) -> None:
    """Set each member's `depends_on`. The id of a `for_each` entry stands for all of its members."""
    guesses = itertools.count()

    def named(name: str, place: str) -> list[str]:
        if name in groups:
            return [member.id for member in groups[name]]
        if name in members:
            return [name]
        guess = closest(name, groups) if next(guesses) < _MOST_GUESSES else None
        fix = f'did you mean "{guess}"?' if guess else "add that worker, or remove it from the list"
        if "," in name and place.endswith("depends_on"):
            fix = 'write a list, such as ["a", "b"]'
        diagnostics.refuse(place, f"no worker has the id {quoted(name)}", fix)
        return []

    for group in groups.values():
        keys, place = group[0].keys, group[0].place
        found = [id for name in dict.fromkeys(keys.depends_on) for id in named(name, f"{place}.depends_on")]
        sources = named(keys.for_each.from_, f"{place}.for_each.from") if isinstance(keys.for_each, SourceKeys) else []
        if keys.when:
            found += named(keys.when.from_, f"{place}.when.from")
            if keys.when.from_ in groups and groups[keys.when.from_][0].keys.for_each is not None:
                fix = "name one worker, or take the items with for_each"
                diagnostics.drop(f"{place}.when", f"{keys.when.from_} has for_each, and so has no one answer", fix)
        depends_on = tuple(dict.fromkeys([*found, *sources]))
        size.add(place, "depends_on", size_of(depends_on) * len(group))
        for member, siblings in zip(group, _siblings(group), strict=True):
            member.depends_on, member.sources, member.siblings = (*depends_on, *siblings), tuple(sources), siblings


def _siblings(group: Sequence[Member]) -> Iterable[tuple[str, ...]]:
    """Yield, for each member, the others that it waits for: those in its `after`, and in order the one before."""
    by_id = {id_of(member.item or ""): member.id for member in group}
    for n, member in enumerate(group):
        before = [group[n - 1].id] if n and member.keys.in_order else []
        yield tuple(dict.fromkeys([*(by_id[name] for name in after_of(member.item or "")), *before]))


def _items(for_each: tuple[Item, ...] | GlobKeys, context: Context) -> Sequence[Item]:
    if isinstance(for_each, GlobKeys):
        return glob_items(for_each.glob, context)
    if not for_each:
        raise BadValue("the list is empty", "add an item, or remove the worker")
    item, times = Counter(map(text_of, for_each)).most_common(1)[0]
    if times > 1:
        raise BadValue(f"{quoted(item)} is listed {times} times", "list each item once")
    if len({isinstance(item, str) for item in for_each}) > 1:
        raise BadValue("the list mixes texts and objects", "make every item an object")
    return in_dependency_order(for_each)


def _loop_reviewers(members: list[Member], diagnostics: Diagnostics) -> list[str]:
    """Return the ids of the members whose verdicts count. Unless one names dependencies, it waits for every builder."""
    places = reviewer_places({member.place: member.keys for member in members}, diagnostics)
    reviewers = [member.id for member in members if member.place in places]
    builders = tuple(member.id for member in members if member.place not in places)
    if reviewers and not builders:
        diagnostics.refuse("workers", "the reviewer has nobody to review", 'add a worker of "type": "code-run"')
    for member in members:
        if awaited := next((id for id in member.depends_on if id in reviewers), None):
            fix = "remove it from the list; the next round's builders get the review anyway"
            diagnostics.refuse(f"{member.place}.depends_on", f"the reviewer, {awaited}, ends each round", fix)
            member.depends_on = tuple(id for id in member.depends_on if id not in reviewers)
        if member.place in places:
            member.depends_on = member.depends_on or builders
    return reviewers
