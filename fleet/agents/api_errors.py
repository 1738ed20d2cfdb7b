"""What a model provider's error means: a limit to wait out, a refusal that waiting cannot cure, or a bad login.

The wordings are from the CLIs' source and from public reports. An error can quote the request that caused it, so they
count only at the start of the provider's own message, or anywhere in that of a 429.
"""

import json
import re
import time

from fleet.agents.provider import Conclusion
from fleet.base.text import plain

ACCOUNT_STOPPED = "the account is stopped"  # how the reason starts when no request of that account can succeed
INCURABLE = "waiting would not help"  # and when this one never can


def _any_of(*patterns: str) -> str:
    """Return one pattern for them all, uncompiled: every runner imports this, and few meet an error."""
    return "(?is)" + "|".join(patterns)


_WHOSE = r"(?:(?:your|this|the) )?(?:[\w'<>-]+ ){0,4}?"  # as in "Your team 1f3a " or "This API key "
_ACCOUNT_STOPS = {
    "it is out of credits": _any_of(
        r"(?:insufficient_(?:quota|balance|credits|funds)|billing_(?:error|not_active)|exceeded_current_quota_error)$",
        r"(?:your )?credit balance (?:is )?too low|insufficient (?:account )?(?:balance|credits|funds)",
        r"quota exceeded\. check your plan|your prepayment credits are depleted|you have no credits remaining",
        # Google begins its limits for a minute with the same sentence.
        r"you exceeded your current quota(?!.*(?:google|metric|retry in|resource_exhausted))",
        rf"(?:you.re|{_WHOSE}is) out of (?:usage )?(?:credits|extra usage)",
        rf"{_WHOSE}(?:has (?:either )?used all available|doesn't have any) credits",
        r"(?:this api method requires billing|billing (?:account )?.{0,60}is (?:disabled|not (?:active|enabled)))",
    ),
    "it has reached a spending limit": _any_of(
        r"(?:\w+_spend_limit_(?:exceeded|reached)|billing_hard_limit_reached|budget_exceeded)$",
        r"you have reached your (?:specified )?(?:workspace )?api usage limits",
        rf"(?:you(?:.ve| have)? |{_WHOSE}has )(?:hit|reached|exceeded) (?:\S+ ){{1,4}}spend(?:ing)? (?:cap|limit)",
        r"(?:billing hard|spend(?:ing)?) (?:cap|limit) (?:has been )?(?:reached|exceeded)",
        r"budget has been exceeded|exceededbudget|(?:api )?key (?:budget )?limit exceeded",
    ),
    "it is disabled": _any_of(
        r"(?:account_deactivated|deactivated_workspace|access_terminated|organization_deactivated|usage_not_included)$",
        r"organization_restricted$",
        r"(?:your|this|the) (?:\w+ )?(?:organi[sz]ation|account|workspace|project|usage allocation) (?:[\w<>-]+ ){0,5}?"
        r"(?:has been|is|was) (?:disabled|deactivated|suspended|archived|on hold|not active)",
        r"your \w+ belongs to a disabled organization|your access was terminated",
        r"your organization has disabled (?:claude subscription|api key)",  # and not just one model or tool
        r"permission denied: consumer .{0,80}has been suspended|to use codex with your chatgpt plan, upgrade",
    ),
}
_PASSES = _any_of(  # what shows a limit of minutes, or of a router's own account, in the words of a stopped account
    r"error-code#token-limit|allocated quota exceeded",  # Alibaba's limit for a minute has OpenAI's words and code
    r"in.flight (?:requests|budget)",  # OpenRouter holds back credit for each request
    r'"is_byok": ?false|error from provider \(',
    r"(?:try again|retry) (?:in|after) ~?\d|per.(?:second|minute|hour)|hourly|temporarily",
)
_INCURABLE = {
    "the quota for this model is 0": _any_of(
        r"(?:you exceeded your current quota|quota exceeded|rate limit).*(?<!remaining )\blimit:? 0(?!\.?\d)",
        r"this request would exceed .{0,120}\bof 0 (?:\w+ ){1,2}per ",
        r"[\w. -]{1,60} (?:doesn't have a free quota tier|is not available on the [\w ]{1,30} plan)",
    ),
    "the request is larger than the rate limit": _any_of(r"request too large for .{0,200}\blimit:? \d"),
    "a long context needs credits": _any_of(
        r"(?:extra usage|usage credits) (?:is |are )?required for (?:long|1m) context"
    ),
}
_LOGIN = _any_of(
    r"authentication_(error|failed)|not logged in|no api key|api key (not valid|expired)|(invalid|incorrect).api.key",
    r"token (is |has )?(expired|invalid)|token could not be refreshed|missing environment variable",
    r"your api key was reported as leaked",
)
_LIMIT = _any_of(
    r"rate.limit|usage.limit|too many requests|overloaded|at capacity|high demand|throttl|resource.exhausted"
)
_PREAMBLE = _any_of(  # what CLIs and gateways put before the provider's message
    r"(?:\[?(?:\w+ )?api error(?: \(\d{3}\))?:|error(?: code)?:|(?:got |unexpected )?status:? \d{3}[a-z <>]*[:.]"
    r"|[45]\d\d\b(?: -|:)?|request rejected \(429\) ·|failed to authenticate\.|please run /login ·"
    r"|stream disconnected before completion:|rate limit exceeded:|litellm\.\w+:|\w+exception(?: \w+error)? -|\s)*"
)
_QUOTED = re.compile(r"`[^`]*`|\"[^\"]*\"|(?<!\w)'[^']*'")
_STATUS = re.compile(r"(?:^|\bstatus:? |\berror:? \(?|\"code\": ?)([45]\d\d)\b", re.IGNORECASE)
_WAIT = re.compile(
    r"(?:try again in|retry in|reset after) ~?((?:\d{1,6}(?:\.\d{1,9})? ?(?:ms|[hms])[a-z]* ?){1,3})", re.IGNORECASE
)
_RESETS = re.compile(r'"resets_at": ?(\d{10})\b')
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_BAD_REQUEST = (400, 404, 413, 422)
_CAN_PASS = (0, 402, 429, 503)  # 0: in a stream, or from a CLI that drops the status
_LONGEST = 4000  # characters of a message that are looked at


