"""srt on macOS, where it writes a Seatbelt profile.

In srt's settings a denied folder cannot hold an allowed one, and `.fleet/` holds each job's home. So srt is
asked for a profile that allows no file, and the job's own rules are added to its end, where the last match wins.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from fleet.base.errors import FleetError
from fleet.sandbox.paths import entries, parents
from fleet.sandbox.rights import Rights
from fleet.sandbox.srt.install import Install
from fleet.sandbox.srt.platform import CLAUDES_TMP, Platform, closed_settings
from fleet.sandbox.srt.reach import Reach, as_on_disk, links_to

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
_MOVE = "file-write-create file-write-unlink"  # srt names these two, and a wildcard does not overrule a name


class MacOS(Platform):
    shares_loopback = True
    limits = (
        "Fleet has never been run on a Mac: its Seatbelt profile is checked only as text.",
        "A job cannot listen on a port, so tests that start a local server fail. It cannot open a terminal, "
        "write to /tmp, or use a Unix socket outside its TMPDIR.",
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
        xcodes = [entry.path for entry in entries("/Applications") if entry.name.startswith("Xcode")]
        return [*_FOLDERS, *xcodes]

    def variables(self, tmp: str) -> dict[str, str]:
        """zsh and claude would use /tmp, whatever TMPDIR says."""
        return {"TMPPREFIX": f"{tmp}/zsh", "CLAUDE_CODE_TMPDIR": tmp, "SSL_CERT_FILE": _CERTIFICATES}

    def command_line(
        self,
        install: Install,
        launcher: Mapping[str, str],
        reach: Reach,
        rights: Rights,
        ports: Sequence[int],
        run: str,
    ) -> list[str]:
        settings = closed_settings()
        settings["network"]["allowLocalPorts"] = list(ports)
        settings["enableWeakerNetworkIsolation"] = rights.network.public  # the service that verifies certificates
        argv = install.wrap(settings, run)
        _, flag, profile, *command = argv[argv.index(_SEATBELT) :]
        rules = _rules(reach, self.real(rights.cwd), self.real(rights.tmp))
        return [_SEATBELT, flag, "\n".join([profile, *rules]), *command]


def _rules(reach: Reach, cwd: str, tmp: str) -> Iterator[str]:
    yield _rule("deny", f"file-write* {_MOVE}", "subpath", CLAUDES_TMP)
    pinned = set()
    for path, access, around in reach.rules():
        yield _rule("deny" if access == "none" else "allow", "file-read*", "subpath", [path])
        if "write" in (access, around):
            yield _rule("allow" if access == "write" else "deny", f"file-write* {_MOVE}", "subpath", [path])
            pinned |= {path, *parents(path)}
    # As with a mount: or a job could put a link in the place of its output folder, or move .git's parent aside.
    yield _rule("deny", _MOVE, "literal", pinned)
    yield _rule("allow", "file-read*", "literal", {link for name in reach.names for link in links_to(name)})
    yield _rule("allow", "file-read*", "literal", ["/", *parents(cwd)])  # claude lists each of these
    yield "(allow file-read-metadata (vnode-type DIRECTORY))"  # for realpath
    yield _rule("allow", "file-read* file-write-data", "subpath", _STREAMS)
    yield "(allow system-socket (socket-domain AF_UNIX))"
    yield f"(allow network-bind (local unix-socket (subpath {_quoted(tmp)})))"
    yield f"(allow network-outbound (remote unix-socket (subpath {_quoted(tmp)})))"


def _rule(verdict: str, operations: str, match: str, paths: Iterable[str]) -> str:
    """Nothing for no paths: a rule without any would hold for all."""
    filters = " ".join(f"({match} {_quoted(path)})" for path in sorted(paths))
    return f"({verdict} {operations} {filters})" if filters else ""


def _quoted(path: str) -> str:
    if min(os.fsencode(path)) < 0x20:
        raise FleetError(f"The sandbox cannot name {path!r}, which holds a control character. Rename it.")
    return json.dumps(path, ensure_ascii=False)
