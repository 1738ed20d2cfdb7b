"""Which workers a plan has: `for_each` expanded, the reviewer chosen, dependencies resolved and sorted."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from wcmatch import glob

from fleet.agents.types import TYPES
from fleet.base.layout import Layout
from fleet.spec import globs, graph, names
from fleet.spec.context import Context
from fleet.spec.diagnostics import BadValue, Diagnostics, closest, quoted
from fleet.spec.keys import MAX_WORKERS, WorkerKeys
from fleet.spec.size import PlanSize, size_of

_MOST_GUESSES = 20  # each one reads every id
_NEVER_ITEMS = {".git", "node_modules", "__pycache__"}
_GLOB_FLAGS = glob.GLOBSTAR | glob.BRACE | glob.CASE
_THIS_FOLDER = re.compile(r"(?<![^/{,])\./")  # "./", which no path in a commit has
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")  # of code-review2, codeReview or PRReview
_WHOLE_WORDS = {"review", "reviews", "reviewer", "reviewers"}
_PART_OF_A_WORD = re.compile("(?<!p)review")


@dataclass
class Member:
    """One worker to build: an entry of `workers`, or one item of an entry's `for_each`."""

    id: str
    place: str
    keys: WorkerKeys  # shared by the members of a `for_each`
    item: str | None = None
    depends_on: tuple[str, ...] = ()


def build_roster(entries: dict[str, WorkerKeys], context: Context, size: PlanSize) -> tuple[list[Member], str | None]:
    """Return the members, dependencies first, and the id of an iterative fleet's reviewer."""
    diagnostics = context.diagnostics
    groups = _expand(_with_distinct_ids(entries, diagnostics), context)
    members = {member.id: member for group in groups.values() for member in group}
    _resolve_dependencies(groups, members, size, diagnostics)
    reviewer = _choose_reviewer(list(members.values()), diagnostics) if context.type == "iterative" else None
    order, cycles = graph.sort({member.id: member.depends_on for member in members.values()})
    for cycle in cycles:
        path = " -> ".join(cycle if len(cycle) <= 20 else [*cycle[:10], "...", *cycle[-3:]])
        place = f"{members[cycle[0]].place}.depends_on"
        diagnostics.refuse(place, f"these wait for each other: {path}", "remove one of those dependencies")
    if cycles:  # cut them, so that the remaining checks can run
        rank = {id: index for index, id in enumerate(order)}
        for member in members.values():
            member.depends_on = tuple(other for other in member.depends_on if rank[other] < rank[member.id])
    return [members[id] for id in order], reviewer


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
        if keys.for_each is not None:
            try:
                items = _items(keys.for_each, context)
                group = [Member(f"{keys.id}-{names.slug(item)}", place, keys, item) for item in items]
            except BadValue as bad:
                context.diagnostics.drop(f"{place}.for_each", bad.message, bad.fix)
        groups[keys.id] = group
        total += len(group)
        if total > MAX_WORKERS:
            raise context.diagnostics.fatal(
                "workers", f"there are more than {MAX_WORKERS:,} workers", "split the fleet"
            )
    made = [member for group in groups.values() for member in group if member.item is not None]
    uses = Counter(id.lower() for id in itertools.chain(groups, (member.id for member in made)))
    for member in made:
        if uses[member.id.lower()] > 1 or member.id.endswith("-") or len(member.id) > names.MAX_NAME:
            member.id = names.hashed(member.id, f"{member.keys.id}/{member.item}")
    return groups


def _resolve_dependencies(
    groups: dict[str, list[Member]], members: dict[str, Member], size: PlanSize, diagnostics: Diagnostics
) -> None:
    """Set each member's `depends_on`. The id of a `for_each` entry stands for all of its members."""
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
                diagnostics.refuse(f"{group[0].place}.depends_on", f"no worker has the id {quoted(name)}", fix)
        depends_on = tuple(dict.fromkeys(found))
        size.add(group[0].place, "depends_on", size_of(depends_on) * len(group))
        for member in group:
            member.depends_on = depends_on


def _items(for_each: tuple[str, ...] | str, context: Context) -> list[str]:
    if isinstance(for_each, str):
        globs.check(for_each)
        committed = context.base_files() if context.base_files else None
        if items := _glob_items(for_each, context.glob_root, Layout(context.root), committed):
            return items
        if committed is None:
            raise BadValue(f"{quoted(for_each)} matches nothing in {context.glob_root}", "correct the glob")
        fix = "correct the glob, or commit the files; a fleet that has run keeps its base until `fleet reset`"
        raise BadValue(f"{quoted(for_each)} matches nothing in the base commit of {context.glob_root}", fix)
    if not for_each:
        raise BadValue("the list is empty", "add an item, or remove the worker")
    item, times = Counter(for_each).most_common(1)[0]
    if times > 1:
        raise BadValue(f"{quoted(item)} is listed {times} times", "list each item once")
    return list(for_each)


def _glob_items(pattern: str, top: Path, layout: Layout, committed: list[str] | None) -> list[str]:
    """Return the paths that a glob matches. As in a shell, `*` skips dotfiles, and a closing slash keeps folders."""
    unwanted = {name for name in _NEVER_ITEMS if name not in pattern.split("/")}
    own = [entry for entry in layout.entries if entry != layout.shared]  # inputs make good items
    items = set()
    if committed is None:
        found: Iterable[str] = glob.iglob(pattern, root_dir=top, flags=_GLOB_FLAGS)
    else:
        found = _glob_checkout(pattern, top, layout.shared, committed)
    for match in found:
        path = Path(match)
        if unwanted.isdisjoint(path.parts) and not any(map((top / path).is_relative_to, own)):
            items.add(path.as_posix())
        if len(items) > MAX_WORKERS:
            break
    return sorted(items)


