"""Checkouts for jobs that run on another machine, a node.

On the sender, `RemoteCheckouts` describes the checkout in the job's folder, as a `RemoteCheckout`. On the node,
`NodeCheckout` makes it from a `node_repository`, and answers with a `RemoteSnapshot` and a bundle. The host carries
these between the two.
"""

import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.base.errors import FleetError
from fleet.base.files import remove, write_atomic
from fleet.base.layout import Layout
from fleet.base.text import some
from fleet.repo import bundles
from fleet.repo.checkouts import Checkout, Checkouts, PreparedCheckout, UnsafeWork, os_errors_explained
from fleet.repo.contents import check_out
from fleet.repo.filters import Filters
from fleet.repo.git import Git
from fleet.repo.lfs import pointers_in
from fleet.repo.refs import Refs
from fleet.repo.repository import Repository
from fleet.repo.submodules import Submodules, gitlinks
from fleet.sandbox.rights import Sandbox

# Where, in the job's folder, the host puts the bundle of a `RemoteSnapshot`, and a setup cache that a node made.
RETURNED_BUNDLE, RETURNED_SETUP_CACHE = "git-result.bundle", "git-seed"
_SETTINGS = ("core.autocrlf", "extensions.objectformat")
_STORED_AS = {"returns_files": "commits", "setup_cache": "seed"}  # the keys that releases have written


class RemoteCheckout(NamedTuple):
    """All that a node needs to make a job's checkout. Paths are those on the sender."""

    top: str
    git_dir: str
    root: str
    commit: str
    branch: str | None
    writable: bool
    returns_files: bool  # whether the job's changes are sent back
    setup_cache: str | None
    copied: list[str]  # the user's ignored files that it gets
    ignore_rules: str
    settings: dict[str, str]  # of the user's git config
    shallow: str  # the content of .git/shallow
    filters: Filters
    refs: dict[str, str]  # the base's branch and the remote-tracking refs, as `GitDirs.shared_refs` has them

    @property
    def ref_commits(self) -> list[str]:
        return sorted({id for id in self.refs.values() if id.isalnum()})

    def store(self, scratch: Path) -> None:
        stored = {_STORED_AS.get(name, name): value for name, value in self._asdict().items()}
        write_atomic(scratch / "git-consignment.json", json.dumps(stored))

    @classmethod
    def load(cls, scratch: Path) -> "RemoteCheckout | None":
        if not (file := scratch / "git-consignment.json").exists():
            return None
        stored = json.loads(file.read_bytes())
        stored["filters"] = Filters(*stored.get("filters", ({}, "", "", [])))
        stored.setdefault("refs", {})
        return cls(*(stored[_STORED_AS.get(name, name)] for name in cls._fields))


class RemoteSnapshot(NamedTuple):
    """The snapshot that a node took of a job's checkout. It is empty if the node sent none."""

    tree: str | None = None
    nested: tuple[str, ...] = ()
    subjects: tuple[str, ...] = ()  # of the agent's own commits, each with any body
    failure: str | None = None  # why there is no tree
    withheld: Mapping[str, str] = {}

    def store(self, scratch: Path) -> None:
        write_atomic(scratch / "git-receipt.json", json.dumps(self._asdict()), sync=True)

    @classmethod
    def load(cls, scratch: Path) -> "RemoteSnapshot":
        file = scratch / "git-receipt.json"
        return cls(**json.loads(file.read_bytes())) if file.exists() else cls()


class RemoteCheckouts(Checkouts):
    """The sender's side. A worktree is still made here, for the user to read, and gets the job's files later."""

    withheld_whereabouts = "Those files did not come back from the node, which has deleted them."

    @os_errors_explained()
    def prepare(self, checkout: Checkout) -> PreparedCheckout:
        repository, shallow = self._repository, self._repository.git_dir / "shallow"
        if checkout.worktree:
            super().prepare(checkout._replace(setup_cache=None))
        remote = RemoteCheckout(
            top=str(repository.top),
            git_dir=str(repository.git_dir),
            root=str(self._layout.root),
            commit=checkout.commit,
            branch=checkout.branch,
            writable=checkout.writable,
            returns_files=checkout.worktree,
            setup_cache=str(checkout.setup_cache) if checkout.setup_cache else None,
            copied=self.copied(),
            ignore_rules=repository.ignore_rules(),
            settings={key: repository.config[key] for key in _SETTINGS if key in repository.config},
            shallow=shallow.read_text() if shallow.exists() else "",
            filters=self._filters(checkout.commit),
            refs={
                ref: id for ref, id in self._snapshots.gitdirs.shared_refs.items() if not ref.startswith("refs/tags/")
            },
        )
        remote.store(checkout.scratch)
        return PreparedCheckout(str(repository.top), (), ())

    @os_errors_explained()
    def save_setup_cache(self, checkout: Checkout, cache: Path) -> None:
        if not cache.exists():
            cache.parent.mkdir(parents=True, exist_ok=True)
            os.rename(checkout.scratch / RETURNED_SETUP_CACHE, cache)

    @os_errors_explained()
    def snapshot(self, checkout: Checkout) -> str:
        """Import and check out the node's tree. If the node was lost, that is the tree which the job began with."""
        returned = RemoteSnapshot.load(checkout.scratch)
        if returned.failure:
            raise FleetError(returned.failure)
        if returned.tree and (bundle := checkout.scratch / RETURNED_BUNDLE).exists():
            bundles.unpack(self._repository, bundle)
        tree = returned.tree or self._repository.tree(checkout.commit)
        metadata, _ = self._load_manifest(checkout)
        remove(metadata.parent / "index.lock")  # of a git that died with an earlier supervisor
        check_out(self._snapshots.gitdirs, tree, checkout.path, metadata.parent / "index", checkout.scratch)
        write_atomic(metadata / "snapshot", tree)
        if returned.nested or returned.withheld:
            raise UnsafeWork(tree, returned.nested, returned.withheld)
        return tree

    def messages(self, checkout: Checkout) -> list[str]:
        return list(RemoteSnapshot.load(checkout.scratch).subjects)


