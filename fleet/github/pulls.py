"""Pushing a branch and opening its pull request. Doing so again, after any failure, makes no second one."""

from typing import NamedTuple

from pydantic import BaseModel

from fleet.base.errors import FleetError
from fleet.github.client import Client, GitHubError
from fleet.github.origin import Origin


class HostedRepository(BaseModel):
    full_name: str  # as it is now, if it was renamed
    default_branch: str


class PullBranch(BaseModel):
    ref: str


class Pull(BaseModel):
    number: int
    html_url: str
    head: PullBranch
    base: PullBranch
    draft: bool = False


class PullRequest(NamedTuple):
    """What to push, and what its pull request should say."""

    commit: str
    branch: str
    base: str
    title: str
    body: str
    draft: bool
    is_unfinished: bool  # then it must never be in a pull request that is ready for review


def read_repository(client: Client) -> HostedRepository:
    return client.ask("GET", client.repo, HostedRepository, "show the repository")


def publish(client: Client, origin: Origin, hosted: HostedRepository, wanted: PullRequest) -> tuple[Pull, bool]:
    """Push, then open the pull request or update the open one. Returns it, and whether it is new."""
    pull = open_pull(client, hosted, wanted.branch, wanted.base)
    if pull and wanted.is_unfinished and not pull.draft:  # the REST API cannot make it one
        raise FleetError(
            f"This work is unfinished, and pull request #{pull.number} is not a draft, so nothing was pushed. "
            f"Finish the work, or convert {pull.html_url} to a draft. Then try again."
        )
    origin.push(wanted.commit, wanted.branch, wanted.base)
    try:
        return _open_or_update(client, hosted, wanted, pull)
    except FleetError as error:
        raise FleetError(f"{error} The branch {wanted.branch} is pushed; trying again makes no duplicate.") from None


def _open_or_update(
    client: Client, hosted: HostedRepository, wanted: PullRequest, pull: Pull | None
) -> tuple[Pull, bool]:
    path, fields = f"{client.repo}/pulls", {"title": wanted.title, "body": wanted.body, "base": wanted.base}
    if not pull:
        new = {**fields, "head": wanted.branch, "draft": wanted.draft or wanted.is_unfinished}
        try:
            return client.ask("POST", path, Pull, "open the pull request", **new), True
        except GitHubError as error:  # it may have been opened meanwhile
            if error.status != 422 or not (pull := open_pull(client, hosted, wanted.branch, wanted.base)):
                raise
    return client.ask("PATCH", f"{path}/{pull.number}", Pull, f"update pull request #{pull.number}", **fields), False


def open_pull(client: Client, hosted: HostedRepository, branch: str, base: str) -> Pull | None:
    """Return the branch's open pull request. Of several, it is the one onto the same base."""
    head = f"{hosted.full_name.partition('/')[0]}:{branch}"
    pulls = client.pages(f"{client.repo}/pulls", list[Pull], "list the pull requests", state="open", head=head)
    own = (pull for pull in pulls if pull.head.ref == branch)
    return min(own, key=lambda pull: pull.base.ref != base, default=None)
