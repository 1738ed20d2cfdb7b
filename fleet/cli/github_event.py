"""`github-event`: turn an approved issue into a pull request."""

import contextlib
import os
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.cli.arguments import Root, Yes, find
from fleet.cli.terminal import require_yes, say
from fleet.engine import control
from fleet.engine.journal import Journal

if TYPE_CHECKING:
    from collections.abc import Callable

    from fleet.cli.pull_request import Publisher
    from fleet.cli.starting import Proposal
    from fleet.github.issues import Issue


def github_event(
    root: Root = ".",
    event: Annotated[
        Path | None,
        typer.Option(metavar="FILE", envvar="GITHUB_EVENT_PATH", help="The event, as GitHub Actions saves it."),
    ] = None,
    yes: Yes = False,
) -> None:
    """For GitHub Actions: resolve an issue that was labelled fleet:approved, and open a pull request.

    Any other event starts nothing, and exits 2.

    Example: fleet github-event .github/issues --yes
    """
    from fleet.cli.pull_request import Publisher
    from fleet.cli.starting import Options, Proposal
    from fleet.github.account import find_account, withhold_token
    from fleet.github.client import Client
    from fleet.github.consent import approved_issue, read_event, require_no_approvals
    from fleet.github.issues import INPUT, StatusComment
    from fleet.lifecycle.load import load_plan
    from fleet.repo.repository import Repository

    layout = find(root)
    if not event:
        raise FleetError("There is no event. Run this in GitHub Actions, or name the event's file with --event.")
    labelling = read_event(event)
    plan = load_plan(layout, Journal(layout.journal).state)
    if not plan.in_worktrees:
        raise FleetError("This plan works in place, so it has no branch to push. Set `repo`, as `init github` does.")
    repository = Repository(plan.workspace)
    client = Client(find_account(repository), lambda line: say(line, aside=True))
    issue = approved_issue(client, labelling)

    withhold_token(plan)
    options = Options(yes, inputs={INPUT: issue.text}, untrusted_inputs=[INPUT])
    load_plan(layout, Journal(layout.journal).state, options.inputs)  # a plan without that input resets nothing
    _archive_another_run(layout, issue, yes=yes)
    proposal = Proposal(layout, options)
    require_no_approvals(proposal.plan, sandboxed=proposal.sandbox != "none")
    publisher, comment = Publisher(layout, repository, client), StatusComment(client, issue.number)

    def tell(own_words: str, quoted: str) -> None:
        comment.write(publisher.bodies.comment(own_words + _link_to_the_log(), quoted))

    try:
        code = _resolve(proposal, publisher, issue, tell, yes=yes)
    except BaseException as error:
        with contextlib.suppress(FleetError):  # the first error is the one to report
            tell("Fleet stopped before it had finished.", str(error) if isinstance(error, FleetError) else "")
        raise
    raise typer.Exit(code)


def _archive_another_run(layout: Layout, issue: "Issue", *, yes: bool) -> None:
    """On a machine that lives on, reset the run of another text, so that none of its work or spending carries over."""
    from fleet.engine.backup import lost_run
    from fleet.github.issues import INPUT
    from fleet.lifecycle.reset import reset

    state = Journal(layout.journal).state
    if not (lost_run(layout, state) or state.is_launched):
        return
    control.require_idle(layout, state)
    if state.launch.inputs.get(INPUT) == issue.text:
        return
    say("This folder holds the run of another issue, or of an earlier text. It is to be archived.", aside=True)
    if not yes:
        require_yes("Go ahead?")
    with control.commanding(layout):
        control.require_idle(layout, state := Journal(layout.journal).state)
        say(reset(layout, state, hard=False), aside=True)


def _resolve(
    proposal: "Proposal", publisher: "Publisher", issue: "Issue", tell: "Callable[[str, str], None]", *, yes: bool
) -> int:
    """Run the plan and ship it, and `tell` the issue how that goes. Returns the exit code."""
    from fleet.cli.following import Interruption, follow
    from fleet.cli.pull_request import issue_branch, issue_memo
    from fleet.cli.shipping import ShipOptions
    from fleet.cli.starting import start_unless_running
    from fleet.views.report.facts import gather
    from fleet.views.ship import describe

    layout, plan, journal = proposal.layout, proposal.plan, Journal(proposal.layout.journal)
    _, onto = publisher.fetch_base(plan.base)  # these two can fail before any spending
    publisher.origin.require_replaceable(issue_branch(plan.name, issue.number), onto)
    launch = proposal.to_run(again=True, events=[issue_memo(issue)])
    tell("Fleet is working on this issue.", "")
    interruption = Interruption()
    if not start_unless_running(layout, launch):
        raise FleetError("Another command has started this fleet meanwhile. Let it end, then run this again.")
    code = follow(layout, journal, interruption, quiet=True)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if not (stop := journal.state.stop) or stop.status not in ("completed", "failed") or interruption.number:
        why = (stop and stop.reason) or "it was cut off"
        say(f"The run did not come to its end, so nothing was pushed: {why}")
        tell("Fleet's run did not come to its end, so nothing was pushed.", why)
        return code or 1

    published = publisher.ship(ShipOptions(yes=yes), unattended=True)
    shipment, pull = published.shipment, published.pull
    report = gather(layout)
    failures = [f"{row.id} failed: {row.reason}" for row in report.status.workers if row.status == "FAILED"]
    messages = [f"The final message of {each.title}:\n\n{each.text}" for each in report.messages]
    lines = list(describe(shipment, layout, report.state))
    say([*lines, *published.lines()])
    if pull and shipment.incomplete:
        own_words = f"Fleet's work is in #{pull.number}. It is a draft, since it is incomplete or not approved."
        tell(own_words, "\n".join([shipment.incomplete, *failures]))
    elif pull:
        tell(f"Fleet's work is in #{pull.number}.", "")
    elif shipment.exit_code:
        tell("Fleet could not resolve this issue.", "\n\n".join(["\n".join([*lines, *failures]), *messages]))
    else:
        tell("Fleet changed nothing.", "\n\n".join(messages))
    return shipment.exit_code or code


def _link_to_the_log() -> str:
    parts = [os.environ.get(f"GITHUB_{name}") for name in ("SERVER_URL", "REPOSITORY", "RUN_ID")]
    return " [The log]({}/{}/actions/runs/{}).".format(*parts) if all(parts) else ""
