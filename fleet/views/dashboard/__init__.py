"""`status --watch`: a live view in the terminal. It only reads; whoever starts it hands in the actions."""

from collections.abc import Callable
from typing import NamedTuple


class Question(NamedTuple):
    """A command's request for a yes. The command waits until it is answered, or the dashboard closes."""

    text: str
    details: str  # all that it said before
    answer: Callable[[bool], "str | Question"]  # returns as `Actions.run` does


class Actions(NamedTuple):
    """What the dashboard's keys do. Both raise FleetError with words for the user."""

    run: Callable[..., str | Question]  # a fleet command and its arguments; returns what it said, or asks
    attach: Callable[[str], None]  # takes the terminal until the user detaches
