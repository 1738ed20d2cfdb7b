"""Snapshots of the user's own working tree, for rounds that run in place.

A snapshot cannot hold every file: not withheld ones, nor those of nested repositories. No diff shows a reviewer that a
builder changed one of those, so their checksums are kept, and such a change fails the snapshot.
"""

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
from fleet.repo.gitdirs import read_pointer
from fleet.repo.paths import Paths, is_cache, truncate_path
from fleet.repo.repository import Repository
from fleet.repo.screening import FILE_LIMIT, UnsafeWork, screen
from fleet.repo.snapshots import Snapshots
from fleet.repo.submodules import gitlinks

Author = Literal["user", "builders", "gate"]  # who made the changes since the last snapshot

_LEAK = "it holds a login or a pass_env value. Take the value out, or have git ignore the file"
_NESTED = (
    "it lies in a submodule or a nested repository, whose changes no reviewer is shown. Undo that change; "
    "work there needs a fleet inside that repository"
)
_GONE = "it was in no commit, so no diff shows that it was deleted. Put it back, or accept that with `fleet reset`"


class SnapshotRequest(NamedTuple):
    """What to record of the working tree, as changes to the commit `parent`."""

    parent: str | None
    author: Author = "builders"
    leaks: Collection[str] = ()  # files that hold a secret
    unwanted: Iterable[Path] = ()  # folders that stay as the parent has them


class _Recorded(NamedTuple):
    """A tree of the working tree, with what it leaves out."""

    tree: str
    deleted: list[str]
    withheld: dict[str, str]
    nested: set[str]  # nested repositories


