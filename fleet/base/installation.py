"""Telling a bug in fleet from a package that was reinstalled under a running process."""

import os

REINSTALLED = "fleet, or a library that it needs, was reinstalled or removed while it ran"


def _stamp() -> tuple[int, int] | None:
    try:
        status = os.stat(__file__)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


_AT_START = _stamp()


def was_replaced(error: BaseException | None = None) -> bool:
    """Whether fleet's files are no longer those that this process started from, or `error` says that one is gone."""
    return isinstance(error, ImportError) or _stamp() != _AT_START
