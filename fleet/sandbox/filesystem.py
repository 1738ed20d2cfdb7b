"""The file system as a confined job sees it: what stands at each path, and in which order to mount it."""

import contextlib
import os
import stat
from collections.abc import Sequence
from typing import Literal, NamedTuple

from fleet.base.errors import FleetError
from fleet.sandbox import system
from fleet.sandbox.overlays import layers_at, remove_work_folder, work_folder
from fleet.sandbox.paths import clean, list_folder, nearest, parents, refuse_links, steps, within_any
from fleet.sandbox.rights import Rights
from fleet.sandbox.toolchains import Toolchains

ASIDE = "/.yours"  # below this, a job that installs its own toolchains finds those of the user's checkout


class FileNode(NamedTuple):
    """What stands at one path of a job's file system."""

    kind: Literal["bind", "device", "link", "copy", "text", "empty folder", "empty file", "proc", "dev"]
    source: str = ""  # a path on the host; for a link, where it leads; for text, the text
    writable: bool = False
    lower: str | None = None  # of a bind that is an overlay

    def layers(self, names: Sequence[str]) -> list[str]:
        """Return the folders of the host whose files show at the path `names` below this node, the topmost first."""
        return layers_at(self.source, self.lower, names)


class FileSystem:
    """The nodes of a job's file system, by path. Building it touches nothing on disk; `make_mount_points` does."""

    def __init__(self, rights: Rights, home: str, toolchains: Toolchains) -> None:
        self.nodes = {"/proc": FileNode("proc"), "/dev": FileNode("dev")}
        self.nodes["/tmp"] = FileNode("bind", clean(rights.tmp), True)
        self.nodes[home] = FileNode("bind", clean(rights.home), True, rights.home_lower)
        self.work_folders: dict[str, str] = {}  # of each writable overlay, by its path
        self._granted: set[str] = set()
        self._missing: dict[str, bool] = {}  # mount points to make on the host: is it a folder?
        self._temporary: list[str] = []
        self._home, self._toolchains = home, toolchains

        self._add_granted(rights)
        self._add_system(rights, home)
        for path in toolchains.own:
            self._protect(path)
        for path in sorted(toolchains.paths):
            self._add_toolchain(path, rights)
        for path in sorted(toolchains.hidden):
            if nearest(path, self.nodes) not in self._granted:
                self._hide(path)
            self._hide(ASIDE + path)
        for path in sorted(self._with_aliases(rights.hidden)):
            self._hide(path)
        self._plan_mount_points()
        self._own_home = rights.home
        for n, target in enumerate(target for target, node in self.nodes.items() if node.lower and node.writable):
            self.work_folders[target] = str(work_folder(rights.home) / str(n))

    def in_order(self) -> list[tuple[str, FileNode]]:
        return sorted(self.nodes.items())  # a folder sorts before all that is below it

    def on_host(self, path: str) -> str | None:
        """Return the real path, outside the sandbox, of the job's `path`. None if no real folder is mounted there."""
        holder = path if path in self.nodes else nearest(path, self.nodes)
        if holder is None or self.nodes[holder].kind not in ("bind", "device"):
            return None
        names = steps(holder, path)
        return os.path.join(self.nodes[holder].layers(names)[0], *names)

    def shows(self, path: str) -> bool:
        shown = self.on_host(path)
        return shown is not None and os.path.exists(shown)

    def with_aside(self, folders: Sequence[str]) -> list[str]:
        """PATH's entries, each followed by the place that it was moved to or leads to, if there is one."""
        folders = self._toolchains.with_real_paths(folders)
        return [name for folder in folders for name in (folder, ASIDE + folder) if name == folder or self.shows(name)]

    def is_writable(self, path: str) -> bool:
        holder = path if path in self.nodes else nearest(path, self.nodes)
        return holder is not None and self.nodes[holder].writable

    def make_mount_points(self) -> None:
        for path in self.work_folders.values():
            os.makedirs(path, exist_ok=True)
        for path, is_folder in sorted(self._missing.items()):
            with contextlib.suppress(FileExistsError):
                if is_folder:
                    os.mkdir(path)
                else:
                    os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o644))

    def remove_mount_points(self) -> None:
        """Remove the mount points that were made in a worktree or the home, to keep them from commits and later jobs.

        An empty file left where set-up saw `~/.m2/settings.xml` would stop Maven in every job after it.
        No link can be on the way to one, since each of its parents was a mount, or a folder of an overlay's lower
        layer, which cannot be renamed.
        """
        if self.work_folders:
            remove_work_folder(self._own_home)
        while self._temporary:
            path = self._temporary.pop()
            with contextlib.suppress(OSError):  # a folder in which the job saved something stays
                if self._missing[path]:
                    os.rmdir(path)
                else:
                    os.unlink(path)

    def _add_granted(self, rights: Rights) -> None:
        trees = {clean(mount.source) for mount in rights.mounts}
        for mount in rights.mounts:
            source, target = clean(mount.source), clean(mount.target)
            if not os.path.exists(source):
                continue
            if within_any(target, system.FOLDERS):  # the system's own links, such as /lib, are trusted
                target = os.path.realpath(target)
            elif tree := nearest(source, trees):
                refuse_links(tree, steps(tree, source), target)
            self.nodes[target] = FileNode("bind", source, mount.writable, mount.lower)
            self._granted.add(target)

    def _add_system(self, rights: Rights, home: str) -> None:
        nodes = {
            path: FileNode("link", os.readlink(path)) if os.path.islink(path) else FileNode("bind", path)
            for path in system.FOLDERS
            if os.path.exists(path)
        }
        for path in system.readable_paths(rights.gpu):
            if os.access(path, os.R_OK):  # a small file is quicker to copy than to mount
                nodes[path] = FileNode("copy" if os.path.isfile(path) else "bind", path)
        nodes |= {path: FileNode("text", text) for path, text in system.generated_files(home).items()}
        for path, node in nodes.items():
            if nearest(path, self.nodes) is None:
                self.nodes.setdefault(path, node)
        for device in (rights.gpu_devices or system.gpu_devices()) if rights.gpu else ():
            self.nodes[device] = FileNode("device", device)

    def _protect(self, path: str) -> None:
        """Make fleet's own code read-only in a writable workspace, since that code runs outside the sandbox."""
        holder = nearest(path, self.nodes)
        if holder and self.nodes[holder] == FileNode("bind", holder, True) and not os.path.islink(path):
            self.nodes.setdefault(path, FileNode("bind", path))

    def _add_toolchain(self, path: str, rights: Rights) -> None:
        """Show a toolchain's path, unless the mount around it has something there or in the way."""
        if path in self.nodes or within_any(path, rights.hidden):
            return
        holder = nearest(path, self.nodes)
        if holder is not None:
            above = self.nodes[holder]
            if above.kind != "bind" or above.source == holder:
                return
            layers = above.layers(names := steps(holder, path))
            try:
                found = _existing_steps(layers[0], names, os.path.isdir(path), path)
            except FleetError:
                return
            own = (os.path.join(layer, *names) for layer in layers)
            is_there = found == len(names) and any(os.path.isfile(each) or list_folder(each) for each in own)
            if holder in self._granted and is_there:
                return
            if holder in self._granted and rights.installs:
                self.nodes[ASIDE + path] = FileNode("bind", path)
                return
        self.nodes[path] = FileNode("bind", path)

    def _with_aliases(self, paths: Sequence[str]) -> set[str]:
        """Return the paths under all their names: a grant that is a link shows what is below it under a second."""
        names = set(map(clean, paths))
        aliases: dict[str, list[str]] = {}
        for target in self._granted if names else ():
            if self.nodes[target].source == target:
                aliases.setdefault(os.path.realpath(target), []).append(target)
        for path in [os.path.realpath(name) for name in names]:
            for above in (path, *parents(path)):
                names |= {os.path.join(alias, *steps(above, path)) for alias in aliases.get(above, ())}
        return names

    def _hide(self, path: str) -> None:
        """Cover a path with an empty file or folder, if the job would see something there."""
        source = self.on_host(path)
        if source is not None and os.path.lexists(source):
            self.nodes[path] = FileNode("empty folder" if os.path.isdir(source) else "empty file")

    def _plan_mount_points(self) -> None:
        """Give every node a mount point that no link leads to and that no rename can move."""
        immovable: dict[str, FileNode] = {}
        rebuilt: dict[str, str] = {}
        for target, node in self.in_order():
            holder = nearest(target, self.nodes)
            if holder is None or self.nodes[holder].kind != "bind":
                continue
            above, names = self.nodes[holder], steps(holder, target)
            is_folder = os.path.isdir(node.source) if node.source else node.kind != "empty file"
            if above.lower in above.layers(names):
                _existing_steps(str(above.lower), names, is_folder, target)
            found = _existing_steps(above.source, names, is_folder, target)
            if not (above.writable or above.lower):  # an overlay's upper layer is the job's own, and takes mount points
                if found < len(names):
                    rebuilt[os.path.join(holder, *names[:found])] = os.path.join(above.source, *names[:found])
                continue
            for depth in range(1, len(names) + 1):
                source, is_parent = os.path.join(above.source, *names[:depth]), depth < len(names)
                if is_parent and above.writable and not _is_in_lower_layer(above, names[:depth]):
                    immovable[os.path.join(holder, *names[:depth])] = FileNode("bind", source, True)
                if depth > found and source not in self._missing:
                    self._missing[source] = is_parent or is_folder
                    # In a tree that other jobs share, removing a mount point would undo their mounts.
                    if holder == self._home or (holder in self._granted and above.source != holder):
                        self._temporary.append(source)
        self.nodes |= immovable
        for target, source in rebuilt.items():
            self._rebuild(target, source)

    def _rebuild(self, target: str, source: str) -> None:
        """Show a read-only folder entry by entry, which leaves room for mount points that it lacks."""
        self.nodes[target] = FileNode("empty folder")
        for entry in list_folder(source):
            node = FileNode("link", os.readlink(entry.path)) if entry.is_symlink() else FileNode("bind", entry.path)
            self.nodes.setdefault(os.path.join(target, entry.name), node)


def _is_in_lower_layer(node: FileNode, names: list[str]) -> bool:
    """Return whether a folder shows a lower layer's files. Then it cannot be renamed, and a bind would hide them."""
    return node.lower in node.layers(names) and os.path.isdir(os.path.join(str(node.lower), *names))


def _existing_steps(tree: str, names: list[str], is_folder: bool, target: str) -> int:
    """Count how many of `names` exist below `tree`. Refuse a link, and a file where a folder belongs."""
    refuse_links(tree, names, target)
    for depth, name in enumerate(names):
        tree = os.path.join(tree, name)
        try:
            found_folder = stat.S_ISDIR(os.lstat(tree).st_mode)
        except OSError:
            return depth
        if found_folder != (is_folder or depth < len(names) - 1):
            found, needed = ("folder", "file") if found_folder else ("file", "folder")
            raise FleetError(
                f"The sandbox cannot show {target}: {tree} is a {found} where a {needed} belongs. Rename or remove it."
            )
    return len(names)
