"""Turning the LFS files that a job changed into pointers, with their content in the user's store.

The host reads each file as plain bytes and computes its pointer. An object is on disk before any tree names it.
"""

import contextlib
import os
import re
import stat
from collections.abc import Collection, Mapping
from io import BufferedReader
from pathlib import Path

from fleet.base.text import some
from fleet.repo.filters import ATTRIBUTES, Filters
from fleet.repo.lfs import LFS, POINTER_LIMIT, LfsStore, Pointer, pointers_in
from fleet.repo.snapshots import PathFilters, SandboxedGit

_GB = 1_000_000_000
LFS_LIMIT = 5 * _GB

_TOO_MUCH = (
    f"the limit for all new content in Git LFS together is {LFS_LIMIT // _GB} GB. "
    "Delete what is not needed, and have git ignore the rest"
)
_OTHER_RULES = (
    "its .gitattributes and the base commit's differ on whether Git LFS stores it. "
    "Undo the change to .gitattributes, and leave that to a person"
)
_POINTER = "it is a Git LFS pointer that the commit did not have. Put the file's content there"
_BROKEN_POINTER = (
    "it holds lines of Git LFS pointers, which are not the file's content. "
    "To take one side of a conflict, run `git checkout HEAD^1 -- PATH`, or the same with HEAD^2"
)
_POINTER_LINES = re.compile(rb"^version \S+lfs\S+\r?$.*^oid sha256:", re.MULTILINE | re.DOTALL)
_CONFLICT_LIMIT = 4 * POINTER_LIMIT  # bytes, for a conflict between pointers
_UNREADABLE = "it is no longer a plain file that can be read"


def store_changes(
    git: SandboxedGit, store: LfsStore, sizes: Mapping[str, int], rules: PathFilters
) -> tuple[dict[str, Pointer], dict[str, str]]:
    """Store the files of `sizes`. Returns the pointer of each, and why each of the others is withheld."""
    known = set(pointers_in(git.repository, git.commit).values()) if git.commit and sizes else set()
    known_sizes, room = {pointer.size for pointer in known}, LFS_LIMIT
    pointers, withheld = {}, {}
    for path, size in sorted(sizes.items(), key=lambda item: item[1]):
        if rules.own.get(path) != LFS:
            withheld[path] = _OTHER_RULES
        elif size > room and size not in known_sizes:
            withheld[path] = _TOO_MUCH
        elif not (file := _open_below(git.folder, path)):
            withheld[path] = _UNREADABLE
        else:
            with file:
                written = Pointer.parse(start := file.read(_CONFLICT_LIMIT))
                pointer = written or Pointer.to(file)
                if pointer in known:  # it was touched, moved or copied
                    pointers[path] = pointer
                elif written and not (store.has(written) and _is_a_side(git, path, written)):
                    withheld[path] = _POINTER
                elif not written and size <= _CONFLICT_LIMIT and _POINTER_LINES.search(start):
                    withheld[path] = _BROKEN_POINTER
                elif rules.base.get(path) != LFS:
                    withheld[path] = _OTHER_RULES
                elif size > room:
                    withheld[path] = _TOO_MUCH
                else:
                    room -= size
                    pointers[path] = pointer if store.has(pointer) else store.add(file)
    return pointers, withheld


def rules_that_strand_files(
    git: SandboxedGit, changed: Collection[str], deleted: Collection[str], filters: Filters
) -> dict[str, str]:
    """Withhold the changed .gitattributes files if they take files out of LFS: those would be left as pointers."""
    rules = [path for path in (*changed, *deleted) if os.path.basename(path) == ATTRIBUTES]
    if not (rules and git.commit and filters.mention_a_filter):
        return {}
    kept = sorted(pointers_in(git.repository, git.commit).keys() - set(deleted))
    own = git.filtered(kept, filters).own
    if not (stranded := [path for path in kept if own.get(path) != LFS]):
        return {}
    cause = f"it takes {some(stranded, 3, 120)} out of Git LFS. Undo that change, and leave it to a person"
    return dict.fromkeys(rules, cause)


def _is_a_side(git: SandboxedGit, path: str, pointer: Pointer) -> bool:
    """Whether the commit has a conflict at this path, of which the pointer is one side."""
    is_small = path in git.committed and git.committed[path].size <= _CONFLICT_LIMIT
    return is_small and pointer.oid.encode() in (git.repository.read(git.commit, path) or b"")


def _open_below(top: Path, path: str) -> BufferedReader | None:
    """Open a regular file, following no link on the way from `top`. In place, others are at work too."""
    descriptor = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
    with contextlib.suppress(OSError):
        for name in path.split("/"):
            descriptor, parent = (
                os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor),
                descriptor,
            )
            os.close(parent)
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            return open(descriptor, "rb")
    os.close(descriptor)
    return None
