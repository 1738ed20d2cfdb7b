"""An index that fleet's own git has just written, as a plain file. Its layout is in gitformat-index(5).

Git has no command that notes a file's size and times without reading the file, through its filter if it has one.
"""

import hashlib
import os
import struct
from collections.abc import Iterable
from pathlib import Path

from fleet.repo.repository import Repository

_HEADER = struct.Struct(">4sII")  # "DIRC", the version, and the number of entries
_STAT = struct.Struct(">10I")  # ctime and mtime in two parts each, device, inode, mode, owner, group and size
_MODE = slice(24, 28)
_GITLINK = (0o160000).to_bytes(4)
_ASSUME_UNCHANGED = 0x80  # in the first byte of an entry's flags


class IndexFile:
    def __init__(self, file: Path, repository: Repository) -> None:
        self._file, self._data = file, bytearray(file.read_bytes())
        self._hash = repository.config.get("extensions.objectformat", "sha1")
        self._id_size = hashlib.new(self._hash).digest_size
        self._starts: dict[str, int] = {}
        self.gitlinks: dict[str, str] = {}  # each submodule's commit, by its path
        data, start, before_path = self._data, _HEADER.size, _STAT.size + self._id_size + 2
        _, version, entries = _HEADER.unpack_from(data)
        assert version == 2, "git writes another version only for settings and flags that fleet does not use"
        for _ in range(entries):
            end = data.index(0, start + before_path)
            path = os.fsdecode(bytes(data[start + before_path : end]))
            self._starts[path] = start
            if data.startswith(_GITLINK, start + _MODE.start):
                self.gitlinks[path] = data[start + _STAT.size : start + before_path - 2].hex()
            start += (end - start + 8) & ~7

    @property
    def paths(self) -> Iterable[str]:
        return self._starts.keys()

    def note_as_unchanged(self, folder: Path, paths: Iterable[str]) -> None:
        """Record the sizes and times that these files have in `folder`, so that git takes them for unchanged."""
        for path in paths:
            start, found = self._starts[path], os.lstat(f"{folder}/{path}")
            times = (*divmod(found.st_ctime_ns, 10**9), *divmod(found.st_mtime_ns, 10**9))
            mode = int.from_bytes(self._data[start + _MODE.start : start + _MODE.stop])
            values = (*times, found.st_dev, found.st_ino, mode, found.st_uid, found.st_gid, found.st_size)
            _STAT.pack_into(self._data, start, *(value & 0xFFFFFFFF for value in values))
        self._save()

    def keep_git_out_of_submodules(self) -> None:
        """Mark each submodule "assume unchanged". `git status` would otherwise obey any .git that it finds in one."""
        for path in self.gitlinks:
            self._data[self._starts[path] + _STAT.size + self._id_size] |= _ASSUME_UNCHANGED
        self._save()

    def _save(self) -> None:
        body = self._data[: -self._id_size]
        (new := self._file.with_name("fleet-index")).write_bytes(body + hashlib.new(self._hash, body).digest())
        os.replace(new, self._file)
