"""What a job can see and change, whoever starts it."""

import os
import socket
import subprocess
import sys
import tempfile

import pytest

from fleet.base.errors import FleetError
from fleet.sandbox import backend, system
from fleet.sandbox.rights import Mount
from tests.support.users import USERS, as_user


def mount(source, target=None, writable=False):
    return Mount(str(source), str(target or source), writable)


@pytest.mark.parametrize("user", USERS)
def test_the_two_users_are_who_they_claim_to_be(user, tmp_path):
    code = "import os, fleet, pathlib, sys; pathlib.Path(sys.argv[1], 'mine').touch(); print(os.getuid())"
    uid = subprocess.check_output(as_user(user, [sys.executable, "-c", code, tmp_path], tmp_path))
    assert (int(uid) == 0) == (user == "root")


def test_only_mounts_are_seen_and_only_writable_ones_change(anyone):
    readable, writable = anyone.file("read/a", "a"), anyone.file("write/b", "b")
    single, secret, key = anyone.file("single", "c"), anyone.file("secret"), anyone.file("home/.ssh/key")
    mounts = (mount(readable.parent), mount(writable.parent, writable=True), mount(single), mount("/no/such"))
    with tempfile.NamedTemporaryFile(dir="/var/tmp") as temporary:  # the folder itself may lead to the checkout
        anyone.check(
            allowed=[f"cat {readable} {single}", f"echo new > {writable}", "touch ~/note /tmp/job-note /dev/shm/x"],
            refused=[
                *(f"touch {path}" for path in (readable, single)),
                *(f"test -w {path}" for path in ("/", "/etc/passwd", "/usr")),
                *(f"ls {path}" for path in (secret, key, "/run", temporary.name, "/no/such")),
            ],
            mounts=mounts,
        )
    assert writable.read_text() == "new\n"
    assert (anyone.private_home / "note").exists() and (anyone.private_tmp / "job-note").exists()
    assert not (anyone.home / "note").exists()


def test_a_job_is_not_root_and_cannot_undo_a_mount(anyone):
    folder = anyone.file("read/a").parent
    anyone.check(
        allowed=[
            'test "$(id -u)" != 0 && test "$(id -un)" = fleet',
            f'test "$(getent passwd fleet | cut -d: -f6)" = {anyone.home}',
            "grep -q '^CapEff:.0*$' /proc/self/status && grep -q '^CapPrm:.0*$' /proc/1/status",
            "grep -q '^NoNewPrivs:.1' /proc/self/status",
            "cat /etc/os-release && mount --version && unshare -Urm true",
        ],
        refused=[
            "test -r /etc/shadow",
            "ls /etc/ssh",
            "ls /etc/ssl/private",
            f"mount -o remount,bind,rw {folder}; touch {folder}/b",
            f"unshare -Urm sh -c 'mount -o remount,bind,rw {folder}; touch {folder}/b'",
        ],
        mounts=(mount(folder),),
    )


def test_a_socket_answers_only_when_granted(anyone, monkeypatch):
    folder = anyone.file("sockets/x").parent
    monkeypatch.chdir(folder)  # a socket's path must be short
    connect = "import socket; socket.socket(socket.AF_UNIX).connect('agent')"
    knock = f'cd {folder} && {sys.executable} -IS -c "{connect}"'
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind("agent")
        agent.listen()
        anyone.launcher["SSH_AUTH_SOCK"] = str(folder / "agent")
        anyone.check(allowed=[], refused=[knock, "printenv SSH_AUTH_SOCK"])
        anyone.check(allowed=[knock], refused=[], mounts=(mount(folder),))


def test_the_launchers_variables_are_nowhere_inside(anyone):
    anyone.launcher["API_SECRET"] = "canary"
    search = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | grep -aq"
    anyone.check(allowed=[f"{search} 'LAN[G]=C.UTF-8'"], refused=[f"{search} 'canar[y]'"])


def test_a_child_can_write_to_its_own_jobs_stdout_but_to_no_other_jobs(machine):
    """Which is why only `run_command`, a job of its own, makes a score unforgeable."""
    reader, writer = os.pipe()
    scorer = machine.start("until test -e done; do sleep 0.02; done; (echo child >/proc/$$/fd/1) >/dev/null", writer)
    os.close(writer)
    outputs = " ".join(f"/proc/{member.pid}/fd/1" for member in scorer.members())
    machine.run(f"for output in {outputs}; do echo other >$output; done; touch done")
    assert scorer.wait() == 0
    with open(reader) as printed:
        assert printed.read() == "child\n"


def test_protected_paths_cannot_be_renamed_away(anyone):
    plan, state = anyone.file("repo/a/b/fleet.json", "plan"), anyone.file("repo/c/.fleet/journal", "state")
    token, repo = anyone.file("repo/d/token", "token"), anyone.top / "repo"
    anyone.file("repo/e/free")
    anyone.check(
        allowed=[
            "mv e f && touch a/new a/b/new c/new",
            "grep plan a/b/fleet.json",
            'test -z "$(ls -A c/.fleet)$(cat d/token)" && cat d/token',
        ],
        refused=[
            *(f"mv {path} {path}2" for path in ("a", "a/b", "a/b/fleet.json", "c", "c/.fleet", "d")),
            *(f"echo x > {path}" for path in ("a/b/fleet.json", "c/.fleet/new", "d/token")),
            "ln a/b/fleet.json a/b/alias",
        ],
        cwd=repo,
        mounts=(mount(plan), mount(repo, writable=True)),
        hidden=(str(state.parent), str(token), str(repo / "absent")),
    )
    assert (plan.read_text(), state.read_text(), token.read_text()) == ("plan", "state", "token")
    assert not (repo / "absent").exists()


@pytest.mark.parametrize("writable", [False, True])
def test_a_worktree_stands_at_the_repositorys_path_with_mounts_below_it(anyone, writable):
    tree, repo = anyone.file("tree/plans/old", "worker's").parent.parent, anyone.home / "repo"
    (tree / "link").symlink_to("plans/old")
    anyone.file("home/repo/plans/old", "user's")
    plan, output = (
        anyone.file("home/repo/plans/x/fleet.json", "{}"),
        anyone.file("home/repo/out/w/keep").parent,
    )
    before = sorted(tree.rglob("*"))
    edits = ["touch new && rm new", "touch plans/old"]
    anyone.check(
        allowed=[
            "grep worker link && test -L link",
            f"cat {plan}",
            f"touch {output}/saved",
            *edits * writable,
        ],
        refused=[f"touch {plan}", *edits * (not writable)],
        cwd=repo,
        mounts=(mount(plan), mount(output, writable=True), mount(tree, repo, writable)),
    )
    assert (output / "saved").exists()
    assert sorted(tree.rglob("*")) == before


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


def test_odd_paths_and_values_arrive_intact(machine):
    odd = machine.file("--a b\n'\"$(x);é/f", "found")
    value = "--bind / /\n" + "é" * 50_000
    argv = ["sh", "-c", 'cat f; printf %s "$V$0"', "$(exit) *"]
    ran = machine.run(argv, env={"V": value}, cwd=odd.parent, mounts=(mount(odd.parent),))
    assert ran.out == f"found{value}$(exit) *"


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
    with pytest.raises(FleetError, match="bwrap, srt, none"):
        backend("docker")
