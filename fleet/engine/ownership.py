"""Which files in the output and round folders are fleet's, and which are the user's.

The journal's `saved` events name each file that a job or fleet itself wrote there, with its checksum.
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
from fleet.runner.job import JobFolder
from fleet.workspace.copies import make_folders

Changes = dict[str, str | None]  # by file: its new checksum, or None if it is no longer fleet's

_LISTING = "files-before.json"


class Files(NamedTuple):
    """A folder's files that are not the user's, by their paths from there."""

    own: list[str]  # as they were recorded
    doubtful: list[str]  # edited since, or perhaps written by an attempt that has no record: never to be deleted


def list_before(layout: Layout, job: JobFolder, folders: Iterable[Path]) -> None:
    """Write down what the folders hold before a job starts."""
    write_atomic(job.path / _LISTING, json.dumps({layout.name_of(folder): contents(folder) for folder in folders}))


def listed_before(job: JobFolder) -> dict[str, dict[str, str]]:
    try:
        return dict(json.loads((job.path / _LISTING).read_bytes()))
    except (FileNotFoundError, ValueError):  # a power cut can leave an empty file
        return {}


def changes_at_start(saved: Mapping[str, str], found: Mapping[str, str]) -> Changes:
    """The recorded files that were set aside for a new attempt: moved out of the folder, or renamed in it."""
    gone = {name: checksum for name, checksum in saved.items() if name not in found}
    moved = set(gone.values())
    return {**dict.fromkeys(gone), **{name: found[name] for name in found.keys() - saved if found[name] in moved}}


def changes_at_end(saved: Mapping[str, str], before: Mapping[str, str], folder: Path, job: JobFolder) -> Changes:
    """What a job did to a folder. A file stays the user's if it was there before, or came after the job's end."""
    now = contents(folder)
    ours = (name for name in now if name not in before or before[name] == saved.get(name))
    written = (name for name in ours if now[name] != saved.get(name) and _changed_at(folder / name) <= job.ended_at)
    return {**dict.fromkeys(saved.keys() - now), **{name: now[name] for name in written}}


def is_recorded(layout: Layout, step: Step) -> bool:
    """Whether the journal names the files that this job saved. Format 1 named none."""
    return step.end is not None and (layout.job(step.key) / _LISTING).exists()


def files_in(layout: Layout, state: State, folder: Path, writers: Iterable[Step]) -> Files:
    """Sort the files of a folder that these jobs could write."""
    saved, now = state.saved.get(layout.name_of(folder), {}), contents(folder)
    own = {name for name in saved if now.get(name) == saved[name]}
    doubtful = {name for name in saved if name in now}
    if not (state.run and all(is_recorded(layout, step) for step in writers)):
        doubtful.update(_changed_since(state.created_at, folder))
    return Files(sorted(own), sorted(doubtful - own))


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
        if not entry.is_dir(follow_symlinks=False) and _changed_at(Path(entry.path)) >= start:
            yield entry.path.removeprefix(f"{folder}/")


def _changed_at(path: Path) -> float:
    try:
        return os.lstat(path).st_ctime
    except OSError:
        return 0.0
