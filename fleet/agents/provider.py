"""What fleet needs from an agent CLI: a way to start it, and a reader of what it prints."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from fleet.agents.prices import Price, Prices
from fleet.agents.types import Tool
from fleet.base.text import dollars

ModelApi = Literal["anthropic", "openai", "gemini"]
PLACEHOLDER = "fleet-gateway-placeholder"  # what a job holds in the place of a key
DISTINCT = 16  # characters; a shorter key, such as `x` or `lm-studio`, also occurs in text that is no key


class Resume(NamedTuple):
    """A conversation to continue. Its files are already in the private home."""

    session: str
    cost: float  # what it has cost so far, for a CLI whose figures are cumulative


class McpServer(NamedTuple):
    """A server of tools for an agent: a `command` that speaks on stdio, or a `url`."""

    name: str
    transport: Literal["stdio", "http", "sse"]
    command: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    url: str = ""
    headers: tuple[tuple[str, str], ...] = ()


class NestedInstructions(NamedTuple):
    """Instructions that an agent gets once it works on a path below one of `folders`, given from the top."""

    folders: tuple[str, ...]
    pattern: str  # a regular expression for the rest of that path; only claude's rules have one
    text: str


class GivenSkill(NamedTuple):
    """A copy of a skill, which the job can read."""

    folder: str  # named as the skill
    description: str


class Subagent(NamedTuple):
    """A repository's definition of a subagent."""

    name: str
    description: str
    prompt: str
    options: str  # a JSON object with its other fields, in the CLI's own terms


class Request(NamedTuple):
    """What one job asks of its provider, in terms that fit them all. The prompt arrives on stdin."""

    provider: str
    tools: tuple[Tool, ...] = ()
    deny_tools: tuple[str, ...] = ()  # fleet's tool names, or the CLI's own
    command: tuple[str, ...] = ()
    model: str | None = None
    fallback_model: str | None = None
    reasoning_effort: str | None = None
    cap: float = 0.0  # dollars; 0 is none
    max_turns: int = 0
    instructions: str = ""  # those of the repository that it gets at the start; the CLI loads none by itself
    resume: Resume | None = None
    mcp: tuple[McpServer, ...] = ()  # with `${VAR}` as written, until the runner fills it in
    subagents: bool = False
    subagent_definitions: tuple[Subagent, ...] = ()
    skills: tuple[GivenSkill, ...] = ()
    nested_instructions: tuple[NestedInstructions, ...] = ()
    top: str = "."  # the workspace's top, from the job's working directory
    gateway: bool = False  # whether a key is to stay outside the sandbox
    model_api: ModelApi | None = None  # the API that a command calls, through the gateway
    price: Price | None = None  # of any model that has no known price
    blocks_dangers: bool = False  # whether a risky shell command is to be refused

    @property
    def at_cap(self) -> str:
        """The reason of a job that was stopped for its cost."""
        return f"it reached its cap of {dollars(self.cap)} (max_budget_usd)"

    @property
    def at_max_turns(self) -> str:
        return f"it reached max_turns ({self.max_turns})"


class Site(NamedTuple):
    """Where a job runs, as its provider needs to know it."""

    environ: Mapping[str, str]  # the launcher's variables, with the plan's `env` on top
    home: Path  # the private home, as the runner sees it
    home_inside: Path  # the same folder, as the agent sees it
    cwd: str
    readable: tuple[str, ...]  # paths beyond `cwd`
    writable: tuple[str, ...]  # every writable path, `cwd` among them if it is
    sandboxed: bool  # by fleet; otherwise the CLI's own sandbox should be on
    variables: tuple[str, ...] = ()  # the names of those that the plan and fleet give the job
    intercepts: Callable[[str], bool] = lambda url: False  # whether the gateway can take the job's requests for a URL
    python: str = sys.executable  # fleet's own, as the job sees it


class Route(NamedTuple):
    """The model's endpoint and the real login, which the gateway adds to a job's requests.

    An endpoint that needs no login has neither `key` nor `headers`.
    """

    urls: tuple[str, ...]  # base URLs, with no user or password
    key: str = ""  # goes into the login header where the job put PLACEHOLDER, and else into its API's usual one
    headers: tuple[tuple[str, str], ...] = ()  # set on every request, whatever the job sent under these names
    authorities: tuple[str, ...] = ()  # the user's own certificate files, by which the endpoint is verified too
    trust_files: tuple[Path, ...] = ()  # the certificate files that the job trusts, to which its CA is appended
    url_variables: tuple[tuple[str, str], ...] = ()  # if any: each gets the gateway's own URL, and this path after it


