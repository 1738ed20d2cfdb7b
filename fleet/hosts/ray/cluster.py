"""Joining a cluster as a driver."""

import logging
import os
import socket

from fleet.base.errors import FleetError
from fleet.base.text import one_line

_FIXED = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the current folder
}
_CONNECT_SECONDS = 10


def settings() -> dict[str, str]:
    """All that a driver gets of the launcher's environment: Ray's own variables, such as its token."""
    return {name: value for name, value in os.environ.items() if name.startswith("RAY_")} | _FIXED


def connect(address: str) -> None:
    """Raises FleetError if the cluster does not answer. Ray alone would try for minutes."""
    try:
        if address != "auto":
            host, _, port = address.removeprefix("ray://").rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except (OSError, OverflowError) as error:
        raise FleetError(
            f"No Ray cluster answers at {address} ({error}). Start one with `ray start --head`, or correct the address."
        ) from None
    import ray

    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:  # Ray has no one class for these
        ray.shutdown()
        raise FleetError(
            f"Fleet cannot join the Ray cluster at {address}: {one_line(str(error), 400)} This machine needs the "
            "cluster's versions of Ray and Python, and must be one of its nodes (`ray start --address=HOST:PORT "
            "--num-cpus=0`) unless the address starts with ray://."
        ) from None
