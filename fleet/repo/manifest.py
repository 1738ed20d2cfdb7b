"""How a checkout began, and from that, what a job has made of it."""

import json
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.base.files import write_atomic
from fleet.repo.filters import Filters
from fleet.repo.paths import Paths, is_cache, is_too_long, shortened
from fleet.repo.screening import screen
from fleet.repo.snapshots import Snapshots


class Manifest(NamedTuple):
    """It is kept out of the job's reach."""

    commit: str
    stamps: dict[str, str]  # of the commit's files
    withheld: list[str]  # copied files, and what set-up left

    @classmethod
    def load(cls, folder: Path) -> "Manifest | None":
        file = folder / "origin.json"
        return cls(**json.loads(file.read_bytes())) if file.exists() else None

    def store(self, folder: Path) -> None:
        write_atomic(folder / "origin.json", json.dumps(self._asdict()))


class Snapshot(NamedTuple):
    tree: str
    nested: list[str]  # repositories, whose files the tree holds
    withheld: dict[str, str]  # why the tree lacks the change to each of these paths


def read_tree(
    snapshots: Snapshots,
    path: Path,
    origin: Manifest,
    entries: Paths,
    filters: Filters,
    scratch: Path,
    shown: Path | None = None,
) -> Snapshot:
    """What a checkout holds. `entries` stay as they were; the index `shown` gets the tree."""
    left_out = Paths([*origin.withheld, *entries])

    def skip(name: str) -> bool:
        return name in left_out or is_cache(name)

    found = scan(path, origin.stamps, skip)
    deleted = [name for name in found.deleted if name not in entries]
    with snapshots.reading(path, origin.commit, left_out, scratch) as reader:
        unknown = reader.new_files(deleted) if found.grown or found.with_git else []
        new = sorted({shortened(name) for name in unknown if not skip(name)})
        nested = [name for name in new if name.endswith("/")]
        present = [name for name in found.touched if name not in entries]
        present += (name for name in new if not name.endswith("/"))
        present += (name for folder in nested for name in files_in(path, folder, skip))
        make_readable(path, present)
        present, withheld = screen(reader, present, filters)
        tree = reader.record(present, deleted)
        if shown and reader.index.exists():  # there is none if nothing changed
            shutil.copy2(reader.index, shown.with_name("fleet-index"))
            os.replace(shown.with_name("fleet-index"), shown)
    if unlisted := set(found.with_git) - set(nested):  # git overlooks a .git in a folder that it tracks
        files = snapshots.repository.files(tree)
        nested += (folder for folder in unlisted if any(name.startswith(folder) for name in files))
    return Snapshot(tree, sorted(nested), withheld)


_TICK_MILLISECONDS = 50  # at most


class Scan(NamedTuple):
    touched: list[str]
    deleted: list[str]
    grown: bool  # whether there are new files, ignored or not
    with_git: list[str]  # folders below the top that hold a .git; each ends in a slash


def stamps(folder: Path) -> dict[str, str]:
    """Something for each file and folder that differs once a file is written or another takes its place."""
    now = _next_tick(folder)  # a file from this tick of the clock could change and keep its time
    found = {}
    for path, entry in _walk(folder, lambda path: False):
        if entry.is_dir(follow_symlinks=False):
            found[path] = "folder"
        else:
            status = entry.stat(follow_symlinks=False)
            found[path] = _stamp(status) if status.st_ctime_ns < now else ""
    found.pop(".git", None)
    return found


def scan(folder: Path, before: Mapping[str, str], skip: Callable[[str], bool]) -> Scan:
    """Compare with earlier stamps, and make the folder fit for git. `skip` names new folders to pass over.

    Git overlooks a folder that it may not read, and waits for ever on a FIFO named .gitignore.
    """
    missing = {path for path, stamp in before.items() if stamp != "folder"}
    touched, with_git, grown = [], [], False
    _permit(folder, stat.S_IRWXU)
    for path, entry in _walk(folder, lambda path: path not in before and (skip(path) or is_too_long(path))):
        if entry.name == ".git":
            with_git.append(path.removesuffix(".git"))
        elif entry.is_dir(follow_symlinks=False):
            _permit(f"{folder}/{path}", stat.S_IRWXU)
            grown = grown or is_too_long(path)
        elif not entry.is_file(follow_symlinks=False) and not entry.is_symlink():
            os.unlink(f"{folder}/{path}")
        elif path in missing:
            missing.remove(path)
            if _stamp(entry.stat(follow_symlinks=False)) != before[path]:
                touched.append(path)
        elif not skip(path):
            grown = True
    return Scan(touched, sorted(missing), grown, [path for path in with_git if path])


def files_in(folder: Path, nested: str, skip: Callable[[str], bool]) -> list[str]:
    """The files of a nested repository, which git will not list. A folder whose path is too long counts as one."""
    return [
        path
        for path, entry in _walk(folder, lambda path: skip(path) or is_too_long(path), nested)
        if entry.name != ".git" and not skip(path) and (is_too_long(path) or not entry.is_dir(follow_symlinks=False))
    ]


def make_readable(folder: Path, paths: Iterable[str]) -> None:
    for path in paths:
        _permit(folder / path, stat.S_IRUSR)


def _next_tick(folder: Path) -> int:
    """The file system's time, once it has passed that of every file so far. A coarse clock is not waited for."""
    os.utime(folder)
    start = folder.stat().st_ctime_ns
    for _ in range(_TICK_MILLISECONDS):
        os.utime(folder)
        if (now := folder.stat().st_ctime_ns) > start:
            return now
        time.sleep(0.001)
    return start


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_ctime_ns}"


def _permit(path: str | Path, bits: int) -> None:
    mode = os.lstat(path).st_mode
    if mode & bits != bits and not stat.S_ISLNK(mode):
        os.chmod(path, mode | bits)


def _walk(top: Path, skip: Callable[[str], bool], folder: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each entry below `top`/`folder`, with its path from `top`. Enters no link, .git or skipped folder.

    An entry is good only until the next: it reads its status through its open folder, which spares a path look-up.
    """
    folders = [folder]
    while folders:
        folder = folders.pop()
        descriptor = os.open(f"{top}/{folder}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            for entry in list(os.scandir(descriptor)):
                path = folder + entry.name
                yield path, entry
                if entry.is_dir(follow_symlinks=False) and entry.name != ".git" and not skip(path):
                    folders.append(f"{path}/")
        finally:
            os.close(descriptor)
