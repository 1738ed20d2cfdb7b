"""What is done to a job's files once nothing of it is running: by its runner or, if that died, by whoever finds it."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.base import disk, locks
from fleet.base.errors import FleetError
from fleet.base.files import remove
from fleet.base.text import one_line
from fleet.runner.job import End, Job, JobFolder
from fleet.runner.outfit import Outfit, outfit
from fleet.runner.secrets import Secrets
from fleet.runner.sweep import leaks, redact_file, sweep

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


def clear_up(folder: JobFolder, launcher: Mapping[str, str]) -> None:
    """Do what a runner that died could not, up to the end record."""
    with locks.held(folder.path / "clearing.lock"):  # `fleet kill` and the supervisor may both find it
        if not folder.end():
            folder.write_end(_cleared(folder, launcher))


def take_over_home(job: Job, folder: JobFolder) -> Job:
    """A conversation can be continued only if the home that holds it is still there. This can be done twice."""
    if job.earlier_home and os.path.isdir(job.earlier_home):
        remove(folder.home)
        os.rename(job.earlier_home, folder.home)
    return job if job.earlier_home and os.listdir(folder.home) else job.resuming(None)


def _cleared(folder: JobFolder, launcher: Mapping[str, str]) -> End:
    from fleet.sandbox.strays import end_strays  # it needs psutil, which would double a runner's start

    end_strays(str(folder.tmp))
    end = folder.outcome() or folder.live()
    try:
        job = take_over_home(folder.job(), folder)
    except FileNotFoundError:
        return end
    if job.request.resume and end.cause in ("lost", "full") and not end.session:  # too early for the CLI to name it
        end = end._replace(session=job.request.resume.session)
    given = None
    try:
        with contextlib.suppress(FleetError):
            given = outfit(job.resuming(end.session), folder, launcher)
        return end._replace(leaks=make_safe(job, folder, given).leaks)
    except OSError as error:
        if disk.lacks_room(error):
            raise
        return end._replace(cause="failed", reason=one_line(f"fleet could not look through its files: {error}", 1000))


def _redact_subjects(git_dir: Path, secrets: Secrets) -> None:
    """The agent's own commit subjects go into fleet's message, by way of its reflog."""
    reflog = git_dir / "logs" / "HEAD"
    if secrets.longest and reflog.is_file() and not (reflog.is_symlink() or reflog.parent.is_symlink()):
        redact_file(reflog, secrets)
