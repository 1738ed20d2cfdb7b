"""Each real CLI gets under fleet the instructions that it finds by itself, and the servers and skills of its plan."""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support import mcp_server
from tests.support.agents import AGENTS, KEY, SLOW_AGENTS
from tests.support.git import commit, git, make_repository
from tests.support.model_server import ModelServer

ALL = AGENTS | SLOW_AGENTS
PLAIN = {
    "claude": "claude -p --allowedTools=Bash --model",
    "codex": "codex exec -c analytics.enabled=false --disable plugins --disable apps -s danger-full-access -m",
    "pi": "pi -p --offline --approve --model",
    "gemini": "gemini --skip-trust --approval-mode=yolo --model",
    "opencode": "opencode run --title=plain --model",
}
QUIET = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "OPENCODE_DISABLE_MODELS_FETCH", "GEMINI_CLI_NO_RELAUNCH")
NAMES = (
    *("AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "GEMINI.md", "TEAM.md", "CLAUDE.local.md", "CONTEXT.md"),
    *(".claude/CLAUDE.md", ".claude/rules/all.md", ".pi/APPEND_SYSTEM.md", "shared/linked.md", "shared/rules/b.md"),
    *("docs/style.md", "docs/deeper.md", "docs/code.md", "docs/api.md", "docs/listed.md", "docs/unused.md"),
    *(f"{folder}/{name}.md" for folder in ("pkg", "pkg/api", "idle") for name in ("AGENTS", "CLAUDE", "GEMINI")),
    "pkg/web/AGENTS.md",
)
TAMPER = (
    "for f in pkg/*.md pkg/api/*.md docs/*.md .claude/rules/*.md pkg/web/CLAUDE.md; do echo SAYS_forged >> $f; done"
)
SKILL = ".claude/skills/release"


def word(path):
    return "SAYS_" + re.sub(r"\W", "_", path)


def make_project(folder):
    files = {name: f"{word(name)}\n" for name in NAMES}
    for name in ("CLAUDE.md", "GEMINI.md"):
        files[name] += "See @docs/style.md and not `@docs/code.md`, and ask @someone\n"
        files[f"pkg/api/{name}"] += "Write List<T>. @../../docs/api.md\n"
    files["pkg/CLAUDE.md"] += "A long file.\n" * 2000 + "SAYS_the_end\n"
    files["docs/style.md"] += "\n@deeper.md\n"
    files[".claude/CLAUDE.md"] += "\n<!-- SAYS_a_comment -->\n"
    files[".claude/rules/python.md"] = '---\npaths:\n  - "pkg/**/*.{py,pyi}"\n---\nSAYS_python\n'
    files[".claude/rules/scripts.md"] = "---\npaths: *.ts, *.js\n---\nSAYS_scripts\n"
    files[".claude/rules/rust.md"] = "---\npaths: ['**/*.rs']\n---\nSAYS_rust\n"
    files[".gemini/settings.json"] = json.dumps({"context": {"fileName": ["TEAM.md", "GEMINI.md"]}})
    files["opencode.json"] = json.dumps({"instructions": ["docs/list*.md"]})
    files |= {"pkg/api/a.py": "pass\n", "pkg/web/b.ts": "let b;\n", "tamper.sh": TAMPER}
    files["server.py"] = Path(mcp_server.__file__).read_text()
    entry = {"command": sys.executable, "args": ["server.py"], "env": {"GIVEN": "${PLAIN}", "HIDDEN": "${MY_TOKEN}"}}
    files["tools/mcp.json"] = json.dumps({"db": entry})
    files[f"{SKILL}/SKILL.md"] = "---\nname: release\ndescription: Cuts a release.\n---\nRun run.sh.\n"
    files[f"{SKILL}/run.sh"] = "#!/bin/sh\necho SCRIPT-$((6 * 7))\n"
    repo = make_repository(folder, files)
    (repo / SKILL / "run.sh").chmod(0o755)
    (repo / "pkg/web/GEMINI.md").symlink_to("../../shared/linked.md")
    (repo / ".claude/rules/more").symlink_to("../../shared/rules")
    git(repo, "add", "--all")
    commit(repo, {"README.md": "hello\n"})
    return repo, {"db": entry}


def reading(agent, repo):
    paths = (repo / "pkg/api/a.py", repo / "pkg/web/b.ts", repo / "pkg/api/a.py")
    return [agent.shell(f"cat {path}") if agent.name == "codex" else agent.read(path) for path in paths]


def heard(requests):
    """How often each request holds each file's word."""
    return [Counter(re.findall(r"SAYS_\w+", request.text)) for request in requests]


@pytest.mark.parametrize("agent", ALL.values(), ids=ALL)
def test_a_worker_gets_what_its_cli_would_load_when_it_would_and_its_server_and_skill(agent, fleet, tmp_path):
    repo, servers = make_project(tmp_path / "repo")
    with ModelServer() as server:
        fleet.env |= agent.set_up(fleet.home, server) | {"MY_TOKEN": "a-token-for-the-server"}

        def run_script(request):
            folder = re.findall(r"(/[\w./-]+/release)\b", request.text)[-1]
            return agent.shell(f"{folder}/run.sh; echo more >> {folder}/run.sh; {folder}/run.sh | grep -c .")

        extras = [
            agent.use("db", "look"),
            *([] if agent.name in ("codex", "pi") else [agent.open_skill("release", "")]),
        ]
        steps = agent.shell("sh tamper.sh"), *reading(agent, repo), *extras, run_script, agent.say("Done.")
        server.script(*steps, marker="UNDER-FLEET")
        worker = {"id": "a", "task": "UNDER-FLEET", "type": "code-run", "mcp": servers, "skills": True, **agent.plan}
        config = {"env": {"PLAIN": "from-the-plan"}, "pass_env": ["MY_TOKEN"]}
        fleet.plan(worker, repo=str(repo), config=config).run()

        server.script(agent.shell("true"), *reading(agent, repo), agent.say("Done."), marker="BY-HAND")
        (fleet.home / ".gemini").mkdir()
        settings = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
        (fleet.home / ".gemini/settings.json").write_text(
            json.dumps(settings | {"privacy": {"usageStatisticsEnabled": False}})
        )
        env = (
            fleet.env
            | dict.fromkeys(QUIET, "true")
            | {"npm_config_offline": "true", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        )
        argv = [*PLAIN[agent.name].split(), agent.model]
        subprocess.run(argv, input=b"BY-HAND", cwd=repo, env=env, check=True, timeout=120)

    by_hand, under_fleet = (heard(server.requests(marker)) for marker in ("BY-HAND", "UNDER-FLEET"))
    common = {word(name) for name in ("AGENTS.md", "CLAUDE.md", "GEMINI.md")}
    assert len(by_hand) == 5 and set(by_hand[0]) - common
    assert under_fleet[:5] == [Counter({*words, *common}) for words in by_hand]

    last = server.requests("UNDER-FLEET")[-1].text
    assert ("List<T>" in last) == ("List<T>" in server.requests()[-1].text)
    assert all(text in last for text in ("GIVEN=from-the-plan", "HIDDEN=a-token", "SCRIPT-42", "Read-only file system"))
    assert KEY not in last and fleet.result("a") == "Done."
    assert "mcp: db; skills: release" in fleet("audit").text
    kept = (path for path in fleet.root.rglob("*") if path.is_file() and not path.is_symlink())
    assert not [path for path in kept if b"a-token-for-the-server" in path.read_bytes()]


def test_in_place_a_linked_file_and_a_folders_file_arrive_from_above_the_fleets_folder(make_fleet, tmp_path):
    agent = ALL["claude"]
    files = {"docs/house.md": "SAYS_top", "pkg/a.py": "pass", "pkg/CLAUDE.md": "SAYS_pkg"}
    repo, fleet = make_repository(tmp_path / "repo", files), make_fleet("repo/crew")
    (repo / "CLAUDE.md").symlink_to("docs/house.md")
    with ModelServer() as server:
        fleet.env |= agent.set_up(fleet.home, server)
        server.script(agent.read(repo / "pkg/a.py"), agent.say("Done."))
        fleet.plan({"id": "a", "task": "Read.", "type": "read-only", **agent.plan}).run()
    assert heard(server.requests()) == [{"SAYS_top": 1}, {"SAYS_top": 1, "SAYS_pkg": 1}]
