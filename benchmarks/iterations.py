"""Whether a long loop slows down: fleet's own time for a late iteration against an early one.

The worker and the eval are one line of shell each, so the time from one decision to the next is fleet's.
Every tenth attempt is kept. Exits 1 if the target is missed.

    python benchmarks/iterations.py [ITERATIONS]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

MAX_RATIO = 1.2
WINDOW = 19  # iterations: the first window has iteration 10 in its middle

PLAN = {
    "config": {
        "provider": "command",
        "command": 'n=$FLEET_ITERATION; echo $((n % 10 ? -n : n)) > score; echo "Try $n"',
    },
    "problem": {"eval_command": "cat score", "mutable_files": "score", "metric_direction": "maximize"},
    "search": {"enabled": False},
}


def seconds_of_each(iterations: int, scratch: Path) -> list[float]:
    root = scratch / "loop"
    root.mkdir()
    (root / "fleet.json").write_text(json.dumps(PLAN | {"stop_when": {"max_iterations": iterations}}))
    (root / "program.md").write_text("Raise the score.\n")
    (root / "score").write_text("0\n")
    env = os.environ | {"XDG_STATE_HOME": str(scratch / "state")}
    fleet = [sys.executable, "-P", "-m", "fleet"]
    subprocess.run([*fleet, "run", str(root)], env=env, stdout=subprocess.DEVNULL, check=True)
    status = subprocess.run([*fleet, "status", str(root), "--json"], env=env, capture_output=True, check=True)
    kept = sum(row["outcome"] == "keep" for row in json.loads(status.stdout)["iterations"])
    assert kept == iterations // 10, "the loop did not run as planned"
    events = map(json.loads, (root / ".fleet/run/journal.jsonl").read_text().splitlines())
    decided = [event["t"] for event in events if event["event"] == "iteration"]
    return [decided[n] - decided[n - 1] for n in range(1, len(decided))]


def main() -> int:
    iterations = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    with tempfile.TemporaryDirectory() as scratch:
        seconds = seconds_of_each(iterations, Path(scratch))
    medians = []
    for end in sorted({WINDOW, *range(100, iterations, 100), iterations}):
        medians.append(statistics.median(seconds[end - WINDOW : end]))
        print(f"iterations {end - WINDOW + 1:>3} to {end:>3}: {medians[-1] * 1000:.0f} ms")
    ratio = medians[-1] / medians[0]
    print(f"last against first: {ratio:.2f} (target: at most {MAX_RATIO})")
    return int(ratio > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
