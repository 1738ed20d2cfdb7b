"""Hints, from what real programs print when the sandbox stops them."""

import sys

import pytest

from fleet.sandbox.hints import hint
from fleet.sandbox.rights import Connection, Mount, Network


def hint_for(machine, script, root=None, **rights):
    env = {"FLEET_ROOT": root} if root else {}
    ran = machine.run(script, **rights)
    assert ran.code != 0
    return hint(ran.out + ran.err, machine.rights(**rights), machine.connections, machine.launcher, env)


def python(code):
    return [sys.executable, "-c", code]


def test_a_path_that_is_not_mounted(machine):
    data = machine.file("home/my data/train.csv")
    for script in (["cat", data], python(f"open('{data}')")):
        advice = hint_for(machine, script)
        assert str(data) in advice and "`read`" in advice
    assert hint_for(machine, ["cat", data.with_name("absent")]) is None
    assert hint_for(machine, ["cat", data], hidden=(str(data.parent),)) is None


def test_a_read_only_path(machine):
    repo, cache = str(machine.file("repo/x").parent), str(machine.file("cache/x").parent)
    mounts = (Mount(repo, repo), Mount(cache, cache))
    assert "`code-run`" in hint_for(machine, "/usr/bin/touch x", cwd=repo, mounts=mounts)
    advice = hint_for(machine, f"touch {cache}/y", cwd=repo, mounts=mounts)
    assert f"may not create {cache}/y" in advice and "`write`" in advice
    assert f"{cache}/x is read-only" in hint_for(machine, "echo > ../cache/x", cwd=repo, mounts=mounts)
    assert f"{cache}/x exists" in hint_for(machine, "cat ../cache/x", cwd=repo, mounts=mounts[:1])


def test_no_grant_is_advised_that_a_plan_would_refuse(machine):
    plan, git = machine.file("repo/fleet.json"), machine.file("repo/.git/HEAD").parent
    repo = str(plan.parent)
    job = {"cwd": repo, "mounts": (Mount(repo, repo, True), *(Mount(str(path), str(path)) for path in (plan, git)))}
    assert "set `repo`" in hint_for(machine, f"touch {git}/index.lock", repo, **job)
    assert f"{plan} is fleet's own" in hint_for(machine, "echo > fleet.json", repo, **job)


def test_a_job_with_no_network_at_all(machine):
    for script in ("curl -sS https://b.invalid", python("import socket; socket.getaddrinfo('b.invalid', 443)")):
        assert "`allow_hosts`" in hint_for(machine, script)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_refused_host(machine, scheme):
    advice = hint_for(machine, f"curl -fsS {scheme}://b.invalid", network=Network(hosts=("a.invalid",)))
    assert "b.invalid" in advice and "allow_hosts" in advice


def test_a_loopback_port_only_if_something_listens_there(machine, serve):
    server = serve()
    assert f"add {server.port} to `allow_ports`" in hint_for(machine, f"curl -sS localhost:{server.port}")
    assert hint_for(machine, "curl -sS localhost:19") is None


def test_a_variable_only_if_the_launcher_has_it(machine):
    scripts = (python("import os; os.environ['DATABASE_URL']"), "set -u; echo $DATABASE_URL")
    assert [hint_for(machine, script) for script in scripts] == [None, None]
    machine.launcher["DATABASE_URL"] = "canary"
    for script in scripts:
        advice = hint_for(machine, script)
        assert "DATABASE_URL" in advice and "`pass_env`" in advice and "canary" not in advice


def test_a_package_mirror_only_if_the_user_has_one_that_the_job_lacks(machine):
    def advice(text="ERROR: No matching distribution found for x", env=(), mounts=()):
        return hint(text, machine.rights(mounts=system_settings + mounts), [], machine.launcher, dict.fromkeys(env, ""))

    system_settings = (Mount("/etc/pip.conf", "/etc/pip.conf"),)  # whatever this machine has there
    assert advice() is None
    authority = machine.file("company.pem")
    lines = f"[global]\n# https://old.invalid\nindex-url = https://me:password@a.invalid/s\ncert = {authority}\n"
    settings = machine.file("home/.config/pip/pip.conf", lines)
    machine.launcher["PIP_EXTRA_INDEX_URL"] = "http://localhost:3141/simple"
    assert advice().endswith(
        f'"pass_env": ["PIP_EXTRA_INDEX_URL"], "read": ["~/.config/pip/pip.conf", "{authority}"], '
        '"allow_hosts": ["a.invalid"], "allow_ports": [3141]'
    )
    assert advice("pip: SyntaxError in setup.py") is None
    assert advice(env=["PIP_EXTRA_INDEX_URL"], mounts=(Mount(str(settings), str(settings)),)) is None


