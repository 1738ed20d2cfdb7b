"""The real agent CLIs, laid out as their installers lay them out, with a login beside each."""

import os
import shutil
from pathlib import Path

import pytest

from tests.sandbox.test_toolchains import link
from tests.support.agents import require_offline


@pytest.fixture
def packages(machine):
    """The folder of npm packages that holds the CLIs."""
    require_offline()
    machine.launcher["PATH"] += f":{os.path.dirname(shutil.which('node'))}"
    return Path(shutil.which("codex")).parent.parent


def install(source, target):
    shutil.copytree(source, target, symlinks=True, copy_function=_link_or_copy)


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:  # another file system
        shutil.copy2(source, target)


def test_codex_from_pnpm_runs_and_pnpm_has_a_store_to_write(machine, packages):
    pnpm = machine.home / ".local/share/pnpm"
    stored = pnpm / "store/v11/links/@openai/codex/1/hash/node_modules/@openai"
    install(packages / "@openai", stored)
    link(machine, pnpm / "global/v11/id/node_modules/@openai/codex", stored / "codex")
    machine.program(
        pnpm / "bin/codex", 'exec node "${0%/*}/../global/v11/id/node_modules/@openai/codex/bin/codex.js" "$@"'
    )
    private = [machine.file(pnpm / "store/v11/files/00/private"), machine.file("home/.codex/auth.json")]
    machine.on_path(pnpm / "bin")
    machine.launcher["PNPM_HOME"] = str(pnpm)
    machine.check(
        allowed=["codex --version", 'mkdir -p "$PNPM_HOME/store/v11/links/new"'],
        refused=[f"cat {path}" for path in private],
    )


def test_codex_from_its_own_installer_runs_with_its_rg(machine, packages):
    standalone = machine.home / ".codex/packages/standalone"
    install(next(packages.glob("@openai/codex-*/vendor/*")), standalone / "releases/1")
    link(machine, standalone / "current", standalone / "releases/1")
    link(machine, "home/.local/bin/codex", standalone / "current/bin/codex")
    login = machine.file("home/.codex/auth.json")
    machine.on_path("home/.local/bin")
    machine.check(
        allowed=["codex --version", f"{standalone}/current/codex-path/rg --version"], refused=[f"cat {login}"]
    )


@pytest.mark.parametrize("backend", ["bwrap", "srt"])
def test_pi_from_its_install_script_runs_on_the_node_that_came_with_it(machine, packages, backend):
    machine.backend, agent = backend, machine.home / ".pi/agent"
    machine.file(agent / "install/managed-install.json")
    machine.file(agent / "install/current-version", "1")
    link(machine, agent / "install/releases/1/node_modules", packages)
    machine.on_path("home/.local/bin", packages / ".bin")  # the second shows the packages, which are slow to copy
    machine.program(
        agent / "bin/pi",
        f"release={agent}/install/releases/$(cat {agent}/install/current-version)\n"
        'exec ~/.local/share/pi-node/current/bin/node "$release/node_modules/.bin/pi" "$@"',
    )
    machine.program("home/.local/share/pi-node/22/bin/node", f'exec {shutil.which("node")} "$@"')
    link(machine, "home/.local/share/pi-node/current", "22")
    link(machine, "home/.local/bin/pi", agent / "bin/pi")
    private = [machine.file(agent / name, "secret") for name in ("auth.json", "sessions/one.jsonl")]
    machine.check(allowed=["pi --version"], refused=[f"cat {path}" for path in private])
