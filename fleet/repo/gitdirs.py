"""Private git folders: they borrow the repository's objects, and share none of its branches or config."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from fleet.base.files import read_text, remove
from fleet.base.text import one_line
from fleet.repo.paths import CACHES, Paths
from fleet.repo.repository import Repository
from fleet.sandbox.rights import Mount

INSIDE = "/fleet-git"  # where a sandbox sees these folders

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
    def __init__(self, repository: Repository, remaps: bool) -> None:
        self._repository = repository
        self._remaps = remaps
        own, *borrowed = _object_folders(repository.git_dir / "objects")
        self.object_mounts = (
            self.mount(own, "objects"),
            *(Mount(str(folder), str(folder)) for folder in borrowed),
        )

    @cached_property
    def _tags(self) -> str:
        """A job gets a copy, because many projects take their version from `git describe`."""
        listing = self._repository.git("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags").text
        return f"# pack-refs with: sorted\n{listing}".rstrip("\n")

    def mount(self, source: Path, name: str, writable: bool = False) -> Mount:
        """A mount whose target is the path at which the job finds `source`, with or without a sandbox."""
        return Mount(str(source), f"{INSIDE}/{name}" if self._remaps else str(source), writable)

    def make(
        self, folder: Path, commit: str | None, branch: str, ignored: Iterable[str], index: Path | None = None
    ) -> None:
        """Start afresh at `folder`. A job's folder gets a copy of the host's `index`, and of the tags."""
        config = _CONFIG
        if index:  # a sandbox may show files under another owner, which must not make git read them all again
            config += "[core]\n    checkStat = minimal\n"
        for key in _INHERITED:
            if (value := self._repository.config.get(key, "")).isalnum():
                section, name = key.split(".")
                config += f"[{section}]\n    {name} = {value}\n"
        rules = (self._repository.ignore_rules(), *CACHES, *Paths(ignored).ignore_patterns())
        files = {
            "HEAD": f"ref: refs/heads/{branch}",
            "config": config,
            "info/attributes": _ATTRIBUTES,
            "info/exclude": "\n".join(rules),
            "objects/info/alternates": "\n".join(mount.target for mount in self.object_mounts),
        }
        if index:
            files["packed-refs"] = self._tags
        if commit:
            files[f"refs/heads/{branch}"] = commit
        remove(folder)
        (folder / "refs").mkdir(parents=True)
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(os.fsencode(f"{text}\n"))
        if index:
            shutil.copy2(index, folder / "index")
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(self._repository.git_dir / "shallow", folder / "shallow")


def pointer(git_dir: str | Path) -> bytes:
    """The content of a .git file."""
    return os.fsencode(f"gitdir: {git_dir}\n")


def _object_folders(objects: Path) -> list[Path]:
    """A repository's objects, and those that it borrows in turn."""
    folders = [objects.resolve()]
    for folder in folders:
        with contextlib.suppress(FileNotFoundError):
            for line in os.fsdecode((folder / "info" / "alternates").read_bytes()).splitlines():
                if (other := (folder / line).resolve()).is_dir() and other not in folders:
                    folders.append(other)
    return folders


_ENTRY = re.compile(r"^(\w+) (\w+) [^\t\n]*(?:\tcommit(?: \((\w+)\))?: (.+))?", re.MULTILINE)


def commit_subjects(git_dir: Path) -> list[str]:
    """Of the commits that lead to HEAD, oldest first: not those that were amended or reset away."""
    logs = git_dir / "logs"
    reflog = None if logs.is_symlink() else read_text(logs / "HEAD", 100_000, tail=True)
    history: dict[str, list[str]] = {}
    head = ""
    for before, head, kind, subject in _ENTRY.findall(reflog or ""):
        earlier = history.get(before, [])
        if subject:
            history[head] = [*(earlier[:-1] if kind == "amend" else earlier), one_line(subject)]
    return history.get(head, [])
