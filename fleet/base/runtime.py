"""The user's private folder in /tmp, which no job sees."""

import os
import stat
from pathlib import Path

from fleet.base.errors import FleetError

# Not $TMPDIR: every shell must find the same folder, and a socket's path holds about 100 bytes.
RUNTIME = Path(f"/tmp/fleet-{os.getuid()}")


def make_runtime(folder: Path) -> None:
    """Create a folder in RUNTIME, refusing a RUNTIME that someone else could open."""
    RUNTIME.mkdir(mode=0o700, exist_ok=True)
    status = RUNTIME.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise FleetError(f"{RUNTIME} must be a folder that only you can open. Remove it, and fleet makes it again.")
    folder.mkdir(exist_ok=True)
