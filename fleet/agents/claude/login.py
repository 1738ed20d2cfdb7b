"""The user's Claude Code login and endpoint, from their variables and their settings."""

import re
import sys
from collections.abc import Mapping

from fleet.agents.credentials import CLOUD, COMMAND, SUBSCRIPTION, Credentials
from fleet.agents.home import read_settings, user_folder
from fleet.agents.provider import Request

FIX = "set ANTHROPIC_API_KEY, or run `claude setup-token` and set CLAUDE_CODE_OAUTH_TOKEN"
KEYCHAIN = (
    "fleet cannot use a login that is in the Keychain: run `claude setup-token` and set CLAUDE_CODE_OAUTH_TOKEN "
    "to that long-lived token, or set ANTHROPIC_API_KEY"
)
RENEW = (
    "run `claude setup-token` and set CLAUDE_CODE_OAUTH_TOKEN to that long-lived token; "
    "running `claude` renews a saved login only in its last minutes, or once it has expired"
)
DEFAULT_MODEL = "sonnet"
CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD", "MANTLE")  # CLAUDE_CODE_USE_...
KEYS = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN")
MODEL_VARIABLES = re.compile(
    r"ANTHROPIC_(BETAS|DEFAULT_\w+|SMALL_FAST_MODEL\w*)|API_TIMEOUT_MS|MAX_THINKING_TOKENS"
    r"|DISABLE_PROMPT_CACHING\w*|CLAUDE_CODE_(MAX_OUTPUT_TOKENS|MAX_RETRIES|DISABLE_EXPERIMENTAL_BETAS)"
    r"|BASH_(MAX_TIMEOUT_MS|DEFAULT_TIMEOUT_MS|MAX_OUTPUT_LENGTH)"
)


