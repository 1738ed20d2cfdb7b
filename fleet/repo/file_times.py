"""The times that a checkout's files had during set-up. A job gets them back, so that set-up's build is not stale.

Build tools compare times, and git gives each file the time of its checkout. A file that differs from set-up's keeps
that time, so what depends on it is built again. So does each file whose build could miss the change: an old time in
the wrong place lets broken work pass the gate, and a new one costs only a rebuild.
"""

import contextlib
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from fleet.base.digest import digest
from fleet.base.files import read_text, walk
from fleet.repo import trees
from fleet.repo.git import Git

_FILE, _COPIES = "times.json", "copies.digest"
# After a change to one of these, files whose times say nothing of it may build, or be written, in another way.
_AFFECTS_ALL = re.compile(r"(?:GNUm|M|m)akefile(?:\..*)?|.*\.(?:mk|mak|make)|\.gitattributes", re.DOTALL)
_LINK_OR_SUBMODULE = ("120000", "160000")  # make goes by the times of what these lead to
_CONFIGURES = ("CMakeLists.txt", "meson.build")  # what these list or read is looked at again only once they are new
# Each starts with a fixed character, which makes the search several times faster.
_READS_A_FILE = (re.compile(r"\n[^\w\n]{0,40}+s?include\b(.*)"), re.compile(r"\$[({](?:shell|file) (.*)"))
_NAME = re.compile(r"[\w.+-]+")
_TEXT_LIMIT = 1 << 20


def record(cache: Path, git: Git, commit: str, checkout: Path, untouched: Collection[str]) -> None:
    """Save in `cache` the times of the commit's files that set-up left alone, and of their folders."""
    times = {path: os.lstat(checkout / path).st_mtime_ns for path in set(_with_folders(untouched))}
    readers: dict[str, list[str]] = {}
    for path in untouched:
        for name in _names_read_by(checkout / path):
            readers.setdefault(name, []).append(path)
    (cache / _FILE).write_text(json.dumps({"entries": _entries(git, commit), "times": times, "readers": readers}))


def record_copies(cache: Path, checkout: Path, copied: Iterable[str]) -> None:
    """Save in `cache` how the files that `copy` brought stood when set-up ended."""
    (cache / _COPIES).write_text(_digest_of_times(checkout, copied))


def hold_with(cache: Path, top: Path, copied: Iterable[str]) -> bool:
    """Whether `cache` has times, and they hold beside these files of the user's. Earlier releases recorded none.

    A file that the user has made since may be an object of other sources, and would be newer than these.
    """
    return read_text(cache / _COPIES, 1000) == _digest_of_times(top, copied)


def restore(cache: Path, git: Git, commit: str, checkout: Path) -> bool:
    """Give a fresh checkout of `commit` the times in `cache`, where it is as it was then. Return whether any is.

    None is once a file has been removed: make would not notice, and would pass a program that no longer links.
    """
    recorded, now = json.loads((cache / _FILE).read_bytes()), _entries(git, commit)
    then, times = recorded["entries"], recorded["times"]
    changed = [path for path, entry in now.items() if entry != then.get(path)]
    sides = (entries.get(path, "") for path in changed for entries in (then, now))
    if then.keys() - now.keys() or any(entry.startswith(_LINK_OR_SUBMODULE) for entry in sides):
        return False
    newer = _with_readers([*changed, *(now.keys() - times.keys())], recorded["readers"])  # set-up's edits are undone
    if any(_AFFECTS_ALL.fullmatch(os.path.basename(path)) for path in newer):
        return False
    newer.update(_with_folders(changed), (path for path in times if changed and os.path.basename(path) in _CONFIGURES))
    for path, time in times.items():
        if path not in newer:
            with contextlib.suppress(FileNotFoundError):  # of a submodule that the user has since removed
                os.utime(f"{checkout}/{path}", ns=(time, time), follow_symlinks=False)
    return True


def _names_read_by(file: Path) -> set[str]:
    """Return the names of the files that this one may include. Many makefiles do not list those, such as headers."""
    if file.is_symlink():
        return {file.readlink().name}
    is_text = "\0" not in (read_text(file, 1000) or "")
    text = f"\n{read_text(file, _TEXT_LIMIT) or ''}" if is_text else ""
    return {name for pattern in _READS_A_FILE for line in pattern.findall(text) for name in _NAME.findall(line)}


def _with_readers(paths: Iterable[str], readers: Mapping[str, list[str]]) -> set[str]:
    """Return the paths, and all that include one of them, directly or not. Names alone count: one may hide another."""
    found, pending = set[str](), list(paths)
    while pending:
        if (path := pending.pop()) not in found:
            found.add(path)
            pending += readers.get(os.path.basename(path), ())
    return found


def _digest_of_times(top: Path, paths: Iterable[str]) -> str:
    """Sum up the times of these files, where a folder ends in a slash and stands for its contents."""
    times = {}
    for path in paths:
        below = (each.path for each in walk(top / path, skip=(".git",)) if not each.is_dir(follow_symlinks=False))
        for file in below if path.endswith("/") else [f"{top}/{path}"]:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                times[file.removeprefix(str(top))] = os.lstat(file).st_mtime_ns
    return digest(sorted(times.items()))


def _entries(git: Git, commit: str) -> dict[str, str]:
    """Return the mode and the object of each of the commit's files, by path."""
    return {path: f"{entry.mode} {entry.kind} {entry.id}" for path, entry in trees.entries(git, commit).items()}


def _with_folders(paths: Iterable[str]) -> Iterator[str]:
    """Yield each path, and each folder above it but the top."""
    for path in paths:
        while path:
            yield path
            path = path.rpartition("/")[0]
