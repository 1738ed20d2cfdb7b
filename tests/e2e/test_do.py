"""`fleet do`, with the real claude against a scripted model."""

import json
import os
import pty
import shutil
import subprocess

import pytest

from tests.support.agents import AGENTS
from tests.support.fleets import PATIENCE, until
from tests.support.git import commit, files_of, git, make_repository, users_state
from tests.support.model_server import ModelServer, hang

CLAUDE, CODEX = AGENTS["claude"], AGENTS["codex"]
MADE = {"Makefile": "test:\n\t@grep good src/code || { echo NOT-GOOD-YET; false; }\n", "src/code": "bad\n"}
JUDGE, REVIEWER = "You are a judge", "You review the work of"


@pytest.fixture
def repo(tmp_path):
    return make_repository(tmp_path / "repo", MADE)


@pytest.fixture
def fleet(repo, make_fleet):
    """The fleet that `--name it` makes, run from the repository."""
    fleet = make_fleet("repo/.fleets/it")
    shutil.rmtree(repo / ".fleets")
    fleet.cwd = repo
    return fleet


@pytest.fixture
def server(fleet):
    with ModelServer() as server:
        fleet.env |= CLAUDE.set_up(fleet.home, server)
        yield server


def do(fleet, *args, code=0):
    return fleet("do", *args, root=False, code=code)


def writes(agent, text):
    return agent.shell(f"echo {text} > src/code"), agent.say(f"Wrote {text}.")


def test_the_projects_tests_send_the_work_back_and_the_same_command_pays_nothing_twice(fleet, repo, server):
    task = '- Render <li>{item}</li>, it\'s "quoted"\nand $HOME {input.task}'
    server.script(*writes(CLAUDE, "poor"), *writes(CLAUDE, "good"))
    before, fleet.cwd = users_state(repo), repo / "src"

    said = do(fleet, task)

    (fleet.root,) = (repo / ".fleets").iterdir()
    branch = f"fleet/{fleet.root.name}/result"
    assert fleet.root.name.startswith("render-li-item-li-") and files_of(repo, branch) == MADE | {
        "Makefile": MADE["Makefile"].rstrip(),
        "src/code": "good",
    }
    ending = f"The result is on {branch}, and passed `make test`:\n  M src/code  +1 -1\n  1 file changed, +1 -1\n"
    assert said.stdout.endswith(ending) and "top of the repository" in said.stderr and "warning" not in said.text
    assert "which passed its check.\nTake the result" in said.stdout and "workers/work/output/result.md" in said.stdout
    first, _, revision, _ = (request.text for request in server.requests())
    assert task in first and "NOT-GOOD-YET" in revision and "Wrote poor." in revision
    assert users_state(repo) == before and git(repo, "status", "--porcelain") == ""

    commit(repo, {"package.json": '{"scripts": {"test": "false"}}'})  # which `init` would find now
    assert do(fleet, "--", task).stdout.endswith(ending) and len(server.requests()) == 4


def test_a_task_that_changes_nothing_ends_with_its_message(fleet, repo, server):
    commit(repo, {"Makefile": None})
    server.script(CLAUDE.say("It is right as it is."))
    argv = fleet.argv("do", "-", "--name", "it", root=False)
    options = {"capture_output": True, "text": True, "timeout": PATIENCE, "start_new_session": True}
    said = subprocess.run(argv, input="Is it right? ✓\n", env=fleet.env, cwd=repo, check=True, **options)
    assert "Nothing checks the work" in said.stderr and "Is it right? ✓" in server.requests()[0].text
    assert said.stdout.endswith("Nothing was changed. The agent's final message:\n  | It is right as it is.\n")
    assert "nothing to merge" in said.stdout and "Take the result" not in said.stdout


def test_work_that_never_passes_the_given_check_exits_1(fleet, server):
    server.script(CLAUDE.say("Done."))
    said = do(fleet, "Try.", "--name", "it", "--check", "echo MY-CHECK; false", code=1)
    assert "MY-CHECK, after 2 revisions" in said.stdout and "The result is on" not in said.stdout


