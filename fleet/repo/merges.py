"""Merging workers' commits, always to the same commit for the same inputs."""

from collections.abc import Mapping, Sequence

from fleet.repo.messages import message
from fleet.repo.repository import Repository


class Conflict(Exception):
    """The work of `name` conflicts with that of `others`, in `paths`."""

    def __init__(self, name: str, others: list[str], paths: list[str], tree: str) -> None:
        super().__init__(name)
        self.name, self.others, self.paths = name, others, paths
        self.tree = tree  # with the conflict markers


def merge_all(repository: Repository, commits: Mapping[str, str]) -> str:
    """Merge the commits in order, and return the result. Each key is a worker's name. Raises Conflict."""
    (first, tip), *rest = commits.items()
    merged = [first]
    for name, commit in rest:
        tip = merge_into(repository, tip, commit, name, merged)
        merged.append(name)
    return tip


def merge_into(
    repository: Repository,
    tip: str,
    commit: str,
    name: str,
    others: Sequence[str],
    trailers: Mapping[str, str] = {},
) -> str:
    """Return a commit that contains both `tip` and `commit`, by fast-forward if possible. Raises Conflict.

    `name` is the worker that made `commit`, and `others` are those whose work is in `tip`.
    """
    common = repository.git("merge-base", tip, commit).text
    if common in (tip, commit):
        return commit if common == tip else tip
    merge = repository.merge(tip, commit)
    if merge.conflicts:
        raise Conflict(name, list(others), merge.conflicts, merge.tree)
    return merge_commit(repository, merge.tree, [tip, commit], message(f"Merge the work of {name}", "", trailers))


def merge_commit(repository: Repository, tree: str, parents: Sequence[str], text: str) -> str:
    """Commit a merged tree. It takes the date of its latest parent, so that a repeat gives the same commit."""
    stamps = repository.git("rev-list", "--no-walk", "--timestamp", *parents).text.split()[::2]
    return repository.commit(tree, parents, text, max(map(int, stamps)))
