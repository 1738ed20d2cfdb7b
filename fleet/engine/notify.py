"""Notifications through Apprise. They carry only words of fleet's own, never an agent's."""

import os
import subprocess
import sys
from collections import Counter
from typing import TYPE_CHECKING

from fleet.base.errors import FleetError
from fleet.base.text import dollars, duration
from fleet.engine.state import State

if TYPE_CHECKING:
    from apprise import Apprise

_TIMEOUT = 120  # seconds
_TITLES = {"completed": "finished", "paused": "needs a person"}


def services() -> "Apprise | None":
    """Return the services that FLEET_NOTIFY names. A launch calls this, so that a bad URL does not wait for night."""
    urls = os.environ.get("FLEET_NOTIFY", "").split()
    if not urls:
        return None
    try:
        from apprise import Apprise
    except ImportError:
        raise FleetError(
            "FLEET_NOTIFY is set, but Apprise is not installed. Install fleet with its extra: "
            '`pip install ".[notify]"` in its folder.'
        ) from None
    found = Apprise()
    for n, url in enumerate(urls, 1):
        if not found.add(url):  # it is not shown, since it holds a token
            raise FleetError(f"Apprise does not accept URL {n} in FLEET_NOTIFY. Separate the URLs with spaces.")
    return found


def notify(state: State, asking: str | None = None) -> bool:
    """Say how the run ended, or that a worker waits for a person. Returns False if a service could not be told."""
    if not os.environ.get("FLEET_NOTIFY", "").split():
        return True
    stop = state.stop
    status = "paused" if asking or not stop else stop.status
    if asking:
        detail = f"{asking} waits for {'approval' if state.worker(asking).asks else 'an answer'}"
    else:
        statuses = Counter(state.worker(id).status for id in state.pieces_of_work(state.roster.values()))
        progress = f"{statuses['DONE']} of {statuses.total() - statuses['NOT_NEEDED']} workers done"
        if state.loop.iterations:
            progress = f"{max(state.loop.iterations)} iterations"
        detail = ", ".join(filter(None, (stop and stop.stop_reason, progress)))
    title = f"fleet {state.launch.name} {_TITLES.get(status, status)}"
    body = f"{detail}; {dollars(state.spent)}, {duration(state.elapsed)}"
    # In a new program: the supervisor is a fork, and on macOS a fork can crash when it looks up a host or a proxy.
    argv = [sys.executable, "-P", "-m", __name__, title, body]
    try:
        return subprocess.call(argv, start_new_session=True, timeout=_TIMEOUT) == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


if __name__ == "__main__":
    targets = services()
    sys.exit(0 if targets and targets.notify(title=sys.argv[1], body=sys.argv[2]) else 1)
