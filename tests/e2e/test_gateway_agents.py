"""The five real CLIs behind the gateway, in fleet's sandbox, against a scripted model that poses as their vendor."""

import json
import secrets
import shlex
from typing import NamedTuple

import pytest

from fleet.agents.provider import PLACEHOLDER
from tests.support.agents import AGENTS, SLOW_AGENTS, require_offline
from tests.support.model_server import ModelServer, Step, hang

CLIS = AGENTS | SLOW_AGENTS


class Vendor(NamedTuple):
    host: str
    variable: str
    header: str
    path: str
    model: str
    rates: tuple[float, float]

    def call(self, key):
        """A command that asks the model directly, and prints the status of its answer."""
        body = json.dumps({"model": self.model, "prompt": "DIRECT"})
        words = ["-H", f"{self.header}{key}", "-d", body, f"https://{self.host}{self.path}"]
        return f"curl -sS -o /dev/null -w '%{{http_code}} ' {shlex.join(words)}"

    def cost(self, steps):
        return sum(step.usage.input * self.rates[0] + step.usage.output * self.rates[1] for step in steps) / 1e6


ANTHROPIC = Vendor(
    "api.anthropic.com", "ANTHROPIC_API_KEY", "x-api-key: ", "/v1/messages", "claude-sonnet-4-5", (3, 15)
)
OPENAI = Vendor("api.openai.com", "OPENAI_API_KEY", "Authorization: Bearer ", "/v1/responses", "gpt-5.5", (5, 30))
GOOGLE = Vendor(
    *("generativelanguage.googleapis.com", "GEMINI_API_KEY", "x-goog-api-key: "),
    *("/v1beta/models/gemini-3.1-pro-preview:generateContent", "gemini-3.1-pro-preview", (2, 12)),
)
VENDORS = {"claude": ANTHROPIC, "codex": OPENAI, "pi": OPENAI, "gemini": GOOGLE, "opencode": ANTHROPIC}


@pytest.fixture
def server():
    require_offline()
    with ModelServer() as server:
        yield server


def log_in(fleet, server, name, **config):
    """Give the user a key and nothing else, and plan one worker. Returns the key."""
    vendor, key = VENDORS[name], f"sk-{secrets.token_hex(16)}"
    fleet.env |= server.pose_as(vendor.host, folder=fleet.home) | {vendor.variable: key}
    worker = {"id": "a", "task": "TASK", "type": "code-run", "provider": name, "model": vendor.model}
    worker["services"] = [{"command": "sleep 600", "ready": "true"}]  # whose variables the worker can read too
    fleet.plan(worker | {"max_budget_usd": 1, "pass_env": [vendor.variable]}, config=config)
    return key


def search_for(key):
    """A command that lists where the key is, and where the placeholder is. It does not hold either itself."""
    files = '"$HOME" "$PWD" "$WORKER_OUTPUT_DIR/../../.." /tmp /run /etc /proc/[0-9]*/environ /proc/[0-9]*/cmdline'
    searches = (
        f"{{ env | grep -l '[{text[0]}]{text[1:]}'; grep -rlsa -D skip '[{text[0]}]{text[1:]}' {files}; }}"
        f' > "$WORKER_OUTPUT_DIR/{name}"'
        for name, text in (("key", key), ("placeholder", PLACEHOLDER))
    )
    return "; ".join(searches)


def output(fleet, name):
    return (fleet.root / "workers/a/output" / name).read_text()


@pytest.mark.parametrize("name", VENDORS)
def test_a_job_never_holds_its_key_and_its_own_calls_count_towards_its_cap(fleet, server, name):
    vendor, key = VENDORS[name], log_in(fleet, server, name)
    calls = "; ".join(vendor.call(each) for each in (PLACEHOLDER, "sk-someone-elses", PLACEHOLDER))
    command = f'{search_for(key)}; {{ {calls}; }} > "$WORKER_OUTPUT_DIR/answers" 2>&1'
    server.script(CLIS[name].shell(command).using(1000, 100), hang(), marker="TASK")
    server.script(Step("Dear.").using(2000, round(0.6e6 / vendor.rates[1])), marker="DIRECT")

    fleet.run(code=1)

    assert output(fleet, "key") == "" and "/environ" in output(fleet, "placeholder")
    assert output(fleet, "answers") == "200 200 400 "
    assert [(each.marker, each.key) for each in server.requests()] == [("TASK", key), *[("DIRECT", key)] * 2]
    assert "someone-elses" not in repr(server.requests()) and set(server.tunnels) == {f"{vendor.host}:443"}
    row = fleet.workers()["a"]
    assert (row["cost"], row["metered"]) == (pytest.approx(vendor.cost(server.served)), "gateway")
    assert "reached its cap of $1" in row["reason"] and "allow_hosts" not in row["reason"]


def test_without_the_gateway_the_same_search_finds_the_key(fleet, server):
    key = log_in(fleet, server, "claude", gateway=False)
    server.script(CLIS["claude"].shell(search_for(key)), Step("Done."))
    fleet.run()
    assert "/environ" in output(fleet, "key") and output(fleet, "placeholder") == ""
    assert fleet.workers()["a"]["metered"] == "cli"


def test_the_launch_says_that_fleets_default_model_overrides_the_users(fleet, server):
    log_in(fleet, server, "claude")
    fleet.env["ANTHROPIC_MODEL"] = "opus"
    server.script(Step("Done."))
    assert "not on 'opus'" in fleet.plan({"id": "a", "task": "TASK"}).run().text
    assert "sonnet" in server.requests()[0].body["model"]
    chosen = fleet.plan({"id": "a", "task": "TASK", "model": "sonnet"}, {"id": "b", "task": "TASK", "model": "sonnet"})
    assert "not on 'opus'" not in chosen.run().text and len(server.requests()) == 2  # and `a` is still done
