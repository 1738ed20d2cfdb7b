"""Private git folders: they borrow the repository's objects, and copy a few of its refs and settings."""

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

from fleet.base.digest import digest
from fleet.base.files import read_text, remove
from fleet.repo.paths import CACHES, Paths
from fleet.repo.repository import Repository
from fleet.sandbox.rights import Mount

_INSIDE = "/fleet-git"  # where a sandbox sees these folders

_CONFIG = """\
[core]
    repositoryFormatVersion = 1
    bare = false
    logAllRefUpdates = true
    safecrlf = false
[user]
    name = fleet worker
    email = worker@fleet.localhost
[gc]
    auto = 0
[maintenance]
    auto = false
"""
# How the user's git reads files and names objects.
_INHERITED = (
    "core.autocrlf",
    "core.filemode",
    "core.ignorecase",
    "core.precomposeunicode",
    "core.symlinks",
    "extensions.objectformat",
)
# This overrules every .gitattributes: but for line endings, a commit holds a file's very bytes.
_ATTRIBUTES = "* -ident -working-tree-encoding\n"


class GitDirs:
    """Makes private git folders for one repository. `remaps` is whether the sandbox can mount at other paths.

    `base_branch` gives the one branch that jobs may name. It is None for a submodule's clone.
    """

    def __init__(self, repository: Repository, remaps: bool, base_branch: Callable[[], str | None] | None) -> None:
        self.repository = repository
        self._remaps, self._base_branch = remaps, base_branch
        own, *borrowed = _object_folders(repository.git_dir / "objects")
        self.object_mounts = (
            self.mount(own, "objects" if base_branch else f"objects-{digest(str(own))}"),
            *(Mount(str(folder), str(folder)) for folder in borrowed),
        )

    @cached_property
    def shared_refs(self) -> dict[str, str]:
        """The refs that a job gets, each with what its file would hold: an id, or "ref: " and a name.

        Many projects take their version from `git describe`, and many gates compare with `origin/main`.
        """
        branch = self._base_branch() if self._base_branch else None
        wanted = ("refs/tags", "refs/remotes", *([f"refs/heads/{branch}"] if branch else []))
        listing = self.repository.git("for-each-ref", "--format=%(refname) %(objectname) %(symref)", *wanted).text
        found = {ref: (id, target) for ref, id, target in (line.split(" ") for line in listing.split("\n") if line)}
        return {ref: f"ref: {target}" if target in found else id for ref, (id, target) in found.items()}

    @property
    def spare_branch(self) -> str:
        """The branch of a job that has none of its own. It must not hide the base's, which may be `work/topic`."""
        return "fleet-work" if any(f"{ref}/".startswith("refs/heads/work/") for ref in self.shared_refs) else "work"

    def mount(self, source: Path, name: str, writable: bool = False) -> Mount:
        """Return a mount whose target is the path at which the job finds `source`, with or without a sandbox."""
        return Mount(str(source), f"{_INSIDE}/{name}" if self._remaps else str(source), writable)

    def make(
        self, folder: Path, commit: str | None, branch: str | None, ignored: Iterable[str], index: Path | None = None
    ) -> None:
        """Create a git folder at `folder`, replacing what is there, with `branch` checked out at `commit`.

        Without a branch, HEAD is detached. `index` is given for a job's own git folder, which gets a copy of that
        file and of `shared_refs`, and a folder for hooks.
        """
        config = _CONFIG
        if index:  # a sandbox may show files under another owner, which must not make git read them all again
            config += "[core]\n    checkStat = minimal\n"
        for key in _INHERITED:
            if (value := self.repository.config.get(key, "")).isalnum():
                section, name = key.split(".")
                config += f"[{section}]\n    {name} = {value}\n"
        rules = (self.repository.ignore_rules(), *CACHES, *Paths(ignored).ignore_patterns())
        files = {
            "HEAD": f"ref: refs/heads/{branch}" if branch else str(commit),
            "config": config,
            "info/attributes": _ATTRIBUTES,
            "info/exclude": "\n".join(rules),
            "objects/info/alternates": "\n".join(mount.target for mount in self.object_mounts),
        }
        if index:
            refs = self.shared_refs
            plain = (f"{refs[ref]} {ref}" for ref in sorted(refs, key=os.fsencode) if refs[ref].isalnum())
            files["packed-refs"] = "\n".join(["# pack-refs with: sorted", *plain])
            files |= {ref: id for ref, id in refs.items() if not id.isalnum()}
        if commit and branch:
            files[f"refs/heads/{branch}"] = commit
        remove(folder)
        (folder / "refs").mkdir(parents=True)
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(os.fsencode(f"{text}\n"))
        if index:
            shutil.copy2(index, folder / "index")
            (folder / "hooks").mkdir()
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(self.repository.git_dir / "shallow", folder / "shallow")


def pointer(git_dir: str | Path) -> bytes:
    """Return the content of a .git file that names `git_dir`."""
    return os.fsencode(f"gitdir: {git_dir}\n")


def quoted(value: str) -> str:
    """Return a value as a git config file spells it."""
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value).replace("\n", "\\n") + '"'


def read_pointer(folder: Path) -> str:
    """Return the git folder that `folder`/.git names, or "" unless that is a regular file."""
    return (read_text(folder / ".git", 10_000) or "").rstrip("\n").removeprefix("gitdir: ")


def _object_folders(objects: Path) -> list[Path]:
    """List a repository's object folder, and those that it borrows from through alternates."""
    folders = [objects.resolve()]
    for folder in folders:
        with contextlib.suppress(FileNotFoundError):
            for line in os.fsdecode((folder / "info" / "alternates").read_bytes()).splitlines():
                if (other := (folder / line).resolve()).is_dir() and other not in folders:
                    folders.append(other)
    return folders
