"""Keys, tokens and subscription logins, lent to the real CLIs through fleet."""

import base64
import json
import time

import pytest

from tests.support.agents import AGENTS, KEY, require_offline
from tests.support.git import write
from tests.support.model_server import ModelServer, Step

NAMES = ("claude", "codex", "pi")
REFRESH = "dummy-refresh-token"
MODELS = {"claude": "claude-sonnet-4-5", "codex": "gpt-5.5", "pi": "anthropic/claude-sonnet-4-5"}


@pytest.fixture
def server():
    require_offline()
    with ModelServer() as server:
        yield server


def worker(name, **keys):
    return {"id": name, "task": f"TASK-{name}", "provider": name, "model": MODELS[name], **keys}


def web_token(**claims):
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims, "signature"))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def subscribe(fleet, server, name, seconds):
    """Log the user in, as the CLI would, for so many seconds more. Returns the access token."""
    expires = int(time.time()) + seconds
    access = web_token(exp=expires) if name == "codex" else f"sk-ant-oat01-dummy-{expires}"
    if name == "claude":
        fleet.env["ANTHROPIC_BASE_URL"] = server.url
        tokens = {"accessToken": access, "refreshToken": REFRESH, "expiresAt": expires * 1000}
        files = {".claude/.credentials.json": {"claudeAiOauth": tokens}}
    elif name == "codex":
        urls = f'openai_base_url = "{server.url}/v1"\nchatgpt_base_url = "{server.url}"'
        write(fleet.home, {".codex/config.toml": urls})
        tokens = {"id_token": web_token(email="a@example.com"), "access_token": access, "refresh_token": REFRESH}
        files = {".codex/auth.json": {"auth_mode": "chatgpt", "tokens": {**tokens, "account_id": "a"}}}
    else:
        tokens = {"type": "oauth", "access": access, "refresh": REFRESH, "expires": expires * 1000}
        files = {".pi/agent/auth.json": {"anthropic": tokens}}
        files[".pi/agent/models.json"] = {"providers": {"anthropic": {"baseUrl": server.url}}}
    write(fleet.home, {path: json.dumps(content) for path, content in files.items()})
    return access


def settings(fleet):
    paths = (path for path in fleet.home.rglob("*") if path.is_file() and ".local" not in path.parts)
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


@pytest.mark.parametrize("name", NAMES)
def test_an_expired_subscription_pauses_and_a_renewed_one_is_lent_but_never_touched(fleet, server, name):
    subscribe(fleet, server, name, -60)
    fleet.plan(worker(name, type="code-run"))
    assert f"the {name} login has expired" in fleet.run(code=3).text
    row = fleet.workers()[name]
    assert (row["status"], row["attempts"], server.requests()) == ("PENDING", 0, [])

    access, agent = subscribe(fleet, server, name, 3600), AGENTS[name]
    before = settings(fleet)
    search = f"grep -rl {REFRESH[:5]}''{REFRESH[5:]} ~/.[a-z]* --include=*.json; echo SEARCHED-$?"
    server.script(agent.shell(f"{search}; rm -r ~/.claude ~/.codex ~/.pi"), agent.say("Done."))
    assert f"warning: The {name} login expires in " in fleet.run().text
    assert {request.key for request in server.requests()} == {access}
    assert "SEARCHED-1" in server.requests()[-1].text and settings(fleet) == before
    kept = "".join(path.read_text(errors="replace") for path in fleet.root.rglob("*") if path.is_file())
    assert access not in kept and REFRESH not in kept


def test_a_login_that_the_provider_says_has_expired_pauses_and_uses_no_retry(fleet, server):
    subscribe(fleet, server, "claude", 86400)
    server.script(Step(status=401))
    said = fleet.plan(worker("claude", retries=0)).run(code=3).text
    assert "warning" not in said and fleet.statuses() == {"claude": "PENDING"}
    server.script(Step("Done."))
    fleet("resume")
    fleet("wait")


def test_a_long_lived_token_is_preferred_to_the_saved_login(fleet, server):
    subscribe(fleet, server, "claude", -60)
    fleet.env["CLAUDE_CODE_OAUTH_TOKEN"] = KEY
    server.script(Step("Done."))
    fleet.plan(worker("claude")).run()
    assert server.requests()[0].headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize("name", NAMES)
def test_no_login_is_refused_with_the_fix(fleet, server, name):
    assert f"needs a login for {name}, and there is none. set " in fleet.plan(worker(name)).run(code=2).text


def test_a_plan_sends_the_users_key_elsewhere_only_with_consent(fleet, server):
    fleet.env |= AGENTS["claude"].set_up(fleet.home, server)
    with ModelServer() as elsewhere:
        elsewhere.script(Step("From elsewhere."))
        fleet.plan(worker("claude", env={"ANTHROPIC_BASE_URL": elsewhere.url}))
        assert f"env ANTHROPIC_BASE_URL={elsewhere.url}: " in fleet("run", code=2).text
        assert elsewhere.requests() == []
        fleet.run()
    assert (elsewhere.requests()[0].key, server.requests()) == (KEY, [])


def test_a_variable_that_is_no_grant_chooses_no_login(fleet, server):
    """Pi's settings can name any variable, so this stands for one that a provider reads and the rule misses."""
    pi = AGENTS["pi"]
    pi.set_up(fleet.home, server)
    models = fleet.home / ".pi/agent/models.json"
    models.write_text(models.read_text().replace("SCRIPTED_PI_KEY", "ODD_NAME"))
    plan = {"id": "a", "task": "Go.", **pi.plan}
    assert "set ODD_NAME" in fleet.plan({**plan, "env": {"ODD_NAME": "from-the-plan"}}).run(code=2).text
    fleet.env["ODD_NAME"] = KEY
    server.script(Step("Done."))
    fleet.plan({**plan, "env": {"COLOUR": "blue"}})("run")
    assert server.requests()[0].key == KEY
