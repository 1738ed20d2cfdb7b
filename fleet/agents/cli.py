"""From a worker's tools and `deny_tools` to the exact list that a CLI may offer the model."""

import os
import sys
from collections.abc import Collection, Mapping
from typing import NamedTuple

from fleet.agents.home import AgentFolder
from fleet.agents.provider import Model, Request, Site
from fleet.agents.types import Tool

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
NO_OWN_SANDBOX = "The CLI's own sandbox does not work on this machine either: its shell is not confined."


class ToolNames(NamedTuple):
    """One CLI's names for fleet's tools."""

    names: Mapping[Tool, tuple[str, ...]]
    never: tuple[str, ...] = ()  # the CLI's other tools: no worker has them, so denying one is harmless

    def allowed(self, request: Request) -> list[str]:
        denied = set(request.deny_tools)
        names = (name for tool in request.tools if tool not in denied for name in self.names[tool])
        return [name for name in names if name not in denied]

    def refusal(self, provider: str, deny_tools: Collection[str]) -> str | None:
        """A misspelt name would leave the tool in the worker's hands."""
        own = [name for names in self.names.values() for name in names]
        known = list(dict.fromkeys([*self.names, *own]))
        for name in deny_tools:
            if name not in known and name not in self.never:
                return f"{provider} has no tool {name!r} to deny; `deny_tools` takes {', '.join(known)}"
        return None


def installed(programs: Collection[str], environ: Mapping[str, str]) -> bool:
    """Whether one of them is on PATH. A CLI would download what its search tools need."""
    paths = (os.path.join(folder, program) for folder in os.get_exec_path(environ) for program in programs)
    return any(os.access(path, os.X_OK) for path in paths)


def serve(allowed: Collection[str], site: Site, folder: AgentFolder) -> list[str]:
    """Set up the tool server with those of the allowed tools that are its own, and return its command."""
    from fleet.agents import tool_server

    settings = {
        "tools": [tool_server.describe(name) for name in allowed if hasattr(tool_server.Tools, name)],
        "cwd": site.cwd,
        "readable": [site.cwd, *site.readable],
        "writable": site.writable,
    }
    return [sys.executable, "-I", "-S", tool_server.__file__, folder.write("tools.json", settings)]


def effort(request: Request, renamed: Mapping[str, str]) -> str | None:
    """The reasoning effort, under the CLI's name for it or for its nearest."""
    return renamed.get(request.reasoning_effort or "", request.reasoning_effort)


def effort_refusal(request: Request) -> str | None:
    if request.reasoning_effort in (None, *EFFORTS):
        return None
    return f"there is no `reasoning_effort` {request.reasoning_effort!r}; use one of {', '.join(EFFORTS)}"


def fallback(request: Request) -> str | None:
    return None if request.fallback_model == request.model else request.fallback_model


def self_priced(cli: str, model: str, priced: Collection[str]) -> list[Model]:
    """For a CLI that prices responses itself: by the user's settings, or by a catalogue that fleet cannot read."""
    otherwise = f"so unless {cli} knows one, fleet cannot stop it at a cap"
    fix = f"Give the model a `cost` in {cli}'s settings (zeros if it is free), or set max_turns or timeout_seconds."
    return [Model((model,), otherwise, fix)] if model and model not in priced else []


def unconfined_shell(request: Request) -> str:
    return f"{request.provider} has no sandbox that fleet can use: its shell is not confined."


def own_sandbox_works() -> bool:
    """On Linux the CLIs use bubblewrap too. Where that cannot start, they would fail every command."""
    if sys.platform == "darwin":
        return True
    import subprocess

    probe = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    try:
        return subprocess.run(probe, capture_output=True).returncode == 0
    except OSError:
        return False
