"""A plan's graph, as text or for Mermaid: who waits for whom, on what condition, and with which crew."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from fleet.base.text import count, one_line, some
from fleet.spec.answers import subject_of
from fleet.spec.graph import depths
from fleet.spec.plan import Listing, Plan, Worker
from fleet.views.tree import LONG_LIST


def groups_of(plan: Plan) -> dict[str, list[Worker]]:
    """Return the graph's nodes by name. Each is one worker, or all the items of a long written list or glob."""
    sizes, groups = Counter(worker.parent for worker in plan.nodes), dict[str, list[Worker]]()
    for worker in plan.nodes:
        name = worker.parent if worker.parent and sizes[worker.parent] > LONG_LIST else worker.id
        groups.setdefault(name, []).append(worker)
    return groups


def entries_of(listing: Listing) -> list[str]:
    """Return the entries of a checklist that are to be done."""
    return [entry for n, entry in enumerate(listing.entries) if n not in listing.ticked]


def graph_lines(plan: Plan) -> Iterator[str]:
    depth, groups = depths(plan.graph), groups_of(plan)
    needs = _needs(groups)
    for name, workers in sorted(groups.items(), key=lambda pair: depth[pair[1][0].id]):
        first, indent = workers[0], "  " * min(depth[workers[0].id], 12)
        yield f"{indent}{name}" + (f" ← {', '.join(needs[name])}" if needs[name] else "")
        notes = list(_notes(plan, workers))
        if entries := entries_of(first.listing) if first.listing else []:
            rest = [f"  and {len(entries) - LONG_LIST} more"] if len(entries) > LONG_LIST else []
            notes[1:1] = [*(f"  [ ] {one_line(entry, 80)}" for entry in entries[:LONG_LIST]), *rest]
        notes += (f"{role}: {_agents(plan, ids)}" for role, ids in _crew(first).items() if ids)
        yield from (f"{indent}  · {note}" for note in notes)
    if final := plan.final_review:
        yield "final review ← the merged result"
        yield f"  · reviewers: {_agents(plan, final.reviewers) or 'you alone'}"
        yield f"  · mended by {_agents(plan, [final.fixer])}, at most {count(final.revisions, 'time')}"
    if plan.is_loop and len(plan.reviewers) > 1:
        yield f"All of {', '.join(plan.reviewers)} must approve a round."


def mermaid(plan: Plan) -> Iterator[str]:
    """Yield the graph for Mermaid. Nodes are numbered, since an id such as `end` or `a--b` means something there."""
    groups, numbers = groups_of(plan), itertools.count()
    needs, node = _needs(groups), {name: f"w{next(numbers)}" for name in groups}

    def member(id: str) -> str:
        node[id] = f"w{next(numbers)}"
        return f'{node[id]}(["{_label([_agents(plan, [id])])}"])'

    yield "graph LR"
    for name, workers in groups.items():
        label, is_list = _label([name, *_notes(plan, workers)]), workers[0].listing or len(workers) > 1
        yield f'  {node[name]}[["{label}"]]' if is_list else f'  {node[name]}["{label}"]'
    for name, (first, *_) in groups.items():
        yield from (f"  {node[other]} --> {node[name]}" for other in needs[name])
        for role, ids in _crew(first).items():
            yield from (f"  {node[name]} -.-|{role.removesuffix('s')}| {member(id)}" for id in ids)
    if final := plan.final_review:
        awaited = {other for others in needs.values() for other in others}
        yield '  result{{"the merged result"}}'
        yield from (f"  {node[name]} --> result" for name in groups if name not in awaited)
        yield from (f"  result -.-|final review| {member(id)}" for id in final.reviewers)
        yield f"  result -.-|mended at most {count(final.revisions, 'time')}| {member(final.fixer)}"


def _needs(groups: dict[str, list[Worker]]) -> dict[str, list[str]]:
    name_of = {worker.id: name for name, workers in groups.items() for worker in workers}
    return {
        name: list(dict.fromkeys(name_of[id] for each in workers for id in each.depends_on if name_of[id] != name))
        for name, workers in groups.items()
    }


def _notes(plan: Plan, workers: list[Worker]) -> Iterator[str]:
    """Yield what a node's keys say, besides its dependencies and its crew."""
    worker = workers[0]
    if listing := worker.listing:
        order = ", in order" if listing.in_order else ""
        if listing.checklist:
            yield f"for each open entry of {one_line(listing.checklist.name)}: {count(listing.most, 'item')}{order}"
        else:
            sources = some(list(dict.fromkeys(plan.workers[id].parent or id for id in worker.sources)))
            field = f" in `{one_line(listing.key, 40)}`" if listing.key else ""
            within = f", within {some(listing.within)}" if listing.within else ""
            yield f"for each item from {sources}{field}: at most {listing.most}{order}{within}"
    elif len(workers) > 1:
        order = ", in order" if all(a.id in b.siblings for a, b in itertools.pairwise(workers)) else ""
        yield f"{len(workers)} items{order}: {some([each.id for each in workers], 3)}"
    if when := worker.when:
        yield f"only when {subject_of(when)} is {' or '.join(one_line(value, 40) for value in when.values)}"
    keys = {
        "optional": worker.optional,
        "needs approval": worker.needs_approval,
        f"up to {count(worker.revisions, 'revision')}": worker.revisions,
    }
    if any(keys.values()):
        yield ", ".join(words for words, is_set in keys.items() if is_set)


def _crew(worker: Worker) -> dict[str, tuple[str, ...]]:
    return {
        "candidates": worker.candidates,
        "judge": (worker.judge,) if worker.judge else (),
        "reviewers": worker.reviewers,
    }


def _agents(plan: Plan, ids: Iterable[str]) -> str:
    workers = (plan.workers[id] for id in ids)
    return ", ".join(f"{each.id} ({' '.join(filter(None, (each.provider, each.model)))})" for each in workers)


def _label(lines: Iterable[str]) -> str:
    """Return a node's label. All that Mermaid could read as markup is written as an entity."""
    return "<br>".join(re.sub(r"[^\w ,.:()/-]", lambda found: f"#{ord(found[0])};", line) for line in lines)
