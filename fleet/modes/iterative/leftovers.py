"""Rounds that another run left in `iterations/`, such as the predecessor's.

Prompts find the current round by listing that folder, and this loop's logs would overwrite the old ones.
"""

import time
from pathlib import Path

from fleet.base.layout import Layout
from fleet.engine.run import Run
from fleet.modes.history import History


async def archive_old_rounds(run: Run, history: History) -> None:
    """Once, before the first round."""
    if not history.decided:
        run.notice(await run.once("old-rounds", lambda: _archive(run.layout)))


def _archive(layout: Layout) -> str | None:
    archive = layout.archive / f"{time.strftime('%Y%m%d-%H%M%S')}-earlier" / layout.iterations.name
    rounds = [folder for folder in layout.iterations.glob("*") if _is_old_round(folder)]
    for folder in rounds:
        archive.mkdir(parents=True, exist_ok=True)
        folder.rename(archive / folder.name)
    return f"The rounds of an earlier run were moved to {archive}" if rounds else None


def _is_old_round(folder: Path) -> bool:
    """A folder with any other file may be the user's own. A review alone is set aside when its round comes."""
    if not (folder.name.isdigit() and folder.is_dir() and folder.resolve() == folder):
        return False
    names = [path.name for path in folder.iterdir()]
    return names != ["review.md"] and all(name == "review.md" or name.endswith(".log") for name in names)
