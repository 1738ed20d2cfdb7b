"""The part of a setup cache that jobs share through an overlay, and whether an overlay works here.

A folder that is in an overlay's lower layer cannot be renamed in one step, which `git mv` needs, and mounting one has
a cost. So only what is large is shared. The rest is copied.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.base import locks
from fleet.base.digest import digest
from fleet.base.errors import FleetError
from fleet.base.files import read_text, remove, walk, write_atomic
from fleet.repo.copies import Copier
from fleet.sandbox.environment import without_folders
from fleet.sandbox.overlays import UNFIT, are_merged
from fleet.sandbox.rights import Mount, Program, Rights, Sandbox

SHARED = "shared"  # the folder, in a cache, of the lower layers
_FEW_ENTRIES, _FEW_BYTES = 64, 1 << 20  # so much is quicker to copy than to mount
_SAMPLE = "sample"
# A file system that lacks extended attributes or whiteouts can be mounted all the same, and fails only here.
_TRIAL = "echo more >>file; rm -r folder; mkdir folder; test ! -e folder/file"
_PATIENCE = 60  # seconds


class _Size(NamedTuple):
    entries: int
    bytes: int


def large(top: Path, paths: Iterable[str]) -> set[str]:
    """Return those of the files and folders below `top` that are to be shared.

    Small files and bytecode in a tracked folder never are, so that the folder can still be renamed. They number about
    as many as the tracked files, which each job is given anyway.
    """
    sizes = {path: _size(top / path) for path in paths if os.path.basename(path.rstrip("/")) != "__pycache__"}
    entries, bytes_, shared = 0, 0, set()
    for path, size in sorted(sizes.items(), key=lambda item: (item[1].bytes > _FEW_BYTES, item[1])):
        if "/" in path and not path.endswith("/") and size.bytes <= _FEW_BYTES:
            continue
        entries, bytes_ = entries + size.entries, bytes_ + size.bytes
        if entries > _FEW_ENTRIES or bytes_ > _FEW_BYTES:
            shared.add(path)
    return shared


def home_layer(cache: Path) -> str | None:
    """Return the lower layer that a cache has for a job's home, if it has one."""
    return str(folder) if (folder := cache / SHARED / "home").exists() else None


def any_in_checkouts(caches: Path) -> bool:
    """Return whether any of the caches in this folder has a lower layer for checkouts."""
    return any(caches.glob(f"*/{SHARED}/files"))


def add_sample(cache: Path) -> None:
    """Give a cache the files on which an overlay is tried. They have the owner and the file system of the rest."""
    (folder := cache / SHARED / _SAMPLE / "folder").mkdir(parents=True)
    (folder / "file").touch()
    (folder.parent / "file").touch()


class Overlays:
    """Finds out whether overlays work, by running a job on one.

    `launcher` is the environment from which jobs' sandboxes are started. Like theirs, the trial's takes no program from
    the `untrusted` folders.
    """

    def __init__(self, sandbox: Sandbox, launcher: Mapping[str, str], untrusted: Collection[Path]) -> None:
        self._sandbox, self._launcher = sandbox, without_folders(launcher, untrusted)
        self._version: str | None = None

    def work(self, cache: Path, checkout: Path, scratch: Path) -> bool:
        """Return whether the empty folder `checkout`, and a home in `scratch`, can lie on top of this cache.

        The answer is kept in the cache, since on a cluster's node no process outlives a job.
        """
        if not (self._sandbox.overlays and (cache / SHARED).is_dir() and _share_a_mount(checkout, scratch)):
            return False
        if (cache / SHARED / UNFIT).exists():
            return False
        self._version = self._version or self._sandbox.version(self._launcher)
        boot = read_text(Path("/proc/sys/kernel/random/boot_id"), 100)
        answer = cache / SHARED / f"tried-{digest(self._version, boot, os.getuid(), scratch.stat().st_dev)}"
        if not answer.exists():
            with locks.held(cache / SHARED / "lock"):
                if not answer.exists():
                    write_atomic(answer, self._try(cache / SHARED / _SAMPLE, checkout / "trial", scratch / "trial"))
        return answer.read_bytes() == b""

    def _try(self, lower: Path, upper: Path, scratch: Path) -> str:
        """Return what went wrong with an overlay of `upper` on `lower`, and nothing if it works."""
        home, tmp, log = (scratch / name for name in ("home", "tmp", "log"))
        mount = Mount(str(upper), "/trial", True, str(lower))
        try:
            for folder in (upper, home, tmp):
                folder.mkdir(parents=True, exist_ok=True)
            with open(os.devnull, "rb") as nothing, open(log, "wb") as output:
                program = Program(("sh", "-ec", _TRIAL), {}, nothing.fileno(), output.fileno(), output.fileno())
                rights = Rights(mount.target, str(home), str(tmp), (mount,))
                code = self._sandbox.start(program, rights, self._launcher).wait_or_kill(_PATIENCE)
            return f"exit code {code}: {read_text(log, 4096)}" if code else ""
        except FleetError as error:
            return str(error)
        finally:
            remove(upper)
            remove(scratch)


def flatten(upper: Path, lower: Path) -> None:
    """Make an ended job's folder hold all that the job saw there, so that it needs its lower layer no longer.

    It can be redone after a crash at any point.
    """
    if not is_flattened(upper):
        _copy_up(upper, lower)
        _flattened_mark(upper).touch()  # before the whiteouts go, which alone say what must not be copied
    for entry in walk(upper):
        with contextlib.suppress(PermissionError):
            if stat.S_ISCHR(entry.stat(follow_symlinks=False).st_mode):
                os.unlink(entry.path)


def is_flattened(upper: Path) -> bool:
    """Return whether a folder may have lost its whiteouts to `flatten`, so that it must lie on no lower layer."""
    return _flattened_mark(upper).exists()


def _flattened_mark(upper: Path) -> Path:
    return upper.with_name(f"{upper.name}-flattened")


def _copy_up(upper: Path, lower: Path) -> None:
    """Copy into `upper` what shows through from `lower`. Each file or folder appears whole or not at all."""
    copier, partial = Copier(), upper.with_name(f"{upper.name}-partial")
    pending = [Path()] if lower.is_dir() else []
    while pending:
        folder = pending.pop()
        for path in (folder / name for name in os.listdir(lower / folder)):
            if are_merged(str(upper / path), str(lower / path)):
                pending.append(path)
            elif not os.path.lexists(upper / path):
                remove(partial)
                copier.copy(lower / path, partial.parent, partial.name)
                with contextlib.suppress(PermissionError):  # the job has locked the folder
                    os.rename(partial, upper / path)
    remove(partial)


def _share_a_mount(empty: Path, other: Path) -> bool:
    """Return whether two folders are in one mount, as an upper layer and its work folder must be."""
    try:
        os.rename(empty / "nothing", other / "nothing")  # the kernel compares the mounts before it looks for the file
    except OSError as error:
        return error.errno != errno.EXDEV
    return True


def _size(path: Path) -> _Size:
    below = [] if path.is_symlink() else [entry.stat(follow_symlinks=False) for entry in walk(path)]
    files = (status for status in (path.lstat(), *below) if stat.S_ISREG(status.st_mode))
    return _Size(1 + len(below), sum(status.st_size for status in files))
