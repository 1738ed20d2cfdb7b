"""What the providers for the five agent CLIs share: tool lists, common options and fleet's tool server."""

import os
import sys
from collections.abc import Callable, Collection, Mapping

from fleet.agents.credentials import Credentials
from fleet.agents.guard import Guard
from fleet.agents.home import AgentFolder
from fleet.agents.provider import Login, Model, Provider, Request, Site

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
NO_OWN_SANDBOX = "The CLI's own sandbox does not work on this machine either: its shell is not confined."
UNCONFINED_SHELL = "{} has no sandbox that fleet can use: its shell is not confined."


class ToolNames:
    """One CLI's names for fleet's tools."""

    def __init__(self, *, never: tuple[str, ...], **names: tuple[str, ...]) -> None:
        self.names = names
        self.never = never  # the CLI's other tools: no worker has them, so denying one is harmless

    def allowed(self, request: Request) -> list[str]:
        """Return the exact list of tools that the CLI may offer the model."""
        denied = set(request.deny_tools)
        names = (name for tool in request.tools if tool not in denied for name in self.names[tool])
        return [name for name in names if name not in denied]


class AgentCli(Provider):
    """A provider that runs an agent CLI. A subclass names the CLI's tools, and the class that finds its login."""

    tools: ToolNames
    conversations: str  # the part of its settings folder that holds what it can resume
    find_credentials: Callable[[Request, Mapping[str, str]], Credentials]

    def refusal(self, request: Request) -> str | None:
        own = [name for names in self.tools.names.values() for name in names]
        known = list(dict.fromkeys([*self.tools.names, *own]))
        for name in request.deny_tools:  # a misspelt name would leave the tool in the worker's hands
            if name not in known and name not in self.tools.never:
                return f"{self.program} has no tool {name!r} to deny; `deny_tools` takes {', '.join(known)}"
        if any(server.name == "fleet" for server in request.mcp):
            return "fleet's own MCP server is named `fleet`; give the one in `mcp` another name"
        if request.reasoning_effort not in (None, *EFFORTS):
            return f"there is no `reasoning_effort` {request.reasoning_effort!r}; use one of {', '.join(EFFORTS)}"
        return None

    def login(self, request: Request, environ: Mapping[str, str]) -> Login:
        from fleet.base.digest import digest

        found = self.find_credentials(request, environ)
        details = tuple(found.warnings), found.ungranted, found.lent_because, digest(found.secrets)
        return Login(found.source, found.fix, found.expires_at, *details)

    def prepare(self, request: Request, site: Site, credentials: Credentials) -> tuple[AgentFolder, Guard]:
        """Begin a `start`: clear the CLI's settings folder, withhold the login, and set up the guard."""
        folder = AgentFolder(site, keep=self.conversations if request.resume else None)
        credentials.withhold(request, site, folder)
        return folder, Guard(request, site, folder)


class SelfPricedCli(AgentCli):
    """A CLI that prices responses by the user's settings, or by its own catalogue."""

    def models(self, request: Request, environ: Mapping[str, str]) -> list[Model]:
        cli, found = self.program, self.find_credentials(request, environ)
        otherwise = f"so unless {cli} knows one, fleet cannot stop it at a cap"
        fix = (
            f"Give its `price` in the plan, or a `cost` in {cli}'s settings (zeros if it is free), "
            "or set max_turns or timeout_seconds."
        )
        return [Model((found.model,), otherwise, fix)] if found.model and found.model not in found.priced else []


def flags(values: Mapping[str, object]) -> list[str]:
    """Return `--name=value` for each value that is set."""
    return [f"--{name}={value}" for name, value in values.items() if value]


def installed(programs: Collection[str], environ: Mapping[str, str]) -> bool:
    """Return whether one of the programs is on PATH. A CLI would try to download what its search tools lack."""
    paths = (os.path.join(folder, program) for folder in os.get_exec_path(environ) for program in programs)
    return any(os.access(path, os.X_OK) for path in paths)


def serve_tools(allowed: Collection[str], site: Site, folder: AgentFolder) -> list[str]:
    """Set up the tool server with those of the allowed tools that are its own, and return its command."""
    from fleet.agents import tool_server

    settings = {
        "tools": [tool_server.describe(name) for name in allowed if hasattr(tool_server.Tools, name)],
        "cwd": site.cwd,
        "readable": [site.cwd, *site.readable],
        "writable": site.writable,
    }
    return [site.python, "-I", "-S", tool_server.__file__, folder.write("tools.json", settings)]


def write_nested_instructions(request: Request, site: Site, folder: AgentFolder) -> str:
    """Write the file from which a hook or a plugin takes the instructions of folders, and return its path."""
    top = os.path.normpath(os.path.join(site.cwd, request.top))
    nested = [each._asdict() for each in request.nested_instructions]
    return folder.write("nested.json", {"cwd": site.cwd, "top": top, "nested": nested})


def fallback(request: Request) -> str | None:
    """Return the fallback model, unless it is the main one."""
    return None if request.fallback_model == request.model else request.fallback_model


def own_sandbox_works() -> bool:
    """Return whether a CLI's own sandbox can start. On Linux that is bubblewrap too, or every command fails."""
    if sys.platform == "darwin":
        return True
    import subprocess

    probe = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    try:
        return subprocess.run(probe, capture_output=True).returncode == 0
    except OSError:
        return False
