"""What a worker's worktree costs beside plain `git worktree add`, on 20,000 files. Exits 1 above the target.

Fleet's side is all that it does to the files of one attempt: it prepares the worktree, and once ten files have been
edited it takes the snapshot, in the sandbox. The two sides take turns to go first, and each pair gives a ratio.
Git runs with its defaults, which write files on one core; fleet has it use every core unless all are busy.
TMPDIR chooses the disk.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fleet.base.layout import Layout
from fleet.repo.checkouts import Checkout, Checkouts
from fleet.repo.git import NO_USER_CONFIG
from fleet.repo.refs import Refs
from fleet.repo.repository import Repository
from fleet.sandbox import backend

FILES = 20_000
EDITS = 10
PAIRS = 6
TARGET = 1.5


def git(top: Path, *args: str) -> None:
    settings = ("-c", "user.name=fleet", "-c", "user.email=fleet@localhost", "-c", "gc.auto=0")
    subprocess.run(["git", *settings, *args], cwd=top, env=os.environ | NO_USER_CONFIG, check=True)


def name(n: int) -> str:
    return f"package{n // 1000}/module{n // 50}/file{n}.py"


def make_repository(top: Path) -> None:
    for n in range(FILES):
        (top / name(n)).parent.mkdir(parents=True, exist_ok=True)
        (top / name(n)).write_text("".join(f"value_{line} = {n * line}\n" for line in range(100)))
    git(top, "init", "--quiet")
    git(top, "add", ".")
    git(top, "commit", "--quiet", "-m", "Start")
    git(top, "repack", "-adq", "--window=0")


def plain(top: Path, path: Path) -> float:
    os.sync()  # or it would pay for writing out the other side's files
    start = time.perf_counter()
    git(top, "worktree", "add", "--quiet", "--detach", str(path))
    return time.perf_counter() - start


def with_fleet(top: Path, layout: Layout, worker: str) -> tuple[float, float]:
    """Seconds to prepare, and to take the snapshot."""
    repository = Repository(top)
    checkouts = Checkouts(repository, layout, backend("bwrap"), os.environ, None, Refs(repository, "f", layout.root))
    base = repository.resolve("HEAD")
    assert base
    checkout = Checkout(layout.worktrees / worker, layout.job(worker), base, writable=True, worktree=True)
    os.sync()
    start = time.perf_counter()
    checkouts.prepare(checkout)
    preparing = time.perf_counter() - start
    for n in range(EDITS):
        (checkout.path / name(n)).write_text(f"edited by {worker}\n")
    start = time.perf_counter()
    tree = checkouts.snapshot(checkout)
    reading = time.perf_counter() - start
    assert len(repository.changes(base, tree)) == EDITS
    return preparing, reading


def main() -> int:
    ratios = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        top, layout = folder / "repository", Layout(folder / "fleet")
        make_repository(top)
        for n in range(PAIRS):
            if n % 2:
                ours, theirs = with_fleet(top, layout, f"w{n}"), plain(top, folder / f"plain{n}")
            else:
                theirs, ours = plain(top, folder / f"plain{n}"), with_fleet(top, layout, f"w{n}")
            ratios.append(sum(ours) / theirs)
            times = f"git worktree add {theirs:.2f} s, prepare {ours[0]:.2f} s, snapshot {ours[1]:.2f} s"
            print(f"{times}, ratio {ratios[-1]:.2f}")
    ratio = statistics.median(ratios)
    print(f"Median ratio on {FILES:,} files: {ratio:.2f} (target: at most {TARGET})")
    return int(ratio > TARGET)


if __name__ == "__main__":
    sys.exit(main())
