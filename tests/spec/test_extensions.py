"""`mcp`, `skills` and `subagents` in a plan."""

import json

import pytest

from fleet.agents.provider import McpServer
from fleet.base.layout import Layout
from fleet.engine.state import State
from fleet.lifecycle.load import extensions_left_off, load_plan
from fleet.runner.mcp_variables import filled
from fleet.spec.grants import approval_reason, grants
from fleet.spec.plan import Skill
from tests.spec.plans import fleet, worker
from tests.support.git import commit, git, make_repository, write

DOCS = {"command": "docs-server", "args": ["--root", "${ROOT:-docs}"], "env": {"TOKEN": "${DOCS_TOKEN}"}}
MCP_FILE = json.dumps({"mcpServers": {"docs": DOCS, "web": {"type": "http", "url": "https://mcp.test/"}, "bad": 3}})
PLAIN = {"plain": {"command": "server"}}


def test_a_server_is_granted_with_the_values_of_env_and_only_the_names_of_pass_env(repo, monkeypatch):
    monkeypatch.setenv("DOCS_TOKEN", "the secret")
    repo.write(".mcp.json", text=MCP_FILE)
    plan = repo.load(fleet(worker("a", mcp=["docs"], env={"ROOT": "my docs"}, pass_env=["DOCS_TOKEN"])))
    assert grants(plan)[1:] == [
        "mcp docs: runs `docs-server --root 'my docs'` in the sandbox with 'TOKEN=${DOCS_TOKEN}', for worker a"
    ]


@pytest.mark.parametrize("servers", [PLAIN, {"mcpServers": PLAIN}])
def test_servers_may_be_written_in_the_plan(folder, servers):
    assert folder.load(fleet(worker("a", mcp=servers))).workers["a"].mcp == (McpServer("plain", "stdio", ("server",)),)


@pytest.mark.parametrize(
    "keys, said",
    [
        ({"mcp": ["doc"]}, 'did you mean "docs"'),
        ({"mcp": ["docs"]}, 'add "DOCS_TOKEN" to pass_env'),
        ({"mcp": ["web"]}, 'add "mcp.test" to allow_hosts'),
        ({"mcp": {"x": {"command": "${CLAUDE_PROJECT_DIR}/serve"}}}, "write ${CLAUDE_PROJECT_DIR:-.}"),
        ({"mcp": {"a-b": {"command": "a"}, "a_b": {"command": "b"}}}, "rename one"),
        ({"mcp": ["bad"]}, "expected an object"),
        ({"mcp": True}, "expected a list of names"),
        ({"mcp": {"x": {"url": "http://localhost:8123/mcp"}}}, "add 8123 to allow_ports"),
        ({"mcp": {"x": {"url": "https://${HOST}/"}}, "pass_env": ["HOST"]}, "must come from env"),
        ({"mcp": {"x": {"type": "sse"}}}, 'needs "url"'),
        ({"mcp": {"x": {"command": "a", "headers": {"A": "b"}}}}, "does nothing"),
        ({"mcp": {"x": {"command": "a", "args": "-v"}}}, "expected a list"),
        ({"mcp": {"x y": {"command": "a"}}}, "not a usable name"),
        ({"mcp": PLAIN, "provider": "command", "command": "true"}, "does nothing for a command"),
        ({"skills": True}, "has no skills"),
        ({"skills": ["release"]}, "neither a skill"),
        ({"skills": ["~"]}, "whole home folder"),
        ({"skills": 3}, "write true, or names"),
    ],
)
def test_what_could_not_work_is_refused_with_the_fix(repo, keys, said):
    repo.write(".mcp.json", text=MCP_FILE)
    (problem,) = repo.refused(fleet(worker("a", **keys))).values()
    assert said in problem


@pytest.mark.parametrize(
    "keys",
    [
        {"mcp": ["web"], "allow_hosts": ["*.test"]},
        {"mcp": {"x": {"url": "http://localhost:8123/"}}, "services": [{"command": "serve", "port": 8123}]},
    ],
)
def test_a_server_at_an_address_that_the_worker_reaches_is_accepted(repo, keys):
    repo.write(".mcp.json", text=MCP_FILE)
    assert repo.load(fleet(worker("a", **keys))).workers["a"].mcp[0].transport == "http"


def test_a_variable_is_filled_in_once():
    server = McpServer("x", "stdio", ("${A}", "${B:-b}", "$A"))
    assert filled(server, {"A": "${KEY}", "B": "", "KEY": "secret"}).command == ("${KEY}", "b", "$A")


def test_reviewers_and_judges_do_not_inherit_servers(repo):
    plan = repo.load(
        fleet(worker("a", review="Look.", candidates=2), worker("b", type="reviewer"), config={"mcp": PLAIN})
    )
    assert {id for id, each in plan.workers.items() if each.mcp} == {"a", "a-1", "a-2"}
    loop = fleet(worker("a", type="write"), worker("b", role="reviewer", type="code-run"), type="iterative")
    assert [id for id, each in repo.load(loop | {"config": {"mcp": PLAIN}}).workers.items() if each.mcp] == ["a"]


