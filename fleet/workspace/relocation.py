"""Making what set-up left work at another path, as it must when there is no sandbox to show it at the same one.

A virtual environment names its own folder in scripts, links and `.pth` files. Those are rewritten for each job.
Binary files are not: a path of another length would break them.
"""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from fleet.base.files import walk
from fleet.workspace.copies import make_folders

_RECORD = "relocation.json"
_LARGEST_TEXT = 4 << 20  # bytes


def record(seed: Path, origins: Mapping[str, Path]) -> None:
    """Note which files name the folders that the parts of the seed were copied from."""
    pattern = _any_of(*origins.values())
    naming = []
    for part in origins:
        paths = (Path(entry.path) for entry in walk(seed / part))
        naming += [str(path.relative_to(seed)) for path in paths if pattern.search(_text(path))]
    (seed / _RECORD).write_text(json.dumps({"origins": origins, "naming": naming}, default=str))


def plant(seed: Path, places: Mapping[str, Path]) -> None:
    """Write those files into the parts' new places, naming these instead. Whatever is there already stays."""
    if not (seed / _RECORD).exists():
        return
    recorded = json.loads((seed / _RECORD).read_bytes())
    moves = {os.fsencode(origin): os.fsencode(places[part]) for part, origin in recorded["origins"].items()}
    pattern = _any_of(*recorded["origins"].values())
    for name in recorded["naming"]:
        part, _, relative = name.partition("/")
        source, target = seed / name, places[part] / relative
        if not make_folders(places[part], Path(relative).parent) or os.path.lexists(target):
            continue
        text = pattern.sub(lambda found: moves[found[0]], _text(source))
        if source.is_symlink():
            os.symlink(text, target)
        else:
            target.write_bytes(text)
            target.chmod(source.stat().st_mode & 0o777)


def _any_of(*folders: str | Path) -> re.Pattern[bytes]:
    return re.compile(b"|".join(re.escape(os.fsencode(folder)) for folder in folders))


def _text(path: Path) -> bytes:
    """A link's target or a text file's content; nothing for the rest."""
    if path.is_symlink():
        return os.fsencode(os.readlink(path))
    content = path.read_bytes() if path.is_file() and path.stat().st_size <= _LARGEST_TEXT else b""
    return b"" if b"\0" in content else content
