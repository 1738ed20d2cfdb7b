"""The one translation from a job's rights to bubblewrap's options."""

import contextlib
import os
from collections.abc import Mapping

from fleet.base.errors import FleetError
from fleet.sandbox import system
from fleet.sandbox.view import View

MOST_ARGUMENTS = 9000  # bubblewrap's own limit, which counts the command too

_CONFINEMENT = (
    *("--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"),
    *("--unshare-cgroup-try", "--cap-drop", "ALL", "--new-session", "--die-with-parent", "--as-pid-1"),
)


class Descriptors(contextlib.ExitStack):
    """Descriptors for bubblewrap to inherit, closed here once it has them."""

    def __init__(self) -> None:
        super().__init__()
        self.numbers: list[int] = []

    def add(self, descriptor: int) -> int:
        self.callback(os.close, descriptor)
        self.numbers.append(descriptor)
        return descriptor

    def pipe_of(self, text: str) -> int:
        """For a short text only: nobody reads it yet."""
        reader, writer = os.pipe()
        with open(writer, "wb") as file:
            file.write(os.fsencode(text))
        return self.add(reader)


def options(view: View, cwd: str, environment: Mapping[str, str], passed: Descriptors) -> list[str]:
    uid, gid = system.user_ids()
    words = [*_CONFINEMENT, "--uid", str(uid), "--gid", str(gid), "--hostname", system.USER]
    sealed = [] if "/" in view.nodes else ["/"]
    for target, node in view.in_order():
        match node.kind:
            case "bind":  # "try", since another job may remove a file between now and the mount
                words += ["--bind-try" if node.writable else "--ro-bind-try", node.source, target]
            case "device":
                words += ["--dev-bind", node.source, target]
            case "link":
                words += ["--symlink", node.source, target]
            case "copy":
                words += ["--file", str(passed.add(os.open(node.source, os.O_RDONLY))), target]
            case "text":
                words += ["--file", str(passed.pipe_of(node.source)), target]
            case "empty file":
                words += ["--ro-bind-data", str(passed.pipe_of("")), target]
            case "empty folder":
                words += ["--tmpfs", target]
                sealed.append(target)
            case "proc" | "dev":
                words += [f"--{node.kind}", target]
    for target in sealed:  # last, because mount points are made in them
        words += ["--remount-ro", target]
    for name, value in environment.items():
        words += ["--setenv", name, value]
    words += ["--chdir", cwd]
    if any("\0" in word for word in words):
        raise FleetError("A path in this job's rights holds a NUL character. Remove it from fleet.json.")
    return words
