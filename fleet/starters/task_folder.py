"""The folder of a `fleet do`: whose it is, and writing its plan in a way that can be undone."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fleet.base.digest import digest
from fleet.base.errors import FleetError
from fleet.base.files import make_ignored, read_text, remove, write_atomic
from fleet.base.layout import Layout
from fleet.engine import control, registry
from fleet.engine.journal import Journal, refuse_newer
from fleet.repo.refs import Refs
from fleet.repo.repository import Repository
from fleet.spec import names
from fleet.spec.reader import MAX_FILE
from fleet.starters.one_task import WORKER, OneTask, plan_for
from fleet.views.places import place

_STAMP = "_do"  # in the plan: digests of the task, of the options, and of the rest of the plan as it was written


class TaskFolder:
    """`.fleets/NAME`, and the plan that it should hold. Making one writes nothing, and refuses another's folder."""

    def __init__(self, task: OneTask, name: str | None, repository: Repository) -> None:
        name = task.default_name if name is None else name
        if not names.is_name(name):
            raise FleetError(f"--name {name!r} is not a usable name: {names.NAME_RULE}.")
        self.layout = layout = Layout((repository.top / ".fleets" / name).resolve())
        self._top = repository.top
        refuse_newer(layout.journal)
        what = digest(task.text, task.issue) if task.issue else digest(task.text)
        options = digest(task.agents, task.check, task.review, task.budget)
        stamp = {"task": what, "options": options, **({"issue": task.issue} if task.issue else {})}
        self.earlier = self._earlier_plan(what)
        if not self.earlier and name != task.default_name:  # under that name, what is left is of this very task
            self._require_unused(name, repository)

        if self.earlier and self.earlier[_STAMP]["options"] == options and registry.is_known(layout.root):
            self.plan = self.earlier  # the tests or the login that would be found now may be others
        else:
            plan = plan_for(task, name, layout.root, repository.top)
            self.plan = {**plan, _STAMP: {**stamp, "plan": digest(plan)}}
        if self.earlier and self.plan != self.earlier and control.supervisor_pid(layout) is not None:
            raise FleetError(
                f"This task is running with other options. Follow it with `fleet wait {place(layout.root)}`, "
                "stop it with `fleet kill`, or give another --name."
            )

    @property
    def text(self) -> str:
        return json.dumps(self.plan, indent=2, ensure_ascii=False) + "\n"

    @contextlib.contextmanager
    def written(self) -> Iterator[None]:
        """Write the plan for a launch. If that launch raises, put everything back as it was."""
        layout = self.layout
        with contextlib.ExitStack() as undo:
            if not layout.root.parent.exists():
                layout.root.parent.mkdir(exist_ok=True)
                undo.callback(_remove_if_empty, layout.root.parent)
            if not layout.root.exists():
                layout.root.mkdir()
                undo.callback(self._remove_unless_launched)
            elif not self.earlier:
                undo.callback(remove, layout.plan)
            elif self.plan != self.earlier:
                undo.callback(write_atomic, layout.plan, layout.plan.read_text(encoding="utf-8"))
            make_ignored(layout.root)
            if self.plan != self.earlier:
                write_atomic(layout.plan, self.text)
            yield
            undo.pop_all()

    @contextlib.contextmanager
    def preview(self) -> Iterator[Layout]:
        """Yield a fleet with this plan: the real one if it has it already, and otherwise a temporary one."""
        if self.plan == self.earlier:
            yield self.layout
            return
        with tempfile.TemporaryDirectory(prefix="fleet-do-") as folder:
            layout = Layout(Path(folder).resolve())
            write_atomic(layout.plan, json.dumps({**self.plan, "repo": str(self._top)}))
            yield layout

    def _earlier_plan(self, task_digest: str) -> dict[str, Any] | None:
        """Return the plan that an earlier `fleet do` wrote here for this task. Refuses any other plan."""
        layout = self.layout
        if not os.path.lexists(layout.plan):
            return None
        root = place(layout.root)
        fix = f"Go on with it: `fleet run {root}`. Or give this task another --name."
        if not (plan := _unedited(layout.plan)) or os.path.lexists(layout.prompt(WORKER)):
            raise FleetError(f"{root} holds a plan that was written or edited by hand, so it stays as it is. {fix}")
        if plan[_STAMP]["task"] != task_digest:
            raise FleetError(f"{root} holds another task. {fix}")
        return plan

    def _require_unused(self, name: str, repository: Repository) -> None:
        root = self.layout.root
        if Refs(repository, name, root).base():
            raise FleetError(f"This repository has the branches of an earlier fleet named {name}. Give another --name.")
        if root.exists() and os.listdir(root):
            raise FleetError(f"{place(root)} is in use. Give another --name.")

    def _remove_unless_launched(self) -> None:
        """Remove the folder, unless the same command in another terminal has launched it meanwhile."""
        if not Journal(self.layout.journal).state.is_launched:
            remove(self.layout.root)


def issue_of(layout: Layout) -> int | None:
    """Return the number of the issue that this fleet resolves, if `fleet do --issue` wrote its plan."""
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(read_text(layout.plan, MAX_FILE) or ""):
            case {"_do": {"issue": int(number)}}:
                return number
    return None


def _unedited(path: Path) -> dict[str, Any] | None:
    """Return the plan in this file, if `fleet do` wrote it and nobody has changed it."""
    with contextlib.suppress(ValueError, RecursionError):
        match plan := json.loads(read_text(path, MAX_FILE) or ""):
            case {"_do": {"task": _, "options": _, "plan": written}, **rest} if digest(rest) == written:
                return dict(plan)
    return None


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
