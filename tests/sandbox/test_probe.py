import subprocess
import sys

import pytest

from fleet.base.errors import FleetError
from fleet.sandbox.probe import diagnose, probe
from tests.support.users import as_user

PROBE = [sys.executable, "-c", "import os; from fleet.sandbox.probe import probe; probe(os.environ)"]


def test_it_passes_here(anyone):
    assert subprocess.call(as_user(anyone.user, PROBE, anyone.top), env=anyone.launcher) == 0


def test_it_fails_where_namespaces_are_forbidden(machine):
    """The limit is that of a user namespace of the test's own, so the machine's setting stays."""
    forbid = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    argv = ["unshare", "--user", "--map-root-user", "sh", "-c", forbid, "sh", *PROBE]
    ran = subprocess.run(argv, env=machine.launcher, capture_output=True, text=True)
    assert "sysctl user.max_user_namespaces" in ran.stderr.splitlines()[-1]


def test_a_missing_bubblewrap(machine):
    with pytest.raises(FleetError, match=r"not on PATH.*apt install bubblewrap.*--no-sandbox[^.]*\.$"):
        probe({**machine.launcher, "PATH": str(machine.home)})


@pytest.mark.parametrize(
    ("script", "message"),
    [("echo 'bwrap: Unknown option --as-pid-1' >&2; exit 1", "too old"), ("exit 0", "the job did not run")],
)
def test_a_bubblewrap_that_does_not_do_its_job(machine, script, message):
    machine.program("bin/bwrap", script)
    machine.on_path("bin")
    with pytest.raises(FleetError, match=f"{message}.*--no-sandbox"):
        probe(machine.launcher)


@pytest.mark.parametrize(
    ("name", "text", "fix"),
    [
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n", "apparmor_parser"),
        ("proc/sys/kernel/unprivileged_userns_clone", "0\n", "unprivileged_userns_clone=1"),
        (".dockerenv", "", "seccomp=unconfined"),
    ],
)
def test_the_fix_fits_the_machine(machine, name, text, fix):
    said = "bwrap: setting up uid map: Permission denied"
    assert fix not in diagnose(said, machine.top)
    machine.file(name, text)
    assert fix in diagnose(said, machine.top)
