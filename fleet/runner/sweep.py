"""Making a job's files safe to use, once nothing of the job is left running."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from fleet.base.files import remove, walk
from fleet.runner.secrets import Secrets

_CHUNK = 2**20
_LONGEST_FOLDER = os.pathconf("/", "PC_PATH_MAX") - 512  # bytes: leaves room for a name, and for a move to the archive


class OpenFolder:
    """A folder that is held open, so that it can be asked what became of it even after its removal."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        self._modified = os.fstat(self._descriptor).st_mtime_ns

    @property
    def was_removed(self) -> bool:
        return os.fstat(self._descriptor).st_nlink == 0

    @property
    def was_changed(self) -> bool:
        """Whether a file has been put into it or taken out."""
        return os.fstat(self._descriptor).st_mtime_ns != self._modified


def sweep(folder: Path, secrets: Secrets) -> list[str]:
    """Leave only folders and regular files, readable and free of secrets. Returns what it removed."""
    removed = []
    pending = [folder] if folder.is_dir() else []
    while pending:
        path = pending.pop()
        mode = path.lstat().st_mode
        if stat.S_ISDIR(mode) and len(os.fsencode(path)) <= _LONGEST_FOLDER:
            _permit(path, mode, 0o700)
            pending += [_renamed(entry, secrets) for entry in list(path.iterdir())]
        elif stat.S_ISREG(mode):
            _permit(path, mode, 0o400)
            if _holds(path, secrets):
                redact_file(path, secrets)
        else:
            remove(path)
            removed.append(str(path.relative_to(folder)))
    return sorted(removed)


def leaks(folder: Path, since: float, secrets: Secrets) -> Iterator[Path]:
    """The regular files that changed since that time and hold a secret."""
    if not secrets.longest:
        return
    for path in (Path(entry.path) for entry in walk(folder, skip=(".git", ".fleet"))):
        try:
            status = path.lstat()
            if stat.S_ISREG(status.st_mode) and status.st_ctime >= since and _holds(path, secrets):
                yield path
        except (FileNotFoundError, PermissionError):  # in place, others are at work too
            continue


def redact_file(path: Path, secrets: Secrets) -> None:
    folder = path.parent
    _permit(folder, folder.stat().st_mode, 0o700)
    clean = path.with_name(f".redacted-{os.urandom(6).hex()}")
    with path.open("rb") as source, clean.open("xb") as target:
        rest = b""
        while chunk := source.read(_CHUNK):
            data = secrets.redact(rest + chunk)
            target.write(data[: -secrets.longest])
            rest = data[-secrets.longest :]
        target.write(rest)
    clean.chmod(path.stat().st_mode & 0o777)
    clean.replace(path)


def _renamed(path: Path, secrets: Secrets) -> Path:
    """The path, moved to a name with no secret in it."""
    name = os.fsencode(path.name)
    if not secrets.found_in(name):
        return path
    return path.rename(path.with_name(f"{os.urandom(4).hex()}-{os.fsdecode(secrets.redact(name)[:200])}"))


def _holds(path: Path, secrets: Secrets) -> bool:
    if not secrets.longest:
        return False
    with path.open("rb") as file:
        rest = b""
        while chunk := file.read(_CHUNK):
            if secrets.found_in(rest + chunk):
                return True
            rest = chunk[-secrets.longest :]
    return False


def _permit(path: Path, mode: int, needed: int) -> None:
    if mode & needed != needed:
        path.chmod(mode & 0o777 | needed)
