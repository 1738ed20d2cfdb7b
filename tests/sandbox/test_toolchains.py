"""Installations laid out as their managers lay them out, with shell scripts for programs."""

import os
import shutil
import sys

import pytest

import fleet
from fleet.sandbox import system
from fleet.sandbox.rights import Mount, Network
from fleet.sandbox.toolchains import Toolchains

LOGINS = (
    *(".npmrc", ".cargo/credentials.toml", ".claude/.credentials.json", ".codex/auth.json", ".ssh/id"),
    *(".local/share/keyrings/login", ".config/gh/hosts.yml", "lib/diary", "conda/.condarc"),
    *(".nvm/versions/node/v22/etc/npmrc", "brew/var/postgres/data", "project/.env", "project/lib/code"),
)


def link(machine, name, to):
    path = machine.top / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(to)


def install_everything(machine):
    """Returns the programs, each of which succeeds only if it can read the rest of its installation."""

    def program(name, *needs):
        files = [str(machine.file(f"home/{need}")) for need in needs]
        return machine.program(f"home/{name}", f"cat /dev/null {' '.join(files)}")

    machine.program("home/.pyenv/shims/py", 'exec "$PYENV_ROOT/versions/3/bin/py"')
    program(".pyenv/versions/3/bin/py")
    program(".nvm/versions/node/v22/bin/nodeish", ".nvm/versions/node/v22/lib/node_modules/npm/index.js")
    machine.program("home/.cargo/bin/rustup", 'cat "$RUSTUP_HOME/settings.toml"')
    machine.file("home/.rustup/settings.toml")
    program("conda/bin/condaish", "conda/conda-meta/history", "conda/envs/a/x")
    link(machine, "home/brew/bin/brewed", program("brew/Cellar/x/1/bin/brewed", "brew/opt/lib/x"))
    machine.program("home/.asdf/shims/asdfed", 'cat ~/.tool-versions "$ASDF_DATA_DIR/installs/x"')
    machine.file("home/.asdf/installs/x")
    machine.file("home/.tool-versions")
    machine.program("home/.local/share/mise/shims/mised", 'cat "$MISE_DATA_DIR/installs/x"')
    machine.file("home/.local/share/mise/installs/x")
    machine.program("home/.volta/bin/volted", 'cat "$VOLTA_HOME/tools/image/x"')
    machine.file("home/.volta/tools/image/x")
    program("web/node_modules/pkg/cli", "web/node_modules/dependency/index.js")
    link(machine, "home/web/node_modules/.bin/packaged", "../pkg/cli")
    link(machine, "home/.local/bin/agent", program(".local/share/agent/versions/2.1"))
    machine.program("home/.local/bin/uv", 'ls "$UV_PYTHON_INSTALL_DIR/cpython-3/bin/python"')
    base = program(".local/share/uv/python/cpython-3/bin/python", ".local/share/uv/python/cpython-3/lib/os.py")
    machine.file("home/.local/share/uv/tools/t/pyvenv.cfg")
    link(machine, "home/.local/share/uv/tools/t/bin/python", base)
    tool = machine.home / ".local/share/uv/tools/t/bin"
    link(machine, "home/.local/bin/tool", machine.program(f"{tool}/tool", f"exec {tool}/python"))
    program("bin/mine")
    program("loose")
    program("project/bin/script")
    machine.file("home/project/.git/HEAD")
    folders = (
        *(".pyenv/shims", ".nvm/versions/node/v22/bin", ".cargo/bin", "conda/bin", "brew/bin", ".asdf/shims"),
        *(
            ".local/share/mise/shims",
            ".volta/bin",
            "web/node_modules/.bin",
            ".local/bin",
            "bin",
            "project/bin",
        ),
    )
    machine.on_path("home", *(f"home/{folder}" for folder in folders))
    return [
        *("py", "nodeish", "rustup", "condaish", "brewed", "asdfed", "mised", "volted", "packaged"),
        *("agent", "uv", "tool", "mine", "loose", "script"),
    ]


