"""What the readers of JSON event streams share: forgiving access to an event, metering, the conclusion."""

import json
import os
import re
import stat
import time
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from fleet.agents.prices import Prices, Usage
from fleet.agents.provider import Conclusion, Event, Reader, Request
from fleet.base.text import one_line, plain

LARGEST = 1e15  # of any count, time or amount
SUBJECTS = ("command", "pattern", "url", "query", "file_path", "filePath", "path", "dir_path", "prompt")
SUBJECT_LIMIT = 8000  # characters; of a longer one, both ends are kept
_STATUS = re.compile(r"(?:^|\bstatus:? |\berror:? \(?|\"code\": ?)([45]\d\d)\b", re.IGNORECASE)
# Waiting does not refill an account, although some providers report an empty one as 429.
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance|quota exceeded\. check|billing_error", re.IGNORECASE)
_LOGIN = re.compile(
    r"authentication_(error|failed)|not logged in|no api key|api key not valid|(invalid|incorrect).api.key"
    r"|token (is |has )?(expired|invalid)|token could not be refreshed|missing environment variable",
    re.IGNORECASE,
)
_LIMIT = re.compile(
    r"rate.limit|usage.limit|too many requests|overloaded|at capacity|high demand|throttl|resource.exhausted",
    re.IGNORECASE,
)
_WAIT = re.compile(
    r"(?:try again in|retry in|reset after) ~?((?:\d{1,6}(?:\.\d{1,9})? ?(?:ms|[hms])[a-z]* ?){1,3})", re.IGNORECASE
)
_RESETS = re.compile(r'"resets_at": ?(\d{10})\b')
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
LINE_LIMIT = 1_000_000  # bytes; of a longer line, only the start is looked at
READ_LIMIT = 256_000_000  # bytes at one look


class Data:
    """A JSON value of unknown shape. What is missing, or of another type, reads as empty."""

    def __init__(self, value: object = None) -> None:
        self.value = value

    @classmethod
    def parse(cls, text: str | bytes) -> "Data":
        try:
            return cls(json.loads(text))
        except (ValueError, RecursionError):
            return cls()

    def __bool__(self) -> bool:
        return bool(self.value)

    def __getitem__(self, key: str) -> "Data":
        return Data(self.table.get(key))

    @property
    def table(self) -> dict[str, object]:
        return self.value if isinstance(self.value, dict) else {}

    @property
    def items(self) -> list["Data"]:
        """The members of a list, or the values of an object."""
        return [Data(item) for item in (self.value if isinstance(self.value, list) else self.table.values())]

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    @property
    def number(self) -> float:
        return float(self.value) if isinstance(self.value, int | float) and 0 < self.value < LARGEST else 0.0

    @property
    def count(self) -> int:
        return int(self.number)

    @property
    def prose(self) -> str:
        """A string, or the text of a list of content blocks."""
        return self.text or "\n".join(block["text"].text for block in self.items if block["text"].text)


def tool_call(name: str, arguments: Data) -> Event:
    """Such as `Bash: pytest -q`. The subject keeps its line breaks, which part one shell command from the next."""
    subject = (arguments.text or next(filter(None, (arguments[key].text for key in SUBJECTS)), "")).strip()
    if (excess := len(subject) - SUBJECT_LIMIT) > 0:
        half = SUBJECT_LIMIT // 2
        subject = f"{subject[:half]} [… {excess} characters left out …] {subject[-half:]}"
    return Event("tool", one_line(name) + (f": {subject}" if subject else ""))


def tool_result(text: str, failed: bool) -> list[Event]:
    line = one_line(("failed: " if failed else "") + plain(text[:SUBJECT_LIMIT]))
    return [Event("result", line)] if line else []


