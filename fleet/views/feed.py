"""The journal's events and the jobs' logs, as lines to read."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fleet.base.layout import Layout
from fleet.base.text import count, dollars, some
from fleet.engine import events
from fleet.engine.control import supervisor_pid
from fleet.engine.journal import Journal, TimedEvent
from fleet.engine.state import State, Step, own_name
from fleet.runner import log
from fleet.runner.job import JobFolder
from fleet.runner.log import LogEntry
from fleet.views.status import ITERATION_NOUNS, time_of_step


class FeedLine(NamedTuple):
    entry: LogEntry
    who: str


def describe(timed: TimedEvent, state: State) -> FeedLine | None:
    """Return what an event says to someone who is watching, if anything."""
    who, text = own_name("fleet", state.workers), ""
    match timed.event:
        case events.Intent(key, title):
            who, text = title, _started(state, state.steps[key])
        case events.Ended(key, _, end) if end.cause not in ("ok", "unstarted"):
            who, text = state.steps[key].title, end.reason
        case events.WorkerChanged(id, status, forgiven=True):
            who, text = id, f"{status}, but it is optional: the fleet goes on without it"
        case events.WorkerChanged(id, status, reason, _, by) if status != "PENDING":
            who, text = id, f"{status}: {reason}" if reason else status
            if status == "DONE" and by:
                step = state.steps[by]
                text += f" ({_time_and_cost(step, timed.time) if step.worker == id else f'by {step.worker}'})"
        case events.ItemsListed(id, items):
            who, text = id, f"{count(len(items), 'item')}: {some([each.id for each in items])}".removesuffix(": ")
        case events.Reviewed(_, reviewer, outcome):
            who, text = reviewer, f"verdict: {outcome}"
        case events.Chosen(id) as choice:
            who, text = id, describe_choice(choice)
        case events.Told(id, message):
            who, text = id, f"you told it: {message}"
        case events.Picked(id, winner):
            who, text = id, f"you picked {winner}"
        case events.Asked(id, str()) | events.Approved(id) if _is_listed_item(state, id):
            pass  # its list has one line for all
        case events.Asked(id, _, reason):
            who, text = id, f"WAITING: {reason}"
        case events.IterationEnded(iteration):
            text = describe_iteration(state, iteration)
        case events.Rewound() as rewind:
            text = f"you {describe_rewind(rewind)}"
        case events.Tried() as tried:
            text = f"you {describe_try(tried)}"
        case events.Note(note):
            text = f"note: {note}"
        case events.Approved(id):
            who, text = id, "approved"
    return FeedLine(LogEntry(timed.time, "fleet", text), who) if text else None


def describe_iteration(state: State, iteration: events.Iteration) -> str:
    metric = "" if iteration.metric is None else f" {iteration.metric:.8g}"
    why = "a keep that you rewound past" if iteration.outcome == "reverted" else iteration.reason
    whose = ", your try" if iteration.tried else f", lane {iteration.lane}" if iteration.lane else ""
    what = f"{iteration.outcome}{metric}" + (f" ({why})" if why else "")
    return f"{ITERATION_NOUNS[state.launch.type]} {iteration.n}{whose}: {what}"


def describe_rewind(rewind: events.Rewound) -> str:
    words = f"rewound to {f'attempt {rewind.to}' if rewind.to else 'the baseline'}"
    return f"{words}, with the note: {rewind.note}" if rewind.note else words


def describe_try(tried: events.Tried) -> str:
    return f"handed in {tried.start[:12]}..{tried.commit[:12]} to be tried: {tried.subject}"


def describe_choice(choice: events.Chosen) -> str:
    if choice.judge_key:
        return f"the judge chose {choice.winner or 'none'}"
    if choice.winner:
        return f"{choice.winner} won with no judge"
    return "the judge gets " + ", ".join(f"{each.id} as {each.letter}" for each in choice.entrants if each.letter)


def _is_listed_item(state: State, id: str) -> bool:
    return id in state.roster and state.roster[id].parent in state.listed


def _time_and_cost(step: Step, now: float) -> str:
    if step.done_at != now or not step.end:
        return "its earlier result stands"
    cost = "cost unknown" if step.end.cost is None else dollars(step.end.cost)
    return f"{time_of_step(step)}, {cost}"


def _started(state: State, step: Step) -> str:
    n = step.pins.iterations.get(events.TOP)
    details = [] if n is None else [f"{ITERATION_NOUNS[state.launch.type]} {n}"]
    before = state.steps.get(f"{step.series}/{step.number - 1}")
    if step.worker and step.pins.origin and before and before.failure:
        details.append("with your answer" if before.is_answered else f"revision {step.pins.revision}: {before.failure}")
    elif step.number != 1:
        details.append(f"try {step.number}")
    verb = "check started" if step.kind == "check" else "started"
    return f"{verb} ({', '.join(details)})" if details else verb


class Feed:
    """Everything that has been logged for some of a fleet's jobs, and then whatever is new."""

    def __init__(self, layout: Layout, wanted: Callable[[Step], bool], *, with_journal: bool) -> None:
        self._layout, self._wanted, self._with_journal = layout, wanted, with_journal
        self._journal = Journal(layout.journal, read=False)
        self._offsets: dict[str, int] = {}  # of the logs that may still grow

    @property
    def state(self) -> State:
        return self._journal.state

    def read(self) -> list[FeedLine]:
        news, state = self._journal.catch_up(), self._journal.state
        lines = [line for timed in news if self._with_journal and (line := describe(timed, state))]
        started = (event.key for event, _ in news if isinstance(event, events.Intent))
        self._offsets |= {key: 0 for key in started if self._wanted(state.steps[key])}
        for key in list(self._offsets):
            lines += (FeedLine(entry, state.steps[key].title) for entry in self._new_entries(key))
            if key not in state.open:
                del self._offsets[key]
        return sorted(lines, key=lambda line: line.entry.time)

    def follow(self, finished: Callable[[State], bool] = lambda state: False) -> Iterator[FeedLine]:
        """Yield new lines until nothing more can come."""
        while True:
            over = supervisor_pid(self._layout) is None or finished(self._journal.state)
            over = over and not any(JobFolder(self._layout.job(key)).alive for key in self._offsets)
            yield from self.read()
            if over:
                return
            time.sleep(0.2)

    def _new_entries(self, key: str) -> list[LogEntry]:
        try:
            with JobFolder(self._layout.job(key)).log.open("rb") as file:
                file.seek(self._offsets[key])
                whole, newline, _ = file.read().rpartition(b"\n")
        except FileNotFoundError:
            return []
        self._offsets[key] += len(whole + newline)
        return list(log.parse(whole.decode(errors="replace")))
