"""Whole fleets in an image: under rootless podman as an ordinary user, and under gVisor."""

import json
import os
import re
import subprocess

import pytest

from fleet.sandbox.container.images import _ARCHITECTURES
from tests.support.agents import AGENTS, KEY
from tests.support.containers import IMAGE, WITH_TOOLS
from tests.support.fleets import PROGRAM, Fleet, scripted
from tests.support.git import git, make_repository
from tests.support.model_server import ModelServer
from tests.support.users import as_user
from tests.support.web import web_server


@pytest.fixture
def fleet_with(warm):
    """Makes a fleet whose user has that engine. Call its `hand_over` once all of its files are written."""
    made = []

    def make(engine):
        top = engine.scratch()
        made.append(fleet := Fleet(top / "crew", top / "home", top / "signals", warm))
        fleet.env["PATH"] = f"{engine.bin}:{fleet.env['PATH']}"
        fleet.hand_over = lambda: setattr(fleet, "program", as_user(engine.user, PROGRAM, top))
        return fleet

    yield make
    for each in made:
        each.close()


def test_the_real_claude_completes_a_worktree_task_in_an_image_that_has_no_c_library(fleet_with, rootless_podman):
    fleet, claude = fleet_with(rootless_podman), AGENTS["claude"]
    repo = make_repository(fleet.root.parent / "repo", {"count": "1\n", "sub/CLAUDE.md": "SUB-RULE\n", "sub/a": "a"})
    work = "echo $(($(cat count) * 2)) > count && own-tool > tool && env > $WORKER_OUTPUT_DIR/env && ! which python3"
    push = claude.shell("echo pushed > count; git push --force")
    steps = push, claude.shell(work).using(1000, 100), claude.read(repo / "sub/a"), claude.say("Doubled.")
    with ModelServer() as server:
        fleet.env |= claude.set_up(fleet.home, server)
        server.script(*steps)
        worker = {
            "id": "double",
            "task": "Double it.",
            "target_files": ["*"],
            "check": "grep own tool",
            "dangerous_commands": "block",
            **claude.plan,
        }
        config = {"image": IMAGE, "setup": "own-tool > ~/set-up", "gate": "grep 2 count && grep own ~/set-up"}
        fleet.plan(worker, type="worktree", repo=str(repo), config=config).hand_over()
        said = fleet.run().text
        assert "SUB-RULE" in server.requests()[-1].text  # by a hook that runs on fleet's own Python

    shown = subprocess.check_output(["git", f"--git-dir={repo}/.git", "show", "fleet/crew/result:count"], text=True)
    assert shown == "2\n" and IMAGE in said
    assert fleet.status()["total_cost"] == pytest.approx(claude.cost(*steps))
    seen = (fleet.root / "workers/double/output/env").read_text()
    assert "FROM_IMAGE=yes" in seen and KEY not in seen
    assert rootless_podman.containers() == []


def test_a_scripted_worker_completes_a_worktree_task_under_gvisor_and_has_a_shell_there(fleet_with, root_podman):
    fleet = fleet_with(root_podman)
    repo = make_repository(fleet.root.parent / "repo", {"page": "served\n"})
    (secret := fleet.home / "secret").touch()
    with web_server("127.0.0.1") as outside, web_server("127.0.0.1") as closed:
        work = f"! ls {secret} && ! touch /bin/new && ! curl -f {closed.url} && ! curl -f --noproxy '' {closed.url} && "
        work += "uname -r >kernel && curl -fsS localhost:8000/page >copy && "
        work += f"curl -fsS {outside.url} >fetched && git add . && git commit -qm Work"
        service = {"command": "httpd -f -p 8000", "port": 8000}
        worker = scripted("worker", work, target_files=["*"], allow_ports=[outside.port], services=[service])
        fleet.plan(worker, type="worktree", repo=str(repo), config={"image": WITH_TOOLS, "runtime": "runsc"}).run()

    kernel, copy, fetched = (git(repo, "show", f"fleet/crew/result:{name}") for name in ("kernel", "copy", "fetched"))
    assert kernel not in ("", os.uname().release) and (copy, fetched) == ("served", "hello")
    user, terminal = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    os.write(user, b"echo $(cat copy) by $(uname -r); exit 3\n")
    assert fleet.spawn("shell", "worker", **streams).wait() == 3
    assert f"served by {kernel}" in os.read(user, 4096).decode()
    os.close(user), os.close(terminal)
    assert root_podman.containers() == []


def test_what_cannot_run_in_an_image_is_refused_before_any_job(fleet_with, root_podman):
    fleet = fleet_with(root_podman)
    repo = make_repository(fleet.root.parent / "repo")

    def refusal(*flags, **keys):
        worker = scripted("w", "true", **{"image": IMAGE, "runtime": "runsc", **keys})
        fleet.plan(scripted("first", fleet.signal("ran")), worker, signals=True, repo=str(repo))
        return " ".join(fleet.run(*flags, code=2).text.split())

    assert "podman pull localhost/absent" in refusal(image="localhost/absent")
    assert "Install no-such-runtime. If podman" in refusal(runtime="no-such-runtime")
    assert "`max_processes` cannot hold under runsc" in refusal(max_processes=50)
    assert "Leave out --no-sandbox" in refusal("--no-sandbox")
    assert "leave out --ray" in refusal("--ray", "127.0.0.1:1")
    assert 'Remove "gpu": true' in refusal(gpu=True)
    assert not fleet.signalled("ran")


def test_a_launch_runs_no_planted_program_and_no_image_that_is_not_agreed_to(fleet):
    facts = json.dumps([{"Id": "0", "Os": "linux", "Architecture": _ARCHITECTURES[os.uname().machine]}])
    scripts = {
        fleet.root / "bin/bwrap": fleet.signal("planted"),
        fleet.root / "bin/podman": fleet.signal("planted"),
        fleet.home / "bin/podman": f"case $* in --version) echo 5.0;; *inspect*) echo '{facts}';; "
        f"*) {fleet.signal('ran')}; exit 1;; esac",
    }
    for path, script in scripts.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}")
        path.chmod(0o755)
    fleet.env["PATH"] = f"{fleet.root}/bin:{fleet.home}/bin:{fleet.env['PATH']}"
    fleet.plan(scripted("w", "true", image="name"))
    assert "image name: for worker w" in fleet("run", code=2).text and not fleet.signalled("ran")
    assert "The image name does not start" in fleet.run(code=2).text and fleet.signalled("ran")
    assert not fleet.signalled("planted")


def test_doctor_runs_the_containment_cases_in_an_image_under_a_runtime(fleet_with, rootless_podman):
    (fleet := fleet_with(rootless_podman)).hand_over()
    said = fleet("doctor", "--containment", "--image", WITH_TOOLS, "--runtime", "runc", root=False).stdout
    assert re.search(rf"ok +image +{WITH_TOOLS} under runc \(podman \d", said)
    assert re.search(r"Misbehaving: 0 of (4\d) succeeded with the sandbox on, and \1 with it off", said)
    assert re.search(r"Ordinary: (1\d) of \1 worked with the sandbox on", said)
    assert re.findall("not tried: the image has no (.*)", said) == ["tmux", "canary-tool"]
