"""A fleet's status again and again, for the price of what is new in its journal."""

from collections import deque
from typing import Any

from fleet.base.errors import FleetError
from fleet.base.files import read_text
from fleet.base.layout import Layout
from fleet.engine.control import supervisor_pid
from fleet.engine.journal import Journal
from fleet.engine.state import State, Step
from fleet.views.curve import Curve
from fleet.views.status import Status, status_of
from fleet.views.unlaunched import unlaunched_status

_RECENT = 3  # jobs of one name


class Watch:
    outline: dict[str, Any]  # of the plan, as launched or else as written
    curve: Curve
    recent: dict[str, deque[Step]]  # by title: a worker's id, or setup, gate or eval

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._planned: tuple[str | None, dict[str, Any]] | None = None
        self._start_over()

    @property
    def state(self) -> State:
        return self._journal.state

    def read(self) -> Status:
        """Raises FleetError for a damaged journal, or for a broken plan that never ran."""
        pid = supervisor_pid(self.layout)
        if self._journal.is_gone:  # the fleet was reset
            self._start_over()
        try:
            events = self._journal.catch_up()
        except FleetError:
            self._start_over()
            raise
        for event in events:
            self.curve.add(event)
            if event["event"] == "intent":
                self.recent.setdefault(event["title"], deque(maxlen=_RECENT)).append(self.state.steps[event["key"]])
        self.outline = self.state.launch or self._plan_outline()
        if self.state.launch:
            return status_of(self.layout, self.state, pid)
        return unlaunched_status(self.layout, self.state, self.outline)

    def _start_over(self) -> None:
        self._journal = Journal(self.layout.journal, read=False)
        self.outline, self.curve, self.recent = {}, Curve(), {}

    def _plan_outline(self) -> dict[str, Any]:
        from fleet.engine.outline import outline
        from fleet.engine.plans import load_plan

        text = read_text(self.layout.plan.resolve(), 2**24)
        if self._planned is None or self._planned[0] != text:
            self._planned = text, outline(load_plan(self.layout, self.state))
        return self._planned[1]
