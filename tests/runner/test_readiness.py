"""What the launch says of a worker's login."""

import json
import os
import time

import pytest

from fleet.agents.claude import Claude
from fleet.agents.provider import Login, Request
from fleet.base.errors import FleetError
from fleet.runner.readiness import Needs

NEEDS = Needs("a", Request("claude"), {}, ())


@pytest.fixture
def environ(tmp_path):
    (tmp_path / "claude").touch(0o755)
    return {"HOME": str(tmp_path), "CLAUDE_CONFIG_DIR": str(tmp_path), "PATH": f"{tmp_path}:{os.defpath}"}


@pytest.mark.parametrize(("hours", "warns"), [(5, True), (11.9, True), (12.1, False)])
def test_a_login_that_will_not_last_the_night_is_a_warning(tmp_path, environ, hours, warns):
    saved = {"claudeAiOauth": {"accessToken": "dummy", "expiresAt": (time.time() + hours * 3600) * 1000}}
    (tmp_path / ".credentials.json").write_text(json.dumps(saved))
    assert ["`claude setup-token`" in warning for warning in NEEDS.check(environ)] == [True] * warns


def test_a_logins_own_warnings_are_shown(environ, monkeypatch):
    monkeypatch.setattr(Claude, "login", lambda *_: Login("a key", "", warnings=("Mind the model.",)))
    assert NEEDS.check(environ) == ["Mind the model."]


def test_a_cloud_login_that_cannot_be_lent_needs_its_grants_or_no_sandbox(environ, monkeypatch):
    monkeypatch.setattr(
        Claude, "login", lambda *_: Login(None, "grant it", ungranted=("/h/.aws/config", "/h/.aws/sso"))
    )
    for granted in ((), ("/h/.aws/config",), ("/h/.a",)):
        with pytest.raises(FleetError, match="grant it"):
            NEEDS._replace(granted=granted).check(environ)
    assert NEEDS._replace(granted=("/h/.aws",)).check(environ) == NEEDS.check(environ, sandboxed=False) == []
    assert NEEDS._replace(env={"AWS_CONTAINER_CREDENTIALS_FULL_URI": "http://localhost:9911"}).check(environ) == []


def test_a_base_url_that_model_api_cannot_use_is_refused_at_the_launch_and_not_quoted():
    def check(url):
        needs = NEEDS._replace(request=Request("command", model_api="openai"))
        return needs.check({"OPENAI_API_KEY": "key", "OPENAI_API_BASE": url})

    for url in (
        "llm.example/v1",
        "https://me:secret@llm.example",
        "http://llm.example:99999",
        "https://llm.example/a b",
    ):
        with pytest.raises(FleetError, match="cannot use OPENAI_API_BASE") as raised:
            check(url)
        assert "llm.example" not in str(raised.value)
    assert check("https://llm.example/team_7/v1/\n") == check("http://[::1]:4000") == []
