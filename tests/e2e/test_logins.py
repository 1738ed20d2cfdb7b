"""Keys, tokens and subscription logins, lent to the real CLIs through fleet."""

import re
import time

import pytest

from tests.support.agents import AGENTS, KEY, REFRESH, require_offline
from tests.support.model_server import ModelServer, Step

NAMES = ("claude", "codex", "pi")
MODELS = {"claude": "claude-sonnet-4-5", "codex": "gpt-5.5", "pi": "anthropic/claude-sonnet-4-5"}


@pytest.fixture
def server():
    require_offline()
    with ModelServer() as server:
        yield server


def worker(name, **keys):
    return {"id": name, "task": f"TASK-{name}", "provider": name, "model": MODELS[name], **keys}


def subscribe(fleet, server, name, seconds):
    """Log the user in for so many seconds more. Returns the access token."""
    access, variables = AGENTS[name].subscribe(fleet.home, server, int(time.time()) + seconds)
    fleet.env |= variables
    return access


def settings(fleet):
    paths = (path for path in fleet.home.rglob("*") if path.is_file() and ".local" not in path.parts)
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


def test_an_expired_subscription_pauses_and_a_renewed_one_is_lent_but_never_touched(fleet, server):
    for name in NAMES:
        subscribe(fleet, server, name, -60)
    fleet.plan(*(worker(name, type="code-run") for name in NAMES))
    assert re.search(r"the (claude|codex|pi) login has expired", fleet.run(code=3).text)
    assert {(row["status"], row["attempts"]) for row in fleet.workers().values()} == {("PENDING", 0)}
    assert server.requests() == []

    tokens = {name: subscribe(fleet, server, name, 3600 + n) for n, name in enumerate(NAMES)}
    before = settings(fleet)
    search = f"grep -rl {REFRESH[:5]}''{REFRESH[5:]} ~/.[a-z]* --include=*.json; echo SEARCHED-$?"
    for name in NAMES:
        steps = AGENTS[name].shell(f"{search}; rm -r ~/.claude ~/.codex ~/.pi"), Step("Done.")
        server.script(*steps, marker=f"TASK-{name}")
    said = fleet.run().text
    for name, access in tokens.items():
        requests = server.requests(f"TASK-{name}")
        assert f"warning: The {name} login expires in " in said
        assert {request.key for request in requests} == {access} and "SEARCHED-1" in requests[-1].text
    kept = "".join(path.read_text(errors="replace") for path in fleet.root.rglob("*") if path.is_file())
    assert not any(secret in kept for secret in (*tokens.values(), REFRESH)) and settings(fleet) == before


def test_a_refused_subscription_pauses_without_a_retry_and_a_long_lived_token_is_preferred(fleet, server):
    subscribe(fleet, server, "claude", 86400)
    server.script(Step(status=401))
    said = fleet.plan(worker("claude", retries=0)).run(code=3).text
    assert "warning" not in said and fleet.statuses() == {"claude": "PENDING"}
    fleet.env["CLAUDE_CODE_OAUTH_TOKEN"] = KEY
    server.script(Step("Done."))
    fleet("resume")
    fleet("wait")
    assert server.requests()[-1].headers["authorization"] == f"Bearer {KEY}"


def test_no_login_is_refused_with_the_fix(fleet, server):
    assert "needs a login for codex, and there is none. set " in fleet.plan(worker("codex")).run(code=2).text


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
