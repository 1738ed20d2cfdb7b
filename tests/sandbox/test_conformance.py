"""What every sandbox must do: bubblewrap, srt, and a container.

A start costs up to a second, so each job checks much.
"""

import os
import signal
import socket
import tempfile

import psutil
import pytest

from fleet.sandbox import backend
from fleet.sandbox.rights import Network
from tests.sandbox.conftest import SANDBOXES, mount
from tests.support.fleets import until

# gVisor starts slowly, so it gets only what its worktree task in tests/e2e does not show.
AND_GVISOR = pytest.mark.parametrize("confined", [*SANDBOXES, "gvisor"], indirect=True)
CURL = "curl -fsS"
# Every process in it holds stdout open, so the end of that pipe shows that all are gone.
STUBBORN = (
    "trap '' TERM INT HUP; (setsid sh -c 'echo up; exec sleep 600' &); (env -i sh -c 'echo up; exec sleep 600' &); "
)


def test_only_mounts_are_seen_and_only_writable_ones_change(confined):
    readable, writable = confined.file("read/a", "a"), confined.file("write/b", "b")
    single, secret, key = confined.file("single", "c"), confined.file("secret"), confined.file("home/.ssh/key")
    mounts = (mount(readable.parent), mount(writable.parent, writable=True), mount(single), mount("/no/such"))
    with tempfile.NamedTemporaryFile(dir="/var/tmp") as temporary:  # the folder itself may lead to the checkout
        confined.check(
            allowed=[f"cat {readable} {single}", f"echo new > {writable}", "touch ~/note $TMPDIR/job-note /dev/shm/x"],
            refused=[
                *(f"touch {path}" for path in (readable, single)),
                *(f"test -w {path}" for path in ("/etc/passwd", "/bin")),
                *("test -w /",) * backend(confined.backend).remaps,
                *(f"ls {path}" for path in (secret, key, "/run/lock", temporary.name, "/no/such")),
            ],
            mounts=mounts,
        )
    assert writable.read_text() == "new\n"
    assert (confined.private_home / "note").exists() and (confined.private_tmp / "job-note").exists()
    assert not (confined.home / "note").exists()