def _glob_checkout(pattern: str, top: Path, shared: Path, committed: list[str]) -> Iterable[str]:
    """Match a glob against what a worker will see: shared/ and the base commit, not the user's checkout."""
    files = list(committed)
    if shared.is_relative_to(top):
        files += (path.relative_to(top).as_posix() for path in shared.rglob("*") if not path.is_dir())
    parents = {file.rpartition("/")[0] for file in files if "/" in file}
    folders = {folder for name in parents for folder in itertools.accumulate(f"{part}/" for part in name.split("/"))}
    return glob.globfilter([*files, *folders], _THIS_FOLDER.sub("", pattern), flags=_GLOB_FLAGS)


def _choose_reviewer(members: list[Member], diagnostics: Diagnostics) -> str | None:
    """Return the id of the member whose verdict counts. Unless it names dependencies, it waits for every builder."""
    entries = {member.place: member.keys for member in members}
    places = set(_reviewer_candidates(entries))
    found = [member for member in members if member.place in places]
    if not found:
        diagnostics.refuse("workers", "an iterative fleet needs a reviewer", 'add a worker of "type": "reviewer"')
        return None
    if len(found) > 1:
        message = f"more than one could be the reviewer: {', '.join(member.id for member in found[:5])}"
        diagnostics.refuse("workers", message, 'give just one, with no for_each, "role": "reviewer"')
        return None
    reviewer = found[0]
    _warn_if_unclear(entries, reviewer.place, diagnostics)
    builders = [member for member in members if member is not reviewer]
    if not builders:
        diagnostics.refuse("workers", "the reviewer has nobody to review", 'add a worker of "type": "code-run"')
    for builder in builders:
        if builder.keys.role:
            message = f"{reviewer.id} is the reviewer, by its type"
            diagnostics.refuse(f"{builder.place}.role", message, "remove this key, or change that type")
        if reviewer.id in builder.depends_on:
            fix = "remove it from the list; the next round's builders get the review anyway"
            diagnostics.refuse(f"{builder.place}.depends_on", f"the reviewer, {reviewer.id}, ends each round", fix)
            builder.depends_on = tuple(other for other in builder.depends_on if other != reviewer.id)
    reviewer.depends_on = reviewer.depends_on or tuple(builder.id for builder in builders)
    return reviewer.id


def _reviewer_candidates(entries: Mapping[str, WorkerKeys]) -> list[str]:
    """Return the places of the likeliest reviewers: by type, by role, by a word of the id, then by part of a word."""
    claims = (
        lambda keys: keys.type == "reviewer" and keys.role,
        lambda keys: keys.type == "reviewer",
        lambda keys: keys.role,
        lambda keys: _WHOLE_WORDS.intersection(_words(keys.id)),
        lambda keys: any(map(_PART_OF_A_WORD.search, _words(keys.id))),
    )
    ranks = ([place for place, keys in entries.items() if claim(keys)] for claim in claims)
    return next(filter(None, ranks), [])


def _warn_if_unclear(entries: Mapping[str, WorkerKeys], chosen: str, diagnostics: Diagnostics) -> None:
    """Warn if the reviewer, at the place `chosen`, is a guess, and of each other worker that looks like a reviewer."""
    reviewer = entries[chosen]
    if reviewer.type != "reviewer" and not reviewer.role:
        in_a_word = _WHOLE_WORDS.isdisjoint(_words(reviewer.id))
        if in_a_word or (_edits(reviewer) and reviewer.id not in ("review", "reviewer")):
            guess = f'{reviewer.id} is taken for the reviewer only because its id holds "review"'
            diagnostics.warn(chosen, f'{guess}; to be sure, give the reviewer "type": "reviewer" or "role": "reviewer"')
    for place, keys in entries.items():
        if place != chosen and (keys.type == "reviewer" or (_is_named_like_a_reviewer(keys.id) and not _edits(keys))):
            diagnostics.warn(
                place,
                f"{keys.id} has no say: only the verdict of {reviewer.id} counts, and {keys.id} runs as a builder. "
                f"To have it heard, tell {reviewer.id} in its task to weigh the final message of {keys.id}; "
                f"to let it decide, {_how_to_choose(keys)}; or remove it",
            )


def _how_to_choose(keys: WorkerKeys) -> str:
    """Say how to make this worker the reviewer. A type outranks a role, so only both outrank every other worker."""
    steps = ['give it "type": "reviewer"'] * (keys.type != "reviewer") + ['remove its "for_each"'] * bool(keys.for_each)
    return " and ".join([*steps, 'make it the one worker with "role": "reviewer"'])


def _words(id: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(id)]


def _is_named_like_a_reviewer(id: str) -> bool:
    """Return true for an id such as security-review or reviewer-b, and false for review-notes or preview."""
    words = _words(id)
    return "reviewer" in words or bool(words and re.search("(?<!p)review(?:er)?$", words[-1]))


def _edits(keys: WorkerKeys) -> bool:
    return bool(keys.type and TYPES[keys.type].writes_workspace)
