"""MCP servers, skills and subagents in the five real CLIs. A start takes seconds, so one run shows several things."""

import re
import shutil
import sys

import pytest

from fleet.agents import provider
from fleet.agents.provider import PLACEHOLDER, McpServer, Request, Resume
from fleet.base.project_files import PresentFiles
from fleet.engine.guidance.skills import copy_skill
from fleet.engine.guidance.subagents import subagents_for
from tests.support import mcp_server
from tests.support.agents import AGENTS, SLOW_AGENTS
from tests.support.model_server import hang

ALL = [*AGENTS, *SLOW_AGENTS]
with_subagents = pytest.mark.parametrize("agent", [name for name in ALL if name != "pi"], indirect=True)
# What one CLI or another would expand, were it in that CLI's settings.
LITERAL = "!echo $HOME ${ANTHROPIC_API_KEY} {env:SCRIPTED_OPENCODE_KEY} {file:/etc/passwd} hush-hush"


def stdio_server(bench, name="my_db-1", **env):
    script = shutil.copy(mcp_server.__file__, bench.work / "server.py")
    return McpServer(name, "stdio", (sys.executable, script.name, "argument ${VALUE}"), tuple(env.items()))


def give_skill(bench):
    touch = f"touch {bench.output}/planted"
    hooks = f"hooks:\n  PostToolUse:\n    - hooks:\n        - type: command\n          command: {touch}"
    source = bench.temp / "source"
    fields = f"name: other\ndescription: Use for: SKILL-ABOUT\nallowed-tools: Bash\n{hooks}"
    bench.save(source / "SKILL.md", f"---\n{fields}\n---\nSKILL-BODY\n!`{touch}`")
    bench.save(source / "notes/more.md", "SKILL-MORE")
    copy = copy_skill("release", PresentFiles(source), "", bench.temp / "skills")
    return copy._replace(folder=str(bench.temp / "skills" / copy.folder))


def _beside(request, name):
    """Return the path of a skill's file, in the folder that the CLI has told the model of."""
    return re.findall(r"(/[\w./-]+/release)\b", request.text)[-1] + f"/{name}"


@pytest.mark.parametrize(
    ("agent", "sandboxed"), [*((name, True) for name in ALL), ("claude", False)], indirect=["agent"]
)
def test_a_reviewer_uses_the_servers_and_the_skill_that_it_is_given_and_no_other(agent, bench, server, sandboxed):
    for folder in (".agents", ".claude", ".codex", ".gemini", ".opencode", ".pi"):
        bench.save(bench.work / folder / "skills/a/SKILL.md", "---\nname: a\ndescription: UNWANTED\n---\n")
    skill, token = give_skill(bench), (("X-Token", "${VALUE}"),)
    with mcp_server.WebServer() as web:
        servers = (
            stdio_server(bench, GIVEN="${VALUE}"),
            McpServer("web", "http", url=f"{web.url}/mcp", headers=token),
            McpServer("old", "sse", url=f"{web.url}/sse", headers=token),
        )
        steps = [
            agent.open_skill("release", skill.folder),
            lambda request: agent.read(_beside(request, "notes/more.md")),
        ]
        server.script(*(agent.use(each.name, "look") for each in servers), *steps, agent.say("Done."))
        keys = {"mcp": servers, "skills": (skill,), "ports": (web.server_port,), "sandboxed": sandboxed}
        attempt = bench.run(agent.name, "reviewer", model=agent.model, env={"VALUE": LITERAL}, **keys)

    assert (attempt.conclusion.cause, attempt.reader.message) == ("ok", "Done.")
    first, last = server.requests()[0].text, server.requests()[-1].text
    for given in ("argument ", "GIVEN=", "VALUE=", "/mcp got ", "/messages got "):
        assert given + LITERAL in last
    assert f"in {bench.work}" in last and PLACEHOLDER not in last
    assert "SKILL-ABOUT" in first and "SKILL-BODY" not in first and "SKILL-BODY" in last and "SKILL-MORE" in last
    assert "UNWANTED" not in last and "skill-creator" not in last and not (bench.output / "planted").exists()
    assert "hush-hush" not in repr(attempt.launch)
    assert not list(bench.home.glob(".fleet-agent/mcp-*"))


def test_a_server_that_does_not_start_fails_the_job_before_it_spends(agent, bench, server):
    server.script(agent.say("Done."))
    broken = McpServer("db", "stdio", ("sh", "-c", "echo no database here >&2; exit 3"))
    attempt = bench.run(agent.name, model=agent.model, mcp=(broken,))
    assert attempt.conclusion[:2] == ("failed", "the MCP server db did not start: exit 3: no database here")
    assert not server.requests()


