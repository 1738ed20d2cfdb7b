"""Shipping as a pull request, for `ship --pr` and `github-event`."""

from collections.abc import Iterator
from typing import NamedTuple

from fleet.base.digest import digest
from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.base.text import one_line, some
from fleet.cli.arguments import launched
from fleet.cli.shipping import ShipOptions, build_ship_branch
from fleet.engine.events import Memo
from fleet.engine.state import State
from fleet.github.bodies import Bodies
from fleet.github.client import Client
from fleet.github.issues import INPUT, Issue
from fleet.github.origin import Origin, changes_to_workflows
from fleet.github.pulls import Pull, PullRequest, open_pull, publish, read_repository
from fleet.repo.repository import Repository
from fleet.starters.task_folder import issue_of
from fleet.views.report.facts import gather
from fleet.views.ship import Shipment, describe

_EVENTS_ISSUE = "github-event/issue"  # a memo: its number, and a digest of its text


class Published(NamedTuple):
    """What came of shipping as a pull request. There is none if the shipment has no commit."""

    shipment: Shipment
    pull: Pull | None = None
    is_new: bool = False

    def lines(self, *, draft: bool = False) -> Iterator[str]:
        """Yield what became of the pull request. `draft` is whether one was asked for."""
        if not (pull := self.pull):
            yield "Nothing was pushed, and no pull request was opened or changed."
            return
        if pull.draft and not (draft or self.shipment.incomplete):
            yield "The work is complete, but its pull request stays a draft until you mark it ready for review."
        elif draft and not pull.draft:
            yield "Its pull request stays ready for review. To make it a draft, use GitHub's pages or `gh`."
        yield f"{'Opened' if self.is_new else 'Updated'} {'draft ' * pull.draft}pull request: {one_line(pull.html_url)}"


def issue_branch(fleet: str, issue: int) -> str:
    """Return the branch on `origin` for an issue that an event brought. One plan serves every issue."""
    return f"fleet/{fleet}/issue-{issue}"


def issue_memo(issue: Issue) -> Memo:
    """Return the record by which a later `ship --pr` finds the branch of the issue that an event brought."""
    return Memo(_EVENTS_ISSUE, [issue.number, digest(issue.text)])


def _events_issue(state: State) -> int | None:
    """Return the number of the issue that an event brought, unless the fleet has been given another text since."""
    number, text = state.memos.get(_EVENTS_ISSUE, (None, None))
    return number if text == digest(state.launch.inputs.get(INPUT)) else None


class Publisher:
    """A fleet's way to GitHub. Making one shows that the token works."""

    def __init__(self, layout: Layout, repository: Repository, client: Client) -> None:
        self._layout, self._repository, self._client = layout, repository, client
        self.origin = Origin(repository, client.account)
        self.bodies = Bodies(layout.root, repository.top)
        self._hosted = read_repository(client)

    def fetch_base(self, name: str | None) -> tuple[str, str]:
        """Fetch the upstream of this branch, or of the current one. Returns its names on `origin` and here."""
        upstream = self.origin.upstream_of(name if name and name != "HEAD" else self._repository.current_branch())
        base = self._hosted.default_branch if upstream == "HEAD" else upstream
        if not (fetched := self.origin.fetch(base)):
            raise FleetError(
                f"origin has no branch {one_line(base)} for the pull request to go onto. "
                "Push that branch, or name another with --onto."
            )
        return base, fetched

    def ship(self, options: ShipOptions, *, draft: bool = False, unattended: bool = False) -> Published:
        """Ship onto the upstream branch as it is now, push, and open or update the pull request.

        An `unattended` ship, as that of `github-event` is, pushes no change under .github/.
        """
        layout, state = self._layout, launched(self._layout)
        launch, issue = state.launch, _events_issue(state)
        if options.onto == "":
            raise FleetError("--onto is empty. Name a branch, or leave it out.")
        base, onto = self.fetch_base(options.onto or launch.base_name)
        shipment = build_ship_branch(layout, options._replace(onto=onto))
        branch = issue_branch(launch.name, issue) if issue else shipment.branch
        if not shipment.commit:
            if pull := open_pull(self._client, self._hosted, branch, base):
                stale = (
                    f"Pull request #{pull.number} is open, and still holds the earlier work: {one_line(pull.html_url)}"
                )
                shipment = shipment._replace(notices=(*shipment.notices, stale))
            return Published(shipment)
        if unattended and (paths := changes_to_workflows(self._repository, shipment.onto, shipment.commit)):
            failure = f"an issue may not change what is under .github/, and this work changes {some(paths)}"
            return Published(shipment._replace(commit=None, failure=failure))
        is_unfinished, closes = bool(shipment.incomplete), issue or issue_of(layout)
        shipped = describe(shipment._replace(branch=branch), layout, launched(layout))
        title = self.bodies.title(launch.inputs.get(INPUT, "").partition("\n")[0] if closes else shipment.title)
        body = self.bodies.pull_request(gather(layout), shipped, closes, is_unfinished=is_unfinished)
        wanted = PullRequest(shipment.commit, branch, base, title, body, draft, is_unfinished)
        return Published(shipment, *publish(self._client, self.origin, self._hosted, wanted))
