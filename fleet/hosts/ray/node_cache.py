"""What a node keeps of one fleet from job to job: its repository, what set-up left, and shared/."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import platformdirs

from fleet.base import locks
from fleet.base.files import remove

_KEPT_SECONDS = 7 * 86400


def folder() -> Path:
    return platformdirs.user_cache_path("fleet") / "depots"


class NodeCache:
    """Locked from its opening until `unlock`, so that jobs which arrive together fetch a thing once."""

    def __init__(self, fleet: str) -> None:
        self.path = folder() / fleet
        self.git_dir = self.path / "git"
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with locks.held(folder() / "lock"):
            _prune()
            self.path.mkdir(exist_ok=True)
            os.utime(self.path)
            self.scratch = Path(tempfile.mkdtemp(prefix="job-", dir=self.path))
            locks.take(self.scratch / "held")  # for as long as this process lives
        self._lock = locks.take(self.path / "lock")

    def kept(self, name: str) -> Path:
        return self.path / "parcels" / name

    def unlock(self, used: Iterable[str]) -> None:
        """`used` names the parcels that this job needs, which are then kept for another week."""
        for name in used:
            os.utime(self.kept(name))
        os.close(self._lock)


def _prune() -> None:
    """Remove what dead jobs left, and the depots and parcels that no job has used for a week."""
    for depot in filter(Path.is_dir, folder().iterdir()):
        jobs = list(depot.glob("job-*"))
        dead = [job for job in jobs if locks.holder(job / "held") is None]
        unused = filter(_is_old, [*depot.glob("parcels/*"), depot] if dead == jobs else [])
        for path in [*unused, *dead]:
            with contextlib.suppress(OSError):  # its runner may still be on its way out
                remove(path)


def _is_old(path: Path) -> bool:
    return path.stat().st_mtime < time.time() - _KEPT_SECONDS
