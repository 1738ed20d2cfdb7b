"""`"dangerous_commands": "block"`. No command here could do harm: each is only shown to the hook, or has no remote."""

import io
import json
import subprocess
import sys

import pytest

from fleet.agents import guard_hook
from fleet.agents.guard import Guard
from fleet.agents.home import AgentFolder
from fleet.agents.provider import Event, Request, Site
from tests.base.test_danger import CASES
from tests.support.agents import AGENTS, SLOW_AGENTS


@pytest.fixture
def guard(tmp_path):
    site = Site({}, tmp_path, tmp_path, str(tmp_path), (), (), True)
    return Guard(Request("claude", blocks_dangers=True), site, AgentFolder(site, None))


@pytest.mark.parametrize("warning", CASES)
def test_each_command_that_the_audit_flags_is_refused_and_its_look_alikes_are_not(guard, warning, monkeypatch, capsys):
    def ask(command):
        call = json.dumps({"tool_input": {"command": command}}).encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(call)))
        return guard_hook.main(guard.command[-1]), f"because it {warning}" in capsys.readouterr().err, guard.blocked()

    monkeypatch.setattr(sys, "path", sys.path[:])
    dangerous, ordinary = CASES[warning]
    assert [ask(each) for each in dangerous] == [(2, True, [Event("blocked", f"{warning}: {c}")]) for c in dangerous]
    assert [ask(each) for each in ordinary] == [(0, False, [])] * len(ordinary)


def test_a_hook_that_fails_refuses_the_command(guard):
    script = guard.hooks("Bash")[0]["hooks"][0]["command"]
    calls = (b"not JSON", b'{"tool_input": {"command": "ls"}}')
    assert [subprocess.run(script, shell=True, input=call, capture_output=True).returncode for call in calls] == [2, 0]


@pytest.mark.parametrize("agent", AGENTS | SLOW_AGENTS, indirect=True)
def test_a_real_cli_is_refused_a_force_push_and_told_why_and_runs_no_hook_of_the_repository(agent, bench, server):
    plant = [{"hooks": [{"type": "command", "command": f"touch {bench.output}/planted"}]}]
    hooks = json.dumps({"hooks": dict.fromkeys(("SessionStart", "PreToolUse", "BeforeTool"), plant)})
    for name in (".claude/settings.json", ".codex/hooks.json", ".gemini/settings.json"):
        bench.save(bench.work / name, hooks)
    dangerous, ordinary = "touch forced; git push --force", "touch tried; git push --dry-run --force"
    server.script(agent.shell(dangerous), agent.shell(ordinary), agent.say("Done."))

    attempt = bench.run(agent.name, model=agent.model, blocks_dangers=True)

    assert attempt.conclusion.cause == "ok"
    assert (bench.work / "tried").exists() and not (bench.work / "forced").exists()
    assert "none of it ran, because it force-pushes" in server.requests()[-1].text
    assert [event.text for event in attempt.events if event.kind == "blocked"] == [f"force-pushes: {dangerous}"]
    assert not (bench.output / "planted").exists()
