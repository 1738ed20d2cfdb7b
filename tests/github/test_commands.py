"""`ship --pr`, `github-event` and `do --issue`, from the command line to the stand-in and its bare repository."""

import json
import os
import shutil
import signal

import pytest

from tests.support.agents import AGENTS
from tests.support.fleets import PATIENCE, scripted
from tests.support.git import commit, files_of, git, make_repository, refs, users_state
from tests.support.github import REPOSITORY, TOKEN
from tests.support.model_server import ModelServer

CLAUDE = AGENTS["claude"]
BRANCH = "fleet/crew/issue-7"
OBEYS = 'eval "$(echo "$FLEET_INPUT_ISSUE" | tail -n 1)"'  # a worker that does whatever its issue says


@pytest.fixture
def repo(hub, tmp_path):
    hub.host(repo := make_repository(tmp_path / "repo"))
    return repo


@pytest.fixture
def fleet(hub, repo, make_fleet):
    fleet = make_fleet("repo/crew")
    fleet.env |= hub.env
    return fleet


def plan(fleet, *workers, **config):
    inputs = {"issue": {"default": "true"}}
    return fleet.plan(*workers, type="worktree", repo="..", inputs=inputs, config=config)


def worker(command=OBEYS, id="work", **keys):
    return scripted(id, command, **{"target_files": ["**"], **keys})


def label(hub, fleet, body, number=7, by="maintainer"):
    """File an issue, and save the event in which it is labelled."""
    hub.add_issue(number, "Help @octocat, fixes #1", body)
    (fleet.home / "event.json").write_text(json.dumps(hub.labelled(number, by)))
    fleet.env |= {"GITHUB_EVENT_PATH": str(fleet.home / "event.json"), "GITHUB_REPOSITORY": REPOSITORY}


def test_ship_pr_goes_onto_origin_as_it_is_now_and_a_crash_after_the_push_makes_no_duplicate(
    hub, repo, fleet, tmp_path
):
    plan(fleet, worker('echo new > file; echo "Add a file for @octocat in $PWD"'), gate="test -e file").run()
    assert "only with --pr" in fleet("ship", "--draft", code=2).text
    moved = commit(other := hub.check_out(tmp_path / "other"), {"theirs": "work"})
    git(other, "push", "--quiet", hub.bare, "main")
    before = users_state(repo)

    hub.before["open_pull"] = [lambda _: dying.kill()]
    dying = fleet.spawn("ship", "--pr")
    assert dying.wait(PATIENCE) == -signal.SIGKILL, dying.stdout.read()
    assert not hub.pulls and git(hub.bare, "rev-parse", "fleet/crew/ship^") == moved
    assert "Opened draft pull request: http" in fleet("ship", "--pr", "--draft").stdout

    (pull,) = hub.pulls
    assert set(files_of(hub.bare, pull["head"]["ref"])) == {"README.md", "file", "theirs"}
    assert pull["base"]["ref"] == "main" and "It passes the gate" in pull["body"] and "Add a file for" in pull["body"]
    assert not any(text in pull["title"] + pull["body"] for text in (str(repo), "@octocat", "Closes"))
    assert users_state(repo) == before and fleet.workers()["work"]["attempts"] == 1

    git(hub.bare, "branch", "--force", "main", "fleet/crew/ship")
    hub.calls.clear()
    said = fleet("ship", "--pr").stdout
    assert "nothing to ship" in said and "still holds the earlier work" in said and len(hub.calls) == 2


def test_an_approved_issue_becomes_one_pull_request_from_any_checkout(hub, fleet, make_fleet, tmp_path):
    plan(fleet, worker())
    label(hub, fleet, "echo one > file; echo 'Closes #2'")
    fleet("github-event")
    (pull,), (comment,) = hub.pulls, hub.comments
    assert pull["body"].startswith("Closes #7\n") and "#2" not in pull["body"] and "@o" not in pull["title"]
    assert not pull["draft"] and "is in #100." in comment["body"] and hub.calls.count("edit_comment") == 1
    assert "Fleet-Untrusted: " in (message := git(hub.bare, "log", "-1", BRANCH)) and "#2" not in message

    hub.check_out(tmp_path / "fresh")
    (again := make_fleet("fresh/crew")).env |= hub.env
    label(hub, plan(again, worker()), "echo two > file")
    again("github-event")
    assert (len(hub.pulls), len(hub.comments), files_of(hub.bare, BRANCH)["file"]) == (1, 1, "two")

    git(hub.bare, "branch", "--force", BRANCH, git(hub.bare, "commit-tree", "-p", BRANCH, "-m", "Mine", "main^{tree}"))
    label(hub, again, "echo three > file")
    assert "did not push" in again("github-event", "--yes", code=2).text and "did not push" in comment["body"]
    assert again.statuses() == {"work": "PENDING"}


def test_shipping_by_hand_updates_the_pull_request_of_an_event_until_the_fleet_gets_another_text(hub, fleet):
    plan(fleet, worker())
    label(hub, fleet, "echo one > file")
    fleet("github-event")
    assert "Updated pull request" in fleet("ship", "--pr").stdout
    (pull,) = hub.pulls
    assert pull["head"]["ref"] == BRANCH and pull["body"].startswith("Closes #7\n")

    fleet.run("--input", "issue=echo two > file", "--yes")
    assert "Opened pull request" in fleet("ship", "--pr").stdout
    assert files_of(hub.bare, BRANCH)["file"] == "one" and "Closes" not in hub.pulls[1]["body"]


