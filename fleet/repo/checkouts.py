"""Checkouts, the folders in which jobs work: made from a commit, turned back into a tree, and removed."""

import contextlib
import os
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.base import locks
from fleet.base.errors import FleetError
from fleet.base.files import make_ignored, read_text, remove, write_atomic
from fleet.base.layout import Layout
from fleet.base.text import one_line, some
from fleet.repo import file_times, hooks, in_place, setup_cache
from fleet.repo.contents import GIT_LOCK, Contents
from fleet.repo.copies import Copier, make_folders
from fleet.repo.filters import Filters
from fleet.repo.gitdirs import pointer
from fleet.repo.ignored import files_to_copy
from fleet.repo.manifest import Manifest, scan, stamps, take_snapshot
from fleet.repo.messages import message
from fleet.repo.paths import Paths, is_cache
from fleet.repo.refs import SAVED, Refs
from fleet.repo.repository import Repository
from fleet.repo.screening import UnsafeWork
from fleet.repo.setup_layers import Overlays
from fleet.repo.snapshots import Snapshots
from fleet.repo.submodule_changes import made_inside
from fleet.repo.worktrees import in_progress
from fleet.runner.own_commits import commit_messages
from fleet.sandbox.rights import Mount, Sandbox

__all__ = ["Checkout", "Checkouts", "PreparedCheckout", "UnsafeWork", "os_errors_explained"]


class Checkout(NamedTuple):
    """Which checkout a job gets, and where it lies on the host."""

    path: Path
    scratch: Path  # the job's own folder, with its `home` and its `tmp`, which are removed once it has ended
    commit: str
    writable: bool
    worktree: bool = False  # whether it is a real git worktree. If not, it is deleted after the job
    branch: str | None = None
    setup_cache: Path | None = None  # saved by `Checkouts.save_setup_cache`
    may_overlay: bool = True  # False: the job needs copies of all of that cache


class PreparedCheckout(NamedTuple):
    """How the sandbox shows a checkout: the job's working folder, what to mount, and what to hide."""

    cwd: str
    mounts: tuple[Mount, ...]
    hidden: tuple[str, ...]
    home_lower: str | None = None  # the folder to show beneath the job's home


@contextlib.contextmanager
def os_errors_explained() -> Iterator[None]:
    """Turn an OSError into a FleetError."""
    try:
        yield
    except OSError as error:
        raise FleetError(f"Fleet could not read or write a checkout: {one_line(str(error), 400)}") from error


