"""What the number of set-up's files adds to the cost of a job, in CPU time. `scripts/bench` runs this."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.growth import cpu_of
from benchmarks.speed import Figure, new_fleet, ratio
from tests.support.fleets import scripted
from tests.support.git import make_repository

_WORKERS, _PACKAGES = 20, 300
_FEW, _MANY = 100, 30_000
_MOST = 1.5
_MAKE = """import os, sys
count, *folders = sys.argv[1:]
for n in range(int(count)):
    os.makedirs(folder := f"{folders[n // 100 % len(folders)]}/package{n // 10}", exist_ok=True)
    with open(f"{folder}/{n}.js", "w") as file:
        file.write("x" * 2000)
"""


def cpu_of_a_job(folder: Path, files: int, places: list[str], tracked: dict[str, str]) -> float:
    """Set-up leaves `files` in `places`. A first run pays for that, and a second, of editing workers, is measured."""
    top = make_repository(folder / "repository", {"make.py": _MAKE, **tracked})
    script = f'test -s {places[0]}/package0/0.js && touch "$WORKER_ID"'
    workers = [scripted(f"w{n}", script, target_files=[f"w{n}"]) for n in range(1 + _WORKERS)]
    keys = {"repo": str(top), "type": "worktree", "config": {"setup": f"python3 make.py {files} {' '.join(places)}"}}
    with new_fleet(folder, workers[0], **keys) as fleet:
        cpu_of(fleet)
        return cpu_of(fleet.plan(*workers, **keys)).everything / _WORKERS


def setup(folder: Path) -> Iterator[Figure]:
    packages = [f"packages/p{n}" for n in range(_PACKAGES)]
    shapes = {
        "in node_modules and the home": (["node_modules", "~/.cache"], {}),
        "in 300 node_modules folders": (
            [f"{package}/node_modules" for package in packages],
            {f"{package}/package.json": "{}" for package in packages},
        ),
    }
    for n, (where, shape) in enumerate(shapes.items()):
        few, many = (cpu_of_a_job(folder / f"{n}-{files}", files, *shape) for files in (_FEW, _MANY))
        yield ratio(f"CPU time of a job when set-up left 30,000 files {where}, against 100", many, few, _MOST)


BENCHMARKS = {"setup": setup}
