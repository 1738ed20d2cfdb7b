"""Paths that were recorded before a folder was renamed, moved or copied."""

from pathlib import Path


def after_move(path: Path, old: Path, new: Path) -> Path:
    """Where `path` is now, given that the folder `old` is now at `new`.

    The names in which both end did not change, so it is the folder above those that moved, with all that it holds.
    """
    while old.name and old.name == new.name:
        old, new = old.parent, new.parent
    return new / path.relative_to(old) if path.is_relative_to(old) else path
