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


def _recipes() -> list[str]:
    from fleet.starters import RECIPE_NAMES

    return list(RECIPE_NAMES)


def init(
    type: Annotated[
        str | None,
        typer.Argument(
            metavar="TYPE",
            help="dag, worktree, iterative or autoresearch; or github, for a workflow that resolves issues. "
            "Leave it out with --recipe.",
            autocompletion=_types,
        ),
    ] = None,
    root: Annotated[
        str | None,
        typer.Argument(
            metavar="ROOT",
            help="The folder for the fleet; made if missing. By default this one, or .fleets/NAME for a recipe.",
        ),
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Write a recipe of the manual, such as planner.", autocompletion=_recipes),
    ] = None,
    provider: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The agent CLI. By default, one with a login.", autocompletion=agent_clis),
    ] = None,
) -> None:
    """Write a working starter or a recipe, with this repository's set-up and test commands.

    Example: fleet init --recipe best-of-three
    """
    from fleet.starters import ISSUE_RECIPE, KINDS, RECIPE_NAMES, write_recipe, write_starter
    from fleet.views.places import place

    if recipe is not None:
        if root or type in KINDS:
            raise FleetError("A recipe has its own type. Give only its folder: fleet init --recipe NAME [ROOT]")
        name = recipe.strip().lower()
        root = type or f"{'.github' if name == ISSUE_RECIPE else '.fleets'}/{name}"
    elif type is not None:
        name = type.strip().lower()
    else:
        raise FleetError(f"Give a TYPE ({', '.join(KINDS)}), or --recipe with one of: {', '.join(RECIPE_NAMES)}.")
    folder = Path(os.path.expanduser(root or ".")).resolve()
    if folder.name == "fleet.json":
        folder = folder.parent
    write = write_starter if recipe is None else write_recipe
    starter = write(name, folder, Path.cwd(), provider and agent_named(provider))
    config = starter.config
    say([f"Wrote a starter: {starter.does}.", *(f"  {place(path)}" for path in starter.files), ""])
    caps = f"a cap of ${config['max_budget_usd']} for an attempt and ${config['max_budget_fleet']} for the fleet"
    say(f"Provider: {config['provider']}, with {caps}")
    say(f"{label}: {config[key]}" for label, key in (("Set-up", "setup"), ("Gate", "gate")) if key in config)
    say(starter.notes)
    if name in ("github", ISSUE_RECIPE):
        return
    here = "" if folder == Path.cwd() else f" {place(folder)}"
    say(["", f"{starter.advice} Then:"])
    say(f"  fleet {command}{here} {starter.flags}".rstrip() for command in ("validate", "run"))


def agent_named(name: str) -> str:
    if name.strip().lower() not in agent_clis():
        raise FleetError(f"There is no agent CLI {name!r}. Use one of: {', '.join(agent_clis())}.")
    return name.strip().lower()
