"""Telling the errors that fleet expects from its bugs."""

from pathlib import Path

from fleet.base.files import stamp

REINSTALLED = "fleet, or a library that it needs, was reinstalled or removed while it ran"
_STAMP_AT_START = stamp(Path(__file__))


class FleetError(Exception):
    """Bad input or a refusal. The message names the cause and the fix. Any other exception is a bug."""


def was_reinstalled(error: BaseException | None = None) -> bool:
    """Return whether fleet's files have changed since this process started, or `error` says that one is gone."""
    return isinstance(error, ImportError) or stamp(Path(__file__)) != _STAMP_AT_START
