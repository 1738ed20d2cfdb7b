"""`status` and `list`."""

from typing import Annotated

import typer

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.base.text import dollars
from fleet.cli.arguments import Json, Root, find
from fleet.cli.terminal import say, say_json, show, warn
from fleet.engine.control import supervisor_pid
from fleet.engine.journal import Journal
from fleet.engine.state import State
from fleet.views.status import Status, progress_of, status_of


def status(
    root: Root = ".",
    json: Json = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Add types, models, tokens, and every item and iteration.")
    ] = False,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="A live dashboard; without a terminal, a status at each change.")
    ] = False,
) -> None:
    """Show a fleet's workers, cost and progress.

    Example: fleet status my-fleet --json
    """
    layout = find(root)
    if not watch:
        return _print(*_read(layout), json, verbose)
    from fleet.cli import watching

    if watching.has_terminal() and not json:
        return watching.dashboard(layout)
    return watching.changes(layout, lambda current, state: _print(current, state, json, verbose))


def _print(current: Status, state: State, json: bool, verbose: bool) -> None:
    if json:
        return say_json(current)
    from fleet.views.summary import advice
    from fleet.views.table import overview
    from fleet.views.waiting import waiting_for_you

    show(overview(current, state, verbose=verbose))
    say(waiting_for_you(current, state, verbose=verbose))
    if lines := list(advice(current, state)):
        say(["", *lines])
    return None


def list_fleets(json: Json = False) -> None:
    """List the fleets that you have launched.

    Example: fleet list
    """
    from fleet.engine import registry
    from fleet.views.table import grid, styled

    found = []
    for entry in registry.fleets():
        try:
            if Layout(entry.root).journal.exists():
                found.append(_read(Layout(entry.root))[0])
        except FleetError as error:
            warn([str(error)])
    if json:
        return say_json(found)
    if not found:
        return say("No fleet has been launched.")
    rows = (
        (
            each.fleet,
            each.type,
            styled(each.status),
            progress_of(each),
            dollars(each.total_cost),
            each.fleet_root,
        )
        for each in found
    )
    return show(grid(("fleet", "type", "status", "done", "cost", "folder"), rows, wrap=True))


def _read(layout: Layout) -> tuple[Status, State]:
    """Read a fleet's status. Only one that is not launched needs `Watch`, which is slower to import."""
    pid = supervisor_pid(layout)
    state = Journal(layout.journal).state
    if state.is_launched:
        return status_of(layout, state, pid), state
    from fleet.views.watch import Watch

    return (watch := Watch(layout)).read(), watch.state
