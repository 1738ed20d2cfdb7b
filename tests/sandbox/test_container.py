"""What is particular to a container: the image, what is lent to it, and the engine."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from fleet.base.errors import FleetError
from fleet.sandbox.container import images, lending
from fleet.sandbox.container.check import check_image
from fleet.sandbox.hints import hint
from fleet.sandbox.rights import Network
from tests.sandbox.conftest import machine_for, mount
from tests.support.containers import IMAGE, WITH_TOOLS
from tests.support.fleets import until
from tests.support.users import as_user


@pytest.fixture
def boxed(request):
    """An ordinary user's machine with rootless podman, and an image that has only busybox."""
    machine = machine_for(request, "podman")
    machine.image["image"] = IMAGE
    return machine


@pytest.fixture
def gvisor(request):
    return machine_for(request, "gvisor")


def test_the_images_tools_replace_the_users(boxed):
    tool = boxed.program("home/.local/bin/users-tool", "true")
    boxed.program("home/.local/bin/claude", "true")
    boxed.on_path("home/.local/bin")
    boxed.launcher["JAVA_HOME"] = str(tool.parents[1])
    boxed.check(
        allowed=[
            'test "$(own-tool) $FROM_IMAGE $PATH $(id -un) $HOME" = ' + f'"own yes /bin:/tools fleet {boxed.home}"',
            "sh -lc own-tool",
            f"{lending.LENT_PYTHON} -I -S -c 'import ctypes, json, ssl, urllib.request'",
        ],
        refused=["users-tool", f"ls {tool}", "claude", "python3 -V", "ls /usr/bin/git", "env | grep JAVA_HOME"],
    )


def test_an_agent_cli_is_lent_only_if_the_image_lacks_it(boxed):
    script = boxed.file("npm/node_modules/pi/cli.js", "#!/usr/bin/env node\nrequire('./other')", 0o755)
    run = "require('child_process').execSync(`${process.execPath} -v && bash -c own-tool`)"
    script.with_name("other.js").write_text(f"console.log('lent', String({run}).split('\\n')[1])")
    boxed.program("npm/bin/codex", "echo lent")
    (boxed.top / "npm/bin/pi").symlink_to(script)
    boxed.on_path("npm/bin", os.path.dirname(shutil.which("node")))
    image = boxed.engine.add("localhost/with-codex", files={"bin/codex": "#!/bin/sh\necho own"})
    assert (boxed.output(["pi"], agent_cli="pi"), boxed.output(["codex"], image=image, agent_cli="codex")) == (
        "lent own",
        "own",
    )


def test_an_image_cannot_widen_a_jobs_rights(boxed):
    changes = ["USER 0", "VOLUME /data", 'ENTRYPOINT ["/bin/false"]', "WORKDIR /made", "ENV HOME=/data"]
    changes += ["LABEL io.containers.capabilities=SYS_ADMIN", "ENV HTTPS_PROXY=http://images.invalid"]
    files = {"data/kept": "", "etc/profile": "PATH=/reset", "etc/ld.so.preload": "/planted.so"}
    image = boxed.engine.add("localhost/greedy", *changes, files=files)
    boxed.check(
        allowed=["ls /data/kept", "test $(id -u) != 0", "touch ~/own", "sh -lc ls", "test ! -s /etc/ld.so.preload"],
        refused=["touch /data/new", "touch /new", "env | grep images.invalid", "grep '^CapEff.*[1-9]' /proc/$$/status"],
        image=image,
    )


def test_a_link_in_an_image_cannot_move_a_mount_from_under_its_covers(boxed):
    work, image = boxed.file("work/plan").parent, boxed.engine.add("localhost/linked", links={"top": "/bin"})
    ran = boxed.run(
        "true", image=image, mounts=(mount(work, "/top/work", True), mount(work / "plan", "/top/work/plan"))
    )
    assert ran.code and "a symbolic link on the way to /top/work" in ran.err
    assert boxed.run("cat /top/plan", image=image, mounts=(mount(work / "plan", "/top/plan"),)).code == 0


def test_the_users_settings_for_podman_cannot_widen_a_jobs_rights(boxed):
    secret, own = boxed.file("secret/key", "canary"), boxed.engine.settings.read_text()
    hook = {"version": "1.0.0", "hook": {"path": "/bin/false"}, "when": {"always": True}, "stages": ["prestart"]}
    hooks = boxed.file("hooks/fail.json", json.dumps(hook)).parent
    wide = f"""
        [containers]
        volumes = ["{secret.parent}:/volume", {{append = true}}]
        mounts = ["type=bind,source={secret.parent},destination=/mount"]
        devices = ["/dev/zero:/dev/granted"]
        env = ["ADDED=canary"]
        env_host = true
        pidns = "host"
        netns = "host"
        privileged = true
    """
    default_mounts = boxed.engine.folder / "home/.config/containers/mounts.conf"
    default_mounts.write_text(f"{secret.parent}:/default\n")
    boxed.engine.settings.write_text(wide + own.replace("[engine]", f'[engine]\nhooks_dir = ["{hooks}"]'))
    try:
        boxed.check(
            allowed=["test $PPID = 1", "grep -q '^CapEff:.0*$' /proc/$$/status"],
            refused=[
                *(f"ls {path}" for path in ("/volume/key", "/mount/key", "/default/key", "/dev/granted")),
                "cat /proc/*/environ | grep canary",
            ],
        )
    finally:
        boxed.engine.settings.write_text(own)
        default_mounts.unlink()


