"""Redaction of login and `pass_env` values."""

import json
import re
from collections.abc import Iterable

SHORTEST = 8  # a shorter value would match ordinary text
MARK = b"[redacted]"


class Secrets:
    def __init__(self, values: Iterable[str]) -> None:
        forms = {form for value in values for form in _forms(value) if len(form) >= SHORTEST}
        encoded = sorted((form.encode(errors="surrogateescape") for form in forms), key=len, reverse=True)
        self.longest = len(encoded[0]) if encoded else 0
        self._pattern = re.compile(b"|".join(map(re.escape, encoded))) if encoded else None

    def redact(self, data: bytes) -> bytes:
        return self._pattern.sub(MARK, data) if self._pattern else data

    def redact_text(self, text: str) -> str:
        return self.redact(text.encode(errors="replace")).decode() if self._pattern else text

    def found_in(self, data: bytes) -> bool:
        return bool(self._pattern and self._pattern.search(data))


def _forms(value: str) -> set[str]:
    """A value as it is, as JSON spells it, and line by line, since output is read in lines."""
    if len(value) < SHORTEST:
        return set()
    spelt = (json.dumps(value, ensure_ascii=ascii_only)[1:-1] for ascii_only in (True, False))
    return {value, *spelt, *(line.strip() for line in value.splitlines())}
