"""Detecting a full disk, and reserving room for the record that reports it."""

import errno
import os
from pathlib import Path

_FULL = 2**20  # bytes
_TIGHT = 256 * 2**20  # a program whose write fails often deletes what it had written
_ERRORS = (errno.ENOSPC, errno.EDQUOT)


def is_full(path: Path, said: str = "") -> bool:
    """Return whether the disk that holds `path` is full.

    `said` is what a failed program printed. Its complaint of a full disk counts only if little room is left.
    """
    disk = os.statvfs(path)
    if not disk.f_blocks:  # a file system that does not say
        return False
    free = (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize
    complains = any(os.strerror(number) in said for number in _ERRORS)
    return free < (_TIGHT if complains else _FULL) or bool(disk.f_files and not disk.f_ffree)


def lacks_room(error: BaseException) -> bool:
    """Return whether the error, or one that caused it, is a write that found no room."""
    if isinstance(error, OSError) and error.errno in _ERRORS:
        return True
    return error.__cause__ is not None and lacks_room(error.__cause__)


def reserve(path: Path, size: int) -> None:
    """Create a file that holds `size` bytes of the disk for `write_into`."""
    path.write_bytes(os.urandom(size))  # zeros would take no room on a disk that compresses


def write_into(reserved: Path, path: Path, data: str) -> None:
    """Write `path` in a reserve's own blocks, which unlike freed ones no other writer can take first."""
    with reserved.open("r+b") as file:
        file.write(data.encode())
        file.truncate()
    reserved.replace(path)
