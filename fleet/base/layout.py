"""Where everything lives in a fleet's folder."""

import time
from pathlib import Path

from fleet.base.errors import FleetError


class Layout:
    """The paths of one fleet's files. Making one touches nothing on disk."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.plan = root / "fleet.json"
        self.workers = root / "workers"
        self.shared = root / "shared"
        self.iterations = root / "iterations"
        self.worktrees = root / "worktrees"
        self.kept_artifacts = root / "artifacts"  # fleet's only with keep_artifacts
        self.paused = root / ".paused"
        self.private = root / ".fleet"
        self.archive = self.private / "archive"
        self.kept_repository = self.private / "repository"
        self.launch_lock = self.private / "launch.lock"
        self.supervisor_lock = self.private / "supervisor.lock"
        self.supervisor_log = self.private / "supervisor.log"
        self.run = self.private / "run"  # all that `reset` takes away
        self.journal = self.run / "journal.jsonl"
        self.reserve = self.run / "reserve"  # room for the journal's last events on a full disk
        self.kills = self.run / "kills"
        self.artifacts = self.run / "artifacts"
        self.notes = self.run / "notes"  # each running attempt's copy of an autoresearch loop's notes
        self.notes_file = self.run / "notes.md"  # those notes as they stand, for the user
        self.attached = self.run / "attached"  # files for reviewers and judges
        self.seeds = self.run / "seeds"
        self.jobs = self.run / "jobs"
        self.git_dir = self.run / "git"  # of a loop in a folder that is no repository

    @property
    def entries(self) -> tuple[Path, ...]:
        """Fleet's own names in the folder: never part of a workspace or of a commit."""
        return (
            self.plan,
            self.workers,
            self.shared,
            self.iterations,
            self.worktrees,
            self.paused,
            self.private,
        )

    def name_of(self, path: Path) -> str:
        """Return a path relative to the fleet's folder, as the journal stores it, so that the folder can move."""
        return str(path.relative_to(self.root))

    def new_archive(self, label: str) -> Path:
        """Return the path of a folder in the archive, named for this moment."""
        return self.archive / f"{time.strftime('%Y%m%d-%H%M%S')}-{label}"

    def prompt(self, worker: str) -> Path:
        return self.workers / worker / "prompt.md"

    def output(self, worker: str) -> Path:
        return self.workers / worker / "output"

    def result(self, worker: str) -> Path:
        return self.output(worker) / "result.md"

    def session(self, worker: str) -> Path:
        return self.workers / worker / "session.jsonl"

    def round(self, n: int) -> Path:
        return self.iterations / str(n)

    def job(self, key: str) -> Path:
        return self.jobs / key.replace("/", "+")


def make_folder(folder: Path) -> None:
    """Make one of fleet's own folders. Raises FleetError if a link, which a worker may have left, leads elsewhere."""
    if folder.resolve() != folder:
        raise FleetError(f"{folder} is, or lies behind, a symbolic link. Make it a real folder.")
    folder.mkdir(parents=True, exist_ok=True)
