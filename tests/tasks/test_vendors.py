"""What becomes of a fleet when a vendor refuses: limits, stopped accounts, renewed logins and lost conversations."""

import json
import os
import time

import pytest

from fleet.agents.api_errors import http_error
from fleet.engine.slots import Slots
from fleet.runner.job import JobFolder
from tests.support.fake_host import Ends
from tests.tasks.test_agent import worker

LIMIT = Ends("429 Slow down.", "rate_limit")
REFUSED = Ends("401 No.", "expired", session="s")
ONE_AT_A_TIME = {"max_concurrent": 1}


def in_turn(*endings):
    """Each job ends as the next of these says, and any further job succeeds."""
    rest = iter(endings)
    return lambda job: next(rest, None)


def error(status, message):
    cause, reason, _ = http_error(status, message)
    return Ends(reason, cause)


def test_a_limit_that_waiting_cannot_cure_uses_no_retry_and_stops_no_other_worker(fake):
    too_large = error(429, "Request too large for gpt-5.5 on tokens per min (TPM): Limit 30000, Requested 40000.")
    fake.plan(in_turn(too_large, "fine"), worker(retries=3), worker("b"), config=ONE_AT_A_TIME).run()
    assert (fake.titles, fake.statuses) == (["a", "b"], {"a": "FAILED", "b": "DONE"})
    assert "larger than the rate limit" in fake.rows["a"].reason


def test_a_stopped_account_is_one_error_and_other_accounts_go_on(fake):
    stop = error(400, "You have reached your specified workspace API usage limits.")
    workers = worker(retries=3), worker("b"), worker("c", provider="codex")
    fake.plan(in_turn(stop, "fine"), *workers, config=ONE_AT_A_TIME).run()
    assert (fake.titles, fake.statuses) == (["a", "c"], {"a": "FAILED", "b": "SKIPPED", "c": "DONE"})
    assert fake.rows["b"].reason == "claude has a stopped account (see the worker a)"


def test_twenty_limits_in_a_row_pause_the_fleet_and_a_resume_counts_afresh(fake):
    stop = fake.plan(in_turn(*[LIMIT] * 39, "fine"), worker(retries=0)).run()
    assert (stop.status, len(fake.host.jobs)) == ("paused", 20) and "20 times in a row" in stop.reason
    assert "Slow down." in stop.reason and fake.steer().status == "completed"


def test_limits_with_progress_between_them_do_not_pause(fake):
    endings = *[LIMIT] * 10, LIMIT._replace(cost=0.01), *[LIMIT] * 10, "fine"
    assert fake.plan(in_turn(*endings), worker(retries=0)).run().status == "completed"


def test_a_reset_time_that_keeps_proving_false_gets_longer_waits_and_after_a_day_a_pause(fake, monkeypatch):
    waits, write_end = [], JobFolder.write_end
    monkeypatch.setattr(JobFolder, "write_end", lambda folder, end: write_end(folder, end._replace(retry_at=8.0)))
    monkeypatch.setattr(Slots, "limit", lambda slots, account, until: waits.append(until - 1))
    assert fake.plan(lambda job: LIMIT, worker()).run().status == "paused"
    assert waits[:7] == [7, 7, 7, 7, 10, 20, 40] and sum(waits) > 86400


@pytest.fixture
def log_in(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "CLAUDE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    expires = (time.time() + 86400) * 1000

    def save(token):
        saved = {"claudeAiOauth": {"accessToken": f"dummy-token-{token}", "expiresAt": expires}}
        (tmp_path / ".credentials.json").write_text(json.dumps(saved))

    save("first")
    return save


def test_a_refused_token_that_was_renewed_meanwhile_goes_on_and_is_not_stored(fake, log_in):
    fake.plan(lambda job: "fine" if job.resumes else log_in("second") or REFUSED, worker(retries=0))
    assert (fake.run().status, len(fake.host.jobs)) == ("completed", 2)
    assert not any(b"dummy-token" in path.read_bytes() for path in fake.root.rglob("*") if path.is_file())


def test_a_refused_token_that_is_unchanged_pauses_with_the_fix(fake, log_in):
    stop = fake.plan(lambda job: log_in("first") or REFUSED, worker()).run()
    assert (stop.status, len(fake.host.jobs)) == ("paused", 1)
    assert "401 No." in stop.reason and "claude setup-token" in stop.reason


def test_a_token_that_was_renewed_while_the_worker_queued_is_not_tried_twice(fake, log_in):
    fake.plan(
        lambda job: log_in("second") if job.title == "a" else REFUSED, worker(), worker("b"), config=ONE_AT_A_TIME
    )
    assert (fake.run().status, fake.titles) == ("paused", ["a", "b"])


def test_tokens_that_keep_changing_and_are_all_refused_pause(fake, log_in):
    stop = fake.plan(lambda job: log_in(job.key) or REFUSED, worker()).run()
    assert (stop.status, len(fake.host.jobs)) == ("paused", 3)


@pytest.mark.parametrize(
    ("endings", "why"),
    [
        ([Ends("unknown option", "failed"), "fine"], "unknown option"),
        ([Ends(session="another")], "claude no longer had it"),
        ([Ends(session="s")], None),
    ],
)
def test_a_conversation_that_could_not_be_continued_is_a_notice(fake, endings, why):
    assert fake.plan(in_turn(LIMIT._replace(session="s"), *endings), worker(retries=0)).run().status == "completed"
    expected = [f"a could not continue its conversation ({why}), and began a new one."] if why else []
    assert list(fake.state.notices) == expected
