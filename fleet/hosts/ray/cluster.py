"""Connecting to a Ray cluster as a driver, and wording its errors and resources for the user."""

import logging
import os
import socket
from collections.abc import Mapping

from fleet.base.errors import FleetError
from fleet.base.text import last_line, one_line

_FIXED = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the current folder
}
_CONNECT_SECONDS = 10
_AS_NODE = "must be one of its nodes (`ray start --address=HOST:PORT --num-cpus=0`)"
_AS_CLIENT = "both it and the head node need `ray[client]`"


def driver_environment() -> dict[str, str]:
    """Return all that a driver gets of the launcher's environment: Ray's own variables, such as its token."""
    return {name: value for name, value in os.environ.items() if name.startswith("RAY_")} | _FIXED


def connect(address: str) -> None:
    """Join the cluster, or raise FleetError. The port is tried first, since Ray alone would keep trying for minutes."""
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
        way_in = _AS_CLIENT if address.startswith("ray://") else _AS_NODE
        said = cause_in(str(error)) if "Traceback" in str(error) else one_line(str(error), 500)
        raise FleetError(
            f"Fleet cannot join the Ray cluster at {address} ({said}). "
            f"This machine needs the cluster's token and its versions of Ray and Python, and {way_in}."
        ) from None


def cause_in(report: str) -> str:
    """Return the line of a traceback, or of Ray's report of a death, that gives the cause."""
    return one_line(last_line(report), 500)


def describe_resources(resources: Mapping[str, float]) -> str:
    return ", ".join(f"{amount:.15g} {one_line(name)}" for name, amount in resources.items()) or "nothing"
