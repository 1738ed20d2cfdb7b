"""Jobs on the nodes of a Ray cluster.

Each job still has a tmux window and a folder here. The window runs a relay in the runner's place: it claims the
job, has Ray place it, and copies the real runner's log, figures and results into the folder. So all that reads,
stops or adopts a job works as it does on one machine. Only relays, nodes and the preflight check import Ray.

On this machine   preflight, relay, cluster
What travels      payload, archive
On a node         node, node_runner, node_cache
"""

import re
from importlib.util import find_spec
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.hosts.ray.cluster import driver_environment
from fleet.hosts.runtime import write_ticket
from fleet.hosts.tmux import TmuxHost
from fleet.runner.job import JobFolder

NODE_SANDBOX = "bwrap"  # it alone shows a job its files at the paths that they have here


class RayHost(TmuxHost):
    """The `Host` for a cluster: a tmux host whose windows run relays."""

    local = False
    _program = "fleet.hosts.ray.relay"

    def __init__(self, root: Path, address: str, *, keep_panes: bool) -> None:
        super().__init__(root, keep_panes=keep_panes)
        self._address = address

    def _write_ticket(self, ticket: Path, folder: JobFolder) -> None:
        write_ticket(ticket, folder.path, driver_environment(), root=str(self._root), address=self._address)


def cluster_address(text: str) -> str:
    """Validate a cluster's address, as the user gave it, and check that Ray is installed."""
    address = text.strip()
    if not re.fullmatch(r"auto|(ray://)?([\w.-]+|\[[0-9a-fA-F:]+\]):\d{1,5}", address):
        raise FleetError(f"{text!r} is not a Ray address. Give HOST:PORT, ray://HOST:PORT, auto, or none.")
    if find_spec("ray") is None:
        raise FleetError('Ray is not installed. Install fleet with its extra: `pip install ".[ray]"` in its checkout.')
    return address
