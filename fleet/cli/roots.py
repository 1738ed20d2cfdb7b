"""From the command line's ROOT and ID to a fleet and a worker."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.engine.journal import Journal, refuse_newer
from fleet.engine.state import State

Root = Annotated[str, typer.Argument(metavar="ROOT", help="A fleet's folder, its fleet.json, or its name.")]


def find(root: str) -> Layout:
    """Every command comes through here, so none touches the state of a newer fleet."""
    layout = _locate(root)
    refuse_newer(layout.journal)
    return layout


def _locate(root: str) -> Layout:
    path = Path(os.path.expanduser(root))
    if path.name == "fleet.json" and os.path.lexists(path):
        path = path.parent
    layout = Layout(path.resolve())
    if os.path.lexists(layout.plan) or layout.journal.exists():
        return layout

    from fleet.engine import registry

    named = [entry.root for entry in registry.entries() if entry.name == root]
    if len(named) == 1:
        return Layout(named[0])
    if named:
        raise FleetError("\n  ".join([f"Several fleets are named {root}. Give the folder:", *map(str, named)]))
    if path.is_file():
        raise FleetError(f"{path} is not named fleet.json. Rename it, or give the folder that holds a fleet.json.")
    if path.is_dir():
        raise FleetError(f"There is no fleet.json in {layout.root}. Write one, or give a fleet's folder or name.")
    raise FleetError(f"{root} is neither a folder nor the name of a launched fleet. `fleet list` shows those.")


def find_with_id(root: str, id: str | None) -> tuple[Layout, str | None]:
    """For `[ROOT] [ID]`: a lone word is an ID if the fleet in this folder has such a worker."""
    here = Layout(Path.cwd())
    if id is None and here.journal.exists() and root in ("all", *worker_ids(Journal(here.journal).state)):
        return here, root
    return find(root), id


def launched(layout: Layout) -> State:
    state = Journal(layout.journal).state
    if not state.launch:
        from fleet.engine.backup import lost_run
        from fleet.views.unlaunched import lost_run_notice

        lost = lost_run(layout, state)
        why = lost_run_notice(layout, lost) if lost else f"The fleet in {layout.root} has not been launched."
        raise FleetError(f"{why} Start it with `fleet run`.")
    return state


def worker_ids(state: State) -> list[str]:
    return list(dict.fromkeys([*(worker["id"] for worker in state.launch.get("workers", ())), *state.workers]))


def require_known(id: str, known: Iterable[str]) -> None:
    names = list(known)
    if id not in names:
        listed = ", ".join(names[:20]) + (", …" if len(names) > 20 else "")
        raise FleetError(f"This fleet has no worker {id}. It has: {listed}")
