"""What differs between srt on macOS and srt on Linux."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fleet.base.errors import FleetError
from fleet.sandbox import system
from fleet.sandbox.bubblewrap import find_bwrap
from fleet.sandbox.environment import workspaces
from fleet.sandbox.paths import list_folder, parents
from fleet.sandbox.rights import Rights
from fleet.sandbox.srt.install import Install
from fleet.sandbox.srt.path_rules import PathRules, as_on_disk, links_to

# srt lets every command write here, and Claude Code keeps its own temporary files here.
_CLAUDES_TMP = ("/tmp/claude", "/private/tmp/claude")
_SEATBELT = "/usr/bin/sandbox-exec"
_FOLDERS = (
    *("/usr", "/bin", "/sbin", "/nix/store", "/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot"),
    *("/Library/Apple", "/Library/Developer/CommandLineTools", "/Library/Frameworks", "/Library/Java"),
    "/Library/Preferences/com.apple.dt.Xcode.plist",
    *("/var/select", "/var/db/xcode_select_link", "/var/db/timezone", "/var/db/dyld", "/var/db/mds"),
    *(f"/etc/{name}" for name in ("ssl", "localtime", "hosts", "passwd", "group", "protocols", "services")),
    *(f"/dev/{name}" for name in ("null", "zero", "random", "urandom", "dtracehelper", "autofs_nowait")),
)
_STREAMS = ("/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr")
_CERTIFICATES = "/etc/ssl/cert.pem"
_PREFERENCES = ("com.apple.cfprefsd.daemon", "com.apple.cfprefsd.agent")  # codex stops if it cannot ask these
_MOVE = "file-write-create file-write-unlink"  # srt names these two, and a wildcard does not overrule a name


class SrtJob(NamedTuple):
    """What a platform needs to write a job's command line."""

    script: str  # the shell command to run, confined
    rights: Rights
    rules: PathRules
    ports: Sequence[int]  # those of this machine that it may connect to
    install: Install
    launcher: Mapping[str, str]


class Platform(ABC):
    gaps: tuple[str, ...]
    shares_loopback: bool  # the job has no network of its own, so its exit listens on this machine's

    def real(self, path: str) -> str:
        """Return the name by which the kernel knows a path."""
        return os.path.realpath(path)

    @abstractmethod
    def system(self, install: Install) -> list[str]:
        """Return the paths that every job may read."""

    def variables(self, tmp: str) -> dict[str, str]:
        """Return the variables that every job needs here, given its temp folder."""
        return {}

    @abstractmethod
    def command_line(self, job: SrtJob) -> list[str]:
        """Return the command line that runs the job's script, confined."""


def _closed_settings() -> dict[str, Any]:
    """Return srt's settings for a job that may do nothing."""
    return {
        "network": {"allowedDomains": [], "deniedDomains": []},
        "filesystem": {"denyRead": ["/"], "allowRead": [], "allowWrite": [], "denyWrite": []},
    }


class Linux(Platform):
    """srt on Linux, where it turns its settings into bubblewrap's mounts."""

    shares_loopback = False
    gaps = (
        "A job cannot open a Unix socket or start a sandbox of its own.",
        "A job can read /sys and the names of this machine's users.",
        "A write to a hidden folder seems to succeed, and is lost when the job ends.",
        "A `write` grant for a single file, inside a folder that the job may only read, has no effect.",
    )

    def system(self, install: Install) -> list[str]:
        own = f"{install.package}/vendor/seccomp"
        return [*system.FOLDERS, *system.readable_paths(gpu=False), *system.generated_files("/"), own]

    def command_line(self, job: SrtJob) -> list[str]:
        """Translate the rules to srt's four lists of paths, and return the bubblewrap command that it makes.

        srt mounts what is denied from the top down, and after each, what is allowed below it. So to deny a folder and
        allow it again puts its own access over that of the folder around it.
        """
        lists: dict[str, list[str]] = _closed_settings()["filesystem"]
        for path, access, around in job.rules.boundaries():
            if access == "none" or (around != "none" and os.path.isdir(path)):
                lists["denyRead"].append(path)
            if access == "write":
                lists["allowWrite"].append(path)
            elif access == "read":
                lists["denyWrite" if around == "write" and not os.path.isdir(path) else "allowRead"].append(path)
        lists["allowRead"] += sorted(name for name in job.rules.names if _is_lone_link(name, job.rules))
        bwrap = find_bwrap(job.launcher, workspaces(job.rights))
        settings = _closed_settings() | {
            "filesystem": {key: [{"path": path, "literal": True} for path in paths] for key, paths in lists.items()},
            "credentials": {"files": [{"path": path, "mode": "deny"} for path in _CLAUDES_TMP]},
            "bwrapPath": bwrap,
        }
        argv = job.install.wrap(settings, job.script)
        if argv[0] != bwrap:
            raise FleetError(
                "This job needs more mounts than srt puts on a command line. "
                "Give it fewer dependencies, or unset FLEET_SANDBOX."
            )
        if "--cap-add" in argv:  # srt leaves root as it is, and claude will not work for root
            del argv[argv.index("--cap-add") : argv.index("--cap-add") + 2]
        uid, gid = system.user_ids()
        return [bwrap, "--uid", str(uid), "--gid", str(gid), *argv[1:]]


