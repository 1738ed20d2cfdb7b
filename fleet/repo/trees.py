"""Listing what a commit or a tree holds."""

from typing import NamedTuple

from fleet.repo.git import Git


class TreeEntry(NamedTuple):
    """A file, a link, a folder or a submodule's pin."""

    mode: str
    kind: str  # blob, tree or commit
    id: str
    size: str = ""  # with `--long`: a number, or something else where git knows none

    @property
    def is_file(self) -> bool:
        return self.mode.startswith("100")


def entries(git: Git, commit: str, *options: str) -> dict[str, TreeEntry]:
    """Return the entries at every depth, by path. `options` are those of `git ls-tree`."""
    lines = (line.partition("\t") for line in git("ls-tree", "-r", "-z", "--full-tree", *options, commit).fields)
    return {path: TreeEntry(*details.split()) for details, _, path in lines}
