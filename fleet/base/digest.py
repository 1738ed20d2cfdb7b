"""Short, stable names for values and folders."""

import hashlib
import json
import os
from pathlib import Path


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def digest_folder(folder: Path) -> str:
    """Names and contents. Links count by their target's name, and nothing but a regular file is opened."""
    entries = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            name = str(path.relative_to(folder))
            if path.is_symlink():
                entries[name] = f"link to {os.readlink(path)}"
            elif path.is_file() and os.access(path, os.R_OK):
                with path.open("rb") as file:
                    entries[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digest(entries)
