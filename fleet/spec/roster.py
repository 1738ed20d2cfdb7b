"""Who the workers are: `for_each` expanded, the reviewer found, dependencies resolved and put first."""

import itertools
from collections import Counter
from dataclasses import dataclass

from fleet.spec import graph, names
from fleet.spec.context import Context
from fleet.spec.items import items_of
from fleet.spec.keys import MAX_WORKERS, WorkerKeys
from fleet.spec.problems import Findings, Unfit, closest, quoted
from fleet.spec.reviewer import candidates, warn_of_doubts
from fleet.spec.size import Size, size_of

_MOST_GUESSES = 20  # each one reads every id


@dataclass
class Member:
    id: str
    place: str
    keys: WorkerKeys  # shared by the members of a `for_each`
    item: str | None = None
    depends_on: tuple[str, ...] = ()


def roster(entries: dict[str, WorkerKeys], context: Context, size: Size) -> tuple[list[Member], str | None]:
    """The members, dependencies first, and the id of an iterative fleet's reviewer."""
    findings = context.findings
    groups = _expand(_with_distinct_ids(entries, findings), context)
    members = {member.id: member for group in groups.values() for member in group}
    _link(groups, members, size, findings)
    reviewer = _reviewer(list(members.values()), findings) if context.type == "iterative" else None
    order, cycles = graph.sort({member.id: member.depends_on for member in members.values()})
    for cycle in cycles:
        path = " -> ".join(cycle if len(cycle) <= 20 else [*cycle[:10], "...", *cycle[-3:]])
        place = f"{members[cycle[0]].place}.depends_on"
        findings.refuse(place, f"these wait for each other: {path}", "remove one of those dependencies")
    if cycles:  # cut them, so that the remaining checks can run
        rank = {id: index for index, id in enumerate(order)}
        for member in members.values():
            member.depends_on = tuple(other for other in member.depends_on if rank[other] < rank[member.id])
    return [members[id] for id in order], reviewer


def _with_distinct_ids(entries: dict[str, WorkerKeys], findings: Findings) -> dict[str, WorkerKeys]:
    places: dict[str, str] = {}
    for place, keys in entries.items():
        if not names.is_name(keys.id):
            findings.refuse(f"{place}.id", f"{quoted(keys.id)} is not a usable name", names.NAME_RULE)
        if (first := places.setdefault(keys.id.lower(), place)) != place:
            message = f"{quoted(keys.id)} is already the id of {first}"
            findings.refuse(f"{place}.id", message, "rename one; ids must differ by more than letter case")
    return {place: entries[place] for place in places.values()}


def _expand(entries: dict[str, WorkerKeys], context: Context) -> dict[str, list[Member]]:
    """The members that each written id stands for."""
    groups: dict[str, list[Member]] = {}
    total = 0
    for place, keys in entries.items():
        group = [Member(keys.id, place, keys)]
        if keys.for_each is not None:
            try:
                items = items_of(keys.for_each, context)
                group = [Member(f"{keys.id}-{names.slug(item)}", place, keys, item) for item in items]
            except Unfit as unfit:
                context.findings.drop(f"{place}.for_each", unfit.message, unfit.fix)
        groups[keys.id] = group
        total += len(group)
        if total > MAX_WORKERS:
            context.findings.refuse("workers", f"there are more than {MAX_WORKERS:,} workers", "split the fleet")
            raise context.findings.error()
    made = [member for group in groups.values() for member in group if member.item is not None]
    uses = Counter(id.lower() for id in itertools.chain(groups, (member.id for member in made)))
    for member in made:
        if uses[member.id.lower()] > 1 or member.id.endswith("-") or len(member.id) > names.MAX_NAME:
            member.id = names.hashed(member.id, f"{member.keys.id}/{member.item}")
    return groups


def _link(groups: dict[str, list[Member]], members: dict[str, Member], size: Size, findings: Findings) -> None:
    guesses = itertools.count()
    for group in groups.values():
        found: list[str] = []
        for name in dict.fromkeys(group[0].keys.depends_on):
            if name in groups:
                found += [member.id for member in groups[name]]
            elif name in members:
                found.append(name)
            else:
                guess = closest(name, groups) if next(guesses) < _MOST_GUESSES else None
                fix = f'did you mean "{guess}"?' if guess else "add that worker, or remove it from the list"
                if "," in name:
                    fix = 'write a list, such as ["a", "b"]'
                findings.refuse(f"{group[0].place}.depends_on", f"no worker has the id {quoted(name)}", fix)
        depends_on = tuple(dict.fromkeys(found))
        size.add(group[0].place, "depends_on", size_of(depends_on) * len(group))
        for member in group:
            member.depends_on = depends_on


def _reviewer(members: list[Member], findings: Findings) -> str | None:
    entries = {member.place: member.keys for member in members}
    places = set(candidates(entries))
    found = [member for member in members if member.place in places]
    if not found:
        findings.refuse("workers", "an iterative fleet needs a reviewer", 'add a worker of "type": "reviewer"')
        return None
    if len(found) > 1:
        message = f"more than one could be the reviewer: {', '.join(member.id for member in found[:5])}"
        findings.refuse("workers", message, 'give just one, with no for_each, "role": "reviewer"')
        return None
    reviewer = found[0]
    warn_of_doubts(entries, reviewer.place, findings)
    builders = [member for member in members if member is not reviewer]
    if not builders:
        findings.refuse("workers", "the reviewer has nobody to review", 'add a worker of "type": "code-run"')
    for builder in builders:
        if builder.keys.role:
            message = f"{reviewer.id} is the reviewer, by its type"
            findings.refuse(f"{builder.place}.role", message, "remove this key, or change that type")
        if reviewer.id in builder.depends_on:
            fix = "remove it from the list; the next round's builders get the review anyway"
            findings.refuse(f"{builder.place}.depends_on", f"the reviewer, {reviewer.id}, ends each round", fix)
            builder.depends_on = tuple(other for other in builder.depends_on if other != reviewer.id)
    reviewer.depends_on = reviewer.depends_on or tuple(builder.id for builder in builders)
    return reviewer.id
