"""Each condition of the consent gate. tests/github/test_commands.py shows that a refusal starts nothing."""

import json

import pytest

from fleet.base.errors import FleetError
from fleet.github.consent import approved_issue, read_event
from tests.support.github import refusal


@pytest.fixture
def issue(hub):
    return hub.add_issue(7, "Title", "Body")


@pytest.fixture
def gate(client, issue, tmp_path):
    def gate(event):
        (tmp_path / "event.json").write_text(json.dumps(event))
        return approved_issue(client, read_event(tmp_path / "event.json")).text

    return gate


def refuses(gate, event, why):
    with pytest.raises(FleetError, match=f"{why}.* Nothing was started"):
        gate(event)


def test_only_the_label_being_applied_to_this_repositorys_issue_counts(hub, gate):
    event = hub.labelled(7)
    assert gate(event) == "Title\n\nBody"
    refuses(gate, hub.labelled(7, label="bug"), "is not the label")
    refuses(gate, {**event, "action": "unlabeled"}, "is not the label")
    refuses(gate, {**event, "repository": {"full_name": "stranger/shop"}}, "is of stranger/shop")
    for other in ({**event, "label": None}, {**event, "issue": None}, [], "text"):
        refuses(gate, other, "does not hold an event")


def test_the_sender_must_have_write_access_now(hub, gate):
    event = hub.labelled(7)
    for permission in ("admin", "write"):
        hub.permissions["maintainer"] = permission
        assert gate(event)
    for permission in ("read", "none", None):
        hub.permissions["maintainer"] = permission
        refuses(gate, event, "maintainer applied the label, and has no write access")


def test_it_fails_closed_if_github_will_not_say(hub, gate):
    hub.before["permission"] = [refusal(403)]
    with pytest.raises(FleetError, match="refused to say what maintainer may do"):
        gate(hub.labelled(7))


def test_the_label_must_still_be_there(hub, gate, issue):
    event = hub.labelled(7)
    issue["labels"] = [{"name": "bug"}]
    refuses(gate, event, "no longer has the label")


def test_the_text_must_still_be_the_one_that_was_labelled(hub, gate, issue):
    event = hub.labelled(7)
    for title, body in (("Title!", "Body"), ("Title", "Body "), ("Title", None), ("Title\n\nBody", None)):
        issue.update(title=title, body=body)
        refuses(gate, event, "was edited after it was labelled")
    assert gate(hub.labelled(7)) == "Title\n\nBody"


def test_a_closed_issue_starts_nothing(hub, gate, issue):
    event = hub.labelled(7)
    issue["state"] = "closed"
    refuses(gate, event, "is closed")
