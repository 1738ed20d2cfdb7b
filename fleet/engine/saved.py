"""The files that workers save: recorded, copied to the backup, and put back when git or the user removes them."""

import asyncio
import contextlib
import os
import re
import shlex
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from fleet.agents.types import TYPES
from fleet.base.digest import checksum
from fleet.base.files import read_text, remove, walk, write_atomic
from fleet.base.layout import Layout
from fleet.base.text import some
from fleet.engine import halt, ownership
from fleet.engine.backup import Backup
from fleet.engine.events import FilesSaved, UserFilesFound
from fleet.engine.journal import Journal
from fleet.engine.state import State, Step, WorkerState
from fleet.repo.copies import make_folders
from fleet.runner.job import JobFolder
from fleet.spec.plan import Worker

_LARGEST_COPY = 256 * 2**20  # bytes
_SCRATCH = re.compile(r"\..*|.*~|#.*#|~\$.*")  # the names of files that an editor makes and removes
_CHANGED = "files that workers had saved were changed during the run, as `git stash` can do"


def lost_outputs(layout: Layout, state: State, worker: str, required: Iterable[str] = ()) -> list[str]:
    """Return the files that a worker saved, or was `required` to, which are gone and of which fleet has no copy."""
    folder = layout.output(worker)
    saved, copies = state.saved.get(layout.name_of(folder), {}), Backup(layout.root).files / layout.name_of(folder)
    unrecorded = (name for name in required if not any(Path(file).is_relative_to(name) for file in saved))
    # The final message is also in the job's folder.
    gone = (name for name in {*saved, *unrecorded} - {"result.md"} if not os.path.lexists(folder / name))
    return sorted(name for name in gone if checksum(copies / name) != saved.get(name, ""))


