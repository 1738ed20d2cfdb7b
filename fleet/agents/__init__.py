"""One package for each agent CLI: how to start it, how it logs in and how to read its events."""

from importlib import import_module

from fleet.agents.provider import Provider
from fleet.base.errors import FleetError

# A module is imported on first use, so that a runner pays for one provider only.
PROVIDERS = {
    "claude": "fleet.agents.claude",
    "codex": "fleet.agents.codex",
    "pi": "fleet.agents.pi",
    "gemini": "fleet.agents.gemini",
    "opencode": "fleet.agents.opencode",
    "command": "fleet.agents.command",
}


def provider(name: str) -> Provider:
    if name not in PROVIDERS:
        raise FleetError(f"There is no provider {name!r}. Use one of: {', '.join(PROVIDERS)}.")
    found: Provider = import_module(PROVIDERS[name]).PROVIDER
    return found
