"""The gateway in real fleets, with scripted programs as its callers."""

import json
import subprocess
import sys

import pytest

from fleet.agents.provider import PLACEHOLDER
from tests.support.agents import KEY
from tests.support.fakes import answer, fake_claude, response
from tests.support.fleets import scripted, until
from tests.support.model_server import ModelServer, Step

A_DOLLAR = Step("Hello.").using(input=0, output=100_000)
PRICED = {"price": {"input": 0, "output": 10}}
URLS = {
    "anthropic": "$ANTHROPIC_BASE_URL/v1/messages",
    "openai": "$OPENAI_BASE_URL/chat/completions",
    "gemini": "$GOOGLE_GEMINI_BASE_URL/v1beta/models/own:generateContent",
}
HOSTS = ("api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com")


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


def call(api="anthropic", text="", options=""):
    body = json.dumps({"model": "own", "text": text})
    return f"curl -sS {options} -H 'x-api-key: another-key' -d '{body}' \"{URLS[api]}\""


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_a_program_reaches_each_vendor_with_a_key_that_it_never_holds_and_stops_at_its_cap(fleet, server):
    server.script(A_DOLLAR)
    fleet.env |= server.pose_as(*HOSTS, folder=fleet.home)
    fleet.env |= dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), KEY)
    look = f"cat /proc/*/environ /proc/*/cmdline | grep -c {KEY[:-1]}[{KEY[-1]}]"
    workers = [scripted(api, f"{look}; {call(api, 'A-BODY')}", model_api=api, **PRICED) for api in URLS]
    careless = f"for n in 1 2 3 4; do {call()}; done; exit 0"
    workers.append(scripted("careless", careless, model_api="anthropic", max_budget_usd=1.5, **PRICED))
    workers.append(scripted("endless", f"while :; do {call()}; sleep 1; done", model_api="anthropic", **PRICED))
    workers.append(scripted("stubborn", "curl -sS https://api.anthropic.com/v1/messages", model_api="anthropic"))
    fleet.plan(*workers, scripted("plain", "env")).run(code=1)

    rows = fleet.workers()
    assert {id: (row["status"], row["cost"], row["metered"]) for id, row in rows.items()} == {
        **dict.fromkeys(URLS, ("DONE", 1, "gateway")),
        "careless": ("FAILED", 2, "gateway"),
        "endless": ("FAILED", 1, "gateway"),
        "stubborn": ("FAILED", 0, "gateway"),
        "plain": ("DONE", 0, None),
    }
    assert "Have the program use $ANTHROPIC_BASE_URL" in rows["stubborn"]["reason"]
    assert "its cap of $1.50 (max_budget_usd)" in rows["careless"]["reason"]
    assert all(
        fleet.result(api).startswith("0\n") and "Hello." in fleet.result(api).replace('"}, {"text": "', "")
        for api in URLS
    )
    assert len(server.served) == 6 and {request.key for request in server.requests()} == {KEY}
    assert "_API_KEY" not in fleet.result("plain") and KEY.encode() not in everything_in(fleet.root)
    assert "api.openai.com:443" in fleet("view", "openai").text


@pytest.mark.parametrize(("flags", "sandbox"), [(["--no-sandbox"], "bwrap"), ([], "srt")])
def test_model_api_works_on_the_other_back_ends(fleet, server, flags, sandbox):
    server.script(A_DOLLAR)
    fleet.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": server.url, "FLEET_SANDBOX": sandbox}
    fleet.env["http_proxy"] = "http://127.0.0.1:1"
    stranger = 'ANTHROPIC_BASE_URL=$(echo "$ANTHROPIC_BASE_URL" | cut -d/ -f1-3)'
    script = f"{call()}; {stranger}; {call()}"
    fleet.plan(scripted("a", script, model_api="anthropic", max_budget_usd=5, **PRICED)).run(*flags)
    assert ("outside the base URL" in fleet.result("a")) == bool(flags)  # only there can other users reach it
    assert fleet.workers()["a"]["cost"] == len(server.served) == (1 if flags else 2)


