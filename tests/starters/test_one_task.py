"""The plans that `fleet do` writes, and what it refuses before it starts anything."""

import pytest

from fleet.repo.repository import Repository
from fleet.spec.load import load
from fleet.starters.one_task import OneTask
from fleet.starters.task_folder import TaskFolder
from tests.support.command_line import call
from tests.support.git import git, make_repository, write

NODE = {"package.json": '{"scripts": {"test": "node --test"}}', "package-lock.json": "{}"}
KEY = "sk-ant-api03-" + "a1B2" * 12


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "home").mkdir()
    return make_repository(tmp_path / "project", NODE)


def task(text="Fix it.", agents=(), check=None, review=False, budget=None):
    return OneTask(text, list(agents), check, review, budget)


def written(repo, task, name=None):
    folder = TaskFolder(task, name, Repository(repo))
    with folder.written():
        return load(folder.layout.root, cwd=repo)


def test_the_plan_has_the_projects_setup_and_tests(repo):
    plan = written(repo, task())
    work = plan.workers["work"]
    assert (plan.setup[-1], work.check[-1], work.revisions, work.target_files) == ("npm ci", "npm test", 2, ("**",))
    assert (plan.max_budget_fleet, work.max_budget_usd, plan.warnings) == (5, 5, ())


def test_only_the_tasks_own_folder_is_ignored(repo):
    written(repo, task())
    write(repo, {".fleets/mine/fleet.json": "{}"})
    assert git(repo, "status", "--porcelain", "--untracked-files=all") == "?? .fleets/mine/fleet.json"


@pytest.mark.parametrize(("count", "budget"), [(1, 1), (2, None), (3, 1), (7, 0.01)])
def test_the_first_attempts_the_judge_and_the_review_share_all_of_the_budget(repo, count, budget):
    plan = written(repo, task(agents=[{"provider": "claude"}] * count, review=True, budget=budget))
    caps = sum(worker.max_budget_usd for worker in plan.workers.values() if not worker.candidates)
    assert plan.max_budget_fleet == (budget or 5 * count) and plan.max_concurrent >= count
    assert plan.max_budget_fleet - 0.001 < caps <= plan.max_budget_fleet + 1e-9


def test_each_candidate_has_its_own_model_and_the_first_judges_and_reviews(repo):
    providers = ["pi:ollama/qwen:7b", "PI", "claude"]
    arguments = [word for each in providers for word in ("--provider", each)]
    said = call("do", "Fix it.", *arguments, "--review", "--dry-run", cwd=repo).out
    assert "Work: pi:ollama/qwen:7b against pi against claude; judge: pi:ollama/qwen:7b; review: pi:" in said
    agents = [{"provider": "pi", "model": "ollama/qwen:7b"}, {"provider": "pi"}, {"provider": "claude"}]
    workers = written(repo, task(agents=agents, review=True)).workers
    models = [workers[f"work-{each}"].model for each in (1, 2, 3, "judge", "review")]
    assert models == ["ollama/qwen:7b", None, "sonnet", "ollama/qwen:7b", "ollama/qwen:7b"]


@pytest.mark.parametrize(
    "text",
    ["Show {item}", "{item.name} {input.task}", 'a "b"\r\n\t// c \\', "修复", "42", "x" * 10**6],
    ids=lambda text: text[:20],
)
def test_any_text_is_the_prompt_as_it_stands(repo, text):
    plan = written(repo, task(text))
    assert (plan.workers["work"].prompt, plan.warnings) == (text, ())


def test_the_default_name_tells_apart_tasks_that_begin_alike():
    one, other = (task(f"Make the parser accept tabs in every {end}").default_name for end in ("key", "value"))
    assert one != other and one[:-6] == other[:-6] == "make-the-parser-accept-tabs-in-"


def test_a_dry_run_shows_the_plan_and_writes_nothing(repo, tmp_path):
    before = set(tmp_path.rglob("*"))
    said = call("do", "Fix it.", "--dry-run", cwd=repo).out
    assert all(text in said for text in ('"task": "Fix it."', "setup `npm ci`", "Worst-case cost: $5.00"))
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ([" \n"], "is empty"),
        ([f"Use {KEY}"], "API key"),
        (["Fix it.", "--check", f"KEY={KEY} make"], "API key"),
        (["caf\udce9"], "not UTF-8"),
        (["Fix it.", "--name", "../up"], "not a usable name"),
        (["Fix it.", "--name", ""], "not a usable name"),
        (["Fix it.", "--provider", "command"], "no agent CLI"),
        (["Fix it.", "--provider", "claude:"], "names no model"),
        (["Fix it.", "--provider", "claude:a b"], "model"),
        *((["Fix it.", "--budget", budget], "--budget") for budget in ("0", "-1", "nan", "inf")),
    ],
)
def test_bad_arguments_leave_nothing(repo, arguments, why):
    said = call("do", *arguments, cwd=repo, code=2).err
    assert why in said and KEY not in said and not (repo / ".fleets").exists()


def test_it_needs_a_repository_with_a_commit(tmp_path):
    assert "needs a git repository" in call("do", "Fix it.", cwd=tmp_path, code=2).err
    git(tmp_path, "init")
    assert "has no commit" in call("do", "Fix it.", cwd=tmp_path, code=2).err


@pytest.mark.parametrize(
    ("file", "edit"),
    [
        ("fleet.json", lambda text: text.replace("npm test", "npm run lint")),
        ("fleet.json", lambda text: f"// mine\n{text}"),
        ("fleet.json", lambda text: '{"workers": [{"id": "a", "task": "Mine."}]}'),
        ("workers/work/prompt.md", lambda text: "Mine."),
    ],
)
def test_a_plan_that_was_edited_by_hand_stays(repo, file, edit):
    root = written(repo, task(), "it").root
    write(root, {file: (text := edit((root / "fleet.json").read_text()))})
    assert "fleet run .fleets/it" in call("do", "Fix it.", "--name", "it", cwd=repo, code=2).err
    assert (root / file).read_text() == text


def test_a_folder_with_other_files_is_not_taken(repo):
    write(repo, {".fleets/it/notes.md": "Mine."})
    assert "is in use" in call("do", "Fix it.", "--name", "it", cwd=repo, code=2).err
