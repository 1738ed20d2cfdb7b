"""A container's file system: the image, with a job's paths over it, as bind mounts."""

import os
from collections.abc import Iterator, Mapping

import psutil

from fleet.sandbox import system
from fleet.sandbox.container.lending import OWN
from fleet.sandbox.filesystem import FileNode, FileSystem
from fleet.sandbox.paths import nearest, steps
from fleet.sandbox.rights import Mount, Rights
from fleet.sandbox.toolchains import PACKAGE, Toolchains


class ContainerFiles(FileSystem):
    """The nodes that stand over the image. They have nothing of this machine's system, and no toolchain of the user."""

    def __init__(self, rights: Rights, home: str, toolchains: Toolchains, lent: Mapping[str, FileNode]) -> None:
        self._lent = lent
        toolchains.paths, toolchains.hidden = {PACKAGE}, set()
        super().__init__(rights, home, toolchains)

    def _add_system(self, rights: Rights, home: str) -> None:
        texts = system.generated_files(home)
        texts["/etc/passwd"] = texts["/etc/passwd"].replace(":/bin/bash\n", ":/bin/sh\n")
        texts["/etc/profile"] = ""  # the image's would reset PATH in the login shells that agents start
        texts["/etc/ld.so.preload"] = ""  # and this would run the image's code in process 1, before it is confined
        nodes = {OWN: FileNode("empty folder"), **{path: FileNode("text", text) for path, text in texts.items()}}
        for path, node in sorted({**nodes, **self._lent}.items()):
            if nearest(path, self.nodes) in (None, OWN):
                self.nodes.setdefault(path, node)

    def holders(self) -> list[str]:
        """Return the mounts that have others in them. A link on the way to one could send those others elsewhere."""
        return sorted({holder for path in self.nodes if (holder := nearest(path, self.nodes))})

    def write(self, stage: str) -> list[Mount]:
        """Return the bind mounts, after writing below `stage` the nodes that are no files of the host's."""
        mounts, written = [], dict[str | None, str]()
        for number, (target, node) in enumerate(self.in_order()):
            if node.kind in ("proc", "dev"):  # the engine's own
                continue
            holder = nearest(target, self.nodes)
            place = f"{stage}/{number}"
            if holder and holder in written:
                place = os.path.join(written[holder], *steps(holder, target))
                os.makedirs(os.path.dirname(place), exist_ok=True)
            if node.kind == "bind":
                mounts.append(Mount(node.source, target, node.writable))
            elif holder not in written:
                mounts.append(Mount(place, target))
            if node.kind == "empty folder":
                written[target] = place
            if node.kind != "bind" or holder in written:
                _create(place, node)
        return [*mounts, *self._mounts_within(mounts)]

    def _mounts_within(self, mounts: list[Mount]) -> Iterator[Mount]:
        """Yield the host's file systems below read-only mounts, which an engine would leave writable."""
        points = {each.mountpoint for each in psutil.disk_partitions(all=True)}
        for mount in (each for each in mounts if not each.writable):
            source = os.path.realpath(mount.source).rstrip("/")
            for point in (each for each in points if each.startswith(source + "/")):
                target = mount.target + point[len(source) :]
                if target not in self.nodes and nearest(target, self.nodes) == mount.target and os.path.exists(point):
                    yield Mount(point, target)


def _create(path: str, node: FileNode) -> None:
    """Write a node, or the mount point for one."""
    if node.kind == "link":
        os.symlink(node.source, path)
    elif node.kind == "empty folder" or (node.kind == "bind" and os.path.isdir(node.source)):
        os.mkdir(path)
    else:
        text = node.source if node.kind == "text" else ""
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o755 if text.startswith("#!") else 0o644), "wb") as file:
            file.write(os.fsencode(text))
