"""`init --recipe`. tests/e2e/test_recipes.py runs the recipes."""

import json

import pytest

from fleet.spec.inputs import GivenInputs
from fleet.spec.load import load
from fleet.starters import ISSUE_RECIPE, RECIPE_NAMES
from tests.support.command_line import call
from tests.support.git import make_repository
from tests.support.pages import recipes

NODE = {"package.json": '{"scripts": {"test": "node --test"}}', "package-lock.json": "{}"}


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setattr("fleet.starters.installed_agent", lambda: "claude")
    return make_repository(tmp_path / "repo", {"Makefile": "test:\n\ttrue\n"})


def test_the_manual_has_every_recipe():
    assert sorted(recipes()) == sorted(RECIPE_NAMES)


@pytest.mark.parametrize("name", RECIPE_NAMES)
def test_it_writes_the_files_that_the_manual_shows(repo, name):
    call("init", "--recipe", name, cwd=repo)
    (plan,), shown = repo.glob(".*/*/fleet.json"), recipes()[name]
    if name == ISSUE_RECIPE:  # which is laid out by a program
        assert json.loads(plan.read_text()) == json.loads(shown["json"])
    else:
        written = [path.read_text() for path in plan.parent.rglob("*.*")]
        assert all(text in written for language, text in shown.items() if language not in ("sh", "text"))


@pytest.mark.parametrize("name", sorted(set(RECIPE_NAMES) - {"other-agent", "research"}))
def test_it_fits_the_projects_commands_and_agent_from_any_folder(tmp_path, name):
    repo = make_repository(tmp_path / "repo", NODE | {"src/a.js": "", "packages/a/package.json": "{}"})
    call("init", "--recipe", name, "jobs/one/two", "--provider", "codex", cwd=repo)
    plan = load(repo / "jobs/one/two", cwd=tmp_path, inputs=GivenInputs(complete=False))
    assert plan.workspace == plan.workdir == repo and plan.setup[-1].startswith("npm ")
    assert "make test" not in (plan.root / "fleet.json").read_text()
    assert "codex" in {worker.provider for worker in plan.workers.values()}


def test_it_says_when_it_found_no_tests(tmp_path):
    assert "no test command was found" in call("init", "--recipe", "planner", cwd=make_repository(tmp_path / "r")).out


@pytest.mark.parametrize(
    ("args", "why"),
    [
        ([], "--recipe with one of: nightly-lint"),
        (["--recipe", "../demo"], "There is no recipe"),
        (["dag", "--recipe", "planner"], "has its own type"),
        (["--recipe", "other-agent", "--provider", "pi"], "Leave out --provider"),
    ],
)
def test_bad_arguments_write_nothing(repo, args, why):
    assert why in call("init", *args, cwd=repo, code=2).err and not (repo / ".fleets").exists()


def test_only_a_recipe_that_edits_needs_a_repository(tmp_path):
    assert "needs a git repository" in call("init", "--recipe", "planner", cwd=tmp_path, code=2).err
    assert "--input question=TEXT" in call("init", "--recipe", "research", cwd=tmp_path).out
