"""Each recipe of docs/recipes.md, run by its own commands, with real agent CLIs against a scripted model."""

import json
import re
import shlex
import shutil
from typing import NamedTuple

import pytest

from fleet.agents.provider import PLACEHOLDER
from tests.support.agents import AGENTS
from tests.support.fleets import TOP
from tests.support.git import commit, files_of, git, make_repository
from tests.support.model_server import Call, ModelServer, Step

CLAUDE, CODEX, PI = (AGENTS[name] for name in ("claude", "codex", "pi"))
MAKEFILE = "test:\n\t@! grep -r BROKEN src server client 2>/dev/null | grep .\n"
LGTM = CLAUDE.say("verdict: lgtm")


class Recipe(NamedTuple):
    plan: str | None
    commands: list[list[str]]  # each less its `fleet`


def _recipe(section):
    blocks = dict(re.findall(r"(?ms)^```(\w+)\n(.*?)^```", section))
    return Recipe(blocks.get("json"), [shlex.split(line, comments=True)[1:] for line in blocks["sh"].splitlines()])


_SECTIONS = (TOP / "docs/recipes.md").read_text().split("\n## ")[1:]
RECIPES = {section.partition("\n")[0]: _recipe(section) for section in _SECTIONS}


class Reader:
    """Someone who follows a recipe in a repository of their own."""

    def __init__(self, repo, server, make_fleet):
        self.repo, self.server, self._make_fleet = repo, server, make_fleet

    def copies(self, title, files):
        """Commit these files, and save the recipe's plan where its commands expect it."""
        commit(self.repo, files)
        plan, self._commands = RECIPES[title].plan, iter(RECIPES[title].commands)
        self.fleet = self._make_fleet(f"repo/{RECIPES[title].commands[0][1] if plan else '.fleets/unknown'}")
        self.fleet.cwd = self.repo
        for agent in (CLAUDE, CODEX, PI):
            self.fleet.env |= agent.set_up(self.fleet.home, self.server)
        if plan:
            self.fleet.write("fleet.json", plan)
        else:
            shutil.rmtree(self.repo / ".fleets")
        return self.fleet

    def runs_the_next_command(self, *flags, code=0):
        said = self.fleet(*next(self._commands), *flags, root=False, code=code)
        assert "warning" not in said.stderr
        return said

    def script(self, id, *steps):
        self.server.script(*steps, marker=f"You are the worker `{id}`")

    def prompts(self, id):
        return [request.text for request in self.server.requests(f"You are the worker `{id}`")]

    def result(self):
        return files_of(self.repo, f"fleet/{self.fleet.root.name}/result")


@pytest.fixture
def reader(tmp_path, make_fleet):
    with ModelServer() as server:
        yield Reader(make_repository(tmp_path / "repo", {"Makefile": MAKEFILE}), server, make_fleet)


def writes(path, text, agent=CLAUDE):
    return agent.shell(f"mkdir -p $(dirname {path}); echo {shlex.quote(text)} > {path}"), agent.say("Done.")


def lists(*items):
    return CLAUDE.say(json.dumps(items))


def done(*ids):
    return dict.fromkeys(ids, "DONE")


def test_each_of_the_nine_is_a_short_plan_or_one_command():
    assert len(RECIPES) == 9
    for plan, commands in RECIPES.values():
        lines = (plan or "").splitlines()
        assert len(lines) <= 25 and [line for line in lines if len(line) > 120] == []
        assert plan or len(commands) == 1


def test_only_files_with_lint_errors_are_fixed(reader):
    files = {"src/a.py": "import os\nimport re\n", "src/b.py": "import os\n", "src/clean.py": "C = 1\n"}
    fleet = reader.copies("Fix whichever files have lint errors", files)
    reader.script("fix-src-a-py", *writes("src/a.py", "import re"), *writes("src/a.py", "A = 1"))
    reader.script("fix-src-b-py", *writes("src/b.py", "B = 1"))
    reader.runs_the_next_command()
    assert fleet.statuses().items() >= done("lint", "fix-src-a-py", "fix-src-b-py").items()
    assert [reader.result()[name] for name in files] == ["A = 1", "B = 1", "C = 1"]
    assert "imported but unused" in reader.prompts("fix-src-a-py")[2] and len(reader.server.requests()) == 6


