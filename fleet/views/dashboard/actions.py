"""What the dashboard's keys do. The command line hands these in, since views only read."""

from collections.abc import Callable
from typing import NamedTuple


class Actions(NamedTuple):
    """Both raise FleetError with words for the user."""

    run: Callable[..., str]  # a fleet command and any ID; returns what it said
    attach: Callable[[str], None]  # takes the terminal until the user detaches
