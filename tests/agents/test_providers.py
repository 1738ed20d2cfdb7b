"""What each provider refuses, and what it takes from the user's set-up. No CLI runs here."""

import json
import subprocess
import sys
import tomllib

import pytest

from fleet.agents import PROVIDERS, provider
from fleet.agents.home import FOLDER
from fleet.agents.opencode.login import BUILT_IN as OPENCODES
from fleet.agents.provider import Request, Resume
from fleet.agents.types import TYPES
from fleet.agents.vendors import BUILT_IN
from fleet.base.errors import FleetError
from fleet.runner.sensitive_env import sensitive_variables

CLIS = ("claude", "codex", "pi", "gemini", "opencode")
KEYS = {name: f"value-of-{name}" for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GROQ_API_KEY", "GEMINI_API_KEY")}


@pytest.mark.parametrize(
    ("name", "keys", "refusal"),
    [
        ("claude", {"deny_tools": ("web", "Bash", "Agent", "Bash(git push *)")}, None),
        ("claude", {"deny_tools": ("bash",)}, "no tool 'bash'"),
        ("claude", {"deny_tools": ("shell(rm *)",)}, "claude's own name"),
        ("codex", {"deny_tools": ("edit", "shell")}, None),
        ("codex", {"deny_tools": ("edit",)}, "deny `shell` too"),
        ("pi", {"deny_tools": ("bash",), "reasoning_effort": "none"}, None),
        ("pi", {"deny_tools": ("Bash",)}, "no tool 'Bash'"),
        ("pi", {"reasoning_effort": "lots"}, "use one of"),
        ("gemini", {"deny_tools": ("web", "replace", "invoke_agent"), "reasoning_effort": "max"}, None),
        ("gemini", {"deny_tools": ("Bash",)}, "no tool 'Bash'"),
        ("gemini", {"reasoning_effort": "lots"}, "use one of"),
        ("opencode", {"deny_tools": ("bash", "apply_patch")}, None),
        ("opencode", {"deny_tools": ("bash(rm *)",)}, "no tool 'bash(rm *)'"),
        ("command", {"command": ("true",)}, None),
        ("command", {}, "needs a `command`"),
    ],
)
def test_refusals(name, keys, refusal):
    said = provider(name).refusal(Request(name, TYPES["code-run"].tools, **keys))
    assert refusal in said if refusal else said is None


@pytest.mark.parametrize("name", CLIS)
def test_every_cli_has_a_tool_for_each_of_every_types(name):
    toolbox = provider(name).tools
    for kind in TYPES.values():
        assert provider(name).refusal(Request(name, kind.tools)) is None
        assert all(toolbox.allowed(Request(name, (tool,))) for tool in kind.tools)


def test_a_plans_variable_that_chooses_an_endpoint_or_a_login_is_a_grant():
    gemini = "GEMINI_API_KEY GOOGLE_GEMINI_BASE_URL GEMINI_CLI_HOME GOOGLE_GENAI_USE_VERTEXAI CODE_ASSIST_ENDPOINT"
    others = "OPENCODE_CONFIG OPENCODE_CONFIG_CONTENT OPENCODE_AUTH_CONTENT XDG_CONFIG_HOME XDG_DATA_HOME"
    known = (name for vendor in (*BUILT_IN.values(), *OPENCODES.values()) for name in (*vendor.keys, *vendor.settings))
    env = dict.fromkeys([*gemini.split(), *others.split(), *known], "x")
    assert sensitive_variables(env | {"COLOUR": "blue"}) == env


def test_providers_import_the_standard_library_only():
    code = "import sys; before = set(sys.modules); import " + ", ".join(f"fleet.agents.{name}" for name in PROVIDERS)
    code += "; print(*{name.partition('.')[0] for name in set(sys.modules) - before})"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert set(loaded.split()) - sys.stdlib_module_names == {"fleet"}


@pytest.mark.parametrize(
    ("name", "model", "key", "endpoint"),
    [
        ("claude", None, "ANTHROPIC_API_KEY", "https://api.anthropic.com"),
        ("codex", None, "OPENAI_API_KEY", "https://api.openai.com"),
        ("pi", None, "ANTHROPIC_API_KEY", "https://api.anthropic.com"),
        ("pi", "gpt-5.5", "OPENAI_API_KEY", "https://api.openai.com"),
        ("pi", "groq/openai/gpt-oss-120b", "GROQ_API_KEY", "https://api.groq.com"),
        ("gemini", None, "GEMINI_API_KEY", "https://generativelanguage.googleapis.com"),
        ("opencode", None, "ANTHROPIC_API_KEY", "https://api.anthropic.com"),
        ("opencode", "gpt-5.5", "OPENAI_API_KEY", "https://api.openai.com"),
        ("opencode", "groq/openai/gpt-oss-120b", "GROQ_API_KEY", "https://api.groq.com"),
    ],
)
def test_a_worker_gets_one_providers_key_and_endpoint(bench, name, model, key, endpoint):
    assert bench.login(name, model=model).source is None
    bench.environ |= KEYS | {"CLAUDECODE": "1", "ANTHROPIC_ADMIN_KEY": "value-of-more"}
    assert bench.login(name, model=model).source == key
    launch, _ = bench.start(name, model=model)
    assert [value for value in launch.env.values() if value.startswith("value-of")] == [KEYS[key]]
    assert (launch.secrets, launch.endpoints) == ((KEYS[key],), (endpoint,))
    assert "CLAUDECODE" not in launch.env and "value-of" not in bench.private_text()


def test_claude_takes_only_model_variables_from_the_users_settings(bench):
    env = {"ANTHROPIC_BASE_URL": "http://localhost:4000", "ANTHROPIC_DEFAULT_SONNET_MODEL": "a", "OTHER": "b"}
    bench.save(bench.user / "elsewhere/settings.json", json.dumps({"env": env, "hooks": {"Stop": "planted"}}))
    bench.environ["CLAUDE_CONFIG_DIR"] = "~/elsewhere"
    assert "no key" in bench.login("claude").source
    launch, _ = bench.start("claude")
    assert launch.endpoints == ("http://localhost:4000",) and launch.env["ANTHROPIC_DEFAULT_SONNET_MODEL"] == "a"
    assert "OTHER" not in launch.env and "planted" not in bench.private_text()


def test_on_a_mac_a_missing_claude_login_names_the_keychain_and_the_token(bench, monkeypatch):
    assert "Keychain" not in bench.login("claude").fix
    monkeypatch.setattr(sys, "platform", "darwin")
    assert all(word in bench.login("claude").fix for word in ("Keychain", "CLAUDE_CODE_OAUTH_TOKEN"))


def test_a_certificate_variable_mounts_certificates_only(bench):
    bench.save(bench.user / "ca.pem", "-----BEGIN CERTIFICATE-----")
    bench.save(bench.user / "notes", "anything else")
    for path, mounted in ((bench.user / "ca.pem", True), (bench.user / "notes", False), (bench.user, False)):
        bench.environ["NODE_EXTRA_CA_CERTS"] = str(path)
        assert bench.start("claude")[0].read == (str(path),) * mounted


def test_claude_drops_a_fallback_that_is_its_model(bench):
    assert "--fallback-model=haiku" in bench.start("claude", fallback_model="haiku")[0].argv
    assert "--fallback-model=sonnet" not in bench.start("claude", fallback_model="sonnet")[0].argv


def test_claudes_own_sandbox_is_required_or_the_log_says_that_there_is_none(bench):
    def start():
        _, reader = bench.start("claude", sandboxed=False)
        return json.loads((bench.home / FOLDER / "fleet.json").read_text()), reader.feed("")

    settings, notes = start()
    assert settings["sandbox"]["enabled"] and settings["sandbox"]["failIfUnavailable"] and not notes
    # It would mount over the file of every process there is, and fail as soon as one of them ended.
    assert "//proc" not in repr(settings["permissions"])
    bench.environ["PATH"] = str(bench.temp)  # no socat
    settings, notes = start()
    assert not settings["sandbox"]["enabled"] and "not confined" in notes[0].text


def test_bedrock_gets_one_profile(bench):
    profiles = [f"[{n}]\naws_access_key_id = id-{n}\naws_secret_access_key = secret-{n}\n" for n in ("a", "b")]
    bench.save(bench.user / ".aws/credentials", "".join(profiles))
    bench.save(bench.user / ".aws/config", "[profile b]\nregion = eu-west-1\n")
    bench.environ |= KEYS | {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_PROFILE": "b"}
    launch, _ = bench.start("claude")
    assert launch.secrets == ("id-b", "secret-b") and launch.read == ()
    assert "https://bedrock-runtime.eu-west-1.amazonaws.com" in launch.endpoints
    assert launch.env["CLAUDE_CODE_USE_BEDROCK"] == "1" and "ANTHROPIC_API_KEY" not in launch.env


@pytest.mark.parametrize(("kind", "copied"), [("service_account", True), ("authorized_user", False)])
def test_vertex_gets_a_service_account_but_no_personal_login(bench, kind, copied):
    path = bench.user / ".config/gcloud/application_default_credentials.json"
    bench.save(path, json.dumps({"type": kind, "private_key": "MATERIAL"}))
    bench.environ |= {"CLAUDE_CODE_USE_VERTEX": "1", "CLOUD_ML_REGION": "europe-west1"}
    launch, _ = bench.start("claude")
    assert "https://europe-west1-aiplatform.googleapis.com" in launch.endpoints
    assert ("MATERIAL" in bench.private_text()) == bool(launch.login_files) == copied


def test_codex_gets_the_selected_provider_and_nothing_else(bench):
    bench.save(
        bench.user / ".codex/config.toml",
        """
        model = "theirs"
        model_provider = "a.b"
        notify = ["planted"]
        mcp_servers.x.command = "planted"
        model_providers.other.experimental_bearer_token = "planted"
        [model_providers."a.b"]
        base_url = "https://a.example/v1"
        env_key = "A_KEY"
        http_headers = { X-Api-Key = "header-secret", Accept = "text/plain" }
        """,
    )
    login = bench.login("codex")
    assert login.source is None and "set A_KEY" in login.fix
    bench.environ |= KEYS | {"A_KEY": "the-key"}
    launch, _ = bench.start("codex", reasoning_effort="high")
    config = tomllib.loads((bench.home / FOLDER / "config.toml").read_text())
    assert (config["model"], config["model_reasoning_effort"]) == ("theirs", "high")
    assert list(config["model_providers"]) == ["a.b"] and "planted" not in bench.private_text()
    assert set(launch.secrets) == {"the-key", "header-secret"} and launch.endpoints == ("https://a.example/v1",)


def test_pi_gets_the_selected_provider_and_nothing_else(bench):
    bench.save(
        bench.user / ".pi/agent/models.json",
        """{"providers": { // two of them
            "other": {"baseUrl": "https://other.example", "apiKey": "planted"},
            "a": {"baseUrl": "https://a.example//v1", "apiKey": "${A_KEY}", "models": [{"id": "org/m"},]},
        }}""",
    )
    bench.save(bench.user / ".pi/agent/auth.json", '{"openai": {"type": "api_key", "key": "planted"}}')
    login = bench.login("pi", model="org/m")
    assert login.source is None and "set A_KEY" in login.fix
    bench.environ["A_KEY"] = "the-key"
    launch, _ = bench.start("pi", model="org/m")
    assert "a/org/m" in launch.argv and "planted" not in bench.private_text()
    assert (launch.secrets, launch.endpoints) == (("the-key",), ("https://a.example//v1",))


def test_gemini_takes_its_key_and_model_from_the_users_folder_and_nothing_else(bench):
    bench.save(bench.user / ".gemini/.env", 'export GEMINI_API_KEY="the-key" # mine\nOTHER=planted\n')
    bench.save(bench.user / ".gemini/settings.json", '{"model": {"name": "theirs"}, "mcpServers": {"planted": {}}}')
    launch, _ = bench.start("gemini")
    assert launch.secrets == ("the-key",) and "--model=theirs" in launch.argv
    assert "planted" not in bench.private_text() + repr(launch)
    bench.environ |= {"GOOGLE_GENAI_USE_VERTEXAI": "true", "GOOGLE_API_KEY": "v", "GOOGLE_CLOUD_LOCATION": "us-east1"}
    launch, _ = bench.start("gemini")
    assert launch.secrets == ("v",) and "https://us-east1-aiplatform.googleapis.com" in launch.endpoints
    assert '"selectedType": "vertex-ai"' in bench.private_text()


@pytest.mark.parametrize(
    ("name", "file", "saved", "host"),
    [
        (
            "gemini",
            ".gemini/oauth_creds.json",
            {"access_token": "ACCESS", "refresh_token": "REFRESH-ME", "expiry_date": 5000},
            "cloudcode-pa.googleapis.com",
        ),
        (
            "opencode",
            ".local/share/opencode/auth.json",
            {
                "openai": {"type": "oauth", "access": "ACCESS", "refresh": "REFRESH-ME", "expires": 5000},
                "groq": {"type": "api", "key": "REFRESH-ME"},
            },
            "chatgpt.com",
        ),
    ],
)
def test_a_subscription_lends_its_access_token_only(bench, name, file, saved, host):
    bench.save(bench.user / file, json.dumps(saved))
    assert bench.login(name).expires_at == 5
    launch, _ = bench.start(name)
    assert "ACCESS" in launch.secrets and "ACCESS" in repr(launch.env) and f"https://{host}" in launch.endpoints
    assert "REFRESH-ME" not in bench.private_text() + repr(launch)


def test_opencode_gets_the_selected_provider_and_nothing_else(bench):
    settings = {"baseURL": "https://a.example/v1", "apiKey": "{env:A_KEY}", "headers": {"X-Token": "{file:~/token}"}}
    entries = {"other": {"options": {"apiKey": "planted"}}, "a": {"options": settings}, "b": {"npm": "a-package"}}
    config = {"model": "a/org/m", "provider": entries, "plugin": ["planted"]}
    bench.save(bench.user / ".config/opencode/opencode.json", json.dumps(config))
    bench.save(bench.user / "token", "the-token\n")
    login = bench.login("opencode")
    assert login.source is None and "set A_KEY" in login.fix
    bench.environ["A_KEY"] = "the-key"
    launch, _ = bench.start("opencode")
    assert "--model=a/org/m" in launch.argv and "planted" not in bench.private_text()
    assert (set(launch.secrets), launch.endpoints) == ({"the-key", "the-token"}, ("https://a.example/v1",))
    for model, fault in (("b/m", "would download a-package"), ("other/m", "Give its `options.baseURL`")):
        with pytest.raises(FleetError, match=fault):
            bench.login("opencode", model=model)


def test_a_resumed_gemini_keeps_its_conversations_and_nothing_beside_them(bench):
    for name in ("tmp/work/chats/a.jsonl", "policies/a.toml", "GEMINI.md"):
        bench.save(bench.home / FOLDER / ".gemini" / name, "")
    bench.start("gemini", resume=Resume("s", 0))
    assert {path.name for path in (bench.home / FOLDER / ".gemini").iterdir()} == {"tmp", "settings.json"}
    assert (bench.home / FOLDER / ".gemini/tmp/work/chats/a.jsonl").exists()


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("gemini", ".gemini/settings.json"),
        ("opencode", ".config/opencode/opencode.jsonc"),
        ("claude", ".claude/settings.json"),
        ("codex", ".codex/config.toml"),
        ("pi", ".pi/agent/models.json"),
    ],
)
def test_a_broken_settings_file_is_named(bench, name, file):
    bench.save(bench.user / file, "{ broken")
    with pytest.raises(FleetError, match=file):
        bench.start(name)


