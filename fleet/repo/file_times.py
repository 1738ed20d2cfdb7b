"""The times that a checkout's files had during set-up. A job gets them back, so that set-up's build is not stale.

Build tools compare times, and git gives each file the time of its checkout. A file that differs from set-up's keeps
that time, so what depends on it is built again.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from fleet.repo.git import Git

_FILE = "times.json"
# After a change to one of these, files whose times say nothing of it may build, or be written, in another way.
_AFFECTS_ALL = re.compile(r"(?:GNUm|M|m)akefile(?:\..*)?|.*\.(?:mk|mak|make)|\.gitattributes", re.DOTALL)
_SUBMODULE = "160000"


def record(cache: Path, git: Git, commit: str, checkout: Path, untouched: Iterable[str]) -> None:
    """Save in `cache` the times of the commit's files that set-up left alone, and of their folders."""
    times = {path: os.lstat(checkout / path).st_mtime_ns for path in set(_with_folders(untouched))}
    (cache / _FILE).write_text(json.dumps({"entries": _entries(git, commit), "times": times}))


def restore(cache: Path, git: Git, commit: str, checkout: Path) -> bool:
    """Give a fresh checkout of `commit` the times in `cache`, where it is as it was then. Return whether any is.

    None is once a file has been removed: make would not notice, and would pass a program that no longer links.
    """
    if not (cache / _FILE).exists():  # the caches of earlier releases have none
        return False
    recorded, now = json.loads((cache / _FILE).read_bytes()), _entries(git, commit)
    then = recorded["entries"]
    changed = [path for path, entry in now.items() if entry != then.get(path)]
    if then.keys() - now.keys() or any(_affects_all(path, now[path], then.get(path, "")) for path in changed):
        return False
    newer = set(_with_folders(changed))
    for path, time in recorded["times"].items():
        if path not in newer:
            with contextlib.suppress(FileNotFoundError):  # of a submodule that the user has since removed
                os.utime(f"{checkout}/{path}", ns=(time, time), follow_symlinks=False)
    return True


def _affects_all(path: str, *entries: str) -> bool:
    return bool(_AFFECTS_ALL.fullmatch(path.rpartition("/")[2])) or any(each.startswith(_SUBMODULE) for each in entries)


def _entries(git: Git, commit: str) -> dict[str, str]:
    """Return the mode and the object of each of the commit's files, by path."""
    lines = (line.partition("\t") for line in git("ls-tree", "-r", "-z", "--full-tree", commit).fields)
    return {path: entry for entry, _, path in lines}


def _with_folders(paths: Iterable[str]) -> Iterator[str]:
    """Yield each path, and each folder above it but the top."""
    for path in paths:
        while path:
            yield path
            path = path.rpartition("/")[0]
