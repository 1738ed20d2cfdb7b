"""A fleet's runtime folder: private, with a short path, for the tmux socket and for runners' tickets."""

import json
import os
import stat
from collections.abc import Mapping
from pathlib import Path

from fleet.base.digest import digest
from fleet.base.errors import FleetError
from fleet.base.files import write_atomic

# Not $TMPDIR: every shell must find the same folder, and a socket's path holds about 100 bytes.
RUNTIME = Path(f"/tmp/fleet-{os.getuid()}")


def runtime_folder(root: Path) -> Path:
    return RUNTIME / digest(root)


def make_runtime_folder(root: Path) -> None:
    """Create the runtime folder of the fleet at `root`, refusing a parent that someone else could open."""
    RUNTIME.mkdir(mode=0o700, exist_ok=True)
    status = RUNTIME.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise FleetError(f"{RUNTIME} must be a folder that only you can open. Remove it, and fleet makes it again.")
    runtime_folder(root).mkdir(exist_ok=True)


def write_ticket(ticket: Path, job_folder: Path, environ: Mapping[str, str], **more: str) -> None:
    """Write the private file from which a runner learns its job and its environment."""
    write_atomic(ticket, json.dumps({"folder": str(job_folder), **more, "environ": dict(environ)}), mode=0o600)
