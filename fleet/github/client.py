"""GitHub's REST API: requests, paging, rate limits, and a clear message for each refusal."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import httpx2
from pydantic import BaseModel, TypeAdapter, ValidationError

from fleet.base.errors import FleetError
from fleet.base.text import clock, one_line
from fleet.github.account import Account

T = TypeVar("T")
_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28", "User-Agent": "fleet"}
_TRIES, _MOST_REDIRECTS, _MOST_PAGES = 3, 5, 100
_TIMEOUT = _LONGEST_WAIT = 60  # seconds


class GitHubError(FleetError):
    """GitHub's refusal of a request. A rate limit is not one."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class User(BaseModel):
    login: str
    type: str = "User"


class Client:
    """Requests for one account. `say` is told of each wait.

    No connection outlasts its request, since the supervisor is a fork of this process.
    """

    def __init__(self, account: Account, say: Callable[[str], None]) -> None:
        self.account, self._say = account, say
        self.repo = f"/repos/{account.repository}"  # how the path of most requests begins

    def ask(self, method: str, path: str, shape: type[T], doing: str, **body: object) -> T:
        """Make one request, and return its reply in this shape. `doing` completes "GitHub refused to ..."."""
        return _parsed(self._reply(method, self.account.api + path, doing, body), shape, doing)

    def pages(self, path: str, shape: type[list[T]], doing: str, **query: str) -> Iterator[T]:
        """Yield each entry of a list, from as many pages as it takes."""
        url = str(httpx2.URL(self.account.api + path, params={**query, "per_page": 100}))
        for _ in range(_MOST_PAGES):
            reply = self._reply("GET", url, doing, {})
            yield from _parsed(reply, shape, doing)
            if not (url := reply.links.get("next", {}).get("url", "")):
                return
        raise FleetError(f"Fleet could not {doing}: the list goes on for more than {_MOST_PAGES} pages.")

    def _reply(self, method: str, url: str, doing: str, body: dict[str, object]) -> httpx2.Response:
        """Return a successful reply. A POST that may have arrived is never sent again."""
        for tries_left in reversed(range(_TRIES)):
            reply = self._send(method, url, doing, body)
            if reply.is_success:
                return reply
            if (wait := _rate_limit_wait(reply)) is not None:
                if wait > _LONGEST_WAIT or not tries_left:
                    until = clock(time.time() + wait, dated=True)
                    raise FleetError(f"Fleet could not {doing}: GitHub's rate limit. Try again after {until}.")
                self._say(f"GitHub's rate limit is reached. Waiting {wait:.0f}s.")
                time.sleep(wait)
            elif reply.is_server_error and method != "POST" and tries_left:
                time.sleep(1)
            else:
                break
        raise self._refusal(reply, doing)

    def _send(self, method: str, url: str, doing: str, body: dict[str, object]) -> httpx2.Response:
        """Send a request, and follow redirects. Every request passes here, and none leaves the API's own host."""
        api = httpx2.URL(self.account.api)
        headers = {**_HEADERS, "Authorization": f"Bearer {self.account.token}"}
        try:
            for _ in range(_MOST_REDIRECTS):
                target = api.join(url)
                if (target.scheme, target.netloc) != (api.scheme, api.netloc):
                    raise FleetError(
                        f"GitHub pointed fleet to {target.scheme}://{one_line(target.netloc.decode())}, where it will "
                        f"not send the token, so it could not {doing}. Check GITHUB_API_URL."
                    )
                reply = httpx2.request(method, target, headers=headers, json=body or None, timeout=_TIMEOUT)
                if not reply.has_redirect_location:  # a renamed repository has one
                    break
                url = str(target.join(reply.headers["location"]))
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            why = self._shown(str(error) or type(error).__name__)
            raise FleetError(f"Fleet got no answer from {api} ({why}), so it could not {doing}. Try again.") from None
        return reply

    def _refusal(self, reply: httpx2.Response, doing: str) -> GitHubError:
        source, repository, status = self.account.token_source, self.account.repository, reply.status_code
        fixes = {
            401: f"The token from {source} is wrong or has expired. Give another.",
            403: f"The token from {source} needs write access to the contents, issues and pull requests of "
            f"{repository}. In Actions, the repository's settings must also allow workflows to create pull requests.",
            404: f"It does not exist in {repository}, or the token from {source} cannot see it. Check both.",
            410: "It was deleted, or the repository has issues switched off.",
            422: "Mend that, then try again.",
        }
        said = self._shown(_complaint(reply))
        return GitHubError(status, f"GitHub refused to {doing} ({status}: {said}). {fixes.get(status, 'Try again.')}")

    def _shown(self, text: str) -> str:
        return one_line(text.replace(self.account.token, "[redacted]"), 500)


def _parsed(reply: httpx2.Response, shape: type[T], doing: str) -> T:
    try:
        return TypeAdapter(shape).validate_json(reply.content)
    except ValidationError:
        raise FleetError(f"Fleet could not {doing}: the reply is not one of GitHub's. Check GITHUB_API_URL.") from None


def _complaint(reply: httpx2.Response) -> str:
    """Return what GitHub says is wrong."""
    try:
        said = reply.json()
        details = [
            each if isinstance(each, str) else each.get("message") or f"{each.get('field')} is {each.get('code')}"
            for each in said.get("errors", ())
        ]
        return "; ".join([said["message"], *details])
    except (ValueError, LookupError, TypeError, AttributeError):
        return reply.reason_phrase


def _rate_limit_wait(reply: httpx2.Response) -> float | None:
    """Return the seconds for which GitHub asks to be left alone, or None if this is no rate limit."""
    if reply.status_code not in (403, 429):
        return None
    after, reset = reply.headers.get("retry-after", ""), reply.headers.get("x-ratelimit-reset", "")
    if after.isdecimal():
        return int(after)
    if reply.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(0, int(reset) - time.time()) + 1
    return _LONGEST_WAIT if reply.status_code == 429 or "rate limit" in _complaint(reply).lower() else None