def test_a_planners_parts_start_once_they_are_approved(reader):
    fleet = reader.copies("Let a planner split a feature, and approve the split", {"src/report": "plain"})
    csv = {"id": "csv", "task": "Write the rows.", "files": ["src/csv"]}
    reader.script("plan", lists(csv, {"id": "menu", "task": "Offer it.", "files": ["src/report"], "after": ["csv"]}))
    reader.script("part-csv", *writes("src/csv", "rows"))
    reader.script("part-menu", CLAUDE.shell("cp src/csv src/report"), CLAUDE.say("Done."))

    reader.runs_the_next_command(code=3)
    assert "part-csv" in reader.runs_the_next_command().stdout
    (asked,) = (request.text for request in reader.server.requests())
    assert all(text in asked for text in ("Export reports as CSV", '"task"', '"files"'))

    reader.runs_the_next_command()
    reader.runs_the_next_command()
    assert fleet.statuses().items() >= done("plan", "part-csv", "part-menu").items()
    assert reader.result()["src/report"] == "rows" and "Write the rows." in reader.prompts("part-csv")[0]


def test_each_entry_of_a_task_list_is_one_reviewed_commit(reader):
    fleet = reader.copies("Work through a task list", {"TODO.md": "- [x] Old\n- [ ] Parse\n- [ ] Print\n"})
    reader.script("todo-parse", *writes("src/parse", "BROKEN"), *writes("src/parse", "parsed"))
    reader.script("todo-print", CLAUDE.shell("cp src/parse src/print"), CLAUDE.say("Done."))
    reader.script("todo-parse-review", LGTM)
    reader.script("todo-print-review", LGTM)
    reader.runs_the_next_command()
    ids = ("todo-parse", "todo-parse-review", "todo-print", "todo-print-review")
    assert fleet.statuses().items() >= done(*ids).items() and reader.result()["src/print"] == "parsed"
    subjects = git(reader.repo, "log", "--no-merges", "--format=%s", "main..fleet/todo/result")
    assert subjects.splitlines() == ["Print", "Parse"]


def test_only_a_finding_that_holds_is_fixed(reader):
    fleet = reader.copies("Verify findings, and fix only those that hold", {"src/sum": "wrong", "src/sort": "right"})
    real, false = {"id": "sum", "claim": "It drops a term."}, {"id": "sort", "claim": "It is not stable."}
    reader.script("find", lists(real, false))
    reader.script("verify-sum", lists(real | {"files": ["src/sum"]}))
    reader.script("verify-sort", lists())
    reader.script("fix-sum", *writes("src/sum", "fixed"))
    reader.runs_the_next_command()
    statuses, result = fleet.statuses(), reader.result()
    assert statuses.items() >= done("find", "verify-sum", "verify-sort", "fix-sum").items()
    assert "fix-sort" not in statuses and (result["src/sum"], result["src/sort"]) == ("fixed", "right")
    assert '"files"' in reader.prompts("verify-sum")[0]


def test_the_judge_or_the_user_keeps_the_best_of_three_agents(reader):
    fleet = reader.copies("Try three agents, and keep the best", {"src/total": "BROKEN"})
    plan = json.loads((fleet.root / "fleet.json").read_text())
    for n, candidate in enumerate(plan["workers"][0]["candidates"], 1):
        agent = AGENTS[candidate["provider"]]
        candidate["model"] = agent.model  # one that the scripted model serves
        reader.script(f"fix-{n}", *writes("src/total", f"by {agent.name}", agent))
    fleet.write("fleet.json", json.dumps(plan))

    def judge(request):
        letters = re.findall(r"What (\w) changed", request.text.partition("+by codex")[0])
        return CLAUDE.say(f"winner: {letters[-1]}")

    reader.script("fix-judge", judge)
    reader.runs_the_next_command()
    assert fleet.statuses() == done("fix", "fix-1", "fix-2", "fix-3", "fix-judge")
    assert reader.result()["src/total"] == "by codex"

    reader.runs_the_next_command()
    fleet("wait")
    assert reader.result()["src/total"] == "by pi"


