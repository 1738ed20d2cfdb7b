"""The change that a reviewer is shown: a list of its files and a diff in the prompt, and all of it in `$FLEET_DIFF`."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fleet.base.digest import digest
from fleet.base.text import flat
from fleet.engine.request import JobRequest
from fleet.engine.run import Run
from fleet.tasks import prompt
from fleet.tasks.prompt import Handoff


class Changes(NamedTuple):
    """The change from one commit or tree to another. Without them there is none to show, and the file is empty."""

    run: Run
    before: str | None = None
    after: str | None = None

    @property
    def file(self) -> Path:
        return self.run.layout.attached / digest(self.before, self.after) / "changes.diff"

    def attached_to(self, request: JobRequest) -> JobRequest:
        return replace(request, read=(*request.read, self.file.parent), default_env={"FLEET_DIFF": str(self.file)})

    def handoffs(self, title: str) -> Iterator[Handoff]:
        """Write the file, and yield the change for a prompt."""
        self.write(self.file)
        if not (self.before and self.after):
            return
        repository = self.run.git.repository
        diff = repository.diff(self.before, self.after, prompt.DIFF_LIMIT)
        if diff.startswith("diff "):  # one that is cut begins with its own list
            changes = repository.changes(self.before, self.after)
            rows = (f"{each.status} {flat(each.path)} (+{each.added} -{each.deleted})" for each in changes)
            yield Handoff("The changed files", "\n".join(rows))
        yield Handoff(f"{title}. The whole diff is in {self.file}" if diff else title, diff or "(none)", "diff")

    def write(self, path: Path) -> None:
        """Write the whole diff. A file that is there stays, since another reviewer may be reading it."""
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.run.layout.attached, delete=False) as file:
                if self.before and self.after:
                    self.run.git.repository.write_diff(self.before, self.after, file.file)
            os.replace(file.name, path)
