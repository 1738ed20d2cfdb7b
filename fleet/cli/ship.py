"""`ship`: put the result on top of your branch as it is now."""

from typing import Annotated

import typer

from fleet.cli.arguments import Root, find, launched
from fleet.cli.terminal import say


def ship(
    root: Root = ".",
    onto: Annotated[
        str | None, typer.Option(metavar="REF", help="What to combine it with. By default, the base's branch.")
    ] = None,
    squash: Annotated[bool, typer.Option("--squash", help="Make one commit of it all.")] = False,
    resolve: Annotated[bool, typer.Option("--resolve", help="Give a conflict or a broken gate to a worker.")] = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Agree to the plan's grants, and to signing untrusted work.")
    ] = False,
) -> None:
    """Combine the result with your branch as it is now, test that, and put it on fleet/NAME/ship.

    No worker runs again, and your checkout is not touched. Example: fleet ship my-fleet --squash
    """
    from fleet.cli.shipping import ShipOptions, build_ship_branch
    from fleet.views.ship import describe, next_step

    layout = find(root)
    shipment = build_ship_branch(layout, ShipOptions(onto, squash, resolve, yes))
    state = launched(layout)
    say([*describe(shipment, layout, state), *next_step(shipment, layout, state)])
    raise typer.Exit(shipment.exit_code)
