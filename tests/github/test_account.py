"""Finding the API, the repository and the token. Nothing here makes a request."""

import os

import pytest

from fleet.base.errors import FleetError
from fleet.github.account import find_account
from fleet.repo.repository import Repository
from tests.support.git import git, make_repository

GH = """#!/bin/sh
case "$*" in
  "auth token --hostname "github.com | *" "git.corp | *" "corp.ghe.com) echo "stored-for-$4" ;;
  *) [ -n "$GH_ENTERPRISE_TOKEN" ] && echo "$GH_ENTERPRISE_TOKEN" ;;
esac
"""


@pytest.fixture
def find(tmp_path, monkeypatch):
    (tmp_path / "gh").write_text(GH)
    (tmp_path / "gh").chmod(0o755)
    repo = make_repository(tmp_path / "repo")

    def find(url, **env):
        git(repo, "config", "remote.origin.url", url)
        with monkeypatch.context() as patch:
            for name in ("GH_TOKEN", "GITHUB_TOKEN", "GITHUB_API_URL", "GITHUB_REPOSITORY"):
                patch.delenv(name, raising=False)
            for name, value in {"PATH": f"{tmp_path}:{os.environ['PATH']}", **env}.items():
                patch.setenv(name, value)
            account = find_account(Repository(repo))
        return account.api, account.site, account.repository, account.token

    return find


def test_origin_names_the_repository_in_any_form(find):
    for url in (
        "https://github.com/a-b/c.d",
        "https://me:secret@GitHub.com/a-b/c.d.git/",
        "git@github.com:a-b/c.d.git",
        "ssh://git@ssh.github.com:443/a-b/c.d.git",
    ):
        assert find(url) == ("https://api.github.com", "https://github.com", "a-b/c.d", "stored-for-github.com")


def test_the_environment_comes_first(find):
    env = {"GITHUB_API_URL": "https://other.corp/api/v3/", "GITHUB_REPOSITORY": "x/y", "GITHUB_TOKEN": "second"}
    assert find("git@github.com:a/b", **env) == ("https://other.corp/api/v3", "https://other.corp", "x/y", "second")
    assert find("git@github.com:a/b", **env, GH_TOKEN="first")[3] == "first"


def test_a_host_gets_a_token_only_if_gh_has_one_stored_for_it(find):
    env = {"GH_TOKEN": "public", "GH_ENTERPRISE_TOKEN": "any"}
    assert find("git@git.corp:a/b", **env) == (
        "https://git.corp/api/v3",
        "https://git.corp",
        "a/b",
        "stored-for-git.corp",
    )
    assert find("git@corp.ghe.com:a/b", **env)[:2] == ("https://api.corp.ghe.com", "https://corp.ghe.com")
    with pytest.raises(FleetError, match="not known to be a GitHub"):
        find("https://github.com.example/a/b", **env)


@pytest.mark.parametrize(
    ("env", "said"),
    [
        ({}, "names no repository on GitHub"),
        ({"GITHUB_REPOSITORY": "a/.."}, "is not OWNER/NAME"),
        ({"GITHUB_REPOSITORY": "a/b", "GITHUB_API_URL": "http://git.corp"}, "must be a plain https"),
        ({"GITHUB_REPOSITORY": "a/b", "GITHUB_API_URL": "https://other.corp"}, "no token for other.corp"),
        ({"GITHUB_REPOSITORY": "a/b", "GH_TOKEN": "one\ntwo"}, "character that no token has"),
    ],
)
def test_what_is_missing_is_named(find, env, said):
    with pytest.raises(FleetError, match=said):
        find("/srv/shop.git", **env)
