"""Fleet's own overhead, each figure beside a floor that is measured in the same run. `scripts/bench` runs these.

The sandbox is on, and the workers are `command` workers. Each function gets an empty folder, and yields its figures.
"""

import contextlib
import itertools
import json
import os
import random
import socket
import subprocess
import sys
import termios
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from fleet.base.layout import Layout
from fleet.base.locks import holder
from fleet.runner.job import JobFolder
from tests.support.fakes import fake_claude, response
from tests.support.fleets import PATIENCE, Fleet, scripted, until
from tests.support.git import make_repository
from tests.support.model_server import ModelServer, Step

_FLOOR = """import subprocess, sys
subprocess.run("bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev true".split(), check=True)
open(sys.argv[1], "w").close()"""
_EMPTY = "import typer; app = typer.Typer(); app.command('empty')(lambda: None); app()"


class Figure(NamedTuple):
    what: str
    value: float
    most: float
    unit: str = "x"
    detail: str = ""


def ratio(what: str, ours: float, floor: float, most: float) -> Figure:
    scale, unit = (1000, "ms") if floor < 1 else (1, "s")
    return Figure(what, ours / floor, most, detail=f"{ours * scale:.1f} {unit} against {floor * scale:.1f} {unit}")


@contextlib.contextmanager
def new_fleet(folder: Path, *workers: dict, **keys: object) -> Iterator[Fleet]:
    """With an environment of its own, in which Python may cache its bytecode as it does for a user."""
    with contextlib.closing(Fleet(folder / "crew", folder / "home", folder / "signals")) as fleet:
        fleet.program = [sys.executable, "-P", str(Path(sys.executable).with_name("fleet"))]
        yield fleet.plan(*workers, **keys)


