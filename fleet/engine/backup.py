"""What a fleet keeps in the user's state folder, where `git clean` does not reach: copies of its journal and files."""

import contextlib
import time
from pathlib import Path
from typing import NamedTuple

from fleet.base.digest import digest
from fleet.base.errors import FleetError
from fleet.base.files import remove
from fleet.base.layout import Layout
from fleet.engine import registry
from fleet.engine.journal import Journal
from fleet.engine.state import State

_ORPHAN_DAYS = 30


class Backup:
    """The paths of one fleet's copies."""

    def __init__(self, root: Path) -> None:
        self.folder = registry.folder() / digest(root)
        self.journal = self.folder / "journal.jsonl"
        self.files = self.folder / "files"  # saved files, at the paths that they have in the fleet's folder


class LostRun(NamedTuple):
    """A run whose journal was removed, and not by `fleet reset`."""

    state: State  # empty if there is no copy of that journal

    @property
    def spent(self) -> float:
        """Its cost, where an attempt that was still running counts as its cap."""
        return self.state.spent + sum(step.cap for step in self.state.open.values())


def lost_run(layout: Layout, state: State) -> LostRun | None:
    """Return the run that this folder held, if `state` shows that its journal is gone."""
    if state.run or not registry.is_known(layout.root):
        return None
    with contextlib.suppress(FleetError):
        return LostRun(Journal(Backup(layout.root).journal).state)
    return LostRun(State())


def open_for_writing(layout: Layout) -> Journal:
    """Open the fleet's journal, which from here on keeps its copy up to date."""
    backup = Backup(layout.root)
    registry.folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    backup.folder.mkdir(exist_ok=True)
    return Journal(layout.journal, copy=backup.journal)


def remove_orphans() -> None:
    """Delete the backups of fleets whose folders are gone, once they are a month old."""
    wanted = {Backup(entry.root).journal for entry in registry.fleets()}
    for journal in set(registry.folder().glob("*/journal.jsonl")) - wanted:
        with contextlib.suppress(OSError):
            if time.time() - journal.stat().st_mtime > _ORPHAN_DAYS * 86400:
                remove(journal.parent)
