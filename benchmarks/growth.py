"""How the cost of a whole run grows with its workers, in CPU time. `scripts/bench` runs these."""

import contextlib
import ctypes
import json
import os
import resource
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import psutil

from benchmarks.speed import Figure, new_fleet, ratio
from fleet.base.layout import Layout
from fleet.engine.journal import Journal
from tests.support.fleets import Fleet, scripted
from tests.support.git import make_repository

_SET_CHILD_SUBREAPER = 36
_SMALL, _LARGE = 100, 1000
_MOST = 10.5


class Cpu(NamedTuple):
    """The CPU seconds of one run."""

    everything: float
    supervisor: float  # without the programs that it starts


def cpu_of(fleet: Fleet, code: int = 0) -> Cpu:
    """Run the fleet. The supervisor and tmux outlive their parents, so this process adopts them to count them."""
    before, prctl = resource.getrusage(resource.RUSAGE_CHILDREN), ctypes.CDLL(None).prctl
    prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    command = fleet.spawn("run", "--yes")
    said = command.communicate()[0]
    assert command.returncode == code, said
    supervisor = int(Layout(fleet.root).supervisor_lock.read_text())
    os.waitid(os.P_PID, supervisor, os.WEXITED | os.WNOWAIT)
    own = psutil.Process(supervisor).cpu_times()
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    prctl(_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Cpu(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, own.user + own.system)


def run_editors(folder: Path, size: int) -> tuple[Cpu, int]:
    """Each worker adds a file, and the one in the middle breaks the gate. Also returns how often the gate ran."""
    top, breaker = make_repository(folder / "repository"), f"w{size // 2}"
    workers = (scripted(f"w{n}", f"echo {n} > w{n}", target_files=[f"w{n}"]) for n in range(size))
    with new_fleet(folder, *workers, repo=str(top), type="worktree", config={"gate": f"! test -e {breaker}"}) as fleet:
        cpu = cpu_of(fleet, code=1)
        state = Journal(Layout(fleet.root).journal).state
    assert [name for name, why in state.left_out.items() if why] == [breaker]
    return cpu, sum(step.title == "gate" for step in state.steps.values())


def run_items(folder: Path, size: int) -> Cpu:
    """One worker lists the items, whose workers do nothing."""
    source = scripted("source", f"echo '{json.dumps([f'i{n}' for n in range(size)])}'")
    with new_fleet(folder, source, scripted("each", "true", for_each={"from": "source", "max": size})) as fleet:
        cpu = cpu_of(fleet)
        assert len(Journal(Layout(fleet.root).journal).state.steps) == size + 1
    return cpu


def editors(folder: Path) -> Iterator[Figure]:
    (first, few), (large, many), (last, _) = (
        run_editors(folder / str(turn), size) for turn, size in enumerate((_SMALL, _LARGE, _SMALL))
    )
    yield from _growth("1,000 editing workers, one of which breaks the gate", large, first, last)
    yield Figure("Further runs of the gate", many - few, 8, "", f"{many} against {few}")


def items(folder: Path) -> Iterator[Figure]:
    first, large, last = (run_items(folder / str(turn), size) for turn, size in enumerate((_SMALL, _LARGE, _SMALL)))
    yield from _growth("1,000 items made at run time", large, first, last)


def _growth(what: str, large: Cpu, *small: Cpu) -> Iterator[Figure]:
    floor = Cpu(*map(mean, zip(*small, strict=True)))
    yield ratio(f"CPU time of all processes for {what}, against 100", large.everything, floor.everything, _MOST)
    yield ratio("The same, of the supervisor alone", large.supervisor, floor.supervisor, _MOST)


BENCHMARKS = {function.__name__: function for function in (editors, items)}
