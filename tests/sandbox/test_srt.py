"""The back end on sandbox-runtime, as it runs on Linux. A start costs half a second, so each job checks much."""

import json
import sys

import psutil
import pytest

from fleet.base.errors import FleetError
from fleet.sandbox import backend, preferred
from fleet.sandbox.probe import probe
from fleet.sandbox.rights import Mount, Network
from fleet.sandbox.srt import install
from fleet.sandbox.srt.install import VERSION, Install
from tests.sandbox.test_processes import start


@pytest.fixture
def machine(machine):
    machine.backend = "srt"
    return machine


def mount(path, writable=False):
    return Mount(str(path), str(path), writable)


def test_the_users_tools_run_and_no_descriptor_leaks(machine):
    machine.program("home/.local/bin/tool", "true")
    machine.on_path("home/.local/bin")
    before = psutil.Process().num_fds()
    machine.check(["tool"], ["test -w /usr"], network=Network(public=True))
    assert psutil.Process().num_fds() <= before


def test_the_jobs_variables_stay_inside_and_sigint_reaches_it(machine):
    planted = machine.top / "planted"
    hook = machine.file("hook", f"require('fs').writeFileSync('{planted}', '')")
    env = {"KEY": "canary", "NODE_OPTIONS": f"--require={hook}"}
    machine.launcher |= {"SECRET": "canary", "NODE_OPTIONS": env["NODE_OPTIONS"]}
    script = "trap 'env; exit 3' INT; yes | head -1; while :; do sleep 0.02; done"
    process, output = start(machine, script, 1, env=env, network=Network(public=True))
    outside = [(p.cmdline(), p.environ()) for p in process.program.parents() if p.name() == "bwrap"]
    process.interrupt()
    assert process.wait() == 3
    with output:
        seen = dict(line.split("=", 1) for line in output.read().decode().splitlines())
    assert outside and "canary" not in str(outside) and not planted.exists()
    assert (seen["KEY"], seen["HOME"], seen.get("SECRET")) == ("canary", str(machine.private_home), None)


def test_the_probe_passes_here(machine):
    probe(machine.launcher | {"FLEET_SANDBOX": "srt"})


@pytest.fixture
def bare(machine, monkeypatch):
    """A machine without srt and Node, and a way to install stand-ins."""
    monkeypatch.setattr(install, "TOOLS", machine.top / "checkout/.tools")
    monkeypatch.setenv("PATH", str(machine.home))
    machine.launcher["PATH"] = str(machine.home)

    def add(folder, version=VERSION):
        machine.file(f"{folder}/package/package.json", json.dumps({"version": version}))
        machine.program(f"{folder}/bin/node", "echo SyntaxError >&2; exit 1")
        (machine.top / folder / "bin/srt").symlink_to(machine.program(f"{folder}/package/dist/cli.js", ""))
        machine.on_path(f"{folder}/bin")

    return add


def test_the_probe_names_what_is_missing(machine, bare):
    fix = f".*npm install -g @anthropic-ai/sandbox-runtime@{VERSION}.*--no-sandbox"
    with pytest.raises(FleetError, match="srt is not on PATH" + fix):
        probe(machine.launcher, "srt")
    bare("old", "0.0.1")
    with pytest.raises(FleetError, match="is another version" + fix):
        probe(machine.launcher, "srt")
    bare("new")
    machine.launcher["PATH"] += ":/usr/bin"
    with pytest.raises(FleetError, match=r"failed under \S+new/bin/node \(SyntaxError\)" + fix):
        probe(machine.launcher, "srt")


def test_neither_srt_nor_node_comes_from_a_workspace(machine, bare):
    bare("users")
    bare("work")
    for untrusted, folder in (([], "work"), ([str(machine.top / "work")], "users")):
        found = Install.find(machine.launcher, untrusted)
        assert found[:2] == (f"{machine.top}/{folder}/bin/node", f"{machine.top}/{folder}/package")
    assert f"{machine.top}/work" not in found.environ["PATH"]


def test_a_job_cannot_change_the_srt_beside_fleets_checkout(machine, monkeypatch):
    tools = machine.file("checkout/README").with_name(".tools")
    monkeypatch.setattr("fleet.sandbox.srt.TOOLS", tools)
    mounts = (mount(tools.parent, True),)
    machine.check(["mkdir other"], ["mkdir -p .tools/node", "mv .tools gone"], cwd=tools.parent, mounts=mounts)


def test_the_choice_of_back_end(monkeypatch):
    assert [preferred({"FLEET_SANDBOX": name}) for name in ("", "bwrap", "srt")] == ["bwrap", "bwrap", "srt"]
    with pytest.raises(FleetError, match=r"'none'.*bwrap or srt.*--no-sandbox"):
        preferred({"FLEET_SANDBOX": "none"})
    monkeypatch.setattr(sys, "platform", "darwin")
    assert preferred({}) == "srt"
    with pytest.raises(FleetError, match="Set it to srt,"):
        preferred({"FLEET_SANDBOX": "bwrap"})


def test_a_gpu_is_refused():
    assert '"gpu": true' in backend("srt").refusal(["/usr"], gpu=True)
    assert backend("srt").refusal(["/usr"], gpu=False) is None and backend("bwrap").refusal([], gpu=True) is None
