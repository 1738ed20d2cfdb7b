"""The settings and login of a worker's model provider alone, from the user's variables and opencode's files."""

import functools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fleet.agents import vendors
from fleet.agents.credentials import CLOUD, FORMAT, SUBSCRIPTION, Credentials, LoginText, with_stand_ins
from fleet.agents.data import Data
from fleet.agents.home import expand, read_settings, user_folder
from fleet.agents.provider import Request
from fleet.agents.vendors import NEVER, Vendor, makers_of, price_in, with_login
from fleet.base.errors import FleetError
from fleet.base.files import open_regular, read_text

FIX = "run `opencode auth login`, or set your model provider's API key"
REFERENCE = re.compile(r"\{(env|file):([^}]+)\}")
BUNDLED = ("@ai-sdk/", "@openrouter/")  # the packages that opencode has without a download
FORMATS = (  # the packages whose requests the gateway reads
    *(f"@ai-sdk/{name}" for name in ("anthropic", "openai", "openai-compatible", "google", "groq", "cerebras")),
    *("@ai-sdk/mistral", "@ai-sdk/togetherai", "@ai-sdk/xai", "@openrouter/ai-sdk-provider"),
)
_RENAMED = {"fireworks": "fireworks-ai", "together": "togetherai", "vercel-ai-gateway": "vercel"}
_VERTEX = Vendor((), (), ("GOOGLE_VERTEX_PROJECT", "GOOGLE_VERTEX_LOCATION", "GOOGLE_CLOUD_LOCATION"))
BUILT_IN = {
    _RENAMED.get(name, name): vendor
    for name, vendor in vendors.BUILT_IN.items()
    if name not in ("openai-codex", "kimi-coding")
} | {
    "anthropic": Vendor(("api.anthropic.com",), ("ANTHROPIC_API_KEY",), ("ANTHROPIC_BASE_URL",)),
    "openai": Vendor(("api.openai.com",), ("OPENAI_API_KEY",), ("OPENAI_BASE_URL",)),
    "google": vendors.BUILT_IN["google"]._replace(keys=("GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY")),
    "github-copilot": Vendor(("api.githubcopilot.com",), lent_because=SUBSCRIPTION),
    "azure": Vendor((), ("AZURE_API_KEY",), ("AZURE_RESOURCE_NAME",), CLOUD),
    "google-vertex": _VERTEX,
    "google-vertex-anthropic": _VERTEX,
    "meta": Vendor(("api.meta.ai",), ("META_MODEL_API_KEY",)),
    "togetherai": vendors.BUILT_IN["together"]._replace(hosts=("api.together.xyz", "api.together.ai")),
    "vercel": vendors.BUILT_IN["vercel-ai-gateway"]._replace(lent_because=FORMAT),
    "zai": Vendor(("api.z.ai",), ("ZHIPU_API_KEY",)),
}