def test_toolchains_work_and_logins_stay_out(anyone):
    programs = install_everything(anyone)
    for name in LOGINS:
        anyone.file(f"home/{name}", "secret")
    anyone.check(
        allowed=[*programs, "mkdir ~/.cargo/registry ~/.local/share/uv/python/cpython-4"],
        refused=[*(f"grep secret ~/{name}" for name in LOGINS), "touch ~/.cargo/bin/x", "touch ~/.pyenv/x"],
    )


def test_toolchains_work_under_an_unconfined_jobs_home(machine):
    machine.backend = "none"
    machine.check(allowed=install_everything(machine), refused=["ls ~/.pyenv"])


def test_certificate_bundles_come_with_their_variables(machine):
    machine.launcher |= {
        "NODE_EXTRA_CA_CERTS": str(machine.file("home/ca.pem")),
        "SSL_CERT_DIR": str(machine.home),
    }
    machine.file("home/diary")
    machine.check(allowed=['cat "$NODE_EXTRA_CA_CERTS"'], refused=["cat ~/diary"])


@pytest.mark.parametrize("writable", [False, True])
def test_the_users_environment_fills_in_only_where_the_worktree_has_none(machine, writable):
    machine.program("repo/.venv/bin/whose", "echo user")
    machine.file("repo/.venv/pyvenv.cfg")
    machine.on_path("repo/.venv/bin")
    tree = machine.file("tree/x").parent
    mounts = (Mount(str(tree), str(machine.top / "repo"), writable),)
    machine.check(["whose | grep user"], [f"touch {machine.top}/repo/.venv/x"], mounts=mounts)
    assert os.listdir(tree) == ["x"]
    machine.program("tree/.venv/bin/whose", "echo worker")
    assert machine.output("whose", mounts=mounts) == "worker"


def test_links_in_a_workspace_lead_to_a_python_and_nowhere_else(machine):
    python = machine.program("home/python/bin/python", "true")
    machine.file("home/python/lib/python3/os.py")
    private = machine.program("home/private/bin/deploy", "true")
    machine.file("repo/.venv/pyvenv.cfg")
    link(machine, "repo/.venv/bin/base", python)
    link(machine, "repo/.venv/bin/planted", private)
    link(machine, "repo/tools", private.parent)
    link(machine, "repo/target/built", private)
    link(machine, "home/bin/built", machine.top / "repo/target/built")
    machine.program("repo/.venv/bin/bwrap", "exit 99")
    machine.on_path("repo/.venv/bin", "repo/tools", "home/bin")
    repo = str(machine.top / "repo")
    machine.check(allowed=["base"], refused=["planted", "built", f"cat {private}"], mounts=(Mount(repo, repo, True),))


def test_a_jobs_program_may_be_a_link_from_a_system_folder(machine, monkeypatch):
    link(machine, "usr/bin/agent", machine.program("opt/agent/bin/agent", "echo started"))
    monkeypatch.setattr(system, "FOLDERS", (*system.FOLDERS, str(machine.top / "usr")))
    machine.on_path("usr/bin")
    assert "opt/agent" in str(Toolchains(machine.launcher, command="agent").paths)
    assert "opt/agent" not in str(Toolchains(machine.launcher, command="sh").paths)


def test_fleets_own_code_is_always_there_and_never_writable(machine):
    package = os.path.dirname(fleet.__file__)
    checkout = os.path.dirname(package)
    mounted_writable = "findmnt --options rw --target"
    machine.check([f"{sys.executable} -c 'import fleet.sandbox'"], [f"ls {checkout}/tests"])
    machine.check(
        allowed=[f"{mounted_writable} {checkout}"],
        refused=[f"{mounted_writable} {package}", f"{mounted_writable} {sys.prefix}"],
        mounts=(Mount(checkout, checkout, True),),
    )


@pytest.mark.parametrize("name", ["claude", "codex", "node", "git"])
def test_real_programs_start(machine, name):
    machine.launcher["PATH"] = os.environ["PATH"]
    assert shutil.which(name)
    assert any(map(str.isdigit, machine.output([name, "--version"])))