class Checkouts:
    """Makes, snapshots and removes one fleet's checkouts on this machine.

    `launcher` is the environment from which sandboxes are started, and `copy` is the plan's key of that name.
    """

    # Where the files are, for the failure message of an attempt whose files were withheld.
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
        self.refs = refs
        self._worktrees = refs.worktrees
        self._snapshots = Snapshots(repository, layout, sandbox, launcher, refs)
        self._overlays = Overlays(sandbox, launcher, (repository.top, layout.root))
        self._fleet_files = self._snapshots.fleet_files
        self._copy = copy
        self._copied: list[str] | None = None
        self._base_filters: Filters | None = None
        self._lock = threading.Lock()

    @os_errors_explained()
    def prepare(self, checkout: Checkout) -> PreparedCheckout:
        """Make the checkout afresh, with a private git folder, replacing whatever was there."""
        path, private = checkout.path, checkout.scratch / "git"
        make_ignored(self._layout.private)
        checkout.scratch.mkdir(parents=True, exist_ok=True)
        locks.wait_until_free(checkout.scratch / GIT_LOCK)  # of a git that a killed supervisor left writing here
        if checkout.worktree:
            self._replace_worktree(checkout)
        else:
            self.discard(checkout)
            path.mkdir(parents=True)
        metadata = self._metadata_dir(checkout)
        metadata.mkdir()
        index = metadata.parent / "index" if checkout.worktree else metadata / "index"
        contents = Contents(self._snapshots, path, checkout.scratch, self._filters(checkout.commit))
        cache = checkout.setup_cache
        has_times = cache and file_times.hold_with(cache, self._repository.top, self.copied())
        overlay = bool(cache and checkout.may_overlay and self._overlays.work(cache, path, checkout.scratch))
        gitlinks = contents.write(checkout.commit, index, cache if has_times else None)
        tracked, extras = stamps(path), self._add_extras(checkout, overlay)
        manifest = Manifest(checkout.commit, tracked, extras.withheld, gitlinks)
        borrowed = contents.make_git_dirs(checkout.branch, [*manifest.extras, *self._fleet_files])
        if cache:
            hooks.restore(cache, path, private)
        git_dir = self._snapshots.gitdirs.mount(private, "git", checkout.writable)
        if not (checkout.worktree and self._remaps):
            write_atomic(path / ".git", pointer(git_dir.target))
        manifest.store(metadata)

        cwd = str(self._repository.top if self._remaps else path)
        mounts = (Mount(str(path), cwd, checkout.writable, extras.lower), git_dir, *borrowed)
        if not self._remaps:
            return PreparedCheckout(cwd, mounts, ())
        write_atomic(checkout.scratch / "git-pointer", pointer(git_dir.target))
        mounts += (Mount(str(checkout.scratch / "git-pointer"), f"{cwd}/.git"),)
        real = self._repository.git_dir  # outside the top, a grant to read a folder above it would show it
        return PreparedCheckout(cwd, mounts, () if real.is_relative_to(cwd) else (str(real),), extras.home_lower)

    @os_errors_explained()
    def save_setup_cache(self, checkout: Checkout, cache: Path) -> None:
        """Save what the set-up job left in its checkout and its home, unless `cache` exists already."""
        if cache.exists():
            return
        _, manifest = self._load_manifest(checkout)
        not_its_own = Paths([*self.copied(), *self._fleet_files])
        untouched = scan(checkout.path, manifest.stamps, is_cache).untouched  # this makes the folder safe for git too
        with self._snapshots.git_on(checkout.path, manifest.commit, (), checkout.scratch) as git:
            found, untracked = git.leftovers()
        inside = made_inside(checkout.path, manifest.gitlinks, manifest.stamps)
        paths = [path for path in (*untracked, *inside) if path not in not_its_own]
        extras, home = [*found.new, *found.ignored, *inside], checkout.scratch / "home"
        with setup_cache.saving(cache, checkout.path, paths, extras, home, relocatable=not self._remaps) as partial:
            file_times.record(partial, self._repository.git, manifest.commit, checkout.path, untouched)
            file_times.record_copies(partial, checkout.path, self.copied())
            hooks.save(checkout.scratch / "git", checkout.path, partial)

    @os_errors_explained()
    def snapshot(self, checkout: Checkout) -> str:
        """Return the tree of what the job left, or raise UnsafeWork. The job's processes must have ended."""
        metadata, manifest = self._load_manifest(checkout)
        if checkout.worktree:
            self._worktrees.reconnect(checkout.path)
        index = metadata.parent / "index" if checkout.worktree else None
        filters, scratch = self._filters(manifest.commit), checkout.scratch
        found = take_snapshot(self._snapshots, checkout.path, manifest, filters, scratch, index, scratch / "git")
        self._require_intact(checkout)
        write_atomic(metadata / "snapshot", found.tree)
        if found.nested or found.withheld:
            raise UnsafeWork(*found)
        return found.tree

    @os_errors_explained()
    def snapshot_in_place(self, request: in_place.SnapshotRequest, scratch: Path) -> str:
        """Return the tree of the user's own working tree, with the files in workers' output folders."""
        make_ignored(self._layout.private)
        return in_place.snapshot(self._snapshots, self._filters(request.parent), request, scratch)

    def messages(self, checkout: Checkout) -> list[str]:
        """Return the messages of the commits that the agent made and kept, oldest first. They are untrusted."""
        return commit_messages(checkout.scratch / "git")

    @os_errors_explained()
    def discard(self, checkout: Checkout) -> None:
        """Remove the private git folder and the checkout. A worktree stays, less the folders that set-up made."""
        if not checkout.worktree:
            remove(checkout.path)
        elif metadata := self._worktrees.metadata_dir(checkout.path):
            self._worktrees.reconnect(checkout.path)
            if manifest := Manifest.load(metadata):
                setup_cache.remove_restored(checkout.path, manifest, checkout.scratch / "tmp")
        for folder in checkout.scratch.glob("git*"):
            remove(folder)

    @os_errors_explained()
    def cleanup(self, force: bool) -> list[str]:
        """Remove the fleet's worktrees, and say where their uncommitted work went."""
        said = []
        for path in self._worktrees.ours():
            make_ignored(self._layout.private)  # withheld files may go there
            try:
                saved = self._save_uncommitted(path, self._layout.private / "cleanup", trust_snapshot=False)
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

    def _metadata_dir(self, checkout: Checkout) -> Path:
        """Return the folder of the checkout's manifest. A worktree's outlives the job, in .git/worktrees."""
        if not checkout.worktree:
            return checkout.scratch / "git-origin"
        if metadata := self._worktrees.metadata_dir(checkout.path):
            return metadata
        raise FleetError(f"{checkout.path} is no longer a worktree. Run the worker again.")

    def _load_manifest(self, checkout: Checkout) -> tuple[Path, Manifest]:
        """Return the metadata folder and the manifest of a prepared checkout that is still intact."""
        metadata = self._metadata_dir(checkout)
        manifest = Manifest.load(metadata)
        self._require_intact(checkout)
        if manifest is None:
            raise _gone(checkout)
        return metadata, manifest

    def _require_intact(self, checkout: Checkout) -> None:
        """Refuse a deleted checkout. One that its job made again has no .git, and its snapshot would delete all."""
        if checkout.path.is_symlink() or not checkout.path.is_dir():
            raise _gone(checkout)
        if checkout.worktree and os.access(checkout.path, os.X_OK) and not os.path.lexists(checkout.path / ".git"):
            raise _gone(checkout)

    def _filters(self, commit: str | None) -> Filters:
        """Return the filter rules of the base, which no worker has edited; until that is pinned, of `commit`."""
        with self._lock:
            if self._base_filters is None and (base := self.refs.base()):
                self._base_filters = self._repository.filters(base)
        return self._base_filters or self._repository.filters(commit)

    def copied(self) -> list[str]:
        """List the ignored files of the user's working tree that `copy`, or else .worktreeinclude, names."""
        with self._lock:
            if self._copied is None:
                self._copied = files_to_copy(self._repository, self._copy, self._fleet_files)
            return self._copied

    def _add_extras(self, checkout: Checkout, overlay: bool) -> setup_cache.Restored:
        """Add the copied files and the setup cache."""
        copier, copied = Copier(), self.copied()
        for path in copied:
            copier.copy(self._repository.top / path, checkout.path, path)
        if checkout.setup_cache is None:
            return setup_cache.Restored(copied)
        restored = setup_cache.restore(checkout.setup_cache, checkout.path, checkout.scratch / "home", overlay=overlay)
        return restored._replace(withheld=copied + restored.withheld)

    def _replace_worktree(self, checkout: Checkout) -> None:
        make_ignored(self._layout.worktrees)
        self._save_uncommitted(checkout.path, checkout.scratch, trust_snapshot=True)
        self._worktrees.remove(checkout.path)
        on_branch = checkout.branch and self.refs.can_check_out(checkout.branch, checkout.commit)
        self._worktrees.add(checkout.path, checkout.commit, checkout.branch if on_branch else None)

    def _save_uncommitted(self, path: Path, scratch: Path, trust_snapshot: bool) -> list[str]:
        """Archive what a worktree holds that is kept nowhere else, and say where.

        With `trust_snapshot`, files that are still as the last `snapshot` found them count as kept.
        """
        metadata = self._worktrees.metadata_dir(path)
        manifest = Manifest.load(metadata) if metadata else None  # none until `prepare` has finished
        if metadata is None or manifest is None or path.is_symlink() or not path.is_dir():
            return []
        if verb := next(iter(in_progress(metadata.parent).values()), None):
            raise FleetError(f"A branch is being {verb} in {path}, which fleet must remove. Finish or abort that.")
        self._worktrees.reconnect(path)
        tree, _, withheld = take_snapshot(self._snapshots, path, manifest, self._filters(manifest.commit), scratch)
        said, is_recorded = [], trust_snapshot and tree == read_text(metadata / "snapshot", 100)
        if not (is_recorded or tree == self._repository.tree(manifest.commit) or self.refs.has_tree(tree)):
            parent = self._repository.resolve(f"worktrees/{metadata.parent.name}/HEAD") or manifest.commit
            text = message(f"Save uncommitted work from the worktree {path.name}", "", {})
            commit = self._repository.commit(tree, [parent], text, int(time.time()))
            ref = self.refs.archive(f"{SAVED}/{path.name}/{tree[:12]}", commit)
            said.append(f"Its uncommitted work is in {ref}.")
        if withheld:
            said.append(_move_to_archive(self._layout, path, withheld))
        return said


def _gone(checkout: Checkout) -> FleetError:
    return FleetError(f"The checkout {checkout.path} is gone. Run the worker again.")


def _move_to_archive(layout: Layout, worktree: Path, paths: Collection[str]) -> str:
    """Move files that no commit may hold into a new folder of the archive, and say where they are."""
    folder = layout.new_archive(f"withheld-{worktree.name}-{os.urandom(4).hex()}")
    folder.mkdir(mode=0o700, parents=True)
    for path in sorted(paths):
        if os.path.lexists(worktree / path) and make_folders(folder, Path(path).parent):
            os.rename(worktree / path, folder / path)
    return f"What no commit may hold ({some(sorted(paths))}) is in {folder}."
