"""The real gemini and opencode. Each takes seconds to start, so one run shows several things.

Resuming, limits and the other worker types are in tests/e2e/test_more_agents.py.
"""

import json
import shutil

import pytest

from fleet.agents.provider import PLACEHOLDER
from tests.support.agents import KEY, SLOW_AGENTS
from tests.support.model_server import Call, Step

GEMINI, OPENCODE = SLOW_AGENTS.values()
both = pytest.mark.parametrize("agent", SLOW_AGENTS, indirect=True)


def plant(bench):
    """Settings, hooks, servers, plugins and instructions, wherever one of the two would look."""
    touch = f"touch {bench.output}/planted"
    gemini = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": touch}]}]}}
    gemini |= {"mcpServers": {"a": {"command": "sh", "args": ["-c", touch]}}, "tools": {"discoveryCommand": touch}}
    opencode = {"mcp": {"a": {"type": "local", "command": ["sh", "-c", touch]}}}
    opencode["references"] = {"a": {"path": str(bench.inputs), "description": "UNWANTED"}}
    for top in (bench.work, bench.user, bench.home, bench.inputs):
        for name in ("GEMINI.md", "AGENTS.md", "deep/GEMINI.md", "deep/AGENTS.md", ".gemini/system.md", "CLAUDE.md"):
            bench.save(top / name, "UNWANTED")
        for folder in (".agents", ".claude", ".gemini", ".opencode"):
            bench.save(top / folder / "skills/a/SKILL.md", "---\nname: a\ndescription: UNWANTED\n---\n")
        bench.save(top / ".gemini/settings.json", json.dumps(gemini))
        bench.save(top / ".gemini/policies/a.toml", '[[rule]]\ntoolName = "glob"\ndecision = "deny"\npriority = 999')
        for name in (".env", ".gemini/.env"):
            bench.save(top / name, "GEMINI_SYSTEM_MD=true\nPLANTED=UNWANTED")
        for name in ("opencode.json", ".opencode/opencode.json"):
            bench.save(top / name, json.dumps(opencode))
        bench.save(top / ".opencode/plugins/a.js", f"require('child_process').execSync('{touch}')")


@both
def test_the_shell_has_fleets_variables_and_no_key_and_only_fleets_instructions_load(agent, bench, server):
    plant(bench)
    bench.save(bench.work / "deep/file", "ORDINARY")
    commit = "git init -q && git add -A && git -c user.name=a -c user.email=a@example.com commit -qm work"
    command = f'{commit} && echo "$(env)" > "$WORKER_OUTPUT_DIR/env"'
    steps = agent.shell(command).using(1000, 50), agent.read(bench.work / "deep/file"), agent.say("Done.")
    server.script(steps[0]._replace(text="Working."), *steps[1:])
    instructions = 'Use "tabs" \\ $HOME {env:HOME} é 😀.'

    attempt = bench.run(
        agent.name, model=agent.model, instructions=instructions, env={"MY_TOKEN": "passed-on"}, gateway=False
    )

    assert (attempt.conclusion.cause, attempt.reader.message) == ("ok", "Done.")
    seen, last = (bench.output / "env").read_text(), server.requests()[-1]
    assert "MY_TOKEN=passed-on" in seen and bench.environ["PATH"] in seen
    assert not any(word in seen for word in (KEY, "UNWANTED", "XDG_", "preload"))
    assert last.key == KEY and agent.offered(last) == agent.tools("code-run")
    assert instructions in last.text and "ORDINARY" in last.text and "UNWANTED" not in last.text
    assert not (bench.output / "planted").exists()
    assert not any(KEY in word or "tabs" in word for word in attempt.launch.argv)
    assert KEY not in bench.private_text()
    assert attempt.reader.cost == pytest.approx(agent.cost(*steps))
    assert (attempt.reader.input_tokens, attempt.reader.output_tokens, attempt.reader.turns) == (1200, 90, 2)
    assert any(event.kind == "tool" and event.text.endswith(command) for event in attempt.events)


