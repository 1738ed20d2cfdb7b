"""Finding what a job changed in its checkout, by comparing it with a manifest that was taken before the job.

The manifest holds each file's inode and ctime, which a job cannot forge. Git's index will not do: it counts whole
seconds, so it has git read every file of a fresh checkout again.
"""

import json
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.base.files import write_atomic
from fleet.repo.filters import Filters
from fleet.repo.paths import Paths, is_cache, is_too_long, truncate_path
from fleet.repo.screening import screen
from fleet.repo.snapshots import Snapshots

_TICK_MILLISECONDS = 50  # the longest wait for the file system's clock to move


class Manifest(NamedTuple):
    """What a checkout held before its job started. It is stored out of the job's reach."""

    commit: str
    stamps: dict[str, str]  # from `stamps`, for each of the commit's paths
    extras: list[str]  # the copied files, and those from the setup cache. They stay out of commits

    @classmethod
    def load(cls, folder: Path) -> "Manifest | None":
        if not (file := folder / "origin.json").exists():
            return None
        stored = json.loads(file.read_bytes())
        return cls(stored["commit"], stored["stamps"], stored["withheld"])

    def store(self, folder: Path) -> None:
        stored = {"commit": self.commit, "stamps": self.stamps, "withheld": self.extras}
        write_atomic(folder / "origin.json", json.dumps(stored))


class Snapshot(NamedTuple):
    """The tree of a checkout's files, and what was wrong with them."""

    tree: str
    nested: list[str]  # nested repositories, whose files the tree holds
    withheld: dict[str, str]  # why the tree lacks the change to each of these paths


def take_snapshot(
    snapshots: Snapshots, path: Path, manifest: Manifest, filters: Filters, scratch: Path, index: Path | None = None
) -> Snapshot:
    """Record the checkout at `path` as a tree, in which fleet's own files stay as they were.

    `index` is a worktree's real index. It is set to the tree, so that the user's `git status` there is right.
    """
    left_out = Paths([*manifest.extras, *snapshots.fleet_files])

    def skip(name: str) -> bool:
        return name in left_out or is_cache(name)

    found = scan(path, manifest.stamps, skip)
    deleted = [name for name in found.deleted if name not in snapshots.fleet_files]
    with snapshots.git_on(path, manifest.commit, left_out, scratch) as git:
        unknown = git.new_files(deleted) if found.has_new_files or found.with_git else []
        new = sorted({truncate_path(name) for name in unknown if not skip(name)})
        nested = [name for name in new if name.endswith("/")]
        present = [name for name in found.touched if name not in snapshots.fleet_files]
        present += (name for name in new if not name.endswith("/"))
        present += (name for folder in nested for name in _nested_files(path, folder, skip))
        for name in present:
            _add_mode(path / name, stat.S_IRUSR)
        present, withheld = screen(git, present, filters)
        tree = git.write_tree(present, deleted)
        if index and git.index.exists():  # there is none if nothing changed
            shutil.copy2(git.index, index.with_name("fleet-index"))
            os.replace(index.with_name("fleet-index"), index)
    if unlisted := set(found.with_git) - set(nested):  # git overlooks a .git in a folder that it tracks
        files = snapshots.repository.files(tree)
        nested += (folder for folder in unlisted if any(name.startswith(folder) for name in files))
    return Snapshot(tree, sorted(nested), withheld)


class Scan(NamedTuple):
    """How a folder differs from its stamps."""

    touched: list[str]
    untouched: list[str]
    deleted: list[str]
    has_new_files: bool  # ignored or not
    with_git: list[str]  # folders below the top that hold a .git; each ends in a slash


def stamps(folder: Path) -> dict[str, str]:
    """Return a stamp for each path in a folder. A file's stamp changes once it is written or replaced."""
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
    """Compare a folder with earlier stamps, and make it safe for git. `skip` names new folders to pass over.

    Git overlooks a folder that it may not read, and waits for ever on a FIFO named .gitignore. So folders are made
    readable, and special files are deleted.
    """
    missing = {path for path, stamp in before.items() if stamp != "folder"}
    touched, untouched, with_git, has_new_files = [], [], [], False
    _add_mode(folder, stat.S_IRWXU)
    for path, entry in _walk(folder, lambda path: path not in before and (skip(path) or is_too_long(path))):
        if entry.name == ".git":
            with_git.append(path.removesuffix(".git"))
        elif entry.is_dir(follow_symlinks=False):
            _add_mode(f"{folder}/{path}", stat.S_IRWXU)
            has_new_files = has_new_files or is_too_long(path)
        elif not entry.is_file(follow_symlinks=False) and not entry.is_symlink():
            os.unlink(f"{folder}/{path}")
        elif path in missing:
            missing.remove(path)
            if _stamp(entry.stat(follow_symlinks=False)) != before[path]:
                touched.append(path)
            else:
                untouched.append(path)
        elif not skip(path):
            has_new_files = True
    return Scan(touched, untouched, sorted(missing), has_new_files, [path for path in with_git if path])


def _nested_files(folder: Path, nested: str, skip: Callable[[str], bool]) -> list[str]:
    """List the files of a nested repository, which git will not. A folder whose path is too long counts as one."""
    return [
        path
        for path, entry in _walk(folder, lambda path: skip(path) or is_too_long(path), nested)
        if entry.name != ".git" and not skip(path) and (is_too_long(path) or not entry.is_dir(follow_symlinks=False))
    ]


def _next_tick(folder: Path) -> int:
    """Return the file system's time, once it has passed that of every file so far. A coarse clock is not awaited."""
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


def _add_mode(path: str | Path, bits: int) -> None:
    mode = os.lstat(path).st_mode
    if mode & bits != bits and not stat.S_ISLNK(mode):
        os.chmod(path, mode | bits)


def _walk(top: Path, skip: Callable[[str], bool], folder: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield each entry below `top`/`folder`, with its path from `top`. Enters no link, .git or skipped folder.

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
