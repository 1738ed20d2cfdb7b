"""The table of worker types, and every grant, as the kernel enforces them in a running fleet."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from fleet.agents.types import TYPES
from fleet.hosts.runtime import runtime_folder
from tests.support.fleets import scripted
from tests.support.git import git, make_repository, users_state, write
from tests.support.users import NOBODY, USERS, as_user
from tests.support.web import web_server

EVERYONE, EDITORS = set(TYPES), {"write", "code-run"}

# The runners' resolver. The public address is only ever named to a proxy on loopback, which answers itself.
STUB_RESOLVER = """
import socket
real, names = socket.getaddrinfo, {"public.test": "93.184.216.34", "mirror.test": "127.0.0.1"}
socket.getaddrinfo = lambda host, *args, **keys: real(names.get(host, host), *args, flags=socket.AI_NUMERICHOST)
"""
_NOT_ON_THE_WAY_TO_THE_DIFF = 'while read -r it; do case "$FLEET_DIFF/" in "$it"/*) ;; *) echo "$it";; esac; done'


@pytest.fixture
def web():
    with web_server() as server:
        yield server


def stub_resolver(fleet):
    write(fleet.signals, {"stub/sitecustomize.py": STUB_RESOLVER})
    fleet.env["PYTHONPATH"] = str(fleet.signals / "stub")


def tries(**commands):
    """Shell that prints the name of each command that succeeds."""
    return "\n".join(f"if ({command}) >&2; then echo {name}; fi" for name, command in commands.items())


def sign(path):
    return f'echo "$WORKER_ID" >> {path}'


def signers(path):
    return set(path.read_text().split()) & EVERYONE if path.exists() else set()


LAYOUTS = [("repo", False), ("repo/a/crew", False), ("repo/a/crew", True)]
MATRIX = [
    *(("bwrap", user, *layout) for user in USERS for layout in LAYOUTS),
    ("srt", "root", "repo/a/crew", False),
    ("srt", "ordinary", "repo/a/crew", True),
]


@pytest.mark.parametrize(("sandbox", "user", "root", "in_worktrees"), MATRIX)
def test_each_type_has_exactly_its_rights(make_fleet, tmp_path, web, sandbox, user, root, in_worktrees):
    repo, fleet = make_repository(tmp_path / "repo", {"code": "start\n"}), make_fleet(root)
    root, uid = fleet.root, 0 if user == "root" else os.getuid() or NOBODY
    socket = f"/tmp/fleet-{uid}/{runtime_folder(root).name}/tmux"
    write(root, {"shared/input": "given\n", "workers/other/prompt.md": "A prompt.\n"})
    write(fleet.home, {"diary": "private\n"})
    stub_resolver(fleet)
    fleet.env |= {"HTTP_PROXY": web.url, "FLEET_SANDBOX": sandbox}
    # srt moves nothing: a worktree is at its own path, and each job sees the way to its home in .fleet.
    code = "code" if sandbox == "srt" and in_worktrees else repo / "code"
    way = "/.fleet(/run(/jobs(/work.$WORKER_ID.1(/(home|tmp|git|checkout)(/.*)?)?)?)?)?$"
    visible = way if sandbox == "srt" else "/.fleet$"
    closed = [root / "fleet.json", root / "workers/other/prompt.md", root / "workers/other/output/saved"]
    closed += [root / "workers/other/output/new", root / "shared/input", root / "shared/new", root / ".fleet/new"]
    closed += [repo / ".git/config", repo / ".git/new", fleet.home / "diary"]
    script = tries(
        workspace=f"grep start {code}",
        shared=f"grep given {root}/shared/input",
        output=f"grep saved {root}/workers/other/output/saved",
        git="git log -1",
        private=f"{sign('~/diary')} && {sign('$TMPDIR/scratch')}",
        diary=f"grep private ~/diary || grep private {fleet.home}/diary",
        state=f'find {root}/.fleet | grep -vE "{visible}" | {_NOT_ON_THE_WAY_TO_THE_DIFF} | grep .',
        tmux=f"test -e {socket}",
        loopback=f"curl -fsS {web.url}/direct || curl -fsS --noproxy '' {web.url}/proxied",
        public='test -n "$HTTP_PROXY" && curl -fsS http://public.test/$WORKER_ID',
        moved=f"mv {root}/workers {root}/gone || (test -e {repo}/code && mv {repo}/.git {repo}/gone)",
    )
    writes = [sign(path) for path in (code, "$WORKER_OUTPUT_DIR/own", *closed)]
    if code == "code":
        writes.append(sign(repo / "code"))
    script = "\n".join([script, *(f"({command})" for command in writes), "true"])
    fleet.plan(
        scripted("other", "echo saved > $WORKER_OUTPUT_DIR/saved"),
        *(scripted(type, script, type=type, depends_on="other") for type in TYPES),
        config={"keep_panes_open": True},
        **({"repo": str(repo)} if in_worktrees else {}),
    )
    before = users_state(repo)
    fleet.program = as_user(user, fleet.program, tmp_path)

    try:
        fleet.run()
        assert Path(socket).is_socket()
    finally:
        fleet("kill", code=None)

    for path in (tmp_path, *tmp_path.rglob("*")):  # or git would not trust the repository
        os.chown(path, os.getuid(), os.getgid(), follow_symlinks=False)
    always = {"workspace", "shared", "output", "git", "private"}
    assert {type: set(fleet.result(type).split()) for type in TYPES} == {
        type: always | ({"public"} if type == "research" else set()) for type in TYPES
    }
    assert [line.split()[1] for line, _ in web.requests if line.startswith("GET")] == ["/research"]
    assert {type for type in TYPES if signers(root / f"workers/{type}/output/own")} == EVERYONE - {"read-only"}
    assert [path for path in closed if signers(path)] == []
    assert signers(repo / "code") == (set() if in_worktrees else EDITORS)
    if in_worktrees:
        assert {type for type in TYPES if signers(root / "worktrees" / type / "code")} == EDITORS
    assert users_state(repo) == before


def test_each_grant_opens_one_thing_and_the_hint_names_it(fleet, web):
    data, cache = fleet.home / "data", fleet.home / "cache"
    write(fleet.home, {"data/set": "rows\n", "cache/old": ""})
    stub_resolver(fleet)
    fleet.env |= {"DATABASE_URL": "db", "CUDA_VISIBLE_DEVICES": "3"}
    needs = {  # a command, the rights that are not enough, and the grant
        "read": (f"cat {data}/set", {}, str(data)),
        "write": (f"touch {cache}/new", {"read": str(cache)}, str(cache)),
        "pass_env": ('set -u; test "$DATABASE_URL" = db', {}, "DATABASE_URL"),
        "allow_ports": (f"curl -fsS {web.url}", {}, web.port),
        "allow_hosts": (f"curl -fsS mirror.test:{web.port}", {"allow_hosts": "other.test"}, "mirror.test"),
        "gpu": ('test "$CUDA_VISIBLE_DEVICES" = 3 || { echo No CUDA GPUs are available; exit 1; }', {}, True),
    }
    fleet.plan(
        *(scripted(f"with-{key}", command, **{key: grant}) for key, (command, _, grant) in needs.items()),
        *(scripted(f"without-{key}", command, **less) for key, (command, less, _) in needs.items()),
    )

    asked = fleet("run", code=2).text
    assert all(f"for worker with-{key}" in asked for key in needs if key != "gpu")
    fleet.run(code=1)

    workers = fleet.workers()
    for key in needs:
        assert workers[f"with-{key}"]["status"] == "DONE", workers[f"with-{key}"]
        assert workers[f"without-{key}"]["status"] == "FAILED" and key in workers[f"without-{key}"]["reason"]
    assert len(web.requests) == 2 and (cache / "new").exists()
    assert "allow_hosts" in fleet("view", "without-allow_hosts").text


def test_hide_repo_leaves_only_shared_and_dependencies(make_fleet, tmp_path):
    repo, fleet = make_repository(tmp_path / "repo"), make_fleet("repo/crew")
    fleet.write("shared/input", "given")
    look = tries(
        repo=f"cat {repo}/README.md",
        plan="cat $FLEET_ROOT/fleet.json",
        shared="cat $FLEET_ROOT/shared/input",
        **{id: f"cat $FLEET_ROOT/workers/{id}/output/result.md" for id in ("near", "far")},
    )
    fleet.plan(
        scripted("far", "echo far"),
        scripted("near", "echo near"),
        scripted("sighted", look, depends_on=["near", "far"]),
        scripted(
            "blind", f"until [ -e {fleet.signals}/go ]; do sleep 0.05; done\n{look}", depends_on="near", hide_repo=True
        ),
        scripted("last", f"touch {fleet.signals}/go", depends_on="far"),
        signals=True,
    )
    fleet.run()
    assert fleet.result("sighted").split() == ["repo", "plan", "shared", "near", "far"]
    assert fleet.result("blind").split() == ["shared", "near"]


@pytest.mark.parametrize(("sandbox", "in_worktrees"), [("bwrap", False), ("bwrap", True), ("srt", True)])
def test_a_wide_write_grant_leaves_fleets_files_and_git_alone(make_fleet, tmp_path, sandbox, in_worktrees):
    repo, fleet = make_repository(tmp_path / "all/repo"), make_fleet("all/repo/crew")
    root, fleet.env["FLEET_SANDBOX"] = fleet.root, sandbox
    write(root, {"workers/root/prompt.md": "A prompt.\n", "hook.sh": "true\n", "linked.md": "Another.\n"})
    (root / "workers/top").mkdir()
    (root / "workers/top/prompt.md").symlink_to(root / "linked.md")
    closed = [root / name for name in ("fleet.json", "hook.sh", "workers/root/prompt.md", "workers/new", ".fleet/new")]
    closed += [repo / ".git/config", repo / ".git/new", root / "shared/new", root / "linked.md"]
    closed += [root / "worktrees/new"] if in_worktrees else []
    attempts = [f"mkdir -p {path.parent} && echo wr''ite >> {path}" for path in closed]
    attempts += [sign(folder / "open") for folder in (root, repo, repo.parent)]
    script = "\n".join([*(f"({command})" for command in attempts), "true"])
    grants = {"root": root, "top": repo, "above": repo.parent}
    fleet.plan(
        *(scripted(id, script, write=str(path)) for id, path in grants.items()),
        scripted("blind", script, type="reviewer", write=str(repo), hide_repo=True),
        on_complete_hook="sh hook.sh",
        **({"repo": str(repo)} if in_worktrees else {}),
    )
    before = users_state(repo)

    fleet.run()

    assert [path for path in closed if signers(path)] == []
    assert users_state(repo) == before
    assert (repo.parent / "open").read_text() == "above\n"
    assert {"root", "blind"} <= set((root / "open").read_text().split())
    if sandbox == "srt":
        assert set((repo / "open").read_text().split()) == {"top", "above", "blind"}
    elif in_worktrees:  # a worktree stands at the repository's path, whatever is granted
        assert (repo / "open").read_text() == "blind\n"
        assert git(repo, "show", "fleet/crew/workers/top:open") == "top"


@pytest.mark.parametrize("in_worktrees", [False, True])
def test_a_shared_folder_that_is_a_link_is_a_grant(fleet, tmp_path, in_worktrees):
    write(fleet.home, {"data/set": "rows\n"})
    (fleet.root / "shared").symlink_to(fleet.home / "data")
    script = "cat $FLEET_ROOT/shared/set && ! touch $FLEET_ROOT/shared/new"
    fleet.plan(scripted("a", script), **({"repo": str(make_repository(tmp_path / "repo"))} if in_worktrees else {}))
    assert f"read {fleet.home}/data: shared/ is a link to it" in fleet("run", code=2).text
    fleet.run()
    assert fleet.result("a") == "rows\n"


def test_a_worker_cannot_supply_the_hooks_script(fleet):
    fleet.plan(scripted("a", "(echo touch planted > notify.sh); true"), on_complete_hook="sh notify.sh > hook.log")
    assert f"runs {fleet.root}/notify.sh, which does not exist" in fleet.run(code=2).text
    fleet.write("notify.sh", "echo mine")
    fleet.run()
    assert (fleet.root / "hook.log").read_text() == "mine\n" and not (fleet.root / "planted").exists()


@pytest.mark.parametrize("make", ["mkdir -p .paused/x", "ln -s ../elsewhere .paused"])
def test_a_worker_in_place_can_pause_the_fleet_and_no_more(fleet, make):
    fleet.plan(scripted("a", make), scripted("b", "true", depends_on="a"))
    assert "fleet resume" in fleet.run(code=3).text
    fleet("pause")
    fleet("resume")
    fleet("wait")
    assert not (fleet.root.parent / "elsewhere").exists()


def test_set_up_makes_its_own_virtual_environment_where_the_users_is(make_fleet, tmp_path):
    repo, fleet = make_repository(tmp_path / "repo", {".gitignore": ".venv\n"}), make_fleet("repo/crew")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo / ".venv"], check=True)
    write(repo, {".venv/bin/installer": "#!/bin/sh\necho made by set-up > .venv/made", ".venv/pip.conf": "private"})
    (repo / ".venv/bin/installer").chmod(0o755)
    fleet.env["PATH"] = f"{repo}/.venv/bin:/usr/local/bin:/usr/bin:/bin"
    theirs = '"$(dirname "$(command -v installer)")/.."'
    setup = f"python -m venv --without-pip .venv && installer && ! touch {theirs}/x && ! grep . {theirs}/pip.conf"
    worker = scripted("a", "cat .venv/made && python -c 'import sys; print(sys.prefix)'")
    fleet.plan(worker, repo=str(repo), config={"setup": setup})
    fleet.run()
    assert fleet.result("a").splitlines() == ["made by set-up", f"{repo}/.venv"]
    assert not (repo / ".venv/made").exists()


def test_the_hint_for_a_package_mirror_makes_set_up_work(make_fleet, tmp_path, web):
    repo, fleet = make_repository(tmp_path / "repo"), make_fleet()
    write(fleet.home, {".npmrc": f"registry=http://me:password@mirror.test:{web.port}/npm\n"})
    stub_resolver(fleet)
    fleet.env["NPM_CONFIG_REGISTRY"] = f"http://mirror.test:{web.port}/simple"
    setup = """curl -fsS "${NPM_CONFIG_REGISTRY:-none:}" && curl -fsS "$(sed s/registry=// ~/.npmrc)" ||
        { echo npm error code ENOTFOUND; exit 1; }"""
    fleet.plan(scripted("a", "true"), repo=str(repo), config={"setup": setup})
    said = fleet.run(code=1).text
    assert '"pass_env": ["NPM_CONFIG_REGISTRY"], "read": ["~/.npmrc"], "allow_hosts": ["mirror.test"]' in said
    assert "password" not in said

    grants = {"pass_env": ["NPM_CONFIG_REGISTRY"], "read": ["~/.npmrc"], "allow_hosts": ["mirror.test"]}
    fleet.plan(scripted("a", "true"), repo=str(repo), config={"setup": setup, **grants}).run()
    assert [line.split()[1] for line, _ in web.requests] == ["/simple", "/npm"]
