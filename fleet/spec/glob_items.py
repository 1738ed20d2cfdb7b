"""The items of `for_each: {"glob": ...}`: the paths that the glob matches among the files that workers will see."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path

from wcmatch import glob

from fleet.base.layout import Layout
from fleet.spec import globs
from fleet.spec.context import Context
from fleet.spec.diagnostics import BadValue, quoted
from fleet.spec.keys import MAX_WORKERS

_NEVER_ITEMS = {".git", "node_modules", "__pycache__"}
_GLOB_FLAGS = glob.GLOBSTAR | glob.BRACE | glob.CASE
_THIS_FOLDER = re.compile(r"(?<![^/{,])\./")  # "./", which no path in a commit has


def glob_items(pattern: str, context: Context) -> list[str]:
    """Return the matching paths, sorted. Raises BadValue if the glob is unusable or matches nothing."""
    globs.check(pattern)
    committed = context.base.files() if context.base else None
    if items := _matches(pattern, context.glob_root, Layout(context.root), committed):
        return items
    if committed is None:
        raise BadValue(f"{quoted(pattern)} matches nothing in {context.glob_root}", "correct the glob")
    fix = "correct the glob, or commit the files; a fleet that has run keeps its base until `fleet reset`"
    raise BadValue(f"{quoted(pattern)} matches nothing in the base commit of {context.glob_root}", fix)


def _matches(pattern: str, top: Path, layout: Layout, committed: list[str] | None) -> list[str]:
    """Return the paths that a glob matches. As in a shell, `*` skips dotfiles, and a closing slash keeps folders."""
    unwanted = {name for name in _NEVER_ITEMS if name not in pattern.split("/")}
    own = [entry for entry in layout.entries if entry != layout.shared]  # inputs make good items
    items = set()
    if committed is None:
        found: Iterable[str] = glob.iglob(pattern, root_dir=top, flags=_GLOB_FLAGS)
    else:
        found = _glob_checkout(pattern, top, layout.shared, committed)
    for match in found:
        path = Path(match)
        if unwanted.isdisjoint(path.parts) and not any(map((top / path).is_relative_to, own)):
            items.add(path.as_posix())
        if len(items) > MAX_WORKERS:
            break
    return sorted(items)


def _glob_checkout(pattern: str, top: Path, shared: Path, committed: list[str]) -> Iterable[str]:
    """Match a glob against what a worker will see: shared/ and the base commit, not the user's checkout."""
    files = list(committed)
    if shared.is_relative_to(top):
        files += (path.relative_to(top).as_posix() for path in shared.rglob("*") if not path.is_dir())
    parents = {file.rpartition("/")[0] for file in files if "/" in file}
    folders = {folder for name in parents for folder in itertools.accumulate(f"{part}/" for part in name.split("/"))}
    return glob.globfilter([*files, *folders], _THIS_FOLDER.sub("", pattern), flags=_GLOB_FLAGS)
