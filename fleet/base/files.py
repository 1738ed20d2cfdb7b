"""File operations that survive a crash, and that are safe on folders which a worker wrote."""

import contextlib
import os
import re
import stat
import threading
from collections.abc import Container, Iterator
from io import BufferedReader
from pathlib import Path


def write_atomic(path: Path, data: str | bytes, *, mode: int = 0o666, sync: bool = False) -> None:
    """Replace `path` in one step. A link that stands there is replaced, not followed."""
    _remove_leftovers(path)
    temporary = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_ident()}.tmp")
    try:
        while True:
            temporary.unlink(missing_ok=True)
            with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(data.encode(errors="replace") if isinstance(data, str) else data)
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
            with contextlib.suppress(FileNotFoundError):  # another writer took it for a leftover
                return os.replace(temporary, path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def _remove_leftovers(path: Path) -> None:
    """Delete the temporary files of killed writers, which would otherwise pass for a worker's files."""
    start = f".{path.name}."
    with contextlib.suppress(OSError):
        for name in os.listdir(path.parent):
            if name.startswith(start) and re.fullmatch(r"\d+-\d+\.tmp", name.removeprefix(start)):
                path.with_name(name).unlink(missing_ok=True)


def open_regular(path: Path) -> BufferedReader | None:
    """Open a regular file for reading. Return None for a link, a FIFO or no file at all."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return None
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        return open(descriptor, "rb")
    os.close(descriptor)
    return None


def read_text(path: Path, limit: int, *, tail: bool = False) -> str | None:
    """Return the first (or last) `limit` bytes of a regular file, or None for anything else."""
    if not (file := open_regular(path)):
        return None
    with file:
        if tail:
            file.seek(max(0, os.fstat(file.fileno()).st_size - limit))
        return file.read(limit).decode(errors="replace")


def stamp(path: Path) -> tuple[int, int, int] | None:
    """Return a value that changes when the file or folder is written or replaced. None if it is not there."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def walk(folder: Path, skip: Container[str] = ()) -> Iterator[os.DirEntry[str]]:
    """Yield each entry below a folder, parents first. Enter no link, unreadable folder or folder named in `skip`.

    Before Python 3.12, `os.walk` and `rglob` recurse, and fail on a tree that is a thousand folders deep.
    """
    pending = [str(folder)]
    while pending:
        try:
            entries = list(os.scandir(pending.pop()))
        except OSError:
            continue
        yield from entries
        pending += (entry.path for entry in entries if entry.name not in skip and entry.is_dir(follow_symlinks=False))


def remove(path: Path) -> None:
    """Delete a file or a tree, however deep or read-only, without following any link."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    import shutil  # slow to import, and most runners never get here

    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        import subprocess

        script = 'chmod -R u+rwX "$0" 2>/dev/null; rm -rf "$0"'
        done = subprocess.run(["sh", "-c", script, path.absolute()], env={"PATH": os.defpath}, capture_output=True)
        if done.returncode:
            raise OSError(os.fsdecode(done.stderr[-400:]).strip()) from None


def find_repository(start: Path) -> Path | None:
    """Return the nearest folder, from `start` upwards, that has a `.git`."""
    return next((folder for folder in (start, *start.parents) if os.path.exists(folder / ".git")), None)


def make_ignored(folder: Path) -> None:
    """Create one of fleet's folders with a .gitignore of its own, which keeps it out of the user's `git status`."""
    if not (folder / ".gitignore").exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomic(folder / ".gitignore", "*\n")


def after_move(path: Path, old: Path, new: Path) -> Path:
    """Return where `path` is now, given that the folder `old` is now at `new`.

    The names in which both end did not change, so it is the folder above those that moved, with all that it holds.
    """
    while old.name and old.name == new.name:
        old, new = old.parent, new.parent
    return new / path.relative_to(old) if path.is_relative_to(old) else path
