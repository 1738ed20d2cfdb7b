"""What the readers of the CLIs' JSON events share: log events, metering, and the job's outcome."""

from abc import abstractmethod
from collections.abc import Callable, Mapping

from fleet.agents.api_errors import is_final
from fleet.agents.data import Data
from fleet.agents.mcp_status import ServerStatus
from fleet.agents.prices import Price, Prices, Usage
from fleet.agents.provider import Conclusion, Event, Reader, Request
from fleet.base.text import one_line, plain

SUBJECTS = ("command", "pattern", "url", "query", "file_path", "filePath", "path", "dir_path", "prompt")
SUBJECT_LIMIT = 8000  # characters; of a longer one, both ends are kept


def tool_call(name: str, arguments: Data) -> Event:
    """Return an event such as `Bash: pytest -q`. Line breaks are kept, since they separate shell commands."""
    subject = (arguments.text or next(filter(None, (arguments[key].text for key in SUBJECTS)), "")).strip()
    if (excess := len(subject) - SUBJECT_LIMIT) > 0:
        half = SUBJECT_LIMIT // 2
        subject = f"{subject[:half]} [… {excess} characters left out …] {subject[-half:]}"
    return Event("tool", one_line(name) + (f": {subject}" if subject else ""))


def tool_result(text: str, failed: bool) -> list[Event]:
    line = one_line(("failed: " if failed else "") + plain(text[:SUBJECT_LIMIT]))
    return [Event("result", line)] if line else []


def anthropic_usage(usage: Data, before: Usage = Usage()) -> Usage:  # noqa: B008
    """Return a response's usage in the Messages API, from a report that may omit fields and from what came before."""
    hour = max(usage["cache_creation"]["ephemeral_1h_input_tokens"].count, before.cache_write_1h)
    written = max(usage["cache_creation_input_tokens"].count - hour, 0)
    reported = (usage[f"{kind}_tokens"].count for kind in ("input", "output", "cache_read_input"))
    return Usage(*map(max, before, (*reported, written, hour)))


class StreamReader(Reader):
    """Reads one JSON object a line. A subclass reports the outcome through `succeed` and `fail`."""

    def __init__(self, request: Request, subscription: bool = False) -> None:
        super().__init__(Prices(unlisted=request.price))
        self._request = request
        self._subscription = subscription
        self._model = ""
        self._id: str | None = None  # it becomes `session` once there is a conversation to resume
        self._notes: list[Event] = []
        self._outcome: Conclusion | None = None
        self._servers: ServerStatus | None = None
        self._server_failure: Conclusion | None = None
        self._blocked: Callable[[], list[Event]] = list

    @abstractmethod
    def read(self, event: Data) -> list[Event]:
        """Take one parsed event of the CLI's, and return the events to log."""

    def note(self, text: str) -> None:
        """Put a note in the log, ahead of the CLI's next event."""
        self._notes.append(Event("note", text))

    def watch(self, servers: ServerStatus, blocked: Callable[[], list[Event]]) -> None:
        """Log the commands that the guard has `blocked`, and fail the job if an MCP server does not come up."""
        self._blocked = blocked
        if servers.starting:
            self._servers, self.poll_seconds = servers, self.poll_seconds or 0.2

    def poll(self) -> list[Event]:
        return self._check_servers() + self._blocked()

    def _check_servers(self) -> list[Event]:
        if not self._servers or self._server_failure:
            return []
        went_on = bool(self.input_tokens or self._outcome == Conclusion("ok"))
        events = [Event("error", reason) for reason in self._servers.check()]
        late = [f"the MCP server {name} did not answer in time" for name in self._servers.starting if went_on]
        if reasons := self._servers.never_started or late:
            self._server_failure, self.hopeless = Conclusion("failed", plain(reasons[0])), True
        return events

    def feed(self, line: str) -> list[Event]:
        notes, self._notes = self._notes, []
        event = Data.parse(line)
        if event.table:
            return notes + self.read(event)
        said = one_line(plain(line[:SUBJECT_LIMIT]))
        return [*notes, Event("note", said)] if said else notes

    def charge(self, usage: Usage, cost: float | None) -> None:
        """Add a request's tokens and cost to the totals. One unknown cost makes the total unknown."""
        self.input_tokens += usage.sent
        self.output_tokens += usage.output
        self.cost = None if cost is None or self.cost is None else self.cost + cost

    def succeed(self) -> None:
        self._outcome = Conclusion("ok")

    def fail(self, failure: Conclusion) -> list[Event]:
        """Record an error. It is the outcome unless the CLI recovers."""
        final = is_final(failure.reason)
        if self.hopeless and failure.cause == "failed" and not final:
            return []  # it only tells of being stopped
        cause = "expired" if failure.cause == "login" and self._subscription and not final else failure.cause
        self._outcome = Conclusion(cause, one_line(plain(failure.reason), 400), failure.retry_at)
        return [Event("error", self._outcome.reason)]

    def fail_early(self, failure: Conclusion) -> list[Event]:
        """Record an error that the CLI would retry. Retries are hopeless against a limit or a refused login."""
        self.hopeless |= failure.cause != "failed" or is_final(failure.reason)
        return self.fail(failure)

    def recover(self) -> None:
        """Forget an earlier error, now that the model answers, unless fleet is stopping the CLI for it."""
        if not self.hopeless:
            self._outcome = None

    def conclude(self, exit_code: int | None, stderr: str) -> Conclusion:
        self._check_servers()
        if outcome := self._server_failure or self._outcome:
            return outcome
        said = [line for line in plain(stderr).split("\n") if line.strip() and not line.startswith("WARNING")]
        ended = "ended" if exit_code is None else f"exit {exit_code}"
        detail = f": {one_line(' '.join(said[-5:]), 400)}" if said else ""
        return Conclusion("failed", f"{ended} without a result{detail}")


class SelfPricedReader(StreamReader):
    """A reader for a CLI that prices each response itself, and reports 0 where it knows no price."""

    def __init__(self, request: Request, priced: Mapping[str, Price], subscription: bool = False) -> None:
        super().__init__(request, subscription)
        self.prices = Prices(own=priced, unlisted=request.price)

    def charge_as_reported(self, usage: Usage, cost: float, model: str = "") -> None:
        self.charge(usage, cost or self.prices.cost(model or self._model, usage))
