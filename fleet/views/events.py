"""The journal's events and the jobs' logs, as lines to read."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from fleet.base.layout import Layout
from fleet.base.text import dollars, duration
from fleet.engine.control import supervisor_pid
from fleet.engine.journal import Journal
from fleet.engine.state import State, Step, own_name
from fleet.runner import log
from fleet.runner.job import JobFolder
from fleet.runner.log import LogEntry


class Line(NamedTuple):
    entry: LogEntry
    who: str


def describe(event: dict[str, Any], state: State) -> Line | None:
    """What an event says to someone who is watching, if anything."""
    who, text = own_name("fleet", state.workers), ""
    match event["event"]:
        case "intent":
            who = event["title"]
            text = _started(state.steps[event["key"]])
        case "end" if event["cause"] not in ("ok", "unstarted"):
            who, text = state.steps[event["key"]].title, event["reason"]
        case "worker" | "asks" if event.get("status") != "PENDING":
            who, status = event["id"], event.get("status", "WAITING")
            text = f"{status}: {event['reason']}" if event.get("reason") else status
            if status == "DONE" and event.get("by"):
                text += f" ({_outlay(state.steps[event['by']], event['t'])})"
        case "iteration":
            noun = "round" if state.launch["type"] == "iterative" else "attempt"
            metric = "" if event["metric"] is None else f" {event['metric']:.8g}"
            text = f"{noun} {event['n']}: {event['outcome']}{metric}" + (
                f" ({event['reason']})" if event["reason"] else ""
            )
        case "note":
            text = f"note: {event['text']}"
        case "approved":
            who, text = event["id"], "approved"
    return Line(LogEntry(event["t"], "fleet", text), who) if text else None


def _outlay(step: Step, now: float) -> str:
    if step.done_at != now or not step.end:
        return "its earlier result stands"
    cost = "cost unknown" if step.end.cost is None else dollars(step.end.cost)
    return f"{duration(max(0, step.end.finished_at - step.started_at))}, {cost}"


def _started(step: Step) -> str:
    scope, attempt = step.key.partition("/")[0], step.key.rpartition("/")[2]
    details = [scope.replace("-", " ")] if scope.startswith(("round-", "attempt-")) else []
    if attempt != "1":
        details.append(f"try {attempt}")
    verb = "check started" if step.pins["for"] and not step.worker else "started"
    return f"{verb} ({', '.join(details)})" if details else verb


class Feed:
    """Everything that has been logged for some of a fleet's jobs, and then whatever is new."""

    def __init__(self, layout: Layout, wanted: Callable[[Step], bool], *, with_journal: bool) -> None:
        self._layout, self._wanted, self._with_journal = layout, wanted, with_journal
        self._journal = Journal(layout.journal, read=False)
        self._offsets: dict[str, int] = {}  # of the logs that may still grow

    def read(self) -> list[Line]:
        events, state = self._journal.catch_up(), self._journal.state
        lines = [line for event in events if self._with_journal and (line := describe(event, state))]
        self._offsets |= {e["key"]: 0 for e in events if e["event"] == "intent" and self._wanted(state.steps[e["key"]])}
        for key in list(self._offsets):
            lines += (Line(entry, state.steps[key].title) for entry in self._new_entries(key))
            if key not in state.open:
                del self._offsets[key]
        return sorted(lines, key=lambda line: line.entry.time)

    def follow(self, finished: Callable[[State], bool] = lambda state: False) -> Iterator[Line]:
        """Until nothing more can come."""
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
