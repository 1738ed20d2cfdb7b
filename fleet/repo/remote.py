"""A checkout for a job on another machine: what is asked of that machine, and what is made of its answer."""

import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fleet.base.errors import FleetError
from fleet.base.files import remove, write_atomic
from fleet.base.layout import Layout
from fleet.repo import bundles
from fleet.repo.checkouts import Checkout, Checkouts, PreparedCheckout, UnsafeWork, explained
from fleet.repo.filters import Filters
from fleet.repo.git import Git
from fleet.repo.refs import Refs
from fleet.repo.repository import Repository
from fleet.sandbox.rights import Sandbox

_SETTINGS = ("core.autocrlf", "extensions.objectformat")


class RemoteCheckout(NamedTuple):
    """The checkout to make there."""

    top: str
    git_dir: str
    root: str
    commit: str
    branch: str | None
    writable: bool
    commits: bool  # its files are wanted back
    seed: str | None
    copied: list[str]
    ignore_rules: str
    settings: dict[str, str]
    shallow: str
    filters: tuple[Any, ...] = ({}, "", "", [])  # the fields of a `Filters`

    @classmethod
    def load(cls, scratch: Path) -> "RemoteCheckout | None":
        file = scratch / "git-consignment.json"
        return cls(**json.loads(file.read_bytes())) if file.exists() else None


class RemoteSnapshot(NamedTuple):
    """What the job made of it."""

    tree: str | None = None
    nested: tuple[str, ...] = ()
    subjects: tuple[str, ...] = ()
    failure: str | None = None  # why there is no tree
    withheld: Mapping[str, str] = {}

    def store(self, scratch: Path) -> None:
        write_atomic(scratch / "git-receipt.json", json.dumps(self._asdict()), sync=True)

    @classmethod
    def load(cls, scratch: Path) -> "RemoteSnapshot":
        file = scratch / "git-receipt.json"
        return cls(**json.loads(file.read_bytes())) if file.exists() else cls()


def returned_bundle(scratch: Path) -> Path:
    return scratch / "git-result.bundle"


def returned_setup_cache(scratch: Path) -> Path:
    return scratch / "git-seed"


class RemoteCheckouts(Checkouts):
    """A worktree is still made here, for the user to look into. It gets the job's files when they come back."""

    withheld_whereabouts = "Those files did not come back from the node, which has deleted them."

    @explained()
    def prepare(self, checkout: Checkout) -> PreparedCheckout:
        repository, shallow = self._repository, self._repository.git_dir / "shallow"
        if checkout.worktree:
            super().prepare(checkout._replace(setup_cache=None))
        consignment = RemoteCheckout(
            top=str(repository.top),
            git_dir=str(repository.git_dir),
            root=str(self._layout.root),
            commit=checkout.commit,
            branch=checkout.branch,
            writable=checkout.writable,
            commits=checkout.worktree,
            seed=str(checkout.setup_cache) if checkout.setup_cache else None,
            copied=self._files_to_copy(),
            ignore_rules=repository.ignore_rules(),
            settings={key: repository.config[key] for key in _SETTINGS if key in repository.config},
            shallow=shallow.read_text() if shallow.exists() else "",
            filters=self._filters(checkout.commit),
        )
        write_atomic(checkout.scratch / "git-consignment.json", json.dumps(consignment._asdict()))
        return PreparedCheckout(str(repository.top), (), ())

    @explained()
    def save_setup_cache(self, checkout: Checkout, seed: Path) -> None:
        if not seed.exists():
            seed.parent.mkdir(parents=True, exist_ok=True)
            os.rename(returned_setup_cache(checkout.scratch), seed)

    @explained()
    def snapshot(self, checkout: Checkout) -> str:
        """If the machine was lost, so are the job's edits: the tree is the one that it began with."""
        receipt = RemoteSnapshot.load(checkout.scratch)
        if receipt.failure:
            raise FleetError(receipt.failure)
        if receipt.tree and (bundle := returned_bundle(checkout.scratch)).exists():
            bundles.unpack(self._repository, bundle)
        tree = receipt.tree or self._repository.tree(checkout.commit)
        record, _ = self._begun(checkout)
        remove(record.parent / "index.lock")  # of a git that died with an earlier supervisor
        self._check_out(checkout._replace(commit=tree), checkout.scratch / "git", record.parent / "index")
        write_atomic(record / "snapshot", tree)
        if receipt.nested or receipt.withheld:
            raise UnsafeWork(tree, receipt.nested, receipt.withheld)
        return tree

    def subjects(self, checkout: Checkout) -> list[str]:
        return list(RemoteSnapshot.load(checkout.scratch).subjects)


