"""Rebases and bisections in progress. They detach HEAD, so `git worktree list` does not show their branches."""

from pathlib import Path

from fleet.base.files import read_text

_LIMIT = 1 << 20  # bytes
# The files in which git names the branches that an operation will move, or return to, when it ends.
_MARKERS = {
    "rebase-merge/head-name": "rebased",
    "rebase-merge/update-refs": "rebased",
    "rebase-apply/head-name": "rebased",
    "BISECT_START": "bisected",
}


def in_progress(git_dir: Path) -> dict[str, str]:
    """What is being done to each branch, in the worktree to which this git folder belongs."""
    return {
        line.removeprefix("refs/heads/"): verb
        for name, verb in _MARKERS.items()
        for line in (read_text(git_dir / name, _LIMIT) or "").splitlines()
    }
