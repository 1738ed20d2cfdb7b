"""What is done to a job's files once nothing of it is running: by its runner or, if that died, by whoever finds it."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.base.errors import FleetError
from fleet.base.files import remove
from fleet.runner.job import Job, JobFolder
from fleet.runner.outfit import Outfit, outfit
from fleet.runner.secrets import Secrets
from fleet.runner.sweep import leaks, redact_file, sweep
from fleet.sandbox.strays import end_strays

_CLOCK_SLACK = 0.05  # file times lag the clock by up to a kernel tick


class Findings(NamedTuple):
    removed: list[str]  # from its output folders
    leaks: tuple[str, ...]  # files below `watch` that held a secret


def make_safe(job: Job, folder: JobFolder, given: Outfit | None) -> Findings:
    """`given` is None if the job's login cannot be found again: then there is nothing known to redact."""
    for path in given.launch.login_files if given else ():
        with contextlib.suppress(OSError):
            remove(path)
    secrets = given.secrets() if given else Secrets(())
    removed = [secrets.redact_text(name) for swept in job.sweep for name in sweep(Path(swept), secrets)]
    if not (job.watch and given):
        return Findings(removed, ())

    watched, private = Path(job.watch), given.secrets(but=job.committed_env)
    found = sorted(leaks(watched, folder.claimed_at - _CLOCK_SLACK, private))
    if job.redact_watched:
        for path in found:
            redact_file(path, private)
        _redact_subjects(folder.path / "git", private)
    return Findings(removed, tuple(secrets.redact_text(str(path.relative_to(watched))) for path in found))


def clear_up(folder: JobFolder, launcher: Mapping[str, str]) -> tuple[str, ...]:
    """Do what a runner that died could not. Returns the watched files that held a secret."""
    end_strays(str(folder.tmp))
    try:
        job = folder.job()
    except FileNotFoundError:
        return ()
    given = None
    with contextlib.suppress(FleetError):
        session = folder.live().session
        given = outfit(job.resuming(session), folder, launcher)
    return make_safe(job, folder, given).leaks


def _redact_subjects(git_dir: Path, secrets: Secrets) -> None:
    """The agent's own commit subjects go into fleet's message, by way of its reflog."""
    reflog = git_dir / "logs" / "HEAD"
    if secrets.longest and reflog.is_file() and not (reflog.is_symlink() or reflog.parent.is_symlink()):
        redact_file(reflog, secrets)
