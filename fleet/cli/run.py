"""`run`, `launch` and `wait`."""

from typing import TYPE_CHECKING, Annotated

import typer

from fleet.base.layout import Layout
from fleet.cli.arguments import DryRun, Inputs, NoSandbox, Ray, Root, Yes, find, launched, read_inputs
from fleet.cli.terminal import say
from fleet.engine import control
from fleet.engine.journal import Journal

if TYPE_CHECKING:
    from fleet.cli.following import Interruption
    from fleet.cli.starting import Options


def run(
    root: Root = ".",
    dry_run: DryRun = False,
    yes: Yes = False,
    no_sandbox: NoSandbox = False,
    ray: Ray = None,
    inputs: Inputs = None,
) -> None:
    """Start or continue a fleet, and show its progress until it ends.

    If it is running, edited caps, max_concurrent and stop_when apply at once.

    Ctrl-C stops the workers; a closed terminal does not.

    Example: fleet run my-fleet --yes
    """
    from fleet.cli.following import follow
    from fleet.cli.starting import Options, Proposal

    layout, options = find(root), Options(yes, no_sandbox, ray, read_inputs(inputs))
    if dry_run:
        return Proposal(layout, options).dry_run()
    raise typer.Exit(follow(layout, *start_or_join(layout, options)))


def start_or_join(layout: Layout, options: "Options") -> tuple[Journal, "Interruption"]:
    """Get consent and start the fleet, unless it is running. Returns what `follow` needs."""
    from fleet.cli.adjusting import apply_new_limits
    from fleet.cli.following import Interruption
    from fleet.cli.starting import Proposal, require_same_inputs, start_unless_running

    journal = Journal(layout.journal)
    if running := control.supervisor_pid(layout) is not None:
        require_same_inputs(journal.state, options, "The fleet is running", "Let it end, or stop it with `fleet kill`")
        apply_new_limits(layout, Journal(layout.journal).state, yes=options.yes)
    agreed = None if running else Proposal(layout, options).to_run(again=True)
    interruption = Interruption()
    if not (agreed and start_unless_running(layout, agreed)):
        say("The fleet is running already; following it.", aside=True)
    return journal, interruption


def launch(
    root: Root = ".",
    dry_run: DryRun = False,
    yes: Yes = False,
    no_sandbox: NoSandbox = False,
    ray: Ray = None,
    inputs: Inputs = None,
    force_relaunch: Annotated[
        bool,
        typer.Option("--force-relaunch", help="If it is running, stop its workers and start them again."),
    ] = False,
) -> None:
    """Start or continue a fleet in the background.

    Example: fleet launch my-fleet && fleet wait my-fleet
    """
    from fleet.cli.starting import Options, Proposal, require_same_inputs, start_unless_running
    from fleet.views.places import place

    layout, options = find(root), Options(yes, no_sandbox, ray, read_inputs(inputs))
    if dry_run:
        return Proposal(layout, options).dry_run()
    if (running := control.supervisor_pid(layout) is not None) and not force_relaunch:
        require_same_inputs(Journal(layout.journal).state, options, "The fleet is running", "Add --force-relaunch")
    agreed = None if running and not force_relaunch else Proposal(layout, options).to_run(again=True)
    if force_relaunch:
        control.kill_fleet(layout)
    started = agreed and start_unless_running(layout, agreed)
    news = "Launched." if started else "The fleet is running already."
    return say(f"{news} Look in with: fleet status {place(layout.root)}")


def wait(root: Root = ".") -> None:
    """Wait for a fleet to end, and exit as `run` would.

    As with `run`, Ctrl-C stops the workers.

    Example: fleet wait my-fleet
    """
    from fleet.cli.following import Interruption, follow

    layout = find(root)
    launched(layout)
    raise typer.Exit(follow(layout, Journal(layout.journal), Interruption()))
