"""Holding a running job to `memory_mb`, `max_processes` and `cpu_seconds`, and to the memory that the machine has.

One thread samples the job. It sleeps for as long as the job could not reach a limit, so an idle job costs little.
"""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from fleet.sandbox import usage
from fleet.sandbox.memory_guard import MemoryGuard
from fleet.sandbox.rights import Rights

_SOONEST, _USUAL, _WHILE_STEADY, _LATEST = 0.05, 0.1, 0.25, 10.0  # seconds between samples
_LONGEST_STEP = 5  # seconds
_FASTEST_GROWTH = 4 * 2**30  # bytes a second that a job is assumed to take at most


def are_set(rights: Rights) -> bool:
    return bool(rights.memory_mb or rights.max_processes or rights.cpu_seconds)


def passed(rights: Rights, key: Literal["memory_mb", "max_processes", "cpu_seconds"]) -> str:
    """Return the reason of a job that passed this limit."""
    if key == "memory_mb":
        return f"it passed its memory limit of {rights.memory_mb} MB (`{rights.memory_key}`)"
    if key == "max_processes":
        return f"it passed its limit of {rights.max_processes} processes and threads (`{key}`)"
    return f"it passed its limit of {rights.cpu_seconds:g} s of CPU time (`{key}`)"


def in_step(seconds: float) -> float:
    """Shorten a sleep of a second or more, so that all runners wake at the same moments.

    Most of a quiet runner's CPU time goes into waking a cold core, and the runners then share that cost.
    """
    period = min(int(seconds), _LONGEST_STEP)
    return seconds - (time.monotonic() + seconds) % period if period else seconds


class LimitWatch:
    """The watch over one job. `members` returns its processes' ids, and `stop` is given the reason to end it.

    `waiting` is the process that will become the job, if that is held back until the watch is made. The other members
    are then the sandbox's own.
    """

    def __init__(
        self, rights: Rights, members: Callable[[], Sequence[int]], stop: Callable[[str], None], waiting: int | None
    ) -> None:
        self._rights, self._members, self._stop = rights, members, stop
        self._clock = usage.CpuClock()
        self._held = contextlib.ExitStack()
        self._tmpfs: list[int] = []  # kept open, to be measured once more after the job
        self._not_its_own = 0
        if waiting and rights.max_processes:
            self._not_its_own = sum(each.threads for each in usage.sample(members())) - 1
        if waiting and sys.platform == "linux":
            self._prepare(waiting)
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._run, name="limits", daemon=True)
        self._thread.start()

    def end(self, cpu_seconds: float) -> str | None:
        """End the watch over a job that is gone and used this much CPU time. Return a limit that it passed unseen."""
        self._ended.set()
        self._thread.join()
        with self._held:
            rights = self._rights
            if rights.cpu_seconds and cpu_seconds > rights.cpu_seconds:
                return passed(rights, "cpu_seconds")
            if rights.memory_mb and sum(map(usage.stored, self._tmpfs)) > rights.memory_mb << 20:
                return passed(rights, "memory_mb")
        return None

    def _prepare(self, waiting: int) -> None:
        if self._rights.max_processes:
            from fleet.sandbox.process_ceiling import impose

            impose(waiting, self._rights.max_processes + self._not_its_own)
        if self._rights.memory_mb:
            for _, descriptor in usage.private_tmpfs([waiting]):
                self._tmpfs.append(os.dup(descriptor))
                self._held.callback(os.close, self._tmpfs[-1])

    def _run(self) -> None:
        checks = [self._guard_the_machine()]
        checks += [self._limit_memory(self._rights.memory_mb << 20)] if self._rights.memory_mb else []
        checks += [self._limit_processes(self._rights.max_processes)] if self._rights.max_processes else []
        checks += [self._limit_cpu(self._rights.cpu_seconds)] if self._rights.cpu_seconds else []
        due = dict.fromkeys(checks, time.monotonic() + _USUAL)
        try:
            while not self._ended.wait(due[check := min(due, key=due.__getitem__)] - time.monotonic()):
                began = time.thread_time()
                if isinstance(outcome := next(check), str):
                    return self._stop(outcome)
                cost = time.thread_time() - began  # of a huge job, which must not have a whole core watch it
                due[check] = time.monotonic() + in_step(min(max(outcome, _SOONEST, 4 * cost), _LATEST))
        except Exception as error:  # a job must not go on as if it were watched
            self._stop(f"fleet could not watch its limits: {error!r}")

    # Each check yields the seconds until it is due again, or the reason to stop the job.

    def _guard_the_machine(self) -> Iterator[float | str]:
        guard = MemoryGuard(lambda: self._memory().exactly())
        self._held.callback(guard.close)
        while True:
            yield guard.look() or max(guard.room / _FASTEST_GROWTH, _SOONEST if guard.is_moving else _WHILE_STEADY)

    def _limit_memory(self, limit: int) -> Iterator[float | str]:
        while True:
            memory = self._memory()
            # Twice, since shares that are read while processes end can add up to more than there is.
            if (used := memory.at_most()) > limit and (used := memory.exactly()) > limit:
                used = self._memory().exactly()
            yield passed(self._rights, "memory_mb") if used > limit else max((limit - used) / _FASTEST_GROWTH, _USUAL)

    def _limit_processes(self, limit: int) -> Iterator[float | str]:
        while True:
            count = sum(each.threads for each in self._sample()) - self._not_its_own
            yield passed(self._rights, "max_processes") if count > limit else _USUAL

    def _limit_cpu(self, limit: float) -> Iterator[float | str]:
        while True:
            # Twice, since a child that ends during a sample can be counted in its parent too.
            if (used := self._clock.seconds(self._sample())) > limit:
                used = self._clock.seconds(self._sample())
            soonest = (limit - used) / (os.cpu_count() or 1)
            yield passed(self._rights, "cpu_seconds") if used > limit else min(soonest, _WHILE_STEADY)

    def _sample(self) -> list[usage.ProcessSample]:
        return usage.sample(self._members())

    def _memory(self) -> usage.Memory:
        return usage.Memory(self._sample(), self._rights.tmp)
