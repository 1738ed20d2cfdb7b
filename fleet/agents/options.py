"""Settings that every agent CLI takes, each in its own way."""

import sys
from collections.abc import Mapping

from fleet.agents.provider import Request

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
NO_OWN_SANDBOX = "The CLI's own sandbox does not work on this machine either: its shell is not confined."


def effort(request: Request, renamed: Mapping[str, str]) -> str | None:
    """The reasoning effort, under the CLI's name for it or for its nearest."""
    return renamed.get(request.reasoning_effort or "", request.reasoning_effort)


def effort_refusal(request: Request) -> str | None:
    if request.reasoning_effort in (None, *EFFORTS):
        return None
    return f"there is no `reasoning_effort` {request.reasoning_effort!r}; use one of {', '.join(EFFORTS)}"


def fallback(request: Request) -> str | None:
    return None if request.fallback_model == request.model else request.fallback_model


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
