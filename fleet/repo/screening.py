"""Which changed files may not go into a snapshot. This is decided before any of them reaches the repository."""

import os
import stat
from collections import defaultdict
from collections.abc import Mapping, Sequence

from fleet.base.errors import FleetError
from fleet.base.text import one_line, some
from fleet.repo.filters import Filters
from fleet.repo.paths import LONGEST_PATH, is_too_long
from fleet.repo.snapshots import SandboxedGit

_MB = 1_000_000
FILE_LIMIT, TOTAL_LIMIT = 100 * _MB, 250 * _MB
_KEPT_OF_TOO_MUCH = TOTAL_LIMIT // 10  # room for the small files, which are the likeliest to be someone's work
_NAMED = 3  # paths for each cause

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
        sentences = _explain(withheld)
        if nested:
            sentences.append(
                f"The work holds a nested git repository in {one_line(', '.join(nested))}, which fleet cannot "
                "commit. Delete its .git, or have git ignore the folder."
            )
        super().__init__(" ".join(sentences))
        self.tree, self.nested, self.withheld = tree, tuple(nested), dict(withheld)


def _explain(withheld: Mapping[str, str]) -> list[str]:
    """A sentence for each cause."""
    by_cause = defaultdict(list)
    for path, cause in sorted(withheld.items()):
        by_cause[cause].append(path)
    return [f"Fleet cannot commit {some(paths, _NAMED, 120)}: {cause}." for cause, paths in by_cause.items()]


def screen(reader: SandboxedGit, paths: Sequence[str], filters: Filters) -> tuple[list[str], dict[str, str]]:
    """The paths to record, and the cause for each that is withheld."""
    withheld = {path: _TOO_LONG if is_too_long(path) else _UNREADABLE for path in reader.unopened}
    if long := set(filter(is_too_long, paths)):
        withheld |= dict.fromkeys(long - reader.committed.keys(), _TOO_LONG)
    sizes = {}
    for path in (path for path in paths if path not in withheld):
        try:
            status = os.lstat(f"{reader.folder}/{path}")
        except (FileNotFoundError, NotADirectoryError):  # in place, others are at work too
            continue
        if not status.st_mode & stat.S_IRUSR:
            withheld[path] = _UNREADABLE
        elif stat.S_ISREG(status.st_mode) and status.st_size:
            sizes[path] = status.st_size

    filtered = reader.filtered(list(sizes), filters)
    too_much = sum(sizes.values()) > TOTAL_LIMIT
    suspects = {path: size for path, size in sizes.items() if too_much or size > FILE_LIMIT or path in filtered}
    stored = _already_stored(reader, suspects)
    for path in suspects:
        if path in filtered and not (path in reader.committed and stored.get(path) == reader.committed[path].id):
            withheld[path] = (
                f"git stores it through the filter {one_line(filtered[path], 60)}, which fleet does not run. "
                "Undo that change, and leave it to a person"
            )
        elif path not in stored and sizes[path] > FILE_LIMIT:
            withheld[path] = _TOO_LARGE
    withheld |= _excess({path: size for path, size in sizes.items() if path not in stored and path not in withheld})
    return [path for path in paths if path not in withheld], withheld


def _already_stored(reader: SandboxedGit, sizes: Mapping[str, int]) -> dict[str, str]:
    """The blob of each file whose content the commit holds: it was only touched, or moved."""
    if not sizes:
        return {}
    blobs = reader.committed.values()
    known_sizes, known_ids = {blob.size for blob in blobs}, {blob.id for blob in blobs}
    ids = reader.hashes([path for path, size in sizes.items() if path in reader.committed or size in known_sizes])
    return {path: id for path, id in ids.items() if id in known_ids}


def _excess(sizes: Mapping[str, int]) -> dict[str, str]:
    if sum(sizes.values()) <= TOTAL_LIMIT:
        return {}
    room = _KEPT_OF_TOO_MUCH
    return {path: _TOO_MUCH for path in sorted(sizes, key=sizes.__getitem__) if (room := room - sizes[path]) < 0}