class UnrecordedFiles:
    """Checksums of the files that snapshots leave out, so that a builder's change to one is still noticed."""

    def __init__(self, top: Path, layout: Layout) -> None:
        self._top, self._file = top, layout.run / "in-place.unrecorded"
        self._is_new = not self._file.exists()
        saved = {} if self._is_new else json.loads(self._file.read_bytes())
        self.accepted: dict[str, str] = saved.get("accepted", {})  # each file's checksum, as the user left it
        self.products: set[str] = set(saved.get("products", ()))  # what the gate writes: never compared again
        self.causes: dict[str, str] = saved.get("causes", {})  # why each is left out, but for the user's nested files
        self._before: dict[str, list[str]] = saved.get("seen", {})  # each file's stamp and checksum, last time
        self._seen: dict[str, list[str]] = {}
        self._is_real_folder = cache(_is_real_folder)

    def differs(self, path: str) -> bool:
        """Whether the file is not as the user left it."""
        return self._checksum(path) != self.accepted.get(path, "")

    def unreviewed(self, causes: dict[str, str], withheld: dict[str, str], author: Author) -> dict[str, str]:
        """Return those paths of `causes`, which the tree leaves out, that are not as the user or the gate left them.

        What the user or the gate has just changed is noted, and from then on is accepted.
        """
        differing = [path for path in causes if path not in self.products and self.differs(path)]
        theirs = {path for path in differing if self._checksum(path) != self._before.get(path, ["", ""])[1]}
        if self._is_new or author == "user":
            self.accepted |= {path: self._checksum(path) for path in theirs}
            self.causes |= {path: cause for path, cause in withheld.items() if path in theirs}
        elif author == "gate":
            self.products |= theirs
        else:
            theirs.clear()
        self.causes |= {path: causes[path] for path in self.products if path in causes}
        return {path: causes[path] for path in differing if path not in theirs}

    def forget(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.accepted.pop(path, None)
            self.causes.pop(path, None)

    def remarks(self, repository: Repository, tree: str) -> list[str]:
        """Return a sentence for each cause that keeps files, as they are now, out of this snapshot."""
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

    def _checksum(self, path: str) -> str:
        """Return a file's checksum, or "" if it is absent."""
        if path not in self._seen:
            self._seen[path] = self._examine(self._top / path, self._before.get(path))
        return self._seen[path][1]

    def _examine(self, file: Path, before: list[str] | None) -> list[str]:
        """Return a file's stamp and checksum. It is read only if its stamp differs from the one in `before`."""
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


def snapshot(snapshots: Snapshots, filters: Filters, request: SnapshotRequest, scratch: Path) -> str:
    """Record the working tree as a tree. Raises UnsafeWork if builders have changed something that it leaves out.

    Nested repositories that the run's first snapshot finds are the user's.
    """
    repository, layout = snapshots.repository, snapshots.layout
    if repository.config.get("core.sparsecheckout") == "true":
        raise FleetError(
            f"{repository.top} is a sparse checkout, so a round's commit would delete the files that it lacks. "
            "Set `repo` to work in worktrees, or run `git sparse-checkout disable`."
        )
    layout.run.mkdir(parents=True, exist_ok=True)
    unrecorded = UnrecordedFiles(repository.top, layout)
    recorded = _record(snapshots, filters, request, unrecorded, scratch)

    known = layout.run / "in-place.nested"
    if not known.exists():
        write_atomic(known, join(sorted(recorded.nested)))
    users_nested = set(split(known.read_bytes()))
    folders = Paths(
        [*(users_nested & recorded.nested), *(gitlinks(repository, request.parent) if request.parent else ())]
    )
    inside = _files_in_nested(snapshots, (folder for folder in folders if folder not in snapshots.fleet_files), scratch)

    causes = {path: _NESTED for path in {*unrecorded.accepted, *inside} if path in folders} | recorded.withheld
    missed = [path for path in unrecorded.accepted if path not in causes and unrecorded.differs(path)]
    # One that is still there has been committed, or is ignored now.
    unrecorded.forget([*recorded.deleted, *(path for path in missed if os.path.lexists(repository.top / path))])
    causes |= {path: _GONE for path in missed if path in unrecorded.accepted}
    unreviewed = unrecorded.unreviewed(causes, recorded.withheld, request.author)
    unrecorded.save()
    if unreviewed or recorded.nested - users_nested:
        raise UnsafeWork(recorded.tree, sorted(recorded.nested - users_nested), unreviewed)
    return recorded.tree


def _record(
    snapshots: Snapshots, filters: Filters, request: SnapshotRequest, unrecorded: UnrecordedFiles, scratch: Path
) -> _Recorded:
    """Import the changed files that may be committed, with those in workers' output folders."""
    top, layout, fleet_files = snapshots.repository.top, snapshots.layout, snapshots.fleet_files
    index = layout.run / "in-place.index"
    workers = [folder.parent.name for folder in layout.workers.glob("*/output")]
    outputs = Paths.below(top, map(layout.output, workers))
    unwanted = Paths.below(top, [*map(layout.result, workers), *request.unwanted])

    def is_work(path: str) -> bool:
        return path not in unwanted and (path not in fleet_files or path in outputs)

    def stays_out(path: str) -> bool:
        return path in unrecorded.products or (path in unrecorded.accepted and not unrecorded.differs(path))

    with snapshots.git_on(top, request.parent, fleet_files, scratch) as git:
        if index.exists():
            shutil.copy2(index, git.index)  # its time tells git which entries are too fresh to trust
        found = git.status()
        saved = set(git.untracked(outputs) if any(outputs) else ())
        new = {truncate_path(path) for path in {*found.new, *saved} if is_work(path) and not is_cache(path)}
        nested = {path for path in new if path.endswith("/")}
        changed = [path for path in (*filter(is_work, found.edited), *sorted(new - nested)) if not stays_out(path)]
        leaks = dict.fromkeys(set(changed).intersection(request.leaks), _LEAK)
        kept, gone = [path for path in changed if path not in leaks], list(filter(is_work, found.deleted))
        present, deleted, pointers, withheld = screen(git, kept, gone, filters)
        tree = git.write_tree(present, deleted, pointers)
        os.replace(git.index, index)
        # An ignored output that is withheld fails no round, as no ignored file does.
        unrecorded.products |= git.ignored([path for path in withheld if path in saved])
    return _Recorded(tree, deleted, withheld | leaks, nested)


def _files_in_nested(snapshots: Snapshots, folders: Iterable[str], scratch: Path) -> set[str]:
    """Return these nested repositories, and their files that are tracked there or that nothing ignores.

    Paths are relative to the top of the outer repository.
    """
    top, pending = snapshots.repository.top, list(folders)
    found = set()
    while pending:
        if (name := pending.pop().rstrip("/")) in found:
            continue
        found.add(name)
        if not _is_real_folder(folder := top / name):
            continue
        with snapshots.git_on(folder, None, (), scratch) as git:
            # Of a nested repository's .git, only the names in its index are read, and in a sandbox.
            if read_text(index := folder / (read_pointer(folder) or ".git") / "index", 4) == "DIRC":
                shutil.copyfile(index, git.index)
            tracked, new = ({f"{name}/{path}" for path in paths} for paths in git.all_files())
            unopened = {f"{name}/{path}" for path in git.unopened}
        # Git's own rules stop at a nested repository, but a build that starts outside one writes into it too.
        with snapshots.git_on(top, None, (), scratch) as git:
            ignored = git.ignored(sorted(new | unopened))
        found |= unopened - ignored
        for path in tracked | (new - ignored):
            if os.path.isdir(top / path):  # a repository in its turn
                pending.append(path)
            else:
                found.add(path)
    return found


def _is_real_folder(path: Path) -> bool:
    """Whether `path` is a folder that lies behind no link, and that can be entered."""
    return os.path.isdir(path) and os.path.realpath(path) == str(path) and os.stat(path).st_mode & 0o500 == 0o500