def test_chromium_renders_a_page(machine):
    page = machine.file("private/tmp/page.html", "<script>document.write(6 * 7)</script>")
    assert "42" in machine.output(f"chromium --headless --dump-dom file:///tmp/{page.name}")


def test_a_development_shells_headers_and_libraries_are_found(machine):
    for name in ("a/headers/a.h", "b/include/b.h", "b/lib/pkgconfig/b.pc", "c/lib/cmake/c.cmake", "project/.git/HEAD"):
        machine.file(f"home/{name}")
    private = [machine.file(f"home/{name}") for name in ("diary", "b/etc/token", "project/.env")]
    private += [machine.file(f"home/{name}") for name in ("project/include/p.h", "src/other/.git/config")]
    machine.file("home/.git/HEAD")
    machine.launcher |= {
        "CPATH": f"{machine.home}/a/headers:{machine.home}:{machine.home}/project",
        "LIBRARY_PATH": f"{machine.home}/project/include:{machine.home}/src",
        "PKG_CONFIG_PATH": f"{machine.home}/b/lib/pkgconfig",
        "CMAKE_PREFIX_PATH": f"{machine.home}/c",
    }
    machine.check(
        allowed=['cat "${CPATH%%:*}/a.h" "$PKG_CONFIG_PATH/b.pc" ~/b/include/b.h "$CMAKE_PREFIX_PATH"/lib/cmake/*'],
        refused=[*(f"cat {path}" for path in private), "touch ~/b/include/x"],
    )


def test_the_users_own_build_never_stands_in_for_a_worktrees(machine):
    built, tree = machine.file("repo/build/libold.a"), machine.file("tree/x").parent
    machine.launcher["LIBRARY_PATH"] = str(built.parent)
    mounts = (Mount(str(tree), str(machine.top / "repo"), True),)
    machine.check(['mkdir "$LIBRARY_PATH" && touch "$LIBRARY_PATH/libnew.a"'], [f"cat {built}"], mounts=mounts)


def test_without_the_sandbox_the_users_own_headers_do_not_stand_in_for_a_worktrees(machine):
    machine.file("repo/.git/HEAD")
    own, other = machine.file("repo/include/a.h").parent, machine.file("opt/include/b.h").parent
    machine.backend, machine.launcher = "none", machine.launcher | {"CPATH": f"{own}:{other}", "LIBRARY_PATH": str(own)}
    assert machine.run('echo "$CPATH ${LIBRARY_PATH-unset}"').out == f"{other} unset\n"


def test_a_profile_that_the_checkout_links_to_serves_a_worktree_if_the_job_sees_it(machine):
    machine.program("store/profile/bin/profiled", 'cat "$CPATH/a.h"')
    machine.file("store/profile/include/a.h")
    link(machine, "repo/.devenv/profile", machine.top / "store/profile")
    machine.on_path("repo/.devenv/profile/bin")
    machine.launcher["CPATH"] = f"{machine.top}/repo/.devenv/profile/include"
    mounts = (Mount(str(machine.file("tree/x").parent), str(machine.top / "repo"), True),)
    machine.check([], ["profiled", f"ls {machine.top}/store"], mounts=mounts)
    store = str(machine.top / "store")  # shown, as /nix/store always is
    machine.check(["profiled"], [], mounts=(*mounts, Mount(store, store)))


@pytest.mark.parametrize(
    ("backend", "network", "offline"),
    [
        ("bwrap", Network(), "1"),
        ("bwrap", Network(endpoints=("http://model.invalid",)), "1"),
        ("bwrap", Network(hosts=("index.invalid",)), ""),
        ("none", Network(), ""),
    ],
)
def test_uv_keeps_to_its_cache_where_no_index_can_be_reached(machine, backend, network, offline):
    machine.backend = backend
    assert machine.output("echo $UV_OFFLINE", network=network) == offline
