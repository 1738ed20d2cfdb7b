"""One package for each agent CLI: how to start it, how it logs in and how to read its events."""

from importlib import import_module

from fleet.agents.provider import Provider
from fleet.base.errors import FleetError

# Each provider's module and class. A module is imported on first use, so that a runner pays for one provider only.
PROVIDERS = {
    "claude": "Claude",
    "codex": "Codex",
    "pi": "Pi",
    "gemini": "Gemini",
    "opencode": "Opencode",
    "command": "Command",
}


def provider(name: str) -> Provider:
    if name not in PROVIDERS:
        raise FleetError(f"There is no provider {name!r}. Use one of: {', '.join(PROVIDERS)}.")
    found: Provider = getattr(import_module(f"fleet.agents.{name}"), PROVIDERS[name])()
    return found
