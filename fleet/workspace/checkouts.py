"""The folders in which jobs work: made from a commit, turned back into a tree, and removed."""

import json
import os
import re
import shutil
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.base.errors import FleetError
from fleet.base.files import read_text, remove, write_atomic
from fleet.base.layout import Layout
from fleet.base.text import one_line
from fleet.sandbox.rights import Mount, Sandbox
from fleet.workspace import extras, in_place
from fleet.workspace.copies import Copier
from fleet.workspace.git import NO_USER_CONFIG, Git
from fleet.workspace.gitdirs import pointer
from fleet.workspace.messages import message
from fleet.workspace.paths import Paths, is_cache
from fleet.workspace.refs import SAVED, Refs
from fleet.workspace.repository import Repository
from fleet.workspace.snapshots import Snapshots, UnsafeWork, files_in, readable, sweep

__all__ = ["Checkout", "Checkouts", "Prepared", "UnsafeWork"]

_REFLOG_COMMIT = re.compile(r"^[^\t\n]*\tcommit(?: \((\w+)\))?: (.+)$", re.MULTILINE)


class Checkout(NamedTuple):
    path: Path
    scratch: Path  # the job's own folder; its private home is scratch/home
    commit: str
    writable: bool
    worktree: bool = False  # otherwise it is thrown away after the job
    branch: str | None = None
    seed: Path | None = None  # from `keep_setup`


class Prepared(NamedTuple):
    cwd: str
    mounts: tuple[Mount, ...]
    hidden: tuple[str, ...]


class _Origin(NamedTuple):
    """How a checkout began. It is kept, with the checkout's first index, out of the job's reach."""

    commit: str
    withheld: list[str]  # copied files, and what set-up left
    tree: str | None = None  # of the latest snapshot

    @classmethod
    def load(cls, folder: Path) -> "_Origin | None":
        file = folder / "origin.json"
        return cls(**json.loads(file.read_bytes())) if file.exists() else None

    def store(self, folder: Path) -> None:
        write_atomic(folder / "origin.json", json.dumps(self._asdict()))


