"""Hashes of values, files and folders."""

import contextlib
import functools
import hashlib
import json
import os
from pathlib import Path

from fleet.base.files import walk


def digest(*values: object) -> str:
    """Return a short hash of JSON values that is the same in every process."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def digest_pair(text: str, value: str | None) -> str:
    """Return `digest(text, value)`, hashing a text that thousands of calls share only once."""
    hasher = _prefix_hasher(text).copy()
    hasher.update(f"{json.dumps(value)}]".encode())
    return hasher.hexdigest()[:16]


@functools.lru_cache(maxsize=16)
def _prefix_hasher(text: str) -> "hashlib._Hash":
    return hashlib.sha256(f"[{json.dumps(text)}, ".encode())


def contents(folder: Path) -> dict[str, str]:
    """Return the checksum of each file below a folder, keyed by its relative path."""
    return {
        entry.path.removeprefix(f"{folder}/"): found for entry in walk(folder) if (found := checksum(Path(entry.path)))
    }


def checksum(path: Path) -> str | None:
    """Return a file's SHA-256, or where a link leads. Return None for anything else, without opening it."""
    with contextlib.suppress(OSError):
        if path.is_symlink():
            return f"link to {os.readlink(path)}"
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None
