"""Which files in the output and round folders are fleet's, and which are the user's.

The journal's `FilesSaved` events name each file that a job or fleet itself wrote there, with its checksum. Its
`UserFilesFound` events name those that were found there instead. A file may be in both, if a job overwrote it.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.base.digest import contents
from fleet.base.files import walk, write_atomic
from fleet.base.layout import Layout
from fleet.engine.state import State, Step
from fleet.repo.copies import make_folders
from fleet.runner.job import JobFolder

Changes = dict[str, str | None]  # by file: its new checksum, or None if it is no longer fleet's

_LISTING = "files-before.json"


class Files(NamedTuple):
    """A folder's files that are not the user's, by their paths from there."""

    own: list[str]  # the run wrote them, and nobody has since
    mixed: list[str]  # both may have written them, so they are never deleted


def list_before(layout: Layout, job: JobFolder, folders: Iterable[Path]) -> None:
    """Write down what the folders hold before a job starts."""
    write_atomic(job.path / _LISTING, json.dumps({layout.name_of(folder): contents(folder) for folder in folders}))


def listed_before(job: JobFolder) -> dict[str, dict[str, str]]:
    try:
        return dict(json.loads((job.path / _LISTING).read_bytes()))
    except (FileNotFoundError, ValueError):  # a power cut can leave an empty file
        return {}


def changes_at_start(saved: Mapping[str, str], found: Mapping[str, str]) -> Changes:
    """Return the recorded files that were set aside for a new attempt: moved out of the folder, or renamed in it."""
    gone = {name: checksum for name, checksum in saved.items() if name not in found}
    moved = set(gone.values())
    return {**dict.fromkeys(gone), **{name: found[name] for name in found.keys() - saved if found[name] in moved}}


def changes_at_end(state: State, name: str, before: Mapping[str, str], folder: Path, job: JobFolder) -> Changes:
    """Return the files that a job wrote or removed in a folder, which the journal calls `name`."""
    saved, users, now = state.saved.get(name, {}), state.users_files.get(name, {}), contents(folder)
    start, end = job.claimed_at, job.ended_at

    def was_written(file: str) -> bool:
        if file not in before and now[file] == users.get(file):  # as `git stash pop` brings it back
            return False
        when = changed_at(folder / file)
        return when <= end and (now[file] != before.get(file) or when >= start)

    return {**dict.fromkeys(saved.keys() - now), **{file: now[file] for file in now if was_written(file)}}


def untouched(layout: Layout, state: State, step: Step, folder: Path) -> set[str]:
    """Return the files that were in the folder before this job, and that no job of the run has written."""
    name = layout.name_of(folder)
    return listed_before(JobFolder(layout.job(step.key))).get(name, {}).keys() - state.saved.get(name, {})


def is_recorded(layout: Layout, step: Step) -> bool:
    """Whether the journal names the files that this job saved. Format 1 named none."""
    return step.end is not None and (layout.job(step.key) / _LISTING).exists()


def files_in(layout: Layout, state: State, folder: Path, writers: Iterable[Step]) -> Files:
    """Return the files that the run wrote in a folder. `writers` are the jobs that could write there."""
    saved, users = (files.get(layout.name_of(folder), {}) for files in (state.saved, state.users_files))
    now = contents(folder)
    own = {name for name in saved if now.get(name) == saved[name] and name not in users}
    mixed = {name for name in saved if name in now}
    if not (state.run and all(is_recorded(layout, step) for step in writers)):
        mixed.update(_changed_since(state.created_at, folder))
    return Files(sorted(own), sorted(mixed - own))


def to_archive(layout: Layout, folder: Path, names: Iterable[str]) -> Path:
    """Move files into a new folder of the archive, and return that."""
    archive = layout.new_archive(os.urandom(4).hex())
    move_files(folder, names, archive / layout.name_of(folder))
    return archive


def move_files(folder: Path, names: Iterable[str], target: Path) -> None:
    """Move these files to the same paths below `target`."""
    for name in names:
        target.mkdir(parents=True, exist_ok=True)
        make_folders(target, Path(name).parent)
        shutil.move(folder / name, target / name)


def remove_empty_folders(top: Path) -> None:
    for entry in reversed(list(walk(top))):
        with contextlib.suppress(OSError):
            os.rmdir(entry.path)


def _changed_since(start: float, folder: Path) -> Iterator[str]:
    for entry in walk(folder):
        if not entry.is_dir(follow_symlinks=False) and changed_at(Path(entry.path)) >= start:
            yield entry.path.removeprefix(f"{folder}/")


def changed_at(path: Path) -> float:
    try:
        return os.lstat(path).st_ctime
    except OSError:
        return 0.0
