"""How long to wait out a provider's rate limit, and when to stop waiting."""

import time
from collections.abc import Sequence

from fleet.runner.job import End

_FIRST_BACKOFF, _LONGEST_BACKOFF = 5, 900
_LONGEST_WAIT = 8 * 86400  # for a reset time
_MOST_LIMITS = 20  # in a row, with no response and no reset time: the waits between them come to three hours
_MOST_FALSE_RESETS = 120  # the same with reset times: over a day, by when a daily quota has come back
_TRUSTED_RESETS = 3  # in a row; after those the back-off applies too


def is_endless(in_vain: Sequence[End]) -> bool:
    """Whether waiting seems of no use, after these attempts in a row have met a limit before any response."""
    lacks_resets = len(in_vain) >= _MOST_LIMITS and not any(map(_reset_time, in_vain[-_MOST_LIMITS:]))
    return lacks_resets or len(in_vain) >= _MOST_FALSE_RESETS


def retry_time(end: End, *, in_a_row: int, in_vain: int) -> float:
    """Return when to try again. Of the attempts that met a limit `in_a_row`, the last `in_vain` got no response."""
    if reset := _reset_time(end):
        return max(min(reset, time.time() + _LONGEST_WAIT), end.finished_at + _backoff(in_vain - _TRUSTED_RESETS))
    return end.finished_at + _backoff(in_a_row)


def _reset_time(end: End) -> float | None:
    """Return when the provider said that the limit would end, unless that had passed."""
    return end.retry_at if end.retry_at and end.retry_at > end.finished_at else None


def _backoff(in_a_row: int) -> int:
    """Return the seconds to wait after so many limits."""
    return min(_LONGEST_BACKOFF, _FIRST_BACKOFF << (in_a_row - 1)) if in_a_row > 0 else 0
