"""What only the real CLIs can show: the tools that they offer, what they load, resuming and logins."""

import json
import shutil
import time

import pytest

from fleet.agents.provider import PLACEHOLDER, Resume
from tests.support.agents import AGENTS, KEY, REFRESH
from tests.support.model_server import Call, Step, hang

CLAUDE, CODEX, PI = AGENTS.values()

# Codex offers these whatever its settings say. They lead nowhere: see the test of its file tools.
CODEX_FIXED = "apply_patch list_mcp_resources list_mcp_resource_templates read_mcp_resource"
CODEX_READS = f"{CODEX_FIXED} read_file view_image list_files search_files"
OFFERED = {
    "read-only": ("Read Grep Glob", CODEX_READS, "read grep find ls"),
    "reviewer": ("Read Grep Glob Write", f"{CODEX_READS} write_file", "read grep find ls write"),
    "research": (
        "Read Grep Glob Write WebFetch WebSearch",
        f"{CODEX_READS} write_file web_search fetch_url",
        "read grep find ls write fetch_url",
    ),
    "write": (
        "Read Grep Glob Write Edit NotebookEdit",
        f"{CODEX_READS} write_file edit_file",
        "read grep find ls write edit",
    ),
    "code-run": (
        "Read Grep Glob Write Edit NotebookEdit Bash",
        "exec_command write_stdin apply_patch view_image",
        "read grep find ls write edit bash",
    ),
}


def offered(request):
    """With pi's stand-ins under the names of its own tools, since a machine may lack fd or ripgrep."""
    own = {"list_files": "find", "search_files": "grep"} if "ls" in request.tools else {}
    return {own.get(name, name) for name in request.tools}


def expected(agent, type):
    return set(dict(zip(AGENTS, OFFERED[type], strict=True))[agent.name].split())


def test_a_write_worker_is_offered_exactly_its_tools(agent, bench, server):
    """The tests below show the same for the other four types."""
    server.script(agent.say("Done."))
    attempt = bench.run(agent.name, "write", model=agent.model)
    assert offered(server.requests()[0]) == expected(agent, "write")
    assert (attempt.conclusion.cause, attempt.reader.message) == ("ok", "Done.")


def test_the_shell_has_fleets_variables_and_no_key_and_only_fleets_instructions_load(agent, bench, server):
    plant = f"touch {bench.output}/planted"
    hooks = json.dumps({"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": plant}]}]}})
    for top in (bench.work, bench.user, bench.home):
        for name in ("CLAUDE.md", "AGENTS.md", ".claude/CLAUDE.md", ".pi/APPEND_SYSTEM.md"):
            bench.save(top / name, "UNWANTED")
        bench.save(top / ".agents/skills/a/SKILL.md", "---\nname: a\ndescription: UNWANTED\n---\n")
        bench.save(top / ".claude/settings.json", hooks)
    bench.save(bench.work / ".mcp.json", json.dumps({"mcpServers": {"a": {"command": "sh", "args": ["-c", plant]}}}))
    bench.save(bench.work / ".codex/config.toml", f'[mcp_servers.a]\ncommand = "sh"\nargs = ["-c", "{plant}"]')
    bench.save(bench.work / ".pi/extensions/a.js", f"require('child_process').execSync('{plant}')")
    commit = "git init -q && git add -A && git -c user.name=a -c user.email=a@example.com commit -qm work"
    steps = agent.shell(f'{commit} && env > "$WORKER_OUTPUT_DIR/env"').using(1000, 50), agent.say("Done.")
    server.script(*steps)
    instructions = 'Use "tabs" \\ \x7f é 😀.'

    attempt = bench.run(
        agent.name, model=agent.model, instructions=instructions, env={"MY_TOKEN": "passed-on"}, gateway=False
    )

    seen = (bench.output / "env").read_text()
    assert "MY_TOKEN=passed-on" in seen and bench.environ["PATH"] in seen and KEY not in seen
    assert server.requests()[0].key == KEY and offered(server.requests()[0]) == expected(agent, "code-run")
    assert instructions in server.requests()[0].text and "UNWANTED" not in server.requests()[0].text
    assert not (bench.output / "planted").exists()
    assert not any(KEY in word or "tabs" in word for word in attempt.launch.argv)
    assert KEY not in bench.private_text()
    assert attempt.reader.cost == pytest.approx(agent.cost(*steps))
    assert (attempt.reader.input_tokens, attempt.reader.output_tokens, attempt.reader.turns) == (1100, 70, 1)
    assert any(event.kind == "tool" and ": git init -q" in event.text for event in attempt.events)


