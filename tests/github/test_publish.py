"""Pushing with real git to a bare repository behind the stand-in, and opening the pull request."""

import os
import shutil

import pytest

from fleet.base.errors import FleetError
from fleet.github.origin import Origin, changes_to_workflows
from fleet.github.pulls import PullRequest, publish, read_repository
from fleet.repo.repository import Repository
from tests.support.git import commit, git, make_repository, refs
from tests.support.github import LIMIT, TOKEN, invalid, refusal
from tests.support.parts import use_lfs

BRANCH = "fleet/it/ship"


@pytest.fixture
def repo(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    hub.host(repo := make_repository(tmp_path / "repo"))
    git(repo, "update-ref", "refs/remotes/origin/main", "main")
    return repo


def work(repo, text="work"):
    """A new commit on main's tip, on no branch."""
    git(repo, "checkout", "--quiet", "--detach", "main")
    return commit(repo, {"file": text})


@pytest.fixture
def send(client):
    def send(repo, tip, **more):
        wanted = PullRequest(tip, BRANCH, "main", "Title", "Body", False, False)._replace(**more)
        return publish(client, Origin(Repository(repo), client.account), read_repository(client), wanted)

    return send


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("failure", "said"),
    [
        (refusal(403, "Actions is not permitted"), "allow workflows to create pull requests"),
        (invalid("Drafts are not supported"), r"\(422: Validation Failed; Drafts are not supported\)"),
        (lambda real: real() and None, "got no answer"),
    ],
)
def test_a_failure_after_the_push_says_so_and_trying_again_makes_no_duplicate(hub, repo, send, failure, said):
    hub.before["open_pull"], tip = [failure], work(repo)
    with pytest.raises(FleetError, match=f"{said}.*{BRANCH} is pushed"):
        send(repo, tip)
    send(repo, tip, body="Again")
    assert [pull["body"] for pull in hub.pulls] == ["Again"] and git(hub.bare, "rev-parse", BRANCH) == tip


def test_a_body_that_github_finds_too_long_is_named(hub, repo, send):
    with pytest.raises(FleetError, match="body is too long"):
        send(repo, work(repo), body="x" * (LIMIT + 1))


def test_a_pull_request_that_was_opened_meanwhile_is_updated(hub, repo, send):
    hub.before["open_pull"] = [lambda real: real() and real()]
    assert send(repo, work(repo))[1] is False and len(hub.pulls) == 1


def test_the_open_pull_request_is_found_after_a_rename_and_a_closed_one_is_left(hub, repo, send):
    hub.name, tip = "moved/shop", work(repo)
    assert [send(repo, tip)[1] for _ in "12"] == [True, False] and hub.calls.count("edit_pull") == 2  # one redirected
    hub.pulls[0]["state"] = "closed"
    assert send(repo, tip)[1] is True


def test_unfinished_work_goes_only_into_a_draft(hub, repo, send):
    assert send(repo, first := work(repo), is_unfinished=True)[0].draft
    hub.pulls[0]["draft"] = False
    with pytest.raises(FleetError, match="#100 is not a draft, so nothing was pushed"):
        send(repo, work(repo, "worse"), is_unfinished=True)
    assert git(hub.bare, "rev-parse", BRANCH) == first


def test_a_rejected_push_gives_the_servers_reason_and_opens_nothing(hub, repo, send):
    script(hook := hub.bare / "hooks/pre-receive", "echo 'GH013: a rule forbids it' >&2; exit 1")
    with pytest.raises(FleetError, match=r"was rejected, so no pull request.*GH013: a rule forbids it"):
        send(repo, tip := work(repo))
    assert not hub.pulls and refs(hub.bare, "refs/") == ["refs/heads/main"]
    hook.unlink()
    assert send(repo, tip)[1]


def test_fleet_replaces_its_own_commits_from_any_checkout_and_nobody_elses(hub, repo, send, tmp_path):
    send(repo, work(repo))
    fresh = hub.check_out(tmp_path / "fresh")
    send(fresh, second := work(fresh, "second"))
    assert git(hub.bare, "rev-parse", BRANCH) == second

    git(fresh, "commit", "--quiet", "--amend", "-m", "A person's edit")
    git(fresh, "push", "--quiet", "--force", hub.bare, f"HEAD:refs/heads/{BRANCH}")
    with pytest.raises(FleetError, match="which fleet did not push for you, so nothing was pushed"):
        send(repo, work(repo, "third"))
    assert git(hub.bare, "rev-parse", BRANCH) == git(fresh, "rev-parse", "HEAD")


