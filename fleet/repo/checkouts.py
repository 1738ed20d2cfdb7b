"""The folders in which jobs work: made from a commit, turned back into a tree, and removed."""

import contextlib
import fcntl
import os
import tempfile
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fleet.base.errors import FleetError
from fleet.base.files import read_text, remove, write_atomic
from fleet.base.layout import Layout
from fleet.base.text import one_line, some
from fleet.repo import in_place, setup_cache
from fleet.repo.copies import Copier, make_folders
from fleet.repo.filters import Filters
from fleet.repo.git import NO_USER_CONFIG, Git
from fleet.repo.gitdirs import commit_subjects, pointer
from fleet.repo.manifest import Manifest, read_tree, scan, stamps
from fleet.repo.messages import message
from fleet.repo.paths import Paths, is_cache
from fleet.repo.refs import SAVED, Refs
from fleet.repo.repository import Repository
from fleet.repo.screening import UnsafeWork
from fleet.repo.snapshots import Snapshots
from fleet.repo.worktrees import in_progress
from fleet.sandbox.rights import Mount, Sandbox
from fleet.spec.globs import matcher

__all__ = ["Checkout", "Checkouts", "PreparedCheckout", "UnsafeWork", "explained"]


class Checkout(NamedTuple):
    path: Path
    scratch: Path  # the job's own folder, with its `home` and its `tmp`, which are removed once it has ended
    commit: str
    writable: bool
    worktree: bool = False  # otherwise it is thrown away after the job
    branch: str | None = None
    setup_cache: Path | None = None  # from `save_setup_cache`


class PreparedCheckout(NamedTuple):
    cwd: str
    mounts: tuple[Mount, ...]
    hidden: tuple[str, ...]


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FleetError(f"Fleet could not read or write a checkout: {one_line(str(error), 400)}") from error


