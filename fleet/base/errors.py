"""Telling the errors that fleet expects from its bugs."""

import os

REINSTALLED = "fleet, or a library that it needs, was reinstalled or removed while it ran"


class FleetError(Exception):
    """Bad input or a refusal. The message names the cause and the fix. Any other exception is a bug."""


def _stamp() -> tuple[int, int] | None:
    """Identify this file as it is installed now. A reinstall changes the result."""
    try:
        status = os.stat(__file__)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


_STAMP_AT_START = _stamp()


def was_reinstalled(error: BaseException | None = None) -> bool:
    """Return whether fleet's files have changed since this process started, or `error` says that one is gone."""
    return isinstance(error, ImportError) or _stamp() != _STAMP_AT_START