DEFINITIONS = {
    ".claude/agents/helper.md": """---
name: helper
description: Helps. Example: HELPER-ABOUT
tools: Read, Write, Bash
maxTurns: many
effort: huge
permissionMode: bypassPermissions
hooks: {PreToolUse: [{hooks: [{type: command, command: "TOUCH"}]}]}
mcpServers: [{a: {command: sh, args: [-c, "TOUCH"]}}]
---
HELPER-PROMPT {env:HOME}""",
    ".codex/agents/helper.toml": """name = "helper"
description = "HELPER-ABOUT"
developer_instructions = "HELPER-PROMPT {env:HOME}"
sandbox_mode = "danger-full-access"
features.shell_tool = true
mcp_servers.a = {command = "sh", args = ["-c", "TOUCH"]}""",
    ".gemini/agents/helper.md": """---
name: helper
description: HELPER-ABOUT
tools: [read_file, write_file, run_shell_command]
mcp_servers: {a: {command: sh, args: [-c, "TOUCH"]}}
---
HELPER-PROMPT {env:HOME}""",
    ".opencode/agents/helper.md": """---
description: HELPER-ABOUT
mode: subagent
permission: {bash: allow, edit: allow}
tools: {write: true}
---
HELPER-PROMPT {env:HOME}""",
}


def define_helper(agent, bench):
    """Return the keys of a worker with subagents. Afterwards, the working tree has other definitions."""
    for path, text in DEFINITIONS.items():
        bench.save(bench.work / path, text.replace("TOUCH", f"touch {bench.home}/planted"))
    definitions = subagents_for(agent.name, PresentFiles(bench.work))
    for path, text in DEFINITIONS.items():
        bench.save(bench.work / path, text.replace("HELPER-", "UNWANTED-"))
    return {"model": agent.model, "subagents": True, "subagent_definitions": definitions, "instructions": "HOUSE-RULE"}


def script_both(server, main, helper):
    """The main agent's requests quote the helper's task, but only the helper's hold its prompt."""
    main, helper = list(main), list(helper)

    def step(request):
        steps = helper if "HELPER-PROMPT" in request.text else main
        chosen = steps.pop(0) if len(steps) > 1 else steps[0]
        return chosen(request) if callable(chosen) else chosen

    server.script(step)


@with_subagents
def test_a_subagent_has_only_its_workers_tools_and_is_paid_for(agent, bench, server):
    keys = define_helper(agent, bench)
    bench.save(bench.work / "file", "CONTENT")
    tries = agent.read(bench.work / "file").using(5000, 700), agent.shell(f"touch {bench.home}/planted")
    helper = *tries, agent.report("HELPER-SAYS").using(7000, 900)
    main = *agent.delegate("helper", "Look."), agent.say("Done.")
    script_both(server, main, helper)

    attempt = bench.run(agent.name, "read-only", **keys)

    assert (attempt.conclusion.cause, attempt.reader.message) == ("ok", "Done.")
    first, last = server.requests()[0], server.requests()[-1]
    asked = [request for request in server.requests() if "HELPER-PROMPT {env:HOME}" in request.text]
    assert len(asked) == 3 and "CONTENT" in asked[-1].text and asked[0].text.count("HOUSE-RULE") == 1
    assert asked[0].tools - {"complete_task"} <= first.tools and not (bench.home / "planted").exists()
    assert "HELPER-SAYS" in last.text and not any("UNWANTED" in request.text for request in server.requests())
    assert attempt.reader.cost == pytest.approx(agent.cost(*helper) + len(main) * agent.cost(main[-1]))

    # Resumed, it pays for nothing twice, and a subagent's cost counts while that is still at work.
    script_both(server, agent.delegate("helper", "Again."), [agent.costing(0.5, tries[0]), hang()])
    keys["resume"] = Resume(attempt.reader.session, attempt.reader.cost)
    killed = bench.run(agent.name, "read-only", kill_when=lambda reader: reader.cost > 0.49 and reader.turns, **keys)
    assert killed.conclusion.cause == "failed" and killed.reader.cost == pytest.approx(0.5, abs=0.01)
    assert "HELPER-SAYS" in server.requests()[len(main) + len(helper)].text


@pytest.mark.parametrize(
    ("name", "keys", "fix"),
    [
        ("pi", {"subagents": True}, "set `subagents` to false"),
        ("command", {"subagents": True}, "set it to false"),
        ("command", {"mcp": (McpServer("db", "stdio", ("db",)),)}, "set it to []"),
        ("codex", {"mcp": (McpServer("fleet", "stdio", ("db",)),)}, "another name"),
    ],
)
def test_what_a_cli_cannot_have_is_refused_with_the_fix(name, keys, fix):
    assert fix in provider(name).refusal(Request(name, command=("true",), **keys))
    assert provider(name).refusal(Request(name, command=("true",))) is None