class Checkouts:
    # A sentence for the reason of an attempt whose files were withheld.
    withheld_whereabouts = "Those files stay in the worktree, and move to .fleet/archive/ when it is removed."

    def __init__(
        self,
        repository: Repository,
        layout: Layout,
        sandbox: Sandbox,
        launcher: Mapping[str, str],
        copy: tuple[str, ...] | None,
        refs: Refs,
    ) -> None:
        self._repository = repository
        self._layout = layout
        self._remaps = sandbox.remaps
        self._refs = refs
        self._worktrees = refs.worktrees
        self._snapshots = Snapshots(repository, sandbox, launcher)
        self._entries = Paths.below(repository.top, layout.entries)
        self._copy = copy
        self._copied: list[str] | None = None
        self._base_filters: Filters | None = None
        self._lock = threading.Lock()

    @explained()
    def prepare(self, checkout: Checkout) -> PreparedCheckout:
        """Make the checkout afresh, in the place of whatever was there."""
        path, private = checkout.path, checkout.scratch / "git"
        _hide(self._layout.private)
        checkout.scratch.mkdir(parents=True, exist_ok=True)
        with _git_lock(checkout):
            pass  # waits for a git that a killed supervisor left writing here
        if checkout.worktree:
            self._replace_worktree(checkout)
        else:
            self.discard(checkout)
            path.mkdir(parents=True)
        record = self._record(checkout)
        record.mkdir()
        gitdirs = self._snapshots.gitdirs
        gitdirs.make(private, checkout.commit, "work", ())
        index = record.parent / "index" if checkout.worktree else record / "index"
        self._check_out(checkout, private, index)
        origin = Manifest(checkout.commit, stamps(path), self._add_extras(checkout))
        gitdirs.make(private, checkout.commit, checkout.branch or "work", [*origin.withheld, *self._entries], index)
        git_dir = gitdirs.mount(private, "git", checkout.writable)
        if not (checkout.worktree and self._remaps):
            write_atomic(path / ".git", pointer(git_dir.target))
        origin.store(record)

        cwd = str(self._repository.top if self._remaps else path)
        mounts = (Mount(str(path), cwd, checkout.writable), git_dir, *gitdirs.object_mounts)
        if not self._remaps:
            return PreparedCheckout(cwd, mounts, ())
        write_atomic(checkout.scratch / "git-pointer", pointer(git_dir.target))
        mounts += (Mount(str(checkout.scratch / "git-pointer"), f"{cwd}/.git"),)
        real = self._repository.git_dir  # outside the top, a grant to read a folder above it would show it
        return PreparedCheckout(cwd, mounts, () if real.is_relative_to(cwd) else (str(real),))

    @explained()
    def save_setup_cache(self, checkout: Checkout, seed: Path) -> None:
        """Save what the set-up job left in its checkout and its home."""
        if seed.exists():
            return
        _, origin = self._begun(checkout)
        not_its_own = Paths([*self._files_to_copy(), *self._entries])
        scan(checkout.path, origin.stamps, is_cache)
        with self._snapshots.reading(checkout.path, origin.commit, (), checkout.scratch) as reader:
            found, untracked = reader.leftovers()
        paths = (path for path in untracked if path not in not_its_own)
        withheld, home = [*found.new, *found.ignored], checkout.scratch / "home"
        setup_cache.save(seed, checkout.path, paths, withheld, home, moves=not self._remaps)

    @explained()
    def snapshot(self, checkout: Checkout) -> str:
        """The tree of what the job left. Its processes must have ended."""
        record, origin = self._begun(checkout)
        if checkout.worktree:
            self._worktrees.reconnect(checkout.path)
        shown = record.parent / "index" if checkout.worktree else None
        filters = self._filters(origin.commit)
        found = read_tree(self._snapshots, checkout.path, origin, self._entries, filters, checkout.scratch, shown)
        self._require_whole(checkout)
        write_atomic(record / "snapshot", found.tree)
        if found.nested or found.withheld:
            raise UnsafeWork(*found)
        return found.tree

    @explained()
    def snapshot_in_place(self, request: in_place.SnapshotRequest, scratch: Path) -> str:
        """The tree of the user's own working tree, with the files in workers' output folders."""
        _hide(self._layout.private)
        return in_place.snapshot(self._snapshots, self._layout, self._filters(request.parent), request, scratch)

    def subjects(self, checkout: Checkout) -> list[str]:
        """The subjects of the commits that the agent made and kept, oldest first. They are the agent's text."""
        return commit_subjects(checkout.scratch / "git")

    @explained()
    def discard(self, checkout: Checkout) -> None:
        """Remove the private git folder and the checkout. A worktree stays, less the folders that set-up made."""
        if not checkout.worktree:
            remove(checkout.path)
        elif record := self._worktrees.record(checkout.path):
            self._worktrees.reconnect(checkout.path)
            if origin := Manifest.load(record):
                setup_cache.remove_restored(checkout.path, origin, checkout.scratch / "tmp")
        for folder in checkout.scratch.glob("git*"):
            remove(folder)

    @explained()
    def cleanup(self, force: bool) -> list[str]:
        """Remove the fleet's worktrees, and say where their uncommitted work went."""
        said = []
        for path in self._worktrees.ours():
            _hide(self._layout.private)  # withheld files may go there
            try:
                saved = self._save(path, self._layout.private / "cleanup", trust_snapshot=False)
            except (FleetError, OSError) as error:
                if not force:
                    said.append(f"Left {path}, whose work could not be saved (--force removes it): {error}")
                    continue
                said.append(f"Removed {path}, whose work could not be saved: {error}")
            else:
                said.append(" ".join([f"Removed {path}.", *saved]))
            self._worktrees.remove(path)
        for path in self._worktrees.unregistered():
            said.append(f"Left {path}, which is no longer one of the repository's worktrees. Delete it yourself.")
        remove(self._layout.private / "cleanup")
        folder = self._layout.worktrees
        if folder.is_dir() and os.listdir(folder) == [".gitignore"]:
            remove(folder)
        return said

    def _record(self, checkout: Checkout) -> Path:
        """Where the origin is kept. A worktree's outlives the job, in git's own folder for that worktree."""
        if not checkout.worktree:
            return checkout.scratch / "git-origin"
        if record := self._worktrees.record(checkout.path):
            return record
        raise FleetError(f"{checkout.path} is no longer a worktree. Run the worker again.")

    def _begun(self, checkout: Checkout) -> tuple[Path, Manifest]:
        record = self._record(checkout)
        origin = Manifest.load(record)
        self._require_whole(checkout)
        if origin is None:
            raise _gone(checkout)
        return record, origin

    def _require_whole(self, checkout: Checkout) -> None:
        """A folder that was deleted, and that its job then made again, has no .git. Its snapshot would delete all."""
        if checkout.path.is_symlink() or not checkout.path.is_dir():
            raise _gone(checkout)
        if checkout.worktree and os.access(checkout.path, os.X_OK) and not os.path.lexists(checkout.path / ".git"):
            raise _gone(checkout)

    def _filters(self, commit: str | None) -> Filters:
        """Those of the base, which no worker has edited. Until that is pinned, those of `commit`."""
        with self._lock:
            if self._base_filters is None and (base := self._refs.base()):
                self._base_filters = self._repository.filters(base)
        return self._base_filters or self._repository.filters(commit)

    def _check_out(self, checkout: Checkout, git_dir: Path, index: Path) -> None:
        """Away from the user's config, which may name programs that a .gitattributes could select."""
        env = {
            "GIT_DIR": str(git_dir),
            "GIT_WORK_TREE": str(checkout.path),
            "GIT_INDEX_FILE": str(index),
            "GIT_OBJECT_DIRECTORY": str(self._repository.git_dir / "objects"),
            **NO_USER_CONFIG,
        }
        busy = os.getloadavg()[0] >= (os.cpu_count() or 1)  # writing on every core takes half as much CPU time again
        git = Git(checkout.path, env, {"checkout.workers": "1" if busy else "0"})
        with _git_lock(checkout) as lock:
            git("read-tree", "--reset", "-u", checkout.commit, stdin=lock)

    def _files_to_copy(self) -> list[str]:
        with self._lock:
            if self._copied is None:
                self._copied = files_to_copy(self._repository, self._copy, self._entries)
            return self._copied

    def _add_extras(self, checkout: Checkout) -> list[str]:
        copier, copied = Copier(), self._files_to_copy()
        for path in copied:
            copier.place(self._repository.top / path, checkout.path, path)
        if checkout.setup_cache is None:
            return copied
        return copied + setup_cache.restore(checkout.setup_cache, checkout.path, checkout.scratch / "home")

    def _replace_worktree(self, checkout: Checkout) -> None:
        _hide(self._layout.worktrees)
        self._save(checkout.path, checkout.scratch, trust_snapshot=True)
        self._worktrees.remove(checkout.path)
        shown = checkout.branch and self._refs.can_show(checkout.branch, checkout.commit)
        self._worktrees.add(checkout.path, checkout.commit, checkout.branch if shown else None)

    def _save(self, path: Path, scratch: Path, trust_snapshot: bool) -> list[str]:
        """Archive what a worktree holds that is kept nowhere else, and say where."""
        record = self._worktrees.record(path)
        origin = Manifest.load(record) if record else None  # none until `prepare` has finished
        if record is None or origin is None or path.is_symlink() or not path.is_dir():
            return []
        if verb := next(iter(in_progress(record.parent).values()), None):
            raise FleetError(f"A branch is being {verb} in {path}, which fleet must remove. Finish or abort that.")
        self._worktrees.reconnect(path)
        filters = self._filters(origin.commit)
        tree, _, withheld = read_tree(self._snapshots, path, origin, self._entries, filters, scratch)
        said, is_taken = [], trust_snapshot and tree == read_text(record / "snapshot", 100)
        if not (is_taken or tree == self._repository.tree(origin.commit) or self._refs.holds(tree)):
            parent = self._worktrees.head(record) or origin.commit
            said.append(archive_tree(self._repository, self._refs, path.name, tree, parent))
        if withheld:
            said.append(set_aside(self._layout, path, withheld))
        return said


