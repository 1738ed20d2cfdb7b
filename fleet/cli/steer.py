"""`pause`, `resume`, `tell`, `approve`, `pick`, `kill` and `relaunch-worker`.

Those that continue a fleet replace its supervisor if it has one, and running workers do not notice.
"""

import os
from typing import Annotated

import typer

from fleet.base.errors import FleetError
from fleet.base.files import remove
from fleet.base.layout import Layout
from fleet.base.text import some
from fleet.cli.arguments import (
    Root,
    WorkerId,
    Yes,
    family_of,
    find,
    find_with_id,
    launched,
    may_run,
    require_known,
    worker_ids,
)
from fleet.cli.terminal import say
from fleet.engine import control
from fleet.engine.events import Approved, Note, Picked, Relaunched, Told
from fleet.engine.journal import Journal


def pause(root: Root = ".") -> None:
    """Let running jobs finish, and start no more.

    Example: fleet pause my-fleet
    """
    if not os.path.lexists(paused := find(root).paused):  # a worker in place may have left a link of that name
        paused.touch()
    say("Paused: running jobs finish, and no new one starts. `fleet resume` goes on.")


def resume(
    root: Root = ".",
    note: Annotated[str | None, typer.Option(help="Words for the workers' next prompts.", metavar="TEXT")] = None,
    yes: Yes = False,
) -> None:
    """Continue a paused fleet in the background.

    Example: fleet resume my-fleet --note "Keep the old API."
    """
    from fleet.cli.starting import Options, Proposal, take_over

    layout = find(root)
    if not Journal(layout.journal).state.is_launched and os.path.lexists(layout.paused) and not note:
        remove(layout.paused)
        return say("No longer paused. It has not been launched yet: `fleet run` starts it.")
    state = launched(layout)
    proposal = Proposal(layout, Options(yes))
    has_work = proposal.has_work_for_a_worker()
    launch = proposal.to_run(again=state.has_ended, events=[Note(note)] if note and has_work else [])
    journal = Journal(layout.journal)
    take_over(layout, launch._replace(unpause=True))
    stop = control.ends_at_once(layout, journal)
    if stop:
        say(f"Nothing will run: the fleet is {stop.status}" + (f" ({stop.reason})." if stop.reason else "."))
    else:
        say("Resumed." if has_work else "No worker will run, for all are done. Only checks and gates will.")
    if note and (stop or not has_work):
        say("The note waits for the next prompts." if note in journal.state.notes else "The note was not kept.")
    return None


def tell(
    root: Root,
    id: WorkerId,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The message.")],
    yes: Yes = False,
) -> None:
    """Give one worker a message. It goes on from its own files, in its own conversation, in the background.

    The ID final-fix amends the merged result.

    Example: fleet tell my-fleet builder "Call it total, not sum."
    """
    from fleet.cli.starting import Options, Proposal, take_over
    from fleet.lifecycle.steering import require_listener, undone_by_a_change
    from fleet.spec.diagnostics import PlanError
    from fleet.spec.plan import FIXER
    from fleet.views.places import place

    layout = find(root)
    state = launched(layout)
    if not text.strip():
        raise FleetError("The message is empty. Give it in quotes, after the worker's id.")
    try:
        proposal = Proposal(layout, Options(yes), told=id)
    except PlanError as error:
        raise FleetError(f"{FIXER} runs on the settings in `config`. {error}") if id == FIXER else error from None
    plan = proposal.grown
    if id == FIXER and id not in plan.workers:
        raise FleetError(f"Only a worktree fleet has a merged result for {FIXER} to amend. Tell one of its workers.")
    require_known(
        id, [*(each.id for each in plan.rows), *filter(None, (each.parent for each in plan.nodes)), *state.roster]
    )
    stopped = undone_by_a_change(plan, require_listener(plan, state, id))
    launch = proposal.to_run(again=False, events=[Told(id, text.strip(), sorted(stopped))])
    journal = Journal(layout.journal)
    take_over(layout, launch._replace(stop_first=stopped, unpause=True))
    if stop := control.ends_at_once(layout, journal):
        row = journal.state.worker(id)
        why = f"{id} is {row.status}" + (f" ({row.reason})" if row.reason else "")
        return say(f"Nothing will run: the fleet is {stop.status}, and {why}. The message waits for its next prompt.")
    return say(f"Told {id}. Follow it with: fleet wait {place(layout.root)}")