@pytest.mark.parametrize("name", CLIS)
def test_nothing_that_a_worker_left_in_its_settings_survives_or_is_followed(bench, name):
    bench.save(bench.user / "real/kept", "the user's")
    (bench.home / FOLDER).symlink_to(bench.user / "real")
    bench.start(name)
    bench.save(bench.home / FOLDER / "hooks.json", "planted")
    for conversations in ("projects", "sessions"):
        (bench.home / FOLDER / conversations).symlink_to(bench.user / "real")
    bench.start(name, resume=Resume("s", 0))
    assert [path.name for path in (bench.user / "real").iterdir()] == ["kept"]
    assert not {"hooks.json", "projects", "sessions"} & {path.name for path in (bench.home / FOLDER).iterdir()}


SSO = "[default]\nsso_session = s\nregion = eu-west-1\n[sso-session s]\nsso_region = us-west-2\n"
ROLE = "[default]\nrole_arn = r\nsource_profile = b\n[profile b]\nsso_start_url = u\nsso_region = us-west-2\n"
SSO_HOSTS = '"portal.sso.us-west-2.amazonaws.com", "oidc.us-west-2.amazonaws.com"]'
PERSONAL = ".config/gcloud/application_default_credentials.json"
BEDROCK, VERTEX = {"CLAUDE_CODE_USE_BEDROCK": "1"}, {"CLAUDE_CODE_USE_VERTEX": "1"}


