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

from fleet.base.files import remove, write_atomic
from fleet.repo.filters import Filters
from fleet.repo.index_file import IndexFile
from fleet.repo.paths import Paths, is_cache, is_too_long, truncate_path
from fleet.repo.screening import screen
from fleet.repo.snapshots import Snapshots
from fleet.repo.submodule_changes import changed_pins, changes_inside

_TICK_MILLISECONDS = 50  # the longest wait for the file system's clock to move


class Manifest(NamedTuple):
    """What a checkout held before its job started. It is stored out of the job's reach."""

    commit: str
    stamps: dict[str, str]  # from `stamps`, for each of the commit's paths
    extras: list[str]  # the copied files, and those from the setup cache. They stay out of commits
    gitlinks: dict[str, str]  # the commit's own submodules, whose files are among the stamps

    @classmethod
    def load(cls, folder: Path) -> "Manifest | None":
        if not (file := folder / "origin.json").exists():
            return None
        stored = json.loads(file.read_bytes())
        return cls(stored["commit"], stored["stamps"], stored["withheld"], stored.get("gitlinks", {}))

    def store(self, folder: Path) -> None:
        stored = {"commit": self.commit, "stamps": self.stamps, "withheld": self.extras, "gitlinks": self.gitlinks}
        write_atomic(folder / "origin.json", json.dumps(stored))


class Snapshot(NamedTuple):
    """The tree of a checkout's files, and what was wrong with them."""

    tree: str
    nested: list[str]  # nested repositories, whose files the tree holds
    withheld: dict[str, str]  # why the tree lacks the change to each of these paths


def take_snapshot(
    snapshots: Snapshots,
    path: Path,
    manifest: Manifest,
    filters: Filters,
    scratch: Path,
    index: Path | None = None,
    job_git_dir: Path | None = None,
) -> Snapshot:
    """Record the checkout at `path` as a tree, in which fleet's own files stay as they were.

    `index` is a worktree's real index. It is set to the tree, so that the user's `git status` there is right.
    `job_git_dir` is given to have the pins that the job changed there withheld.
    """
    left_out = Paths([*manifest.extras, *snapshots.fleet_files])

    def skip(name: str) -> bool:
        return name in left_out or is_cache(name)

    found = scan(path, manifest.stamps, skip)
    submodules, in_submodule = snapshots.submodules.of(manifest.commit, manifest.gitlinks), Paths(manifest.gitlinks)
    for folder in {f"{each.path}/" for each in submodules}.intersection(found.with_git):
        remove(path / folder / ".git")  # the job may have written it, and the user's git would obey it
    with_git = [folder for folder in found.with_git if folder not in in_submodule]
    for name in found.touched:
        _add_mode(path / name, stat.S_IRUSR)
    unrecorded = changes_inside(
        snapshots, path, submodules, scratch, touched=found.touched, deleted=found.deleted, new=found.new
    )
    # A file at one of these would take a submodule's place in the tree.
    around = {str(folder) for name in manifest.gitlinks for folder in Path(name).parents}

    def is_work(name: str) -> bool:
        return not (name in snapshots.fleet_files or name in in_submodule or name in around)

    deleted = list(filter(is_work, found.deleted))
    with snapshots.git_on(path, manifest.commit, left_out, scratch) as git:
        unknown = git.new_files(deleted) if found.new or with_git else []
        new = sorted({truncate_path(name) for name in unknown if not skip(name) and is_work(name)})
        nested = [name for name in new if name.endswith("/")]
        present = list(filter(is_work, found.touched))
        present += (name for name in new if not name.endswith("/"))
        present += (name for folder in nested for name in _nested_files(path, folder, skip))
        for name in present:
            _add_mode(path / name, stat.S_IRUSR)
        present, deleted, pointers, withheld = screen(git, present, deleted, filters)
        tree = git.write_tree(present, deleted, pointers)
        if job_git_dir and (submodules or ".gitmodules" in present):
            unrecorded |= changed_pins(git, job_git_dir, manifest.gitlinks, submodules)
        if index and git.index.exists():  # there is none if nothing changed
            if pointers:
                IndexFile(git.index, snapshots.repository).note_as_unchanged(path, pointers)
            shutil.copy2(git.index, index.with_name("fleet-index"))
            os.replace(index.with_name("fleet-index"), index)
    if unlisted := set(with_git) - set(nested):  # git overlooks a .git in a folder that it tracks
        files = snapshots.repository.files(tree)
        nested += (folder for folder in unlisted if any(name.startswith(folder) for name in files))
    return Snapshot(tree, sorted(nested), withheld | unrecorded)


class Scan(NamedTuple):
    """How a folder differs from its stamps."""

    touched: list[str]
    untouched: list[str]
    deleted: list[str]
    new: list[str]  # ignored or not. A folder whose path is too long counts as a file
    with_git: list[str]  # folders below the top that hold a .git; each ends in a slash


def stamps(folder: Path) -> dict[str, str]:
    """Return a stamp for each path in a folder. A file's stamp changes once it is written or replaced."""
    now = _next_tick(folder)  # a file from this tick of the clock could change and keep its time
    found = {}
    for path, entry in _walk(folder, lambda path: False):
        if entry.is_dir(follow_symlinks=False):
            found[path] = "folder"
        elif entry.name != ".git":
            status = entry.stat(follow_symlinks=False)
            found[path] = _stamp(status) if status.st_ctime_ns < now else ""
    return found


def scan(folder: Path, before: Mapping[str, str], skip: Callable[[str], bool]) -> Scan:
    """Compare a folder with earlier stamps, and make it safe for git. `skip` names new folders to pass over.

    Git overlooks a folder that it may not read, and waits for ever on a FIFO named .gitignore. So folders are made
    readable, and special files are deleted.
    """
    missing = {path for path, stamp in before.items() if stamp != "folder"}
    touched, untouched, with_git, new = [], [], [], []
    _add_mode(folder, stat.S_IRWXU)
    for path, entry in _walk(folder, lambda path: path not in before and (skip(path) or is_too_long(path))):
        if entry.name == ".git":
            with_git.append(path.removesuffix(".git"))
        elif entry.is_dir(follow_symlinks=False):
            _add_mode(f"{folder}/{path}", stat.S_IRWXU)
            if is_too_long(path):
                new.append(path)
        elif not entry.is_file(follow_symlinks=False) and not entry.is_symlink():
            os.unlink(f"{folder}/{path}")
        elif path in missing:
            missing.remove(path)
            if _stamp(entry.stat(follow_symlinks=False)) != before[path]:
                touched.append(path)
            else:
                untouched.append(path)
        elif not skip(path):
            new.append(path)
    return Scan(touched, untouched, sorted(missing), new, [path for path in with_git if path])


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
