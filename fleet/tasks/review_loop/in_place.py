"""What a review loop finds among the user's own files: secrets that a job left, and another run's rounds."""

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


def leaking_files(layout: Layout, workspace: Path, steps: Iterable[Step]) -> set[str]:
    """Return the files in which these jobs saved a secret, less those that have since been rewritten without it."""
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
    """Return a job's secrets, or None if they cannot be found again."""
    with tempfile.TemporaryDirectory(dir=folder.path.parent) as scratch:
        try:
            job = folder.job().resuming(None)
            return prepare(job, JobFolder(Path(scratch)), os.environ).secrets(but=job.committed_env)
        except (FleetError, OSError):
            return None


def archive_old_rounds(layout: Layout, folder: Path) -> str | None:
    """Move away the rounds that another run left in this folder, and return a notice if there were any.

    Prompts find the current round by listing that folder, and this loop's logs would overwrite the old ones.
    """
    archive = layout.new_archive("earlier") / layout.name_of(folder)
    rounds = [path for path in folder.glob("*") if _is_old_round(path)]
    for path in rounds:
        archive.mkdir(parents=True, exist_ok=True)
        path.rename(archive / path.name)
    return f"The rounds of an earlier run were moved to {archive}" if rounds else None


def _is_old_round(folder: Path) -> bool:
    """Whether a folder holds only a round's logs and review. A review alone is set aside when its round comes."""
    if not (folder.name.isdigit() and folder.is_dir() and folder.resolve() == folder):
        return False
    names = [path.name for path in folder.iterdir()]
    return names != ["review.md"] and all(name == "review.md" or name.endswith(".log") for name in names)
