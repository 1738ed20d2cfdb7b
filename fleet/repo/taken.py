"""Finding which of a fleet's results the user has taken already: by a merge, a squash or a rebase."""

import os
from collections.abc import Collection, Iterable
from typing import NamedTuple

from fleet.repo.merges import merge_commit
from fleet.repo.repository import Repository

_MOST_COMMITS = 100  # of the user's that change the same files, to look through for a squash or a rebase


class Offer(NamedTuple):
    """A result as the user could take it: the commits from `start` to `tip`, of a ship or of the result branch."""

    result: str
    start: str
    tip: str


def last_taken(repository: Repository, offers: Iterable[Offer], onto: str) -> str | None:
    """Return the result that the history of `onto` took last, if it took any.

    A commit that holds one result may hold a smaller one too, so of those that it took, the largest counts.
    """
    ranked = []
    for offer in (each for each in offers if repository.has(each.tip)):
        changes = repository.changes(offer.start, offer.tip)
        if changes and (commit := _where_taken(repository, offer, [each.path for each in changes], onto)):
            age = len(_listed(repository, ["--first-parent"], onto, f"^{commit}"))
            ranked.append((-age, sum(1 + each.added + each.deleted for each in changes), offer.result))
    return max(ranked)[2] if ranked else None


def still_wanted(repository: Repository, base: str, earlier: str, result: str, authors: Collection[str]) -> str:
    """Return an earlier result without the work of the workers that are no longer among the authors of `result`.

    Once that work is merged it is the user's: taking its worker out of the plan must not make a ship undo it.
    """
    now = {each.trailers.get("Fleet-Worker") for each in repository.log([result], [base], all_parents=True)}
    changes = [each for each in repository.log([earlier], [base], all_parents=True) if len(each.parents) == 1]
    gone = {each.trailers.get("Fleet-Worker") for each in changes} - {None, *now, *authors}
    if not gone:
        return earlier
    kept = [each.commit for each in changes if each.trailers.get("Fleet-Worker") not in (None, *gone)]
    tree = repository.tree(base)
    for commit in kept:
        merge = repository.cherry_pick(commit, tree)
        tree = repository.restore(merge.tree, earlier, merge.conflicts)
    return merge_commit(repository, tree, [base, *kept], "Stand-in\n")


def _where_taken(repository: Repository, offer: Offer, paths: list[str], onto: str) -> str | None:
    """Return the first commit on the main line of `onto` that holds an offer, or all of its changes to `paths`."""
    if repository.is_ancestor(offer.tip, onto):
        holders = {offer.tip, *_listed(repository, ["--ancestry-path"], onto, f"^{offer.tip}")}
        return next(
            (each for each in _listed(repository, ["--first-parent"], onto, f"^{offer.start}") if each in holders), onto
        )
    whole = merge_commit(repository, repository.tree(offer.tip), [offer.start], "Stand-in\n")
    limits = (f"^{offer.start}", "--", *(path for path in paths if "\n" not in path))
    for commit in _listed(repository, ["--first-parent"], onto, *limits)[:_MOST_COMMITS]:
        merge = repository.cherry_pick(whole, commit)
        if not merge.conflicts and merge.tree == repository.tree(commit):
            return commit
    return None


def _listed(repository: Repository, options: list[str], *wanted: str) -> list[str]:
    """Return what `git rev-list` does, oldest first. There may be too many paths for a command line."""
    lines = os.fsencode("".join(f"{each}\n" for each in wanted))
    return repository.git("--literal-pathspecs", "rev-list", *options, "--reverse", "--stdin", stdin=lines).text.split()
