"""What a model provider's error means. Only a CLI's error fields come here, never an agent's words."""

import re
import time

from fleet.agents.provider import Conclusion
from fleet.base.text import plain

_STATUS = re.compile(r"(?:^|\bstatus:? |\berror:? \(?|\"code\": ?)([45]\d\d)\b", re.IGNORECASE)
# Waiting does not refill an account, although some providers report an empty one as 429.
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance|quota exceeded\. check|billing_error", re.IGNORECASE)
_LOGIN = re.compile(
    r"authentication_(error|failed)|not logged in|no api key|api key not valid|(invalid|incorrect).api.key"
    r"|token (is |has )?(expired|invalid)|token could not be refreshed|missing environment variable",
    re.IGNORECASE,
)
_LIMIT = re.compile(
    r"rate.limit|usage.limit|too many requests|overloaded|at capacity|high demand|throttl|resource.exhausted",
    re.IGNORECASE,
)
_WAIT = re.compile(
    r"(?:try again in|retry in|reset after) ~?((?:\d{1,6}(?:\.\d{1,9})? ?(?:ms|[hms])[a-z]* ?){1,3})", re.IGNORECASE
)
_RESETS = re.compile(r'"resets_at": ?(\d{10})\b')
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def diagnose(message: str, status: int = 0) -> Conclusion:
    """The HTTP status decides where there is one, since an error can quote the request that caused it."""
    message = plain(message[:4000])
    if not status and (found := _STATUS.search(message)):
        status = int(found[1])
    if status in (401, 402) or _NO_CREDIT.search(message):
        return Conclusion("login", message)
    if status in (429, 503, 529) or ((not status or status >= 500) and _LIMIT.search(message)):
        return Conclusion("rate_limit", message, _retry_at(message))
    return Conclusion("login" if _LOGIN.search(message) else "failed", message or "an error with no message")


def http_error(status: int, message: str) -> Conclusion:
    """For a CLI that gives the status, if there was one, apart from the message."""
    return diagnose(f"{status} {message}" if status else message, status)


def _retry_at(message: str) -> float | None:
    if found := _RESETS.search(message):
        return float(found[1])
    if found := _WAIT.search(message):
        parts = re.findall(r"([\d.]+) ?(ms|[hms])", found[1].lower())
        return time.time() + sum(float(amount) * _SECONDS[unit] for amount, unit in parts)
    return None
