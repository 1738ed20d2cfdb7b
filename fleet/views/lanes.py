"""What each lane of an autoresearch fleet has kept and cost, and the letter that marks its attempts in a chart."""

import itertools
import string
from collections import Counter
from typing import NamedTuple

from fleet.base.text import dollars
from fleet.engine.state import State
from fleet.views.status import Status

_WORKER = "experiment-"  # and then its lane's id


class LaneRow(NamedTuple):
    id: str
    worker: str
    letter: str
    outcomes: Counter[str]  # of its decided attempts
    cost: str

    @property
    def tally(self) -> str:
        reverted = f", {self.outcomes['reverted']} reverted" if self.outcomes["reverted"] else ""
        return f"{self.outcomes['keep']} of {self.outcomes.total()} kept{reverted}"


def lanes_of(status: Status, state: State) -> list[LaneRow]:
    """Return the plan's lanes, and then any that made attempts under an earlier plan."""
    rows = {row.id: row for row in status.workers} if status.type == "autoresearch" else {}
    planned = [id.removeprefix(_WORKER) for id in rows if id.startswith(_WORKER)]
    ids = list(dict.fromkeys([*planned, *(row.lane for row in status.iterations if row.lane)]))
    lanes = []
    for id, letter in zip(ids, _letters(ids), strict=True):
        worker, attempts = _WORKER + id, [row for row in status.iterations if row.lane == id]
        costs = [row.cost for row in attempts if row.n not in state.loop.steps]  # those that only git remembers
        own = [rows[worker].cost] if worker in rows else [s.end.cost for s in state.worker(worker).steps if s.end]
        cost = "unknown" if None in own else dollars(sum(filter(None, (*costs, *own))))
        lanes.append(LaneRow(id, worker, letter, Counter(row.outcome for row in attempts), cost))
    return lanes


def _letters(ids: list[str]) -> list[str]:
    """Return each id's initial if no two share one, and else the alphabet."""
    initials = [id[0].upper() for id in ids]
    if len(set(initials)) == len(ids) and set(initials) <= set(string.ascii_uppercase + string.digits):
        return initials
    alphabet = itertools.chain(string.ascii_uppercase, string.ascii_lowercase, itertools.repeat("?"))
    return list(itertools.islice(alphabet, len(ids)))
