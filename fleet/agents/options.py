"""Settings that every agent CLI takes, each in its own way."""

import sys
from collections.abc import Collection, Mapping

from fleet.agents.provider import Model, Request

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
