"""Keeping what a worktree holds, before it is removed."""

import os
import tempfile
import time
from collections.abc import Collection
from pathlib import Path

from fleet.base.layout import Layout
from fleet.base.text import some
from fleet.workspace.copies import make_folders
from fleet.workspace.messages import message
from fleet.workspace.refs import SAVED, Refs
from fleet.workspace.repository import Repository


def archive_tree(repository: Repository, refs: Refs, name: str, tree: str, parent: str) -> str:
    """Commit a worktree's files, and say where they are."""
    text = message(f"Save uncommitted work from the worktree {name}", "", {})
    ref = refs.archive(f"{SAVED}/{name}/{tree[:12]}", repository.commit(tree, [parent], text, int(time.time())))
    return f"Its uncommitted work is in {ref}."


def set_aside(layout: Layout, worktree: Path, paths: Collection[str]) -> str:
    """Move files that no commit may hold into a new folder of the archive, and say where they are."""
    layout.archive.mkdir(parents=True, exist_ok=True)
    prefix = f"{time.strftime('%Y%m%d-%H%M%S')}-withheld-{worktree.name}-"
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=layout.archive))
    for path in sorted(paths):
        if os.path.lexists(worktree / path) and make_folders(folder, Path(path).parent):
            os.rename(worktree / path, folder / path)
    return f"What no commit may hold ({some(sorted(paths))}) is in {folder}."
