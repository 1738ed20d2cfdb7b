"""Sets of paths in a working tree, named as git names them, and the paths that are never committed."""

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

CACHES = (
    "__pycache__",
    "*.pyc",
    "*.egg-info",
    ".coverage",
    ".DS_Store",
    ".eslintcache",
    ".hypothesis",
    ".ipynb_checkpoints",
    ".mypy_cache",
    ".nox",
    ".pytest_cache",
    ".ruff_cache",
    ".tox",
    ".venv",
    "node_modules",
)
_CACHE = re.compile("|".join(map(fnmatch.translate, CACHES)))
LONGEST_PATH = 1000  # bytes. Well beyond that, system calls fail, and so do tools that recurse


def is_too_long(path: str) -> bool:
    return len(os.fsencode(path)) > LONGEST_PATH


def truncate_path(path: str) -> str:
    """Cut a path that is too long after the first folder that passes the limit. Other paths are unchanged."""
    data = os.fsencode(path)
    end = data.find(b"/", LONGEST_PATH + 1)
    return path if end < 0 else os.fsdecode(data[:end])


def is_cache(path: str) -> bool:
    """Whether a path is, or lies in, one of the tools' caches that are never committed."""
    return any(map(_CACHE.match, path.split("/")))


class Paths:
    """A set of files and folders. A path is in the set when it is one of them or lies below one."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self._paths = frozenset(path.rstrip("/") for path in paths)

    @classmethod
    def below(cls, top: Path, paths: Iterable[Path]) -> "Paths":
        """Return the set of those `paths` that lie in `top`, relative to `top`."""
        top = top.resolve()
        real = (path.parent.resolve() / path.name for path in paths)
        return cls(path.relative_to(top).as_posix() for path in real if top in path.parents)

    def __contains__(self, path: str) -> bool:
        while path and path not in self._paths:
            path = path.rpartition("/")[0]
        return bool(path)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._paths))

    def ignore_patterns(self) -> list[str]:
        """Return the set as gitignore patterns. That syntax cannot name a path with a line break."""
        return ["/" + re.sub(r"([\\*?\[ ])", r"\\\1", path) for path in self if "\n" not in path]

    def exclusions(self) -> list[str]:
        """Return pathspecs that leave the set out."""
        return [f":(exclude,literal){path}" for path in self]
