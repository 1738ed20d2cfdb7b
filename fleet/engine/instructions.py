"""The repository's instructions for agents, from copies that no worker can have edited."""

from pathlib import Path

from fleet.base.files import read_text, write_atomic
from fleet.base.layout import Layout
from fleet.engine.work import Work
from fleet.spec.plan import Plan, Worker

_NAMES = ("AGENTS.md", "CLAUDE.md")
_LIMIT = 200_000


class Instructions:
    """In worktrees they are the base commit's. In place they are read at each launch, but a reviewer keeps
    those of the first, since a builder may have edited them since."""

    def __init__(self, plan: Plan, work: Work | None) -> None:
        self._reviewer = plan.reviewer
        cwd = plan.problem.workdir if plan.problem else plan.workspace if plan.in_worktrees else plan.root
        paths = [folder / name for folder in dict.fromkeys((plan.workspace, cwd)) for name in _NAMES]
        found = (_read(path, work if plan.in_worktrees else None) for path in paths)
        self._latest = "\n\n".join(dict.fromkeys(filter(None, found)))
        first = Layout(plan.root).run / "instructions.md"
        if not first.exists():
            write_atomic(first, self._latest)
        self._first = first.read_text(encoding="utf-8")

    def for_worker(self, worker: Worker) -> str:
        if worker.hide_repo:
            return ""
        return self._first if worker.type == "reviewer" or worker.id == self._reviewer else self._latest


def _read(path: Path, work: Work | None) -> str | None:
    if work is None:
        return read_text(path, _LIMIT)
    content = work.repository.read(work.base, str(path.relative_to(work.repository.top)))
    return content[:_LIMIT].decode(errors="replace") if content else None