class OpencodeCredentials(Credentials):
    """Chooses the model's provider, and finds its entry in opencode's settings and its login."""

    def __init__(self, request: Request, environ: Mapping[str, str]) -> None:
        super().__init__(environ, FIX)
        self._folder = user_folder(environ, "XDG_CONFIG_HOME", ".config") / "opencode"
        self._auth = user_folder(environ, "XDG_DATA_HOME", ".local/share") / "opencode/auth.json"
        self._logins = read_settings(self._auth)
        theirs = self._read_config()
        self.take(("OPENCODE_EXPERIMENTAL_BASH_DEFAULT_TIMEOUT_MS",))
        self._entries = theirs["provider"]
        self.provider, self.model = self._choose(request.model or theirs["model"].text)
        self._missing = False  # a variable or file that the entry names
        entry = Data(self._resolve(self._entries[self.provider].table))
        self.config = {"enabled_providers": [self.provider], "provider": {self.provider: entry.table} if entry else {}}
        self.priced = {
            name: price_in(cost) for name in entry["models"].table if (cost := entry["models"][name]["cost"])
        }
        if self.provider:
            self._use_login(self._logins[self.provider])
            self._use_entry(entry)

    def catalogue(self) -> Path | None:
        """Return the list of models that the user's opencode last fetched, which may be newer than its binary's.

        It may also be older, so it is left out if it lacks the worker's model.
        """
        cache = user_folder(self.environ, "XDG_CACHE_HOME", ".cache") / "opencode/models.json"
        path = expand(self.environ.get("OPENCODE_MODELS_PATH") or str(cache), self.environ)
        if not (file := open_regular(path.resolve())):
            return None
        with file:
            data = file.read()  # as text, its megabytes could take four times the memory
        return path if b'"models"' in data and (not self.model or json.dumps(self.model).encode() in data) else None

    def _read_config(self) -> Data:
        paths = [self._folder / name for name in ("config.json", "opencode.json", "opencode.jsonc")]
        paths += [expand(path, self.environ)] if (path := self.environ.get("OPENCODE_CONFIG")) else []
        layers = [*map(read_settings, paths), Data.parse(self.environ.get("OPENCODE_CONFIG_CONTENT", ""))]
        return Data(functools.reduce(_merge, [layer.table for layer in layers]))

    def _choose(self, model: str) -> tuple[str, str]:
        """Return the provider (empty if there is none) and the model (empty for opencode's own choice)."""
        prefix, slash, rest = model.partition("/")
        if slash:
            return prefix, rest
        usable = with_login(BUILT_IN, self.environ, self._entries, self._logins)
        listed = [name for name in usable if model in self._entries[name]["models"].table]
        makers = makers_of(model)[-1:]
        return next(iter([*listed, *(name for name in makers if name in usable), *usable, *makers]), ""), model

    def _resolve(self, value: object) -> object:
        """Fill in each {env:NAME} and {file:PATH}, since the worker has neither."""
        if isinstance(value, dict):
            return {key: self._resolve(item) for key, item in value.items()}
        return REFERENCE.sub(self._look_up, value) if isinstance(value, str) else value

    def _look_up(self, reference: re.Match[str]) -> str:
        kind, name = reference.groups()
        path = self._folder / expand(name, self.environ)
        found = self.environ.get(name) if kind == "env" else read_text(path.resolve(), 100_000)
        if not found:
            self._missing = True
            need = f"set {name}" if kind == "env" else f"create {path}"
            self.fix = f"{need}, which opencode's settings in {self._folder} name"
        self.hidden += [name] if kind == "env" else []
        return (found or "").strip()

    def _use_login(self, saved: Data) -> None:
        if saved["type"].text == "oauth":
            access = saved["access"].text
            # Copilot has one token, which never changes, under both names.
            lent = {**saved.table, "refresh": access if saved["refresh"].text == access else "", "expires": NEVER}
            self.secrets.append(access)
            self.endpoints += ["https://chatgpt.com"] if self.provider == "openai" else []
            renew = "send one prompt with `opencode` to renew it, or run `opencode auth login`"
            self.subscribe(f"the subscription login in {self._auth}", renew, saved["expires"].number / 1000)
        elif saved["type"].text == "api":
            lent = saved.table | {"key": LoginText(saved["key"].text)}
            self.use_key(saved["key"].text, f"the API key in {self._auth}")
        else:
            return
        content = {self.provider: lent}
        self.set_secret("OPENCODE_AUTH_CONTENT", LoginText(json.dumps(content), json.dumps(with_stand_ins(content))))

    def _use_entry(self, entry: Data) -> None:
        """Take the endpoints and keys from the provider's entry in opencode's settings."""
        settings, models = entry["options"], entry["models"].items
        for package in (entry["npm"].text, *(model["provider"]["npm"].text for model in models)):
            if package and not package.startswith(BUNDLED):
                raise FleetError(
                    f"opencode would download {package} for the provider {self.provider!r}, and a worker may not. "
                    f"Set its `npm` to @ai-sdk/openai-compatible in {self._folder}."
                )
            if package not in ("", *FORMATS):
                self.lend(FORMAT)
        urls = [settings["baseURL"].text or settings["endpoint"].text or entry["api"].text]
        urls += [model["provider"]["api"].text for model in models]
        self.endpoints += urls
        self.use_headers(settings["headers"].table)
        for model in models:
            self.lend_if_secret(model["headers"].table, "a model has a login of its own")
        self.lend_if_secret(settings["queryParams"].table, "the login is in a query parameter")
        for field in ("apiKey", "authToken"):
            if key := settings[field].text:
                settings.table[field] = LoginText(key)
                self.key = ""  # opencode prefers this one to a saved key
                self.source = self.source if self.subscription else None
                self.use_key(key, f"the provider {self.provider} in {self._folder}")
        known = BUILT_IN.get(self.provider, Vendor(()))
        keys = [*known.keys, *(name.text for name in entry["env"].items)]
        if keys and not (self.source or self._missing):
            self.fix = f"set {keys[-1]}, or run `opencode auth login`"
            if name := next(filter(self.environ.get, keys), None):
                # It lists Google's models for either variable, but sends only the first.
                self.set_secret(keys[0] if name in known.keys else name, self.environ[name], name)
        if self.provider in BUILT_IN:
            self._use_built_in(known, settings, redirected=bool(urls[0]))
        elif not any(urls) and not self._missing:
            raise FleetError(
                f"Fleet does not know where opencode's provider {self.provider!r} is. "
                f"Give its `options.baseURL` in {self._folder / 'opencode.json'}."
            )
        elif not (self._missing or keys):  # a local server
            self.found(f"the provider {self.provider} in {self._folder}, with no key")

    def _use_built_in(self, known: Vendor, settings: Data, *, redirected: bool) -> None:
        self.take(known.settings)
        self.lend(known.lent_because)
        urls = [self.env[name] for name in known.settings if name.endswith("_URL") and name in self.env]
        if not redirected:
            self.endpoints += urls or [f"https://{host}" for host in known.hosts]
        if self.provider == "amazon-bedrock":
            self.use_bedrock(settings)
            if "AWS_PROFILE" not in self.env:  # the worker has that profile's keys, and not its file
                settings.table.pop("profile", None)
        elif known is _VERTEX:
            places = [settings["location"].text, *(self.env.get(name, "") for name in known.settings[1:])]
            self.use_vertex([*filter(None, places), "global", "us-central1"])
        elif self.provider == "azure":
            resource = settings["resourceName"].text or self.env.get("AZURE_RESOURCE_NAME")
            self.endpoints += [f"https://{resource}.openai.azure.com"] if resource else []


def _merge(below: Any, above: Any) -> Any:
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {key: _merge(below.get(key), value) for key, value in above.items()}
    return above