def _timed(fleet: Fleet, argv: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(argv, env=fleet.env, cwd=fleet.cwd, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def _in_turns(fleet: Fleet, commands: list[list[str]], turns: int) -> list[float]:
    """The median time of each command."""
    return [median(times) for times in zip(*([_timed(fleet, c) for c in commands] for _ in range(turns)), strict=True)]


def _starts(fleet: Fleet) -> list[float]:
    events = map(json.loads, Layout(fleet.root).journal.read_bytes().splitlines())
    return [event["t"] for event in events if event["event"] == "intent"]


def _peak_mb(pid: int | None) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def hop(folder: Path) -> Iterator[Figure]:
    """In a chain of workers that do nothing, the time from one start to the next."""
    chain = [scripted(f"w{n}", "true", depends_on=[f"w{n - 1}"] if n else []) for n in range(16)]
    tmux, hops, floors = ["tmux", "-S", str(folder / "tmux"), "-f", os.devnull], [], []
    os.mkfifo(done := folder / "done")
    for turn in range(5):
        with new_fleet(folder / str(turn), *chain) as fleet:
            _timed(fleet, fleet.argv("run"))
            hops += [later - earlier for earlier, later in itertools.pairwise(_starts(fleet)[1:])]
        subprocess.run([*tmux, "new-session", "-d", "-s", str(turn), "cat"], env=fleet.env, check=True)
        for _ in chain:
            start = time.perf_counter()
            subprocess.run([*tmux, "new-window", "-d", sys.executable, "-c", _FLOOR, done], check=True)
            done.read_bytes()
            floors.append(time.perf_counter() - start)
    subprocess.run([*tmux, "kill-server"], check=True)
    yield ratio(
        "One dependency hop, against a tmux window in which Python runs bwrap", median(hops), median(floors), 1.2
    )


def _typical_graph() -> tuple[dict[str, list[str]], dict[str, float]]:
    """Each worker's dependencies and seconds. It depends on each earlier one with a chance of a tenth.

    Of 101 such graphs, the one whose longest path is the median: a deep graph would hide fleet's start-up.
    """
    graphs = []
    for choose in map(random.Random, range(101)):
        needs = {f"w{n}": [f"w{k}" for k in range(n) if choose.random() < 0.1] for n in range(32)}
        seconds, ends = {name: choose.uniform(3, 7) for name in needs}, {}
        for name in needs:
            ends[name] = seconds[name] + max(map(ends.get, needs[name]), default=0)
        graphs.append((max(ends.values()), needs, seconds))
    return sorted(graphs)[len(graphs) // 2][1:]


def dag(folder: Path) -> Iterator[Figure]:
    """From the command's start to its exit."""
    needs, seconds = _typical_graph()
    sleeps = {name: f"sleep {seconds[name]:.2f}" for name in needs}
    rules = (f"{name}: {' '.join(needs[name])}\n\t@{sleeps[name]}\n" for name in needs)
    (folder / "Makefile").write_text(f"all: {' '.join(needs)}\n{''.join(rules)}")
    workers = (scripted(name, sleeps[name], depends_on=needs[name]) for name in needs)
    with new_fleet(folder, *workers, config={"max_concurrent": 32}) as fleet:
        ours, make = _in_turns(fleet, [fleet.argv("run"), ["make", "-j32", "-C", str(folder)]], 1)
    yield ratio("32 workers of 3 to 7 s in a random DAG, against `make -j32`", ours, make, 1.03)


def status(folder: Path) -> Iterator[Figure]:
    """Of 200 workers, 180 have finished and 20 are running."""
    workers = [scripted(f"w{n}", "echo done" if n < 180 else "echo busy; sleep 1000") for n in range(200)]
    with new_fleet(folder, *workers, config={"max_concurrent": 20}) as fleet:
        fleet.launch()
        jobs = Layout(fleet.root).jobs
        until(lambda: len(list(jobs.glob("*/session.jsonl"))) == 200 and len(list(jobs.glob("*/end.json"))) == 180)
        for size in (0, 64):
            for log in jobs.glob("*/*.jsonl") if size else ():
                os.truncate(log, size * 2**20)
            times = _in_turns(fleet, [fleet.argv("status", "--json"), [sys.executable, "-c", _EMPTY]], 30)
            what = f"The same, with logs of {size} MB each" if size else "`status --json` at 200 workers"
            yield ratio(what if size else f"{what}, against an empty Typer command", *times, 1.4)


def scale(folder: Path) -> Iterator[Figure]:
    """From the first start to the last, so that the command's own start does not flatter the larger fleet."""
    each, peaks = {100: [], 1000: []}, []
    for turn, size in enumerate((100, 1000, 100)):
        with new_fleet(folder / str(turn), *(scripted(f"w{n}", "true") for n in range(size))) as fleet:
            running, layout = fleet.spawn("run", stdout=subprocess.DEVNULL), Layout(fleet.root)
            while running.poll() is None:
                with contextlib.suppress(OSError, IndexError):  # it has not begun, or has just ended
                    peaks.append(_peak_mb(holder(layout.supervisor_lock)))
                time.sleep(0.2)
            assert running.returncode == 0
            starts = _starts(fleet)
            each[size].append((starts[-1] - starts[0]) / (size - 1))
    yield ratio("Time for each worker at 1,000 workers, against 100", median(each[1000]), median(each[100]), 1.2)
    yield Figure("The supervisor's peak memory at 1,000 workers", max(peaks), 150, " MB")


def waiting(folder: Path) -> Iterator[Figure]:
    """32 workers sleep and 200 wait for a slot, while `fleet run` shows them on a terminal."""
    with new_fleet(folder) as fleet, _terminal() as terminal:
        workers = [scripted(f"w{n}", f"{fleet.signal('up')}; sleep 1000") for n in range(232)]
        fleet.plan(*workers, signals=True, config={"max_concurrent": 32})
        fleet.env["TERM"] = "xterm-256color"
        client = fleet.spawn("run", "--yes", stdout=terminal)
        fleet.await_signal("up", 32)
        ask = ["tmux", "-S", fleet.status()["tmux_socket"], "display-message", "-p", "#{pid}"]
        tops = map(psutil.Process, (client.pid, int(subprocess.check_output(ask))))
        share = _share_of_a_core([each.pid for top in tops for each in (top, *top.children(recursive=True))])
    yield Figure("All processes of a fleet with 32 silent workers", 100 * share, 1, "% of a core")


@contextlib.contextmanager
def _terminal() -> Iterator[int]:
    """Of 50 lines of 160 columns. What it shows is thrown away."""
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (50, 160))
    with subprocess.Popen(["cat"], stdin=screen, stdout=subprocess.DEVNULL) as reader:
        try:
            yield terminal
        finally:
            reader.kill()
            os.close(screen)
            os.close(terminal)


def runner(folder: Path) -> Iterator[Figure]:
    """The agent is a scripted stand-in for claude. Its runner prices a response, and relays a request as its proxy."""
    with new_fleet(folder) as fleet, socket.create_server(("127.0.0.1", 0)) as provider:
        rest = f"{fleet.signal('up')}; sleep 1000"
        fleet.env["ANTHROPIC_BASE_URL"] = url = f"http://127.0.0.1:{provider.getsockname()[1]}"
        fake_claude(fleet, f'{response()}; curl -s --noproxy "" -x "$HTTP_PROXY" {url} > /dev/null && {{ {rest}; }}')
        cases = {
            "A runner's peak memory": scripted("calm", rest),
            "The same, after one line of 1 GB": scripted("flood", f"head -c 1G /dev/zero | tr '\\0' x; {rest}"),
            "The same, for an agent with no gateway": {"id": "agent", "task": "Wait."},
        }
        fleet.plan(*cases.values(), signals=True, config={"gateway": False}).launch()
        provider.settimeout(PATIENCE)
        with provider.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n" + bytes(1_000_000))
        fleet.await_signal("up", len(cases))
        until(lambda: JobFolder(Layout(fleet.root).job("work/agent/1")).live().cost)
        for what, worker in cases.items():
            pid = holder(Layout(fleet.root).job(f"work/{worker['id']}/1") / "claim/lock")
            yield Figure(what, _peak_mb(pid), 25, " MB")


def gateway(folder: Path) -> Iterator[Figure]:
    """A stand-in for claude calls a vendor over TLS, with the gateway and without it."""
    times, peaks, client = {True: [], False: []}, [], Path(__file__).with_name("model_client.py")
    with ModelServer() as vendor:
        vendor.protocol, answer = "HTTP/1.1", Step("word " * 10_000)
        vendor.take = lambda request: answer  # keeping the requests would slow it down, turn by turn
        for turn, is_on in enumerate((True, False, False, True, True, False)):
            with new_fleet(folder / str(turn)) as fleet:
                fleet.write("shared/client.py", client.read_text())
                calls = f'{sys.executable} "$FLEET_ROOT/shared/client.py" > {fleet.signals}/times'
                fake_claude(fleet, f"{calls}; {fleet.signal('up')}; sleep 1000")
                fleet.env |= vendor.pose_as("api.anthropic.com", folder=fleet.home)
                agent = {"id": "agent", "task": "Wait.", "max_budget_usd": 100}
                fleet.plan(agent, signals=True, config={"gateway": is_on}).launch()
                fleet.await_signal("up")
                times[is_on].append(json.loads((fleet.signals / "times").read_text()))
                peaks.append(_peak_mb(holder(Layout(fleet.root).job("work/agent/1") / "claim/lock")))
    for kind in times[True][0]:
        ours, floor = (median(each[kind] for each in times[is_on]) for is_on in (True, False))
        what = f"Added to the median time to first byte, for a request {kind}"
        yield Figure(what, ours - floor, 10, " ms", f"{ours:.1f} ms against {floor:.1f} ms")
    yield Figure("A runner's peak memory with a gateway", max(peaks), 50, " MB")


def _share_of_a_core(pids: list[int], seconds: int = 20) -> float:
    def nanoseconds() -> int:
        threads = (thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir())
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads)

    time.sleep(2)
    before = nanoseconds()
    time.sleep(seconds)
    return (nanoseconds() - before) / 1e9 / seconds


def validate(folder: Path) -> Iterator[Figure]:
    """Each worker has two globs in `target_files`, and no dependency orders any two."""
    repository, commands = make_repository(folder / "repository"), []
    for size in (5000, 500):
        workers = (scripted(f"w{n}", "true", target_files=[f"src/p{n}/**", f"tests/p{n}_*.py"]) for n in range(size))
        with new_fleet(folder / str(size), *workers, repo=str(repository)) as fleet:
            commands.append(fleet.argv("validate"))
    yield ratio("`validate` of 5,000 workers with `target_files`, against 500", *_in_turns(fleet, commands, 3), 15)


BENCHMARKS = {function.__name__: function for function in (hop, dag, status, scale, runner, gateway, waiting, validate)}
