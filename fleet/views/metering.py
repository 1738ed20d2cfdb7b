"""Who counted the cost of a fleet's attempts, and what their runners said about those counts."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal

from fleet.base.text import count, one_line, some
from fleet.engine.state import State, Step
from fleet.runner.job import End

Metered = Literal["gateway", "cli"]

_MOST_KINDS = 10


def metered_by(step: Step, end: End) -> Metered | None:
    """Return whose count an attempt's cost is. `end` may be its live record.

    A runner of an earlier release names nobody, and had only the CLI's figures.
    """
    if not step.cap:  # it calls no model
        return None
    return end.metered or ("cli" if end.cost != 0 else None)


def weakest(counters: Iterable[Metered | None]) -> Metered | None:
    """Return whose count a sum of costs rests on. It is the gateway's only if every part is."""
    found = set(counters)
    return "cli" if "cli" in found else "gateway" if "gateway" in found else None


def cost_notices(state: State) -> Iterator[str]:
    """Yield what this run's attempts had to say about their cost. Notices that differ only in figures make one line."""
    kinds: dict[str, tuple[str, dict[str, None]]] = {}
    for worker, text in state.cost_notices:
        kinds.setdefault(re.sub(r"\d[\d.,]*", "0", text), (text, {}))[1][worker] = None
    for text, workers in list(kinds.values())[:_MOST_KINDS]:
        first, *others = workers
        likewise = f" Likewise {some(others, 3)}; `fleet audit` has each." if others else ""
        yield f"{first}: {one_line(text, 400)}{likewise}"
    if len(kinds) > _MOST_KINDS:
        yield f"`fleet audit` has {count(len(kinds) - _MOST_KINDS, 'more notice')} about cost."
