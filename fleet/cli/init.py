"""`init`: write a starter fleet."""

import os
from pathlib import Path
from typing import Annotated

import typer

from fleet.agents import PROVIDERS
from fleet.base.errors import FleetError
from fleet.cli.terminal import say


def agent_clis() -> list[str]:
    return [name for name in PROVIDERS if name != "command"]


def _types() -> list[str]:
    from fleet.starters import KINDS

    return list(KINDS)


def init(
    type: Annotated[
        str,
        typer.Argument(
            metavar="TYPE",
            help="dag, worktree, iterative or autoresearch; or github, for a workflow that resolves issues.",
            autocompletion=_types,
        ),
    ],
    root: Annotated[str, typer.Argument(metavar="ROOT", help="The folder for the fleet; made if missing.")] = ".",
    provider: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The agent CLI. By default, one with a login.", autocompletion=agent_clis),
    ] = None,
) -> None:
    """Write a working starter, with this repository's set-up and test commands.

    Example: fleet init iterative .fleets/fix
    """
    from fleet.starters import FLEET_CAP, write_starter
    from fleet.views.places import place

    folder = Path(os.path.expanduser(root)).resolve()
    if folder.name == "fleet.json":
        folder = folder.parent
    type = type.strip().lower()
    starter = write_starter(type, folder, Path.cwd(), provider and agent_named(provider))
    say([f"Wrote a starter: {starter.does}.", *(f"  {place(path)}" for path in starter.files), ""])
    say(f"Provider: {starter.provider}, with a cap of ${starter.cap} for an attempt and ${FLEET_CAP} for the fleet")
    say(f"{label}: {command}" for label, command in (("Set-up", starter.setup), ("Gate", starter.gate)) if command)
    say(starter.notes)
    if type == "github":
        return
    here = "" if folder == Path.cwd() else f" {place(folder)}"
    say(["", f"{starter.advice} Then:", f"  fleet validate{here}"])
    say(f"  fleet run{here}")


def agent_named(name: str) -> str:
    if name.strip().lower() not in agent_clis():
        raise FleetError(f"There is no agent CLI {name!r}. Use one of: {', '.join(agent_clis())}.")
    return name.strip().lower()
