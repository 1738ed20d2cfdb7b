"""Resolve the paths that a plan names, and check them against this machine without changing it."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from fleet.base.layout import Layout
from fleet.spec import globs
from fleet.spec.diagnostics import BadValue, Diagnostics, quoted


def resolve(text: str, folder: Path) -> Path:
    """Return the absolute path that `text` names from `folder`, with `~` and links resolved."""
    return Path(os.path.realpath(folder / os.path.expanduser(text)))


def holds_home(path: Path) -> bool:
    """Return whether `path` is the user's home, or a folder above it."""
    return resolve("~", path).is_relative_to(path)


def checked_paths(texts: Iterable[str], root: Path, place: str, diagnostics: Diagnostics) -> tuple[Path, ...]:
    """Resolve the paths of a `read` or `write` grant, and refuse those that are missing or unsafe."""
    # Sockets in these answer through a read-only mount. (gettempdir would write a file to choose one.)
    shared = ("/run", "/var/run", "/proc", "/tmp", tempfile.tempdir or os.environ.get("TMPDIR") or "/tmp")
    paths = dict.fromkeys(resolve(text, root) for text in texts)
    for path in paths:
        if holds_home(path) or any(path == resolve(folder, root) for folder in shared):
            diagnostics.refuse(place, f"granting {path} would defeat the sandbox", "name a folder inside it")
        elif path.is_relative_to(resolve(str(Layout(root).private), root)):
            diagnostics.refuse(place, f"{path} is fleet's own state, which is hidden from workers", "remove it")
        elif place.endswith("write") and _is_always_read_only(path, Layout(root)):
            diagnostics.refuse(
                place, f"{path} is read-only to workers, whatever they are granted", "name another folder"
            )
        elif not os.path.exists(path):
            diagnostics.refuse(place, f"{path} does not exist", "create it, or correct the path")
    return tuple(paths)


def _is_always_read_only(path: Path, layout: Layout) -> bool:
    """Return whether `path` is git's or fleet's own. Of those, only something inside shared/ is the user's to grant."""
    own = any(path == entry if entry == layout.shared else path.is_relative_to(entry) for entry in layout.entries)
    return own or ".git" in path.parts


def checked_globs(patterns: Iterable[str], top: Path, place: str, diagnostics: Diagnostics) -> tuple[str, ...]:
    """Return the usable globs, and refuse the rest. One that names a folder under `top` stands for all below it."""
    usable = []
    for pattern in patterns:
        try:
            globs.check(pattern)
        except BadValue as bad:
            diagnostics.refuse(place, bad.message, bad.fix)
            continue
        if globs.literal(pattern) is None and "[" in pattern and os.path.exists(top / pattern):
            escaped = globs.escape(pattern).replace("\\", "\\\\")
            diagnostics.warn(place, f'{quoted(pattern)} does not match the path of that name; "{escaped}" does')
        usable.append(globs.as_folder(pattern, top))
    return tuple(dict.fromkeys(usable))
