"""`keep_artifacts`: what a kept attempt's eval wrote, saved in the fleet's `artifacts/<n>/`.

`artifacts/` may hold the user's own files too. Fleet deletes a folder there only if it saved it, and its checksum
is what it was then. The journal has each name and checksum before the folder exists, and the keep's commit after.
"""

import asyncio
import itertools
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fleet.base.digest import contents, digest
from fleet.base.files import make_ignored, remove
from fleet.base.layout import Layout, make_folder
from fleet.engine.scope import Scope
from fleet.engine.state import State
from fleet.tasks.history import Decided, History
from fleet.tasks.search.record import ARTIFACTS

_MEMO = "_artifacts"


class SavedFolder(NamedTuple):
    """One attempt's folder in `artifacts/`."""

    folder: Path
    checksum: str

    def is_unchanged(self) -> bool:
        return _checksum(self.folder) == self.checksum


def all_saved(layout: Layout, state: State) -> list[SavedFolder]:
    """Return the folders that the run has saved, and that are still there."""
    memos = (memo for key, memo in state.memos.items() if key.endswith(f"/{_MEMO}"))
    return [saved for memo in memos if (saved := _saved(layout, memo))]


def saved_for(layout: Layout, state: State, n: int) -> Path | None:
    """Return the folder that the run has saved for an attempt, if it is still there. Its name need not be `n`."""
    saved = _saved(layout, state.memos.get(f"attempt-{n}/{_MEMO}"))
    return saved.folder if saved else None


def what_is_lost(layout: Layout, best: Decided) -> str | None:
    """Return the sentence that says so, if the artifacts that were saved for the best are gone."""
    if ARTIFACTS not in best.entry.trailers or _saved(layout, json.loads(best.entry.trailers[ARTIFACTS])):
        return None
    return (
        f"The artifacts of attempt {best.n} are gone. To make them again, run the eval on "
        f'{best.entry.commit[:12]}. "keep_artifacts": "keeps" saves those of every keep, and "best" only the latest.'
    )


class KeptArtifacts:
    """The folders that one search has saved."""

    def __init__(self, scope: Scope, history: History, whose: str | None) -> None:
        self._run, self._layout, self._history, self._whose = scope.run, scope.run.layout, history, whose

    async def load(self) -> None:
        """Tell the journal what only the commits know, and finish what a crash or a rewind has left undone."""
        for each in self._history.decided:
            scope, memo = self._history.scope(each.n), json.loads(each.entry.trailers.get(ARTIFACTS, "null"))
            if scope.key(_MEMO) not in self._run.state.memos and _saved(self._layout, memo):
                scope.remember(_MEMO, memo)
        await self.prune(self._history.decided)
        if self._whose and (lost := what_is_lost(self._layout, self._history.kept()[-1])):
            self._run.notice(lost)

    async def save(self, n: int, source: Path) -> dict[str, str]:
        """Move a run's files into place, before its keep is committed. Return the trailers that say so."""
        layout, scope = self._layout, self._history.scope(n)
        if source.is_dir() and not source.is_symlink():  # after a crash they may be in place already
            await self._remove(n)
            source.chmod(0o755)  # the eval may have closed it
            if any(source.iterdir()):
                make_ignored(source)
                make_folder(layout.kept_artifacts)
                target = self._free_folder(n)
                scope.remember(_MEMO, [target.name, await asyncio.to_thread(_checksum, source)])
                await asyncio.to_thread(shutil.move, source, target)
        if _saved(layout, memo := scope.recall(_MEMO)):
            return {ARTIFACTS: json.dumps(memo)}
        self._run.notice("keep_artifacts is set, but a kept eval wrote nothing to $FLEET_ARTIFACTS.")
        return {}

    async def prune(self, decided: Sequence[Decided]) -> None:
        """Remove the folders of those that were not kept after all, and with `best`, of all but the best."""
        best = self._history.kept()[-1]
        for each in decided:
            if ARTIFACTS not in each.entry.trailers or (self._whose == "best" and each.n != best.n):
                await self._remove(each.n)

    async def _remove(self, n: int) -> None:
        scope = self._history.scope(n)
        if not (memo := scope.recall(_MEMO)):
            return
        if saved := _saved(self._layout, memo):
            if await asyncio.to_thread(saved.is_unchanged):
                await asyncio.to_thread(remove, saved.folder)
            else:
                self._run.notice(
                    f"{self._layout.name_of(saved.folder)} has changed since fleet saved it, so it is yours."
                )
        scope.remember(_MEMO, None)

    def _free_folder(self, n: int) -> Path:
        names = itertools.chain([str(n)], (f"{n}-{k}" for k in itertools.count(2)))
        name = next(name for name in names if not os.path.lexists(self._layout.kept_artifacts / name))
        if name != str(n):
            self._run.notice(f"artifacts/{n} was there already, so attempt {n}'s files are in artifacts/{name}.")
        return self._layout.kept_artifacts / name


def _saved(layout: Layout, memo: Sequence[str] | None) -> SavedFolder | None:
    """Return the folder that a memo or a trailer names, if it is there, and is behind no link."""
    if not memo:
        return None
    folder = layout.kept_artifacts / memo[0]
    is_there = folder.is_dir() and folder.resolve() == folder and folder.parent == layout.kept_artifacts
    return SavedFolder(folder, memo[1]) if is_there else None


def _checksum(folder: Path) -> str:
    return digest(contents(folder))
