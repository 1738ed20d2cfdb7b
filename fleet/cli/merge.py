"""`merge`: preview the merge of the workers' branches, or build the result branch."""

from typing import Annotated

import typer

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.base.text import some
from fleet.cli.arguments import Json, Root, Yes, find, launched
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

    Your own branches are never touched.

    Example: fleet merge my-fleet --apply
    """
    from fleet.cli.starting import require_resolver
    from fleet.lifecycle.load import load_plan
    from fleet.spec.growth import grown
    from fleet.tasks.checks import have_changed
    from fleet.tasks.fingerprints import lacks_approval, last_attempt, out_of_date
    from fleet.views.merge import describe, merge_plan
    from fleet.views.places import require_repository
    from fleet.views.status import status_of
    from fleet.views.summary import advice, moved_on

    layout = find(root)
    state = launched(layout)
    plan = load_plan(layout, state)
    if plan.is_loop:
        raise FleetError(f"A loop has nothing to merge: it keeps its work on the branch {plan.result_branch}.")
    if not (plan.in_worktrees and state.launch.in_git):
        raise FleetError("This fleet ran in place, so it has no branches. Set `repo` to run it in worktrees.")
    if resolve:
        require_resolver(plan)
    stale, plan = out_of_date(plan, state), grown(plan, state.items)
    done = {each.id: last_attempt(plan, state, each) for each in plan.nodes if state.worker(each.id).status == "DONE"}
    if unreviewed := [id for id, step in done.items() if step and lacks_approval(plan, state, plan.workers[id], step)]:
        warn([f"A reviewer has yet to approve {some(unreviewed)}, so a merge leaves that out. `fleet run` asks it."])
    if as_it_is := [id for id in stale if id in done and id not in unreviewed]:
        warn([f"The work of {some(as_it_is)} is out of date, and is merged as it is. `fleet run` does it again."])
    unchecked = [worker.id for worker in plan.nodes if have_changed(plan, state, worker)]
    if unchecked and not (apply or resolve):
        warn([f"The checks of {some(unchecked)} have changed, and have not run since. `--apply` runs them."])
    code = build_result_branch(layout, resolve=resolve, yes=yes) if apply or resolve else 0
    state = launched(layout)
    repository = require_repository(layout, state)
    merged = merge_plan(plan, state, repository)
    if json:
        say_json(merged)
    elif apply or resolve or merged.applied:
        say([*describe(merged), "", *advice(status_of(layout, state, None), state, merge_shown=True)])
    else:
        say([*describe(merged), "", *moved_on(repository, state, merged.base)])
        say("Nothing was changed. `--apply` runs the gate, and builds the result branch.")
    raise typer.Exit(code)


def build_result_branch(layout: Layout, *, resolve: bool, yes: bool) -> int:
    """Build the result branch, and return the exit code. A failed worker without a branch does not count."""
    from fleet.cli.following import Interruption, follow
    from fleet.cli.starting import Options, Proposal
    from fleet.lifecycle.launch import start

    journal = Journal(layout.journal)
    control.require_idle(layout, journal.state)
    launch = Proposal(layout, Options(yes)).to_merge(resolve=resolve)
    interruption = Interruption()
    with control.commanding(layout):
        control.require_idle(layout, Journal(layout.journal).state)
        warn(start(launch))
    code = follow(layout, journal, interruption, quiet=True)
    state = journal.state
    if not state.landed:
        return code or 1
    if any(state.left_out.values()) or (state.stop and state.stop.stop_reason == "merge_incomplete"):
        return 1
    return code if launch.plan.final_review else 0