@pytest.mark.parametrize("servers, waits", [(PLAIN, True), ([], False)])
def test_a_worker_with_a_server_has_a_shell_for_untrusted_input(folder, servers, waits):
    workers = worker("web", type="research"), worker("a", depends_on=["web"], mcp=servers)
    plan = folder.load(fleet(*workers, config={"untrusted_input": "approve"}))
    assert bool(approval_reason(plan, plan.workers["a"], sandboxed=True)) is waits


def test_a_skill_from_elsewhere_is_a_grant(repo, tmp_path):
    repo.write(".claude/skills/release/SKILL.md", "tools/lint/SKILL.md")
    write(tmp_path / "home", {"skills/notes/SKILL.md": ""})
    plan = repo.load(fleet(worker("a", skills=["release", "tools", "~/skills"])))
    notes = str(tmp_path / "home/skills/notes")
    assert plan.workers["a"].skills == (("release", ".claude/skills/release"), ("lint", "tools/lint"), ("notes", notes))
    assert grants(plan) == [f"skills {notes}: its files instruct the agent, for worker a"]


def test_a_worker_that_must_not_see_the_repository_does_not_inherit_its_skills(repo):
    repo.write(".agents/skills/release/SKILL.md")
    plan = repo.load(fleet(worker("a"), worker("b", hide_repo=True, review="Look."), config={"skills": True}))
    assert [id for id, each in plan.workers.items() if each.skills] == ["a"]


@pytest.fixture
def committed(tmp_path):
    """Loads a plan on a repository whose working tree has other servers and skills than its commit."""
    files = {".mcp.json": json.dumps({"mcpServers": PLAIN}), ".claude/agents/tester.md": ""}
    files |= {"docs/notes/SKILL.md": "", ".agents/skills/ops/release/SKILL.md": ""}
    top = make_repository(tmp_path / "top", files | {".agents/skills/ops/release/example/SKILL.md": ""})
    (top / ".claude/skills").mkdir()
    (top / ".claude/skills/notes").symlink_to("../../docs/notes")
    (top / ".claude/skills/outside").symlink_to(tmp_path / "outside")
    git(top, "add", "--all")
    commit(top, {})
    write(tmp_path, {"outside/SKILL.md": "", "top/.claude/skills/new/SKILL.md": "", "top/.mcp.json": MCP_FILE})

    def load(**keys):
        write(tmp_path, {"crew/fleet.json": json.dumps(fleet(worker("a", **keys), repo=str(top)))})
        return load_plan(Layout(tmp_path / "crew"), State())

    return load


def test_in_worktrees_servers_and_skills_are_the_base_commits(committed):
    agent = committed(mcp=["plain"], skills=True).workers["a"]
    assert agent.mcp == (McpServer("plain", "stdio", ("server",)),)
    assert agent.skills == (Skill("notes", "docs/notes"), Skill("release", ".agents/skills/ops/release"))


@pytest.mark.parametrize(
    "keys, line",
    [
        (
            {},
            "MCP servers (plain); skills (notes, release); subagents. "
            "To turn them on, set `mcp`, `skills`, `subagents`.",
        ),
        ({"mcp": "plain", "skills": ["notes"], "subagents": True}, "skills (release). To turn them on, set `skills`."),
        ({"mcp": "plain", "skills": True, "subagents": True}, None),
        ({"mcp": "plain", "skills": True, "provider": "pi"}, None),  # which refuses `subagents`
        ({"provider": "command", "command": "true"}, None),
    ],
)
def test_a_launch_names_what_the_repository_has_that_is_off(committed, keys, line):
    said = extensions_left_off(committed(**keys), State())
    assert (said and said.partition("leaves them off: ")[2]) == line


def test_a_commits_skills_are_found_behind_a_linked_settings_folder(tmp_path):
    top = make_repository(tmp_path / "top", {"ai/skills/release/SKILL.md": ""})
    (top / ".claude").symlink_to("ai")
    git(top, "add", "--all")
    commit(top, {})
    write(tmp_path, {"crew/fleet.json": json.dumps(fleet(worker("a", skills=True), repo=str(top)))})
    assert load_plan(Layout(tmp_path / "crew"), State()).workers["a"].skills == (("release", "ai/skills/release"),)


def test_in_place_a_skill_that_is_linked_from_elsewhere_is_a_grant(repo, tmp_path):
    repo.write(".claude/skills/release/SKILL.md")
    write(tmp_path, {"elsewhere/SKILL.md": ""})
    (repo.root / ".claude/skills/mine").symlink_to(tmp_path / "elsewhere")
    plan = repo.load(fleet(worker("a", skills=True)))
    assert grants(plan) == [f"skills {tmp_path / 'elsewhere'}: its files instruct the agent, for worker a"]
