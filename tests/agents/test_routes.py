"""Which logins stay outside the sandbox, and what the job gets in their place. No CLI runs here."""

import json
import tomllib
from pathlib import Path

import pytest

from fleet.agents import provider
from fleet.agents.home import FOLDER
from fleet.agents.prices import Price
from fleet.agents.provider import PLACEHOLDER, McpServer, Request, Site
from fleet.agents.types import TYPES

KEY, OTHER = "sk-real-key-0123456789", "real-other-0123456789"
URL = "https://llm.example/v1"
CODEX, PI, PI_LOGINS = ".codex/config.toml", ".pi/agent/models.json", ".pi/agent/auth.json"
OPENCODE, OPENCODE_LOGINS = ".config/opencode/opencode.json", ".local/share/opencode/auth.json"


def codex(lines, url=URL):
    return {CODEX: f'model_provider = "a"\n[model_providers.a]\nbase_url = "{url}"\n{lines}'}


def pi(**entry):
    return {PI: {"providers": {"a": {"baseUrl": URL, "api": "openai-completions", "models": [{"id": "m"}], **entry}}}}


def opencode(npm="@ai-sdk/openai-compatible", **options):
    return {OPENCODE: {"model": "a/m", "provider": {"a": {"npm": npm, "options": {"baseURL": URL, **options}}}}}


def start(bench, name, set_up, *, passed=(), intercepts=True, sandboxed=True, gateway=True, **keys):
    """`set_up` has the user's variables, and their files by path. Returns the invocation and the log's notes."""
    for key, value in set_up.items():
        if key.startswith("."):
            bench.save(bench.user / key, value if isinstance(value, str) else json.dumps(value))
        else:
            bench.environ[key] = value
    site = Site(bench.environ, bench.home, bench.home, str(bench.work), (), (), sandboxed, passed, lambda _: intercepts)
    launch, reader = provider(name).start(Request(name, TYPES["research"].tools, gateway=gateway, **keys), site)
    return launch, [event.text for event in reader.feed("")]


def seen_by_the_job(bench, launch):
    return repr((launch.argv, launch.env)) + bench.private_text()


