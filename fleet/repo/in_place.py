"""Snapshots of the user's own working tree, for rounds that run in place."""

import json
import os
import shutil
import stat
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from fleet.base.digest import checksum
from fleet.base.errors import FleetError
from fleet.base.files import read_text, write_atomic
from fleet.base.layout import Layout
from fleet.base.text import some
from fleet.repo.filters import Filters
from fleet.repo.git import join, split
from fleet.repo.paths import Paths, is_cache, shortened
from fleet.repo.repository import Repository
from fleet.repo.screening import FILE_LIMIT, UnsafeWork, screen
from fleet.repo.snapshots import Snapshots


class UnrecordedFiles:
    def __init__(self, top: Path, layout: Layout) -> None:
        self._top, self._file = top, layout.run / "in-place.unrecorded"
        self.is_new = not self._file.exists()
        saved = {} if self.is_new else json.loads(self._file.read_bytes())
        self.accepted: dict[str, str] = saved.get("accepted", {})  # each file's checksum, as the user left it
        self.products: set[str] = set(saved.get("products", ()))  # what the gate writes: never compared again
        self.causes: dict[str, str] = saved.get("causes", {})  # why, but for the user's in nested repositories
        self._before: dict[str, list[str]] = saved.get("seen", {})  # each file's stamp and checksum, last time
        self._seen: dict[str, list[str]] = {}
        self._is_real_folder = cache(is_real_folder)

    def differs(self, path: str) -> bool:
        return self._look(path) != self.accepted.get(path, "")

    def changed_lately(self, path: str) -> bool:
        """Since the last snapshot."""
        return self._look(path) != self._before.get(path, ["", ""])[1]

    def accept(self, paths: Iterable[str]) -> None:
        self.accepted |= {path: self._look(path) for path in paths}

    def forget(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.accepted.pop(path, None)
            self.causes.pop(path, None)

    def remarks(self, repository: Repository, tree: str) -> list[str]:
        """A sentence for each cause that keeps files, as they are now, out of this snapshot."""
        present = sorted(path for path in self.causes if os.path.lexists(self._top / path))
        committed = set(repository.files(tree)) if present else set()
        groups = defaultdict(list)
        for path in present:
            cause = self.causes[path].partition(". ")[0]  # what follows is advice for a builder
            groups[path in committed, cause].append(path)
        return [
            f"The rounds' commits keep {some(paths)} as last committed: {cause}."
            if is_committed
            else f"The rounds' commits leave out {some(paths)}: {cause}."
            for (is_committed, cause), paths in groups.items()
        ]

    def save(self) -> None:
        self.forget([path for path, value in self.accepted.items() if not value])
        saved = {"accepted": self.accepted, "products": sorted(self.products), "causes": self.causes}
        write_atomic(self._file, json.dumps(saved | {"seen": self._seen}))

    def _look(self, path: str) -> str:
        """A file's checksum; nothing if it is absent. It is read again only if it has been written since."""
        if path not in self._seen:
            self._seen[path] = self._examine(self._top / path, self._before.get(path))
        return self._seen[path][1]

    def _examine(self, file: Path, before: list[str] | None) -> list[str]:
        try:
            status = os.lstat(file)
        except OSError:
            return ["", ""]
        if not self._is_real_folder(file.parent):
            return ["", ""]
        stamp = f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"
        if before and before[0] == stamp:
            return before
        if stat.S_ISDIR(status.st_mode):
            return [stamp, "folder"]
        content = f"{status.st_size} {status.st_mtime_ns}" if status.st_size > FILE_LIMIT else checksum(file)
        return [stamp, f"{status.st_mode & stat.S_IXUSR} {content}"]


Author = Literal["user", "builders", "gate"]  # of what has changed since the last snapshot

_LEAK = "it holds a login or a pass_env value. Take the value out, or have git ignore the file"
_NESTED = (
    "it lies in a submodule or a nested repository, whose changes no reviewer is shown. Undo that change; "
    "work there needs a fleet inside that repository"
)
_GONE = "it was in no commit, so no diff shows that it was deleted. Put it back, or accept that with `fleet reset`"


class SnapshotRequest(NamedTuple):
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


def snapshot(snapshots: Snapshots, layout: Layout, filters: Filters, request: SnapshotRequest, scratch: Path) -> str:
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
    unrecorded = UnrecordedFiles(repository.top, layout)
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
    snapshots: Snapshots,
    layout: Layout,
    filters: Filters,
    request: SnapshotRequest,
    unrecorded: UnrecordedFiles,
    scratch: Path,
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
    unrecorded: UnrecordedFiles, causes: dict[str, str], recorded: _Recorded, author: Author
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


def nested_files(snapshots: Snapshots, folders: Iterable[str], scratch: Path) -> set[str]:
    """These folders, and the files in them that are tracked there, or that no repository around them ignores.

    Paths start at the top.
    """
    top, pending = snapshots.repository.top, list(folders)
    found = set()
    while pending:
        if (name := pending.pop().rstrip("/")) in found:
            continue
        found.add(name)
        if not is_real_folder(folder := top / name):
            continue
        with snapshots.reading(folder, None, (), scratch) as reader:
            if index := _index_of(folder):
                shutil.copyfile(index, reader.index)
            tracked, new = ({f"{name}/{path}" for path in paths} for paths in reader.all_files())
            unopened = {f"{name}/{path}" for path in reader.unopened}
        passed_over = _ignored_from_the_top(snapshots, new | unopened, scratch)
        found |= unopened - passed_over
        for path in tracked | (new - passed_over):
            if os.path.isdir(top / path):  # a repository in its turn
                pending.append(path)
            else:
                found.add(path)
    return found


def _ignored_from_the_top(snapshots: Snapshots, paths: set[str], scratch: Path) -> set[str]:
    """Git's own rules stop at a nested repository, but a build that starts outside one writes into it too."""
    with snapshots.reading(snapshots.repository.top, None, (), scratch) as reader:
        return reader.ignored(sorted(paths))


def is_real_folder(path: Path) -> bool:
    """One that lies behind no link, and that can be entered."""
    return os.path.isdir(path) and os.path.realpath(path) == str(path) and os.stat(path).st_mode & 0o500 == 0o500


def _index_of(folder: Path) -> Path | None:
    """Only its names are read, and only in a sandbox. Nothing else of the repository's git folder is."""
    pointer = read_text(folder / ".git", 4000) or ".git"
    index = folder / pointer.rstrip("\n").removeprefix("gitdir: ") / "index"
    return index if read_text(index, 4) == "DIRC" else None
