"""Sending files and folders as tar archives. No link is followed, in packing or in unpacking."""

import contextlib
import os
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fleet.base.digest import digest
from fleet.base.files import remove, walk
from fleet.repo.copies import make_folders

_CONTENT = "content"  # the name of the top member


class Archive(NamedTuple):
    """A file or folder to send: all of `source`, or only `members` of it. A node's cache knows it by `name`."""

    name: str
    source: str
    members: tuple[str, ...] | None = None

    def pack(self, file: Path) -> None:
        with tarfile.open(file, "w") as tar:
            for path, name in self._contents():
                with contextlib.suppress(FileNotFoundError):  # another job's output may change meanwhile
                    tar.add(path, name, recursive=False, filter=_sanitized)

    def versioned(self) -> "Archive":
        """Add a hash of the files' sizes and times to the name, so that they are sent again only if they change."""
        statuses = ((name, path.lstat()) for path, name in self._contents())
        stamps = [(name, status.st_size, status.st_ctime_ns) for name, status in statuses if name != _CONTENT]
        return self._replace(name=f"{self.name}-{digest(self.source, stamps)}")

    def _contents(self) -> Iterator[tuple[Path, str]]:
        top = Path(self.source)
        yield top, _CONTENT
        below = _walk(top) if self.members is None else []
        for member in self.members or ():  # one that ends in a slash is a folder, with all that it holds
            below += [top / member, *(_walk(top / member) if member.endswith("/") else ())]
        for path in below:
            yield path, f"{_CONTENT}/{path.relative_to(top)}"


def unpack(file: Path, target: Path) -> None:
    """Extract a tar file as `target`, which appears whole or not at all, and delete the file."""
    partial = file.with_name(f"{file.name}.partial")
    remove(partial)
    with tarfile.open(file) as tar:
        # It holds one walk of a tree, so no member lies behind another's link. Links may lead anywhere, as in a venv.
        tar.extraction_filter = lambda member, _: _owned_by_us(member)
        tar.extractall(partial)
    target.parent.mkdir(parents=True, exist_ok=True)
    os.rename(partial / _CONTENT, target)
    remove(partial)
    file.unlink()


def merge(source: Path, target: Path) -> None:
    """Move the folders and regular files of one folder into another, over what is there."""
    for path in _walk(source):
        relative = path.relative_to(source)
        if path.is_symlink():
            continue
        if path.is_dir():
            make_folders(target, relative)
        elif make_folders(target, relative.parent):
            remove(target / relative)
            path.replace(target / relative)


def _walk(top: Path) -> list[Path]:
    """List the paths below a folder, parents first, and always in the same order."""
    return [Path(path) for path in sorted(entry.path for entry in walk(top))]


def _sanitized(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Drop devices and setuid bits, and make folders writable by their owner."""
    member.mode = member.mode & 0o777 | (0o700 if member.isdir() else 0)
    return None if member.isdev() else member


def _owned_by_us(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Give a member to this user. Root would otherwise give it to the sender's."""
    member.uid, member.gid, member.uname, member.gname = os.getuid(), os.getgid(), "", ""
    return member
