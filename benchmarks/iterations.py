"""Whether a long loop slows down: fleet's own time for iteration 500 against iteration 10. Exits 1 on a miss.

The worker and the eval are one line of shell each, so the time is fleet's. Every tenth attempt is kept.
It is the CPU time of `fleet run`, the supervisor, tmux and all that they start, over twenty iterations.
As the long loop nears its end a new one starts beside it, so that both meet the same load on the machine.

    python benchmarks/iterations.py [ITERATION]
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from fleet.base.layout import Layout
from fleet.engine.journal import Journal
from fleet.hosts.tmux import TmuxHost

MAX_RATIO = 1.2
EARLY = 10  # and as many iterations are measured on each side of one
START_UP = 4  # what a new loop takes to reach its baseline, in iterations of the old one
FLEET = [sys.executable, "-P", "-m", "fleet"]
PLAN = {
    "config": {
        "provider": "command",
        "command": 'n=$FLEET_ITERATION; echo $((n % 10 ? -n : n)) > score; echo "Try $n"',
    },
    "problem": {"eval_command": "cat score", "mutable_files": "score", "metric_direction": "maximize"},
    "search": {"enabled": False},
    "stop_when": {"max_iterations": 100_000},
}


class Loop:
    def __init__(self, root: Path, command: psutil.Popen) -> None:
        self._command, self._journal = command, Journal(Layout(root).journal)
        self.reach(0)
        ask = ["tmux", "-S", str(TmuxHost(root).socket), "display-message", "-p", "#{pid}"]
        self._tops = command, psutil.Process(int(subprocess.check_output(ask)))

    def reach(self, n: int) -> None:
        decided = self._journal.state.loop.iterations
        while n not in decided:
            assert self._command.poll() is None, "the loop ended early"
            time.sleep(0.03)
            self._journal.catch_up()
        assert decided[n].metric == (-n if n % 10 else n), "the loop did not run as planned"

    def cost_around(self, n: int) -> tuple[float, float]:
        """The CPU seconds and the elapsed seconds of one iteration."""
        self.reach(n - EARLY)
        cpu, clock = self._cpu(), time.monotonic()
        self.reach(n + EARLY)
        return (self._cpu() - cpu) / (2 * EARLY), (time.monotonic() - clock) / (2 * EARLY)

    def _cpu(self) -> float:
        """Of each live process, and of its children that have ended."""
        while all(top.is_running() for top in self._tops):
            with contextlib.suppress(psutil.NoSuchProcess):
                tree = [each for top in self._tops for each in (top, *top.children(recursive=True))]
                return sum(sum(each.cpu_times()[:4]) for each in tree)
        raise AssertionError("the loop ended early")


@contextlib.contextmanager
def running(root: Path) -> Iterator[Loop]:
    root.mkdir()
    (root / "fleet.json").write_text(json.dumps(PLAN))
    (root / "program.md").write_text("Raise the score.\n")
    (root / "score").write_text("0\n")
    env = os.environ | {"XDG_STATE_HOME": str(root.parent / "state")}
    command = psutil.Popen([*FLEET, "run", str(root)], env=env, stdout=subprocess.DEVNULL)
    try:
        yield Loop(root, command)
    finally:
        subprocess.run([*FLEET, "kill", str(root)], env=env, stdout=subprocess.DEVNULL)
        command.wait()


def main() -> int:
    late = max(int(sys.argv[1]), 2 * EARLY) if len(sys.argv) > 1 else 500
    with tempfile.TemporaryDirectory() as scratch, running(Path(scratch, "old")) as old, ThreadPoolExecutor() as pool:
        old.reach(late - EARLY - START_UP)
        measuring = pool.submit(old.cost_around, late)
        with running(Path(scratch, "new")) as new:
            costs = {EARLY: new.cost_around(EARLY), late: measuring.result()}
    for n, (cpu, elapsed) in costs.items():
        print(f"iteration {n:>3}: {cpu * 1000:.0f} ms of CPU, {elapsed * 1000:.0f} ms elapsed")
    ratio = costs[late][0] / costs[EARLY][0]
    print(f"CPU time, late against early: {ratio:.2f} (target: at most {MAX_RATIO})")
    return int(ratio > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
