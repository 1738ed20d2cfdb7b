"""`keep_artifacts`: what a kept attempt's eval wrote, saved in the fleet's `artifacts/<n>/`."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from fleet.base.files import remove
from fleet.base.layout import make_folder
from fleet.engine.run import Run
from fleet.tasks.history import Decided
from fleet.tasks.search.record import ARTIFACTS


def save(run: Run, n: int, source: Path) -> dict[str, str]:
    """Move a run's files into place, before its keep is committed. Return the trailers that say so.

    After a crash they may be there already. Anything else that is in the way goes to the archive.
    """
    layout, target = run.layout, run.layout.kept_artifacts / str(n)
    if source.is_dir():
        if not any(source.iterdir()):
            run.notice("keep_artifacts is set, but a kept eval wrote nothing to $FLEET_ARTIFACTS.")
            return {}
        make_folder(layout.kept_artifacts)
        if os.path.lexists(target):
            (archive := layout.new_archive("artifacts")).mkdir(parents=True, exist_ok=True)
            shutil.move(target, archive / target.name)
            run.notice(f"{layout.name_of(target)} was there already. It is now in {archive}")
        source.rename(target)
    return {ARTIFACTS: "saved"} if target.is_dir() else {}


def prune(run: Run, decided: Sequence[Decided], best: Decided) -> None:
    """Remove those that fleet saved for any attempt but the best."""
    for each in decided:
        if each.n != best.n and ARTIFACTS in each.entry.trailers:
            remove(run.layout.kept_artifacts / str(each.n))
