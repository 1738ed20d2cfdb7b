import json

import genai_prices
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.agents.prices import Usage
from fleet.runner.gateway import usage as module
from fleet.runner.gateway.usage import UsageReader
from tests.support.model_server import DIALECTS, Step, event_stream, whole_answer

FORMATS = {"messages": "messages", "responses": "responses", "chat": "completions", "gemini": "generateContent"}
STEP = Step("Some text, é.").using(input=1000, output=200, cache_read=5000)
GUESS = Usage(input=77)


def total(format, *chunks):
    reader = UsageReader(format)
    for chunk in chunks:
        reader.feed(chunk.encode() if isinstance(chunk, str) else chunk, is_last=False)
    reader.feed(b"", is_last=True)
    return reader.total(GUESS)


def events(format, step=STEP):
    return list(DIALECTS[FORMATS[format]](step, "a-model"))


@given(st.sampled_from(list(FORMATS)), st.sampled_from(["\n", "\r\n"]), st.booleans(), st.lists(st.integers(0, 1200)))
def test_the_count_is_the_same_wherever_the_bytes_are_split(format, newline, streams, cuts):
    whole = json.dumps(whole_answer(DIALECTS[FORMATS[format]], STEP, "a-model"), indent=1)
    body = ("\n" + (": wait\n\n" + event_stream(events(format)) if streams else whole)).replace("\n", newline).encode()
    cuts = sorted(cuts)
    served = total(format, *(body[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)))
    assert (served.usage, served.is_estimate) == (Usage(1000, 200, 5000), False)


@pytest.mark.parametrize(
    ("format", "provider", "flavor", "body"),
    [
        ("messages", "anthropic", "default", {"usage": {
            "input_tokens": 10, "output_tokens": 20, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 47,
            "cache_creation": {"ephemeral_5m_input_tokens": 40, "ephemeral_1h_input_tokens": 7},
            "server_tool_use": {"web_search_requests": 2}}}),
        ("responses", "openai", "responses", {"usage": {
            "input_tokens": 40, "input_tokens_details": {"cached_tokens": 30}, "output_tokens": 20,
            "output_tokens_details": {"reasoning_tokens": 5}, "total_tokens": 60}}),
        ("chat", "openai", "chat", {"usage": {
            "prompt_tokens": 40, "prompt_tokens_details": {"cached_tokens": 30}, "completion_tokens": 20}}),
        ("gemini", "google", "default", {"candidates": [{"finishReason": "STOP"}], "usageMetadata": {
            "promptTokenCount": 40, "cachedContentTokenCount": 30, "candidatesTokenCount": 20,
            "thoughtsTokenCount": 5, "toolUsePromptTokenCount": 3}}),
    ],
)  # fmt: skip
def test_usage_is_read_as_the_price_library_reads_it(format, provider, flavor, body):
    model = {"anthropic": "claude-sonnet-4-5", "openai": "gpt-5.5", "google": "gemini-2.5-pro"}[provider]
    body = {**body, "model": model, "modelVersion": model}
    theirs = genai_prices.extract_usage(body, provider_id=provider, api_flavor=flavor).usage
    served = total(format, json.dumps(body))
    assert (served.model, served.usage.sent, served.usage.output) == (model, theirs.input_tokens, theirs.output_tokens)
    assert served.usage.cache_read == theirs.cache_read_tokens and not served.is_estimate
    assert (served.searches, *served.usage[3:]) == ((2, 40, 7) if format == "messages" else (0, 0, 0))


@pytest.mark.parametrize(
    ("format", "start", "sent"),
    [
        ("messages", events("messages", STEP._replace(text="x" * 400))[:3], Usage(1000, 0, 5000)),
        ("responses", [{"type": "response.output_text.delta", "delta": "x" * 400}], GUESS),
        ("chat", events("chat", STEP._replace(text="x" * 400))[:1], GUESS),
        ("chat", [{"choices": [{"delta": {"content": "x" * 400}, "finish_reason": "stop"}]}], GUESS),
        ("gemini", [{"candidates": [{"content": {"parts": [{"text": "x" * 400}]}}]}], GUESS),
    ],
)
def test_a_response_without_its_final_usage_is_estimated_from_its_text(format, start, sent):
    served = total(format, event_stream(start), 'data: {"half an ev')
    assert (served.usage, served.is_estimate) == (sent._replace(output=100), True)


def test_a_body_in_no_known_form_is_estimated_from_its_size():
    assert total("gemini", b"\x08" * 400).usage == GUESS._replace(output=100)


def test_an_error_in_the_place_of_a_stream_costs_nothing():
    assert not any(
        total("responses", event_stream([{"type": "response.failed", "response": {"error": {"code": "x"}}}])).usage
    )
    assert not any(total("messages", event_stream([{"type": "error", "error": {"type": "overloaded_error"}}])).usage)


def test_a_compaction_on_the_vendors_side_is_counted():
    parts = [{"input_tokens": 900, "output_tokens": 90}, {"input_tokens": 100, "output_tokens": 10}]
    assert total("messages", json.dumps({"usage": {**parts[1], "iterations": parts}})).usage == Usage(1000, 100)


def test_gemini_may_stream_a_list():
    assert total("gemini", json.dumps(events("gemini"))).usage == Usage(1000, 200, 5000)


def test_an_event_that_is_too_large_is_not_kept_and_hides_no_later_one(monkeypatch):
    monkeypatch.setattr(module, "LARGEST_EVENT", 1000)
    splitter = module.EventSplitter()
    assert [splitter.feed(b"data: " + b"x" * 600) for _ in range(10)] == [[]] * 10 and len(splitter._rest) <= 1000
    assert splitter.feed(b"\n\ndata: 1\ndata: 2\n\n") == [b" 1\n 2"]


WORDS = st.sampled_from(
    [
        "usage",
        "usageMetadata",
        "message",
        "response",
        "choices",
        "candidates",
        "delta",
        "content",
        "parts",
        "text",
        "model",
        "error",
        "type",
        "iterations",
        "input_tokens",
        "output_tokens",
        "total_tokens",
        "prompt_tokens",
        "cached_tokens",
        "promptTokenCount",
        "finish_reason",
    ]
)
VALUES = st.recursive(
    WORDS | st.none() | st.booleans() | st.floats() | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=10,
)
CHUNKS = VALUES.map(json.dumps) | VALUES.map(lambda value: f"data: {json.dumps(value)}\n\n") | st.binary(max_size=8)


@given(st.sampled_from(list(FORMATS)), st.lists(CHUNKS, max_size=4))
def test_any_body_gives_whole_counts_that_are_not_negative(format, chunks):
    served = total(format, *chunks)
    assert all(type(count) is int and count >= 0 for count in (*served.usage, served.searches))
