"""A copy, in each job's folder, of what the journal is about to be told of it.

The journal is not synced, so a power cut can take its last lines. With these copies it forgets no job that ran.
"""

import contextlib
import json
import os
from collections.abc import Callable
from typing import Any, Literal

from fleet.base.files import write_atomic
from fleet.base.layout import Layout
from fleet.engine.state import State
from fleet.runner.job import JobFolder

Kind = Literal["intent", "end"]


def keep(folder: JobFolder, kind: Kind, fields: dict[str, Any]) -> None:
    write_atomic(folder.path / f"{kind}.receipt", json.dumps(fields))


def kept(folder: JobFolder, kind: Kind) -> dict[str, Any] | None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
        return dict(json.loads((folder.path / f"{kind}.receipt").read_bytes()))
    return None


def restore_intents(layout: Layout, state: State, record: Callable[..., None]) -> None:
    """Tell the journal of the jobs that it lacks, in the order of their starts."""
    known = {layout.job(key).name for key in state.steps}
    unknown = set(os.listdir(layout.jobs)) - known if layout.jobs.is_dir() else ()
    intents = filter(None, (kept(JobFolder(layout.jobs / name), "intent") for name in unknown))
    for intent in sorted(intents, key=lambda intent: intent.pop("number")):
        record("intent", **intent)