class ClaudeCredentials(Credentials):
    """Finds a cloud's credentials if one is selected; else a key, and failing that the saved login."""

    def __init__(self, request: Request, environ: Mapping[str, str]) -> None:
        self._folder = user_folder(environ, "CLAUDE_CONFIG_DIR", ".claude")
        theirs = read_settings(self._folder / "settings.json")
        saved = {name: str(value) for name, value in theirs["env"].table.items()}
        super().__init__({**saved, **environ}, KEYCHAIN if sys.platform == "darwin" else FIX)
        self.settings = {key: theirs[key].value for key in ("apiKeyHelper", "modelOverrides") if theirs[key]}
        self.take(filter(MODEL_VARIABLES.fullmatch, self.environ))
        self.use_header_variable("ANTHROPIC_CUSTOM_HEADERS", "(.+?):(.*)")
        own = self.environ.get("ANTHROPIC_MODEL") or theirs["model"].text
        if not request.model and own not in ("", DEFAULT_MODEL):
            self.warnings.append(
                f"A claude worker with no `model` runs on {DEFAULT_MODEL}, not on {own!r} as your own claude does. "
                "To use that one, set `model` in the plan."
            )
        clouds = [cloud for cloud in CLOUDS if self._is_on(f"CLAUDE_CODE_USE_{cloud}")]
        for cloud in clouds:  # Bedrock and its Mantle work together; among others, claude chooses
            self._use_cloud(cloud)
        if not clouds:
            self._use_anthropic()

    def _is_on(self, variable: str) -> bool:
        return self.environ.get(variable, "").lower() in ("1", "true", "yes", "on")

    def _use_cloud(self, cloud: str) -> None:
        self.lend(CLOUD)
        prefix = "ANTHROPIC_" + ("BEDROCK_MANTLE" if cloud == "MANTLE" else cloud.removeprefix("ANTHROPIC_"))
        self.take(name for name in self.environ if name.startswith((f"{prefix}_", f"{cloud}_REGION_")))
        self.take((f"CLAUDE_CODE_USE_{cloud}", skip := f"CLAUDE_CODE_SKIP_{cloud}_AUTH", "ANTHROPIC_AUTH_TOKEN"))
        self.endpoints.append(self.env.get(f"{prefix}_BASE_URL", ""))
        for name in filter(self.env.get, (f"{prefix}_API_KEY", f"{prefix}_AUTH_TOKEN")):
            self.found(name)
        if self._is_on(skip):
            self.found(skip)
        match cloud:
            case "BEDROCK":
                self.use_bedrock()
            case "MANTLE":
                self.endpoints.append(f"https://bedrock-mantle.{self.use_aws()}.api.aws")
            case "ANTHROPIC_AWS":
                self.endpoints.append(f"https://aws-external-anthropic.{self.use_aws('AWS credentials')}.api.aws")
            case "VERTEX":
                self.take(("CLOUD_ML_REGION",))
                regions = [value for name, value in self.env.items() if name.startswith("VERTEX_REGION_")]
                self.use_vertex([self.env.get("CLOUD_ML_REGION", "us-east5"), *regions])
            case "ANTHROPIC_GOOGLE_CLOUD":
                self.endpoints.append("https://claude.googleapis.com")
                self.use_google_cloud()
            case "FOUNDRY":
                self._use_foundry()

    def _use_foundry(self) -> None:
        if resource := self.env.get("ANTHROPIC_FOUNDRY_RESOURCE"):
            self.endpoints.append(f"https://{resource}.services.ai.azure.com")
        if "ANTHROPIC_FOUNDRY_API_KEY" not in self.env:
            self.take(("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET"))
            self.endpoints.append("https://login.microsoftonline.com")
        if "AZURE_CLIENT_SECRET" in self.env:
            self.found("Microsoft Foundry credentials")
        own = user_folder(self.environ, "AZURE_CONFIG_DIR", ".azure")  # what `az login` leaves
        fix = "set ANTHROPIC_FOUNDRY_API_KEY, or AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET"
        self.needs_grants(fix, [str(own)] if own.is_dir() else [], [])

    def _use_anthropic(self) -> None:
        self.take(("ANTHROPIC_BASE_URL", "CLAUDE_CODE_USE_GATEWAY", *KEYS))
        self.endpoints.append(self.env.get("ANTHROPIC_BASE_URL", "https://api.anthropic.com"))
        for name in filter(self.env.get, KEYS):
            self.found(name)
        if "apiKeyHelper" in self.settings:
            self.found(f"apiKeyHelper in {self._folder / 'settings.json'}")
            self.lend(COMMAND)
        if not self.source:
            self._use_saved_login()
        if token := self.env.get("ANTHROPIC_AUTH_TOKEN"):  # with a key too, claude sends both
            self.login_headers.setdefault("authorization", f"Bearer {token.strip()}")
        if key := self.env.get("ANTHROPIC_API_KEY"):
            self.login_headers.setdefault("x-api-key", key.strip())
        if self.source == "CLAUDE_CODE_OAUTH_TOKEN":
            self.lend(SUBSCRIPTION)
        if not self.source and "ANTHROPIC_BASE_URL" in self.env:
            self.env["ANTHROPIC_AUTH_TOKEN"] = "none"  # claude will not start without one
            self.found("ANTHROPIC_BASE_URL, with no key")

    def _use_saved_login(self) -> None:
        path = self._folder / ".credentials.json"
        saved = read_settings(path)["claudeAiOauth"]
        if saved["accessToken"].text:
            self.set_secret("CLAUDE_CODE_OAUTH_TOKEN", saved["accessToken"].text)
            self.subscribe(f"the subscription login in {path}", RENEW, saved["expiresAt"].number / 1000)
            return
        path = user_folder(self.environ, "CLAUDE_CONFIG_DIR", "") / ".claude.json"
        if key := read_settings(path)["primaryApiKey"].text:
            self.set_secret("ANTHROPIC_API_KEY", key)
            self.found(f"the API key in {path}")
