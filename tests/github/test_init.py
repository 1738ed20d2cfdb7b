"""`init github`: the plan, and the workflow as actionlint reads it."""

import json
import os
import shutil
import subprocess

import pytest
import yaml

from fleet.base.errors import FleetError
from fleet.starters import write_starter
from tests.support.fleets import TOP
from tests.support.git import git, make_repository

ACTIONLINT = shutil.which("actionlint", path=f"{TOP}/.tools/actionlint/bin:{os.environ['PATH']}") or "actionlint"
WORKFLOW = ".github/workflows/fleet.yml"


@pytest.fixture
def repo(tmp_path):
    return make_repository(tmp_path / "repo", {"Makefile": "test:\n\ttrue\n"})


def lint(repo):
    return subprocess.run([ACTIONLINT, WORKFLOW], cwd=repo, capture_output=True, text=True)


@pytest.mark.parametrize(("root", "agent"), [(".", "claude"), (".github/my fleet", "pi")])
def test_actionlint_accepts_the_workflow_and_can_refuse_one(repo, root, agent):
    write_starter("github", repo / root, repo, agent)
    assert (done := lint(repo)).returncode == 0, done.stdout
    text = (repo / WORKFLOW).read_text()
    (repo / WORKFLOW).write_text(text.replace("--yes", "--yes ${{ github.event.issue.title }}"))
    assert "potentially untrusted" in lint(repo).stdout


def test_the_workflow_runs_the_default_branchs_plan_once_an_issue_and_keeps_no_login(repo):
    write_starter("github", repo / "issues", repo, "codex")
    job = yaml.safe_load((repo / WORKFLOW).read_text())["jobs"]["fleet"]
    checkout, *_, run = job["steps"]
    assert checkout["with"]["persist-credentials"] is False and "default_branch" in checkout["with"]["ref"]
    assert "issue.number" in job["concurrency"]["group"] and job["concurrency"]["cancel-in-progress"] is False
    assert run["run"] == 'fleet github-event "./issues" --yes\n' and set(run["env"]) == {"GH_TOKEN", "OPENAI_API_KEY"}
    assert not any("${{" in step.get("run", "") or "env" in step for step in job["steps"][:-2])
    plan = json.loads((repo / "issues/fleet.json").read_text())
    assert (plan["type"], plan["config"]["gate"], list(plan["inputs"])) == ("worktree", "make test", ["issue"])


@pytest.mark.parametrize("source", ["", "fleet"])
def test_the_workflow_installs_no_package_named_fleet(repo, source):
    write_starter("github", repo, repo, "claude")
    install = yaml.safe_load((repo / WORKFLOW).read_text())["jobs"]["fleet"]["steps"][-2]["run"]
    env = {"FLEET_SOURCE": source, "PATH": str(repo)}  # with no program to run
    done = subprocess.run([shutil.which("sh"), "-ec", install], env=env, capture_output=True, text=True)
    assert done.returncode == 1 and "Set the variable FLEET_SOURCE" in done.stdout


@pytest.mark.parametrize(("root", "why"), [("../outside", "inside a git repository"), ("$(id)", "cannot safely name")])
def test_a_folder_that_the_workflow_cannot_name_is_refused(repo, root, why):
    with pytest.raises(FleetError, match=why):
        write_starter("github", (repo / root).resolve(), repo, "claude")
    assert git(repo, "status", "--porcelain") == ""


def test_a_workflow_is_never_overwritten(repo):
    write_starter("github", repo / "one", repo, "claude")
    with pytest.raises(FleetError, match=r"fleet\.yml exists already"):
        write_starter("github", repo / "two", repo, "claude")
    assert not (repo / "two").exists()