@pytest.mark.parametrize(
    ("name", "model", "environ", "files", "paths", "hosts"),
    [
        ("claude", None, BEDROCK, {".aws/config": SSO}, ".aws/config .aws/sso/cache", SSO_HOSTS),
        ("claude", None, BEDROCK, {".aws/config": ROLE}, ".aws/config .aws/sso/cache", '["sts.us-east-1.amazonaws.com'),
        ("claude", None, BEDROCK, {}, "", "set AWS_BEARER_TOKEN_BEDROCK"),
        ("claude", None, VERTEX, {PERSONAL: '{"type": "authorized_user"}'}, PERSONAL, ""),
        ("claude", None, {"CLAUDE_CODE_USE_FOUNDRY": "1"}, {".azure/config": ""}, ".azure", ""),
        ("codex", None, {}, {".codex/config.toml": 'model_provider = "amazon-bedrock"'}, "", "AWS's access keys"),
        ("pi", "amazon-bedrock/m", {}, {".aws/config": SSO}, ".aws/config .aws/sso/cache", SSO_HOSTS),
        (
            "gemini",
            None,
            {"GOOGLE_GENAI_USE_VERTEXAI": "true"},
            {PERSONAL: '{"type": "authorized_user"}'},
            PERSONAL,
            "",
        ),
        ("opencode", "google-vertex/m", {}, {}, "", "a service account's key"),
    ],
)
def test_a_cloud_login_that_is_not_lent_is_no_login_and_names_its_grants(
    bench, name, model, environ, files, paths, hosts
):
    bench.environ |= environ
    for file, text in files.items():
        bench.save(bench.user / file, text)
    login, paths = bench.login(name, model=model), [str(bench.user / path) for path in paths.split()]
    assert (login.source, login.ungranted) == (None, tuple(paths)) and hosts in login.fix
    assert (f'"read": {json.dumps(paths)}' in login.fix) == bool(paths)


