"""The API's client, and fleet's comment, against the stand-in."""

import time
from dataclasses import replace

import jsonschema
import pytest

from fleet.base.errors import FleetError
from fleet.github.client import Client
from fleet.github.issues import StatusComment, read_issue
from tests.support import openapi
from tests.support.github import BOT, TOKEN, Reply, refusal


@pytest.fixture(autouse=True)
def waits(hub, monkeypatch):
    """The seconds that the client would have slept. The stand-in has issue 7."""
    hub.add_issue(7, "Title", "Body")
    monkeypatch.setattr(time, "sleep", (waits := []).append)
    return waits


def test_the_description_refuses_a_wrong_request_or_reply():
    opening = openapi.Operation("POST /repos/{owner}/{repo}/pulls")
    opening.check_request({}, {"head": "a", "base": "b"})
    for body in ({"head": "a"}, {"head": "a", "base": "b", "draft": "yes"}, {"head": "a", "base": "b", "drat": True}):
        with pytest.raises(jsonschema.ValidationError):
            opening.check_request({}, body)
    with pytest.raises(jsonschema.ValidationError):
        opening.reply(201, {"number": "7"})


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (refusal(401, f"Bad {TOKEN}"), r"\(401: Bad \[redacted\]\). The token from GH_TOKEN is wrong or has expired"),
        (refusal(403, "Not accessible"), r"\(403: Not accessible\). The token from GH_TOKEN needs write access"),
        (refusal(404, "\x1b[2J"), r"show issue #7 \(404: \\x1b\[2J\). It does not exist in octo/shop, or the token"),
        (lambda _: None, "got no answer"),
    ],
)
def test_a_refusal_names_its_cause_and_is_not_repeated(hub, client, reply, said):
    hub.before["issue"] = [reply]
    with pytest.raises(FleetError, match=said):
        read_issue(client, 7)
    assert hub.calls == ["issue"] and read_issue(client, 7).text == "Title\n\nBody"


@pytest.mark.parametrize(
    ("limit", "wait"),
    [
        (refusal(429, retry_after="7"), 7),
        (refusal(403, x_ratelimit_remaining="0", x_ratelimit_reset="1"), 1),
        (refusal(403, "You have exceeded a secondary rate limit"), 60),
    ],
)
def test_a_short_rate_limit_is_waited_out(hub, client, waits, limit, wait):
    hub.before["add_comment"] = [limit]
    StatusComment(client, 7).write("Hello")
    assert waits == [wait] and len(hub.comments) == 1


def test_a_long_or_lasting_rate_limit_says_when_to_try_again(hub, client, waits):
    in_2100 = refusal(403, x_ratelimit_remaining="0", x_ratelimit_reset="4110000000")
    hub.before["issue"] = [in_2100, *[refusal(429, retry_after="2")] * 3]
    for when in ("2100-", ""):
        with pytest.raises(FleetError, match=f"rate limit. Try again after {when}"):
            read_issue(client, 7)
    assert waits == [2, 2]


def test_a_server_error_is_retried_unless_that_could_post_twice(hub, client):
    hub.before = {"list_comments": [refusal(502)], "add_comment": [lambda real: real() and refusal(502)]}
    with pytest.raises(FleetError, match=r"comment on issue #7 \(502"):
        StatusComment(client, 7).write("One")
    StatusComment(client, 7).write("Two")
    assert [each["body"][-3:] for each in hub.comments] == ["Two"]


def test_the_token_follows_no_redirect_or_paging_link_to_another_host(hub, client, elsewhere):
    there = f"{elsewhere.api}/repos/octo/shop/issues/7"
    hub.before["issue"] = [refusal(301, Location=there)]
    hub.before["list_comments"] = [Reply(200, [], {"Link": f'<{there}/comments>; rel="next"'})]
    for ask in (lambda: read_issue(client, 7), lambda: StatusComment(client, 7).write("Hello")):
        with pytest.raises(FleetError, match="where it will not send the token"):
            ask()
    assert elsewhere.authorizations == []
    hub.name = "octo/renamed"
    assert read_issue(client, 7).title == "Title"


def test_a_pull_request_is_no_issue(hub, client):
    hub.issues[7]["pull_request"] = {}
    with pytest.raises(FleetError, match="is a pull request"):
        read_issue(client, 7)


def test_another_repository_is_not_found(hub, client):
    with pytest.raises(FleetError, match="does not exist in octo/other"):
        read_issue(Client(replace(client.account, repository="octo/other"), print), 7)


@pytest.mark.parametrize("user", [BOT, {"login": "maintainer", "type": "User"}])
def test_fleets_one_comment_is_found_on_any_page_and_a_strangers_copy_is_not_taken_for_it(hub, client, user):
    hub.page_size, hub.user = 2, {"login": "stranger", "type": "User"}
    StatusComment(client, 7).write("Forged")
    hub.comments += [{**hub.comments[0], "id": n, "user": user, "body": "Chat"} for n in (1, 2, 3)]
    hub.user = user
    for text in ("First", "Second"):
        StatusComment(client, 7).write(text)
    assert [each["body"].split("\n")[-1] for each in hub.comments] == ["Forged", "Chat", "Chat", "Chat", "Second"]
