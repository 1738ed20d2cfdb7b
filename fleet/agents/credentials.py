"""How a worker reaches its model: the base of each CLI's login search, with clouds and certificates."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from fleet.agents.home import AgentFolder, read_settings, user_folder
from fleet.agents.prices import Price
from fleet.agents.provider import Invocation
from fleet.agents.stream import Data
from fleet.base.errors import FleetError
from fleet.base.files import read_text

CERTIFICATES = ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "CODEX_CA_CERTIFICATE")
_SECRET = re.compile("(KEY|KEY_ID|TOKEN|SECRET|HEADERS|BEDROCK)$")
_SECRET_HEADER = re.compile("auth|key|token|secret|cookie", re.IGNORECASE)
_AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


def _holds_certificates(path: str | None) -> bool:
    """Return whether a file holds certificates and no key.

    A plan's `env` can name the file, so this must be no way to mount any other file without a grant.
    """
    text = (read_text(Path(path).resolve(), 8_000_000) if path and os.path.isabs(path) else None) or ""
    return "BEGIN CERTIFICATE" in text and "PRIVATE KEY" not in text


def price_in(cost: Data) -> Price:
    """Return the price in a model's `cost`, as pi or opencode spells it."""
    read, write = (cost[f"cache{kind}"].number or cost[f"cache_{kind.lower()}"].number for kind in ("Read", "Write"))
    return Price(cost["input"].number, cost["output"].number, read, write)


class Credentials:
    """The login, variables and endpoints that a provider finds in the user's set-up. Finding writes nothing."""

    def __init__(self, environ: Mapping[str, str], fix: str) -> None:
        self.environ = environ
        self.source: str | None = None  # this and the next two are the fields of `Login`
        self.fix = fix
        self.expires_at: float | None = None
        self.model = ""  # empty for the CLI's own choice
        self.priced: dict[str, Price] = {}  # the models that the user has priced, perhaps at nothing
        self.subscription = False
        self.env = {name: environ[name] for name in CERTIFICATES if _holds_certificates(environ.get(name))}
        self.read = list(self.env.values())
        self.hidden: list[str] = []  # the variables to keep out of the agent's shell
        self.secrets: list[str] = []
        self.endpoints: list[str] = []
        self._service_account: Mapping[str, object] = {}

    def found(self, source: str) -> None:
        """Name the login's source, unless one that takes precedence has been found."""
        self.source = self.source or source

    def subscribe(self, source: str, fix: str, expires_at: float) -> None:
        """Record a subscription login, which expires and which `fix` renews."""
        self.source, self.fix, self.expires_at = source, fix, expires_at or None
        self.subscription = True

    def set_secret(self, name: str, value: str | None, source: str | None = None) -> None:
        """Give the CLI a variable, unless it is empty, that is redacted from output and kept out of the agent's shell.

        With a `source`, it is the login.
        """
        if value:
            self.env[name] = value
            self.hidden.append(name)
            self.secrets.append(value)
            self.source = self.source or source

    def note_headers(self, headers: Mapping[str, object]) -> None:
        """Mark for redaction the values of those HTTP headers that look like a login."""
        values = (str(value) for name, value in headers.items() if _SECRET_HEADER.search(name))
        self.secrets += [value.strip().removeprefix("Bearer ") for value in values]

    def take(self, names: Iterable[str]) -> None:
        """Pass on those of the user's variables that are set."""
        for name in filter(self.environ.get, names):
            if _SECRET.search(name) and "_USE_" not in name:
                self.set_secret(name, self.environ[name])
            else:
                self.env[name] = self.environ[name]

    def use_bedrock(self) -> None:
        """Log in to Amazon Bedrock. Pass on one profile's keys, and not the file that holds every profile's."""
        self.take(("AWS_BEARER_TOKEN_BEDROCK",) if self.environ.get("AWS_BEARER_TOKEN_BEDROCK") else _AWS_KEYS)
        name = self.environ.get("AWS_PROFILE") or "default"
        profile = self._aws_section("AWS_CONFIG_FILE", "config", name if name == "default" else f"profile {name}")
        profile |= self._aws_section("AWS_SHARED_CREDENTIALS_FILE", "credentials", name)
        if not any(variable.startswith("AWS_") for variable in self.hidden):
            for variable in _AWS_KEYS:
                self.set_secret(variable, profile.get(variable.lower()))
            if "aws_access_key_id" not in profile:  # single sign-on or a role, which work if granted
                self.take(("AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE"))
        region = self.environ.get("AWS_REGION") or self.environ.get("AWS_DEFAULT_REGION") or profile.get("region")
        self.env["AWS_REGION"] = region = region or "us-east-1"
        self.endpoints += [f"https://{host}.{region}.amazonaws.com" for host in ("bedrock-runtime", "bedrock")]
        self.found("Amazon Bedrock credentials")

    def _aws_section(self, variable: str, file: str, section: str) -> dict[str, str]:
        import configparser

        path = user_folder(self.environ, variable, f".aws/{file}")
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read(path, encoding="utf-8")
        except (configparser.Error, ValueError):  # its message would quote the line, which may hold a key
            raise FleetError(f"Cannot read {path}. Repair that file, or move it away.") from None
        return dict(parser[section]) if parser.has_section(section) else {}

    def use_vertex(self, regions: Iterable[str]) -> None:
        """Log in to Vertex AI with a copy of a service account's key.

        A person's own login holds a refresh token, so it is not copied, and needs a grant.
        """
        self.take(("GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "GOOGLE_APPLICATION_CREDENTIALS"))
        default = ".config/gcloud/application_default_credentials.json"
        account = read_settings(user_folder(self.environ, "GOOGLE_APPLICATION_CREDENTIALS", default))
        if account["type"].text == "service_account":
            self._service_account = account.table
            self.secrets += [line for line in account["private_key"].text.split("\n") if len(line) > 40]
        for region in regions:
            host = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}.get(region)
            self.endpoints.append(f"https://{host or region + '-aiplatform'}.googleapis.com")
        self.endpoints += ["https://oauth2.googleapis.com", "https://www.googleapis.com"]
        self.found("Google Cloud credentials")

    def invocation(self, argv: Iterable[str], env: Mapping[str, str], folder: AgentFolder) -> Invocation:
        """Return the agent's argv and environment, with this login. A service account's key is written to `folder`."""
        env = {**self.env, **env}
        if self._service_account:
            env["GOOGLE_APPLICATION_CREDENTIALS"] = folder.write("google.json", self._service_account, login=True)
        secrets = tuple(dict.fromkeys(filter(None, self.secrets)))
        endpoints = tuple(dict.fromkeys(filter(None, self.endpoints)))
        return Invocation(tuple(argv), env, secrets, endpoints, tuple(self.read), tuple(folder.login_files))

    @property
    def variables(self) -> list[str]:
        """The variables of the login and the model's set-up, which are for the CLI alone."""
        account = ["GOOGLE_APPLICATION_CREDENTIALS"] if self._service_account else []
        return [name for name in (*self.env, *self.hidden, *account) if name not in CERTIFICATES]

    @property
    def unset(self) -> str:
        """A shell command that drops the secret variables."""
        names = [name for name in dict.fromkeys(self.hidden) if name.isascii() and name.isidentifier()]
        return f"unset {' '.join(names)}" if names else ":"