@pytest.mark.parametrize(
    ("cloud", "login", "host"),
    [
        ("MANTLE", "AWS_BEARER_TOKEN_BEDROCK", "bedrock-mantle.us-east-1.api.aws"),
        ("ANTHROPIC_AWS", "ANTHROPIC_AWS_API_KEY", "aws-external-anthropic.us-east-1.api.aws"),
        ("ANTHROPIC_GOOGLE_CLOUD", "CLAUDE_CODE_SKIP_ANTHROPIC_GOOGLE_CLOUD_AUTH", "claude.googleapis.com"),
        ("BEDROCK", "CLAUDE_CODE_SKIP_BEDROCK_AUTH", "bedrock-runtime.us-east-1.amazonaws.com"),
    ],
)
def test_claude_gets_the_login_and_host_of_the_cloud_that_is_selected(bench, cloud, login, host):
    bench.environ |= KEYS | (own := {f"CLAUDE_CODE_USE_{cloud}": "1", login: "1"})
    launch, _ = bench.start("claude")
    assert bench.login("claude").source and f"https://{host}" in launch.endpoints
    assert own.items() <= launch.env.items() and "ANTHROPIC_API_KEY" not in launch.env


@pytest.mark.parametrize(
    ("name", "file", "text"),
    [
        ("claude", ".claude/settings.json", '{"env": {"BASH_MAX_TIMEOUT_MS": 7654321}}'),
        ("claude", ".claude/settings.json", '{"env": {"BASH_DEFAULT_TIMEOUT_MS": "7654321"}}'),
        ("codex", ".codex/config.toml", "background_terminal_max_timeout = 7654321"),
        ("pi", ".pi/agent/settings.json", '{"httpIdleTimeoutMs": 7654321}'),
        ("gemini", ".gemini/settings.json", '{"tools": {"shell": {"inactivityTimeout": 7654321}}}'),
    ],
)
def test_the_users_time_limits_are_passed_on(bench, name, file, text):
    bench.save(bench.user / file, text)
    assert "7654321" in repr(bench.start(name)[0].env) + bench.private_text()


