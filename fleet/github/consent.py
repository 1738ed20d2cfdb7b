"""The consent gate: an issue starts nothing until someone with write access has labelled exactly its text."""

from pathlib import Path
from typing import NoReturn
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from fleet.base.errors import FleetError
from fleet.base.text import one_line
from fleet.github.client import Client, GitHubError, User
from fleet.github.issues import Issue, IssueLabel, read_issue
from fleet.spec.grants import approval_reason
from fleet.spec.plan import Plan

LABEL = "fleet:approved"
_RELABEL = f"To approve it as it is now, remove the label {LABEL} and apply it again."


class EventRepository(BaseModel):
    full_name: str


class Labelling(BaseModel):
    """The event in which someone put a label on an issue, or took one off."""

    action: str
    label: IssueLabel
    issue: Issue
    sender: User
    repository: EventRepository | None = None


class Permission(BaseModel):
    permission: str  # admin, write, read or none: GitHub maps every other role to one of these


def read_event(path: Path) -> Labelling:
    """Return the event in this file, if it is the label being applied to an issue."""
    try:
        event = Labelling.model_validate_json(path.read_bytes())
    except OSError as error:
        raise FleetError(f"The event in {path} cannot be read ({error.strerror}). Name its file.") from None
    except ValidationError:
        _refuse(f"{path} does not hold an event in which an issue was labelled.")
    if event.action != "labeled" or event.label.name != LABEL:
        _refuse(f"The event is not the label {LABEL} being applied.")
    return event


def approved_issue(client: Client, event: Labelling) -> Issue:
    """Return the event's issue, if GitHub says that its approval holds now."""
    repository, number = client.account.repository, event.issue.number
    if event.repository and event.repository.full_name.lower() != repository.lower():
        _refuse(f"The event is of {one_line(event.repository.full_name)}, and this is {repository}.")
    now = read_issue(client, number)
    if not _may_write(client, event.sender.login):
        _refuse(f"{one_line(event.sender.login)} applied the label, and has no write access to {repository}.")
    if not now.has_label(LABEL):
        _refuse(f"Issue #{number} no longer has the label {LABEL}.")
    if (now.title, now.body or "") != (event.issue.title, event.issue.body or ""):
        _refuse(f"Issue #{number} was edited after it was labelled. {_RELABEL}")
    if now.state != "open":
        _refuse(f"Issue #{number} is closed.")
    return event.issue


def require_no_approvals(plan: Plan, *, sandboxed: bool) -> None:
    """Refuse a plan in which a worker would wait for `fleet approve`. The label does not stand in for that."""
    for worker in plan.workers.values():
        if why := "it has needs_approval" if worker.needs_approval else approval_reason(plan, worker, sandboxed):
            _refuse(f"The worker {worker.id} would wait for approval, and nobody is there: {why}. Change the plan.")


def _may_write(client: Client, login: str) -> bool:
    path = f"{client.repo}/collaborators/{quote(login, safe='')}/permission"
    try:
        found = client.ask("GET", path, Permission, f"say what {one_line(login)} may do")
    except GitHubError as error:
        if error.status == 404:
            return False
        raise
    return found.permission in ("admin", "write")


def _refuse(why: str) -> NoReturn:
    raise FleetError(f"{why} Nothing was started.")
