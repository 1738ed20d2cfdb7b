"""What vendors' errors mean, in each form in which a CLI or the gateway passes them on."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.agents.api_errors import http_error
from fleet.agents.claude.reader import ClaudeReader
from fleet.agents.codex.reader import CodexReader
from fleet.agents.gemini.reader import GeminiReader
from fleet.agents.opencode.reader import OpencodeReader
from fleet.agents.pi.reader import PiReader
from fleet.agents.provider import Request
from tests.agents.test_readers import claude_result, claude_retry, feed

REQUEST = Request("any")
QUOTA = "You exceeded your current quota, please check your plan and billing details."
GOOGLE = (
    f"{QUOTA} For more information on this error, head to: https://ai.google.dev/gemini-api/docs/rate-limits.\n"
    "* Quota exceeded for metric: generativelanguage.googleapis.com/generate_content_free_tier_requests, "
    "limit: {}, model: gemini-3.1-pro\nPlease retry in 6.4s."
)
TOO_LARGE = "Request too large for gpt-5.5 in organization org-x on tokens per min (TPM): Limit 30000, Requested 40000."
INCURABLE = [
    (429, GOOGLE.format(0), "quota for this model is 0"),
    (429, "Gemini 2.5 Pro Preview doesn't have a free quota tier.", "quota for this model is 0"),
    (429, "This request would exceed your organization's rate limit of 0 input tokens per minute.", "is 0"),
    (429, TOO_LARGE, "larger than the rate limit"),
    (413, "Request too large for model `llama` on tokens per minute (TPM): Limit 6000, Requested 9000", "larger than"),
    (429, "Extra usage is required for long context requests.", "long context needs credits"),
    (429, "Usage credits are required for long context requests.", "long context needs credits"),
]
STOPS = [
    (400, "Your credit balance is too low to access the Anthropic API.", "out of credits"),
    (429, f"{QUOTA} For more information on this error, read the docs: https://platform.openai.com/docs", "credits"),
    (429, "Your prepayment credits are depleted.", "out of credits"),
    (429, "Your workspace is out of credits. Add credits to continue.", "out of credits"),
    (429, "Insufficient balance or no resource package. Please recharge.", "out of credits"),
    (403, "Your team 1f3a has either used all available credits or reached its monthly spending limit.", "credits"),
    (402, "This request requires more credits, or fewer max_tokens.", "needs a payment"),
    (400, "You have reached your specified workspace API usage limits. You will regain access on 2027-01-01.", "spend"),
    (400, "You have reached your specified API usage limits.", "spending limit"),
    (429, "Your project has exceeded its monthly spending cap.", "spending limit"),
    (429, "You hit your spend cap set in your workspace. Increase your spend cap to continue.", "spending limit"),
    (429, "You've hit your org's monthly spend limit", "spending limit"),
    (400, "Budget has been exceeded! Current cost: 10.2, Max budget: 10.0", "spending limit"),
    (403, "Key limit exceeded (total limit).", "spending limit"),
    (400, "This organization has been disabled.", "disabled"),
    (400, "Your ANTHROPIC_API_KEY belongs to a disabled organization · Update or unset it", "disabled"),
    (429, "Your account is not active, please check your billing details on our website.", "disabled"),
    (429, "Your account org-ea6a <ak-f8ty> is suspended due to insufficient balance, please recharge", "stopped"),
    (403, "Permission denied: Consumer 'api_key:x' has been suspended.", "disabled"),
]
CURABLE = [
    GOOGLE.format(20),
    GOOGLE.format(0.5),
    "Rate limit reached for gpt-5.5 on tokens per min (TPM): Limit 30000, Used 0, Requested 900. Try again in 2s.",
    "This request would exceed the rate limit for your organization of 20,000 input tokens per minute. "
    "Please reduce the prompt length or the maximum tokens requested, or try again later.",
    "You've hit your usage limit. Visit https://chatgpt.com/codex/settings/usage to purchase more credits.",
    "Rate limit exceeded: free-models-per-day. Add 10 credits to unlock 1000 free model requests per day",
    "Rate limit reached. Add a payment method at https://platform.openai.com/account/billing to increase it.",
    "You have exceeded the spend-based rate limit. Please retry in 40s.",
    "Rate limit reached for the model `insufficient balance`.",
    f"{QUOTA} For details, see: https://www.alibabacloud.com/help/en/model-studio/error-code#token-limit",
    f"Error from provider (Alibaba): {QUOTA}",
    "API key limit exceeded: 60 requests per minute.",
    "Your token budget has been exceeded. Try again in 30s.",
    "Rate limit exceeded. Remaining limit: 0.",
]


@pytest.fixture
def conclusions(tmp_path):
    """Return what the gateway and each reader make of an error. All are on a subscription, where a 401 would pause."""

    def of(status, message, **fields):
        body = json.dumps({"type": "error", "error": {"message": message, **fields}})
        usage = tmp_path / "usage"
        record = {"event.name": "gemini_cli.api_error", "status_code": status, "error": body}
        usage.write_text(json.dumps({"attributes": record}, indent=2) + "\n")
        by_claude = f"API Error: {'Request rejected (429) ·' if status == 429 else status} {message}"
        by_codex = body if status == 400 else f"unexpected status {status} Some Name: {message}, url: http://a/v1"
        by_pi = {"role": "assistant", "stopReason": "error", "errorMessage": f"{status} {body}"}
        by_opencode = {"name": "APIError", "data": {"statusCode": status, "message": message, "responseBody": body}}
        events = {
            ClaudeReader(REQUEST, True): claude_result(is_error=True, api_error_status=status, result=by_claude),
            CodexReader(REQUEST, tmp_path, True): {"type": "turn.failed", "error": {"message": by_codex}},
            PiReader(REQUEST, {}, True): {"type": "message_end", "message": by_pi},
            GeminiReader(REQUEST, usage, True): {"type": "result", "error": {"message": f"[API Error: {body}]"}},
            OpencodeReader(REQUEST, {}, True): {"type": "error", "error": by_opencode},
        }
        for reader, event in events.items():
            feed(reader, event)
        return [http_error(status, body), *(reader.conclude(1, "") for reader in events)]

    return of


def test_a_limit_that_waiting_cannot_cure_is_a_failure_with_its_cause(conclusions):
    for status, message, why in INCURABLE:
        for cause, reason, _ in conclusions(status, message):
            assert cause == "failed" and reason.startswith("waiting would not help"), reason
            assert why in reason and message[:40] in reason


def test_a_limit_that_looks_like_one_of_those_is_waited_out(conclusions):
    for message in CURABLE:
        assert {each.cause for each in conclusions(429, message)} == {"rate_limit"}, message


def test_credit_that_is_held_for_requests_in_flight_is_waited_for(conclusions):
    message = "This request would exceed your available credits given your current in-flight requests."
    assert {each.cause for each in conclusions(402, message)} == {"rate_limit"}


def test_a_stopped_account_is_told_from_one_bad_request_and_from_an_expired_login(conclusions):
    for status, message, why in STOPS:
        for cause, reason, _ in conclusions(status, message):
            assert cause == "login" and reason.startswith("the account is stopped"), reason
            assert why in reason and message[:40] in reason


def test_an_error_that_quotes_such_words_is_an_ordinary_failure(conclusions):
    quotes = [message for _, message, _ in STOPS + INCURABLE]
    quotes += ["insufficient_quota", "invalid api key", "error 429: rate limit", '{"error": "Insufficient balance"}']
    for quote in quotes:
        for status, message in ((400, f"messages.0: unexpected value: {quote}"), (403, f"Input `{quote}` is flagged")):
            for cause, reason, _ in conclusions(status, message):
                assert cause == "failed" and not reason.startswith("waiting"), reason


def test_the_gateways_refusal_is_no_login_error_and_no_limit(conclusions):
    refusal = "fleet: spend limit reached; not logged in, status 429, rate limit"
    assert set(conclusions(400, refusal, type="invalid_request_error")) == {("failed", refusal, None)}


@pytest.mark.parametrize(
    ("status", "error", "cause"),
    [
        (429, {"message": QUOTA, "type": "insufficient_quota"}, "login"),
        (429, {"message": QUOTA, "status": "RESOURCE_EXHAUSTED"}, "rate_limit"),
        (429, {"message": "No.", "code": "project_spend_limit_exceeded"}, "login"),
        (400, {"message": "Provider returned error", "metadata": {"raw": '{"error": "Insufficient funds"}'}}, "login"),
        (
            400,
            {"message": 'litellm.BadRequestError: AnthropicException - {"message": "Credit balance too low"}'},
            "login",
        ),
        (
            0,
            {"message": f"stream disconnected before completion: {TOO_LARGE}", "code": "rate_limit_exceeded"},
            "failed",
        ),
        (429, {"message": "Provider returned error", "metadata": {"raw": QUOTA, "is_byok": False}}, "rate_limit"),
        (429, {"message": "Provider returned error", "metadata": {"raw": QUOTA, "is_byok": True}}, "login"),
        (403, {"message": "Your organization has disabled access to this model."}, "failed"),
        (403, {"message": "Your organization has disabled API key authentication"}, "login"),
        (403, {"message": "Your API key was reported as leaked. Please use another API key."}, "login"),
        (400, {"message": "No.", "code": "organization_restricted"}, "login"),
        (0, {"message": "Try later", "type": "overloaded_error"}, "rate_limit"),
    ],
)
def test_codes_and_the_errors_within_a_gateways_are_read(status, error, cause):
    assert http_error(status, json.dumps({"error": error})).cause == cause


def test_claudes_transcript_gives_the_text_of_a_429_that_its_stream_hides(tmp_path):
    def record(message):
        error = {"status": 429, "message": "429 " + json.dumps({"error": {"message": message}})}
        with open(tmp_path / "work/s.jsonl", "a") as file:
            print(json.dumps({"type": "system", "subtype": "api_error", "error": error}), file=file)

    (tmp_path / "work").mkdir()
    record(TOO_LARGE)  # of an earlier job
    reader = ClaudeReader(REQUEST, projects=tmp_path)
    feed(reader, claude_retry(429, 1, retry_delay_ms=9000))
    limit = reader.conclude(None, "")
    assert limit.cause == "rate_limit"
    record("Slow down.")
    assert reader.conclude(None, "") == ("rate_limit", "429 Slow down.", limit.retry_at)
    record("Insufficient balance")
    assert reader.conclude(None, "").cause == reader.conclude(None, "").cause == "login"


@pytest.mark.parametrize(("window", "cause"), [("five_hour", "rate_limit"), ("overage", "login")])
def test_a_subscription_with_no_extra_usage_left_waits_for_its_plans_reset(window, cause):
    reader, limit = ClaudeReader(REQUEST), {"status": "rejected", "resetsAt": 2e9, "rateLimitType": window}
    feed(reader, {"type": "rate_limit_event", "rate_limit_info": limit})
    feed(reader, claude_result(is_error=True, api_error_status=429, result="You're out of extra usage · resets 3pm"))
    assert reader.conclude(1, "").cause == cause


def test_claude_names_the_cap_that_it_reached():
    reader = ClaudeReader(REQUEST._replace(cap=1))
    feed(reader, claude_result(is_error=True, subtype="error_max_budget_usd"))
    assert reader.conclude(1, "")[:2] == ("budget", "it reached its cap of $1.00 (max_budget_usd)")


FIELDS = st.sampled_from(["error", "message", "detail", "metadata", "raw", "type", "code"])
BODIES = st.recursive(
    st.none() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner | inner.map(json.dumps), max_size=3),
    max_leaves=5,
)


@given(BODIES)
def test_any_body_gets_a_reason(body):
    assert http_error(400, json.dumps(body)).reason
