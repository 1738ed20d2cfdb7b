"""srt on Linux, where it turns its settings into bubblewrap's mounts."""

import os
from collections.abc import Mapping, Sequence

from fleet.base.errors import FleetError
from fleet.sandbox import system
from fleet.sandbox.bubblewrap import find_bwrap
from fleet.sandbox.environment import workspaces
from fleet.sandbox.rights import Rights
from fleet.sandbox.srt.install import Install
from fleet.sandbox.srt.platform import CLAUDES_TMP, Platform, closed_settings
from fleet.sandbox.srt.reach import Reach


class Linux(Platform):
    shares_loopback = False
    limits = (
        "A job cannot open a Unix socket or start a sandbox of its own.",
        "A job can read /sys and the names of this machine's users.",
        "A write to a hidden folder seems to succeed, and is lost when the job ends.",
        "A `write` grant for a single file, inside a folder that the job may only read, has no effect.",
    )

    def real(self, path: str) -> str:
        return os.path.realpath(path)

    def system(self, install: Install) -> list[str]:
        own = f"{install.package}/vendor/seccomp"
        return [*system.FOLDERS, *system.readable_paths(gpu=False), *system.generated_files("/"), own]

    def variables(self, tmp: str) -> dict[str, str]:
        return {}

    def command_line(
        self,
        install: Install,
        launcher: Mapping[str, str],
        reach: Reach,
        rights: Rights,
        ports: Sequence[int],
        run: str,
    ) -> list[str]:
        """srt mounts what is denied from the top down, and after each, what is allowed below it.

        So to deny a folder and allow it again puts its own access over that of the folder around it.
        """
        lists: dict[str, list[str]] = {"denyRead": ["/"], "allowRead": [], "allowWrite": [], "denyWrite": []}
        for path, access, around in reach.rules():
            if access == "none" or (around != "none" and os.path.isdir(path)):
                lists["denyRead"].append(path)
            if access == "write":
                lists["allowWrite"].append(path)
            elif access == "read":
                lists["denyWrite" if around == "write" and not os.path.isdir(path) else "allowRead"].append(path)
        lists["allowRead"] += sorted(name for name in reach.names if _is_lone_link(name, reach))
        bwrap = find_bwrap(launcher, workspaces(rights))
        settings = closed_settings() | {
            "filesystem": {key: [{"path": path, "literal": True} for path in paths] for key, paths in lists.items()},
            "credentials": {"files": [{"path": path, "mode": "deny"} for path in CLAUDES_TMP]},
            "bwrapPath": bwrap,
        }
        argv = install.wrap(settings, run)
        if argv[0] != bwrap:
            raise FleetError(
                "This job needs more mounts than srt puts on a command line. "
                "Give it fewer dependencies, or unset FLEET_SANDBOX."
            )
        if "--cap-add" in argv:  # srt leaves root as it is, and claude will not work for root
            del argv[argv.index("--cap-add") : argv.index("--cap-add") + 2]
        uid, gid = system.user_ids()
        return [bwrap, "--uid", str(uid), "--gid", str(gid), *argv[1:]]


def _is_lone_link(name: str, reach: Reach) -> bool:
    """A link in a folder that the job does not see. srt puts what it leads to in its place."""
    return os.path.islink(name) and reach.at(os.path.realpath(os.path.dirname(name))) == "none"