def test_candidates_run_side_by_side_and_leave_money_for_the_judge_and_the_review(fleet, repo, server):
    fleet.env |= CODEX.set_up(fleet.home, server)
    started = set()

    def author(request):
        agent = CLAUDE if "messages" in request.path else CODEX
        edit, report = writes(agent, f"good-{agent.name}")
        if agent in started:
            return report
        started.add(agent)
        until(lambda: len(started) == 2, "both candidates")
        return agent.costing(0.55, edit)

    def judge(request):
        b_is_codex = "good-codex" in request.text.partition("What B changed")[2]
        return CLAUDE.costing(0.35, CLAUDE.say(f"winner: {'B' if b_is_codex else 'A'}"))

    server.script(author)
    server.script(judge, marker=JUDGE)
    server.script(CLAUDE.costing(0.35, CLAUDE.say("verdict: lgtm")), marker=REVIEWER)
    providers = [word for each in (CLAUDE, CODEX) for word in ("--provider", f"{each.name}:{each.model}")]

    do(fleet, "Make it good.", "--name", "it", *providers, "--review", "--budget", "2")

    assert files_of(repo, "fleet/it/result")["src/code"] == "good-codex"
    assert fleet.statuses() == dict.fromkeys(["work", "work-1", "work-2", "work-judge", "work-review"], "DONE")
    assert {request.body["model"] for role in (JUDGE, REVIEWER) for request in server.requests(role)} == {CLAUDE.model}
    assert 1.8 < fleet.status()["total_cost"] < 2


def test_a_worker_that_reaches_its_cap_is_told_of_the_budget_flag(fleet, server):
    server.script(CLAUDE.costing(0.9, CLAUDE.shell("true")))
    said = do(fleet, "Go.", "--name", "it", "--provider", f"claude:{CLAUDE.model}", "--review", "--budget", "1", code=1)
    assert "max_budget_usd" in said.stdout and "with a larger --budget" in said.stdout


def test_a_larger_budget_goes_on_and_another_model_needs_consent(fleet, repo, server):
    edit, report = writes(CLAUDE, "good")
    server.script(CLAUDE.costing(0.9, CLAUDE.say("Not yet.")), edit, report)
    task = ("Make it good.", "--name", "it", "--provider", f"claude:{CLAUDE.model}")
    assert "budget is spent" in do(fleet, *task, "--budget", "1", code=1).stdout
    assert "with new settings" in do(fleet, *task, "--budget", "2").stderr
    assert fleet.workers()["work"]["revisions"] == 1

    plan = (fleet.root / "fleet.json").read_text()
    assert "paid for, again" in do(fleet, *task[:-1], "claude:opus", code=2).stderr
    assert (fleet.root / "fleet.json").read_text() == plan and len(server.requests()) == 3

    assert "holds another task" in do(fleet, "Make it bad.", "--name", "it", code=2).stderr
    shutil.rmtree(fleet.root)
    assert "branches of an earlier fleet" in do(fleet, "Make it bad.", "--name", "it", code=2).stderr


def test_a_running_task_keeps_its_options(fleet, server):
    server.script(hang())
    argv = fleet.argv("do", "Wait.", "--name", "it", root=False)
    with subprocess.Popen(argv, env=fleet.env, cwd=fleet.cwd, stdin=subprocess.DEVNULL) as first:
        try:
            server.wait_for(1)
            assert "running with other options" in do(fleet, "Wait.", "--name", "it", "--review", code=2).stderr
        finally:
            first.terminate()
    assert first.returncode == 143 and fleet.statuses() == {"work": "KILLED"}


@pytest.mark.parametrize("fault", ["--yes", "is not installed", "submodule"])
def test_a_launch_that_is_refused_leaves_nothing(fleet, repo, server, tmp_path, fault):
    if fault == "--yes":
        commit(repo, {"package.json": "{}"})  # set-up is a grant
    elif fault == "submodule":
        git(repo, "update-index", "--add", "--cacheinfo", f"160000,{git(repo, 'rev-parse', 'HEAD')},part")
        commit(repo, {".gitmodules": '[submodule "part"]\npath = part\nurl = ../part\n'}, "Add a submodule")
    else:
        (tmp_path / "git").symlink_to(shutil.which("git"))
        fleet.env["PATH"] = str(tmp_path)
    assert fault in do(fleet, "Make it good.", "--name", "it", code=2).stderr
    assert not (repo / ".fleets").exists() and not server.requests()
    assert git(repo, "for-each-ref", "--format=%(refname)") == "refs/heads/main"


def test_with_the_task_on_stdin_consent_is_asked_at_the_terminal(fleet, repo, server):
    commit(repo, {"package.json": json.dumps({"name": "it"})})
    server.script(CLAUDE.say("Done."))
    ours, theirs = pty.openpty()
    os.write(ours, b"y\n")
    argv = ["setsid", "--ctty", "--wait", "sh", "-c", 'echo Look. | "$@"', "sh"]
    argv += fleet.argv("do", "-", "--name", "it", "--check", "", root=False)
    try:
        streams = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.DEVNULL}
        subprocess.run(argv, env=fleet.env, cwd=repo, timeout=PATIENCE, check=True, **streams)
        assert b"Go ahead?" in os.read(ours, 10_000) and fleet.statuses() == {"work": "DONE"}
    finally:
        os.close(ours)
        os.close(theirs)
