"""`fleet init`: write a first plan that fits the project. It writes every file or none, and overwrites nothing."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fleet.agents import PROVIDERS, provider
from fleet.agents.provider import Request
from fleet.base.errors import FleetError
from fleet.base.files import find_repository
from fleet.base.layout import Layout
from fleet.spec import names
from fleet.spec.inputs import GivenInputs
from fleet.spec.load import load
from fleet.starters.detect import detect
from fleet.starters.github import github_starter
from fleet.starters.plans import STARTERS, Project
from fleet.starters.recipes import RECIPES, recipe_files

ATTEMPT_CAP, FLEET_CAP = 3, 10  # dollars; the default cap of an attempt is too small for a real task on a large model
KINDS = (*STARTERS, "github")
ISSUE_RECIPE = "issue-to-pr"  # the starter `github`, by its name among the recipes
RECIPE_NAMES = (*RECIPES, ISSUE_RECIPE)


class WrittenStarter(NamedTuple):
    """What `fleet init` tells the user."""

    does: str
    files: list[Path]
    config: dict[str, Any]
    notes: tuple[str, ...]
    advice: str
    flags: str = ""  # that `fleet run` needs


def write_starter(type: str, root: Path, cwd: Path, agent: str | None) -> WrittenStarter:
    """Write the starter of this type into `root`, and check that it loads."""
    if type not in KINDS:
        raise FleetError(f"There is no type of fleet {type!r}. Use one of: {', '.join(KINDS)}.")
    project, agent = _project(root, cwd), agent or installed_agent()
    starter = github_starter(project, agent) if type == "github" else STARTERS[type](project)
    caps = {"max_budget_usd": ATTEMPT_CAP, "max_budget_fleet": FLEET_CAP}
    config = {"provider": agent, **caps, **starter.plan.get("config", {})}
    top: dict[str, object] = {key: starter.plan[key] for key in ("type", "repo", "inputs") if key in starter.plan}
    plan = {"fleet_name": names.from_folder(root.name), "type": type, **top, "config": config}
    plan |= {key: value for key, value in starter.plan.items() if key not in plan}
    files = {"fleet.json": json.dumps(plan, indent=2, ensure_ascii=False) + "\n", **starter.files}
    with _writing(files, project, f"fleet init {type} .fleets/{type}") as written:
        load(root, cwd=cwd, inputs=GivenInputs(complete=False))
    return WrittenStarter(starter.does, written, config, starter.notes, starter.advice)


def write_recipe(name: str, root: Path, cwd: Path, agent: str | None) -> WrittenStarter:
    """Write the recipe of this name into `root`. It may not load until the user has followed its advice."""
    if name == ISSUE_RECIPE:
        return write_starter("github", root, cwd, agent)
    if name not in RECIPES:
        raise FleetError(f"There is no recipe {name!r}. Use one of: {', '.join(RECIPE_NAMES)}.")
    project, recipe = _project(root, cwd), RECIPES[name]
    files, notes = recipe_files(name, project, agent or installed_agent())
    config = {"provider": "claude", **json.loads(files["fleet.json"])["config"]}
    if agent and config["provider"] != agent:
        raise FleetError(f"The recipe {name} runs a program of its own. Leave out --provider.")
    with _writing(files, project, f"fleet init --recipe {name}") as written:
        return WrittenStarter(recipe.does, written, config, notes, recipe.advice, recipe.flags)


def _project(root: Path, cwd: Path) -> Project:
    repository = find_repository(root) or find_repository(cwd)
    return Project(root, repository, detect(repository or root), cwd)


@contextlib.contextmanager
def _writing(files: dict[str, str], project: Project, in_a_folder: str) -> Iterator[list[Path]]:
    """Write a fleet's files and yield their paths. If the block fails, remove them again.

    `in_a_folder` is the command that would give the fleet a folder of its own.
    """
    root = project.root
    paths = {name: Path(os.path.normpath(root / name)) for name in files}
    taken = [name for name, path in paths.items() if os.path.lexists(path)]
    if outside := [paths[name] for name in taken if name.startswith(("..", ".github"))]:
        raise FleetError(f"{outside[0]} exists already. Nothing was written; rename or delete it.")
    if taken:
        raise FleetError(f"{root} already has {', '.join(taken)}. Nothing was written; name a new folder.")
    layout = Layout(root)
    own = (layout.workers, layout.shared, layout.iterations, layout.worktrees)
    clash = [f"{folder.name}/" for folder in own if os.path.lexists(folder)]
    if root == project.repository and clash:
        raise FleetError(
            f"The repository has its own {', '.join(clash)}, which a fleet here would take over. "
            f"Give it a folder: {in_a_folder}"
        )
    with contextlib.ExitStack() as undo:
        for name, text in files.items():
            _create(paths[name], text, undo)
        yield list(paths.values())
        undo.pop_all()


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
