"""How a checkout began, and from that, what a job has made of it."""

import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from fleet.base.files import write_atomic
from fleet.workspace.filters import Filters
from fleet.workspace.paths import Paths, is_cache, shortened
from fleet.workspace.screening import screen
from fleet.workspace.snapshots import Snapshots
from fleet.workspace.survey import files_in, make_readable, survey


class Origin(NamedTuple):
    """It is kept out of the job's reach."""

    commit: str
    stamps: dict[str, str]  # of the commit's files
    withheld: list[str]  # copied files, and what set-up left

    @classmethod
    def load(cls, folder: Path) -> "Origin | None":
        file = folder / "origin.json"
        return cls(**json.loads(file.read_bytes())) if file.exists() else None

    def store(self, folder: Path) -> None:
        write_atomic(folder / "origin.json", json.dumps(self._asdict()))


class Snapshot(NamedTuple):
    tree: str
    nested: list[str]  # repositories, whose files the tree holds
    withheld: dict[str, str]  # why the tree lacks the change to each of these paths


def read_tree(
    snapshots: Snapshots,
    path: Path,
    origin: Origin,
    entries: Paths,
    filters: Filters,
    scratch: Path,
    shown: Path | None = None,
) -> Snapshot:
    """What a checkout holds. `entries` stay as they were; the index `shown` gets the tree."""
    left_out = Paths([*origin.withheld, *entries])

    def skip(name: str) -> bool:
        return name in left_out or is_cache(name)

    found = survey(path, origin.stamps, skip)
    deleted = [name for name in found.deleted if name not in entries]
    with snapshots.reading(path, origin.commit, left_out, scratch) as reader:
        unknown = reader.new_files(deleted) if found.grown or found.with_git else []
        new = sorted({shortened(name) for name in unknown if not skip(name)})
        nested = [name for name in new if name.endswith("/")]
        present = [name for name in found.touched if name not in entries]
        present += (name for name in new if not name.endswith("/"))
        present += (name for folder in nested for name in files_in(path, folder, skip))
        make_readable(path, present)
        present, withheld = screen(reader, present, filters)
        tree = reader.record(present, deleted)
        if shown and reader.index.exists():  # there is none if nothing changed
            shutil.copy2(reader.index, shown.with_name("fleet-index"))
            os.replace(shown.with_name("fleet-index"), shown)
    if unlisted := set(found.with_git) - set(nested):  # git overlooks a .git in a folder that it tracks
        files = snapshots.repository.files(tree)
        nested += (folder for folder in unlisted if any(name.startswith(folder) for name in files))
    return Snapshot(tree, sorted(nested), withheld)
