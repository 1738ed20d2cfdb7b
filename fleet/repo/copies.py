"""Copying to and from folders that a worker may have shaped. No link is ever followed."""

import contextlib
import fcntl
import os
import shutil
import stat
import sys
from pathlib import Path

_FICLONE = 0x40049409  # the Linux ioctl that makes a copy-on-write clone


def make_folders(top: Path, relative: Path) -> bool:
    """Create the folder `top`/`relative` and its parents. Returns False if a file or a link is in the way."""
    for part in relative.parts:
        top /= part
        if not os.path.lexists(top):
            top.mkdir()
        elif top.is_symlink() or not top.is_dir():
            return False
    return True


def keep_times(status: os.stat_result, path: str | Path) -> None:
    """Give a path the times in `status`, since build tools compare them."""
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)


class Copier:
    """Makes private copies, which share disk blocks where the file system can do that."""

    def __init__(self) -> None:
        self._clones = sys.platform == "linux"

    def copy(self, source: Path, top: Path, relative: str) -> None:
        """Copy a file or folder to `top`/`relative`. Nothing that is there already is overwritten.

        A copy has the times of its source, and a folder that was there keeps its own.
        """
        folders: dict[str, os.stat_result] = {}
        pending = [(str(source), str(top / relative))] if make_folders(top, Path(relative).parent) else []
        while pending:
            old, new = pending.pop()
            pending += ((f"{old}/{name}", f"{new}/{name}") for name in self._copy_entry(old, new, folders))
        for folder, status in folders.items():
            keep_times(status, folder)

    def _copy_entry(self, source: str, target: str, folders: dict[str, os.stat_result]) -> list[str]:
        """Copy one file, link or folder (without its contents). Notes a folder's times, and returns its names."""
        try:
            status = os.lstat(source)
        except FileNotFoundError:
            return []
        if stat.S_ISDIR(status.st_mode):
            try:
                os.mkdir(target, status.st_mode & 0o777 | 0o700)
            except FileExistsError:
                if not stat.S_ISDIR((status := os.lstat(target)).st_mode):
                    return []
            folders[target] = status
            return os.listdir(source)
        with contextlib.suppress(FileExistsError):
            if stat.S_ISLNK(status.st_mode):
                os.symlink(os.readlink(source), target)
                keep_times(status, target)
            elif stat.S_ISREG(status.st_mode):
                self._copy_file(source, target, status)
        return []

    def _copy_file(self, source: str, target: str, status: os.stat_result) -> None:
        with open(source, "rb", buffering=0) as old, open(target, "xb") as new:
            if self._clones:
                try:
                    fcntl.ioctl(new, _FICLONE, old.fileno())
                except OSError:
                    self._clones = False
            if not self._clones:
                shutil.copyfileobj(old, new)
                new.flush()
            os.chmod(new.fileno(), status.st_mode & 0o777)
            os.utime(new.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
