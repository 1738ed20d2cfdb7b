"""What a node keeps of a fleet from job to job: its repository, its setup cache, its copied files and shared/."""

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
    """Return the folder that holds the caches of all fleets on this node."""
    return platformdirs.user_cache_path("fleet") / "depots"


class NodeCache:
    """One job's handle on a fleet's cache, with a `scratch` folder for that job.

    The cache is locked from its opening until `unlock`, so that jobs which arrive together fetch a thing once.
    """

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

    def archive(self, name: str) -> Path:
        """Return where the cached archive of that name lies, unpacked."""
        return self.path / "parcels" / name

    def unlock(self, used: Iterable[str]) -> None:
        """Let the next job in. `used` names the archives that this job needs, which are kept for another week."""
        for name in used:
            os.utime(self.archive(name))
        os.close(self._lock)


def _prune() -> None:
    """Remove what dead jobs left, and the caches and archives that no job has used for a week."""
    for cache in filter(Path.is_dir, folder().iterdir()):
        jobs = list(cache.glob("job-*"))
        dead = [job for job in jobs if locks.holder(job / "held") is None]
        idle = [*cache.glob("parcels/*"), cache] if dead == jobs else []
        unused = [path for path in idle if path.stat().st_mtime < time.time() - _KEPT_SECONDS]
        for path in [*unused, *dead]:
            with contextlib.suppress(OSError):  # its runner may still be on its way out
                remove(path)