@contextlib.contextmanager
def _git_lock(checkout: Checkout) -> Iterator[BinaryIO]:
    """A locked file. A program that gets it as its input holds the lock for as long as it lives."""
    with open(checkout.scratch / "git-lock", "w+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def _gone(checkout: Checkout) -> FleetError:
    return FleetError(f"The checkout {checkout.path} is gone. Run the worker again.")


def _hide(folder: Path) -> None:
    """Keep one of fleet's folders out of the user's `git status`, without touching their files."""
    if not (folder / ".gitignore").exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomic(folder / ".gitignore", "*\n")


def files_to_copy(repository: Repository, globs: tuple[str, ...] | None, entries: Paths) -> list[str]:
    """The ignored files of the user's checkout that `globs`, or else .worktreeinclude, names."""

    def listed(rules: str) -> list[str]:
        options = ("-z", "--others", "--ignored", rules, "--", *entries.exclusions())
        return repository.working_tree()("ls-files", *options).fields

    include = repository.top / ".worktreeinclude"
    if globs:
        wanted = matcher(globs)
    elif globs is None and include.is_file():
        wanted = set(listed(f"--exclude-from={include}")).__contains__
    else:
        return []
    return [path for path in listed("--exclude-standard") if not path.endswith("/") and wanted(path)]


def archive_tree(repository: Repository, refs: Refs, name: str, tree: str, parent: str) -> str:
    """Commit a worktree's files, and say where they are."""
    text = message(f"Save uncommitted work from the worktree {name}", "", {})
    ref = refs.archive(f"{SAVED}/{name}/{tree[:12]}", repository.commit(tree, [parent], text, int(time.time())))
    return f"Its uncommitted work is in {ref}."


def set_aside(layout: Layout, worktree: Path, paths: Collection[str]) -> str:
    """Move files that no commit may hold into a new folder of the archive, and say where they are."""
    layout.archive.mkdir(parents=True, exist_ok=True)
    prefix = f"{time.strftime('%Y%m%d-%H%M%S')}-withheld-{worktree.name}-"
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=layout.archive))
    for path in sorted(paths):
        if os.path.lexists(worktree / path) and make_folders(folder, Path(path).parent):
            os.rename(worktree / path, folder / path)
    return f"What no commit may hold ({some(sorted(paths))}) is in {folder}."