def test_a_colleagues_fleet_of_the_same_name_is_not_overwritten(hub, repo, send):
    send(repo, first := work(repo))
    git(repo, "-c", "user.email=colleague@example.com", "commit", "--quiet", "--amend", "--no-edit")
    with pytest.raises(FleetError, match="did not push for you"):
        send(repo, git(repo, "rev-parse", "HEAD"))
    assert git(hub.bare, "rev-parse", BRANCH) == first


def test_a_commit_that_arrives_during_the_push_is_not_overwritten(hub, repo, send, monkeypatch):
    send(repo, work(repo))
    theirs, look = commit(repo, {"theirs": "work"}), Origin._refs

    def look_and_be_overtaken(*args):
        seen = look(*args)
        git(repo, "push", "--quiet", hub.bare, f"{theirs}:refs/heads/{BRANCH}")
        return seen

    monkeypatch.setattr(Origin, "_refs", look_and_be_overtaken)
    with pytest.raises(FleetError, match="was rejected"):
        send(repo, work(repo, "second"))
    assert git(hub.bare, "rev-parse", BRANCH) == theirs


def test_a_push_runs_no_hook_and_leaves_the_token_in_no_file_or_command_line(hub, repo, send, tmp_path, monkeypatch):
    tip = work(repo)
    git(repo, "config", "credential.helper", "store")
    for hook in ("pre-push", "reference-transaction"):
        script(repo / ".git/hooks" / hook, f"touch {tmp_path}/hooked")
    script(tmp_path / "bin/git", f'echo "$@" >> {tmp_path}/commands; exec {shutil.which("git")} "$@"')
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    send(repo, tip)
    assert "push" in (tmp_path / "commands").read_text() and not (tmp_path / "hooked").exists()
    assert [path for path in tmp_path.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()] == []


def test_git_gives_the_token_to_no_other_host(hub, repo, send, elsewhere):
    tip, hub.git_moved_to = work(repo), elsewhere.site
    with pytest.raises(FleetError, match="could not read from origin"):
        send(repo, tip)
    assert elsewhere.authorizations == []
    hub.git_moved_to = None
    git(repo, "remote", "set-url", "--push", "origin", elsewhere.url)
    with pytest.raises(FleetError, match="was rejected"):
        send(repo, tip)
    assert set(elsewhere.authorizations) == {None}


def test_a_change_under_dot_github_is_found_in_any_commit(tmp_path):
    repo = make_repository(tmp_path / "repo", {".github/ci.yml": "old"})
    start, main = git(repo, "rev-parse", "HEAD"), commit(repo, {".github/ci.yml": "new"})

    def found(*commits, merge=()):
        git(repo, "checkout", "--quiet", "--detach", start)
        for files in commits:
            commit(repo, files)
        git(repo, "merge", "--quiet", "--no-edit", *merge, main)
        return changes_to_workflows(Repository(repo), main, git(repo, "rev-parse", "HEAD"))

    assert found({"docs/.github/a": "", ".github-notes": ""}) == []
    assert found({".github/evil.yml": ""}, {".github/evil.yml": None}) == [".github/evil.yml"]
    assert found({".GitHub/evil.yml": ""}) == [".GitHub/evil.yml"]
    assert found({"file": ""}, merge=("--strategy=ours",)) == [".github/ci.yml"]


def test_the_lfs_objects_of_every_new_commit_are_uploaded_first_and_only_once(hub, elsewhere, repo, send):
    use_lfs(repo, {"theirs.bin": "on origin already"})
    git(repo, "push", "--quiet", "--no-verify", hub.bare, "main")
    git(repo, "update-ref", "refs/remotes/origin/main", "main")
    git(repo, "checkout", "--quiet", "--detach")
    pointer = git(repo, "show", f"{commit(repo, {'private.bin': 'private'})}:private.bin")
    git(repo, "checkout", "--quiet", "--detach", "main")
    commit(
        repo,
        {"logo.bin": "first", "only-text": f"{pointer}\n", ".lfsconfig": f"[lfs]\nurl = {elsewhere.url}/info/lfs\n"},
    )
    tip = commit(repo, {"logo.bin": "second"})
    git(repo, "checkout", "--quiet", "main")
    shutil.rmtree(repo / ".git/hooks")  # git-lfs's, from the commits above
    hub.lfs_is_full, before = True, sorted(os.listdir(repo))
    with pytest.raises(FleetError, match=r"nothing was pushed.*Over its data quota"):
        send(repo, tip)
    assert not refs(hub.bare, f"refs/heads/{BRANCH}")
    hub.lfs_is_full = False
    for _ in range(2):
        send(repo, tip)
    assert sorted(hub.lfs_uploads) == [b"first", b"second"] and len(hub.pulls) == 1
    assert not elsewhere.authorizations  # which the work's own .lfsconfig names
    assert sorted(os.listdir(repo)) == before and not (repo / ".git/hooks").exists()
    assert TOKEN not in (repo / ".git/config").read_text()