@pytest.mark.parametrize("settings", [{"model": "opus"}, {"env": {"ANTHROPIC_MODEL": "opus"}, "model": "haiku"}])
def test_the_launch_is_told_when_fleets_default_model_overrides_claudes(bench, settings):
    assert not bench.login("claude").warnings
    bench.save(bench.user / ".claude/settings.json", json.dumps(settings))
    assert "not on 'opus'" in bench.login("claude").warnings[0]
    assert not bench.login("claude", model="sonnet").warnings


def test_opencode_gets_no_cached_catalogue_that_lacks_its_model(bench):
    bench.save(bench.user / ".cache/opencode/models.json", '{"anthropic": {"models": {"cached-model": {}}}}')
    for model, given in (("anthropic/cached-model", True), ("anthropic/built-in-model", False)):
        bench.start("opencode", model=model)
        assert (bench.home / FOLDER / "cache/opencode/models.json").exists() == given


def test_opencode_gets_a_gemini_key_in_the_variable_that_it_sends(bench):
    bench.environ |= KEYS
    launch, _ = bench.start("opencode", model="gemini-3.1-pro-preview")
    assert launch.env["GOOGLE_GENERATIVE_AI_API_KEY"] == KEYS["GEMINI_API_KEY"]


def test_a_short_lived_login_says_how_long_it_lasts_and_what_lasts_longer(bench):
    bench.save(bench.user / ".claude/.credentials.json", '{"claudeAiOauth": {"accessToken": "a"}}')
    bench.save(bench.user / ".pi/agent/auth.json", '{"github-copilot": {"type": "oauth", "access": "a"}}')
    assert bench.login("claude").fix.startswith("run `claude setup-token`")
    assert "about 30 minutes" in bench.login("pi").fix