class SavedFiles:
    """The keeper of the files in the output and round folders, during one launch."""

    def __init__(
        self, layout: Layout, workers: Mapping[str, Worker], journal: Journal, notice: Callable[[str], None]
    ) -> None:
        self._layout, self._workers, self._state = layout, workers, journal.state
        self._record, self._notice = journal.append, notice
        self._copies = Backup(layout.root).files
        self._inputs = [entry.path for entry in walk(self._layout.shared) if not _SCRATCH.fullmatch(entry.name)]
        self._restoring = asyncio.Lock()
        self._in_use: set[Path] = set()  # by jobs that are about to start
        self._began = time.time()
        self._recorded_at: dict[Path, float] = {}  # by folder, in this launch

    async def begin_launch(self) -> None:
        """Put back what is gone, back up what has no copy, and record what is the user's."""
        await asyncio.to_thread(self._back_up_all)
        await self._restore(required=False)
        for name in self._workers:
            folder, steps = self._layout.output(name), self._state.workers.get(name, WorkerState()).steps
            is_known = self._layout.name_of(folder) in self._state.saved
            if not (is_known or all(ownership.is_recorded(self._layout, step) for step in steps if step.end)):
                await self._adopt(folder, steps)
        folders = [self._layout.output(name) for name in self._workers if not self._is_running(name)]
        for folder, found in await asyncio.to_thread(lambda: [(each, self._unrecorded(each)) for each in folders]):
            self._note_users(folder, found)

    def write(self, path: Path, text: str) -> None:
        """Write a file of fleet's own, such as result.md, into an output or round folder. A user's is archived."""
        folder, old = path.parent, checksum(path)
        folder.mkdir(parents=True, exist_ok=True)
        if old and old != self._saved_in(folder).get(path.name) and read_text(path, len(text) * 4 + 1) != text:
            archive = ownership.to_archive(self._layout, folder, [path.name])
            self._notice(f"Fleet wrote {self._layout.name_of(path)} again. What was there is in {archive}")
        if path.is_dir():
            remove(path)
        write_atomic(path, text)
        changes = {path.name: checksum(path)}
        self._back_up(folder, changes)
        self._journal(folder, changes)

    async def hand_on(self, winner: str, worker: str) -> None:
        """Make a worker's output folder hold the files that its winning candidate saved, and no earlier ones."""
        source, folder = self._layout.output(winner), self._layout.output(worker)
        old, new = self._saved_in(folder), self._saved_in(source)

        def copy() -> ownership.Changes:
            users = [
                name for name in {*old, *new} if checksum(folder / name) not in (None, old.get(name), new.get(name))
            ]
            ownership.to_archive(self._layout, folder, users)
            for name in old:
                remove(folder / name)
            ownership.remove_empty_folders(folder)
            folder.mkdir(parents=True, exist_ok=True)
            copied = (name for name in new if os.path.lexists(source / name) and _copy(source, folder, name))
            changes = {**dict.fromkeys(old), **{name: checksum(folder / name) for name in copied}}
            self._back_up(folder, changes)
            return changes

        with self.in_use([folder]):
            self._journal(folder, await asyncio.to_thread(copy))

    @contextlib.contextmanager
    def in_use(self, folders: Iterable[Path]) -> Iterator[None]:
        """Hold off restoring files into these folders while a job's start sets their files aside."""
        self._in_use |= (folders := set(folders))
        try:
            yield
        finally:
            self._in_use -= folders

    def note_start(self, job: JobFolder) -> None:
        """Record what a job's start has set aside, and which of the files that remain are the user's."""
        for name, found in ownership.listed_before(job).items():
            folder = self._layout.root / name
            changes = ownership.changes_at_start(self._saved_in(folder), found)
            self._back_up(folder, changes)
            self._journal(folder, changes)
            saved = self._saved_in(folder)
            self._note_users(folder, {file: found[file] for file in found if found[file] != saved.get(file)})

    async def note_end(self, step: Step, job: JobFolder) -> None:
        """Record and copy what an attempt saved."""
        if not (worker := self._workers.get(step.worker or "")):
            return
        output, listing = self._layout.output(worker.id), ownership.listed_before(job)
        if not listing:
            await self._adopt(output, [step])
        for name, before in listing.items():
            folder = self._layout.root / name
            if folder == output and not TYPES[worker.type].writes_output:
                continue
            if not folder.is_dir():
                self._notice(f"{name} was removed while {worker.id} ran, so it could save nothing there after that.")
            elif changes := await asyncio.to_thread(ownership.changes_at_end, self._state, name, before, folder, job):
                await asyncio.to_thread(self._back_up, folder, changes)
                self._journal(folder, changes)
        if self._any_gone(worker.reads_from):
            again = shlex.join(["fleet", "relaunch-worker", str(self._layout.root), worker.id])
            self._notice(f"Its dependencies' files were removed while {worker.id} ran. If it needed them: {again}")

    async def require(self, worker: Worker) -> None:
        """Restore any missing file that this worker's job will read. Raises Halt if one is lost or has changed."""
        if self._inputs and (gone := await asyncio.to_thread(self._removed_inputs)):
            raise halt.fault(f"inputs were removed during the run: {some(gone)}. Put them back, or go on without them")
        read = worker.depends_on if worker.listing else worker.reads_from
        if self._any_gone([worker.id, *read]):
            await self._restore(required=True)
        if changed := self._changed(read):
            raise halt.fault(f"{_CHANGED}: {some(changed)}. Undo that, or go on with them as they are")

    async def end_launch(self, *, completed: bool) -> None:
        """Put back what is gone, and name what has changed. Raises Halt if a result is lost."""
        await self._restore(required=completed)
        if changed := self._changed(self._workers):
            self._notice(f"Some {_CHANGED}: {some(changed)}")

    async def _restore(self, *, required: bool) -> None:
        """Put back each recorded file that is gone. If `required`, raises Halt when a finished worker's cannot be."""
        async with self._restoring:
            idle = {self._layout.output(id): worker for id, worker in self._workers.items() if not self._is_running(id)}
            recorded = (self._layout.root / name for name in self._state.saved)
            rounds = (folder for folder in recorded if folder.is_relative_to(self._layout.iterations))
            restored, lost = await asyncio.to_thread(self._put_back, sorted({*idle, *rounds} - self._in_use))
        if restored:
            self._notice(f"Fleet put back, from its own copies, files that had been removed: {some(restored)}")
        # A loop never goes back, so it goes on without them.
        if of_loops := [path for folder in lost if folder not in idle or idle[folder].repeats for path in lost[folder]]:
            self._notice(f"These files were removed, and fleet has no copy: {some(of_loops)}")
        for name, worker in self._workers.items() if lost and required else ():
            runs_once = worker.is_node and not (worker.repeats or name in self._state.declared)
            would_rerun = runs_once and self._state.worker(name).status == "DONE"
            if would_rerun and (gone := lost_outputs(self._layout, self._state, name)):
                what = f"{some(gone)}, which {name} saved, was removed, and fleet has no copy"
                raise halt.fault(f"{what}. Put it back, or go on, which runs {name} again")

    async def _adopt(self, folder: Path, writers: list[Step]) -> None:
        """Record the files of attempts that format 1 began. They may be the user's, so they are recorded as both."""
        names = (await asyncio.to_thread(ownership.files_in, self._layout, self._state, folder, writers)).mixed
        found = await asyncio.to_thread(lambda: {name: checksum(folder / name) or "" for name in names})
        await asyncio.to_thread(self._back_up, folder, found)
        self._note_users(folder, found)
        self._journal(folder, found)

    def _saved_in(self, folder: Path) -> dict[str, str]:
        return self._state.saved.get(self._layout.name_of(folder), {})

    def _is_running(self, worker: str) -> bool:
        return any(step.worker == worker for step in self._state.open.values())

    def _unrecorded(self, folder: Path) -> dict[str, str]:
        saved, paths = self._saved_in(folder), (entry.path for entry in walk(folder))
        names = (name for path in paths if (name := path.removeprefix(f"{folder}/")) not in saved)
        return {name: found for name in names if (found := checksum(folder / name))}

    def _any_gone(self, workers: Iterable[str]) -> bool:
        return any(self._gone_from(self._layout.output(name)) for name in workers)

    def _gone_from(self, folder: Path) -> dict[str, str]:
        saved = self._saved_in(folder)
        return {name: saved[name] for name in saved if not os.path.lexists(f"{folder}/{name}")}

    def _changed(self, workers: Iterable[str]) -> list[str]:
        """Return these workers' files that someone has written to during this launch, since they were recorded."""
        folders = (
            self._layout.output(name) for name in workers if not (self._workers[name].repeats or self._is_running(name))
        )
        return [
            self._layout.name_of(folder / name)
            for folder in folders
            for name, recorded in self._saved_in(folder).items()
            if ownership.changed_at(folder / name) > self._recorded_at.get(folder, self._began)
            and checksum(folder / name) != recorded
        ]

    def _removed_inputs(self) -> list[str]:
        return [self._layout.name_of(Path(path)) for path in self._inputs if not os.path.lexists(path)]

    def _put_back(self, folders: list[Path]) -> tuple[list[str], dict[Path, list[str]]]:
        """Restore these folders' missing files. Returns those restored, and by folder those that are lost."""
        restored: list[str] = []
        lost: dict[Path, list[str]] = {}
        for folder in folders:
            for name, recorded in self._gone_from(folder).items():
                path = self._layout.name_of(folder / name)
                is_back = checksum(self._copies / path) == recorded and _copy(self._copies, self._layout.root, path)
                (restored if is_back else lost.setdefault(folder, [])).append(path)
        return restored, lost

    def _back_up_all(self) -> None:
        """Copy the files that the backup lacks, as it does after the fleet's folder has moved."""
        for name, files in list(self._state.saved.items()):
            lacking = (file for file in files if not os.path.lexists(f"{self._copies}/{name}/{file}"))
            self._back_up(self._layout.root / name, {file: files[file] for file in lacking})

    def _back_up(self, folder: Path, changes: Mapping[str, str | None]) -> None:
        """Bring the copies of these files up to date. One that cannot be copied is reported only once it is lost."""
        for name, recorded in changes.items():
            path = self._layout.name_of(folder / name)
            with contextlib.suppress(OSError):
                remove(self._copies / path)
                if recorded and (folder / name).lstat().st_size <= _LARGEST_COPY:
                    self._copies.mkdir(exist_ok=True)
                    _copy(self._layout.root, self._copies, path)

    def _journal(self, folder: Path, changes: Mapping[str, str | None]) -> None:
        saved, self._recorded_at[folder] = self._saved_in(folder), time.time()
        if news := {file: recorded for file, recorded in changes.items() if recorded != saved.get(file)}:
            self._record(FilesSaved(self._layout.name_of(folder), news))

    def _note_users(self, folder: Path, files: Mapping[str, str]) -> None:
        name = self._layout.name_of(folder)
        known = self._state.users_files.get(name, {})
        if news := {file: found for file, found in files.items() if found != known.get(file)}:
            self._record(UserFilesFound(name, news))


def _copy(source: Path, target: Path, path: str) -> bool:
    """Copy one file from a tree to another, whole or not at all. False if a file or a link stands in its way."""
    if not make_folders(target, Path(path).parent):
        return False
    partial = (target / path).with_name(f".copy-{os.urandom(6).hex()}")
    try:
        shutil.copy(source / path, partial, follow_symlinks=False)
        partial.replace(target / path)
    finally:
        partial.unlink(missing_ok=True)
    return True
