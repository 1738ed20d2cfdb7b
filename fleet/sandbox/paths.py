"""Arithmetic on absolute paths, as strings: pathlib is too slow for a few thousand mounts a job."""

import os
from collections.abc import Container, Iterable, Iterator

from fleet.base.errors import FleetError


def clean(path: str) -> str:
    """Normalise an absolute path without touching the disk. `normpath` alone would keep a leading `//`."""
    return "/" + os.path.normpath(path).lstrip("/")


def within(path: str, folder: str) -> bool:
    """Return whether `path` is `folder` or lies below it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def within_any(path: str, folders: Iterable[str]) -> bool:
    return any(within(path, folder) for folder in folders)


def parents(path: str) -> Iterator[str]:
    """Yield the folders above `path`, nearest first."""
    while path != "/":
        path = path.rpartition("/")[0] or "/"
        yield path


def nearest(path: str, among: Container[str]) -> str | None:
    """Return the nearest folder above `path` that is in `among`."""
    return next((above for above in parents(path) if above in among), None)


def steps(folder: str, path: str) -> list[str]:
    """Return the names that lead from `folder` down to `path`."""
    return [name for name in path[len(folder) :].split("/") if name]


def list_folder(folder: str) -> list[os.DirEntry[str]]:
    """Return a folder's entries, or none if it cannot be listed."""
    try:
        with os.scandir(folder) as found:
            return list(found)
    except OSError:
        return []


def find_program(name: str, folders: Iterable[str]) -> str | None:
    """Return the path of a program in the first of these folders that has it."""
    return next(filter(is_program, (f"{folder}/{name}" for folder in folders)), None)


def is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def refuse_links(tree: str, names: list[str], target: str) -> None:
    """Raise FleetError if the way down from `tree` through `names` has a link. `target` is for the message."""
    for name in names:
        tree = os.path.join(tree, name)
        if os.path.islink(tree):
            raise FleetError(
                f"The sandbox cannot show {target}: {tree} is a symbolic link, which a worker or a commit "
                "may have put there. Remove the link, or name the path that it leads to."
            )
