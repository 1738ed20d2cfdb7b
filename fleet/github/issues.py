"""Issues: reading one, and keeping fleet's one comment on it."""

from functools import cached_property

from pydantic import BaseModel

from fleet.base.errors import FleetError
from fleet.github.client import Client, GitHubError, User

INPUT = "issue"  # the plan's input that holds an issue's text
_MARK = "<!-- fleet -->\n"


class IssueLabel(BaseModel):
    name: str = ""


class Issue(BaseModel):
    number: int
    title: str
    body: str | None = None
    state: str = "open"
    user: User | None = None
    labels: list[IssueLabel | str] = []
    pull_request: object = None  # to GitHub, each pull request is an issue too

    @property
    def text(self) -> str:
        return f"{self.title}\n\n{self.body}" if self.body else self.title

    def has_label(self, name: str) -> bool:
        return any(name == (label if isinstance(label, str) else label.name) for label in self.labels)


class Comment(BaseModel):
    id: int
    body: str = ""
    user: User | None = None


def read_issue(client: Client, number: int) -> Issue:
    issue = client.ask("GET", f"{client.repo}/issues/{number}", Issue, f"show issue #{number}")
    if issue.pull_request is not None:
        raise FleetError(f"#{number} of {client.account.repository} is a pull request. Give an issue's number.")
    return issue


class StatusComment:
    """Fleet's comment on an issue. An earlier run's is used again."""

    def __init__(self, client: Client, issue: int) -> None:
        self._client, self._path = client, f"{client.repo}/issues/{issue}/comments"
        self._doing = f"comment on issue #{issue}"

    def write(self, text: str) -> None:
        """Put this text in it. It is looked for each time, since someone may have deleted it."""
        client, comments = self._client, self._client.pages(self._path, list[Comment], self._doing)
        if own := next(filter(self._is_own, comments), None):
            client.ask("PATCH", f"{client.repo}/issues/comments/{own.id}", Comment, self._doing, body=_MARK + text)
        else:
            client.ask("POST", self._path, Comment, self._doing, body=_MARK + text)

    def _is_own(self, comment: Comment) -> bool:
        """Whether fleet wrote it. Anyone can copy the mark, and could then edit what fleet seems to say."""
        if not (comment.body.startswith(_MARK.strip()) and comment.user):
            return False
        return comment.user.login == self._login if self._login else comment.user.type == "Bot"

    @cached_property
    def _login(self) -> str | None:
        """The token's user. None for an app's token, such as that of Actions, which may not ask."""
        try:
            return self._client.ask("GET", "/user", User, "name the token's user").login
        except GitHubError as error:
            if error.status in (403, 404):
                return None
            raise
