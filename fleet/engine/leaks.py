"""The files in place that still hold a secret which a job saved there."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.base.files import read_text
from fleet.base.layout import Layout
from fleet.engine.state import Step
from fleet.repo.screening import FILE_LIMIT
from fleet.runner.job import JobFolder
from fleet.runner.prepare import prepare
from fleet.runner.secrets import Secrets


def remaining(layout: Layout, workspace: Path, steps: Iterable[Step]) -> set[str]:
    """A file is let back into commits once it has been written again, without the secrets of the job that leaked."""
    latest = {(step.worker, path): step for step in steps if step.end for path in step.end.leaks}
    secrets: dict[str, Secrets | None] = {}
    found = set()
    for (_, path), step in latest.items():
        if step.end is None or (text := read_text(workspace / path, FILE_LIMIT)) is None:
            continue
        if step.key not in secrets:
            secrets[step.key] = _secrets_of(JobFolder(layout.job(step.key)))
        known = secrets[step.key]
        untouched = os.lstat(workspace / path).st_ctime <= step.end.finished_at  # the secret may have changed since
        if untouched or known is None or known.found_in(text.encode()):
            found.add(path)
    return found


def _secrets_of(folder: JobFolder) -> Secrets | None:
    """None if they cannot be found again."""
    with tempfile.TemporaryDirectory(dir=folder.path.parent) as scratch:
        try:
            job = folder.job().resuming(None)
            return prepare(job, JobFolder(Path(scratch)), os.environ).secrets(but=job.committed_env)
        except (FleetError, OSError):
            return None
