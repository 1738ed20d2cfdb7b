"""The arguments and options that commands share, and the way from ROOT and ID to a fleet and a worker."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from fleet.base.errors import FleetError
from fleet.base.files import find_repository
from fleet.base.layout import Layout
from fleet.base.text import one_line, some
from fleet.engine.journal import Journal, refuse_newer
from fleet.engine.state import UNFINISHED, State

Root = Annotated[str, typer.Argument(metavar="ROOT", help="A fleet's folder, its fleet.json, or its name.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and do nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Agree to the plan's grants, and to paying again.")]
NoSandbox = Annotated[
    bool, typer.Option("--no-sandbox", help="Run workers with all of your own rights, until the next reset.")
]
Ray = Annotated[
    str | None,
    typer.Option(
        "--ray", metavar="ADDRESS", help="Run jobs on this Ray cluster, until the next reset or `--ray none`."
    ),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="NAME=TEXT", help="The text of one of the plan's inputs. NAME=@FILE reads a file."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Follow = Annotated[bool, typer.Option("--follow", "-f", help="Keep printing while it runs.")]
Lines = Annotated[int | None, typer.Option("--lines", "-n", min=0, help="Only the last N entries.", metavar="N")]
WorkerId = Annotated[str, typer.Argument(metavar="ID", help="A worker's id.")]


def find(root: str) -> Layout:
    """Return the fleet that ROOT names. Every command comes through here, so none touches a newer format."""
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

    named = [entry.root for entry in registry.fleets() if entry.name == root]
    here = find_repository(Path.cwd())
    if len(nearest := [each for each in named if here and each.is_relative_to(here)] or named) == 1:
        return Layout(nearest[0])
    if named:
        raise FleetError("\n  ".join([f"Several fleets are named {root}. Give the folder:", *map(str, named)]))
    if path.is_file():
        raise FleetError(f"{path} is not named fleet.json. Rename it, or give the folder that holds a fleet.json.")
    if path.is_dir():
        raise FleetError(f"There is no fleet.json in {layout.root}. Write one, or give a fleet's folder or name.")
    raise FleetError(f"{root} is neither a folder nor the name of a launched fleet. `fleet list` shows those.")


def find_with_id(root: str, id: str | None) -> tuple[Layout, str | None]:
    """Read `[ROOT] [ID]`. A lone word is an ID if the fleet in this folder has such a worker."""
    here = Layout(Path.cwd())
    if id is None and here.journal.exists() and root in ("all", *worker_ids(Journal(here.journal).state)):
        return here, root
    return find(root), id


def read_inputs(arguments: Iterable[str] | None) -> dict[str, str]:
    """Return the texts that `--input` gives, by name. `@@` stands for a text that begins with `@`."""
    from fleet.spec import reader
    from fleet.spec.diagnostics import BadValue

    texts = {}
    for argument in arguments or ():
        name, equals, text = argument.partition("=")
        if not equals or name in texts:
            fault = "names an input twice" if equals else "has no `=`"
            raise FleetError(f"--input {one_line(argument, 60)} {fault}. Give each as NAME=TEXT or NAME=@FILE.")
        try:
            is_file = text.startswith("@") and not text.startswith("@@")
            texts[name] = (
                reader.read_file(Path(text[1:]).expanduser(), reader.MB) if is_file else text.removeprefix("@")
            )
        except BadValue as bad:
            raise FleetError(
                f"--input {one_line(name, 60)}: {bad.message}. Fix: {bad.fix}; or write @@ for a plain @."
            ) from None
    return texts


def fleet_argv(command: str, root: Path, *arguments: str) -> list[str]:
    """Return a fleet command's argv. With -P, a folder named fleet in the current one is not taken for it."""
    return [sys.executable, "-P", "-m", "fleet", command, str(root), *arguments]


def launched(layout: Layout) -> State:
    """Return the fleet's state, or refuse a fleet that has not been launched."""
    state = Journal(layout.journal).state
    if not state.is_launched:
        from fleet.engine.backup import lost_run
        from fleet.views.watch import lost_run_notice

        lost = lost_run(layout, state)
        why = lost_run_notice(layout, lost) if lost else f"The fleet in {layout.root} has not been launched."
        raise FleetError(f"{why} Start it with `fleet run`.")
    return state


def worker_ids(state: State) -> list[str]:
    return list(dict.fromkeys([*state.roster, *state.workers]))


def family_of(state: State, id: str) -> list[str]:
    """Return the workers that an ID stands for: itself, its items and its crew. Refuses an unknown one."""
    if not (family := state.family(id)):
        require_known(id, worker_ids(state))
    return family


def is_loop(state: State) -> bool:
    return state.launch.type in ("iterative", "autoresearch")


def may_run(state: State, id: str) -> bool:
    """Whether this run may yet start a job of this worker. In a loop, one that is done runs again."""
    return is_loop(state) or state.worker(id).status in UNFINISHED


def require_known(id: str, known: Iterable[str]) -> None:
    names = list(dict.fromkeys(known))
    if id not in names:
        raise FleetError(f"This fleet has no worker {id}. It has: {some(names, 20)}")
