"""What a worker's worktree costs beside plain `git worktree add`, on 20,000 files. Exits 1 above the target.

Fleet's side is all that it does to the files of one attempt: it prepares the worktree, and once ten files have been
edited it takes the snapshot, in the sandbox. The two sides take turns, and each pair gives a ratio.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fleet.base.layout import Layout
from fleet.sandbox import backend
from fleet.workspace.checkouts import Checkout, Checkouts
from fleet.workspace.git import NO_USER_CONFIG
from fleet.workspace.refs import Refs
from fleet.workspace.repository import Repository

FILES = 20_000
EDITS = 10
PAIRS = 5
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
    start = time.perf_counter()
    git(top, "worktree", "add", "--quiet", "--detach", str(path))
    return time.perf_counter() - start


def with_fleet(top: Path, layout: Layout, worker: str) -> float:
    repository = Repository(top)
    checkouts = Checkouts(repository, layout, backend("bwrap"), os.environ, None, Refs(repository, "f", layout.root))
    base = repository.resolve("HEAD")
    assert base
    checkout = Checkout(layout.worktrees / worker, layout.job(worker), base, writable=True, worktree=True)
    start = time.perf_counter()
    checkouts.prepare(checkout)
    for n in range(EDITS):
        (checkout.path / name(n)).write_text(f"edited by {worker}\n")
    tree = checkouts.snapshot(checkout)
    seconds = time.perf_counter() - start
    assert len(repository.changes(base, tree)) == EDITS
    return seconds


def main() -> int:
    ratios = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        top, layout = folder / "repository", Layout(folder / "fleet")
        make_repository(top)
        for n in range(PAIRS):
            theirs, ours = plain(top, folder / f"plain{n}"), with_fleet(top, layout, f"w{n}")
            ratios.append(ours / theirs)
            print(f"git worktree add {theirs:.2f} s, prepare + snapshot {ours:.2f} s, ratio {ratios[-1]:.2f}")
    ratio = statistics.median(ratios)
    print(f"Median ratio on {FILES:,} files: {ratio:.2f} (target: at most {TARGET})")
    return int(ratio > TARGET)


if __name__ == "__main__":
    sys.exit(main())