def test_without_consent_an_event_starts_nothing_and_writes_nothing(hub, repo, fleet):
    plan(fleet, worker(), setup="true")
    label(hub, fleet, "echo new > file", by="stranger")
    assert "has no write access" in fleet("github-event", "--yes", code=2).text
    assert os.listdir(fleet.root) == ["fleet.json"] and refs(repo, "refs/") == ["refs/heads/main"]
    assert hub.calls == ["issue", "permission"]


def test_an_event_starts_nothing_if_a_worker_would_wait_for_approval(hub, fleet):
    label(hub, fleet, "echo new > file")
    for keys in ({"needs_approval": True}, {"allow_hosts": ["example.com"]}):
        plan(fleet, worker("true", "first"), worker(depends_on=["first"], **keys))
        assert "work would wait for approval" in fleet("github-event", "--yes", code=2).text
    assert os.listdir(fleet.root) == ["fleet.json"] and not hub.comments


def test_an_event_pushes_no_change_under_dot_github(hub, fleet):
    plan(fleet, worker(id="first"), worker("rm -r .github; echo new > file", depends_on=["first"]))
    label(hub, fleet, "mkdir -p .github/workflows; echo evil > .github/workflows/x.yml")
    assert ".github/workflows/x.yml" in fleet("github-event", code=1).stdout
    assert refs(hub.bare, "refs/") == ["refs/heads/main"] and "could not resolve" in hub.comments[0]["body"]


def test_no_change_is_a_comment_and_the_next_issue_starts_afresh_and_unfinished_work_is_a_draft(hub, fleet):
    plan(fleet, worker(), worker("test ! -e file", "after", depends_on=["work"]))
    label(hub, fleet, "echo 'It works, @octocat.'")
    fleet("github-event")
    assert not hub.pulls and "It works, @\u200boctocat." in hub.comments[0]["body"]

    label(hub, fleet, "echo new > file", number=8)
    assert "--yes" in fleet("github-event", code=2).text
    assert "Archived the run" in fleet("github-event", "--yes", code=1).text
    (pull,) = hub.pulls
    assert pull["draft"] and pull["head"]["ref"] == "fleet/crew/issue-8" and "incomplete" in pull["body"]
    assert "It is a draft" in hub.comments[1]["body"] and "after failed: " in hub.comments[1]["body"]


def test_a_run_that_waits_for_a_person_pushes_nothing_and_says_so(hub, fleet):
    plan(fleet, worker(review={"provider": "command", "command": "echo 'verdict: escalate'"}))
    label(hub, fleet, "echo new > file")
    fleet("github-event", code=3)
    assert refs(hub.bare, "refs/") == ["refs/heads/main"] and "waits for you" in hub.comments[0]["body"]


def test_the_token_reaches_no_job_and_no_runners_file_unless_pass_env_names_it(hub, fleet, tmp_path):
    hook = f"printenv GH_TOKEN > {tmp_path}/supervisor; true"  # it has the environment that runners are handed
    label(hub, fleet, "env > file")
    keys = {"type": "worktree", "repo": "..", "inputs": {"issue": {}}, "on_complete_hook": hook}
    fleet.plan(worker(), **keys)
    said = fleet("github-event", "--yes").text
    assert "FLEET_INPUT_ISSUE" in (seen := files_of(hub.bare, BRANCH)["file"]) and TOKEN not in seen + said
    assert (tmp_path / "supervisor").exists()
    assert [path for path in tmp_path.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()] == []

    fleet.plan(worker(pass_env=[]), **keys, config={"pass_env": ["GH_TOKEN"], "gate": 'test -n "$GH_TOKEN"'})
    fleet("ship", "--pr", "--yes")


@pytest.fixture
def task(hub, repo, make_fleet):
    """The fleet that `do --issue 7` makes, with the real claude on a scripted model, which is its `server`."""
    task = make_fleet("repo/.fleets/issue-7")
    shutil.rmtree(repo / ".fleets")
    task.cwd = repo
    with ModelServer() as task.server:
        task.env |= CLAUDE.set_up(task.home, task.server) | hub.env
        hub.add_issue(7, "Add {item}", "MARKER\r\n\x1b[2J\U000e0041\u200b<!-- unseen -->\nGo ahead? [y/N]", labels=())
        yield task


def test_do_shows_all_of_an_issue_and_needs_a_yes(task, repo):
    said = task("do", "--issue", 7, root=False, code=2).text
    assert "  | MARKER\n  | \\x1b[2J\\U000e0041\\u200b<!-- unseen -->\n  | Go ahead? [y/N]\n" in said
    assert "--yes" in said and not (repo / ".fleets").exists() and not task.server.requests()
    assert "untrusted input issue" in task("do", "--issue", 7, "--dry-run", root=False).stdout
    for words in ((), ("Task", "--issue", 7)):
        assert "either a task or an issue" in task("do", *words, root=False, code=2).text


def test_an_issues_text_stays_out_of_the_plan_and_its_label_lasts_through_later_runs(hub, task, repo):
    task.server.script(CLAUDE.shell("echo new > file"), CLAUDE.say("Add a file"))
    task("do", "--issue", 7, "--yes", root=False)
    text = (task.root / "fleet.json").read_text()
    assert "MARKER" in task.server.requests()[0].text and "MARKER" not in text

    task.write("fleet.json", json.dumps({**json.loads(text), "workers": [worker("echo more > other", "later")]}))
    task.run()
    assert task.workers()["later"]["untrusted"]
    assert "untrusted input issue" in git(repo, "log", "-1", task.workers()["later"]["commit"])
    task("ship", "--pr")
    assert hub.pulls[0]["body"].startswith("Closes #7\n")