def test_a_programs_refused_key_is_not_tried_again_and_a_missing_one_starts_nothing(fleet, server):
    server.script(Step("invalid x-api-key", status=401))
    fleet.plan(scripted("a", call(options="-f"), model_api="anthropic", retries=2))
    assert "set ANTHROPIC_API_KEY" in fleet.run(code=None).text and not (fleet.root / ".fleet/run/jobs").exists()
    fleet.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": server.url}
    said = fleet.run(code=None).text
    assert "invalid x-api-key" in said and len(server.requests()) == 1


@pytest.mark.parametrize(
    ("host", "through"), [("llm.corp.test", ""), ("llm.corp.test", "--proxytunnel"), ("0.0.0.0", "")]
)
def test_calls_that_an_agent_does_not_report_are_counted_at_once_and_noticed(fleet, server, host, through):
    server.script(A_DOLLAR)
    fleet.env |= {"ANTHROPIC_BASE_URL": f"http://{host}:{server.server_port}", "HTTP_PROXY": server.url}
    fake_claude(fleet, f"{call(options=through)} > /dev/null; {fleet.hold('called')}; {response()}")
    fleet.plan({"id": "a", "task": "Work.", "max_budget_usd": 5, **PRICED}, signals=True).launch()
    fleet.await_signal("called")
    until(lambda: fleet.workers()["a"]["cost"] == 1)
    fleet.release("called")
    assert "The gateway counted $1.00, and claude reported" in fleet("wait", code=None).text


def test_a_service_trusts_the_gateway_that_answers_for_the_vendor(fleet, server):
    server.script(A_DOLLAR)
    fake_claude(fleet, answer())
    fleet.env |= server.pose_as(HOSTS[0], folder=fleet.home)
    service = {"command": f"ANTHROPIC_BASE_URL=https://{HOSTS[0]}; {call()} && touch $TMPDIR/up && sleep 600"}
    services = [{**service, "ready": "test -e $TMPDIR/up"}]
    fleet.plan(
        {"id": "a", "task": "Work.", "type": "code-run", "max_budget_usd": 5, "services": services, **PRICED}
    ).run()
    assert fleet.workers()["a"]["cost"] == 1


def test_a_service_gets_the_placeholder_and_the_gateway_although_pass_env_names_the_key(fleet, server):
    server.script(A_DOLLAR)
    fleet.env |= {"ANTHROPIC_API_KEY": KEY, "A_COPY": f"key={KEY}", "ANTHROPIC_BASE_URL": server.url}
    command = f'{call()} && echo "$ANTHROPIC_API_KEY $A_COPY" > $TMPDIR/up && sleep 600'
    look = f"cat /proc/*/environ /proc/*/cmdline | grep -c {KEY[:-1]}[{KEY[-1]}]; cat $TMPDIR/up"
    keys = {
        "pass_env": ["ANTHROPIC_API_KEY", "A_COPY"],
        "services": [{"command": command, "ready": "test -s $TMPDIR/up"}],
    }
    fleet.plan(scripted("a", look, model_api="anthropic", max_budget_usd=5, **keys, **PRICED)).run()
    assert fleet.result("a").split() == ["0", PLACEHOLDER, f"key={PLACEHOLDER}"]
    assert [request.key for request in server.requests()] == [KEY] and fleet.workers()["a"]["cost"] == 1


def test_a_job_that_needs_no_gateway_imports_none_of_it():
    imports = "import sys, fleet.runner.main, fleet.agents.command, fleet.sandbox.bubblewrap; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", imports], capture_output=True, text=True, check=True).stdout.split()
    assert "fleet.runner.meter" in loaded and not {"fleet.runner.gateway", "ssl", "h11", "cryptography"} & {*loaded}
