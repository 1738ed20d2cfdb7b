"""Throwaway files for a job that must leave no trace: a folder that removes itself, and rights to write only copies."""

import contextlib
import os
import shutil
import stat
import time
from collections.abc import Collection, Container, Iterator
from pathlib import Path

from fleet.base import locks
from fleet.base.files import remove
from fleet.repo.copies import make_folders
from fleet.runner.job import JobFolder
from fleet.sandbox.rights import Mount, Rights, mount_at
from fleet.sandbox.strays import end_strays

_PREFIX = "throwaway-"
_REMOVALS = 50  # tries, while a git or a sandbox that outlived its caller may still write


@contextlib.contextmanager
def throwaway_folder(parent: Path) -> Iterator[JobFolder]:
    """Yield a new job folder in `parent`, and remove it and its processes afterwards. Call this before any thread.

    If this process is killed, a child that waits for that does it. If both are, as by a power cut, the next call does.
    """
    for lock in parent.glob(f"{_PREFIX}*.lock"):
        if locks.holder(lock) is None:
            _remove(lock)
    lock = parent / f"{_PREFIX}{os.urandom(6).hex()}.lock"
    ended, alive = os.pipe()
    if not (cleaner := os.fork()):
        try:
            os.setsid()
            os.closerange(0, ended)
            os.close(alive)
            os.read(ended, 1)
            _remove(lock)
        finally:
            os._exit(0)
    os.close(ended)
    try:
        with locks.held(lock):
            folder = JobFolder(lock.with_suffix(""))
            folder.home.mkdir(parents=True)
            folder.tmp.mkdir()
            yield folder
    finally:
        os.close(alive)
        os.waitpid(cleaner, 0)
        _remove(lock)


def _remove(lock: Path) -> None:
    folder = JobFolder(lock.with_suffix(""))
    if folder.path.exists():
        end_strays(str(folder.tmp))
    for _ in range(_REMOVALS):
        with contextlib.suppress(OSError):
            remove(folder.path)
            return lock.unlink(missing_ok=True)
        time.sleep(0.1)
    return None


def writing_only_copies(rights: Rights, folder: JobFolder, kept: Collection[Path], *, remaps: bool) -> Rights:
    """Return the rights, changed so that nothing in the folders `kept` can be written.

    A writable mount inside one becomes a copy in `folder`. Inside a writable mount, they become read-only.
    """
    real = {path.resolve() for path in kept}
    outermost = [path for path in real if real.isdisjoint(path.parents)]
    covered = {*rights.hidden, *(mount.target for mount in rights.mounts)}
    guards, mounts, copies = [], [], []
    for n, mount in enumerate(rights.mounts):
        source = Path(os.path.realpath(mount.source))
        if not (mount.writable and source.exists()) or source.is_relative_to(folder.path.resolve()):
            mounts.append(mount)
        elif any(map(source.is_relative_to, outermost)):
            copies.append(mount._replace(source=str(folder.path / f"copy-{n}")))
            below = [
                Path(path).relative_to(mount.target) for path in covered if Path(path).is_relative_to(mount.target)
            ]
            hidden = map(Path, map(os.path.realpath, rights.hidden))
            _copy(source, Path(copies[-1].source), {*(source / path for path in below), *hidden})
            mounts.append(copies[-1])
        else:
            inside = (path for path in outermost if path.is_relative_to(source))
            guards += [Mount(str(path), str(mount.target / path.relative_to(source))) for path in inside]
            mounts.append(mount)
    rights = rights._replace(mounts=(*guards, *mounts))
    if remaps:
        return rights
    for copy in copies:  # links stand in for the mounts inside it
        for mount in sorted(mounts, key=lambda mount: mount.target):
            if Path(copy.target) in Path(mount.target).parents:
                _link(Path(copy.source), Path(mount.target).relative_to(copy.target), mount.source)
    return rights._replace(cwd=unmapped(rights.cwd, rights))


def unmapped(path: str, rights: Rights) -> str:
    """Return where a job finds a path in a sandbox that cannot remap, and so shows each copy where it lies."""
    nearest = mount_at(path, rights.mounts)
    return str(nearest.source / Path(path).relative_to(nearest.target)) if nearest else path


def _link(top: Path, relative: Path, target: str) -> None:
    if os.path.exists(target) and make_folders(top, relative.parent) and not os.path.lexists(top / relative):
        (top / relative).symlink_to(target)


def _copy(source: Path, target: Path, skip: Container[Path]) -> None:
    """Copy a file or a tree that a running job may be changing, less what is in `skip`, unreadable, or just gone.

    Each thing is checked once it is open, so a link that a job puts on the way to it leads the copy nowhere else.
    """
    pending = [(source, target, source.lstat())]
    while pending:
        old, new, status = pending.pop()
        try:
            descriptor = os.open(old, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        except OSError:
            continue
        try:
            if not os.path.samestat(status, os.fstat(descriptor)):
                continue
            if stat.S_ISREG(status.st_mode):
                _copy_file(descriptor, new, status)
                continue
            new.mkdir(status.st_mode & 0o777 | 0o700)
            for entry in [each for each in os.scandir(descriptor) if old / each.name not in skip]:
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    found = entry.stat(follow_symlinks=False)
                    if stat.S_ISLNK(found.st_mode):
                        os.symlink(os.readlink(entry.name, dir_fd=descriptor), new / entry.name)
                    elif stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode):
                        pending.append((old / entry.name, new / entry.name, found))
        finally:
            os.close(descriptor)


def _copy_file(descriptor: int, target: Path, status: os.stat_result) -> None:
    with open(descriptor, "rb", buffering=0, closefd=False) as old, open(target, "xb") as new:
        with contextlib.suppress(OSError, AttributeError):  # on Linux, this shares disk blocks where it can
            os.copy_file_range(descriptor, new.fileno(), status.st_size)
        shutil.copyfileobj(old, new)
    os.chmod(target, status.st_mode & 0o777)
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))  # build tools compare times
