"""Reading a fleet's status again and again, whether it is running, has never run, or has lost its journal."""

from collections import deque

from fleet.base.errors import FleetError
from fleet.base.files import read_text
from fleet.base.layout import Layout
from fleet.base.text import dollars
from fleet.engine.backup import LostRun, lost_run
from fleet.engine.control import supervisor_pid
from fleet.engine.events import Intent, Launched
from fleet.engine.journal import Journal
from fleet.engine.state import State, Step
from fleet.views.curve import Curve
from fleet.views.places import place
from fleet.views.status import Status, status_of

_RECENT = 3  # jobs of one name
_NOTES_BYTES = 2**16  # which holds the longest


class Watch:
    """A reader of one fleet. Each read costs only what is new in the journal."""

    outline: Launched  # of the plan, as launched or else as written
    curve: Curve
    recent: dict[str, deque[Step]]  # by title: a worker's id, or setup, gate or eval

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._planned: tuple[str | None, Launched] | None = None
        self._start_over()

    @property
    def state(self) -> State:
        return self._journal.state

    def read(self) -> Status:
        """Return the status now. Raises FleetError for a damaged journal, or for a broken plan that never ran."""
        pid = supervisor_pid(self.layout)
        if self._journal.is_gone:  # the fleet was reset
            self._start_over()
        try:
            events = self._journal.catch_up()
        except FleetError:
            self._start_over()
            raise
        for event, _ in events:
            self.curve.add(event)
            if isinstance(event, Intent):
                self.recent.setdefault(event.title, deque(maxlen=_RECENT)).append(self.state.steps[event.key])
        if self.state.is_launched:
            self.outline = self.state.launch
            return status_of(self.layout, self.state, pid)
        self.outline = self._plan_outline()
        status = status_of(self.layout, self.state, None, self.outline)
        if lost := lost_run(self.layout, self.state):
            status.total_cost = status.summary.total_cost = round(lost.spent, 6)
            status.notices = [lost_run_notice(self.layout, lost)]
        return status

    def notes(self) -> str:
        """Return an autoresearch loop's notes as they stand. Its agents wrote them."""
        return (read_text(self.layout.notes_file, _NOTES_BYTES) or "").strip()

    def _start_over(self) -> None:
        self._journal = Journal(self.layout.journal, read=False)
        self.outline, self.curve, self.recent = Launched(), Curve(), {}

    def _plan_outline(self) -> Launched:
        from fleet.lifecycle.load import load_plan
        from fleet.lifecycle.outline import outline
        from fleet.tasks.fingerprints import expected_plan

        text = read_text(self.layout.plan.resolve(), 2**24)
        if self._planned is None or self._planned[0] != text:
            self._planned = text, outline(expected_plan(load_plan(self.layout, self.state), self.state))
        return self._planned[1]


def lost_run_notice(layout: Layout, lost: LostRun) -> str:
    spent = (
        f"The {dollars(lost.spent)} that it spent still counts" if lost.state.is_launched else "Its cost is not known"
    )
    return (
        f"This fleet has run before, but its journal in {place(layout.private)} is gone, as after `git clean -x`. "
        f"{spent}. `fleet reset {place(layout.root)}` forgets that run."
    )
