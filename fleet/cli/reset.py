"""`cleanup` and `reset`."""

from typing import Annotated

import typer

from fleet.base.errors import FleetError
from fleet.cli.arguments import DryRun, Root, find
from fleet.cli.terminal import can_ask, require_yes, say
from fleet.engine import control

_NO_RUN = "There is no run to reset."


def cleanup(
    root: Root = ".",
    force: Annotated[bool, typer.Option("--force", help="Also remove those whose work cannot be saved.")] = False,
) -> None:
    """Remove a fleet's worktrees, after saving any uncommitted work to a ref. Branches stay.

    Example: fleet cleanup my-fleet
    """
    from fleet.lifecycle import reset as lifecycle

    layout = find(root)
    with control.commanding(layout):
        state = lifecycle.readable_state(layout)
        control.require_idle(layout, state)
        said, all_gone = lifecycle.cleanup(layout, state, force=force)
    say(said or "There are no worktrees to remove.")
    raise typer.Exit(0 if all_gone else 1)


def reset(
    root: Root = ".",
    soft: Annotated[bool, typer.Option("--soft", help="Archive the run. This is the default.")] = False,
    hard: Annotated[bool, typer.Option("--hard", help="Delete the run, but never your own files.")] = False,
    dry_run: DryRun = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before deleting.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Kill the fleet first if it is running.")] = False,
) -> None:
    """Archive a fleet's run, so that the next starts afresh.

    Example: fleet reset my-fleet
    """
    from fleet.lifecycle import reset as lifecycle

    if soft and hard:
        raise FleetError("--soft archives the run and --hard deletes it: choose one.")
    layout = find(root)
    state = lifecycle.readable_state(layout)
    if dry_run:
        lines = [f"  {thing}" for thing in lifecycle.affected(layout, state)]
        return say([f"This would {'delete' if hard else 'archive'}:", *lines] if lines else _NO_RUN)
    if hard and not yes and can_ask():
        require_yes(f"Delete the outputs, logs and branches of the fleet in {layout.root}?")
    if force and state.is_launched:
        control.kill_fleet(layout)
    with control.commanding(layout):
        state = lifecycle.readable_state(layout)
        control.require_idle(layout, state)
        return say(lifecycle.reset(layout, state, hard=hard) or _NO_RUN)
