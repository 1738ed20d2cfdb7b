"""Listing what a commit or a tree holds, and reading many of its files at once."""

import io
from collections.abc import Iterable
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


def contents(git: Git, blobs: Iterable[str]) -> dict[str, bytes]:
    """Return the content of each of these blobs that git has, by its id."""
    ids, found = list(dict.fromkeys(blobs)), {}
    output = io.BytesIO(git("cat-file", "--batch", stdin="\n".join(ids).encode()).data)
    for id in ids:
        if (size := output.readline().split()[-1]).isdigit():
            found[id] = output.read(int(size) + 1)[:-1]
    return found
