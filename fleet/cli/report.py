"""`report` and `audit`."""

from pathlib import Path
from typing import Annotated

import typer

from fleet.base.errors import FleetError
from fleet.base.files import write_atomic
from fleet.cli.arguments import Json, Root, find, launched
from fleet.cli.terminal import say, say_json

Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="Write it there: as one web page if FILE ends in .html."),
]


def report(root: Root = ".", output: Output = None) -> None:
    """Sum a fleet up, as Markdown for a pull request or as one self-contained web page.

    Example: fleet report my-fleet --output report.html
    """
    from fleet.views.report.facts import gather
    from fleet.views.report.markdown import markdown
    from fleet.views.report.page import page

    layout = find(root)
    if output is None:
        return say(markdown(gather(layout)).removesuffix("\n"))
    output = output.expanduser()
    if output.is_dir() or not output.parent.is_dir():
        raise FleetError(f"The report cannot be written to {output}. Name a file in a folder that exists.")
    if output.resolve() == layout.plan.resolve() or output.resolve().is_relative_to(layout.private):
        raise FleetError(f"{output} is one of the fleet's own files. Name another.")
    text = (page if output.suffix.lower() in (".html", ".htm") else markdown)(gather(layout))
    if output.is_char_device() or output.is_fifo():  # such as /dev/stdout
        output.write_text(text, encoding="utf-8")
    else:  # never through a link: a worker may have left one under this name
        write_atomic(output, text)
    return say(f"Wrote {output}", aside=True)


def audit(root: Root = ".", json: Json = False) -> None:
    """List each job's rights, files, hosts and tool calls, with every consent and decision.

    Example: fleet audit my-fleet
    """
    from fleet.views.audit import describe
    from fleet.views.audit_facts import audit_of

    layout = find(root)
    launched(layout)
    facts = audit_of(layout)
    return say_json(facts) if json else say(describe(facts))
