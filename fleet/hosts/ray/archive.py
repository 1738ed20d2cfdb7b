"""Files and folders as tar archives. No link is followed, in packing or in unpacking."""

import contextlib
import os
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from fleet.base.digest import digest
from fleet.base.files import remove, walk
from fleet.repo.copies import make_folders

CHUNK = 8 * 2**20
_CONTENT = "content"


class Archive(NamedTuple):
    """What lies at `source`, or of a folder only `members`. A node keeps a parcel whose name it has seen."""

    name: str
    source: str
    members: tuple[str, ...] | None = None

    def pack(self, archive: Path) -> None:
        with tarfile.open(archive, "w") as tar:
            for path, name in self._contents():
                with contextlib.suppress(FileNotFoundError):  # another job's output may change meanwhile
                    tar.add(path, name, recursive=False, filter=_plain)

    def stamped(self) -> "Archive":
        """Named after its files' sizes and times, so that it travels again only when they change."""
        statuses = ((name, path.lstat()) for path, name in self._contents())
        stamps = [(name, status.st_size, status.st_ctime_ns) for name, status in statuses if name != _CONTENT]
        return self._replace(name=f"{self.name}-{digest(self.source, stamps)}")

    def _contents(self) -> Iterator[tuple[Path, str]]:
        top = Path(self.source)
        yield top, _CONTENT
        below = _walk(top) if self.members is None else (top / member for member in self.members)
        for path in below:
            yield path, f"{_CONTENT}/{path.relative_to(top)}"


def unpack(archive: Path, target: Path) -> None:
    """`target` appears whole or not at all, and the archive is used up."""
    partial = archive.with_name(f"{archive.name}.partial")
    remove(partial)
    with tarfile.open(archive) as tar:
        # It holds one walk of a tree, so no member lies behind another's link. Links may lead anywhere, as in a venv.
        tar.extraction_filter = lambda member, _: _ours(member)
        tar.extractall(partial)
    target.parent.mkdir(parents=True, exist_ok=True)
    os.rename(partial / _CONTENT, target)
    remove(partial)
    archive.unlink()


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


def chunks(file: Path) -> Iterable[bytes]:
    with file.open("rb") as opened:
        while chunk := opened.read(CHUNK):
            yield chunk


def _walk(top: Path) -> list[Path]:
    """Parents first, and always in the same order."""
    return [Path(path) for path in sorted(entry.path for entry in walk(top))]


def _plain(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    member.mode = member.mode & 0o777 | (0o700 if member.isdir() else 0)
    return None if member.isdev() else member


def _ours(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Root would otherwise give files to the sender's user."""
    member.uid, member.gid, member.uname, member.gname = os.getuid(), os.getgid(), "", ""
    return member