class Checkouts:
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
        self._isolates = sandbox.isolates
        self._refs = refs
        self._snapshots = Snapshots(repository, sandbox, launcher)
        self._entries = Paths.below(repository.top, layout.entries)
        self._copy = copy
        self._copied: list[str] | None = None
        self._lock = threading.Lock()

    def prepare(self, checkout: Checkout) -> Prepared:
        """Make the checkout afresh, in the place of whatever was there."""
        path, private = checkout.path, checkout.scratch / "git"
        _hide(self._layout.private)
        checkout.scratch.mkdir(parents=True, exist_ok=True)
        if checkout.worktree:
            self._replace_worktree(checkout)
        else:
            self.discard(checkout)
            path.mkdir(parents=True)
        record = self._record(checkout)
        record.mkdir()
        gitdirs = self._snapshots.gitdirs
        gitdirs.make(private, checkout.commit, "work", ())
        self._check_out(checkout, private, record / "index")
        withheld = self._add_extras(checkout)
        gitdirs.make(private, checkout.commit, checkout.branch or "work", [*withheld, *self._entries])
        shutil.copy2(record / "index", private / "index")
        if checkout.worktree:
            shutil.copy2(record / "index", record.parent / "index")
        git_dir = gitdirs.mount(private, "git", checkout.writable)
        if not (checkout.worktree and self._isolates):
            write_atomic(path / ".git", pointer(git_dir.target))
        _Origin(checkout.commit, withheld).store(record)

        cwd = str(self._repository.top if self._isolates else path)
        mounts = (Mount(str(path), cwd, checkout.writable), git_dir, *gitdirs.object_mounts)
        if not self._isolates:
            return Prepared(cwd, mounts, ())
        write_atomic(checkout.scratch / "git-pointer", pointer(git_dir.target))
        mounts += (Mount(str(checkout.scratch / "git-pointer"), f"{cwd}/.git"),)
        real = self._repository.git_dir  # outside the top, a grant to read a folder above it would show it
        return Prepared(cwd, mounts, () if real.is_relative_to(cwd) else (str(real),))

    def keep_setup(self, checkout: Checkout, seed: Path) -> None:
        """Save what the set-up job left in its checkout and its home."""
        if seed.exists():
            return
        record, origin = self._begun(checkout)
        not_its_own = Paths([*self._files_to_copy(), *self._entries])
        sweep(checkout.path, is_cache)
        index = record / "index"
        with self._snapshots.reading(checkout.path, origin.commit, index, (), checkout.scratch) as reader:
            found, untracked = reader.leftovers()
        paths = (path for path in untracked if path not in not_its_own)
        extras.save_seed(seed, checkout.path, paths, [*found.new, *found.ignored], checkout.scratch / "home")

    def snapshot(self, checkout: Checkout) -> str:
        """The tree of what the job left. Its processes must have ended."""
        record, origin = self._begun(checkout)
        if checkout.worktree:
            self._reconnect(checkout.path)
        shown = record.parent / "index" if checkout.worktree else None
        tree, nested = self._read(checkout.path, origin, record / "index", checkout.scratch, shown)
        origin._replace(tree=tree).store(record)
        if nested:
            raise UnsafeWork(nested, tree)
        return tree

    def snapshot_in_place(self, parent: str | None, scratch: Path) -> str:
        """The tree of the user's own working tree, with the files in workers' output folders."""
        _hide(self._layout.private)
        return in_place.snapshot(self._snapshots, self._layout, parent, scratch)

    def subjects(self, checkout: Checkout) -> list[str]:
        """The subjects of the commits that the agent made, oldest first. They are the agent's text."""
        logs = checkout.scratch / "git" / "logs"
        reflog = None if logs.is_symlink() else read_text(logs / "HEAD", 100_000, tail=True)
        subjects: list[str] = []
        for kind, subject in _REFLOG_COMMIT.findall(reflog or ""):
            if kind == "amend":
                del subjects[-1:]
            subjects.append(one_line(subject))
        return subjects

    def discard(self, checkout: Checkout) -> None:
        """Remove the private git folder, and the checkout too unless it is a worktree."""
        if checkout.worktree:
            self._reconnect(checkout.path)
        for folder in checkout.scratch.glob("git*"):
            remove(folder)
        if not checkout.worktree:
            remove(checkout.path)

    def cleanup(self, force: bool) -> list[str]:
        """Remove the fleet's worktrees, and say where their uncommitted work went."""
        folder = self._layout.worktrees.resolve()
        paths = {path for path in self._repository.registrations() if path.parent == folder}
        said = []
        for path in sorted(paths | {file.parent for file in folder.glob("*/.git")}):
            try:
                ref = self._save(path, self._layout.private / "cleanup", trust_snapshot=False)
            except (FleetError, OSError) as error:
                if not force:
                    said.append(f"Left {path}, whose work could not be saved (--force removes it): {error}")
                    continue
                said.append(f"Removed {path}, whose work could not be saved: {error}")
            else:
                said.append(f"Removed {path}." + (f" Its uncommitted work is in {ref}." if ref else ""))
            self._remove_worktree(path)
        remove(self._layout.private / "cleanup")
        if folder.is_dir() and os.listdir(folder) == [".gitignore"]:
            remove(folder)
        return said

    def _record(self, checkout: Checkout) -> Path:
        """Where the origin is kept. A worktree's outlives the job, in git's own folder for that worktree."""
        if not checkout.worktree:
            return checkout.scratch / "git-origin"
        if registration := self._repository.registration(checkout.path):
            return registration / "fleet"
        raise FleetError(f"{checkout.path} is no longer a worktree. Run the worker again.")

    def _begun(self, checkout: Checkout) -> tuple[Path, _Origin]:
        record = self._record(checkout)
        origin = _Origin.load(record)
        if origin is None or checkout.path.is_symlink() or not checkout.path.is_dir():
            raise FleetError(f"The checkout {checkout.path} is gone. Run the worker again.")
        return record, origin

    def _check_out(self, checkout: Checkout, git_dir: Path, index: Path) -> None:
        """Away from the user's config, which may name programs that a .gitattributes could select."""
        env = {
            "GIT_DIR": str(git_dir),
            "GIT_WORK_TREE": str(checkout.path),
            "GIT_INDEX_FILE": str(index),
            "GIT_OBJECT_DIRECTORY": str(self._repository.git_dir / "objects"),
            **NO_USER_CONFIG,
        }
        Git(checkout.path, env, {"checkout.workers": "0"})("read-tree", "--reset", "-u", checkout.commit)

    def _files_to_copy(self) -> list[str]:
        with self._lock:
            if self._copied is None:
                self._copied = extras.files_to_copy(self._repository, self._copy, self._entries)
            return self._copied

    def _add_extras(self, checkout: Checkout) -> list[str]:
        copier, copied = Copier(), self._files_to_copy()
        for path in copied:
            copier.place(self._repository.top / path, checkout.path, path)
        if checkout.seed is None:
            return copied
        return copied + extras.plant_seed(checkout.seed, checkout.path, checkout.scratch / "home")

    def _read(
        self, path: Path, origin: _Origin, index: Path, scratch: Path, shown: Path | None = None
    ) -> tuple[str, list[str]]:
        """A checkout's tree and its nested repositories. The index `shown` is set to that tree."""
        left_out = Paths([*origin.withheld, *self._entries])
        with_git = sweep(path, lambda folder: is_cache(folder) or folder in left_out)
        with self._snapshots.reading(path, origin.commit, index, left_out, scratch) as reader:
            found = reader.compare() if index.exists() else reader.reset_and_compare()
            new = [name for name in found.new if name not in left_out and not is_cache(name)]
            nested = [name for name in new if name.endswith("/")]
            present = [name for name in found.edited if name not in self._entries]
            present += (name for name in new if not name.endswith("/"))
            present += (name for folder in nested for name in files_in(path, folder, left_out))
            readable(path, present)
            tree = reader.record(present, [name for name in found.deleted if name not in self._entries])
            if shown:
                shutil.copy2(reader.index, shown.with_name("fleet-index"))
                os.replace(shown.with_name("fleet-index"), shown)
        if unlisted := set(with_git) - set(nested):  # git overlooks a .git in a folder that it tracks
            files = self._repository.files(tree)
            nested += (folder for folder in unlisted if any(name.startswith(folder) for name in files))
        return tree, sorted(nested)

    def _replace_worktree(self, checkout: Checkout) -> None:
        _hide(self._layout.worktrees)
        self._save(checkout.path, checkout.scratch, trust_snapshot=True)
        self._remove_worktree(checkout.path)
        with self._refs.lock:
            on_branch = checkout.branch and self._refs.can_show(checkout.branch, checkout.commit)
            start = (checkout.branch or "",) if on_branch else ("--detach", checkout.commit)
            self._repository.git("worktree", "add", "--force", "--no-checkout", str(checkout.path), *start)

    def _remove_worktree(self, path: Path) -> None:
        """By hand: `git worktree remove` would run git in the worker's folder."""
        remove(path)
        with self._refs.lock:
            if registration := self._repository.registration(path):
                remove(registration)

    def _reconnect(self, path: Path) -> None:
        """Give a worktree its real .git back. Without a sandbox, the job had a private one there."""
        registration = self._repository.registration(path)
        if registration and path.is_dir() and not path.is_symlink():
            remove(path / ".git")
            write_atomic(path / ".git", pointer(registration))

    def _save(self, path: Path, scratch: Path, trust_snapshot: bool) -> str | None:
        """Archive what a worktree holds that is kept nowhere else, and return the ref."""
        if path.is_symlink() or not path.is_dir() or set(os.listdir(path)) <= {".git"}:
            return None
        repository, head, origin, index = self._repository, None, None, scratch / "git-no-index"
        if registration := repository.registration(path):
            head = repository.resolve(f"worktrees/{registration.name}/HEAD")
            if origin := _Origin.load(registration / "fleet"):
                index = registration / "fleet" / "index"
        start = origin.commit if origin else head or self._refs.base() or repository.resolve("HEAD")
        if start is None:
            raise FleetError(f"There is no commit to compare {path} with. Move the folder away.")
        origin = origin or _Origin(start, self._files_to_copy())
        tree, _ = self._read(path, origin, index, scratch)
        if (
            (trust_snapshot and tree == origin.tree)
            or tree == repository.tree(start)
            or self._refs.holds(tree)
        ):
            return None
        text = message(f"Save uncommitted work from the worktree {path.name}", "", {})
        commit = repository.commit(tree, [head or start], text, int(time.time()))
        return self._refs.archive(f"{SAVED}/{path.name}/{tree[:12]}", commit)


def _hide(folder: Path) -> None:
    """Keep one of fleet's folders out of the user's `git status`, without touching their files."""
    if not (folder / ".gitignore").exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomic(folder / ".gitignore", "*\n")
