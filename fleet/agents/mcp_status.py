"""Whether a job's MCP servers are up, by the files that mcp_relay.py writes."""

from collections.abc import Mapping
from pathlib import Path

from fleet.base.files import read_text


class ServerStatus:
    """Follows each server's status file. It is empty at first; then it says "ready", or what went wrong."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._files = dict(files)
        self.starting = list(files)  # the servers that have neither answered nor failed
        self.never_started: list[str] = []  # a reason for each that failed before it answered

    def check(self) -> list[str]:
        """Read the files, and return a sentence for each server that has failed since the last call."""
        failures = []
        for name, path in list(self._files.items()):
            if (status := read_text(path, 30_000)) and name in self.starting:
                self.starting.remove(name)
            if status and status != "ready":
                del self._files[name]
                failures.append(f"the MCP server {name} {status}")
                self.never_started += [] if status.startswith("stopped") else failures[-1:]
        return failures
