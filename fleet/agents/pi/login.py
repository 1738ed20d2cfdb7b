"""The settings and login of a worker's model provider alone, from the user's variables and pi's files."""

import re
from collections.abc import Mapping

from fleet.agents.credentials import COMMAND, FORMAT, SUBSCRIPTION, WITHHELD, Credentials, LoginText
from fleet.agents.data import Data
from fleet.agents.home import read_settings, user_folder
from fleet.agents.provider import PLACEHOLDER, Request
from fleet.agents.vendors import BUILT_IN, NEVER, makers_of, price_in, with_login
from fleet.base.errors import FleetError

FIX = "run `pi` and use /login, or set your model provider's API key"
REFERENCE = re.compile(r"\$(?:([$!])|\{([A-Za-z_]\w*)\}|([A-Za-z_]\w*))", re.ASCII)  # an escape, or a variable
SETTINGS = ("defaultThinkingLevel", "retry", "httpIdleTimeoutMs")
FORMATS = (  # those that the gateway reads
    *("anthropic-messages", "openai-responses", "openai-completions", "mistral-conversations"),
    "google-generative-ai",
)


class PiCredentials(Credentials):
    """Chooses the model's provider, and finds its entry in models.json and its login."""

    def __init__(self, request: Request, environ: Mapping[str, str]) -> None:
        super().__init__(environ, FIX)
        self._folder = user_folder(environ, "PI_CODING_AGENT_DIR", ".pi/agent")
        self._entries = read_settings(self._folder / "models.json")["providers"]
        self._logins = read_settings(self._folder / "auth.json")
        theirs = read_settings(self._folder / "settings.json")
        self.provider, self.model = self._choose(request.model, theirs)
        self.settings = {key: theirs[key].value for key in SETTINGS if theirs[key]}
        self.files: dict[str, Mapping[str, object]] = {}
        entry = self._entries[self.provider]
        costs = {model["id"].text: model["cost"] for model in entry["models"].items}
        costs |= {
            name: cost for name in entry["modelOverrides"].table if (cost := entry["modelOverrides"][name]["cost"])
        }
        self.priced = {name: price_in(cost) for name, cost in costs.items() if cost}
        if self.provider:
            self._use_login(self._logins[self.provider])
            self._use_entry(entry)
            saved = self._logins[self.provider]["env"].table  # variables that the login brings with it
            saved |= {name: self.env[name] for name in saved if name in self.hidden}

    def _choose(self, model: str | None, theirs: Data) -> tuple[str, str]:
        """Return the provider (empty if there is none) and the model (empty for pi's own choice)."""
        default = theirs["defaultProvider"].text
        if default and not model:
            return default, theirs["defaultModel"].text
        model = model or theirs["defaultModel"].text
        prefix, slash, rest = model.partition("/")
        usable = [name for name in with_login(BUILT_IN, self.environ, self._entries, self._logins) if name]
        usable.sort(key=lambda name: name != default)
        for name in usable:
            if any(model == listed["id"].text for listed in self._entries[name]["models"].items):
                return (prefix, rest) if slash and prefix in usable else (name, model)
        if slash:
            return prefix, rest
        makers = makers_of(model)
        return next(iter([name for name in makers if name in usable] + usable + list(makers)), ""), model

    def _use_login(self, saved: Data) -> None:
        path = self._folder / "auth.json"
        if saved["type"].text == "oauth":
            kept = {key: value for key, value in saved.table.items() if "refresh" not in key.lower()}
            self.files["auth.json"] = {self.provider: {**kept, "refresh": "", "expires": NEVER}}
            self.secrets.append(saved["access"].text)
            renew = f"run `pi auth print-bearer-token --provider {self.provider} >/dev/null` to renew it"
            if self.provider == "github-copilot":
                renew = f"pi's Copilot token lasts about 30 minutes, too short for a long run: {renew}"
            self.subscribe(f"the subscription login in {path}", renew, saved["expires"].number / 1000)
        elif saved:
            self.files["auth.json"] = {self.provider: saved.table}
            self.environ = {**self.environ, **{name: saved["env"][name].text for name in saved["env"].table}}
            self._use_key(saved, "key", f"the API key in {path}")

    def _use_entry(self, entry: Data) -> None:
        """Take the endpoints and keys from the provider's entry in models.json."""
        path = self._folder / "models.json"
        models = [*entry["models"].items, *entry["modelOverrides"].items]
        self.endpoints += [part["baseUrl"].text for part in (entry, *models)]
        if any(part["api"].text not in ("", *FORMATS) for part in (entry, *models)):
            self.lend(FORMAT)
        self._use_headers(entry["headers"])
        shared = dict(self.login_headers)
        for model in models:
            self._use_headers(model["headers"])
            if self.login_headers != shared:
                self.lend("a model has a login of its own")
        if entry:
            self.files["models.json"] = {"providers": {self.provider: entry.table}}
        if entry["apiKey"].text:
            self._use_key(entry, "apiKey", f"the provider {self.provider} in {path}")
        if self.provider in BUILT_IN:
            self._use_built_in(redirected=bool(entry["baseUrl"]))
        elif not any(self.endpoints):
            raise FleetError(
                f"Fleet does not know where pi's provider {self.provider!r} is. Give its `baseUrl` in {path}."
            )
        elif not entry["apiKey"]:  # a local server; pi hides the models of a provider that has no key
            self.files["models.json"] = {"providers": {self.provider: {**entry.table, "apiKey": "none"}}}
            self.found(f"the provider {self.provider} in {path}, with no key")

    def _use_built_in(self, *, redirected: bool) -> None:
        built_in = BUILT_IN[self.provider]
        if not redirected:
            self.endpoints += [f"https://{host}" for host in built_in.hosts]
        if not self.source and built_in.keys:
            self.fix = f"set {built_in.keys[-1]}, or run `pi` and use /login"
            for name in filter(self.environ.get, built_in.keys):
                self.set_secret(name, self._key_text(self.environ[name], self.environ[name]), name)
        self.lend(SUBSCRIPTION if self.source == "ANTHROPIC_OAUTH_TOKEN" else built_in.lent_because)
        self.take(built_in.settings)
        if self.provider == "amazon-bedrock":
            self.use_bedrock()
        elif self.provider == "google-vertex":
            self.use_vertex([self.env.get("GOOGLE_CLOUD_LOCATION", "global")])
        elif self.provider == "azure":
            resource = self.env.get("AZURE_OPENAI_RESOURCE_NAME")
            default = f"https://{resource}.openai.azure.com" if resource else ""
            self.endpoints.append(self.env.get("AZURE_OPENAI_BASE_URL", default))

    def _use_key(self, table: Data, field: str, source: str) -> None:
        """Take the key in a table's field, if it has a value."""
        text = table[field].text
        key = self._resolve(text)
        if text.startswith("!"):
            self.found(source)
        elif key is not None:
            self.use_key(key, source)
        if key:
            table.table[field] = self._key_text(text, key)

    def _key_text(self, text: str, key: str) -> LoginText:
        """Mark the text that gives a key. Pi takes a key for OpenAI that lacks `sk-` for a ChatGPT token."""
        return LoginText(
            text, f"sk-{PLACEHOLDER}" if self.provider == "openai" and key.startswith("sk-") else PLACEHOLDER
        )

    def _use_headers(self, headers: Data) -> None:
        for name in headers.table:
            text = headers[name].text
            value = self._resolve(text)
            if value and isinstance(self.use_header(name, value, secret=value != text), LoginText):
                headers.table[name] = LoginText(text, WITHHELD)

    def _resolve(self, text: str) -> str | None:
        """Pass on the `$VARIABLES` in a key or a header, and return its value; None if one of them is not set.

        The value of a `!command` is known only to pi.
        """
        if text.startswith("!"):
            self.lend(COMMAND)
        for name in filter(None, (found[2] or found[3] for found in REFERENCE.finditer(text))):
            if not self.environ.get(name):
                self.fix = f"set {name}, which pi's settings in {self._folder} name"
                return None
            self.set_secret(name, self.environ[name])
        return REFERENCE.sub(lambda found: found[1] or self.environ[found[2] or found[3]], text)
