import json

import pytest

from fleet.spec.load import load
from fleet.starters.plans import STARTERS
from tests.support.command_line import call
from tests.support.git import git, make_repository, write

NODE = {"package.json": '{"scripts": {"test": "node --test"}}', "package-lock.json": "{}", "a.js": ""}
MADE = {"Makefile": "test:\n\t@echo 7 tests; sh test.sh\n", "test.sh": "grep -q good code.txt\n", "code.txt": "good\n"}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("type", STARTERS)
@pytest.mark.parametrize("where", [".", "fleets/it's new", "../beside"])
def test_a_starter_fits_the_repository_from_any_folder(tmp_path, type, where):
    repository = make_repository(tmp_path / "project", NODE)
    said = call("init", type, where, "--provider", "codex", cwd=repository).out
    plan = load((repository / where).resolve(), cwd=tmp_path)
    assert (plan.type, plan.repository, plan.max_budget_fleet, plan.warnings) == (type, repository, 10, ())
    assert {worker.max_budget_usd for worker in plan.workers.values()} == {3}
    assert {worker.provider for worker in plan.workers.values()} == {"codex"}
    assert "fleet validate" in said and "fleet run" in said
    if type != "dag":
        assert plan.setup[-1] == "npm ci"
        assert "npm test" in (plan.gate or plan.problem.eval_command)[-1]


@pytest.mark.parametrize("type", ["dag", "iterative", "autoresearch"])
def test_a_starter_needs_no_repository(tmp_path, type):
    call("init", type.upper(), "new", cwd=tmp_path)
    assert "The plan is valid." in call("validate", "new", cwd=tmp_path).out


def test_the_provider_is_the_first_with_a_login(tmp_path, monkeypatch):
    assert "Provider: claude," in call("init", "dag", "a", cwd=tmp_path).out
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    assert "Provider: codex," in call("init", "dag", "b", cwd=tmp_path).out


@pytest.mark.parametrize(
    ("args", "files", "why"),
    [
        (["swarm"], {}, "dag, worktree, iterative, autoresearch"),
        (["dag", "--provider", "command"], {}, "claude, codex"),
        (["worktree", "a/b"], {}, "needs a git repository"),
        (["dag"], {"fleet.json": "mine"}, "already has fleet.json"),
        (["dag"], {"workers/report/prompt.md": "mine"}, "already has workers/report/prompt.md"),
        (["dag"], {"workers/report": "a file"}, "workers/report"),
        (["dag"], {".git/HEAD": "", "shared/code.py": ""}, "has its own shared/"),
        (["dag", "~"], {}, "your whole home folder"),
    ],
)
def test_a_refusal_leaves_everything_as_it_was(tmp_path, args, files, why):
    (tmp_path / "here").mkdir()
    write(tmp_path / "here", files)
    before = files_in(tmp_path)
    assert why in call("init", *args, cwd=tmp_path / "here", code=2).err
    assert files_in(tmp_path) == before


def with_scripted_workers(fleet, command, **keys):
    plan = json.loads((fleet.root / "fleet.json").read_text())
    plan["config"] |= {"provider": "command", "command": command}
    fleet.write("fleet.json", json.dumps(plan | keys))


def test_the_worktree_starter_runs(tmp_path, make_fleet):
    repository = make_repository(tmp_path / "project", MADE)
    fleet = make_fleet("project/fleets/first")
    call("init", "worktree", fleet.root, cwd=repository)
    with_scripted_workers(fleet, 'if [ "$WORKER_ID" = tests ]; then mkdir tests; >tests/a.sh; else >README.md; fi')
    fleet("run")
    assert git(repository, "diff", "--name-only", "main", "fleet/first/result").split() == ["README.md", "tests/a.sh"]


def test_the_autoresearch_starter_times_the_tests_and_guards_them(tmp_path, make_fleet):
    repository = make_repository(tmp_path / "project", MADE)
    fleet = make_fleet("project/fleets/first")
    call("init", "autoresearch", fleet.root, cwd=repository)
    command = 'if [ "$FLEET_ITERATION" = 1 ]; then echo bad >code.txt; else echo test: >Makefile; fi'
    with_scripted_workers(fleet, command, stop_when={"max_iterations": 2})
    fleet("run")
    assert [row["outcome"] for row in fleet.status()["iterations"]] == ["baseline", "crash", "rejected"]
    assert (fleet.root / "results.tsv").exists()


def test_the_practice_problem_can_be_improved(fleet):
    call("init", "autoresearch", cwd=fleet.root)
    better = "approximate = lambda x: 16 * x * (3.1416 - x) / (49.348 - 4 * x * (3.1416 - x))"
    with_scripted_workers(fleet, f"echo '{better}' >solution.py", stop_when={"max_iterations": 1})
    fleet("run")
    assert fleet.status()["best_metric"] < 0.002
