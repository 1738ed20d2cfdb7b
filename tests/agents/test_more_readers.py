"""The readers of gemini and opencode, on events that the scripted model does not bring about."""

import json
import time

import pytest

from fleet.agents.gemini.reader import GeminiReader
from fleet.agents.opencode.reader import OpencodeReader
from tests.agents.test_readers import MENTION, REQUEST, feed, one_priced_model  # noqa: F401

CALL = {"type": "tool_use", "tool_name": "glob", "parameters": {"pattern": "*"}}
SUCCESS = {"type": "result", "status": "success", "stats": {"input_tokens": 100}}
BEGUN = {"type": "request", "model": "priced"}, {"type": "step_start", "sessionID": "s"}


def record(path, name, **attributes):
    with path.open("a") as file:
        print(json.dumps({"attributes": {"event.name": f"gemini_cli.{name}", **attributes}}, indent=2), file=file)


def said(text):
    return {"type": "message", "role": "assistant", "content": text}


def test_gemini_counts_side_requests_and_a_turn_once_it_is_paid_for(tmp_path):
    reader = GeminiReader(REQUEST, usage := tmp_path / "usage")
    assert feed(reader, said("Look"), said("ing."), CALL, CALL)[0] == ("say", "Looking.")
    record(usage, "api_response", model="priced", role="utility_router", input_token_count=100)
    record(usage, "api_error", role="utility_tool", status_code=429, error="Too many searches")
    reader.poll()
    assert (reader.cost, reader.turns, reader.hopeless) == (pytest.approx(0.1), 0, False)
    tokens = {"input_token_count": 100, "cached_content_token_count": 60, "thoughts_token_count": 200}
    record(usage, "api_response", model="priced", role="main", **tokens)
    feed(reader, {"type": "tool_result"}, said(MENTION), SUCCESS)
    assert (reader.cost, reader.turns, reader.output_tokens) == (pytest.approx(0.4), 1, 200)
    assert (reader.conclude(0, "").cause, reader.message) == ("ok", MENTION)


def test_gemini_without_a_record_has_an_unknown_cost(tmp_path):
    reader = GeminiReader(REQUEST, tmp_path / "usage")
    feed(reader, said("Done."), SUCCESS)
    assert (reader.conclude(0, "").cause, reader.cost, reader.input_tokens) == ("ok", None, 100)


def test_gemini_that_gave_up_has_not_succeeded(tmp_path):
    reader = GeminiReader(REQUEST, tmp_path / "usage")
    feed(reader, said("Again."), {"type": "error", "message": "Loop detected, stopping execution"}, SUCCESS)
    assert reader.conclude(0, "")[:2] == ("failed", "Loop detected, stopping execution")


@pytest.mark.parametrize(("status", "cause"), [(401, "expired"), (429, "rate_limit"), (500, None)])
def test_gemini_is_stopped_when_a_retry_is_in_vain(tmp_path, status, cause):
    reader = GeminiReader(REQUEST, usage := tmp_path / "usage", subscription=True)
    record(usage, "api_error", role="main", status_code=status, error=json.dumps({"error": {"message": "No."}}))
    reader.poll()
    assert reader.hopeless == bool(cause)
    feed(reader, {"type": "result", "status": "error", "error": {"message": "Cancelled."}})
    assert reader.conclude(None, "")[:2] == ((cause, f"{status} No.") if cause else ("failed", "Cancelled."))


@pytest.mark.parametrize("recorded_first", [True, False])
def test_geminis_error_keeps_its_status_whichever_comes_first(tmp_path, recorded_first):
    reader, error = GeminiReader(REQUEST, usage := tmp_path / "usage"), '{"error": {"message": "invalid API key"}}'
    result = {"type": "result", "status": "error", "error": {"message": f"[API Error: {error}]"}}
    if not recorded_first:
        assert feed(reader, result) == [("error", "invalid API key")]
    record(usage, "api_error", role="main", status_code=401, error=error)
    if recorded_first:
        feed(reader, result)
    assert reader.conclude(145, "")[:2] == ("login", "401 invalid API key")


def step(kind, reason=""):
    return {"type": kind, "part": {"reason": reason, "cost": 0, "tokens": {"input": 100, "reasoning": 200}}}


def test_opencode_pays_once_for_each_response_finished_or_not():
    reader = OpencodeReader(REQUEST, {})
    feed(reader, *BEGUN, step("usage"), {"type": "tool_use"}, step("step_finish", "stop"), *BEGUN, step("usage"))
    assert (reader.cost, reader.turns, reader.session) == (pytest.approx(0.3), 1, "s")
    assert (reader.conclude(None, "").cause, reader.cost) == ("failed", pytest.approx(0.6))


def test_opencodes_own_events_may_lag_behind_the_plugins():
    reader, (request, start) = OpencodeReader(REQUEST, {}), BEGUN
    broken = request, step("usage"), {"type": "retry", "status": 500, "message": "Oops"}
    feed(reader, request, step("usage"), step("usage"), *broken, request, step("usage"), {"type": "idle"})
    feed(reader, start, step("step_finish", "tool-calls"), start)
    assert not reader.finished
    feed(reader, step("step_finish", "stop"))
    assert reader.finished
    for exit_code in (None, 0):
        assert (reader.conclude(exit_code, "").cause, reader.cost) == ("ok", pytest.approx(0.9))

    killed = OpencodeReader(REQUEST, {})
    feed(killed, request, step("usage"), request, step("usage"), start, step("step_finish", "tool-calls"))
    assert (killed.conclude(None, "").cause, killed.cost) == ("failed", pytest.approx(0.6))


@pytest.mark.parametrize(("reason", "cause"), [("stop", "ok"), ("length", "failed")])
def test_opencode_recovers_from_an_error_but_not_from_an_answer_cut_short(reason, cause):
    reader = OpencodeReader(REQUEST, {})
    answer = {"type": "text", "part": {"text": MENTION}}
    feed(reader, {"type": "retry", "status": 500, "message": "Oops"}, *BEGUN, answer, step("step_finish", reason))
    assert (reader.conclude(0, "").cause, reader.message, reader.hopeless) == (cause, MENTION, False)


def test_opencode_waits_as_long_as_the_provider_asks():
    reader, before = OpencodeReader(REQUEST, {}), time.time()
    feed(reader, {"type": "retry", "status": 429, "message": "Later", "wait": 600})
    assert reader.hopeless and before + 600 <= reader.conclude(None, "").retry_at <= time.time() + 600


def test_opencode_without_fleets_plugin_is_stopped():
    reader = OpencodeReader(REQUEST, {})
    feed(reader, BEGUN[1], step("step_finish", "stop"))
    assert reader.hopeless and "plugin" in reader.conclude(None, "").reason
