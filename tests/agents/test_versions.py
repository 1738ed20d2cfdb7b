"""Older releases of the CLIs: finding the version, the flags that follow it, and the warning below the oldest."""

import json
import os
from pathlib import Path

import pytest

from fleet.agents.provider import Request, Resume
from fleet.agents.versions import installed_version
from fleet.runner.readiness import Needs
from tests.support.agents import KEY

OLDER = Path(__file__).parents[2] / ".tools/npm-older/node_modules/.bin"


def install(top, name, path, script="exit 1"):
    """Put a program at `path`, and a link to it on a PATH. Return the environment."""
    (program := top / path).parent.mkdir(parents=True, exist_ok=True)
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    (top / "path").mkdir()
    (top / "path" / name).symlink_to(program)
    return {"PATH": f"{top / 'path'}:{os.defpath}"}


@pytest.mark.parametrize(
    ("agent", "version"), [("claude", (2, 1, 287)), ("codex", (0, 153, 0))], indirect=["agent"], ids=["claude", "codex"]
)
def test_an_older_release_counts_its_cost_and_resumes_its_conversation(agent, version, bench, server, tmp_path):
    bench.environ["PATH"] = f"{OLDER}:{bench.environ['PATH']}"
    assert installed_version(agent.name, bench.environ) == version, "scripts/test installs it"
    steps = agent.shell("echo REMEM''BERED"), agent.say("First.")
    server.script(*steps)
    first = bench.run(agent.name, model=agent.model).reader
    assert (first.cost, first.turns) == (pytest.approx(agent.cost(*steps)), 1)

    if agent.name == "claude":  # then only the conversation tells the version
        bench.environ["PATH"] = (
            install(tmp_path, "claude", "bin/shim", f'exec {OLDER}/claude "$@"')["PATH"] + f":{bench.environ['PATH']}"
        )
        assert installed_version("claude", bench.environ) is None
    server.script(answer := agent.say("Second."))
    resumed = bench.run(agent.name, model=agent.model, resume=Resume(first.session, first.cost))
    assert (resumed.conclusion.cause, resumed.reader.session) == ("ok", first.session)
    assert "REMEMBERED" in server.requests()[-1].text and resumed.reader.cost == pytest.approx(agent.cost(answer))


@pytest.mark.parametrize("agent", ["claude"], indirect=True)
def test_todays_claude_may_resume_under_a_renewed_login(agent, bench):
    launch, _ = bench.start("claude", resume=Resume("s", 0))
    assert (launch.argv[0], launch.argv[-1]) == ("claude", "--allow-account-switch")


@pytest.mark.parametrize(
    ("name", "path", "version"),
    [
        ("claude", ".local/share/claude/versions/2.1.300", (2, 1, 300)),
        ("claude", "Caskroom/claude-code@latest/2.1.9/claude", (2, 1, 9)),
        ("codex", ".codex/packages/standalone/releases/0.160.1-x86_64/codex", (0, 160, 1)),
        ("claude", ".nvm/versions/node/22.19.0/bin/shim", None),
    ],
)
def test_the_version_is_read_from_an_installers_folder(tmp_path, name, path, version):
    assert installed_version(name, install(tmp_path, name, path)) == version


@pytest.mark.parametrize(("version", "warns"), [("0.152.1", True), ("0.153.0", False)])
def test_the_launch_warns_below_the_oldest_that_works(tmp_path, version, warns):
    environ = install(tmp_path, "codex", "codex/bin/codex.js") | {"HOME": str(tmp_path), "OPENAI_API_KEY": KEY}
    (tmp_path / "codex/package.json").write_text(json.dumps({"name": "@openai/codex", "version": version}))
    said = "".join(Needs("a", Request("codex"), {}, ()).check(environ))
    assert ("codex 0.152.1 is too old: fleet needs 0.153.0" in said and "npm install" in said) if warns else not said