def approve(root: Root, id: WorkerId, yes: Yes = False) -> None:
    """Let a worker that waits for approval start, or all the waiting items of a for_each, in the background.

    Example: fleet approve my-fleet builder
    """
    from fleet.cli.starting import Options, Proposal, take_over

    layout = find(root)
    state = launched(layout)
    family = family_of(state, id)
    if not (approvals := [Approved(name, token) for name in family if (token := state.worker(name).asks)]):
        raise FleetError(f"{family[0]} is {state.worker(family[0]).status}, and is not waiting for approval.")
    take_over(layout, Proposal(layout, Options(yes)).to_run(again=False, events=approvals))
    say(f"Approved {some([each.id for each in approvals if each.id not in state.listed], 10)}.")


def pick(
    root: Root,
    candidate: Annotated[str, typer.Argument(metavar="CANDIDATE", help="A candidate's id.")],
    yes: Yes = False,
) -> None:
    """Choose the winner among a worker's candidates, whatever the judge said, and continue in the background.

    Example: fleet pick my-fleet fix-2
    """
    from fleet.cli.starting import Options, Proposal, take_over
    from fleet.lifecycle.steering import require_survivor, undone_by_a_change

    layout = find(root)
    state = launched(layout)
    lettered = [each.id for choice in state.choices.values() for each in choice.entrants if each.letter == candidate]
    if lettered and candidate not in worker_ids(state):
        raise FleetError(f"{candidate} is the judge's letter for {some(lettered, 10)}. Give the id.")
    require_known(candidate, worker_ids(state))
    proposal = Proposal(layout, Options(yes))
    worker = require_survivor(proposal.plan, state, candidate)
    if state.choices[worker.id].winner == candidate:
        return say(f"{candidate} is the winner already.")
    launch = proposal.to_run(again=state.has_ended, events=[Picked(worker.id, candidate)])
    take_over(layout, launch._replace(stop_first=undone_by_a_change(proposal.grown, worker), unpause=True))
    return say(f"Picked {candidate} for {worker.id}.")


def kill(
    root: Root = ".",
    id: Annotated[str | None, typer.Argument(metavar="ID|all", help="One worker, or all (the default).")] = None,
    force: Annotated[bool, typer.Option("--force", "-f", help="Give agents no time to report their cost.")] = False,
) -> None:
    """Stop a fleet, or one of its workers. What they have done so far is kept.

    Example: fleet kill my-fleet builder
    """
    layout, id = find_with_id(root, id)
    if id is None or (id == "all" and not _has_worker(layout, id)):
        stopped = layout.private.exists() and control.kill_fleet(layout, force=force)
        return say("Killed the fleet." if stopped else "The fleet is not running.")
    state = launched(layout)
    family = family_of(state, id)
    if state.has_ended or not any(may_run(state, name) for name in family):
        return say(f"{family[0]} is {state.worker(family[0]).status}: there is nothing to stop.")
    control.kill_worker(layout, id, force=force)
    return say("Killed the worker all. Without an ID, this stops the whole fleet." if id == "all" else f"Killed {id}.")


def _has_worker(layout: Layout, id: str) -> bool:
    """Whether the fleet has such a worker. A damaged journal must not stand in the way of stopping the fleet."""
    from fleet.lifecycle.reset import readable_state

    return id in worker_ids(readable_state(layout))


def relaunch_worker(root: Root, id: WorkerId, yes: Yes = False) -> None:
    """Run one worker and its dependents again, in the background.

    Example: fleet relaunch-worker my-fleet builder
    """
    from fleet.cli.starting import Options, Proposal, take_over
    from fleet.lifecycle.steering import to_relaunch, with_crews

    layout = find(root)
    state, proposal = launched(layout), Proposal(layout, Options(yes))
    if not (ids := to_relaunch(proposal.grown, id)):
        require_known(id, (worker.id for worker in proposal.grown.rows))
    if proposal.plan.is_loop and state.stop and state.stop.status == "completed":
        raise FleetError("This loop has ended, and its decisions stand. `fleet reset` starts it afresh.")
    launch = proposal.to_run(again=False, events=[Relaunched(ids)])
    take_over(layout, launch._replace(stop_first=with_crews(proposal.grown, ids)))
    say(f"Relaunched {some(ids, 50)}.")
