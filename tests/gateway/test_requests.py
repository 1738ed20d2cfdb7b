import contextlib
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.runner.gateway import requests
from fleet.runner.gateway.requests import Refusal, operation_of, read_model_request

SITE = "https://example.test/a.png"


def read(fields, web=False, path="/v1/messages"):
    return read_model_request(path, json.dumps(fields).encode(), "", web=web)


def message(*content):
    return {"messages": [{"role": "user", "content": list(content)}]}


@pytest.mark.parametrize(
    "path",
    [
        *(
            "/v1/messages",
            "/messages",
            "/anthropic/v1/messages",
            "/v1/responses/compact",
            "/api/paas/v4/chat/completions",
            "/deepinfra/v1/openai/chat/completions",
        ),
        *("/v1beta/models/gemini-3.1-pro:streamGenerateContent", "/v1/models/team/gemini:generateContent"),
    ],
)
def test_a_vendors_path_to_its_models_is_known_and_billed(path):
    assert operation_of("POST", path).is_billed and not operation_of("PUT", path)


@pytest.mark.parametrize(
    "path",
    [
        *("/v1/files", "/v1/messages/batches", "/v1/threads/abc/messages", "/v1/files/../messages", "/v1//messages"),
        *("/v1/messages/", "/v1/%6dessages", "/v1/messages;x", "/v1/messages\n", "/v1beta/cachedContents"),
        *("/v1beta/models/../files:generateContent", "/v1beta/models/a:batchGenerateContent"),
    ],
)
def test_any_other_path_is_unknown(path):
    assert not operation_of("POST", path) and not operation_of("GET", path)


@pytest.mark.parametrize(
    "fields",
    [
        *(
            {"tools": [{"type": kind}]}
            for kind in ("web_search_20250305", "web_fetch_2099", "web_search_preview", "mcp")
        ),
        *({"tools": [{key: {}}]} for key in ("googleSearch", "google_search", "urlContext", "googleMaps")),
        {"tools": {"googleSearch": {}}},
        {"Tools": [{"Type": "web_search"}]},
        {"tools": [{"type": "namespace", "tools": [{"type": "web_search"}]}]},
        {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]},
        {"type": "tool_use", "tools": [{"type": "web_search"}]},
        {"mcp_servers": [{"url": SITE}]},
        {"web_search_options": {}},
        {"tools": [{"type": "shell", "environment": {"network_policy": {"type": "allowlist"}}}]},
        {"tools": [{"type": "code_interpreter", "container": {"network_policy": {"type": "allowlist"}}}]},
        message({"type": "video_url", "video_url": {"url": SITE}}),
        {"model": "gpt-4o-search-preview"},
        {"model": "openai/gpt-5:online"},
        message({"type": "image", "source": {"type": "url", "url": SITE}}),
        message({"type": "tool_result", "content": [{"type": "document", "source": {"type": "url", "url": SITE}}]}),
        message({"type": "image_url", "image_url": {"url": SITE}}),
        message({"type": "image_url", "image_url": SITE}),
        {"input": [{"content": [{"type": "input_file", "file_url": " " * 200 + SITE}]}]},
        {"contents": [{"parts": [{"file_data": {"file_uri": SITE}}]}]},
    ],
)
def test_each_way_to_have_the_vendor_use_the_web_needs_research(fields):
    with pytest.raises(Refusal, match="only a `research` worker"):
        read(fields)
    assert read(fields, web=True).size


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [{"name": "WebSearch", "input_schema": {"properties": {"tools": {"type": "web", "search": {}}}}}]},
        {"tools": [{"type": "function", "name": "mcp__web__search"}, {"type": "custom"}, {"type": "tool_search"}]},
        {"tools": [{"type": "tool_search_tool_regex_20251119"}, {"type": "bash_20250124"}, {"type": "a_new_kind"}]},
        {"tools": [{"functionDeclarations": [{"name": "search", "parametersJsonSchema": {"tools": {"fetch": 1}}}]}]},
        {"tools": [{"name": "download", "input_examples": [{"source": {"url": SITE}}]}]},
        {"tools": [{"type": "shell", "environment": {"network_policy": {"type": "disabled"}}}]},
        {"plugins": [], "web_search_options": None, "background": False},
        message({"type": "tool_use", "input": {"source": {"url": SITE}, "tools": [{"type": "web_search"}]}}),
        message({"type": "text", "text": SITE}, {"type": "image", "source": {"type": "base64", "data": "AAAA"}}),
        message({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}),
        {"input": [{"content": [{"type": "input_file", "file_data": "AAAA"}]}]},
        {"contents": [{"parts": [{"functionCall": {"args": {"image_url": SITE}}}]}]},
    ],
)
def test_ordinary_requests_that_look_like_those_pass(fields):
    assert read(fields).size


@pytest.mark.parametrize(
    "body", [b"", b"[]", b"{", b'{"tools": [{"type": "mcp"}], "tools": []}', b"[" * 100_000], ids=len
)
def test_a_body_that_a_vendor_might_read_otherwise_is_refused(body):
    with pytest.raises(Refusal, match="not a JSON object with each key once"):
        read_model_request("/v1/messages", body, "", web=True)


def test_an_image_counts_for_little_in_an_estimate_and_text_counts_in_full():
    data = "A" * 100_000
    images = (
        {"type": "image", "source": {"type": "base64", "data": data}},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}},
        {"type": "input_image", "image_url": f"data:image/png;base64,{data}"},
        {"inlineData": {"data": data}},
    )
    texts = ({"type": "text", "text": data}, {"type": "document", "source": {"type": "text", "data": data}})
    assert all(6000 < read(message(image)).size < 7000 for image in images)
    assert all(read(message(text)).size > len(data) for text in texts)


def test_a_request_whose_cost_would_not_be_seen_is_refused():
    with pytest.raises(Refusal, match="in the background"):
        read({"background": True}, web=True)


def test_a_body_that_expands_without_end_is_refused(monkeypatch):
    monkeypatch.setattr(requests, "LARGEST_BODY", 1000)
    with pytest.raises(Refusal, match="cannot read"):
        read_model_request("/v1/messages", gzip.compress(b"{}" + b" " * 2000), "gzip", web=True)


def test_gemini_names_its_model_and_its_streaming_in_the_path():
    assert read({"model": "other"}, path="/v1beta/models/pro:streamGenerateContent")[:2] == ("pro", True)
    assert read({"stream": True}, path="/v1beta/models/pro:generateContent")[:2] == ("pro", False)


WORDS = st.sampled_from(["tools", "type", "model", "source", "url", "image_url", "input", "tool_use", "stream", SITE])
VALUES = st.recursive(
    WORDS | st.none() | st.booleans() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


@given(VALUES.map(lambda value: json.dumps(value).encode()) | st.binary(), st.sampled_from(["", "", "gzip"]))
def test_any_body_is_read_or_refused(body, encoding):
    with contextlib.suppress(Refusal):
        assert isinstance(read_model_request("/v1/messages", body, encoding, web=False).model, str)


@given(st.dictionaries(WORDS, VALUES, max_size=4))
def test_nothing_beside_a_web_tool_hides_it(fields):
    with pytest.raises(Refusal):
        read({**fields, "tools": [{"type": "web_search"}]})
