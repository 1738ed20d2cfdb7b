"""A fleet's runtime folder: private, with a short path, for the tmux socket and for runners' tickets."""

import json
from collections.abc import Mapping
from pathlib import Path

from fleet.base.digest import digest
from fleet.base.files import write_atomic
from fleet.base.runtime import RUNTIME, make_runtime


def runtime_folder(root: Path) -> Path:
    return RUNTIME / digest(root)


def make_runtime_folder(root: Path) -> None:
    """Create the runtime folder of the fleet at `root`, refusing a parent that someone else could open."""
    make_runtime(runtime_folder(root))


def write_ticket(ticket: Path, job_folder: Path, environ: Mapping[str, str], **more: str) -> None:
    """Write the private file from which a runner learns its job and its environment."""
    write_atomic(ticket, json.dumps({"folder": str(job_folder), **more, "environ": dict(environ)}), mode=0o600)
