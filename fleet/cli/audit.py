"""`audit`."""

from fleet.cli.options import Json
from fleet.cli.roots import Root, find, launched
from fleet.cli.terminal import say, say_json


def audit(root: Root = ".", json: Json = False) -> None:
    """List each job's rights, files, hosts and tool calls, with every consent and decision.

    Example: fleet audit my-fleet
    """
    from fleet.views.audit import describe
    from fleet.views.ledger import ledger_of

    layout = find(root)
    launched(layout)
    ledger = ledger_of(layout)
    return say_json(ledger) if json else say(describe(ledger))