def test_a_gpu_only_if_it_was_not_granted(machine):
    text = "RuntimeError: No CUDA GPUs are available"
    assert '"gpu": true' in hint(text, machine.rights(), [], machine.launcher, {})
    assert hint(text, machine.rights(gpu=True), [], machine.launcher, {}) is None


def test_ordinary_failures_raise_no_alarm(machine):
    repo, tree = machine.file("repo/deleted.py").parent, machine.file("tree/x").parent
    rights = machine.rights(repo, mounts=(Mount(str(tree), str(repo), True),))
    telemetry = [Connection("stats.invalid", 443, "stats.invalid is refused: allow_hosts")]
    for text in (
        "",
        "FAILED tests/test_a.py::test_b - assert 1 == 2",
        f"FileNotFoundError: [Errno 2] No such file or directory: '{repo}/deleted.py'",
        "/bin/sh: 1: mke: not found",
        f"config not found in / or {machine.home} or /tmp",
        "KeyError: 'PATH' is missing; LANG and HOME are required",
        "GET /etc 404 Not Found \0 /\0",
    ):
        assert hint(text, rights, telemetry, machine.launcher, {}) is None, text


def test_seatbelts_one_error_for_reading_and_for_writing(machine):
    """These lines are written here: no Mac has printed them."""
    repo, cache, data = (machine.file(f"{name}/x") for name in ("repo", "cache", "home/data"))
    mounts = (Mount(str(repo.parent), str(repo.parent), True), Mount(str(cache.parent), str(cache.parent)))
    rights = machine.rights(cwd=repo.parent, mounts=mounts)
    reading, writing, neither = (
        hint(f"/bin/cp: {path}: Operation not permitted", rights, [], machine.launcher, {})
        for path in (data, cache, repo)
    )
    assert "`read`" in reading and "`write`" in writing and neither is None


def test_a_program_behind_a_link_in_the_checkout(machine):
    profile = str(machine.program("home/.cache/profile/bin/profiled", "true").parent.parent)
    repo = machine.file("repo/x").parent
    (repo / "profile").symlink_to(profile)
    machine.on_path("repo/profile/bin")
    worktree = Mount(str(machine.file("tree/x").parent), str(repo), True)
    assert f"Add {profile} to `read`" in hint_for(machine, "profiled", mounts=(worktree,))
    machine.check(["profiled"], [], mounts=(worktree, Mount(profile, profile)))
    assert hint_for(machine, "absent-everywhere", mounts=(worktree,)) is None


def test_search_paths_only_if_the_launcher_has_them(machine):
    compiler = "a.c:1:10: fatal error: z.h: No such file or directory"
    assert hint(compiler, machine.rights(), [], machine.launcher, {}) is None
    headers, modules = machine.file("home/z/z.h").parent, machine.file("home/modules/mine.py").parent
    machine.launcher |= {"CFLAGS": f"-O2 -I{headers} -I/usr/include -DKEY=canary", "PYTHONPATH": str(modules)}
    advice = hint(compiler, machine.rights(), [], machine.launcher, {})
    assert advice.endswith(f'add "pass_env": ["CFLAGS"], "read": ["{headers}"]')
    assert hint_for(machine, python("import mine")).endswith(f'"pass_env": ["PYTHONPATH"], "read": ["{modules}"]')


def test_a_downloaded_browser_is_named_whole(machine):
    browser = machine.file("home/.cache/ms-playwright/chromium-1194/chrome-linux/chrome")
    advice = hint(f"Executable doesn't exist at {browser}", machine.rights(), [], machine.launcher, {})
    assert advice.startswith(f"{browser.parent.parent} exists") and "`read`" in advice


def test_a_maven_mirror_is_advised_for_set_up_alone(machine):
    machine.file(
        "home/.m2/settings.xml",
        '<settings xmlns="http://schema.invalid/1"\n><!-- http://old.invalid -->\n<url>https://a.invalid</url>',
    )
    advice = hint("Could not transfer artifact a:b", machine.rights(installs=True), [], machine.launcher, {})
    assert advice.endswith('"command" and "read": ["~/.m2/settings.xml"], "allow_hosts": ["a.invalid"]')