def test_a_file_system_below_a_read_only_grant_is_read_only_too(gvisor):
    inner = gvisor.file("data/inner/x").parent
    job = gvisor.caller(f"cat {inner}/y && ! touch {inner}/new", mounts=(mount(inner.parent),))
    script = f'mount -t tmpfs none {inner} && echo seen >{inner}/y && exec "$@"'
    argv = as_user("root", ["unshare", "--mount", "sh", "-c", script, "sh", *job])
    assert subprocess.check_output(argv, env=gvisor.launcher) == b"seen\n"


def test_a_container_ends_with_its_runner_though_the_job_has_stopped_process_1(gvisor):
    with gvisor.spawn("kill -STOP 1; echo up; sleep 20; echo survived; kill -CONT 1") as caller:
        assert caller.stdout.readline() == "up\n" and gvisor.engine.containers()
        caller.send_signal(signal.SIGKILL)
        assert caller.stdout.read() == ""
    until(lambda: not gvisor.engine.containers(), "the container to be removed")


HOG = f"{lending.LENT_PYTHON} -IS -c 'import time; x = bytes([1]) * (300 << 20); time.sleep(600)'"


@pytest.mark.parametrize(
    ("kind", "limit", "script"),
    [
        ("podman", {"memory_mb": 200}, HOG),
        ("podman", {"max_processes": 5}, "for n in 1 2 3 4 5 6; do sleep 600 & done; wait"),
        ("podman", {"cpu_seconds": 0.3}, "while :; do :; done"),
        ("gvisor", {"memory_mb": 250}, HOG),
        ("gvisor", {"cpu_seconds": 1}, "while :; do :; done"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else value[:6],
)
def test_the_limits_hold_in_a_container(request, kind, limit, script):
    ran = machine_for(request, kind).run(f"sleep 0.3; echo within; {script}", **limit)
    assert (ran.code, ran.out) == (137, "within\n") and f"`{next(iter(limit))}`" in ran.err


def test_a_container_has_the_filter_and_carries_many_large_streams_at_once(boxed, serve):
    port = serve().port
    code = f"""
import ctypes, os, urllib.request, concurrent.futures as futures
body = os.urandom(2_000_000)
def echo(_): return urllib.request.urlopen("http://localhost:{port}", body).read() == body
print(all(futures.ThreadPoolExecutor(8).map(echo, range(8))))
print(*(line.split()[1] for line in open("/proc/self/status") if line.startswith("Seccomp_filters")))
"""
    intact, filters = boxed.output([lending.LENT_PYTHON, "-c", code], network=Network(ports=(port,))).split()
    assert intact == "True" and int(filters) >= 2  # podman's, and fleet's


def test_an_image_that_cannot_work_is_refused_with_the_fix(gvisor):
    engine = gvisor.engine
    for image, said in {
        engine.add("localhost/no-shell", shell=False): "it has no /bin/sh",
        engine.add("localhost/foreign", arch="s390x"): "is for linux/s390x.*podman pull --platform linux/",
        "--help": "The image --help cannot be had",
    }.items():
        with pytest.raises(FleetError, match=said):
            check_image(gvisor.launcher, image, "runsc")


def test_a_run_keeps_the_image_that_it_began_with(boxed):
    first = boxed.engine("image", "inspect", "--format={{.Id}}", IMAGE).strip()
    assert boxed.output("own-tool", image=WITH_TOOLS, image_id=first) == "own"


def test_an_engine_that_cannot_work_is_refused_with_the_fix(machine, monkeypatch):
    def refusal(**variables):
        with pytest.raises(FleetError) as refused:
            check_image({"PATH": str(machine.top / "bin"), **variables}, "name", None)
        return str(refused.value)

    assert "neither is on PATH" in refusal() and "Debian 12" in refusal()
    machine.program("bin/docker", f"touch {machine.top}/called")
    assert "Unset DOCKER_HOST" in refusal(DOCKER_HOST="tcp://elsewhere.invalid")
    assert not (machine.top / "called").exists()
    facts = json.dumps([{"Id": "0", "Os": "linux", "Architecture": "any"}])
    machine.program("bin/podman", f"[ $1 = --version ] && echo podman version 4.3.1 || echo '{facts}'")
    monkeypatch.setitem(images._ARCHITECTURES, os.uname().machine, "any")
    assert "podman 4.3.1 is too old" in refusal()
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "works only on Linux" in refusal()


def test_no_engine_comes_from_a_folder_that_a_worker_can_write(machine):
    planted = machine.program("work/bin/podman", "echo planted >&2; exit 1")
    machine.backend, machine.launcher["PATH"] = "container", str(planted.parent)
    for mounts, said in (((), "planted"), ((mount(machine.top / "work", writable=True),), "neither is on PATH")):
        with pytest.raises(FleetError, match=said):
            machine.run("true", image="name", mounts=mounts)


def test_the_hint_for_a_missing_program_names_the_image(machine):
    advice = hint("sh: cargo: not found", machine.rights(image="rust"), [], machine.launcher, {})
    assert "Add cargo to that image" in advice
    assert hint("sh: cargo: not found", machine.rights(), [], machine.launcher, {}) is None
