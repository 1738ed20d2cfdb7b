"""The change that an attempt proposes: an agent's work or the user's commit, held to the files that may change."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from fleet.base.text import some
from fleet.repo.repository import Repository
from fleet.spec.globs import matcher
from fleet.spec.plan import Problem

_FILLER_WORDS = (
    "a all am an and are attempt been change changes complete completed did done everything excellent experiment final "
    "finished good great has have here i implemented implementation in is it let ll m made me my now of ok okay "
    "perfect place provide ready report result results s succeeded successfully summarize summary that the this "
    "ve what work"
)
_FILLER = frozenset(_FILLER_WORDS.split())


class Work(NamedTuple):
    """A change as it was handed in."""

    start: str  # the commit that it was made on
    commit: str
    message: str = ""  # its author's account of it
    subject: str = ""  # for want of a line in that which says what was tried
    failure: str | None = None  # why it is not to be measured
    remark: str | None = None  # for the reason of its outcome
    trailers: Mapping[str, str] = {}


class Screening(NamedTuple):
    """What is left of a change, once the files that no attempt may bring are out."""

    tree: str
    changed: list[str]
    dropped: list[str]  # new files outside mutable_files
    forbidden: list[str]


def screen(repository: Repository, problem: Problem, work: Work) -> Screening:
    """Sort a change's files. The results file is fleet's, and a stray new file is no reason to lose an attempt."""
    workdir, results = (path.relative_to(repository.top) for path in (problem.workdir, problem.results_file))
    is_mutable, is_protected = matcher(problem.mutable_files), matcher(problem.protected_files)
    changed, dropped, forbidden = list[str](), list[str](), list[str]()
    for change in repository.changes(work.start, work.commit):
        path = PurePosixPath(change.path)
        name = str(path.relative_to(workdir)) if path.is_relative_to(workdir) else None
        if path.is_relative_to(results):
            continue
        if change.status == "A" and not (name and is_mutable(name)):
            dropped.append(change.path)
            continue
        changed.append(change.path)
        if not (name and is_mutable(name)) or is_protected(name):
            forbidden.append(change.path)
    return Screening(repository.restore(work.commit, work.start, [str(results), *dropped]), changed, dropped, forbidden)


def description(work: Work, changed: list[str], n: int) -> str:
    """Return one line that says what was tried."""
    return (
        headline(work.message)
        or headline(work.subject)
        or (f"Change {some(changed, 3, 40)}" if changed else f"Attempt {n}")
    )


def headline(message: str) -> str:
    """Return the first line that says something, and is not only the lead to what follows. It may be empty."""
    lines = [text for line in message[:20_000].splitlines() if (text := line.strip("#*->` \t"))]
    telling = [line for line in lines if not _FILLER.issuperset(re.findall(r"[^\W\d_]+", line.lower()))]
    return next((line for line in telling if not line.endswith(":")), telling[0].removesuffix(":") if telling else "")
