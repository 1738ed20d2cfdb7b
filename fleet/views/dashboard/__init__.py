"""`status --watch`: a live view in the terminal. It only reads; whoever starts it hands in the actions."""

from collections.abc import Callable
from typing import NamedTuple


class Actions(NamedTuple):
    """What the dashboard's keys do. Both raise FleetError with words for the user."""

    run: Callable[..., str]  # a fleet command and any ID; returns what it said
    attach: Callable[[str], None]  # takes the terminal until the user detaches