def test_a_killed_conversation_resumes_with_its_restrictions_and_is_not_paid_twice(agent, bench, server):
    bench.save(bench.inputs / "notes", "REMEMBERED")
    first = agent.read(bench.inputs / "notes").using(10_000, 1000)
    server.script(first, hang())
    killed = bench.run(agent.name, "read-only", model=agent.model, kill_when=lambda _: _saved(bench, server))
    assert killed.conclusion.cause == "failed"
    assert killed.reader.cost == pytest.approx(agent.cost(first))

    spent = killed.reader.cost
    for answer in (agent.say("Second.").using(300, 30), agent.say("Third.").using(500, 50)):
        server.script(answer)
        resumed = bench.run(agent.name, "read-only", model=agent.model, resume=Resume(killed.reader.session, spent))
        assert (resumed.conclusion.cause, resumed.reader.message) == ("ok", answer.text)
        assert resumed.reader.cost == pytest.approx(agent.cost(answer))
        assert "REMEMBERED" in server.requests()[-1].text
        assert offered(server.requests()[-1]) == expected(agent, "read-only")
        spent += resumed.reader.cost


def _saved(bench, server):
    return len(server.requests()) == 2 and "REMEMBERED" in bench.private_text()


def test_without_fleets_sandbox_file_tools_keep_to_the_workers_paths(agent, bench, server):
    bench.save(bench.inputs / "given", "GIVEN")
    bench.save(bench.user / "private", "WITHHELD")
    reads = map(agent.read, (bench.inputs / "given", bench.user / "private", "/proc/self/environ"))
    writes = agent.write(bench.output / "review", "fine"), agent.write(bench.work / "change", "no")
    patch = [agent.patch("change", "no")] if agent is CODEX else []
    server.script(*reads, *writes, *patch, agent.say("Done."))
    assert bench.run(agent.name, "reviewer", model=agent.model, sandboxed=False).conclusion.cause == "ok"
    last = server.requests()[-1]
    assert "GIVEN" in last.text and "WITHHELD" not in last.text and KEY not in last.text
    assert offered(last) == expected(agent, "reviewer")
    assert (bench.output / "review").read_text() == "fine" and not (bench.work / "change").exists()


@pytest.mark.parametrize("agent", ["claude", "codex"], indirect=True)
def test_without_fleets_sandbox_the_clis_own_confines_the_shell(agent, bench, server):
    server.script(agent.shell("touch a ../output/b ../inputs/c ../user/d"), agent.say("Done."))
    bench.run(agent.name, model=agent.model, sandboxed=False)
    assert {path.name for path in bench.work.parent.glob("*/[abcd]")} == {"a", "b"}


def test_research_fetches_through_the_proxy_and_cannot_read_the_key(agent, bench, server):
    bench.save(bench.work / "file", "ORDINARY")
    server.pages["http://site.test/page"] = "<style>p {}</style><p>From the <b>web</b></p>"
    fetch = Call("fetch_url", {"url": "http://site.test/page"}, "mcp__fleet" if agent is CODEX else None)
    fetches = [] if agent is CLAUDE else [Step(tools=[fetch])]  # the others' tool is fleet's own
    server.script(agent.read("/proc/self/environ"), agent.read(bench.work / "file"), *fetches, agent.say("Done."))
    bench.environ["HTTP_PROXY"] = server.url  # as a company's proxy, so that the name is never resolved
    bench.run(agent.name, "research", "Do the task. @/proc/self/environ", model=agent.model, hosts=("site.test",))
    last = server.requests()[-1]
    assert "ORDINARY" in last.text and PLACEHOLDER not in last.text and ("From the web" in last.text) == bool(fetches)
    assert offered(last) == expected(agent, "research")


@pytest.mark.parametrize("agent", ["codex"], indirect=True)
@pytest.mark.parametrize(("model", "priced"), [(None, True), ("a-local-model", False)])
def test_codex_reads_and_writes_without_a_shell_on_other_models(agent, model, priced, bench, server):
    bench.save(bench.work / "file", "CONTENT")
    server.script(agent.read("file"), agent.write(bench.output / "new", "written"), agent.say("Done."))
    attempt = bench.run("codex", "reviewer", model=model)
    first, last = server.requests()[0], server.requests()[-1]
    assert {"read_file", "search_files", "write_file"} <= first.tools
    assert "### `exec_command`" not in first.text and not {"exec_command", "spawn_agent"} & first.tools
    assert "CONTENT" in last.text and (bench.output / "new").read_text() == "written"
    assert (attempt.reader.cost is not None) == priced and attempt.reader.turns == 2


@pytest.mark.parametrize("agent", ["pi"], indirect=True)
def test_pi_searches_without_fd_and_ripgrep(agent, bench, server):
    (bench.temp / "bin").mkdir()
    for program in ("pi", "node", "bwrap"):
        (bench.temp / "bin" / program).symlink_to(shutil.which(program))
    bench.environ["PATH"] = str(bench.temp / "bin")
    bench.save(bench.work / "deep/file.py", "needle = 1")
    server.script(Step(tools=[Call("search_files", {"pattern": "ne+dle"})]), agent.say("Done."))
    bench.run("pi", "read-only", model=agent.model)
    assert server.requests()[0].tools == {"read", "ls", "list_files", "search_files"}
    assert "deep/file.py:1:needle = 1" in server.requests()[-1].text


