"""Admission: which waiting job starts next, in which slot and with how much money."""

import asyncio
import heapq
import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from fleet.base.text import clock, dollars
from fleet.engine import halt
from fleet.engine.halt import Halt

ROUNDING = 1e-9  # dollars
_LOOK_AGAIN = 0.5  # seconds: people create and remove `.paused` by hand, and a laptop sleeps through timers


class Reservation(NamedTuple):
    """A running job's slot, and the money that is set aside for it."""

    slot: int
    cap: float


class Need(NamedTuple):
    """What a job asks for before it may start."""

    priority: int = 0  # the highest goes first
    cap: float = 0.0
    worker: str | None = None  # whose attempt or check it is
    account: str | None = None  # whose rate limits and login it shares; None for fleet's own jobs


@dataclass(order=True)
class _Waiter:
    rank: tuple[int, int]
    need: Need = field(compare=False)
    granted: asyncio.Future[Reservation] = field(compare=False)


@dataclass
class Slots:
    """The queue of jobs that wait to start, with the fleet's limits on concurrency, money and rate."""

    size: int
    budget: float | None
    delay: float
    spent: Callable[[], float]
    is_paused: Callable[[], bool]
    on_wait: Callable[[str, str], None]  # a worker, and what it waits for

    def __post_init__(self) -> None:
        self.halted: Halt | None = None
        self._taken: dict[int, float] = {}
        self._queue: list[_Waiter] = []
        self._arrivals = itertools.count()
        self._limited: dict[str, float] = {}
        self._refused_accounts: dict[str | None, Halt] = {}
        self._refused_workers: dict[str | None, Halt] = {}
        self._last_start = 0.0
        self._timer: asyncio.Handle | None = None

    async def take(self, need: Need) -> Reservation:
        """Wait for a reservation, or raise the Halt that says why there will be none."""
        if refusal := self.refusal(need):
            raise refusal
        waiter = _Waiter((-need.priority, next(self._arrivals)), need, asyncio.Future())
        heapq.heappush(self._queue, waiter)
        self._dispatch_soon()
        return await waiter.granted

    def adopt(self, reservation: Reservation) -> Reservation:
        """Count a job that an earlier supervisor started. If the journal lost an end, two may name one slot."""
        slot = next(slot for slot in itertools.count(reservation.slot) if slot not in self._taken)
        self._taken[slot] = reservation.cap
        return Reservation(slot, reservation.cap)

    def release(self, reservation: Reservation) -> None:
        del self._taken[reservation.slot]
        self._dispatch_soon()

    def limit(self, account: str, until: float) -> None:
        """Hold back an account's attempts until its rate limit ends."""
        self._limited[account] = max(until, self._limited.get(account, 0))

    def halt(self, why: Halt, *, account: str | None = None, worker: str | None = None) -> None:
        """Start nothing more: on one account, of one worker, or at all."""
        if account:
            self._refused_accounts[account] = why
        elif worker:
            self._refused_workers[worker] = why
        else:
            self.halted = halt.gravest([self.halted, why])
        waiting, self._queue = self._queue, []
        for waiter in waiting:
            if not (refusal := self.refusal(waiter.need)):
                heapq.heappush(self._queue, waiter)
            elif not waiter.granted.done():
                waiter.granted.set_exception(refusal)

    def refusal(self, need: Need) -> Halt | None:
        return self.halted or self._refused_workers.get(need.worker) or self._refused_accounts.get(need.account)

    def _dispatch_soon(self) -> None:
        """Dispatch two turns of the loop from now: by then the dependents of a job that just ended are queued too."""
        loop = asyncio.get_running_loop()
        if self._timer:
            self._timer.cancel()
        self._timer = loop.call_soon(loop.call_soon, self._dispatch)

    def _dispatch(self) -> None:
        if self._queue and self.is_paused():
            if self._taken:
                self._dispatch_at(time.time() + _LOOK_AGAIN)
            else:
                self.halt(halt.paused("the fleet is paused"))
            return
        held: list[_Waiter] = []
        began = time.time()
        while self._queue and len(self._taken) < self.size:
            waiter = heapq.heappop(self._queue)
            if not waiter.granted.done() and not self._admit(waiter):
                held.append(waiter)
        for waiter in held:
            heapq.heappush(self._queue, waiter)
        if held:
            times = (self._last_start + self.delay if self.delay else 0, *self._limited.values())
            self._dispatch_at(min((due for due in times if due > began), default=math.inf))

    def _dispatch_at(self, due: float) -> None:
        """Dispatch at that time, or at a pause. Until then the queue, which may be long, is left alone."""

        def look() -> None:
            if time.time() >= due or self.is_paused():
                self._dispatch()
            else:
                self._dispatch_at(due)

        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(min(due - time.time(), _LOOK_AGAIN), look)

    def _admit(self, waiter: _Waiter) -> bool:
        """Grant or refuse a waiter's need. Returns False if it has to go on waiting."""
        need, now = waiter.need, time.time()
        cap = need.cap
        if need.worker and need.account:
            if (until := self._limited.get(need.account, 0)) > now:
                self.on_wait(need.worker, f"{need.account} hit a rate limit: waiting until {clock(until, dated=True)}")
                return False
            if cap and self.budget is not None:
                reserved = sum(self._taken.values())
                left = self.budget - self.spent() - reserved
                if cap > left + ROUNDING:
                    if reserved:
                        self.on_wait(need.worker, "waiting for budget that running attempts may not need")
                        return False
                    if left + ROUNDING < cap / 4:
                        waiter.granted.set_exception(self.out_of_budget())
                        return True
                    cap = left
            if now < self._last_start + self.delay:
                return False
            self._last_start = now
        reservation = Reservation(next(slot for slot in itertools.count() if slot not in self._taken), cap)
        self._taken[reservation.slot] = cap
        waiter.granted.set_result(reservation)
        return True

    def out_of_budget(self) -> Halt:
        spent = f"{dollars(self.spent())} of {dollars(self.budget or 0)}"
        return halt.failed("budget", f"the fleet's budget is spent ({spent}); raise max_budget_fleet to go on")
