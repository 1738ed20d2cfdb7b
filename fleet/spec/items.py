"""The items of a `for_each`: its list, or the paths that its glob matches."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from wcmatch import glob

from fleet.base.layout import Layout
from fleet.spec import globs
from fleet.spec.context import Context
from fleet.spec.keys import MAX_WORKERS
from fleet.spec.problems import Unfit, quoted

_NEVER_ITEMS = {".git", "node_modules", "__pycache__"}
_GLOB_FLAGS = glob.GLOBSTAR | glob.BRACE | glob.CASE
_THIS_FOLDER = re.compile(r"(?<![^/{,])\./")


def items_of(for_each: tuple[str, ...] | str, context: Context) -> list[str]:
    if isinstance(for_each, str):
        globs.check(for_each)
        committed = context.base_files() if context.base_files else None
        if items := _matches(for_each, context.top, Layout(context.root), committed):
            return items
        if committed is None:
            raise Unfit(f"{quoted(for_each)} matches nothing in {context.top}", "correct the glob")
        fix = "correct the glob, or commit the files; a fleet that has run keeps its base until `fleet reset`"
        raise Unfit(f"{quoted(for_each)} matches nothing in the base commit of {context.top}", fix)
    if not for_each:
        raise Unfit("the list is empty", "add an item, or remove the worker")
    item, times = Counter(for_each).most_common(1)[0]
    if times > 1:
        raise Unfit(f"{quoted(item)} is listed {times} times", "list each item once")
    return list(for_each)


def _matches(pattern: str, top: Path, layout: Layout, committed: list[str] | None) -> list[str]:
    """As in a shell, a wildcard skips dotfiles, and a closing slash keeps only folders."""
    unwanted = {name for name in _NEVER_ITEMS if name not in pattern.split("/")}
    own = [entry for entry in layout.entries if entry != layout.shared]  # inputs make good items
    items = set()
    if committed is None:
        found: Iterable[str] = glob.iglob(pattern, root_dir=top, flags=_GLOB_FLAGS)
    else:
        found = _in_checkout(pattern, top, layout.shared, committed)
    for match in found:
        path = Path(match)
        if unwanted.isdisjoint(path.parts) and not any(map((top / path).is_relative_to, own)):
            items.add(path.as_posix())
        if len(items) > MAX_WORKERS:
            break
    return sorted(items)


def _in_checkout(pattern: str, top: Path, shared: Path, committed: list[str]) -> Iterable[str]:
    """Among what a worker will see: the base commit, whatever the user's checkout holds by now, and shared/."""
    files = list(committed)
    if shared.is_relative_to(top):
        files += (path.relative_to(top).as_posix() for path in shared.rglob("*") if not path.is_dir())
    folders = {f"{folder}/" for name in {file.rpartition("/")[0] for file in files} for folder in _lineage(name)}
    return glob.globfilter([*files, *folders], _THIS_FOLDER.sub("", pattern), flags=_GLOB_FLAGS)


def _lineage(folder: str) -> Iterator[str]:
    while folder:
        yield folder
        folder = folder.rpartition("/")[0]
