"""Redaction of login and `pass_env` values, in text, in byte streams and in streamed JSON events."""

import json
import re
from collections.abc import Iterable

SHORTEST = 8  # a shorter value would match ordinary text
MARK = b"[redacted]"
_SHORTEST_PREFIX = 4  # characters: the start of a secret is redacted from this length on
_MOST_FIELDS = 1000
LONGEST = 2 * 2**20  # of an event
LONGEST_TEXT = 2**17  # of plain text, which loses nothing by coming in pieces


class Secrets:
    """A set of secret values, which it finds and redacts in every spelling that output can give them."""

    def __init__(self, values: Iterable[str]) -> None:
        self.forms = {form for value in values for form in _forms(value) if len(form) >= SHORTEST}
        encoded = sorted((form.encode(errors="surrogateescape") for form in self.forms), key=len, reverse=True)
        self.longest = len(encoded[0]) if encoded else 0
        self._pattern = re.compile(b"|".join(map(re.escape, encoded))) if encoded else None

    def redact(self, data: bytes) -> bytes:
        return self._pattern.sub(MARK, data) if self._pattern else data

    def redact_text(self, text: str) -> str:
        return self.redact(text.encode(errors="replace")).decode() if self._pattern else text

    def found_in(self, data: bytes) -> bool:
        return bool(self._pattern and self._pattern.search(data))


class DeltaRedactor:
    """Redacts a secret that a CLI streams in pieces, one JSON event each, so that no line holds it whole.

    Nothing is held back: each field remembers how much of a secret its text has spelt so far.
    """

    def __init__(self, secrets: Secrets) -> None:
        self._forms = secrets.forms
        self._prefixes: dict[tuple[str, ...], str] = {}

    def redact(self, line: str) -> str:
        if not self._forms or "delta" not in line.lower():
            return line
        try:
            event = json.loads(line)
            clean = self._redact_value(event, ())
            return line if clean == event else json.dumps(clean)
        except (ValueError, RecursionError):
            return line

    def _redact_value(self, value: object, field: tuple[str, ...]) -> object:
        if isinstance(value, dict):
            return {key: self._redact_value(item, (*field, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._redact_value(item, (*field, str(index))) for index, item in enumerate(value)]
        return self._redact_piece(value, field) if isinstance(value, str) and value else value

    def _redact_piece(self, piece: str, field: tuple[str, ...]) -> str:
        """Redact the end of a secret that the field's earlier pieces began, and the start of a new one."""
        before = self._prefixes.pop(field, "")
        text = before + piece
        prefix = max((_secret_prefix(form, text) for form in self._forms), key=len)
        if prefix and len(self._prefixes) < _MOST_FIELDS:
            self._prefixes[field] = prefix
        ends = [at + len(form) for form in self._forms for at in range(len(before)) if text.startswith(form, at)]
        first = max([len(before), *ends])
        last = len(text) - len(prefix) if len(prefix) >= _SHORTEST_PREFIX else len(text)
        head, tail = (MARK.decode() if cut else "" for cut in (first > len(before), last < len(text)))
        return head + text[first:last] + tail if first < last else head or tail


def _secret_prefix(secret: str, text: str) -> str:
    """Return the longest suffix of `text` that is a proper prefix of `secret`."""
    at = max(0, len(text) - len(secret) + 1)
    while (at := text.find(secret[0], at)) >= 0:
        if secret.startswith(text[at:]):
            return text[at:]
        at += 1
    return ""


def _forms(value: str) -> set[str]:
    """Return a value's spellings: as it is, escaped for JSON once and twice, and each of its lines alone.

    Output is read in lines, so a secret of several lines is never seen whole.
    """
    if len(value) < SHORTEST:
        return set()
    spelt = _in_json(value)
    return {value, *spelt, *(twice for once in spelt for twice in _in_json(once)), *map(str.strip, value.splitlines())}


def _in_json(text: str) -> set[str]:
    return {json.dumps(text, ensure_ascii=ascii_only)[1:-1] for ascii_only in (True, False)}


class LineBuffer:
    """Splits a byte stream into redacted lines, in bounded memory."""

    def __init__(self, secrets: Secrets, longest: int = LONGEST) -> None:
        self._secrets, self._longest = secrets, max(longest, 2 * secrets.longest)
        self._rest = bytearray()

    def feed(self, data: bytes) -> list[str]:
        """Return the lines that `data` completes, with newlines. An overlong line comes in pieces; b"" flushes."""
        self._rest += data
        if not data:
            ready, self._rest = self._rest, bytearray()
        elif b"\n" in data:
            cut = self._rest.rindex(b"\n") + 1
            ready, self._rest = self._rest[:cut], self._rest[cut:]
        elif len(self._rest) > self._longest:
            redacted = bytearray(self._secrets.redact(bytes(self._rest)))
            cut = len(redacted) - self._secrets.longest  # the rest may be the start of a secret
            ready, self._rest = redacted[:cut], redacted[cut:]
        else:
            return []
        # Not splitlines(): the CLIs print U+2028 inside JSON strings.
        *whole, last = self._secrets.redact(bytes(ready)).decode(errors="replace").split("\n")
        return [line + "\n" for line in whole] + ([last] if last else [])
