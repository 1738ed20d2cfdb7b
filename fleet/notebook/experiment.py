"""One experiment's folder and its .meta.json."""

import itertools
import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fleet.base.errors import FleetError
from fleet.base.files import read_text, write_atomic
from fleet.notebook.place import Notebook, number_of, numbered

FOLDERS = ("plans", "findings", "checkpoints", "research", "review")
_COUNTS = {
    "plan_count": "plans",
    "finding_count": "findings",
    "checkpoint_count": "checkpoints",
    "research_count": "research",
}


class Experiment:
    def __init__(self, folder: Path) -> None:
        self.folder, self.number = folder, number_of(folder)
        self.slug = folder.name.partition("-")[2]
        self._file = folder / ".meta.json"

    def notes(self, kind: str) -> list[Path]:
        return [path for path in numbered(self.folder / kind) if path.suffix == ".md"]

    def meta(self) -> dict[str, Any]:
        """Counts come from the files, which people also add by hand. A broken file reads as an empty one."""
        counts = {key: self._count(kind) for key, kind in _COUNTS.items()}
        origin = {"name": self.slug, "created": "", "created_by": "", "created_date": ""}
        blank = {**origin, "status": "planning", "question": "", "tags": [], **counts, "last_activity": ""}
        return {**blank, **(self._stored() or {}), **counts}

    def update(self, **changes: str) -> None:
        """Keys that fleet does not know are kept, and so is a file that it cannot read."""
        meta = {**self.meta(), **changes, "last_activity": now()}
        if os.path.lexists(self._file) and self._stored() is None:
            names = (self.folder / f".meta.broken-{n}.json" for n in itertools.count(1))
            self._file.rename(next(name for name in names if not os.path.lexists(name)))
        write_atomic(self._file, json.dumps(meta, indent=2, ensure_ascii=False) + "\n")

    def _count(self, kind: str) -> int:
        notes = self.notes(kind)
        return len({number_of(path) for path in notes}) if kind == "research" else len(notes)  # those are pairs

    def _stored(self) -> dict[str, Any] | None:
        try:
            stored = json.loads((read_text(self._file, 2**20) or "").removeprefix("\ufeff"))
        except (ValueError, RecursionError):
            return None
        return stored if isinstance(stored, dict) else None


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def experiments(notebook: Notebook) -> list[Experiment]:
    return [Experiment(path) for path in numbered(notebook.experiments) if path.is_dir()]


def find(notebook: Notebook, word: str) -> Experiment:
    """By its number, or by its folder's name, which tells two of one number apart."""
    found = [
        each
        for each in experiments(notebook)
        if word == each.folder.name or (word.isdigit() and word.lstrip("0") == str(each.number).lstrip("0"))
    ]
    if not found:
        raise FleetError(f"There is no experiment {word} in {notebook.experiments}. `fleet doc list` shows them.")
    if len(found) > 1:
        names = ", ".join(each.folder.name for each in found)
        raise FleetError(f"Several experiments have the number {word}. Give the folder's name instead: {names}")
    return found[0]
