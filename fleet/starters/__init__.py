"""`fleet init`: write a first plan that fits the project. It writes every file or none, and overwrites nothing."""

import contextlib
import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from fleet.agents import PROVIDERS, provider
from fleet.agents.provider import Request
from fleet.base.errors import FleetError
from fleet.base.files import find_repository
from fleet.base.layout import Layout
from fleet.spec import names
from fleet.spec.load import load
from fleet.starters.detect import detect
from fleet.starters.plans import STARTERS, Project

CAP = 5  # dollars


class WrittenStarter(NamedTuple):
    """What `fleet init` tells the user."""

    does: str
    files: list[str]  # relative to the fleet folder
    provider: str
    setup: str | None
    gate: str | None
    notes: tuple[str, ...]


def write_starter(type: str, root: Path, cwd: Path, agent: str | None) -> WrittenStarter:
    """Write the starter of this type into `root`, and check that it loads."""
    if type not in STARTERS:
        raise FleetError(f"There is no type of fleet {type!r}. Use one of: {', '.join(STARTERS)}.")
    repository = find_repository(root) or find_repository(cwd)
    starter = STARTERS[type](Project(root, repository, detect(repository or root)))
    config = {"provider": agent or installed_agent(), "max_budget_fleet": CAP, **starter.plan.get("config", {})}
    top = {key: starter.plan[key] for key in ("repo",) if key in starter.plan}
    plan = {"fleet_name": names.from_folder(root.name), "type": type, **top, "config": config}
    plan |= {key: value for key, value in starter.plan.items() if key not in plan}
    files = {"fleet.json": json.dumps(plan, indent=2, ensure_ascii=False) + "\n", **starter.files}

    if taken := [name for name in files if os.path.lexists(root / name)]:
        raise FleetError(f"{root} already has {', '.join(taken)}. Nothing was written; name a new folder.")
    layout = Layout(root)
    own = (layout.workers, layout.shared, layout.iterations, layout.worktrees)
    clash = [f"{folder.name}/" for folder in own if os.path.lexists(folder)]
    if root == repository and clash:
        raise FleetError(
            f"The repository has its own {', '.join(clash)}, which a fleet here would take over. "
            f"Give it a folder: fleet init {type} .fleets/{type}"
        )
    with contextlib.ExitStack() as undo:
        for name, text in files.items():
            _create(root / name, text, undo)
        load(root, cwd=cwd)
        undo.pop_all()
    return WrittenStarter(
        starter.does, list(files), config["provider"], config.get("setup"), config.get("gate"), starter.notes
    )


def installed_agent() -> str:
    """Choose a provider: the first installed agent CLI with a login, else the first installed, else claude."""
    installed = [name for name in PROVIDERS if (program := provider(name).program) and shutil.which(program)]
    for name in installed:
        with contextlib.suppress(FleetError):  # broken settings, which `run` and `doctor` explain
            if provider(name).login(Request(name), os.environ).source:
                return name
    return next(iter(installed), "claude")


def _create(path: Path, text: str, undo: contextlib.ExitStack) -> None:
    """Create a new file and its folders, and register their removal with `undo`."""
    for folder in reversed(path.parents):
        if not folder.is_dir():
            folder.mkdir()
            undo.callback(folder.rmdir)
    with path.open("x", encoding="utf-8", errors="backslashreplace") as file:
        undo.callback(path.unlink)
        file.write(text)