def diagnose(message: str, status: int = 0) -> Conclusion:
    """Classify a model provider's error. Pass only a CLI's error fields, never an agent's words."""
    message = plain(message[:100_000])
    words, codes = _unwrap(message)
    message = message[:_LONGEST]
    if not status and "invalid_request_error" in codes and not _STATUS.match(message):
        status = 400
    if not status and (found := _STATUS.search(message)):
        status = int(found[1])
    reason = message if message.endswith(words) else f"{status or ''} {words}".lstrip()
    if words.startswith("fleet:"):  # the gateway's own refusal
        return Conclusion("failed", words)
    if status != 401 and (final := _final(words, codes, status)):
        if final.cause == "login" and status in _CAN_PASS and re.search(_PASSES, message):
            return Conclusion("rate_limit", reason, _retry_at(message))
        return final._replace(reason=f"{final.reason}: {reason}")
    said = " ".join([*codes, _QUOTED.sub("", words)])
    if status in (429, 503, 529) or ((not status or status >= 500) and re.search(_LIMIT, said)):
        return Conclusion("rate_limit", reason, _retry_at(message))
    if status == 401 or (_starts(_LOGIN, words, *codes) if status in _BAD_REQUEST else re.search(_LOGIN, said)):
        return Conclusion("login", reason)
    return Conclusion("failed", reason or "an error with no message")


def http_error(status: int, message: str) -> Conclusion:
    """Classify an error whose HTTP status, if it had one, comes apart from its message or body."""
    return diagnose(f"{status} {message}" if status else message, status)


def is_final(reason: str) -> bool:
    """Return whether an error with this reason would only come again, after a wait or in a retry."""
    return reason.startswith((ACCOUNT_STOPPED, INCURABLE))


def _final(words: str, codes: list[str], status: int) -> Conclusion | None:
    """Return the cause, in fleet's words, of an error that a person must mend."""

    def says(pattern: str) -> bool:
        text = " ".join([words, *codes])
        found = re.search(pattern, _QUOTED.sub("", text)) if status == 429 else None
        return bool(found) or _starts(pattern, text, *codes)

    if why := next((why for why, pattern in _INCURABLE.items() if says(pattern)), None):
        return Conclusion("failed", f"{INCURABLE}, since {why}")
    why = next((why for why, pattern in _ACCOUNT_STOPS.items() if says(pattern)), None)
    if why or status == 402:
        return Conclusion("login", f"{ACCOUNT_STOPPED}, since {why or 'it needs a payment'}")
    return None


def _starts(pattern: str, *texts: str) -> bool:
    return any(re.match(pattern, text) for text in texts)


def _unwrap(message: str) -> tuple[str, list[str]]:
    """Return the provider's own words and its names for the error, from within any preambles and layers of JSON."""
    codes: list[str] = []
    for _ in range(4):
        message = re.sub(_PREAMBLE, "", message, count=1)
        try:
            error = json.JSONDecoder().raw_decode(message)[0]
        except (ValueError, RecursionError):
            break
        error = error[0] if isinstance(error, list) and error else error
        if not isinstance(error, dict):
            break
        error = next((error[key] for key in ("error", "detail") if isinstance(error.get(key), dict)), error)
        codes += [name[:100] for key in ("type", "code", "status") if isinstance(name := error.get(key), str)]
        metadata = error.get("metadata")  # OpenRouter's place for the error of the provider behind it
        texts = (
            metadata.get("raw") if isinstance(metadata, dict) else None,
            *map(error.get, ("message", "error", "detail")),
        )
        if not (inner := next((text for text in texts if text and isinstance(text, str)), None)):
            break
        message = plain(inner)
    return message[:_LONGEST], codes


def _retry_at(message: str) -> float | None:
    if found := _RESETS.search(message):
        return float(found[1])
    if found := _WAIT.search(message):
        parts = re.findall(r"([\d.]+) ?(ms|[hms])", found[1].lower())
        return time.time() + sum(float(amount) * _SECONDS[unit] for amount, unit in parts)
    return None
