"""A checkout for a job on another machine: what is asked of that machine, and what is made of its answer."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fleet.base.errors import FleetError
from fleet.base.files import remove, write_atomic
from fleet.workspace import bundles
from fleet.workspace.checkouts import Checkout, Checkouts, Prepared, UnsafeWork, explained

_SETTINGS = ("core.autocrlf", "extensions.objectformat")


class Consignment(NamedTuple):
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
    def load(cls, scratch: Path) -> "Consignment | None":
        file = scratch / "git-consignment.json"
        return cls(**json.loads(file.read_bytes())) if file.exists() else None


class Receipt(NamedTuple):
    """What the job made of it."""

    tree: str | None = None
    nested: tuple[str, ...] = ()
    subjects: tuple[str, ...] = ()
    failure: str | None = None  # why there is no tree
    withheld: Mapping[str, str] = {}

    def store(self, scratch: Path) -> None:
        write_atomic(scratch / "git-receipt.json", json.dumps(self._asdict()), sync=True)

    @classmethod
    def load(cls, scratch: Path) -> "Receipt":
        file = scratch / "git-receipt.json"
        return cls(**json.loads(file.read_bytes())) if file.exists() else cls()


def returned_bundle(scratch: Path) -> Path:
    return scratch / "git-result.bundle"


def returned_seed(scratch: Path) -> Path:
    return scratch / "git-seed"


class ShippedCheckouts(Checkouts):
    """A worktree is still made here, for the user to look into. It gets the job's files when they come back."""

    withheld_whereabouts = "Those files did not come back from the node, which has deleted them."

    @explained()
    def prepare(self, checkout: Checkout) -> Prepared:
        repository, shallow = self._repository, self._repository.git_dir / "shallow"
        if checkout.worktree:
            super().prepare(checkout._replace(seed=None))
        consignment = Consignment(
            top=str(repository.top),
            git_dir=str(repository.git_dir),
            root=str(self._layout.root),
            commit=checkout.commit,
            branch=checkout.branch,
            writable=checkout.writable,
            commits=checkout.worktree,
            seed=str(checkout.seed) if checkout.seed else None,
            copied=self._files_to_copy(),
            ignore_rules=repository.ignore_rules(),
            settings={key: repository.config[key] for key in _SETTINGS if key in repository.config},
            shallow=shallow.read_text() if shallow.exists() else "",
            filters=self._filters(checkout.commit),
        )
        write_atomic(checkout.scratch / "git-consignment.json", json.dumps(consignment._asdict()))
        return Prepared(str(repository.top), (), ())

    @explained()
    def keep_setup(self, checkout: Checkout, seed: Path) -> None:
        if not seed.exists():
            seed.parent.mkdir(parents=True, exist_ok=True)
            os.rename(returned_seed(checkout.scratch), seed)

    @explained()
    def snapshot(self, checkout: Checkout) -> str:
        """If the machine was lost, so are the job's edits: the tree is the one that it began with."""
        receipt = Receipt.load(checkout.scratch)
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
        return list(Receipt.load(checkout.scratch).subjects)