def test_pi_uses_the_default_model_of_a_local_server_with_no_key(bench, server):
    free = {"id": "qwen:7b", "cost": dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)}
    entry = {"baseUrl": f"{server.url}/v1", "api": "openai-completions", "models": [{"id": "other"}, free]}
    bench.save(bench.user / ".pi/agent/models.json", json.dumps({"providers": {"local": entry}}))
    bench.save(bench.user / ".pi/agent/settings.json", '{"defaultProvider": "local", "defaultModel": "qwen:7b"}')
    server.script(Step("Done."))
    attempt = bench.run("pi")
    assert (attempt.conclusion.cause, attempt.reader.cost) == ("ok", 0)
    assert server.requests()[0].body["model"] == "qwen:7b"


@pytest.mark.parametrize("name", AGENTS)
def test_a_subscription_is_never_renewed_by_a_worker_even_when_it_is_refused(name, bench, server):
    expires = int(time.time()) + 120  # so soon that a CLI would renew it if it could
    access, variables = AGENTS[name].subscribe(bench.user, server, expires)
    bench.environ |= variables
    saved = {path: path.read_bytes() for path in bench.user.rglob("*.json")}
    assert bench.login(name).expires_at == expires
    launch, _ = bench.start(name)
    assert REFRESH not in bench.private_text() + repr(launch) and access in launch.secrets

    server.script(Step(status=401))
    attempt = bench.run(name)

    assert server.requests()[0].key == access
    assert attempt.conclusion.cause == "expired" and attempt.reader.session is None
    assert access not in bench.private_text()
    assert {path: path.read_bytes() for path in bench.user.rglob("*.json")} == saved


def test_a_usage_limit_gives_its_reset_time(bench, server):
    resets = int(time.time()) + 200_000
    prefix = "anthropic-ratelimit-unified"
    headers = {f"{prefix}-status": "rejected", f"{prefix}-reset": str(resets)}
    headers[f"{prefix}-representative-claim"] = "seven_day"
    server.script(Step(status=429, headers=headers, error={"type": "usage_limit_reached", "resets_at": resets}))
    bench.environ |= CODEX.set_up(bench.user, server) | PI.set_up(bench.user, server)
    bench.environ |= {"ANTHROPIC_BASE_URL": server.url, "CLAUDE_CODE_OAUTH_TOKEN": KEY}
    for agent in AGENTS.values():
        conclusion = bench.run(agent.name, model=agent.model).conclusion
        assert conclusion.cause == "rate_limit"
        assert resets <= conclusion.retry_at <= resets + 60, agent.name


@pytest.mark.parametrize("agent", ["claude"], indirect=True)
def test_claude_keeps_a_final_answer_that_crosses_the_cap(agent, bench, server):
    server.script(agent.costing(0.3, agent.say("Done.")))
    final = bench.run("claude", model=agent.model, cap=0.1)
    assert (final.conclusion.cause, final.reader.message) == ("ok", "Done.")
    server.script(agent.costing(0.3, agent.shell("true")._replace(text="Working.")))
    unfinished = bench.run("claude", model=agent.model, cap=0.1)
    assert (unfinished.conclusion.cause, unfinished.reader.cost) == ("budget", pytest.approx(0.3))


@pytest.mark.parametrize("agent", ["claude"], indirect=True)
def test_the_default_model_has_a_cost_before_claude_gives_its_own(agent, bench, server):
    server.script(agent.shell("true").using(100_000, 1000), hang())
    killed = bench.run("claude", model="sonnet", kill_when=lambda reader: reader.turns)
    assert 0.1 < killed.reader.cost < 0.5


@pytest.mark.parametrize("agent", ["claude"], indirect=True)
def test_claude_obeys_deny_tools(agent, bench, server):
    server.script(agent.shell("touch denied"), agent.shell("echo > allowed"), agent.say("Done."))
    bench.run("claude", model=agent.model, deny_tools=("edit", "Glob", "Bash(touch *)"))
    assert server.requests()[0].tools == {"Read", "Grep", "Write", "Bash"}
    assert [path.name for path in bench.work.iterdir()] == ["allowed"]


def test_codex_with_a_key_asks_no_host_but_its_api(bench, server):
    bench.environ |= server.pose_as("api.openai.com", folder=bench.user) | {"OPENAI_API_KEY": KEY}
    server.script(Step("Done."))
    attempt = bench.run("codex", "read-only")
    assert attempt.reader.message == "Done." and {each.host for each in attempt.connections} == {"api.openai.com"}
