"""`validate`, `graph` and `schema`: commands that start no job and write nothing."""

import json as jsonlib
import shutil
from typing import TYPE_CHECKING, Annotated

import typer

from fleet.base.errors import FleetError
from fleet.cli.arguments import Inputs, Json, Root, find, read_inputs
from fleet.cli.terminal import say, say_json, warn
from fleet.engine.journal import Journal

if TYPE_CHECKING:
    from fleet.spec.plan import Plan


def validate(root: Root = ".", json: Json = False, inputs: Inputs = None) -> None:
    """Check a plan, and print its graph, rights, grants and worst-case cost.

    Example: fleet validate my-fleet
    """
    from fleet.spec.diagnostics import PlanError
    from fleet.views import plan as view

    try:
        plan = _plan(root, read_inputs(inputs), inherits=True)
    except PlanError as error:
        if json:
            say_json({"valid": False, "problems": [problem._asdict() for problem in error.problems]})
        raise
    if plan.in_worktrees:
        _check_repository(plan, json=json)
    warn(view.warnings(plan))
    if json:
        say_json(view.as_json(plan))
    else:
        say([*view.describe(plan), "The plan is valid."])


def graph(
    root: Root = ".",
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Print a Mermaid diagram.")] = False,
) -> None:
    """Print which worker depends on which, with its items, conditions and crew.

    Example: fleet graph my-fleet --mermaid
    """
    from fleet.views import graph as view

    say((view.mermaid if mermaid else view.graph_lines)(_plan(root)))


def schema(
    status: Annotated[bool, typer.Option("--status", help="That of `status --json` instead.")] = False,
) -> None:
    """Print the JSON Schema of fleet.json.

    Example: fleet schema > fleet.schema.json
    """
    from fleet.spec.keys import plan_schema
    from fleet.views.status import status_schema

    print(jsonlib.dumps(status_schema() if status else plan_schema(), indent=2))


def _check_repository(plan: "Plan", *, json: bool) -> None:
    """Refuse what a launch would: a base whose files this machine has not all fetched."""
    from fleet.lifecycle.preflight import check_repository

    try:
        check_repository(plan)
    except FleetError as error:
        if json:
            parts = (line.rpartition(". ") for line in str(error).splitlines())
            problems = [{"place": "repo", "message": message, "fix": fix} for message, _, fix in parts]
            say_json({"valid": False, "problems": problems})
        raise


def _plan(root: str, inputs: dict[str, str] | None = None, *, inherits: bool = False) -> "Plan":
    """Load the plan. With `inherits`, it gets the label of its base commit, if that may be other than HEAD."""
    from fleet.lifecycle.load import load_plan, with_inherited_labels

    layout = find(root)
    state = Journal(layout.journal).state
    plan = load_plan(layout, state, inputs)
    asks_git = inherits and (plan.base or state.is_launched) and shutil.which("git")
    return with_inherited_labels(plan, state) if asks_git else plan
