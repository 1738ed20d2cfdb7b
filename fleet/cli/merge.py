"""`merge`."""

from pathlib import Path
from typing import Annotated

import typer

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.cli.options import Json, Yes
from fleet.cli.roots import Root, find, launched
from fleet.cli.terminal import say, say_json, warn
from fleet.engine import control
from fleet.engine.journal import Journal


def merge(
    root: Root = ".",
    apply: Annotated[bool, typer.Option("--apply", help="Build the result branch, and gate it.")] = False,
    resolve: Annotated[
        bool, typer.Option("--resolve", help="Apply, and give each conflict or broken gate to a worker.")
    ] = False,
    json: Json = False,
    yes: Yes = False,
) -> None:
    """Print what merging the workers' branches would give, or build the result branch.

    Your own branches are never touched. Example: fleet merge my-fleet --apply
    """
    from fleet.engine.plans import load_plan
    from fleet.views.merge import describe, merge_plan
    from fleet.views.status import status_of
    from fleet.views.summary import advice
    from fleet.workspace.repository import Repository

    layout = find(root)
    plan = load_plan(layout, launched(layout))
    if plan.stop_when:
        raise FleetError(f"A loop has nothing to merge: its work is on the branch {plan.result_branch}.")
    if not (plan.in_worktrees and launched(layout).launch["in_git"]):
        raise FleetError("This fleet ran in place, so it has no branches. Set `repo` to run it in worktrees.")
    if resolve and not plan.resolver:
        raise FleetError("--resolve runs a worker on the settings in `config`. Set `provider` and `command` there.")
    applied = apply or resolve
    code = _apply(layout, resolve=resolve, yes=yes) if applied else 0
    state = launched(layout)
    repository = Repository(Path(state.launch["repository"]), Path(state.launch["git_dir"]))
    merged = merge_plan(plan, state, repository, applied=applied and not code)
    if json:
        say_json(merged)
    elif applied:
        say([*describe(merged), "", *advice(status_of(layout, state, None), state)])
    else:
        say(
            [
                *describe(merged),
                "",
                "Nothing was changed. `--apply` builds the result branch, and runs the gate.",
            ]
        )
    raise typer.Exit(code or int(applied and not all(row["lands"] for row in merged["branches"])))


def _apply(layout: Layout, *, resolve: bool, yes: bool) -> int:
    """Returns an exit code if the merge did not run to its end."""
    from fleet.cli.following import Interruption, follow
    from fleet.cli.starting import Options, Proposal
    from fleet.engine.launch import start

    journal = Journal(layout.journal)
    control.require_idle(layout, journal.state)
    launch = Proposal(layout, Options(yes)).to_merge(resolve=resolve)
    interruption = Interruption()
    with control.commanding(layout):
        control.require_idle(layout, Journal(layout.journal).state)
        warn(start(launch))
    code = follow(layout, journal, interruption, quiet=True)
    return 0 if journal.state.landed else code or 1