class Invocation(NamedTuple):
    """The command that starts a CLI, and what the sandbox must allow it."""

    argv: tuple[str, ...]
    env: Mapping[str, str]  # the provider's own variables only
    secrets: tuple[str, ...] = ()  # values to redact
    endpoints: tuple[str, ...] = ()  # URLs of the model provider, as the job asks for them
    read: tuple[str, ...] = ()  # paths that the CLI needs beyond its own installation
    login_files: tuple[Path, ...] = ()  # in the private home; the runner deletes them afterwards
    route: Route | None = None  # None: the job holds its login, if it has one


class Login(NamedTuple):
    """The login that a worker would use. It holds no secret."""

    source: str | None  # where it comes from, in words; None when fleet finds none
    fix: str  # how to get one, or a fresh one
    expires_at: float | None = None
    warnings: tuple[str, ...] = ()  # for the launch
    ungranted: tuple[str, ...] | None = None  # with no `source`: a cloud's login may work, given these paths to read
    lent_because: str = ""  # why a job would hold it even in the sandbox, with the gateway on
    digest: str = ""  # changes when the login does


class Model(NamedTuple):
    """A model whose cost fleet can count only if its price list has one of these names."""

    names: tuple[str, ...]  # its own, then those of any relatives whose price would stand in
    otherwise: str = "so fleet cannot stop it at a cap"  # what follows if the list has none
    fix: str = "Give its `price` in the plan, or set max_turns or timeout_seconds."


class Event(NamedTuple):
    """One readable entry of a job's log."""

    kind: Literal["say", "tool", "result", "note", "error", "blocked"]
    text: str


Cause = Literal["ok", "failed", "budget", "turns", "rate_limit", "login", "expired"]


class Conclusion(NamedTuple):
    """Why a CLI ended, by its own account."""

    cause: Cause
    reason: str = ""
    retry_at: float | None = None  # when a rate limit lifts, if the provider said


class Reader(ABC):
    """Turns a CLI's stdout into log events and live figures. No input makes it raise, hang or grow without bound."""

    poll_seconds: float | None = None  # how often `poll` has something to look at

    def __init__(self, prices: Prices) -> None:
        self.prices = prices  # which the gateway shares
        self.message = ""  # the final answer, once `conclude` has been called
        self.session: str | None = None
        self.cost: float | None = 0.0  # of this job alone; None when it cannot be priced
        self.input_tokens = 0
        self.output_tokens = 0
        self.turns = 0  # model responses that asked for a tool, and so for another turn
        self.finished = False  # it has given its result, and should now exit
        self.hopeless = False  # it would retry for minutes in vain: stop it, and `conclude` says why

    @abstractmethod
    def feed(self, line: str) -> list[Event]:
        """Take one line of stdout, and return the events to log."""

    def poll(self) -> list[Event]:
        """Take in what the CLI records elsewhere than on stdout. Called once more after it exits."""
        return []

    @abstractmethod
    def conclude(self, exit_code: int | None, stderr: str) -> Conclusion:
        """Return why the CLI ended. `exit_code` is None when fleet stopped one that was finished or hopeless.

        It may be called as soon as the CLI is `finished`, and again when it has exited.
        """


class Provider(ABC):
    program: str | None  # what must be on PATH
    install: str  # the command that installs it

    @abstractmethod
    def refusal(self, request: Request) -> str | None:
        """Return why this CLI cannot honour the request, with the fix. This looks at nothing on the machine."""

    @abstractmethod
    def login(self, request: Request, environ: Mapping[str, str]) -> Login:
        """Find the login that a job would use, without writing anything."""

    def models(self, request: Request, environ: Mapping[str, str]) -> list[Model]:
        """Return the models to price before a launch: not one that the CLI chooses, or that the user has priced."""
        return []

    @abstractmethod
    def start(self, request: Request, site: Site) -> tuple[Invocation, Reader]:
        """Fill the private home, and say how to run the CLI. Raises FleetError on a broken set-up."""
