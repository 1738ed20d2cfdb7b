"""What a job has spent through the gateway, and whether it may send another request."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from fleet.agents.prices import Usage
from fleet.agents.provider import Reader, Request
from fleet.base.text import count, dollars, one_line
from fleet.runner.gateway.requests import ModelRequest, Refusal
from fleet.runner.gateway.usage import BYTES_PER_TOKEN, Served

MOST_IN_FLIGHT = 4
_TOLERANCE = 0.02  # two counts agree if they are within this share of each other, or within a cent

Limit = Literal["budget", "turns"]


class Spent(NamedTuple):
    """A job's figures, under the names that its end record has for them."""

    cost: float | None
    input_tokens: int
    output_tokens: int
    turns: int
    metered: Literal["gateway", "cli"]


class BillEntry:
    """One request to a model, from when it is sent until its response has ended."""

    def __init__(self, asked: ModelRequest) -> None:
        self.asked = asked
        self.served = Served()


class Bill:
    """The gateway's count for one job. Any thread may use it.

    A look-up of a price takes most of a second, so none is made while the lock is held, or before bytes are passed on.
    """

    def __init__(self, request: Request, reader: Reader, on_change: Callable[[], None]) -> None:
        self.refused_for: Limit | None = None  # the limit at which a request has been refused
        self._request, self._reader, self._prices, self._on_change = request, reader, reader.prices, on_change
        self.has_cli = request.provider != "command"
        self._max_turns = 0 if self.has_cli else request.max_turns  # a CLI counts its own, without its side requests
        self._changed = threading.Condition()  # guards the rest
        self._queue: list[object] = []  # the requests in flight, and after them those that wait
        self._open: set[BillEntry] = set()
        self._cost = self._estimated = 0.0  # of the closed entries; and of those among them that are estimates
        self._sent = self._written = self._answered = self._without_usage = 0
        self._latest: dict[str, Usage] = {}  # the last usage that was reported for a request to each model
        self._priced: set[str] = set()  # the models that had a price
        self._unpriced: str | None = None  # the first model that had none

    @contextlib.contextmanager
    def slot(self, *, is_free: bool) -> Iterator[bool]:
        """Wait until a request may be sent, and yield whether it had to wait.

        Raises Refusal if the job has reached a limit by then, unless the request `is_free`.
        """
        ticket = object()
        try:
            with self._changed:
                self._queue.append(ticket)
                has_waited = not self._may_go(ticket)
                self._changed.wait_for(lambda: self._may_go(ticket))
            if not is_free and (limit := self.limit_reached()):
                self.refused_for = limit
                self._on_change()
                raise Refusal(f"The gateway refused this job's request: {self.reason(limit)}. Raise that to go on.")
            yield has_waited
        finally:
            with self._changed:
                self._queue.remove(ticket)
                self._changed.notify_all()

    @contextlib.contextmanager
    def entry(self, asked: ModelRequest) -> Iterator[BillEntry]:
        """Count a request, by what its entry holds when the block ends."""
        entry = BillEntry(asked)
        with self._changed:
            self._open.add(entry)
        try:
            yield entry
        finally:
            self._close(entry)

    def record(self, entry: BillEntry, served: Served) -> None:
        """Note what a response has reported so far, before the job gets those bytes and can ask again."""
        if served != entry.served:
            entry.served = served
            self._on_change()

    def estimate_input(self, asked: ModelRequest) -> Usage:
        """Return a request's likely input. If its model's last request used a cache, this one probably read it."""
        tokens, last = asked.size // BYTES_PER_TOKEN, self._latest.get(asked.model, Usage())
        cached = min(tokens, last.sent) if last.sent > last.input else 0
        return Usage(input=tokens - cached, cache_read=cached)

    def wait_until_idle(self, seconds: float) -> bool:
        """Return whether no request is in flight, once none is or the time has passed."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._open, seconds)

    @property
    def has_stopped_the_job(self) -> bool:
        """Whether a request was refused at a limit, and those in flight have finished."""
        return bool(self.refused_for) and not self._open

    def limit_reached(self) -> Limit | None:
        if self._request.cap and self._count()[0] >= self._request.cap:
            return "budget"
        return "turns" if 0 < self._max_turns <= self._answered else None

    def reason(self, limit: Limit) -> str:
        return self._request.at_cap if limit == "budget" else self._request.at_max_turns

    def spent(self) -> Spent:
        cost, sent, written = self._count()
        turns, own = (self._reader.turns, self._reader.cost) if self.has_cli else (self._answered, None)
        if self.has_cli and own != 0 and not (sent or written):  # whatever it paid for went another way
            return Spent(own, self._reader.input_tokens, self._reader.output_tokens, turns, "cli")
        if self._unpriced is None:
            return Spent(cost, sent, written, turns, "gateway")
        return Spent(None if own is None else cost, sent, written, turns, "cli" if own == cost else "gateway")

    def notices(self) -> tuple[str, ...]:
        """Return what the user should know about the count."""
        estimate = (
            f"{count(self._without_usage, 'response')} reported no usage, so the cost is an estimate, and leaves out "
            'hidden reasoning. A Chat Completions stream needs "stream_options": {"include_usage": true}.'
        )
        return self._notices_about_prices() + ((estimate,) if self._without_usage else ())

    def _may_go(self, ticket: object) -> bool:
        """Return whether a request is near the queue's front. It waits for those that may take the last turns."""
        turns_left = max(self._max_turns - self._answered, 1) if self._max_turns else MOST_IN_FLIGHT
        return ticket in self._queue[: min(turns_left, MOST_IN_FLIGHT)]

    def _notices_about_prices(self) -> tuple[str, ...]:
        spent, own, cli = self.spent(), self._reader.cost, self._request.provider
        if spent.cost is None:
            model = one_line(self._unpriced or "", 100)
            return () if self.has_cli else (f"The model {model!r} has no known price. Give the worker its `price`.",)
        if not self.has_cli or own is None:
            return ()
        if abs(spent.cost - own) <= self._estimated + max(0.01, _TOLERANCE * spent.cost):
            return ()
        why = "The job made requests of its own, or" if spent.cost > own else "Some requests went another way, or"
        counts = f"The gateway counted {dollars(spent.cost)}, and {cli} reported {dollars(own)}."
        return (f"{counts} {why} their prices differ. Fleet goes by the gateway.",)

    def _count(self) -> tuple[float, int, int]:
        """Return the cost that the cap goes by, and the tokens sent and written.

        Where the gateway can only guess a price, the CLI's own figure counts if it is higher.
        """
        with self._changed:
            cost, sent, written, entries = self._cost, self._sent, self._written, list(self._open)
        for entry in entries:
            served = entry.served
            cost += self._price(entry.asked.model, served)
            sent, written = sent + served.usage.sent, written + served.usage.output
        if self._unpriced is not None or self._prices.stand_ins:
            cost = max(cost, self._reader.cost or 0)
        return cost, sent, written

    def _price(self, name: str, served: Served) -> float:
        """Return the cost of a response to a request for the model `name`."""
        own = served._replace(usage=served.own_usage)
        others = sum(self._price_of_one_model(model, Served(model, usage)) for model, usage in served.others)
        return self._price_of_one_model(name, own) + others

    def _price_of_one_model(self, name: str, served: Served) -> float:
        """A model without a price costs what the dearest of the job's others would."""
        if not any(served.usage):
            return 0.0
        for model in (name,) if name in self._prices.own else (served.model or name, name):
            if (cost := self._prices.cost(model, served.usage, served.searches)) is not None:
                self._priced.add(model)
                return cost
        self._unpriced = (served.model or name) if self._unpriced is None else self._unpriced
        return max((self._prices.cost(model, served.usage) or 0 for model in list(self._priced)), default=0)

    def _close(self, entry: BillEntry) -> None:
        name, served = entry.asked.model, entry.served
        cost = self._price(name, served)
        with self._changed:
            self._open.remove(entry)
            self._cost += cost
            self._estimated += cost if served.is_estimate else 0
            self._sent, self._written = self._sent + served.usage.sent, self._written + served.usage.output
            self._answered += any(served.usage)
            self._without_usage += served.lacks_usage
            if any(served.usage) and not served.is_estimate:
                self._latest[name] = served.usage
            self._changed.notify_all()
        self._on_change()
