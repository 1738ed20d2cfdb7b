"""Deciding which changed files are withheld from a snapshot, before any of them reaches the repository."""

import os
import stat
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fleet.base.errors import FleetError
from fleet.base.text import one_line, some
from fleet.repo.filters import Filters
from fleet.repo.lfs import LFS, Pointer
from fleet.repo.lfs_changes import rules_that_strand_files, store_changes
from fleet.repo.paths import LONGEST_PATH, is_too_long
from fleet.repo.snapshots import SandboxedGit

_MB = 1_000_000
FILE_LIMIT, TOTAL_LIMIT = 100 * _MB, 250 * _MB
_KEPT_OF_TOO_MUCH = TOTAL_LIMIT // 10  # room for the small files, which are the likeliest to be someone's work

_DROP = "Delete what is not needed, and have git ignore the rest"
_TOO_LARGE = f"the limit for one file is {FILE_LIMIT // _MB} MB. {_DROP}"
_TOO_MUCH = f"the limit for all new and changed files together is {TOTAL_LIMIT // _MB} MB. {_DROP}"
_TOO_LONG = f"the limit for a path is {LONGEST_PATH} bytes. {_DROP}"
_UNREADABLE = "it cannot be read. Make it readable, or have git ignore it"


class UnsafeWork(FleetError):
    """Some of the work cannot be committed. `tree` has the rest, with the files of any nested repository.

    `withheld` says why each path stays in the tree as it was.
    """

    def __init__(self, tree: str, nested: Sequence[str], withheld: Mapping[str, str]) -> None:
        by_cause = defaultdict(list)
        for path, cause in sorted(withheld.items()):
            by_cause[cause].append(path)
        sentences = [f"Fleet cannot commit {some(paths, 3, 120)}: {cause}." for cause, paths in by_cause.items()]
        if nested:
            sentences.append(
                f"The work holds a nested git repository in {one_line(', '.join(nested))}, which fleet cannot "
                "commit. Delete its .git, or have git ignore the folder."
            )
        super().__init__(" ".join(sentences))
        self.tree, self.nested, self.withheld = tree, tuple(nested), dict(withheld)


class Screened(NamedTuple):
    """What becomes of each changed path."""

    present: list[str]  # committed as they are
    deleted: list[str]
    pointers: dict[str, Pointer]  # committed in place of LFS files, whose content is stored by now
    withheld: dict[str, str]  # each with its cause


def screen(git: SandboxedGit, paths: Sequence[str], deleted: Sequence[str], filters: Filters) -> Screened:
    """Sort changed and deleted paths into those to commit, and those that are withheld.

    A file is withheld if it is unreadable or too large, if its path is too long, or if it needs a filter but LFS.
    """
    withheld = {path: _TOO_LONG if is_too_long(path) else _UNREADABLE for path in git.unopened}
    stranding = rules_that_strand_files(git, paths, deleted, filters)
    withheld |= stranding
    if long := set(filter(is_too_long, paths)):
        withheld |= dict.fromkeys(long - git.committed.keys(), _TOO_LONG)
    sizes = {}
    for path in (path for path in paths if path not in withheld):
        try:
            status = os.lstat(f"{git.folder}/{path}")
        except (FileNotFoundError, NotADirectoryError):  # in place, others are at work too
            continue
        if not status.st_mode & stat.S_IRUSR:
            withheld[path] = _UNREADABLE
        elif stat.S_ISREG(status.st_mode) and status.st_size:
            sizes[path] = status.st_size

    rules, pointers = git.filtered(list(sizes), filters), dict[str, Pointer]()
    filtered = rules.own | rules.base
    if git.lfs_store and (in_lfs := {path: sizes.pop(path) for path, name in filtered.items() if name == LFS}):
        # A file that was committed without LFS, or that is still its pointer, may have been touched and no more.
        alike = [path for path, size in in_lfs.items() if path in git.committed and git.committed[path].size == size]
        same = {path for path, id in git.hashes(alike).items() if id == git.committed[path].id}
        changed = {path: size for path, size in in_lfs.items() if path not in same}
        pointers, refused = store_changes(git, git.lfs_store, changed, rules)
        withheld |= refused
    too_much = sum(sizes.values()) > TOTAL_LIMIT
    suspects = {path: size for path, size in sizes.items() if too_much or size > FILE_LIMIT or path in filtered}
    stored = _already_stored(git, suspects)
    for path in suspects:
        if path in filtered and not (path in git.committed and stored.get(path) == git.committed[path].id):
            withheld[path] = (
                f"git stores it through the filter {one_line(filtered[path], 60)}, which fleet does not run. "
                "Undo that change, and leave it to a person"
            )
        elif path not in stored and sizes[path] > FILE_LIMIT:
            withheld[path] = _TOO_LARGE
    withheld |= _excess({path: size for path, size in sizes.items() if path not in stored and path not in withheld})
    present = [path for path in paths if path not in withheld and path not in pointers]
    return Screened(present, [path for path in deleted if path not in stranding], pointers, withheld)


def _already_stored(git: SandboxedGit, sizes: Mapping[str, int]) -> dict[str, str]:
    """Return the blob of each file whose content the commit has already: it was only touched, or moved."""
    if not sizes:
        return {}
    blobs = git.committed.values()
    known_sizes, known_ids = {blob.size for blob in blobs}, {blob.id for blob in blobs}
    ids = git.hashes([path for path, size in sizes.items() if path in git.committed or size in known_sizes])
    return {path: id for path, id in ids.items() if id in known_ids}


def _excess(sizes: Mapping[str, int]) -> dict[str, str]:
    """If the files together are over the limit, withhold all but the smallest."""
    if sum(sizes.values()) <= TOTAL_LIMIT:
        return {}
    room = _KEPT_OF_TOO_MUCH
    return {path: _TOO_MUCH for path in sorted(sizes, key=sizes.__getitem__) if (room := room - sizes[path]) < 0}
