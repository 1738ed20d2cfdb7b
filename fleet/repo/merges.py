"""Merging workers' commits, always to the same commit for the same inputs."""

from collections.abc import Mapping, Sequence

from fleet.repo.messages import message
from fleet.repo.repository import Repository


class Conflict(Exception):
    def __init__(self, name: str, others: list[str], paths: list[str], tree: str) -> None:
        super().__init__(name)
        self.name, self.others, self.paths = name, others, paths
        self.tree = tree  # with the conflict markers


def merge_all(repository: Repository, commits: Mapping[str, str]) -> str:
    """Merge the commits, each named for its worker, in order."""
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
    """`tip` with `commit` in it. Raises Conflict."""
    common = repository.git("merge-base", tip, commit).text
    if common in (tip, commit):
        return commit if common == tip else tip
    merge = repository.merge(tip, commit)
    if merge.conflicts:
        raise Conflict(name, list(others), merge.conflicts, merge.tree)
    return merge_commit(repository, merge.tree, [tip, commit], message(f"Merge the work of {name}", "", trailers))


def merge_commit(repository: Repository, tree: str, parents: Sequence[str], text: str) -> str:
    stamps = repository.git("rev-list", "--no-walk", "--timestamp", *parents).text.split()[::2]
    return repository.commit(tree, parents, text, max(map(int, stamps)))
