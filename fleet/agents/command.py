"""Any program as a worker: the prompt on stdin, the final message on stdout, and exit 0 for success."""

import re
from collections import deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fleet.agents.prices import Prices
from fleet.agents.provider import (
    DISTINCT,
    PLACEHOLDER,
    Conclusion,
    Event,
    Invocation,
    Login,
    Model,
    Provider,
    Reader,
    Request,
    Route,
    Site,
)
from fleet.base.errors import FleetError
from fleet.base.text import last_line, one_line

MESSAGE_LIMIT = 1_000_000  # characters; of a longer output, the end is kept
_BASE_URL = r"(?ai)https?://(?:\[[\da-f:.]+\]|[\w.-]+)(?::(?P<port>\d{1,5}))?(?:/(?:(?![?#])[!-~])*)?"


class _Api(NamedTuple):
    """The variables in which programs look for one vendor's key and base URL, the usual one first."""

    keys: Mapping[str, str]  # each with the header that takes its value
    urls: tuple[str, ...]
    default_url: str
    deeper_urls: tuple[tuple[str, str], ...] = ()  # LiteLLM's variables, where they take more of the path

    @property
    def usual_key(self) -> str:
        return next(iter(self.keys))

    def base_url(self, environ: Mapping[str, str]) -> str:
        """Return the user's base URL, or else the vendor's. Raises FleetError if the gateway could not use it."""
        if not (name := _first_set(self.urls, environ)):
            return self.default_url
        found = re.fullmatch(_BASE_URL, environ[name].strip())
        if not (found and 0 < int(found["port"] or 80) < 2**16):  # it is not quoted, since it may hold a password
            raise FleetError(
                f"`model_api` cannot use {name}. Set it to a URL with no password or query, such as https://host/path."
            )
        return found[0]


_APIS = {
    "anthropic": _Api(
        {"ANTHROPIC_API_KEY": "x-api-key", "ANTHROPIC_AUTH_TOKEN": "authorization"},
        ("ANTHROPIC_BASE_URL",),
        "https://api.anthropic.com",
    ),
    "openai": _Api(
        {"OPENAI_API_KEY": "authorization"}, ("OPENAI_BASE_URL", "OPENAI_API_BASE"), "https://api.openai.com/v1"
    ),
    "gemini": _Api(
        {"GEMINI_API_KEY": "x-goog-api-key", "GOOGLE_API_KEY": "x-goog-api-key"},
        ("GOOGLE_GEMINI_BASE_URL",),
        "https://generativelanguage.googleapis.com",
        (("GEMINI_API_BASE", "/v1beta"),),
    ),
}


class CommandReader(Reader):
    """Logs each line that a program prints, and keeps the end of its output as the final message."""

    def __init__(self, request: Request) -> None:
        super().__init__(Prices(unlisted=request.price))
        self._tail: deque[str] = deque()
        self._size = 0

    def feed(self, line: str) -> list[Event]:
        if self._tail and len(self._tail[-1]) < 4096:  # many short lines would cost more than their text
            self._tail[-1] += line
        else:
            self._tail.append(line)
        self._size += len(line)
        while self._size - len(self._tail[0]) >= MESSAGE_LIMIT:
            self._size -= len(self._tail.popleft())
        return [Event("say", line.removesuffix("\n"))]

    def conclude(self, exit_code: int | None, stderr: str) -> Conclusion:
        self.message = "".join(self._tail)[-MESSAGE_LIMIT:]  # doing so for every line would take quadratic time
        if exit_code == 0:
            return Conclusion("ok")
        said = last_line(stderr, self.message)
        return Conclusion("failed", f"exit {exit_code}" + (f": {one_line(said)}" if said else ""))


class Command(Provider):
    program = None
    install = ""

    def refusal(self, request: Request) -> str | None:
        if not request.command:
            return "provider `command` needs a `command` to run"
        if request.deny_tools:
            return "a `command` has no tools to deny; set `deny_tools` to [] here, or choose a narrower `type`"
        if request.mcp or request.subagents:
            key, off = ("mcp", "[]") if request.mcp else ("subagents", "false")
            return f"a `command` cannot use `{key}`; set it to {off} here, or choose an agent as the `provider`"
        return None

    def login(self, request: Request, environ: Mapping[str, str]) -> Login:
        if not request.model_api:
            return Login("none needed", "")
        api = _APIS[request.model_api]
        api.base_url(environ)  # to refuse a bad one at the launch
        return Login(_first_set(api.keys, environ), f"set {api.usual_key}, which `model_api` needs")

    def models(self, request: Request, environ: Mapping[str, str]) -> list[Model]:
        return [Model((request.model,))] if request.model_api and request.model else []

    def start(self, request: Request, site: Site) -> tuple[Invocation, Reader]:
        if not request.model_api:
            return Invocation(request.command, {}), CommandReader(request)
        from fleet.agents.certificates import own_files

        api, environ = _APIS[request.model_api], site.environ
        if not (name := _first_set(api.keys, environ)):
            raise FleetError(f"`model_api` needs {api.usual_key}, which was not set when fleet was launched")
        key, header = environ[name].strip(), api.keys[name]
        login = header, f"Bearer {key}" if header == "authorization" else key
        route = Route(
            (api.base_url(environ),),
            headers=(login,),
            authorities=tuple(own_files(environ).values()),
            url_variables=(*((each, "") for each in api.urls), *api.deeper_urls),
        )
        copies = (each for each in site.variables if len(key) >= DISTINCT and key in environ.get(each, ""))
        env = {each: environ[each].replace(key, PLACEHOLDER) for each in copies}
        env |= dict.fromkeys((api.usual_key, *(other for other in api.keys if other in site.variables)), PLACEHOLDER)
        return Invocation(request.command, env, (key,), route=route), CommandReader(request)


def _first_set(names: Iterable[str], environ: Mapping[str, str]) -> str | None:
    return next(filter(environ.get, names), None)
