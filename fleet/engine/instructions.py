"""The repository's instructions for agents, from copies that no worker can have edited."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from fleet.base.files import read_text, write_atomic
from fleet.base.layout import Layout
from fleet.engine.work import Work
from fleet.spec.plan import Plan, Worker

_NAMES = ("AGENTS.md", "CLAUDE.md", "GEMINI.md")
_LIMIT = 200_000


class Instructions:
    """In worktrees they are the base commit's. In place they are read at each launch, but a builder may have edited
    them, so a reviewer keeps the base commit's, or in a fleet that makes no commits, those of the first launch."""

    def __init__(self, plan: Plan, work: Work | None) -> None:
        self._reviewer = plan.reviewer
        if work and plan.in_worktrees:
            self._latest = self._first = _gather(plan, partial(_committed, work))
        else:
            self._latest = _gather(plan, lambda path: read_text(path, _LIMIT))
            self._first = _gather(plan, partial(_committed, work)) if work else _keep_first(plan, self._latest)

    def for_worker(self, worker: Worker) -> str:
        if worker.hide_repo:
            return ""
        return self._first if worker.type == "reviewer" or worker.id == self._reviewer else self._latest


def _gather(plan: Plan, read: Callable[[Path], str | None]) -> str:
    cwd = plan.problem.workdir if plan.problem else plan.workspace if plan.in_worktrees else plan.root
    found = (read(folder / name) for folder in dict.fromkeys((plan.workspace, cwd)) for name in _NAMES)
    return "\n\n".join(dict.fromkeys(filter(None, found)))


def _committed(work: Work, path: Path) -> str | None:
    content = work.repository.read(work.base, str(path.relative_to(work.repository.top)))
    return content[:_LIMIT].decode(errors="replace") if content else None


def _keep_first(plan: Plan, text: str) -> str:
    first = Layout(plan.root).run / "instructions.md"
    if not first.exists():
        write_atomic(first, text)
    return first.read_text(encoding="utf-8")
