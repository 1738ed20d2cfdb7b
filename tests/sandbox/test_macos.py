"""The macOS side of the srt back end, as far as Linux can take it.

The real srt is told that it is on a Mac, and writes its profile. A model reads that, and the job runs without it.
"""

import os
import sys

import pytest

from fleet.base.errors import FleetError
from fleet.sandbox import backend, srt
from fleet.sandbox.rights import Mount, Network
from fleet.sandbox.srt.install import Install
from fleet.sandbox.srt.path_rules import as_on_disk
from tests.sandbox.seatbelt import Profile


@pytest.fixture
def mac(machine, monkeypatch):
    """`profiles` holds the profile of each job."""
    found = Install.find(os.environ, [])
    pretend = machine.file("pretend.cjs", 'Object.defineProperty(process, "platform", {value: "darwin"})')
    on_a_mac = machine.program("node", f'exec {found.node} --require {pretend} "$@"')
    spawn, machine.backend, machine.profiles = srt.spawn, "srt", []

    def without_seatbelt(argv, *rest):
        assert argv[:2] == ["/usr/bin/sandbox-exec", "-p"] and "canary" not in str((argv, rest[2]))
        machine.profiles.append(Profile(argv[2]))
        return spawn(argv[3:], *rest)

    monkeypatch.setattr(srt, "Linux", srt.MacOS)
    monkeypatch.setattr(srt, "spawn", without_seatbelt)
    monkeypatch.setattr(Install, "find", lambda *_: found._replace(node=str(on_a_mac)))
    return machine


def test_the_profile_for_a_worker_that_edits_in_place(mac):
    repo = mac.top / 'home/my "códe" (1)'
    root, job = repo / "crew", repo / "crew/.fleet/run/jobs/work+a+1"
    mac.private_home, mac.private_tmp = job / "home", job / "tmp"
    expected = {
        repo / "code": "write",
        root / "workers/a/output/result.md": "write",
        job / "home/file": "write",
        job / "tmp/file": "write",
        **dict.fromkeys((repo / ".git/config", root / "fleet.json", root / "workers/b/output/result.md"), "read"),
        **dict.fromkeys((mac.home / ".local/bin/tool", mac.top / "data/set"), "read"),
        **dict.fromkeys((job / "job.json", job.with_name("work+b+1") / "home/login", root / ".fleet/journal"), "none"),
        **dict.fromkeys((mac.home / ".ssh/id", mac.home / "Library/Keychains/login", mac.top / "other/file"), "none"),
    }
    for path in expected:
        mac.file(path)
    mac.on_path("home/.local/bin")
    (root / "shared").symlink_to(mac.top / "data")
    expected |= {"/usr/bin/env": "read", os.path.realpath(sys.executable): "read", "/etc/shadow": "none"}
    expected |= dict.fromkeys(("/tmp/claude/x", "/private/tmp/claude/x", "/private/tmp/x", "/dev/ttys001"), "none")
    writable, readable = (repo, root / "workers/a/output"), (repo / ".git", root / "fleet.json", root / "workers")
    mounts = [*(Mount(str(path), str(path), path in writable) for path in (*writable, *readable))]
    mounts.append(Mount(str(mac.top / "data"), str(root / "shared")))

    short = mac.output("echo $TMPDIR", cwd=root, mounts=mounts, hidden=(str(root / ".fleet"),), env={"KEY": "canary"})

    (profile,) = mac.profiles
    operations = ("file-read-data", "file-write-data", "file-write-create", "file-write-unlink")
    allowed = {"none": [], "read": ["file-read-data"], "write": list(operations)}
    assert {path: [op for op in operations if profile.allows(op, str(path))] for path in expected} == {
        path: allowed[access] for path, access in expected.items()
    }
    for path in (*writable, *readable, root, root / "workers/a", root / ".fleet", job, job / "home"):
        assert not profile.allows("file-write-unlink", str(path)), path
    assert len(short) < 40 and profile.allows("file-read-data", short) and not os.path.lexists(short)
    assert profile.allows("file-read-data", str(mac.home)) and not profile.allows("file-read-data", str(job))
    assert profile.filters("network-outbound") == [["remote", "unix-socket", ["subpath", str(job / "tmp")]]]
    assert "trustd" not in str(profile.filters("mach-lookup"))


def test_it_may_ask_for_preferences_as_codex_does_but_not_change_them(mac):
    mac.output("true")
    profile = mac.profiles[0]
    for service in ("daemon", "agent"):
        assert ["global-name", f"com.apple.cfprefsd.{service}"] in profile.filters("mach-lookup")
    assert "user-preference-write" not in str(vars(profile)) and "user-preference-read" in str(vars(profile))


def test_it_may_connect_only_to_its_own_exit_and_its_ports(mac, serve):
    granted, other = serve(), serve()
    script = f"echo $HTTPS_PROXY; curl -fs --noproxy '' {granted.url} >&2 && ! curl -fs --noproxy '' {other.url}"
    port = mac.output(script, network=Network(ports=(granted.port,))).rpartition(":")[2]
    addresses = [each[2] for each in mac.profiles[0].filters("network-outbound") if each[1] == "ip"]
    assert addresses == [f"localhost:{port}", f"localhost:{granted.port}"]
    assert not mac.profiles[0].filters("network-inbound") and not mac.profiles[0].filters("network*")
    assert (len(granted.requests), other.requests) == (1, []) and "allow_ports" in mac.connections[-1].refusal


def test_a_path_that_a_profile_cannot_hold(mac):
    path = str(mac.file("two\nlines"))
    with pytest.raises(FleetError, match="control character"):
        mac.run("true", mounts=(Mount(path, path),))


def test_a_path_is_spelled_as_the_disk_spells_it(mac):
    there = mac.file("Code/Café/file")
    typed = str(mac.top / "code/cafe\u0301/file")
    assert as_on_disk(typed) == as_on_disk(str(there)) == str(there)
    assert str(there) in backend("srt").refusal([typed], gpu=False)
    assert backend("srt").refusal([str(there)], gpu=False) is None
