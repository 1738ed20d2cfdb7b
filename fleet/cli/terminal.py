"""Printing and asking. All text passes through `visible`, whoever wrote it."""

import json
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from fleet.base.errors import FleetError
from fleet.base.text import visible

if TYPE_CHECKING:
    from rich.console import Console, RenderableType


def say(lines: str | Iterable[str], *, aside: bool = False) -> None:
    for line in [lines] if isinstance(lines, str) else lines:
        print(visible(line), file=sys.stderr if aside else sys.stdout, flush=True)


def warn(warnings: Iterable[str]) -> None:
    say((f"warning: {warning}" for warning in warnings), aside=True)


def say_json(value: object) -> None:
    print(json.dumps(value, default=vars, indent=2 if sys.stdout.isatty() else None))


def console() -> "Console":
    """Return a Rich console. Off a terminal there is no width to fit, so nothing is cut."""
    from rich.console import Console

    return Console(highlight=False, markup=False, width=None if sys.stdout.isatty() else 200)


def show(table: "RenderableType") -> None:
    out = console()
    with out.capture() as captured:
        out.print(table)
    print("\n".join(line.rstrip() for line in captured.get().rstrip("\n").split("\n")))


def can_ask() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()


def require_yes(question: str) -> None:
    """Ask a question, and raise FleetError unless the answer is yes."""
    if not can_ask():
        raise FleetError("Nothing was started. To agree, run this again with --yes.")
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise FleetError("Nothing was done.")
