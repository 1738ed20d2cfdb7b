"""The settings and login of a worker's model provider alone, from the user's variables and pi's files."""

import re
from collections.abc import Mapping

from fleet.agents.credentials import Credentials, price_in
from fleet.agents.home import read_settings, user_folder
from fleet.agents.provider import Request
from fleet.agents.stream import Data
from fleet.agents.vendors import BUILT_IN, NEVER, makers_of, with_login
from fleet.base.errors import FleetError

FIX = "run `pi` and use /login, or set your model provider's API key"
VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)")


class PiCredentials(Credentials):
    def __init__(self, request: Request, environ: Mapping[str, str]) -> None:
        super().__init__(environ, FIX)
        self._folder = user_folder(environ, "PI_CODING_AGENT_DIR", ".pi/agent")
        self._entries = read_settings(self._folder / "models.json")["providers"]
        self._logins = read_settings(self._folder / "auth.json")
        theirs = read_settings(self._folder / "settings.json")
        self.provider, self.model = self._choose(request.model, theirs)
        self.settings = {key: theirs[key].value for key in ("defaultThinkingLevel", "retry") if theirs[key]}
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
            self.subscribe(f"the subscription login in {path}", renew, saved["expires"].number / 1000)
        elif saved:
            self.files["auth.json"] = {self.provider: saved.table}
            self.environ = {**self.environ, **{name: saved["env"][name].text for name in saved["env"].table}}
            if self._resolve(saved["key"].text):
                self.found(f"the API key in {path}")

    def _use_entry(self, entry: Data) -> None:
        """Take the endpoints and keys from the provider's entry in models.json."""
        path = self._folder / "models.json"
        models = [*entry["models"].items, *entry["modelOverrides"].items]
        self.endpoints += [part["baseUrl"].text for part in (entry, *models)]
        for part in (entry, *models):
            self.note_headers(part["headers"].table)
            for header in part["headers"].items:
                self._pass_variables(header.text)
        if entry:
            self.files["models.json"] = {"providers": {self.provider: entry.table}}
        if entry["apiKey"].text and self._resolve(entry["apiKey"].text):
            self.found(f"the provider {self.provider} in {path}")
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
            self.take(built_in.keys)
            for name in filter(self.environ.get, built_in.keys):
                self.found(name)
        self.take(built_in.settings)
        if self.provider == "amazon-bedrock":
            self.use_bedrock()
        elif self.provider == "google-vertex":
            self.use_vertex([self.env.get("GOOGLE_CLOUD_LOCATION", "global")])
        elif self.provider == "azure":
            resource = self.env.get("AZURE_OPENAI_RESOURCE_NAME")
            default = f"https://{resource}.openai.azure.com" if resource else ""
            self.endpoints.append(self.env.get("AZURE_OPENAI_BASE_URL", default))

    def _resolve(self, value: str) -> bool:
        """Pass on what a key (a literal, `$VARIABLES` or a `!command`) needs, and return whether it has a value."""
        self.secrets += [] if VARIABLE.search(value) else [value]
        return self._pass_variables(value) or value.startswith("!")

    def _pass_variables(self, value: str) -> bool:
        """Pass on the variables that a value names, and return whether all are set."""
        for name in VARIABLE.findall(value.replace("$$", "")):
            if not self.environ.get(name):
                self.fix = f"set {name}, which pi's settings in {self._folder} name"
                return False
            self.set_secret(name, self.environ[name])
        return True
