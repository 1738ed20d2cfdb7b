"""How a worker reaches its model: the base of each CLI's login search, with clouds and the gateway's route."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, Self

from fleet.agents.aws import AwsProfile
from fleet.agents.certificates import CERTIFICATES, own_files, trusted
from fleet.agents.data import Data
from fleet.agents.home import AgentFolder, read_settings, user_folder
from fleet.agents.prices import Price
from fleet.agents.provider import DISTINCT, PLACEHOLDER, Invocation, Request, Route, Site
from fleet.agents.stream import StreamReader

# Why a login is lent to the job, although the gateway is on.
SUBSCRIPTION = "the login is a subscription's"
CLOUD = "the login is a cloud's"
COMMAND = "a command prints the key"
FORMAT = "fleet does not know the endpoint's format"

WITHHELD = "withheld"  # what a job holds in the place of a secret header's value
_SECRET = re.compile("(KEY|KEY_ID|TOKEN|SECRET|HEADERS|BEDROCK)$")
# Not one that only describes a login, such as x-portkey-provider or x-auth-type: its value is ordinary text.
_SECRET_FIELD = re.compile(
    "(?:auth|key|token|secret|cookie|password|credential|jwt)(?!.*[-_](?:provider|type|method|host|metadata)$)",
    re.IGNORECASE,
)
_CLOUD_URL = re.compile(r"\w+://[^/]*(\.azure\.(com|us|cn)|bedrock[^/]*\.(amazonaws\.com|aws)|aiplatform[^/]*\.com)\b")
_AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


class LoginText(str):
    """A variable's or a setting's value that holds a login. Behind the gateway, the job gets `stand_in` instead."""

    stand_in: str

    def __new__(cls, text: str, stand_in: str = PLACEHOLDER) -> Self:
        self = super().__new__(cls, text)
        self.stand_in = stand_in
        return self


def with_stand_ins(value: Any, secrets: Iterable[str] = ()) -> Any:
    """Return a copy of some settings with each `LoginText` replaced, and also each mention of one of the secrets."""
    if isinstance(value, Mapping):
        return {key: with_stand_ins(item, secrets) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_stand_ins(item, secrets) for item in value]
    if isinstance(value, str):
        value = value.stand_in if isinstance(value, LoginText) else value
        for secret in secrets:
            value = value.replace(secret, PLACEHOLDER)
    return value


class Credentials:
    """The login, variables and endpoints that a provider finds in the user's set-up. Finding writes nothing.

    A subclass marks each value that holds a login as `LoginText`, and says which is the key, or why the gateway
    cannot add it. A provider then calls `withhold`, and passes all that it copies from the user through `for_job`.
    """

    def __init__(self, environ: Mapping[str, str], fix: str) -> None:
        self.environ = environ
        self.source: str | None = None  # this and the next four are the fields of `Login`
        self.fix = fix
        self.expires_at: float | None = None
        self.warnings: list[str] = []
        self.ungranted: tuple[str, ...] | None = None
        self.model = ""  # empty for the CLI's own choice
        self.priced: dict[str, Price] = {}  # the models that the user has priced, perhaps at nothing
        self.subscription = False
        self.env = own_files(environ)
        self.read = list(self.env.values())
        self.hidden: list[str] = []  # the variables to keep out of the agent's shell
        self.secrets: list[str] = []
        self.endpoints: list[str] = []
        self.key = ""  # the one that the CLI would send, in a header of its choice
        self.login_headers: dict[str, str] = {}  # by their names in lower case
        self._other_headers: dict[str, str] = {}
        self._lent_because = ""
        self._note = ""  # for the job's log
        self._route: Route | None = None
        self._service_account: Mapping[str, object] = {}

    def found(self, source: str) -> None:
        """Name the login's source, unless one that takes precedence has been found."""
        self.source = self.source or source

    def subscribe(self, source: str, fix: str, expires_at: float) -> None:
        """Record a subscription login, which expires and which `fix` renews."""
        self.source, self.fix, self.expires_at = source, fix, expires_at or None
        self.subscription = True
        self.lend(SUBSCRIPTION)

    def lend(self, because: str) -> None:
        """Record that the gateway cannot add this login, so that the job must hold it."""
        self._lent_because = self._lent_because or because

    def use_key(self, key: str, source: str) -> None:
        """Record an API key as the login, unless one that takes precedence has been found."""
        self.key = self.key or key
        self.secrets.append(key)
        self.found(source)

    def set_secret(self, name: str, value: str | None, source: str | None = None) -> None:
        """Give the CLI a variable, unless it is empty, that is redacted from output and kept out of the agent's shell.

        With a `source`, it is the API key.
        """
        if value:
            self.env[name] = value if isinstance(value, LoginText) else LoginText(value)
            self.hidden.append(name)
            self.secrets.append(value)
            if source:
                self.use_key(value, source)

    def use_header(self, name: str, value: str, *, secret: bool = False) -> str:
        """Record an HTTP header that the CLI sends. Return its value, as `LoginText` if it looks like a login."""
        if not (secret or _SECRET_FIELD.search(name.strip()) or value.strip().startswith("Bearer ")):
            self._other_headers[name.strip().lower()] = value.strip()
            return value
        self.login_headers[name.strip().lower()] = value.strip()
        self.secrets.append(value.strip().removeprefix("Bearer "))
        return LoginText(value, WITHHELD)

    def use_headers(self, table: dict[str, object]) -> None:
        """Record the HTTP headers in a table of the user's settings, and mark the logins there."""
        table |= {name: self.use_header(name, value) for name, value in table.items() if isinstance(value, str)}

    def use_header_variable(self, name: str, header: str) -> None:
        """Pass on a variable that lists HTTP headers. The pattern `header` finds each one's name and value."""

        def stand_in(found: re.Match[str]) -> str:
            return f"{found[1]}:{with_stand_ins(self.use_header(found[1], found[2]))}"

        if text := self.environ.get(name):
            self.set_secret(name, LoginText(text, re.sub(header, stand_in, text)))

    def lend_if_secret(self, table: Mapping[str, object], because: str) -> None:
        """Lend the login if a part of it is in this table, which the gateway could not fill in."""
        values = [value for name, value in table.items() if isinstance(value, str) and _SECRET_FIELD.search(name)]
        if any(values):
            self.secrets += [value.strip().removeprefix("Bearer ") for value in values]
            self.lend(because)

    def take(self, names: Iterable[str]) -> None:
        """Pass on those of the user's variables that are set."""
        for name in filter(self.environ.get, names):
            if _SECRET.search(name) and "_USE_" not in name:
                self.set_secret(name, self.environ[name])
            else:
                self.env[name] = self.environ[name]

    def use_aws(self, source: str = "Amazon Bedrock credentials") -> str:
        """Log in to AWS, and return the region. Pass on one profile's keys, and not the file that holds them all."""
        self.lend(CLOUD)
        self.take(("AWS_BEARER_TOKEN_BEDROCK",) if self.environ.get("AWS_BEARER_TOKEN_BEDROCK") else _AWS_KEYS)
        profile = AwsProfile(self.environ)
        self.env["AWS_REGION"] = profile.region
        if not any(variable.startswith("AWS_") for variable in self.hidden):
            for variable in _AWS_KEYS:
                self.set_secret(variable, profile.settings.get(variable.lower()))
        if any(variable.startswith("AWS_") for variable in self.hidden):
            self.found(source)
        else:
            self.take(("AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"))
            self.take(("AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE"))
            self.needs_grants("set AWS_BEARER_TOKEN_BEDROCK, or AWS's access keys", *profile.grants())
        return profile.region

    def use_bedrock(self, settings: Data | None = None) -> None:
        """Log in to Amazon Bedrock. A `profile` or a `region` in the CLI's `settings` wins over the variables."""
        chosen = {f"AWS_{key.upper()}": settings[key].text for key in ("profile", "region")} if settings else {}
        self.environ = {**self.environ, **{name: value for name, value in chosen.items() if value}}
        region = self.use_aws()
        self.endpoints += [f"https://{host}.{region}.amazonaws.com" for host in ("bedrock-runtime", "bedrock")]

    def needs_grants(self, fix: str, paths: list[str], hosts: list[str]) -> None:
        """Record that fleet has no cloud login to lend. With these grants, the CLI may find the user's by itself."""
        if self.source:
            return
        self.ungranted, self.fix = tuple(paths), fix
        if paths:
            grants = json.dumps({"read": paths, **({"allow_hosts": hosts} if hosts else {})}, ensure_ascii=False)[1:-1]
            self.fix = f"fleet does not lend this cloud login by itself: give the worker {grants}; or {fix}"

    def use_google_cloud(self) -> None:
        """Log in to Google Cloud with a copy of a service account's key.

        A person's own login holds a refresh token, so it is not copied, and needs a grant.
        """
        self.lend(CLOUD)
        self.take(("GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "GOOGLE_APPLICATION_CREDENTIALS"))
        self.endpoints += ["https://oauth2.googleapis.com", "https://www.googleapis.com"]
        default = ".config/gcloud/application_default_credentials.json"
        account = read_settings(path := user_folder(self.environ, "GOOGLE_APPLICATION_CREDENTIALS", default))
        if account["type"].text == "service_account":
            self._service_account = account.table
            self.secrets += [line for line in account["private_key"].text.split("\n") if len(line) > 40]
            self.found("Google Cloud credentials")
        paths = filter(None, (str(path) if account else "", account["credential_source"]["file"].text))
        urls = (account[field].text for field in ("token_url", "service_account_impersonation_url"))
        hosts = [found[1] for url in urls if (found := re.match("https://([^/]+)", url))]
        self.needs_grants("set GOOGLE_APPLICATION_CREDENTIALS to a service account's key", list(paths), hosts)

    def use_vertex(self, regions: Iterable[str]) -> None:
        for region in regions:
            host = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}.get(region)
            self.endpoints.append(f"https://{host or region + '-aiplatform'}.googleapis.com")
        self.use_google_cloud()

    def withhold(self, request: Request, site: Site, folder: AgentFolder) -> None:
        """Keep the login from the job if the gateway is on and can add it. Write the files that make it trusted."""
        if not request.gateway or not (self.source or self._lent_because):
            return
        urls, why = self._urls, self.lent_because
        if not (why or (site.sandboxed and urls and all(map(site.intercepts, urls)))):
            why = "the sandbox cannot intercept the endpoint" if site.sandboxed else "there is no sandbox"
        if why:
            self._note = f"not using the gateway, since {why}: the job holds its login"
            return
        own = self.certificates
        texts = trusted(own) if any(url.lower().startswith("https:") for url in urls) else {}
        self.env |= {name: folder.write(f"{name}.pem", text, login=True) for name, text in texts.items()}
        headers = {name: value for name, value in self._other_headers.items() if self._mentions_secret(value)}
        self._route = Route(
            urls,
            key=self.key.strip(),
            headers=tuple((headers | self.login_headers).items()),
            authorities=tuple(dict.fromkeys(own.values())),
            trust_files=tuple(folder.path / f"{name}.pem" for name in texts),
        )
        for name in site.variables:  # `pass_env` would bring the key in again
            value, is_for_secrets = site.environ.get(name, ""), name in self.hidden or _SECRET.search(name)
            is_login = bool(value and is_for_secrets and value in self.secrets)
            if is_login or self._mentions_secret(value):  # of a longer text, `for_job` replaces only the key
                self.env.setdefault(name, LoginText(value) if is_login else value)
                self.hidden.append(name)

    @property
    def lent_because(self) -> str:
        """Why the gateway cannot add this login in any sandbox; empty if it can."""
        if self._lent_because:
            return self._lent_because
        if any("sk-ant-oat" in value for value in (self.key, *self.login_headers.values())):
            return SUBSCRIPTION
        if any(map(_CLOUD_URL.match, self._urls)):
            return CLOUD
        is_secret = any(re.search(r"//[^/]*@|\?", url) or self._mentions_secret(url) for url in self._urls)
        return "the endpoint's URL may hold a login" if is_secret else ""

    def _mentions_secret(self, text: str) -> bool:
        return any(secret in text for secret in self._distinct_secrets)

    def for_job(self, settings: Any) -> Any:
        """Return some settings as the job may see them: behind the gateway, without the login."""
        return with_stand_ins(settings, self._distinct_secrets) if self._route else settings

    def invocation(
        self, argv: Iterable[str], env: Mapping[str, str], folder: AgentFolder, reader: StreamReader
    ) -> Invocation:
        """Return the agent's argv and environment, with this login or its route.

        A service account's key is written to `folder`. If the gateway is on but not used, `reader` logs why.
        """
        env = {**self.for_job(self.env), **env}
        if self._service_account:
            env["GOOGLE_APPLICATION_CREDENTIALS"] = folder.write("google.json", self._service_account, login=True)
        if self._note:
            reader.note(self._note)
        secrets = tuple(dict.fromkeys(filter(None, self.secrets)))
        files = tuple(folder.login_files)
        return Invocation(tuple(argv), env, secrets, self._urls, tuple(self.read), files, self._route)

    @property
    def _urls(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, self.endpoints)))

    @property
    def _distinct_secrets(self) -> list[str]:
        """The secrets that can be told from other text. A list of headers that holds no login is not among them."""
        harmless = [text for text in self.env.values() if isinstance(text, LoginText) and text.stand_in == text]
        return [text.strip() for text in self.secrets if len(text.strip()) >= DISTINCT and text not in harmless]

    @property
    def certificates(self) -> dict[str, str]:
        """The variables that name the job's certificate files."""
        return {name: self.env[name] for name in CERTIFICATES if name in self.env}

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
