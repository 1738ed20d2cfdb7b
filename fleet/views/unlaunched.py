"""The status of a fleet that has no journal: it has never run, or its run was lost."""

from typing import Any

from fleet.base.layout import Layout
from fleet.base.text import dollars
from fleet.engine.backup import LostRun, lost_run
from fleet.engine.state import State
from fleet.views.places import place
from fleet.views.status import Status, status_of


def unlaunched_status(layout: Layout, state: State, outline: dict[str, Any]) -> Status:
    status = status_of(layout, state, None, outline)
    if lost := lost_run(layout, state):
        status.total_cost = status.summary.total_cost = round(lost.spent, 6)
        status.notices = [lost_run_notice(layout, lost)]
    return status


def lost_run_notice(layout: Layout, lost: LostRun) -> str:
    spent = f"The {dollars(lost.spent)} that it spent still counts" if lost.state.launch else "Its cost is not known"
    return (
        f"This fleet has run before, but its journal in {place(layout.private)} is gone, as after `git clean -x`. "
        f"{spent}. `fleet reset {place(layout.root)}` forgets that run."
    )
