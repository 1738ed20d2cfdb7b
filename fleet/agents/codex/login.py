"""The user's Codex login, model provider and default model, from their variables and their config.toml."""

import binascii
import time
from collections.abc import Mapping

from fleet.agents.credentials import CLOUD, COMMAND, FORMAT, Credentials, LoginText
from fleet.agents.data import Data
from fleet.agents.home import expand, read_settings, user_folder
from fleet.agents.provider import Request
from fleet.base.errors import FleetError

FIX = 'set OPENAI_API_KEY, or run `codex login` with cli_auth_credentials_store = "file" in its config.toml'
RENEW = "run `codex` once to renew it, or `codex login`"
MODEL_KEYS = (
    *("model", "model_reasoning_effort", "model_reasoning_summary", "model_verbosity", "model_context_window"),
    *("model_auto_compact_token_limit", "model_catalog_json", "chatgpt_base_url", "background_terminal_max_timeout"),
)
LOCAL_PORTS = {"ollama": "11434", "lmstudio": "1234"}  # of the providers that are built in


class CodexCredentials(Credentials):
    """Finds the login for the model provider that config.toml selects, and the settings to copy from there."""

    def __init__(self, request: Request, environ: Mapping[str, str]) -> None:
        super().__init__(environ, FIX)
        self._folder = user_folder(environ, "CODEX_HOME", ".codex")
        self._path = self._folder / "config.toml"
        theirs = read_settings(self._path)
        theirs = Data(theirs.table | theirs["profiles"][theirs["profile"].text].table)
        self.config = {key: theirs[key].value for key in MODEL_KEYS if theirs[key]}
        self.tokens: dict[str, object] = {}  # for the private auth.json
        if named := theirs["model_catalog_json"].text:
            catalog = self._folder / expand(named, environ)
            if not read_settings(catalog)["models"]:
                raise FleetError(f"{catalog} lists no models. Correct `model_catalog_json` in {self._path}.")
            self.read.append(str(catalog))
            self.config["model_catalog_json"] = str(catalog)
        name = theirs["model_provider"].text or "openai"
        if name in LOCAL_PORTS:
            self._use_local(name)
        elif name != "openai":
            self._use_entry(name, theirs["model_providers"][name])
        elif url := environ.get("OPENAI_BASE_URL") or theirs["openai_base_url"].text:
            # As an entry of its own: the built-in one would first try WebSockets, for seconds.
            self._use_openai_login()
            entry = {"name": "gateway", "base_url": url, "requires_openai_auth": bool(self.source)}
            self.config |= {"model_provider": "gateway", "model_providers": {"gateway": entry}}
            self.endpoints.append(url)
            self.found(f"{url}, with no key")
        else:
            self._use_openai_login()
            self._allow_openai()

    def _use_local(self, name: str) -> None:
        self.take(("CODEX_OSS_BASE_URL", "CODEX_OSS_PORT"))
        port = self.env.get("CODEX_OSS_PORT", LOCAL_PORTS[name])
        self.endpoints.append(self.env.get("CODEX_OSS_BASE_URL", f"http://localhost:{port}/v1"))
        self.config["model_provider"] = name
        self.found(f"{name}, with no key")

    def _use_entry(self, name: str, entry: Data) -> None:
        self.config |= {"model_provider": name, "model_providers": {name: entry.table} if entry else {}}
        if name.startswith("amazon-bedrock") or entry["aws"]:
            self.use_bedrock(entry["aws"])
            self.endpoints.append(f"https://bedrock-mantle.{self.env['AWS_REGION']}.api.aws")
        elif not entry:
            raise FleetError(f"{self._path} selects the provider {name!r}. Add [model_providers.{name}] there.")
        self.endpoints.append(entry["base_url"].text)
        if entry["auth"]:
            self.lend(COMMAND)
        if entry["name"].text.lower() == "azure":
            self.lend(CLOUD)
        if entry["wire_api"].text not in ("", "responses", "chat"):
            self.lend(FORMAT)
        self.lend_if_secret(entry["query_params"].table, "the login is in a query parameter")
        self.use_headers(entry["http_headers"].table)
        for header in entry["env_http_headers"].table:
            variable = entry["env_http_headers"][header].text
            if value := self.environ.get(variable):
                self.use_header(header, value, secret=True)
                self.set_secret(variable, value)
        if token := entry["experimental_bearer_token"].text:
            entry.table["experimental_bearer_token"] = LoginText(token)
            self.secrets.append(token)
            self.key = "" if entry["env_key"] else token
        if variable := entry["env_key"].text:
            self.fix = f"set {variable}, which {self._path} names"
            self.set_secret(variable, self.environ.get(variable), variable)
        elif entry["requires_openai_auth"]:
            self._use_openai_login()
        elif self.ungranted is None or token:
            self.found(f"the provider {name} in {self._path}")
        if not any(self.endpoints):
            self._allow_openai()

    def _allow_openai(self) -> None:
        chatgpt = str(self.config.get("chatgpt_base_url", ""))
        self.endpoints += ["https://chatgpt.com", chatgpt] if self.subscription else ["https://api.openai.com"]

    def _use_openai_login(self) -> None:
        self.take(("OPENAI_ORGANIZATION", "OPENAI_PROJECT"))
        path = self._folder / "auth.json"
        saved = Data() if self.environ.get("CODEX_API_KEY") else read_settings(path)
        if saved["tokens"]["access_token"].text and saved["auth_mode"].text != "apikey":
            self._use_subscription(saved["tokens"], f"the subscription login in {path}")
            return
        for source, key in (
            ("CODEX_API_KEY", self.environ.get("CODEX_API_KEY")),
            (f"the API key in {path}", saved["OPENAI_API_KEY"].text),
            ("OPENAI_API_KEY", self.environ.get("OPENAI_API_KEY")),
        ):
            if key:
                self.set_secret("CODEX_API_KEY", key, source)
                return

    def _use_subscription(self, saved: Data, source: str) -> None:
        tokens = {key: saved[key].value for key in ("id_token", "access_token", "account_id")}
        self.tokens = {
            "auth_mode": "chatgptAuthTokens",  # tokens that another program renews
            "tokens": {**tokens, "refresh_token": ""},
            "last_refresh": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        }
        self.secrets += [saved["access_token"].text, saved["id_token"].text]
        self.subscribe(source, RENEW, _expiry(saved["access_token"].text))


def _expiry(token: str) -> float:
    """Return the `exp` claim of a JSON Web Token, or 0."""
    try:
        claims = binascii.a2b_base64(token.split(".")[1].replace("-", "+").replace("_", "/") + "==")
    except (IndexError, ValueError):
        return 0
    return Data.parse(claims)["exp"].number