class NodeRepository:
    """The repository. Its caller sees to it that one process at a time opens and fills it."""

    def __init__(self, git_dir: Path, consignment: RemoteCheckout) -> None:
        self.git_dir, self.consignment = git_dir, consignment
        if not git_dir.exists():
            self._create()
        write_atomic(git_dir / "info/exclude", consignment.ignore_rules)
        if consignment.shallow:
            write_atomic(git_dir / "shallow", consignment.shallow)
        self._repository = Repository(git_dir, git_dir)

    def wants(self) -> list[str] | None:
        """The commits that a bundle may leave out; None if none is needed."""
        return None if bundles.holds(self._repository, self.consignment.commit) else bundles.tips(self._repository)

    def take(self, bundle: Path) -> None:
        bundles.keep(self._repository, bundle)
        bundle.unlink()

    def _create(self) -> None:
        partial, settings = self.git_dir.with_suffix(".partial"), self.consignment.settings
        remove(partial)
        hashes = f"--object-format={settings.get('extensions.objectformat', 'sha1')}"
        Git(partial.parent)("init", "--quiet", "--bare", "--template=", hashes, str(partial))
        (partial / "info").mkdir(exist_ok=True)
        ours = {"core.autocrlf": settings.get("core.autocrlf", "false"), "core.excludesFile": os.devnull}
        for key, value in ours.items():
            Git(partial)("config", "--file", "config", key, value)
        partial.rename(self.git_dir)


class NodeCheckout(Checkouts):
    """`copies` holds the sender's copied files, and stands in for the top of its repository."""

    def __init__(self, store: NodeRepository, copies: Path, seed: Path | None, scratch: Path, sandbox: Sandbox) -> None:
        asked = self._asked = store.consignment
        repository, root = Repository(copies, store.git_dir), Path(asked.root)
        root = repository.top / root.relative_to(asked.top) if root.is_relative_to(asked.top) else scratch / "root"
        super().__init__(repository, Layout(root), sandbox, os.environ, None, Refs(repository, "received", root))
        self._checkout = Checkout(
            scratch / "checkout", scratch, asked.commit, asked.writable, False, asked.branch, seed
        )

    @property
    def path(self) -> Path:
        return self._checkout.path

    def lay_out(self, cwd: str) -> PreparedCheckout:
        """The job sees the checkout where the sender has its repository, and starts in `cwd`, which lies there."""
        prepared, top = self.prepare(self._checkout), self._asked.top
        (self.path / Path(cwd).relative_to(top)).mkdir(parents=True, exist_ok=True)
        mounts = (
            mount._replace(target=top + mount.target.removeprefix(prepared.cwd))
            if Path(mount.target).is_relative_to(prepared.cwd)
            else mount
            for mount in prepared.mounts
        )
        theirs = () if Path(self._asked.git_dir).is_relative_to(top) else (self._asked.git_dir,)
        return PreparedCheckout(top, tuple(mounts), theirs)

    def save_as_setup_cache(self, seed: Path) -> None:
        self.save_setup_cache(self._checkout, seed)

    def hand_back(self, bundle: Path) -> RemoteSnapshot:
        """What the job left, with a bundle if that is anything new."""
        if not self._asked.commits:
            return RemoteSnapshot()
        nested: tuple[str, ...] = ()
        withheld: dict[str, str] = {}
        try:
            tree = self.snapshot(self._checkout)
        except UnsafeWork as unsafe:
            tree, nested, withheld = unsafe.tree, unsafe.nested, unsafe.withheld
        except FleetError as error:
            return RemoteSnapshot(failure=str(error))
        start = self._asked.commit
        if tree != self._repository.tree(start):
            commit = self._repository.commit(tree, [start], "Carry a tree\n", int(time.time()))
            bundles.pack(self._repository, commit, [start], bundle)
        return RemoteSnapshot(tree, nested, tuple(self.subjects(self._checkout)), withheld=withheld)

    def _files_to_copy(self) -> list[str]:
        return self._asked.copied

    def _filters(self, commit: str | None) -> Filters:
        return Filters(*self._asked.filters)
