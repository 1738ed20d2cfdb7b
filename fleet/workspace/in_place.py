"""Snapshots of the user's own working tree, for rounds that run in place."""

import os
from pathlib import Path

from fleet.base.files import write_atomic
from fleet.base.layout import Layout
from fleet.workspace.git import join, split
from fleet.workspace.paths import Paths, is_cache
from fleet.workspace.snapshots import Snapshots, UnsafeWork


def snapshot(snapshots: Snapshots, layout: Layout, parent: str | None, scratch: Path) -> str:
    """Nested repositories that the run's first snapshot finds are the user's, and are left out."""
    top = snapshots.repository.top
    workers = [folder.parent.name for folder in layout.workers.glob("*/output")]
    entries = Paths.below(top, layout.entries)
    outputs = Paths.below(top, map(layout.output, workers))
    results = Paths.below(top, map(layout.result, workers))

    def is_work(path: str) -> bool:
        return path not in entries or (path in outputs and path not in results)

    layout.run.mkdir(parents=True, exist_ok=True)
    index, known = layout.run / "in-place.index", layout.run / "in-place.nested"
    with snapshots.reading(top, parent, index, entries, scratch) as reader:
        found = reader.reset_and_compare()
        new = {*found.new, *(reader.untracked(outputs) if any(outputs) else ())}
        new = {path for path in new if is_work(path) and not is_cache(path)}
        nested = {path for path in new if path.endswith("/")}
        present = [*filter(is_work, found.edited), *sorted(new - nested)]
        tree = reader.record(present, list(filter(is_work, found.deleted)))
        os.replace(reader.index, index)
    if not known.exists():
        write_atomic(known, join(sorted(nested)))
    if unknown := nested - set(split(known.read_bytes())):
        raise UnsafeWork(sorted(unknown), tree)
    return tree
