"""`ship`: put the result on top of your branch as it is now."""

from typing import TYPE_CHECKING, Annotated

import typer

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.cli.arguments import Root, find, launched
from fleet.cli.terminal import say

if TYPE_CHECKING:
    from fleet.cli.shipping import ShipOptions


def ship(
    root: Root = ".",
    onto: Annotated[
        str | None, typer.Option(metavar="REF", help="What to combine it with. By default, the base's branch.")
    ] = None,
    squash: Annotated[bool, typer.Option("--squash", help="Make one commit of it all.")] = False,
    resolve: Annotated[bool, typer.Option("--resolve", help="Give a conflict or a broken gate to a worker.")] = False,
    pr: Annotated[bool, typer.Option("--pr", help="Push it to origin, and open or update a pull request.")] = False,
    draft: Annotated[bool, typer.Option("--draft", help="With --pr: open it as a draft.")] = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Agree to the plan's grants, and to signing untrusted work.")
    ] = False,
) -> None:
    """Combine the result with your branch as it is now, test that, and put it on fleet/NAME/ship.

    No worker runs again, and your checkout is not touched.

    Example: fleet ship my-fleet --squash
    """
    from fleet.cli.shipping import ShipOptions, build_ship_branch
    from fleet.views.ship import describe, next_step

    if draft and not pr:
        raise FleetError("--draft is for a pull request, so it works only with --pr. Add that.")
    layout, options = find(root), ShipOptions(onto, squash, resolve, yes)
    if pr:
        options = options._replace(other_flags=("--pr", "--draft") if draft else ("--pr",))
        raise typer.Exit(_ship_to_github(layout, options, draft=draft))
    shipment = build_ship_branch(layout, options)
    state = launched(layout)
    say([*describe(shipment, layout, state), *next_step(shipment, layout, state)])
    raise typer.Exit(shipment.exit_code)


def _ship_to_github(layout: Layout, options: "ShipOptions", *, draft: bool) -> int:
    """Ship as a pull request, and return the exit code."""
    from fleet.cli.pull_request import Publisher
    from fleet.cli.shipping import require_shippable
    from fleet.github.account import find_account, withhold_token
    from fleet.github.client import Client
    from fleet.lifecycle.load import load_plan
    from fleet.views.places import require_repository
    from fleet.views.ship import describe

    state = require_shippable(layout)
    repository = require_repository(layout, state)
    client = Client(find_account(repository), lambda line: say(line, aside=True))
    withhold_token(load_plan(layout, state))
    published = Publisher(layout, repository, client).ship(options, draft=draft)
    say([*describe(published.shipment, layout, launched(layout)), *published.lines(draft=draft)])
    return published.shipment.exit_code
