"""The files that workers save: recorded, copied to the backup, and put back when git or the user removes them."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from fleet.base.digest import checksum
from fleet.base.files import remove, walk, write_atomic
from fleet.base.layout import Layout
from fleet.base.text import some
from fleet.engine import halt, ownership
from fleet.engine.backup import Backup
from fleet.engine.ownership import Changes
from fleet.engine.state import State, Step
from fleet.runner.job import JobFolder
from fleet.spec.plan import Plan
from fleet.workspace.copies import make_folders

_LARGEST_COPY = 256 * 2**20  # bytes


def lost_outputs(layout: Layout, state: State, worker: str, required: Iterable[str] = ()) -> list[str]:
    """The files that a worker saved, or was `required` to, which are gone and of which fleet has no copy."""
    folder = layout.output(worker)
    saved, copies = state.saved.get(layout.name_of(folder), {}), Backup(layout.root).files / layout.name_of(folder)
    unrecorded = (name for name in required if not any(Path(file).is_relative_to(name) for file in saved))
    # The final message is also in the job's folder.
    gone = (name for name in {*saved, *unrecorded} - {"result.md"} if not os.path.lexists(folder / name))
    return sorted(name for name in gone if checksum(copies / name) != saved.get(name, ""))


class SavedFiles:
    def __init__(self, plan: Plan, state: State, record: Callable[..., None], notice: Callable[[str], None]) -> None:
        self._plan, self._layout, self._state = plan, Layout(plan.root), state
        self._record, self._notice = record, notice
        self._copies = Backup(plan.root).files
        self._inputs = [entry.path for entry in walk(self._layout.shared)]
        self._restoring = asyncio.Lock()
        self._in_use: set[Path] = set()  # by jobs that are about to start

    def write(self, path: Path, text: str) -> None:
        """Write a file of fleet's own, such as result.md, into an output or round folder."""
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            remove(path)
        write_atomic(path, text)
        changes = {path.name: checksum(path)}
        self._back_up(path.parent, changes)
        self._journal(path.parent, changes)

    @contextlib.contextmanager
    def in_use(self, folders: Iterable[Path]) -> Iterator[None]:
        """Restore nothing into these folders while a job's start sets their files aside."""
        self._in_use |= (folders := set(folders))
        try:
            yield
        finally:
            self._in_use -= folders

    def note_start(self, job: JobFolder) -> None:
        """Record what a job's start has set aside."""
        for name, found in ownership.listed_before(job).items():
            changes = ownership.changes_at_start(self._state.saved.get(name, {}), found)
            self._back_up(self._layout.root / name, changes)
            self._journal(self._layout.root / name, changes)

    async def note_end(self, step: Step, job: JobFolder) -> None:
        """Record and copy what a job saved."""
        for name, before in ownership.listed_before(job).items():
            folder = self._layout.root / name
            if not folder.is_dir():
                self._notice(f"{name} was removed while {step.title} ran, so what it saved there may be missing.")
                continue
            saved = self._state.saved.get(name, {})
            if changes := await asyncio.to_thread(ownership.changes_at_end, saved, before, folder, job):
                await asyncio.to_thread(self._back_up, folder, changes)
                self._journal(folder, changes)
        if step.worker and (worker := self._plan.workers.get(step.worker)) and self._any_gone(worker.depends_on):
            self._notice(
                f"Files of its dependencies were removed while {worker.id} ran, so it may have missed them. "
                f"To run it again: fleet relaunch-worker ROOT {worker.id}"
            )

    async def require(self, workers: Iterable[str]) -> None:
        """See that these workers' files are there, and those of shared/. Raises Halt if some are lost."""
        if self._inputs and (gone := await asyncio.to_thread(self._removed_inputs)):
            raise halt.fault(f"inputs were removed during the run: {some(gone)}. Put them back, or go on without them")
        if self._any_gone(workers):
            await self.restore()

    async def restore(self, *, required: bool = True) -> None:
        """Put back each recorded file that is gone. If `required`, raises Halt when a finished worker's cannot be."""
        async with self._restoring:
            busy = {self._layout.output(step.worker) for step in self._state.open.values() if step.worker}
            folders = sorted({self._layout.root / name for name in self._state.saved} - busy - self._in_use)
            restored, lost = await asyncio.to_thread(self._put_back, folders)
        if restored:
            self._notice(f"Fleet put back, from its own copies, files that had been removed: {some(restored)}")
        if lost and self._plan.stop_when:  # a loop never goes back, so it goes on without them
            self._notice(f"These files were removed, and fleet has no copy: {some(lost)}")
        elif lost and required:
            done = (worker for worker in self._plan.workers.values() if self._state.worker(worker.id).status == "DONE")
            for worker in done:
                if gone := lost_outputs(self._layout, self._state, worker.id):
                    what = f"{some(gone)}, which {worker.id} saved, was removed, and fleet has no copy"
                    raise halt.fault(f"{what}. Put it back, or go on, which runs {worker.id} again")

    def back_up_all(self) -> None:
        """Copy the files that the backup lacks, as it does after the fleet's folder has moved."""
        for name, files in list(self._state.saved.items()):
            lacking = (file for file in files if not os.path.lexists(self._copies / name / file))
            self._back_up(self._layout.root / name, {file: files[file] for file in lacking})

    def _any_gone(self, workers: Iterable[str]) -> bool:
        folders = map(self._layout.output, workers)
        return any(self._gone_from(folder) for folder in folders)

    def _gone_from(self, folder: Path) -> dict[str, str]:
        saved = self._state.saved.get(self._layout.name_of(folder), {})
        return {name: saved[name] for name in saved if not os.path.lexists(f"{folder}/{name}")}

    def _removed_inputs(self) -> list[str]:
        return [self._layout.name_of(Path(path)) for path in self._inputs if not os.path.lexists(path)]

    def _put_back(self, folders: list[Path]) -> tuple[list[str], list[str]]:
        """Returns the files that it restored, and those that it could not."""
        restored: list[str] = []
        lost: list[str] = []
        for folder in folders:
            for name, recorded in self._gone_from(folder).items():
                path = self._layout.name_of(folder / name)
                is_back = checksum(self._copies / path) == recorded and _copy(self._copies, self._layout.root, path)
                (restored if is_back else lost).append(path)
        return restored, lost

    def _back_up(self, folder: Path, changes: Changes) -> None:
        """A file that cannot be copied costs nothing until it is lost, and is reported then."""
        for name, recorded in changes.items():
            path = self._layout.name_of(folder / name)
            with contextlib.suppress(OSError):
                remove(self._copies / path)
                if recorded and (folder / name).lstat().st_size <= _LARGEST_COPY:
                    self._copies.mkdir(exist_ok=True)
                    _copy(self._layout.root, self._copies, path)

    def _journal(self, folder: Path, changes: Changes) -> None:
        name = self._layout.name_of(folder)
        saved = self._state.saved.get(name, {})
        if news := {file: recorded for file, recorded in changes.items() if recorded != saved.get(file)}:
            self._record("saved", folder=name, files=news)


def _copy(source: Path, target: Path, path: str) -> bool:
    """Copy one file from a tree to another, whole or not at all. False if a file or a link stands in its way."""
    if not make_folders(target, Path(path).parent):
        return False
    partial = (target / path).with_name(".fleet-copy")
    try:
        partial.unlink(missing_ok=True)
        shutil.copy(source / path, partial, follow_symlinks=False)
        partial.replace(target / path)
    finally:
        partial.unlink(missing_ok=True)
    return True