class StreamReader(Reader):
    """Reads one JSON object a line. A subclass reports the outcome through `succeed` and `fail`."""

    def __init__(self, request: Request, subscription: bool, notes: Iterable[str]) -> None:
        super().__init__()
        self._request = request
        self._prices = Prices()
        self._subscription = subscription
        self._notes = [Event("note", note) for note in notes]
        self._outcome: Conclusion | None = None

    @abstractmethod
    def read(self, event: Data) -> list[Event]: ...

    def feed(self, line: str) -> list[Event]:
        notes, self._notes = self._notes, []
        event = Data.parse(line)
        if event.table:
            return notes + self.read(event)
        said = one_line(plain(line[:SUBJECT_LIMIT]))
        return [*notes, Event("note", said)] if said else notes

    def charge(self, usage: Usage, cost: float | None) -> None:
        self.input_tokens += usage.sent
        self.output_tokens += usage.output
        self.cost = None if cost is None or self.cost is None else self.cost + cost

    def succeed(self) -> None:
        self._outcome = Conclusion("ok")

    def fail(self, failure: Conclusion) -> list[Event]:
        """Record an error. It is the outcome unless the CLI recovers."""
        if self.hopeless and failure.cause == "failed":
            return []  # it only tells of being stopped
        cause = "expired" if failure.cause == "login" and self._subscription else failure.cause
        self._outcome = Conclusion(cause, one_line(plain(failure.reason), 400), failure.retry_at)
        return [Event("error", self._outcome.reason)]

    def recover(self) -> None:
        """The model is answering, so an earlier error is not the outcome, unless fleet stops it for that."""
        if not self.hopeless:
            self._outcome = None

    def conclude(self, exit_code: int | None, stderr: str) -> Conclusion:
        if self._outcome:
            return self._outcome
        said = [line for line in plain(stderr).split("\n") if line.strip() and not line.startswith("WARNING")]
        ended = "ended" if exit_code is None else f"exit {exit_code}"
        detail = f": {one_line(' '.join(said[-5:]), 400)}" if said else ""
        return Conclusion("failed", f"{ended} without a result{detail}")


class SelfPricedReader(StreamReader):
    """For a CLI that prices each response itself, and reports 0 where it knows no price."""

    def __init__(
        self, request: Request, priced: Collection[str], subscription: bool = False, notes: Iterable[str] = ()
    ) -> None:
        super().__init__(request, subscription, notes)
        self._priced = priced  # the models that the user has priced, so that 0 means free
        self._model = ""

    def charge_as_reported(self, usage: Usage, cost: float) -> None:
        self.charge(usage, cost if cost or self._model in self._priced else self._prices.cost(self._model, usage))


def diagnose(message: str, status: int = 0) -> Conclusion:
    """The HTTP status decides where there is one, since an error can quote the request that caused it."""
    message = plain(message[:4000])
    if not status and (found := _STATUS.search(message)):
        status = int(found[1])
    if status in (401, 402) or _NO_CREDIT.search(message):
        return Conclusion("login", message)
    if status in (429, 503, 529) or ((not status or status >= 500) and _LIMIT.search(message)):
        return Conclusion("rate_limit", message, _retry_at(message))
    return Conclusion("login" if _LOGIN.search(message) else "failed", message or "an error with no message")


def http_error(status: int, message: str) -> Conclusion:
    """For a CLI that gives the status, if there was one, apart from the message."""
    return diagnose(f"{status} {message}" if status else message, status)


def _retry_at(message: str) -> float | None:
    if found := _RESETS.search(message):
        return float(found[1])
    if found := _WAIT.search(message):
        parts = re.findall(r"([\d.]+) ?(ms|[hms])", found[1].lower())
        return time.time() + sum(float(amount) * _SECONDS[unit] for amount, unit in parts)
    return None


class FileTail:
    """The folder is the worker's to write, so the file may be anything, or missing."""

    def __init__(self, path: Path, offset: int = 0) -> None:
        self._path = path
        self._offset = offset
        self._start = b""  # of a line that has not ended yet

    def lines(self) -> Iterator[bytes]:
        """The lines completed since the last call."""
        try:
            descriptor = os.open(self._path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError:
            return
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            return
        with open(descriptor, "rb") as file:
            end = file.seek(self._offset) + READ_LIMIT
            while self._offset < end and (piece := file.readline(LINE_LIMIT)):
                self._offset += len(piece)
                self._start = (self._start + piece)[:LINE_LIMIT]
                if piece.endswith(b"\n"):
                    line, self._start = self._start, b""
                    yield line
