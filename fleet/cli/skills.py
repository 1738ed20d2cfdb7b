"""`skills install`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from fleet.base.errors import FleetError
from fleet.cli.init import agent_clis
from fleet.cli.terminal import say

HELP = """Teach your own agent to plan and launch fleets.

Example: fleet skills install
"""


def install(
    folder: Annotated[
        str | None, typer.Argument(metavar="FOLDER", help="A project to install into. By default, your home.")
    ] = None,
    agent: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="An agent CLI; may repeat. By default, all.", autocompletion=agent_clis),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", "-f", help="Also replace skills that you changed, keeping a copy of each.")
    ] = False,
) -> None:
    """Install or update fleet's skills for your agent CLIs.

    Example: fleet skills install . --agent claude
    """
    from fleet import skills

    project = Path(os.path.expanduser(folder)).resolve() if folder else None
    if project and not project.is_dir():
        raise FleetError(f"{project} is not a folder. Name a project's folder, or none to install for your user.")
    kept = False
    for destination, agents in skills.destinations(agent or (), project, os.environ).items():
        say(f"{destination} (for {', '.join(agents)})")
        for source in skills.bundled():
            action, backup = skills.install(source, destination, replace=force)
            say(f"  {source.parent.name}: {action}" + (f"; yours is now {backup}" if backup else ""))
            kept |= action == "kept"
    if kept:
        say("A kept skill was edited, or is not fleet's. --force replaces it, and keeps a copy.", aside=True)
        raise typer.Exit(1)


COMMANDS = {"install": install}
