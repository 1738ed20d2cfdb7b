"""Snapshots of the user's own working tree, for rounds that run in place."""

import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from fleet.base.errors import FleetError
from fleet.base.files import write_atomic
from fleet.base.layout import Layout
from fleet.workspace.filters import Filters
from fleet.workspace.git import join, split
from fleet.workspace.nested import nested_files
from fleet.workspace.paths import Paths, is_cache, shortened
from fleet.workspace.screening import UnsafeWork, screen
from fleet.workspace.snapshots import Snapshots
from fleet.workspace.unrecorded import Unrecorded

Author = Literal["user", "builders", "gate"]  # of what has changed since the last snapshot

_LEAK = "it holds a login or a pass_env value. Take the value out, or have git ignore the file"
_NESTED = (
    "it lies in a submodule or a nested repository, whose changes no reviewer is shown. Undo that change; "
    "work there needs a fleet inside that repository"
)
_GONE = "it was in no commit, so no diff shows that it was deleted. Put it back, or accept that with `fleet reset`"


class Request(NamedTuple):
    parent: str | None
    author: Author = "builders"
    leaks: Collection[str] = ()  # files that hold a secret
    unwanted: Iterable[Path] = ()  # folders that stay as the parent has them


class _Recorded(NamedTuple):
    tree: str
    deleted: list[str]
    withheld: dict[str, str]
    nested: set[str]
    ignored_outputs: set[str]  # withheld, but they fail no round, as no ignored file does


def snapshot(snapshots: Snapshots, layout: Layout, filters: Filters, request: Request, scratch: Path) -> str:
    """Raises UnsafeWork if builders have changed something that the tree leaves out.

    Nested repositories that the run's first snapshot finds are the user's.
    """
    repository = snapshots.repository
    if repository.config.get("core.sparsecheckout") == "true":
        raise FleetError(
            f"{repository.top} is a sparse checkout, so a round's commit would delete the files that it lacks. "
            "Set `repo` to work in worktrees, or run `git sparse-checkout disable`."
        )
    layout.run.mkdir(parents=True, exist_ok=True)
    unrecorded = Unrecorded(repository.top, layout)
    recorded = _record(snapshots, layout, filters, request, unrecorded, scratch)

    known = layout.run / "in-place.nested"
    if not known.exists():
        write_atomic(known, join(sorted(recorded.nested)))
    users = set(split(known.read_bytes()))
    folders = Paths([*(users & recorded.nested), *(repository.submodules(request.parent) if request.parent else ())])
    entries = Paths.below(repository.top, layout.entries)
    inside = nested_files(snapshots, (folder for folder in folders if folder not in entries), scratch)

    causes = {path: _NESTED for path in {*unrecorded.accepted, *inside} if path in folders} | recorded.withheld
    missed = [path for path in unrecorded.accepted if path not in causes and unrecorded.differs(path)]
    # One that is still there has been committed, or is ignored now.
    unrecorded.forget([*recorded.deleted, *(path for path in missed if os.path.lexists(repository.top / path))])
    causes |= {path: _GONE for path in missed if path in unrecorded.accepted}
    unseen = _unseen_changes(unrecorded, causes, recorded, request.author)
    unrecorded.save()
    if unseen or recorded.nested - users:
        raise UnsafeWork(recorded.tree, sorted(recorded.nested - users), unseen)
    return recorded.tree


def _record(
    snapshots: Snapshots, layout: Layout, filters: Filters, request: Request, unrecorded: Unrecorded, scratch: Path
) -> _Recorded:
    top, index = snapshots.repository.top, layout.run / "in-place.index"
    workers = [folder.parent.name for folder in layout.workers.glob("*/output")]
    entries = Paths.below(top, layout.entries)
    outputs = Paths.below(top, map(layout.output, workers))
    unwanted = Paths.below(top, [*map(layout.result, workers), *request.unwanted])

    def is_work(path: str) -> bool:
        return path not in unwanted and (path not in entries or path in outputs)

    def stays_out(path: str) -> bool:
        return path in unrecorded.products or (path in unrecorded.accepted and not unrecorded.differs(path))

    with snapshots.reading(top, request.parent, entries, scratch) as reader:
        if index.exists():
            shutil.copy2(index, reader.index)  # its time tells git which entries are too fresh to trust
        found = reader.compare()
        saved = set(reader.untracked(outputs) if any(outputs) else ())
        new = {shortened(path) for path in {*found.new, *saved} if is_work(path) and not is_cache(path)}
        nested = {path for path in new if path.endswith("/")}
        changed = [path for path in (*filter(is_work, found.edited), *sorted(new - nested)) if not stays_out(path)]
        leaks = dict.fromkeys(set(changed).intersection(request.leaks), _LEAK)
        present, withheld = screen(reader, [path for path in changed if path not in leaks], filters)
        deleted = list(filter(is_work, found.deleted))
        tree = reader.record(present, deleted)
        os.replace(reader.index, index)
        ignored = reader.ignored([path for path in withheld if path in saved])
    return _Recorded(tree, deleted, withheld | leaks, nested, ignored)


def _unseen_changes(
    unrecorded: Unrecorded, causes: dict[str, str], recorded: _Recorded, author: Author
) -> dict[str, str]:
    """Of the paths that the tree leaves out, those that are not as the user or the gate left them."""
    unrecorded.products |= recorded.ignored_outputs
    differing = [path for path in causes if path not in unrecorded.products and unrecorded.differs(path)]
    theirs = set(filter(unrecorded.changed_lately, differing))
    if unrecorded.is_new or author == "user":
        unrecorded.accept(theirs)
        unrecorded.causes |= {path: cause for path, cause in recorded.withheld.items() if path in theirs}
    elif author == "gate":
        unrecorded.products |= theirs
    else:
        theirs.clear()
    unrecorded.causes |= {path: causes[path] for path in unrecorded.products if path in causes}
    return {path: causes[path] for path in differing if path not in theirs}
