import asyncio
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.engine import halt
from fleet.engine.halt import Halt
from fleet.engine.slots import Need, Slots


def slots(size=2, budget=None, spent=lambda: 0.0, paused=lambda: False, waits=None):
    return Slots(size, budget, 0, spent, paused, lambda *wait: waits.append(wait) if waits is not None else None)


async def turns(n=10):
    for _ in range(n):
        await asyncio.sleep(0)


@given(
    size=st.integers(1, 5),
    budget=st.none() | st.floats(0.1, 5),
    jobs=st.lists(st.tuples(st.integers(0, 5), st.floats(0.05, 2), st.floats(0, 1), st.integers(0, 9)), max_size=20),
)
def test_every_job_is_answered_and_no_limit_is_ever_passed(size, budget, jobs):
    running, spent, answers = {}, [0.0], []

    async def job(pool, name, priority, cap, share, length):
        try:
            seat = await pool.take(Need(priority, cap, name, "account"))
        except Halt as refusal:
            assert refusal.stop.stop_reason == "budget"
            assert budget - spent[0] < cap / 4
            return answers.append(name)
        assert seat.slot not in running
        assert 0 <= seat.slot < size
        assert cap / 4 - 1e-6 <= seat.cap <= cap
        assert seat.cap == cap or not running
        running[seat.slot] = seat.cap
        assert budget is None or spent[0] + sum(running.values()) <= budget + 1e-6
        await turns(length)
        spent[0] += share * running.pop(seat.slot)
        pool.release(seat)
        return answers.append(name)

    async def main():
        pool = slots(size, budget, lambda: spent[0])
        await asyncio.gather(*(job(pool, f"w{n}", *each) for n, each in enumerate(jobs)))

    asyncio.run(main())
    assert len(answers) == len(jobs)


@given(st.lists(st.integers(0, 9), max_size=20))
def test_one_slot_serves_the_highest_priority_first_and_equals_in_order(priorities):
    served = []

    async def job(pool, n):
        seat = await pool.take(Need(priorities[n]))
        served.append(n)
        pool.release(seat)

    async def main():
        pool = slots(1)
        await asyncio.gather(*(job(pool, n) for n in range(len(priorities))))

    asyncio.run(main())
    assert served == sorted(range(len(priorities)), key=lambda n: -priorities[n])


def test_a_rate_limit_holds_its_own_account_and_no_other():
    async def main():
        pool = slots(waits=(waits := []))
        pool.limit("claude", time.time() + 3600)
        limited = asyncio.create_task(pool.take(Need(9, 1, "a", "claude")))
        await pool.take(Need(0, 1, "b", "codex"))
        assert not limited.done()
        assert waits[0][0] == "a"
        assert "waiting until" in waits[0][1]
        pool.halt(halt.killed(), account="claude")
        with pytest.raises(Halt):
            await limited
        await pool.take(Need(0, 1, "c", "codex"))

    asyncio.run(main())


def test_a_pause_ends_the_run_only_once_nothing_is_running():
    async def main():
        paused = []
        pool = slots(paused=lambda: bool(paused))
        seat = await pool.take(Need())
        paused.append(True)
        waiting = asyncio.create_task(pool.take(Need()))
        await turns()
        assert not waiting.done()
        pool.release(seat)
        with pytest.raises(Halt, match="paused"):
            await waiting

    asyncio.run(main())