def _is_lone_link(name: str, rules: PathRules) -> bool:
    """Return whether `name` is a link in a folder that the job does not see. srt puts its target in its place."""
    return os.path.islink(name) and rules.at(os.path.realpath(os.path.dirname(name))) == "none"


class MacOS(Platform):
    """srt on macOS, where it writes a Seatbelt profile.

    In srt's settings a denied folder cannot hold an allowed one, and `.fleet/` holds each job's home. So srt is asked
    for a profile that allows no file, and the job's own rules are added to its end, where the last match wins.
    """

    shares_loopback = True
    gaps = (
        "Fleet has never been run on a Mac: its Seatbelt profile is checked only as text.",
        "A job cannot listen on a port, so tests and services that start a local server fail. It cannot open a "
        "terminal, write to /tmp, or use a Unix socket outside its TMPDIR.",
        "A process that both detaches itself and clears its environment outlives its job, with the job's rights. "
        "If a runner is killed, its job goes on until a supervisor finds it.",
        "A job's proxy listens on this machine's loopback, where other users' programs can use it.",
        "A job can list the names in the folders above its workspace, see which folders exist and which processes "
        "run, read your preferences, and ask the Keychain's service for what that gives without a prompt.",
        "Only `research` jobs and `setup` may ask macOS to verify a certificate, which can fetch an address for them. "
        "Programs that depend on that, such as those written in Go, cannot use TLS in other jobs.",
    )

    def real(self, path: str) -> str:
        return as_on_disk(path)

    def system(self, install: Install) -> list[str]:
        xcodes = [entry.path for entry in list_folder("/Applications") if entry.name.startswith("Xcode")]
        return [*_FOLDERS, *xcodes]

    def variables(self, tmp: str) -> dict[str, str]:
        """Point zsh and claude at the job's temp folder: they would use /tmp, whatever TMPDIR says."""
        return {"TMPPREFIX": f"{tmp}/zsh", "CLAUDE_CODE_TMPDIR": tmp, "SSL_CERT_FILE": _CERTIFICATES}

    def command_line(self, job: SrtJob) -> list[str]:
        settings = _closed_settings()
        settings["network"]["allowLocalPorts"] = list(job.ports)
        settings["network"]["allowMachLookup"] = list(_PREFERENCES)
        settings["enableWeakerNetworkIsolation"] = job.rights.network.public  # the service that verifies certificates
        argv = job.install.wrap(settings, job.script)
        _, flag, profile, *command = argv[argv.index(_SEATBELT) :]
        added = _seatbelt_rules(job.rules, self.real(job.rights.cwd), self.real(job.rights.tmp))
        return [_SEATBELT, flag, "\n".join([profile, *added]), *command]


def _seatbelt_rules(rules: PathRules, cwd: str, tmp: str) -> Iterator[str]:
    """Yield the lines to add to srt's profile."""
    yield _rule("deny", f"file-write* {_MOVE}", "subpath", _CLAUDES_TMP)
    immovable = set()
    for path, access, around in rules.boundaries():
        yield _rule("deny" if access == "none" else "allow", "file-read*", "subpath", [path])
        if "write" in (access, around):
            yield _rule("allow" if access == "write" else "deny", f"file-write* {_MOVE}", "subpath", [path])
            immovable |= {path, *parents(path)}
    # As with a mount: or a job could put a link in the place of its output folder, or move .git's parent aside.
    yield _rule("deny", _MOVE, "literal", immovable)
    yield _rule("allow", "file-read*", "literal", {link for name in rules.names for link in links_to(name)})
    yield _rule("allow", "file-read*", "literal", ["/", *parents(cwd)])  # claude lists each of these
    yield "(allow file-read-metadata (vnode-type DIRECTORY))"  # for realpath
    yield _rule("allow", "file-read* file-write-data", "subpath", _STREAMS)
    yield "(allow system-socket (socket-domain AF_UNIX))"
    yield f"(allow network-bind (local unix-socket (subpath {_quoted(tmp)})))"
    yield f"(allow network-outbound (remote unix-socket (subpath {_quoted(tmp)})))"


def _rule(action: str, operations: str, match: str, paths: Iterable[str]) -> str:
    """Return one Seatbelt rule, or "" for no paths, since a rule without any would hold for all."""
    filters = " ".join(f"({match} {_quoted(path)})" for path in sorted(paths))
    return f"({action} {operations} {filters})" if filters else ""


def _quoted(path: str) -> str:
    if min(os.fsencode(path)) < 0x20:
        raise FleetError(f"The sandbox cannot name {path!r}, which holds a control character. Rename it.")
    return json.dumps(path, ensure_ascii=False)
