"""What a job can see and change under bubblewrap, beyond what test_conformance.py asks of every sandbox."""

import os
import subprocess
import sys

import pytest

from fleet.base.errors import FleetError
from fleet.sandbox import backend, system
from tests.sandbox.conftest import mount
from tests.support.users import USERS, as_user


@pytest.mark.parametrize("user", USERS)
def test_the_two_users_are_who_they_claim_to_be(user, tmp_path):
    code = "import os, fleet, pathlib, sys; pathlib.Path(sys.argv[1], 'mine').touch(); print(os.getuid())"
    uid = subprocess.check_output(as_user(user, [sys.executable, "-c", code, tmp_path], tmp_path))
    assert (int(uid) == 0) == (user == "root")


def test_a_job_is_a_user_with_a_name_and_a_home_who_can_gain_no_privilege(anyone):
    anyone.check(
        allowed=[
            f'test "$(id -un)" = fleet && test "$(getent passwd fleet | cut -d: -f6)" = {anyone.home}',
            "grep -q '^CapPrm:.0*$' /proc/1/status && grep -q '^NoNewPrivs:.1' /proc/self/status",
            "cat /etc/os-release",
        ],
        refused=["ls /run"],
    )


def test_a_child_can_write_to_its_own_jobs_stdout_but_to_no_other_jobs(machine):
    """Which is why only `run_command`, a job of its own, makes a score unforgeable."""
    reader, writer = os.pipe()
    scorer = machine.start("until test -e done; do sleep 0.02; done; (echo child >/proc/$$/fd/1) >/dev/null", writer)
    os.close(writer)
    outputs = " ".join(f"/proc/{pid}/fd/1" for pid in scorer.members())
    machine.run(f"for output in {outputs}; do echo other >$output; done; touch done")
    assert scorer.wait() == 0
    with open(reader) as printed:
        assert printed.read() == "child\n"


@pytest.mark.parametrize("writable", [False, True])
@pytest.mark.parametrize("planted", ["a", "a/b"])
def test_a_planted_link_is_refused_and_not_followed(machine, writable, planted):
    tree, victim = machine.file("tree/x").parent, machine.file("victim/x").parent
    mounts = (mount(tree, "/repo", writable), mount(machine.file("shared/x").parent, "/repo/a/b"))
    machine.output("cat /repo/a/b/x", mounts=mounts)
    (tree / planted).parent.mkdir(exist_ok=True)
    (tree / planted).symlink_to(victim)
    with pytest.raises(FleetError, match=f"{tree / planted} is a symbolic link"):
        machine.run("true", mounts=mounts)
    assert os.listdir(victim) == ["x"]


def test_a_source_behind_a_link_is_refused_only_in_a_mounted_tree(machine):
    tree, victim = machine.file("tree/x").parent, machine.file("victim/key", "key").parent
    (tree / "data").symlink_to(victim)
    assert machine.output("cat /data/key", mounts=(mount(tree / "data", "/data"),)) == "key"
    with pytest.raises(FleetError, match="symbolic link"):
        machine.run("true", mounts=(mount(tree, writable=True), mount(tree / "data", "/data")))


def test_a_file_where_a_folder_belongs_is_refused(machine):
    tree, shared = machine.file("tree/shared").parent, machine.file("shared/x").parent
    with pytest.raises(FleetError, match="is a file where a folder belongs"):
        machine.run("true", mounts=(mount(tree, "/repo"), mount(shared, "/repo/shared")))


def test_hidden_paths_stay_hidden_behind_a_granted_link_and_may_hold_mounts(machine):
    state, shown = machine.file("real/.fleet/journal").parent, machine.file("real/.fleet/job/x").parent
    machine.file("real/notes")
    alias = machine.top / "alias"
    alias.symlink_to("real")
    machine.check(
        allowed=[f"cat {alias}/notes {shown}/x"],
        refused=[f"cat {alias}/.fleet/journal", f"cat {state}/journal"],
        mounts=(mount(alias), mount(state.parent), mount(shown)),
        hidden=(str(state),),
    )


def test_of_equal_targets_the_later_wins(machine):
    first, second = machine.file("first", "1"), machine.file("second", "2")
    assert machine.output("cat /x", mounts=(mount(first, "/x"), mount(second, "/x/"))) == "2"


def test_a_grant_may_cover_the_systems_own_folders(machine):
    machine.check(["cat /etc/profile", "ls /bin/sh"], ["test -w /etc"], mounts=(mount("/etc"), mount("/bin/sh")))


@pytest.mark.parametrize("job", [{"env": {"A": "x\0--bind"}}, {"env": {"A=B": "x"}}, {"cwd": "/\0--bind"}])
def test_a_value_cannot_become_an_option(machine, job):
    with pytest.raises(FleetError, match="NUL"):
        machine.run("true", **job)


def test_hundreds_of_mounts_work_and_too_many_are_refused(machine):
    source = machine.file("one")
    mounts = tuple(mount(source, f"/many/{n}") for n in range(3100))
    assert machine.output("ls /many | wc -l", mounts=mounts[:300]) == "300"
    with pytest.raises(FleetError, match="more mounts than bubblewrap takes"):
        machine.run("true", mounts=mounts)


def test_gpu_devices_and_variables_need_the_grant(machine, monkeypatch):
    devices = [str(machine.file(f"dev/{name}")) for name in ("kfd", "nvidia0", "nvidiactl")]
    machine.file("dev/sda")
    assert system.gpu_devices(str(machine.top / "dev")) == devices
    monkeypatch.setattr(system, "gpu_devices", lambda: devices)
    machine.launcher["CUDA_VISIBLE_DEVICES"] = "1"
    uses = [f"echo > {devices[1]}", "printenv CUDA_VISIBLE_DEVICES", "ls /sys/class"]
    machine.check(allowed=[], refused=[f"ls {devices[1]}", *uses[1:]])
    machine.check(allowed=uses, refused=[], gpu=True)


def test_an_unknown_back_end_is_refused():
    assert backend("bwrap").remaps and not backend("none").remaps
    with pytest.raises(FleetError, match="bwrap, srt, container, none"):
        backend("docker")