def test_both_reviewers_approve_the_same_work(reader):
    fleet = reader.copies("Get two reviewers' approval", {"src/reset": "none"})
    reader.script("build", *writes("src/reset", "open"), *writes("src/reset", "guarded"))
    reader.script("build-logic", LGTM)
    reader.script("build-security", CLAUDE.say("The token never expires.\n\nverdict: iterate"), LGTM)
    reader.runs_the_next_command()
    assert fleet.statuses() == done("build", "build-logic", "build-security")
    assert reader.result()["src/reset"] == "guarded" and "The token never expires." in reader.prompts("build")[2]
    assert "+guarded" in reader.prompts("build-logic")[1]


def test_the_merged_result_is_reviewed_and_mended(reader):
    fleet = reader.copies("Review the merged result", {"server/orders": "all", "client/orders": "all"})
    reader.script("server", *writes("server/orders", "cursor"))
    reader.script("client", *writes("client/orders", "offset"))
    reader.script("final-review", CLAUDE.say("They name the page differently.\n\nverdict: iterate"), LGTM)
    reader.script("final-fix", *writes("client/orders", "cursor"))
    reader.runs_the_next_command()
    assert fleet.statuses() == done("server", "client", "final-review", "final-fix")
    assert reader.result()["server/orders"] == reader.result()["client/orders"] == "cursor"
    assert all(line in reader.prompts("final-review")[0] for line in ("+cursor", "+offset"))


def test_one_task_needs_no_file(reader):
    fleet = reader.copies("Run one task now", {"src/parser": "BROKEN"})
    reader.script("work", *writes("src/parser", "tabs"))
    reader.runs_the_next_command()
    (fleet.root,) = (reader.repo / ".fleets").iterdir()
    assert fleet.statuses() == done("work") and reader.result()["src/parser"] == "tabs"


def test_another_agent_does_its_task_at_the_served_cost_and_a_second_is_stopped_at_its_cap(reader):
    fleet, key = reader.copies("Another agent under a cap", {"server/orders": "all"}), "dummy-key-of-the-launcher"
    (bin := fleet.home / ".local/bin").mkdir(parents=True)
    (bin / "mini").symlink_to(TOP / ".tools/mini/bin/mini")  # as pipx and uv install it
    fleet.env |= {"PATH": f"{bin}:{fleet.env['PATH']}", "ANTHROPIC_API_KEY": key}
    fleet.env |= {"ANTHROPIC_BASE_URL": reader.server.url}

    def bash(command):
        return Step("Next.", [Call("bash", {"command": command})]).using(input=100_000, output=50_000)  # $1.05

    writes = bash('printf "paged, with $ANTHROPIC_API_KEY" > server/orders')
    reader.script("server", writes, bash("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"))
    reader.script("client", bash("true"))
    reader.runs_the_next_command("--yes", code=1)

    server, client = (fleet.workers()[id] for id in ("server", "client"))
    assert (server["status"], server["cost"], server["metered"]) == ("DONE", 2.1, "gateway")
    assert (server["input_tokens"], server["output_tokens"]) == (200_000, 100_000)
    assert files_of(reader.repo, server["branch"])["server/orders"] == f"paged, with {PLACEHOLDER}"
    assert (client["status"], client["cost"]) == ("FAILED", 3.15) and "max_budget_usd" in client["reason"]
    assert [request.key for request in reader.server.requests()] == [key] * 5
    assert "allow_hosts to allow it" not in fleet("audit").stdout
