"""Whether the sandbox works on this machine, found out by running a job in it."""

import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fleet.base.errors import FleetError
from fleet.base.files import read_text
from fleet.base.text import one_line
from fleet.sandbox import backend, preferred
from fleet.sandbox.rights import Network, Program, Rights

_TEST_JOB = ("/bin/sh", "-c", ": >ran && echo ran")
_PATIENCE = 60  # seconds
_LAST_RESORT = "As a last resort, --no-sandbox runs workers with all of your own rights."
_TOO_OLD = "This bubblewrap is too old. Install version 0.4 or later."
_IN_CONTAINER = (
    "This container may not create namespaces. Start it with `--security-opt seccomp=unconfined "
    "--security-opt apparmor=unconfined --security-opt systempaths=unconfined`, or run fleet outside it."
)
_UNKNOWN = "Check that `bwrap --unshare-all --ro-bind / / --proc /proc true` works for this user."
_ON_A_MAC = (
    "macOS allows no sandbox inside another, such as an agent's: start fleet from a plain terminal. "
    "If that is not the cause, run fleet in a Linux virtual machine."
)
_SETTINGS = (  # a kernel setting, the value that blocks the sandbox, and the fix
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor restricts user namespaces, as it does from Ubuntu 24.04 on. Allow them for bubblewrap: "
        "put `abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }` in "
        "/etc/apparmor.d/bwrap and run `sudo apparmor_parser -r /etc/apparmor.d/bwrap`. Or for all "
        "programs: `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`.",
    ),
    (
        "kernel/unprivileged_userns_clone",
        "0",
        "User namespaces are switched off. Run `sudo sysctl kernel.unprivileged_userns_clone=1`.",
    ),
    (
        "user/max_user_namespaces",
        "0",
        "User namespaces are switched off. Run `sudo sysctl user.max_user_namespaces=15000`.",
    ),
)


def probe(launcher: Mapping[str, str], name: str | None = None, last_resort: str = _LAST_RESORT) -> None:
    """Run a trivial job with a network exit. If it fails, raise FleetError with the cause and the fix."""
    name = name or preferred(launcher)
    try:
        code, said = run_job(launcher, name, _TEST_JOB, network=Network(hosts=("probe.invalid",)))
    except FleetError as error:
        raise FleetError(f"{error} {last_resort}") from error
    if code == 0 and "ran" not in said.split():
        code, said = 1, "the job did not run"
    if code != 0:
        cause = one_line(said, 400) or f"exit code {code}"
        fix = _ON_A_MAC if sys.platform == "darwin" else diagnose(said)  # on Linux, srt uses bubblewrap too
        raise FleetError(f"The sandbox does not start ({cause}). {fix} {last_resort}")


def diagnose(said: str, root: Path = Path("/")) -> str:
    """Return the fix for a bubblewrap that failed with the message `said`. `root` is this machine's `/`."""
    if "Unknown option" in said:
        return _TOO_OLD
    fixes = [
        fix
        for setting, blocking, fix in _SETTINGS
        if (read_text(root / "proc/sys" / setting, 20) or "").strip() == blocking
    ]
    if (root / ".dockerenv").exists() or (root / "run/.containerenv").exists():
        fixes.insert(0, _IN_CONTAINER)
    return " ".join(fixes) or _UNKNOWN


def run_job(
    launcher: Mapping[str, str], name: str, argv: Sequence[str], env: Mapping[str, str] | None = None, **fields: Any
) -> tuple[int, str]:
    """Run a short command in the sandbox of that name, with no workspace. Return its exit code and its output.

    `fields` are those of its rights.
    """
    with tempfile.TemporaryDirectory(prefix="fleet-probe-") as folder:
        home, tmp, log = (Path(folder, name) for name in ("home", "tmp", "log"))
        home.mkdir()
        tmp.mkdir()
        sandbox = backend(name)
        cwd = "/tmp" if sandbox.remaps else str(tmp)
        rights = Rights(cwd, str(home), str(tmp), **fields)
        with open(os.devnull, "rb") as nothing, open(log, "wb") as output:
            program = Program(argv, env or {}, nothing.fileno(), output.fileno(), output.fileno())
            code = sandbox.start(program, rights, launcher).wait_or_kill(_PATIENCE)
        return code, read_text(log, 4096) or ""
