"""Making an ended job's files safe to use: no login, no secret, no link and no special file.

The runner does this. If the runner died, whoever finds the job does.
"""

import contextlib
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.agents.home import FOLDER
from fleet.base import disk, locks
from fleet.base.errors import FleetError
from fleet.base.files import remove, walk
from fleet.base.text import one_line
from fleet.runner.job import End, Job, JobFolder
from fleet.runner.own_commits import save_bodies
from fleet.runner.prepare import PreparedJob, prepare, take_over_home
from fleet.runner.secrets import Secrets
from fleet.sandbox.overlays import remove_work_folder

_CLOCK_SLACK = 0.05  # file times lag the clock by up to a kernel tick
_CHUNK = 2**20
_NEVER_COMMITTED: tuple[str, ...] = (".git", ".fleet")
_LONGEST_FOLDER = os.pathconf("/", "PC_PATH_MAX") - 512  # bytes: leaves room for a name, and for a move to the archive


class CleanupReport(NamedTuple):
    removed: list[str]  # links and special files, from the job's output folders
    leaks: tuple[str, ...]  # files below `watch` that held a secret


def make_safe(job: Job, folder: JobFolder, prepared: PreparedJob | None) -> CleanupReport:
    """Delete the job's login files, sweep its outputs and its conversation, and find secrets in the watched folder.

    `prepared` is None if the job's login cannot be found again: then there is nothing known to redact, and the
    conversation, among whose files that login may lie, is deleted.
    """
    for path in prepared.invocation.login_files if prepared else ():
        with contextlib.suppress(OSError):
            remove(path)
    secrets = prepared.secrets() if prepared else Secrets(())
    removed = [secrets.redact_text(name) for swept in job.sweep for name in sweep(Path(swept), secrets)]
    private = prepared.secrets(but=job.committed_env) if prepared else secrets
    with contextlib.suppress(PermissionError):  # the job has locked its home, so nothing can be taken from it
        if prepared:
            _sweep_conversation(folder.home / FOLDER, private)
        else:
            remove(folder.home / FOLDER)
    if not (job.watch and prepared):
        return CleanupReport(removed, ())

    places, skip = {"": Path(job.watch)}, _NEVER_COMMITTED
    if job.rights.installs:  # all that it leaves is copied to other jobs, even a clone's .git/config
        places, skip = {**places, "~/": folder.home}, ()
    found = {
        path: f"{prefix}{path.relative_to(top)}"
        for prefix, top in places.items()
        for path in sorted(leaks(top, folder.claimed_at - _CLOCK_SLACK, private, skip))
    }
    if job.redact_watched:
        for path in found:
            redact_file(path, private)
        _redact_subjects(folder.path / "git", private)
        save_bodies(folder.path / "git", private)
    return CleanupReport(removed, tuple(map(secrets.redact_text, found.values())))


def clean_up(folder: JobFolder, launcher: Mapping[str, str]) -> None:
    """Finish for a runner that died: end the job's processes, make its files safe and write the end record."""
    with locks.held(folder.path / "clearing.lock"):  # `fleet kill` and the supervisor may both find it
        if not folder.end():
            folder.write_end(_end_of_dead_runner(folder, launcher))


def _end_of_dead_runner(folder: JobFolder, launcher: Mapping[str, str]) -> End:
    from fleet.sandbox.strays import end_strays  # it needs psutil, which would double a runner's start

    end_strays(str(folder.tmp))
    remove_work_folder(folder.home)
    end = folder.outcome() or folder.live()
    try:
        job = take_over_home(folder.job(), folder)
    except FileNotFoundError:
        return end
    if job.request.resume and end.cause in ("lost", "full") and not end.session:  # too early for the CLI to name it
        end = end._replace(session=job.request.resume.session)
    prepared = None
    try:
        with contextlib.suppress(FleetError):
            prepared = prepare(job.resuming(end.session), folder, launcher)
        return end._replace(leaks=make_safe(job, folder, prepared).leaks)
    except OSError as error:
        if disk.lacks_room(error):
            raise
        return end._replace(cause="failed", reason=one_line(f"fleet could not look through its files: {error}", 1000))