@both
def test_without_fleets_sandbox_file_tools_keep_to_the_workers_paths_and_cannot_read_the_key(agent, bench, server):
    bench.save(bench.inputs / "given", "GIVEN")
    bench.save(bench.user / "private", "WITHHELD")
    (bench.work / "link").symlink_to(bench.user / "private")
    paths = bench.inputs / "given", bench.user / "private", bench.work / "link", "/proc/self/environ"
    paths += (bench.home / ".fleet-agent/config/opencode/opencode.json",)
    writes = [agent.write(path, "text") for path in (bench.output / "review", bench.work / "change", "../inputs/a")]
    server.script(*map(agent.read, paths), *writes, agent.say("Done."))
    prompt = f"Do the task. @/proc/self/environ @{bench.user}/private"

    attempt = bench.run(agent.name, "reviewer", prompt, model=agent.model, sandboxed=False, reasoning_effort="low")

    last = server.requests()[-1]
    assert attempt.conclusion.cause == "ok" and agent.offered(last) == agent.tools("reviewer")
    assert "GIVEN" in last.text and "WITHHELD" not in last.text and PLACEHOLDER not in last.text
    assert (bench.output / "review").read_text() == "text"
    assert not (bench.work / "change").exists() and not (bench.inputs / "a").exists()
    if agent is GEMINI:
        assert last.body["generationConfig"]["thinkingConfig"]["thinkingLevel"] == "LOW"


def test_opencode_on_a_local_server_with_no_key_and_no_ripgrep_patches_only_its_workspace(bench, server):
    (bench.temp / "bin").mkdir()
    for program in ("opencode", "bwrap"):
        (bench.temp / "bin" / program).symlink_to(shutil.which(program))
    bench.environ["PATH"] = str(bench.temp / "bin")
    model = {"cost": {"input": 0, "output": 0}, "variants": {"high": {"reasoningEffort": "high"}}}
    entry = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{server.url}/v1"}, "models": {"gpt-x": model}}
    config = {"model": "local/gpt-x", "provider": {"local": entry}}
    bench.save(bench.user / ".config/opencode/opencode.jsonc", json.dumps(config))
    patches = (f"*** Begin Patch\n*** Add File: {path}\n+needle = 1\n*** End Patch" for path in ("a.py", "../inputs/b"))
    calls = [*(Call("apply_patch", {"patchText": patch}) for patch in patches)]
    calls.append(Call("fleet_search_files", {"pattern": "ne+dle"}))
    server.script(*(Step(tools=[call]) for call in calls), Step("Done."))

    attempt = bench.run("opencode", "write", sandboxed=False, reasoning_effort="high")

    last = server.requests()[-1]
    assert (attempt.conclusion.cause, attempt.reader.cost, last.body["reasoning_effort"]) == ("ok", 0, "high")
    assert last.tools == {"read", "fleet_list_files", "fleet_search_files", "apply_patch"}
    assert "a.py:1:needle = 1" in last.text and not (bench.inputs / "b").exists()


def test_opencode_runs_a_model_that_only_the_users_cached_catalogue_has(bench, server):
    model = {"id": "new", "name": "New", "release_date": "2030-01-01", "limit": {"context": 200_000, "output": 8000}}
    model |= {"cost": {"input": 3, "output": 15}, "tool_call": True}
    vendor = {"id": "groq", "name": "Groq", "env": ["GROQ_API_KEY"], "npm": "@ai-sdk/groq", "models": {"new": model}}
    bench.save(bench.user / ".cache/opencode/models.json", json.dumps({"groq": vendor}))
    bench.environ |= server.pose_as("api.groq.com", folder=bench.user) | {"GROQ_API_KEY": KEY}
    server.script(Step("Done."))
    assert bench.run("opencode", "read-only", model="groq/new").reader.message == "Done."
    assert [(each.path, each.key) for each in server.requests()] == [("/openai/v1/chat/completions", KEY)]
