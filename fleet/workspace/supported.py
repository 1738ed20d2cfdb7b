"""What worktrees cannot do, refused before anything is spent."""

import re

from fleet.base.errors import FleetError
from fleet.base.text import one_line
from fleet.workspace.git import Git

_OLDEST_GIT = (2, 38)  # for `merge-tree --write-tree`


def require_supported(git: Git, commit: str) -> None:
    """Refuse an old git, and what would make a checkout of `commit` incomplete."""
    version = git("version").text
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_GIT:
        raise FleetError(f"Fleet needs git 2.38 or later, and found {version}. Install a newer git.")
    if _lacks_objects(git, commit):
        nothing = git("hash-object", "-t", "tree", "--stdin").text
        raise FleetError(
            "This partial clone has not fetched all the files of the base commit, and worktrees need them. "
            f"Fetch them by running this in the repository: git diff --shortstat {nothing} {commit}"
        )
    fix = "Use a `base` without them, or a dag fleet without `repo`, which runs in place."
    for entry in git("ls-tree", "-r", "-z", commit).fields:
        details, path = entry.split("\t", 1)
        if details.startswith("160000"):
            raise FleetError(f"{one_line(path)} is a submodule, and worktrees cannot hold those. {fix}")
    if stored := _in_lfs(git, commit):
        raise FleetError(f"{one_line(stored)} is in Git LFS, and worktrees cannot hold such files. {fix}")


def _lacks_objects(git: Git, commit: str) -> bool:
    """Asked in the one way that does not have git fetch them."""
    if git("config", "--get-regexp", r"^(remote\..*\.promisor|extensions\.partialclone)$", ok=(0, 1)).code:
        return False
    return bool(git("rev-list", "--quiet", "--objects", "--no-walk", "--missing=print", commit, "--").data)


def _in_lfs(git: Git, commit: str) -> str | None:
    attributes = ("-e", "^[^#]*filter=lfs", commit, "--", ":(glob)**/.gitattributes")
    if git("grep", "--quiet", *attributes, ok=(0, 1)).code:
        return None
    pointer = "^version https://git-lfs[.]github[.]com/spec/"
    found = git("grep", "--no-color", "-lz", "-e", pointer, commit, "--", ok=(0, 1)).fields
    return found[0].removeprefix(f"{commit}:") if found else None
