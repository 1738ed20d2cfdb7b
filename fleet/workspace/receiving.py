"""The other end of `shipping`: a repository made of bundles, and a job's checkout of it."""

import os
import time
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.base.files import remove, write_atomic
from fleet.base.layout import Layout
from fleet.sandbox.rights import Sandbox
from fleet.workspace import bundles
from fleet.workspace.checkouts import Checkout, Checkouts, Prepared, UnsafeWork
from fleet.workspace.filters import Filters
from fleet.workspace.git import Git
from fleet.workspace.refs import Refs
from fleet.workspace.repository import Repository
from fleet.workspace.shipping import Consignment, Receipt


class Store:
    """The repository. Its caller sees to it that one process at a time opens and fills it."""

    def __init__(self, git_dir: Path, consignment: Consignment) -> None:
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


class Received(Checkouts):
    """`copies` holds the sender's copied files, and stands in for the top of its repository."""

    def __init__(self, store: Store, copies: Path, seed: Path | None, scratch: Path, sandbox: Sandbox) -> None:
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

    def lay_out(self, cwd: str) -> Prepared:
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
        return Prepared(top, tuple(mounts), theirs)

    def save_setup(self, seed: Path) -> None:
        self.keep_setup(self._checkout, seed)

    def hand_back(self, bundle: Path) -> Receipt:
        """What the job left, with a bundle if that is anything new."""
        if not self._asked.commits:
            return Receipt()
        nested: tuple[str, ...] = ()
        withheld: dict[str, str] = {}
        try:
            tree = self.snapshot(self._checkout)
        except UnsafeWork as unsafe:
            tree, nested, withheld = unsafe.tree, unsafe.nested, unsafe.withheld
        except FleetError as error:
            return Receipt(failure=str(error))
        start = self._asked.commit
        if tree != self._repository.tree(start):
            commit = self._repository.commit(tree, [start], "Carry a tree\n", int(time.time()))
            bundles.pack(self._repository, commit, [start], bundle)
        return Receipt(tree, nested, tuple(self.subjects(self._checkout)), withheld=withheld)

    def _files_to_copy(self) -> list[str]:
        return self._asked.copied

    def _filters(self, commit: str | None) -> Filters:
        return Filters(*self._asked.filters)
