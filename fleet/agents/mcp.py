"""Setting up a job's MCP servers, in the same way for every CLI."""

import os
from collections.abc import Iterable
from pathlib import Path

from fleet.agents.credentials import Credentials
from fleet.agents.home import AgentFolder
from fleet.agents.mcp_status import ServerStatus
from fleet.agents.provider import Request, Site

RELAY = Path(__file__).with_name("mcp_relay.py")
START_SECONDS = 120  # a server may have to install itself first
WAIT_SECONDS = 3600  # what a CLI is told, for a start and for a call: the relay's limit and the job's come first


class McpServers:
    """Writes each server's settings for mcp_relay.py. `commands` holds, by name, what the CLI should start."""

    def __init__(
        self, request: Request, site: Site, folder: AgentFolder, credentials: Credentials, unset: Iterable[str] = ()
    ) -> None:
        """A server gets the job's variables, but for the login's and those in `unset`."""
        unset = [*credentials.variables, *unset]
        self.commands: dict[str, list[str]] = {}
        self.status_files: list[str] = []  # as the job sees them
        watched = {}
        for n, server in enumerate(request.mcp):
            status = folder.write(f"mcp-{n}.status", "", login=True)  # a server's last words may quote a secret
            settings = credentials.for_job(server._asdict() | {"env": dict(server.env)})
            settings |= {"unset": unset, "status": status}
            settings["cwd"] = os.path.normpath(os.path.join(site.cwd, request.top))
            settings["start_seconds"] = START_SECONDS
            path = folder.write(f"mcp-{n}.json", settings, login=True)
            self.commands[server.name] = [site.python, "-I", "-S", str(RELAY), path]
            self.status_files.append(status)
            watched[server.name] = folder.path / f"mcp-{n}.status"
        self.status = ServerStatus(watched)
