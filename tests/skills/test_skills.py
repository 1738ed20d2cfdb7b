import json
import os
import re
import shutil
import subprocess
import tomllib

import pytest

from fleet import skills
from tests.support.agents import AGENTS, require_offline
from tests.support.command_line import call
from tests.support.fleets import TOP
from tests.support.model_server import ModelServer
from tests.support.pages import plans_in_page

NAMES = ["autoresearch-fleet", "dag-fleet", "doc", "fleet-plan", "iterative-fleet", "worktree-fleet"]


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


def run(*argv, home, env=None):
    env = {"PATH": os.environ["PATH"], "HOME": str(home), **(env or {})}
    done = subprocess.run(argv, cwd=home, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def installed(folder):
    return sorted(path.parent.name for path in folder.glob("skills/*/SKILL.md"))


@pytest.mark.parametrize("name", NAMES)
def test_a_skill_is_valid_and_asks_before_it_launches(name, home):
    run("agentskills", "validate", TOP / "skills" / name, home=home)
    assert os.listdir(TOP / "skills" / name) == ["SKILL.md"]  # all that `install` copies
    text = (TOP / "skills" / name / "SKILL.md").read_text()
    if name != "doc":
        assert text.index("fleet validate") < text.index("Wait for a yes") < text.index("fleet launch")
    if name.endswith("-fleet"):
        assert [plan["type"] for plan in plans_in_page(text)] == [name.removesuffix("-fleet")]


def test_where_skills_go(home, tmp_path, monkeypatch):
    call("skills", "install", ".", "--agent", "pi", cwd=tmp_path)
    assert (installed(tmp_path / ".agents"), installed(tmp_path / ".claude"), os.listdir(home)) == (NAMES, [], [])
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "other"))
    call("skills", "install", cwd=tmp_path)
    assert installed(home / "other") == installed(home / ".agents") == NAMES
    assert "claude, codex, pi" in call("skills", "install", "--agent", "hal", cwd=tmp_path, code=2).err
    assert "not a folder" in call("skills", "install", "missing", cwd=tmp_path, code=2).err


def test_an_old_skill_is_updated_and_an_edited_one_is_never_lost(home, tmp_path):
    old = tmp_path / "old/doc/SKILL.md"
    old.parent.mkdir(parents=True)
    old.write_text("an earlier version")
    folder, install = home / ".claude/skills", ("skills", "install", "--agent", "claude")
    skills.install(old, folder, replace=False)
    assert "doc: updated" in call(*install, cwd=home).out
    assert call(*install, cwd=home).out.count("up to date") == len(NAMES)
    for n in (1, 2):
        (folder / "doc/SKILL.md").write_text(f"edit {n}")
        assert "doc: kept" in call(*install, cwd=home, code=1).out
        assert (folder / "doc/SKILL.md").read_text() == f"edit {n}"
        call(*install, "--force", cwd=home)
    assert (folder / "doc/SKILL.md").read_text() == (TOP / "skills/doc/SKILL.md").read_text()
    assert [(folder / f"doc/SKILL.md.yours-{n}").read_text() for n in (1, 2)] == ["edit 1", "edit 2"]


@pytest.mark.parametrize(
    "argv", [["claude", "-p"], ["codex", "exec", "--skip-git-repo-check"], ["pi", "-p"]], ids=lambda argv: argv[0]
)
def test_the_real_cli_offers_the_installed_skills_to_its_model(argv, home):
    agent = AGENTS[argv[0]]
    call("skills", "install", "--agent", agent.name, cwd=home)
    with ModelServer() as server:
        server.script(agent.say("Hello."))
        run(*argv, "--model", agent.model, "Hello?", home=home, env=agent.set_up(home, server))
        sent = "\n".join(request.text for request in server.requests())
    # Codex lists a skill by its name and file alone, as it does its own.
    offer = "- {0}: (file: r0/{0}/SKILL.md)" if agent.name == "codex" else "{1}"
    for name in NAMES:
        description = re.search("^description: (.*)", (TOP / "skills" / name / "SKILL.md").read_text(), re.MULTILINE)
        assert offer.format(name, description[1][:50]) in sent


def test_claude_accepts_and_installs_the_plugin(home, tmp_path):
    require_offline()
    clone = tmp_path / "clone"
    for name in (".claude-plugin", "skills"):
        shutil.copytree(TOP / name, clone / name)
    for name in ("plugin.json", "marketplace.json"):
        assert "warning" not in run("claude", "plugin", "validate", clone / ".claude-plugin" / name, home=home)
    run("claude", "plugin", "marketplace", "add", clone, home=home)
    run("claude", "plugin", "install", "fleet@fleet", home=home)
    assert "autoresearch-fleet" in run("claude", "plugin", "details", "fleet", home=home)


def test_the_plugin_has_the_projects_version():
    version = tomllib.loads((TOP / "pyproject.toml").read_text())["project"]["version"]
    assert json.loads((TOP / ".claude-plugin/plugin.json").read_text())["version"] == version