WITHHELD = {
    "claude, key": ("claude", {"ANTHROPIC_API_KEY": KEY + "\n"}, "", {"x-api-key": KEY}),
    "claude, saved key": ("claude", {".claude.json": {"primaryApiKey": KEY}}, "", {"x-api-key": KEY}),
    "claude, unused token": (
        *("claude", {"ANTHROPIC_API_KEY": KEY, "CLAUDE_CODE_OAUTH_TOKEN": f"sk-ant-oat01-{OTHER}"}),
        *("", {"x-api-key": KEY}),
    ),
    "claude, token and headers": (
        "claude",
        {
            ".claude/settings.json": {"env": {"ANTHROPIC_AUTH_TOKEN": KEY, "ANTHROPIC_BASE_URL": URL}},
            "ANTHROPIC_CUSTOM_HEADERS": f"X-Team: blue\nX-Proxy-Key: {OTHER}\nX-Again: {KEY}",
        },
        *("", {"authorization": f"Bearer {KEY}", "x-proxy-key": OTHER, "x-again": KEY}),
    ),
    "claude, no key": ("claude", {"ANTHROPIC_BASE_URL": "http://localhost:4000"}, "", {}),
    "codex, key": ("codex", {"OPENAI_API_KEY": OTHER, ".codex/auth.json": {"OPENAI_API_KEY": KEY}}, KEY, {}),
    "codex, base URL": ("codex", {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": URL}, KEY, {}),
    "codex, token": ("codex", codex(f'experimental_bearer_token = "{KEY}"'), KEY, {}),
    "codex, unused token": (
        *("codex", codex(f'env_key = "A"\nexperimental_bearer_token = "{OTHER}"') | {"A": KEY}),
        *(KEY, {}),
    ),
    "codex, headers": (
        *("codex", codex(f'http_headers = {{Api-Key = "{KEY}"}}\nenv_http_headers = {{X-B = "B"}}') | {"B": OTHER}),
        *("", {"api-key": KEY, "x-b": OTHER}),
    ),
    "codex, ollama": ("codex", {CODEX: 'model_provider = "ollama"'}, "", {}),
    "gemini, key": (
        *("gemini", {".gemini/.env": f"GEMINI_API_KEY={KEY}", "GEMINI_CLI_CUSTOM_HEADERS": f"A:b, X-Token:{OTHER}"}),
        *(KEY, {"x-token": OTHER}),
    ),
    "pi, two keys": ("pi", {"ANTHROPIC_AUTH_TOKEN": KEY, "ANTHROPIC_API_KEY": OTHER}, KEY, {}),
    "pi, saved key": ("pi", pi(apiKey=OTHER) | {PI_LOGINS: {"a": {"type": "api_key", "key": KEY}}}, KEY, {}),
    "pi, saved variable": (
        *("pi", {PI_LOGINS: {"groq": {"type": "api_key", "key": "$A", "env": {"A": KEY}}}}),
        *(KEY, {}),
    ),
    "pi, templates": (
        *("pi", pi(apiKey="${A}$$", headers={"X-B": "Bearer $B"}) | {"A": KEY, "B": OTHER}),
        *(KEY + "$", {"x-b": f"Bearer {OTHER}"}),
    ),
    "opencode, key": ("opencode", {"GROQ_API_KEY": KEY}, KEY, {}),
    "opencode, saved key": ("opencode", {OPENCODE_LOGINS: {"openai": {"type": "api", "key": KEY}}}, KEY, {}),
    "opencode, two keys": (
        *("opencode", opencode(apiKey="{env:A}") | {"A": KEY, OPENCODE_LOGINS: {"a": {"type": "api", "key": OTHER}}}),
        *(KEY, {}),
    ),
    "opencode, headers": (
        *("opencode", opencode(headers={"Authorization": "Bearer {file:~/.key}"}) | {".key": KEY}),
        *("", {"authorization": f"Bearer {KEY}"}),
    ),
}


@pytest.mark.parametrize(("name", "set_up", "key", "headers"), WITHHELD.values(), ids=WITHHELD)
def test_a_key_goes_to_the_route_and_nowhere_that_the_job_can_see(bench, name, set_up, key, headers):
    launch, notes = start(bench, name, set_up)
    assert (launch.route.urls, launch.route.key, dict(launch.route.headers)) == (launch.endpoints, key, headers)
    assert "real-" not in seen_by_the_job(bench, launch) and not notes
    assert any(KEY in secret for secret in launch.secrets) == bool(key or headers)
    launch, notes = start(bench, name, set_up, gateway=False)
    assert (KEY in seen_by_the_job(bench, launch)) == bool(key or headers)
    assert launch.route is None and not notes and PLACEHOLDER not in seen_by_the_job(bench, launch)


@pytest.mark.parametrize(
    ("options", "key", "named"), [({"apiKey": KEY}, KEY, "provider a in"), ({}, OTHER, "auth.json")]
)
def test_the_login_that_is_named_for_opencode_is_the_one_that_is_sent(bench, options, key, named):
    launch, _ = start(bench, "opencode", opencode(**options) | {OPENCODE_LOGINS: {"a": {"type": "api", "key": OTHER}}})
    assert launch.route.key == key and named in provider("opencode").login(Request("opencode"), bench.environ).source


LENT = {
    "claude, token": ("claude", {"CLAUDE_CODE_OAUTH_TOKEN": KEY}, "subscription"),
    "claude, token as a key": ("claude", {"ANTHROPIC_AUTH_TOKEN": f"sk-ant-oat01-{KEY}"}, "subscription"),
    "claude, saved": ("claude", {".claude/.credentials.json": {"claudeAiOauth": {"accessToken": KEY}}}, "subscription"),
    "claude, helper": ("claude", {".claude/settings.json": {"apiKeyHelper": f"echo {KEY}"}}, "command"),
    "claude, Bedrock": ("claude", {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_BEARER_TOKEN_BEDROCK": KEY}, "cloud"),
    "claude, Foundry": ("claude", {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_API_KEY": KEY}, "cloud"),
    "claude, password": ("claude", {"ANTHROPIC_BASE_URL": f"https://me:{KEY}@llm.example"}, "URL"),
    "claude, key in the path": ("claude", {"ANTHROPIC_BASE_URL": f"{URL}/{KEY}", "ANTHROPIC_API_KEY": KEY}, "URL"),
    "codex, ChatGPT": ("codex", {".codex/auth.json": {"tokens": {"access_token": KEY}}}, "subscription"),
    "codex, query": ("codex", codex(f'query_params = {{key = "{KEY}"}}'), "query"),
    "codex, command": ("codex", codex(f'auth = {{command = "echo", args = ["{KEY}"]}}'), "command"),
    "codex, Azure": ("codex", codex('env_key = "A"', "https://a.openai.azure.com/openai/v1") | {"A": KEY}, "cloud"),
    "gemini, Vertex": ("gemini", {"GOOGLE_GENAI_USE_VERTEXAI": "true", "GOOGLE_API_KEY": KEY}, "cloud"),
    "gemini, Google": ("gemini", {".gemini/oauth_creds.json": {"access_token": KEY}}, "subscription"),
    "pi, token": ("pi", {"ANTHROPIC_OAUTH_TOKEN": KEY}, "subscription"),
    "pi, token as a key": ("pi", {"ANTHROPIC_API_KEY": f"sk-ant-oat01-{KEY}"}, "subscription"),
    "pi, Copilot": ("pi", {"COPILOT_GITHUB_TOKEN": KEY}, "subscription"),
    "pi, command": ("pi", pi(apiKey=f"!echo {KEY}"), "command"),
    "pi, format": ("pi", pi(apiKey=KEY, api="pi-messages"), "format"),
    "pi, a model's header": ("pi", pi(models=[{"id": "m", "headers": {"X-Key": KEY}}]), "of its own"),
    "opencode, format": ("opencode", opencode("@ai-sdk/cohere", apiKey=KEY), "format"),
    "opencode, Vercel": ("opencode", {"AI_GATEWAY_API_KEY": KEY}, "format"),
    "opencode, Azure": ("opencode", {"AZURE_API_KEY": KEY, "AZURE_RESOURCE_NAME": "a"}, "cloud"),
}


@pytest.mark.parametrize(("name", "set_up", "why"), LENT.values(), ids=LENT)
def test_a_login_that_the_gateway_cannot_add_is_lent_and_the_log_says_why(bench, name, set_up, why):
    launch, [note] = start(bench, name, set_up)
    assert launch.route is None and KEY in seen_by_the_job(bench, launch)
    assert "not using the gateway" in note and why in note and KEY not in note


@pytest.mark.parametrize(("sandboxed", "why"), [(True, "cannot intercept"), (False, "no sandbox")])
def test_a_key_is_lent_where_its_requests_cannot_be_intercepted(bench, sandboxed, why):
    launch, [note] = start(bench, "pi", {"GROQ_API_KEY": KEY}, intercepts=False, sandboxed=sandboxed)
    assert launch.route is None and launch.env["GROQ_API_KEY"] == KEY and why in note


def test_a_short_key_is_withheld_and_leaves_other_settings_alone(bench):
    set_up = codex('name = "x"\nexperimental_bearer_token = "x"\nhttp_headers = {X-Tag = "x"}') | {"AXIS": "x"}
    launch, _ = start(bench, "codex", set_up, passed=("AXIS",))
    entry = tomllib.loads((bench.home / FOLDER / "config.toml").read_text())["model_providers"]["a"]
    expected = {"base_url": URL, "name": "x", "experimental_bearer_token": PLACEHOLDER, "http_headers": {"X-Tag": "x"}}
    assert entry == expected and launch.route.key == "x" and "AXIS" not in launch.env


def test_headers_that_are_no_login_reach_the_job_as_they_are(bench):
    headers = "X-Team: the blue team, upstairs"
    launch, _ = start(bench, "claude", {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_CUSTOM_HEADERS": headers})
    assert launch.env["ANTHROPIC_CUSTOM_HEADERS"] == headers and launch.route.headers == (("x-api-key", KEY),)


def test_pass_env_and_mcp_servers_get_the_placeholder_for_the_key_alone(bench):
    server = McpServer("s", "stdio", ("serve", f"--key={KEY}"), (("A", KEY), ("B", OTHER)))
    set_up = {"OPENAI_API_KEY": KEY, "COPY": KEY, "GITHUB_TOKEN": OTHER}
    launch, _ = start(bench, "codex", set_up, passed=tuple(set_up), mcp=(server,))
    assert [launch.env.get(name) for name in set_up] == [PLACEHOLDER, PLACEHOLDER, None]
    assert KEY not in seen_by_the_job(bench, launch) and OTHER in bench.private_text()


def test_a_passed_variable_that_only_mentions_the_key_keeps_the_rest_of_its_text(bench):
    launch, _ = start(bench, "codex", {"OPENAI_API_KEY": KEY, "OPTIONS": f"--key={KEY} -v"}, passed=("OPTIONS",))
    assert launch.env["OPTIONS"] == f"--key={PLACEHOLDER} -v"


def test_a_header_is_a_login_by_its_name_or_its_value_but_not_if_it_only_describes_one(bench):
    route = "@anthropic-production"
    set_up = opencode(headers={"x-portkey-api-key": KEY, "x-portkey-provider": route, "x-corp": f"Bearer {OTHER}"})
    set_up[OPENCODE]["provider"]["a"]["models"] = {"m": {"id": f"{route}/claude"}}
    launch, _ = start(bench, "opencode", set_up)
    assert f"{route}/claude" in bench.private_text() and route not in launch.secrets
    assert "real-" not in seen_by_the_job(bench, launch)


def test_pis_placeholder_for_openai_starts_as_a_key_does(bench):
    launch, _ = start(bench, "pi", {"OPENAI_API_KEY": KEY, "COPY": KEY}, passed=("COPY",))
    assert (launch.env["OPENAI_API_KEY"], launch.env["COPY"]) == (f"sk-{PLACEHOLDER}", PLACEHOLDER)


def test_the_jobs_trust_files_start_from_what_it_would_have_trusted(bench):
    def trusted(**environ):
        route = (launch := start(bench, "codex", {"OPENAI_API_KEY": KEY, **environ})[0]).route
        texts = {name: Path(path).read_text() for name, path in launch.env.items() if Path(path) in route.trust_files}
        return texts, route.authorities

    texts, authorities = trusted()
    assert texts.pop("SSL_CERT_FILE").count("BEGIN CERTIFICATE") > 50
    assert (texts, authorities) == ({"NODE_EXTRA_CA_CERTS": ""}, ())
    bench.save(own := bench.user / "ca.pem", text := "-----BEGIN CERTIFICATE-----")
    names = ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "CODEX_CA_CERTIFICATE")
    assert trusted(**dict.fromkeys(names, str(own))) == (dict.fromkeys(names, f"{text}\n"), (str(own),))
    assert trusted(OPENAI_BASE_URL="http://localhost:4000/v1")[0] == {}


@pytest.mark.parametrize(
    ("model", "price", "stops_itself"),
    [("sonnet", Price(1, 1), True), ("own-model", None, True), ("own-model", Price(1, 1), False)],
)
def test_claude_is_not_left_to_stop_by_a_guess_where_the_plan_gives_the_price(bench, model, price, stops_itself):
    launch, _ = start(bench, "claude", {"ANTHROPIC_API_KEY": KEY}, model=model, price=price, cap=2.0)
    assert ("--max-budget-usd=2.0" in launch.argv) == stops_itself
