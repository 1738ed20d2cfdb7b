"""A job's rights as rules on real paths, for a sandbox that cannot remap them."""

import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from fleet.sandbox.paths import clean, list_folder, nearest, parents, refuse_links, steps, within_any
from fleet.sandbox.rights import Rights
from fleet.sandbox.toolchains import Toolchains

Permission = Literal["none", "read", "write"]


class PathRules:
    """What a job may do at each path. The deepest rule above a path decides; without one, it may not even read."""

    def __init__(self, rights: Rights, real: Callable[[str], str]) -> None:
        self._rules: dict[str, Permission] = {}
        self._real = real
        self.names: set[str] = set()  # other names for paths that the job may read, by way of links
        self._hidden = [real(path) for path in rights.hidden]

        trees = {clean(mount.source) for mount in rights.mounts}
        for mount in rights.mounts:
            source = clean(mount.source)
            if tree := nearest(source, trees):
                refuse_links(tree, steps(tree, source), source)
            self._set(source, "write" if mount.writable else "read")
            if os.path.exists(source) and real(mount.target) == real(source):
                self.names.add(clean(mount.target))
        self._rules |= dict.fromkeys(self._hidden, "none")
        for private in (rights.home, rights.tmp):
            self._set(private, "write")

    def at(self, path: str) -> Permission:
        return next((self._rules[above] for above in (path, *parents(path)) if above in self._rules), "none")

    def boundaries(self) -> Iterator[tuple[str, Permission, Permission]]:
        """Yield each path where the permission changes, its permission and the one around it. Parents come first."""
        for path, access in sorted(self._rules.items()):
            around = self.at(os.path.dirname(path)) if path != "/" else "none"
            if access != around:
                yield path, access, around

    def show(self, paths: Iterable[str]) -> None:
        """Make paths readable, unless the job's rights already open or hide them."""
        for path in paths:
            real = self._real(path)
            if not within_any(real, self._hidden):
                self._set(path, self.at(real) if self.at(real) != "none" else "read")

    def protect(self, paths: Iterable[str]) -> None:
        """Make code that runs outside the sandbox read-only, where a writable workspace holds it."""
        for path in map(self._real, paths):
            if path not in self._rules and self.at(path) == "write":
                self._set(path, "read")

    def add_toolchains(self, toolchains: Toolchains, own: Iterable[str], system: Iterable[str]) -> None:
        self.protect((*toolchains.own, *own))
        private = [path for path in map(self._real, toolchains.hidden) if self.at(path) == "none"]
        self.show((*system, *sorted(toolchains.paths)))
        self._rules |= dict.fromkeys(private, "none")

    def _set(self, path: str, access: Permission) -> None:
        if os.path.exists(path):
            self._rules[self._real(path)] = access
            self.names.add(clean(path))


def links_to(path: str) -> Iterator[str]:
    """Yield the symbolic links that the kernel follows on its way to `path`, which exists."""
    for name in (path, *parents(path)):
        if os.path.islink(name):
            folder = os.path.realpath(os.path.dirname(name))
            yield os.path.join(folder, os.path.basename(name))
            yield from links_to(clean(os.path.join(folder, os.readlink(name))))


def as_on_disk(path: str) -> str:
    """Return the real path in the disk's own spelling. A Mac's disk finds `Code` as `code`, but a rule is mere text."""
    found = "/"
    for name in steps("/", os.path.realpath(path)):
        names = [entry.name for entry in list_folder(found)]
        if name not in names:
            name = next((other for other in names if _folded(other) == _folded(name)), name)
        found = os.path.join(found, name)
    return found


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()
