"""Git LFS: pointer files, and the local store that holds their content. Fleet runs no git-lfs to read or fill it."""

import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

from fleet.base.files import open_regular
from fleet.repo import trees
from fleet.repo.copies import Copier
from fleet.repo.repository import Repository

LFS = "lfs"  # the name of the filter
POINTER_LIMIT = 1024  # bytes: git-lfs takes no larger file for a pointer
_VERSION = "version https://git-lfs.github.com/spec/v1"
_POINTER = re.compile(rb"version \S+(?:lfs|hawser)\S+\r?\noid sha256:([0-9a-f]{64})\r?\nsize (\d{1,18})\s*")
_CHUNK = 1 << 20


class Pointer(NamedTuple):
    """What a commit holds in place of a file's content."""

    oid: str
    size: int

    @classmethod
    def parse(cls, text: bytes) -> "Pointer | None":
        found = _POINTER.fullmatch(text)
        return cls(found[1].decode(), int(found[2])) if found else None

    @classmethod
    def to(cls, content: IO[bytes], copy: IO[bytes] | None = None) -> "Pointer":
        """Return the pointer to a file's content. All that is read is also written to `copy`."""
        digest, size = hashlib.sha256(), 0
        content.seek(0)
        while chunk := content.read(_CHUNK):
            digest.update(chunk)
            size += len(chunk)
            if copy:
                copy.write(chunk)
        return cls(digest.hexdigest(), size)

    @property
    def text(self) -> bytes:
        return f"{_VERSION}\noid sha256:{self.oid}\nsize {self.size}\n".encode()


class LfsStore:
    """A repository's local store of LFS objects."""

    def __init__(self, repository: Repository) -> None:
        self.objects = repository.git_dir / (repository.config.get("lfs.storage") or "lfs") / "objects"

    def has(self, pointer: Pointer) -> bool:
        file = self._file(pointer)
        return not pointer.size or (file.is_file() and file.stat().st_size == pointer.size)

    def add(self, content: IO[bytes]) -> Pointer:
        """Store a file's content, under the checksum of the very bytes that were copied. It is on disk on return."""
        (folder := self.objects.with_name("tmp")).mkdir(parents=True, exist_ok=True)  # git-lfs clears out old files
        with tempfile.TemporaryDirectory(prefix="fleet-", dir=folder) as own, open(f"{own}/object", "wb") as copy:
            pointer = Pointer.to(content, copy)
            copy.flush()
            os.fsync(copy.fileno())
            self._file(pointer).parent.mkdir(parents=True, exist_ok=True)
            os.replace(copy.name, self._file(pointer))
        return pointer

    def check_out(self, pointer: Pointer, file: Path) -> None:
        """Replace a pointer file, which git has just written, with a copy of its content."""
        mode = stat.S_IMODE(file.lstat().st_mode)
        file.unlink()
        if pointer.size:
            Copier().copy(self._file(pointer).resolve(strict=True), file.parent, file.name)
        file.touch()  # with the object's own time, a build would take a changed file for an old one
        file.chmod(mode)

    def _file(self, pointer: Pointer) -> Path:
        return self.objects / pointer.oid[:2] / pointer.oid[2:4] / pointer.oid


@lru_cache(maxsize=32)
def pointers_in(repository: Repository, commit: str) -> dict[str, Pointer]:
    """Return the pointer of each file that a commit, given by its id, keeps in LFS."""
    paths = {path for path, name in repository.filtered_files(commit).items() if name == LFS}
    if not paths:
        return {}
    entries = trees.entries(repository.git, commit, "--long")
    files = {path: entry for path, entry in entries.items() if path in paths and entry.is_file and entry.size.isdigit()}
    blobs = {path: entry.id for path, entry in files.items() if int(entry.size) <= POINTER_LIMIT}
    texts = trees.contents(repository.git, blobs.values())
    return {path: pointer for path, id in blobs.items() if (pointer := Pointer.parse(texts[id]))}


def lacking(repository: Repository, commit: str) -> list[str]:
    """List the commit's LFS files whose content the store lacks, less those that the user has chosen not to fetch."""
    store = LfsStore(repository)
    absent = [path for path, pointer in pointers_in(repository, commit).items() if not store.has(pointer)]
    if not absent:
        return []
    settings = repository.settings_in(commit, ".lfsconfig") | repository.config
    only, never = (settings.get(f"lfs.fetch{key}", "") for key in ("include", "exclude"))
    wanted = _matching(only, absent) if only else set(absent)
    return sorted(wanted - _matching(never, absent))


def is_unchanged(file: Path, pointer: Pointer | None) -> bool:
    """Whether a file holds a pointer's content. Git, with no filter, takes it for changed once it has been touched."""
    if not (pointer and (content := open_regular(file))):
        return False
    with content:
        return os.fstat(content.fileno()).st_size == pointer.size and Pointer.to(content) == pointer


def less_unchanged(repository: Repository, paths: list[str]) -> list[str]:
    """Return the paths of the user's working tree, less the LFS files that are as HEAD has them."""
    pointers = pointers_in(repository, head) if paths and (head := repository.resolve("HEAD")) else {}
    return [path for path in paths if not is_unchanged(repository.top / path, pointers.get(path))]


def _matching(patterns: str, paths: Collection[str]) -> set[str]:
    from pathspec import GitIgnoreSpec  # slow, and most launches do not get here

    return set(filter(GitIgnoreSpec.from_lines(map(str.strip, patterns.split(","))).match_file, paths))
