"""The files of submodules and other nested repositories, which a snapshot in place does not hold."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from fleet.base.files import read_text
from fleet.workspace.snapshots import Snapshots


def nested_files(snapshots: Snapshots, folders: Iterable[str], scratch: Path) -> set[str]:
    """These folders, and the files in them that are tracked there, or that no repository around them ignores.

    Paths start at the top.
    """
    top, pending = snapshots.repository.top, list(folders)
    found = set()
    while pending:
        if (name := pending.pop().rstrip("/")) in found:
            continue
        found.add(name)
        if not is_real_folder(folder := top / name):
            continue
        with snapshots.reading(folder, None, (), scratch) as reader:
            if index := _index_of(folder):
                shutil.copyfile(index, reader.index)
            tracked, new = ({f"{name}/{path}" for path in paths} for paths in reader.all_files())
            unopened = {f"{name}/{path}" for path in reader.unopened}
        passed_over = _ignored_from_the_top(snapshots, new | unopened, scratch)
        found |= unopened - passed_over
        for path in tracked | (new - passed_over):
            if os.path.isdir(top / path):  # a repository in its turn
                pending.append(path)
            else:
                found.add(path)
    return found


def _ignored_from_the_top(snapshots: Snapshots, paths: set[str], scratch: Path) -> set[str]:
    """Git's own rules stop at a nested repository, but a build that starts outside one writes into it too."""
    with snapshots.reading(snapshots.repository.top, None, (), scratch) as reader:
        return reader.ignored(sorted(paths))


def is_real_folder(path: Path) -> bool:
    """One that lies behind no link, and that can be entered."""
    return os.path.isdir(path) and os.path.realpath(path) == str(path) and os.stat(path).st_mode & 0o500 == 0o500


def _index_of(folder: Path) -> Path | None:
    """Only its names are read, and only in a sandbox. Nothing else of the repository's git folder is."""
    pointer = read_text(folder / ".git", 4000) or ".git"
    index = folder / pointer.rstrip("\n").removeprefix("gitdir: ") / "index"
    return index if read_text(index, 4) == "DIRC" else None