@AND_GVISOR
def test_a_job_is_not_root_and_cannot_undo_a_mount(confined):
    folder = confined.file("read/a").parent
    confined.check(
        allowed=[
            'test "$(id -u)" != 0',
            "grep -q '^CapEff:.0*$' /proc/self/status && grep -q '^CapPrm:.0*$' /proc/self/status",
            "command -v mount && command -v unshare",
            *["unshare -Urm true"] * (confined.backend == "bwrap"),  # not every sandbox lets a job get this far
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


def test_a_socket_answers_only_when_granted(confined, monkeypatch):
    folder = confined.file("sockets/x").parent
    monkeypatch.chdir(folder)  # a socket's path must be short
    connect = "import socket; socket.socket(socket.AF_UNIX).connect('agent')"
    knock = f'cd {folder} && {backend(confined.backend).python} -IS -c "{connect}"'
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind("agent")
        agent.listen()
        confined.launcher["SSH_AUTH_SOCK"] = str(folder / "agent")
        confined.check(allowed=[], refused=[knock, "printenv SSH_AUTH_SOCK"])
        if confined.backend != "srt":  # which lets a job open no unix socket at all
            confined.check(allowed=[knock], refused=[], mounts=(mount(folder),))


def test_the_launchers_variables_are_nowhere_inside(confined):
    confined.launcher["API_SECRET"] = "canary"
    search = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | grep -aq"
    confined.check(allowed=[f"{search} 'LAN[G]=C.UTF-8'"], refused=[f"{search} 'canar[y]'"])


@AND_GVISOR
def test_protected_paths_cannot_be_renamed_away(confined):
    plan, state = confined.file("repo/a/b/fleet.json", "plan"), confined.file("repo/c/.fleet/journal", "state")
    token, repo = confined.file("repo/d/token", "token"), confined.top / "repo"
    confined.file("repo/e/free")
    confined.check(
        allowed=[
            "mv e f && touch a/new a/b/new c/new",
            "grep plan a/b/fleet.json",
            'test -z "$(ls -A c/.fleet)$(cat d/token)"',
        ],
        refused=[
            *(f"mv {path} {path}2" for path in ("a", "a/b", "a/b/fleet.json", "c", "c/.fleet", "d")),
            *(f"echo x > {path}" for path in ("a/b/fleet.json", "d/token")),
            *["echo x > c/.fleet/new"] * (confined.backend != "srt"),  # which takes the write, and throws it away
            "ln a/b/fleet.json a/b/alias",
        ],
        cwd=repo,
        mounts=(mount(plan), mount(repo, writable=True)),
        hidden=(str(state.parent), str(token), str(repo / "absent")),
    )
    assert (plan.read_text(), state.read_text(), token.read_text()) == ("plan", "state", "token")
    assert not (repo / "absent").exists()


def test_without_a_network_there_is_no_proxy_and_no_way_out(confined, serve):
    server = serve()
    confined.check(["curl --version"], [f"{CURL} localhost:{server.port}", "env | grep -i _proxy"])
    assert not server.requests


def test_only_what_is_allowed_is_reached(confined, serve):
    model, database, other = serve(), serve(), serve()
    mirror, intranet = serve("127.0.0.2"), serve("127.0.0.2")
    confined.check(
        allowed=[
            f"{CURL} 127.0.0.1:{model.port} localhost:{database.port}",
            f"{CURL} --noproxy '' localhost:{model.port}",
            f"{CURL} 127.0.0.2:{mirror.port}",
            f"{CURL} --proxytunnel 127.0.0.2:{mirror.port}",
            'test "$https_proxy $HTTP_PROXY $NODE_USE_ENV_PROXY" = "$HTTPS_PROXY $http_proxy 1"',
        ],
        refused=[
            f"{CURL} localhost:{other.port}",
            f"{CURL} --noproxy '' localhost:{other.port}",
            f"{CURL} 127.0.0.2:{intranet.port}",
            f"{CURL} --proxytunnel 127.0.0.2:{intranet.port}",
            f"{CURL} --noproxy '*' 127.0.0.2:{mirror.port}",
        ],
        network=Network(
            public=True,
            hosts=(f"127.0.0.2:{mirror.port}",),
            ports=(database.port,),
            endpoints=(f"http://localhost:{model.port}/v1",),
        ),
    )
    assert not other.requests and not intranet.requests


def test_the_deepest_rule_wins_and_the_rest_is_closed(confined):
    work = confined.top / "a [b]*"
    for name in ("plan", "closed/file", "closed/own/file", "state/file", "state/shown/file", "secret", "deep/er/file"):
        confined.file(f"{work.name}/{name}", "text")
    diary, npmrc = confined.file("home/diary", "text"), confined.file("home/.npmrc", "text")
    writable, readable = (".", "closed/own"), ("plan", "closed", "state/shown", "deep/er")
    before = set(work.rglob("*"))
    confined.check(
        [
            *("echo >new", "mv new newer", "echo >closed/own/file", "grep text ~/.npmrc"),
            *(f"grep text {name}" for name in ("plan", "closed/file", "state/shown/file")),
        ],
        [
            *(f"echo >{name}" for name in ("plan", "closed/file", "closed/new", "state/shown/file", "~/.npmrc")),
            *(f"grep text {name}" for name in ("state/file", "secret", diary)),
            *(f"mv {name} {name}.gone" for name in ("plan", "closed", "state", "deep", "closed/own")),
            "ls /var/log",
        ],
        cwd=work,
        mounts=(
            *(mount(work / name, writable=name in writable) for name in writable + readable),
            mount(npmrc),
        ),
        hidden=(str(work / "state"), str(work / "secret")),
    )
    assert set(work.rglob("*")) - before == {work / "newer"}


def test_a_link_in_the_place_of_a_mount_is_refused(confined):
    work = confined.file("work/file").parent
    (work / "output").symlink_to(confined.home)
    ran = confined.run("true", mounts=(mount(work, writable=True), mount(work / "output", writable=True)))
    assert ran.code and "output is a symbolic link" in ran.err


@pytest.mark.parametrize("writable", [False, True])
def test_a_worktree_stands_at_the_repositorys_path_with_mounts_below_it(remapping, writable):
    tree, repo = remapping.file("tree/plans/old", "worker's").parent.parent, remapping.home / "repo"
    (tree / "link").symlink_to("plans/old")
    remapping.file("home/repo/plans/old", "user's")
    plan, output = (
        remapping.file("home/repo/plans/x/fleet.json", "{}"),
        remapping.file("home/repo/out/w/keep").parent,
    )
    before = sorted(tree.rglob("*"))
    edits = ["touch new && rm new", "touch plans/old"]
    remapping.check(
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


def test_input_output_and_the_exit_code_pass_and_odd_paths_and_values_arrive_intact(confined):
    odd = confined.file("--a b\n'\"$(x);é,readonly=false/f", "found")
    value = "--bind / /\n" + "é" * 50_000
    script = 'cat f -; printf %s "$V$0"; yes | head -1 >&2; exit 7'
    confined.stdin = confined.file("prompt", " asked ")
    ran = confined.run(["sh", "-c", script, "$(exit) *"], env={"V": value}, cwd=odd.parent, mounts=(mount(odd.parent),))
    assert ran == (7, f"found asked {value}$(exit) *", "y\n")


@AND_GVISOR
def test_no_argv_shows_a_jobs_variables_and_sigint_lets_it_have_its_last_word(confined):
    key = os.urandom(8).hex()
    script = "trap 'echo spent; exit 3' INT; printenv KEY; while :; do sleep 0.02; done"
    with confined.spawn(script, env={"KEY": key}, network=Network(public=True)) as caller:
        printed = caller.stdout.readline()
        shown = [each.info["cmdline"] for each in psutil.process_iter(["cmdline"])]
        caller.send_signal(signal.SIGINT)
        assert (printed, caller.stdout.read(), caller.wait()) == (f"{key}\n", "spent\n", 3)
    assert key not in str(shown)


@pytest.mark.parametrize("ending", ["it exits", "it is killed", "its caller is killed"])
def test_nothing_of_a_job_is_left(confined, ending):
    script = STUBBORN + "until test -e done; do sleep 0.02; done"
    with confined.spawn(script, network=Network(public=True)) as caller:
        assert caller.stdout.read(6) == "up\nup\n"
        if ending == "it exits":
            (confined.private_tmp / "done").touch()
        else:
            caller.send_signal(signal.SIGTERM if ending == "it is killed" else signal.SIGKILL)
        assert caller.stdout.read() == ""
        assert caller.wait() == {"it exits": 0, "it is killed": 137}.get(ending, -signal.SIGKILL)
    if confined.engine:
        until(lambda: not confined.engine.containers(), "the container to be removed")