def _sweep_conversation(folder: Path, secrets: Secrets) -> None:
    """Sweep the CLI's own folder, which outlasts the job. A database with a secret goes, since redaction breaks it."""
    for path in [] if folder.is_symlink() else list(leaks(folder, 0, secrets)):
        if path.suffix not in (".json", ".jsonl"):
            remove(path)
    sweep(folder, secrets)


def _redact_subjects(git_dir: Path, secrets: Secrets) -> None:
    """Redact the reflog, from which the agent's own commit subjects go into fleet's commit message."""
    reflog = git_dir / "logs" / "HEAD"
    if secrets.longest and reflog.is_file() and not (reflog.is_symlink() or reflog.parent.is_symlink()):
        redact_file(reflog, secrets)


class OpenFolder:
    """An open descriptor of a folder, which tells what became of the folder even after its removal."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        self._modified = os.fstat(self._descriptor).st_mtime_ns

    @property
    def was_removed(self) -> bool:
        return os.fstat(self._descriptor).st_nlink == 0

    @property
    def was_changed(self) -> bool:
        """Whether a file has been put into it or taken out."""
        return os.fstat(self._descriptor).st_mtime_ns != self._modified


def sweep(folder: Path, secrets: Secrets) -> list[str]:
    """Leave only folders and regular files in `folder`, readable and free of secrets. Return what was removed."""
    removed = []
    pending = [folder] if folder.is_dir() else []
    while pending:
        path = pending.pop()
        mode = path.lstat().st_mode
        if stat.S_ISDIR(mode) and len(os.fsencode(path)) <= _LONGEST_FOLDER:
            _add_permissions(path, mode, 0o700)
            pending += [_renamed(entry, secrets) for entry in list(path.iterdir())]
        elif stat.S_ISREG(mode):
            _add_permissions(path, mode, 0o400)
            if _holds_secret(path, secrets):
                redact_file(path, secrets)
        else:
            remove(path)
            removed.append(str(path.relative_to(folder)))
    return sorted(removed)


def leaks(folder: Path, since: float, secrets: Secrets, skip: tuple[str, ...] = _NEVER_COMMITTED) -> Iterator[Path]:
    """Yield the regular files below `folder` that changed since that time and hold a secret."""
    if not secrets.longest:
        return
    for path in (Path(entry.path) for entry in walk(folder, skip)):
        try:
            status = path.lstat()
            if stat.S_ISREG(status.st_mode) and status.st_ctime >= since and _holds_secret(path, secrets):
                yield path
        except (FileNotFoundError, PermissionError):  # in place, others are at work too
            continue


def redact_file(path: Path, secrets: Secrets) -> None:
    """Replace a file with a redacted copy. It reads in chunks that overlap, so that no secret is split."""
    folder = path.parent
    _add_permissions(folder, folder.stat().st_mode, 0o700)
    clean = path.with_name(f".redacted-{os.urandom(6).hex()}")
    with path.open("rb") as source, clean.open("xb") as target:
        rest = b""
        while chunk := source.read(_CHUNK):
            data = secrets.redact(rest + chunk)
            target.write(data[: -secrets.longest])
            rest = data[-secrets.longest :]
        target.write(rest)
    clean.chmod(path.stat().st_mode & 0o777)
    clean.replace(path)


def _renamed(path: Path, secrets: Secrets) -> Path:
    """Rename a path whose name holds a secret, and return where it is now."""
    name = os.fsencode(path.name)
    if not secrets.found_in(name):
        return path
    return path.rename(path.with_name(f"{os.urandom(4).hex()}-{os.fsdecode(secrets.redact(name)[:200])}"))


def _holds_secret(path: Path, secrets: Secrets) -> bool:
    if not secrets.longest:
        return False
    with path.open("rb") as file:
        rest = b""
        while chunk := file.read(_CHUNK):
            if secrets.found_in(rest + chunk):
                return True
            rest = chunk[-secrets.longest :]
    return False


def _add_permissions(path: Path, mode: int, needed: int) -> None:
    if mode & needed != needed:
        path.chmod(mode & 0o777 | needed)
