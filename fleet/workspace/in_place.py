"""Snapshots of the user's own working tree, for rounds that run in place."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.base.files import write_atomic
from fleet.base.layout import Layout
from fleet.base.text import one_line
from fleet.workspace.git import join, split
from fleet.workspace.paths import Paths, is_cache
from fleet.workspace.snapshots import Reader, Snapshots, UnsafeWork


def snapshot(snapshots: Snapshots, layout: Layout, parent: str | None, scratch: Path) -> str:
    """Nested repositories that the run's first snapshot finds are the user's, and are left out."""
    top, config = snapshots.repository.top, snapshots.repository.config
    if config.get("core.sparsecheckout") == "true":
        raise FleetError(
            f"{top} is a sparse checkout, so a round's commit would delete the files that it lacks. "
            "Set `repo` to work in worktrees, or run `git sparse-checkout disable`."
        )
    workers = [folder.parent.name for folder in layout.workers.glob("*/output")]
    entries = Paths.below(top, layout.entries)
    outputs = Paths.below(top, map(layout.output, workers))
    results = Paths.below(top, map(layout.result, workers))

    def is_work(path: str) -> bool:
        return path not in entries or (path in outputs and path not in results)

    layout.run.mkdir(parents=True, exist_ok=True)
    index, known = layout.run / "in-place.index", layout.run / "in-place.nested"
    with snapshots.reading(top, parent, entries, scratch) as reader:
        if index.exists():
            shutil.copy2(index, reader.index)  # its time tells git which entries are too fresh to trust
        found = reader.compare()
        new = {*found.new, *(reader.untracked(outputs) if any(outputs) else ())}
        new = {path for path in new if is_work(path) and not is_cache(path)}
        nested = {path for path in new if path.endswith("/")}
        present = [*filter(is_work, found.edited), *sorted(new - nested)]
        _refuse_filtered(reader, present, config)
        tree = reader.record(present, list(filter(is_work, found.deleted)))
        os.replace(reader.index, index)
    if not known.exists():
        write_atomic(known, join(sorted(nested)))
    if unknown := nested - set(split(known.read_bytes())):
        raise UnsafeWork(sorted(unknown), tree)
    return tree


def _refuse_filtered(reader: Reader, paths: Sequence[str], config: Mapping[str, str]) -> None:
    """Fleet runs no filter, so it would commit in full a file that is meant for LFS or for encryption."""
    names = {key.removeprefix("filter.").rpartition(".")[0] for key in config if key.startswith("filter.")}
    for path, name in reader.filters(paths).items() if names and paths else ():
        if name in names:
            raise FleetError(
                f"Git stores {one_line(path)} through the filter {one_line(name)}, which fleet does not run, "
                "so rounds in place cannot be committed. Set `repo` to work in worktrees, or use a dag fleet."
            )