def require_portable(repository: Repository, commit: str, subject: str = "The base commit") -> None:
    """Refuse a commit with submodules or LFS files, whose content no bundle carries to a node."""
    cloned = (each.path for each in Submodules(repository).of(commit, gitlinks(repository, commit)) if each.clone)
    for what, paths in (("submodules", list(cloned)), ("files in Git LFS", list(pointers_in(repository, commit)))):
        if paths:
            raise FleetError(
                f"{subject} has {what} ({some(paths)}), which fleet does not send to a cluster's nodes. "
                "Run the fleet on this machine, with `--ray none`."
            )


def node_repository(git_dir: Path, remote: RemoteCheckout) -> Repository:
    """Open or create a node's copy of the repository, for bundles to fill. Only one process at a time may do either."""
    if not git_dir.exists():
        partial, settings = git_dir.with_suffix(".partial"), remote.settings
        remove(partial)
        hashes = f"--object-format={settings.get('extensions.objectformat', 'sha1')}"
        Git(partial.parent)("init", "--quiet", "--bare", "--template=", hashes, str(partial))
        (partial / "info").mkdir(exist_ok=True)
        ours = {"core.autocrlf": settings.get("core.autocrlf", "false"), "core.excludesFile": os.devnull}
        for key, value in ours.items():
            Git(partial)("config", "--file", "config", key, value)
        partial.rename(git_dir)
    write_atomic(git_dir / "info/exclude", remote.ignore_rules)
    if remote.shallow:
        write_atomic(git_dir / "shallow", remote.shallow)
    return Repository(git_dir, git_dir)


class NodeCheckout(Checkouts):
    """One job's checkout on a node. The top of `repository` holds the copied files; `cache` is the setup cache."""

    def __init__(
        self, remote: RemoteCheckout, repository: Repository, cache: Path | None, scratch: Path, sandbox: Sandbox
    ) -> None:
        self._remote, root = remote, Path(remote.root)
        root = repository.top / root.relative_to(remote.top) if root.is_relative_to(remote.top) else scratch / "root"
        super().__init__(repository, Layout(root), sandbox, os.environ, None, Refs(repository, "received", root))
        self._snapshots.lfs_store = None  # no object would travel back, so such a file is withheld
        gitdirs = self._snapshots.gitdirs
        gitdirs.shared_refs = gitdirs.shared_refs | remote.refs
        self.path = scratch / "checkout"
        self._checkout = Checkout(self.path, scratch, remote.commit, remote.writable, False, remote.branch, cache)

    def prepare_as_sender(self, cwd: str, *, may_overlay: bool = True) -> PreparedCheckout:
        """Make the checkout, mounted at the path of the sender's repository. `cwd` is a folder below that path."""
        prepared, top = self.prepare(self._checkout._replace(may_overlay=may_overlay)), self._remote.top
        (self.path / Path(cwd).relative_to(top)).mkdir(parents=True, exist_ok=True)
        mounts = (
            mount._replace(target=top + mount.target.removeprefix(prepared.cwd))
            if Path(mount.target).is_relative_to(prepared.cwd)
            else mount
            for mount in prepared.mounts
        )
        theirs = () if Path(self._remote.git_dir).is_relative_to(top) else (self._remote.git_dir,)
        return PreparedCheckout(top, tuple(mounts), theirs, prepared.home_lower)

    def save_as_setup_cache(self, cache: Path) -> None:
        self.save_setup_cache(self._checkout, cache)

    def pack_result(self, bundle: Path) -> RemoteSnapshot:
        """Snapshot what the job left, and write `bundle` if that is anything new."""
        if not self._remote.returns_files:
            return RemoteSnapshot()
        try:
            result = RemoteSnapshot(self.snapshot(self._checkout))
        except UnsafeWork as unsafe:
            result = RemoteSnapshot(unsafe.tree, unsafe.nested, withheld=unsafe.withheld)
        except FleetError as error:
            return RemoteSnapshot(failure=str(error))
        start = self._remote.commit
        if result.tree and result.tree != self._repository.tree(start):
            commit = self._repository.commit(result.tree, [start], "Carry a tree\n", int(time.time()))
            bundles.pack(self._repository, commit, [start], bundle)
        return result._replace(subjects=tuple(self.messages(self._checkout)))

    def copied(self) -> list[str]:
        return self._remote.copied

    def _filters(self, commit: str | None) -> Filters:
        return self._remote.filters
