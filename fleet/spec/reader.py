"""Read a plan's text and JSON files as people save them: in any Unicode encoding, with comments."""

import contextlib
import json
import math
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fleet.base.jsonc import BadSyntax, to_json
from fleet.spec.diagnostics import API_KEY, BadValue, Diagnostics, within

MB = 1024 * 1024
MAX_FILE = 8 * MB
MAX_PROMPT = 2 * MB
MAX_NESTING = 32

_NOT_TEXT = re.compile("[\x00\ud800-\udfff]")
_KEY_VARIABLE = re.compile(r"api_?key$|(auth|oauth|access)_token$|secret_access_key$", re.IGNORECASE)
_RANDOM_LOOKING = re.compile(r"(?=.*\d)[\w+=.-][\w+/=.-]{23,}")
_SYNTAX_FIXES = {
    "Expecting ',' delimiter": 'add the missing comma or closing bracket; inside a string, write " as \\"',
    "Expecting ':' delimiter": "put a colon between the key and its value",
    "Expecting property name": 'put the key in straight double quotes ("), or close the object with }',
    "Invalid \\": "write a backslash as \\\\",
    "Extra data": "keep one JSON object in the file, and remove the rest",
}


class _Pairs(list[tuple[str, Any]]):
    """A JSON object as written, duplicate keys included."""


def read_file(path: Path, limit: int) -> str:
    """Return the text of a regular file of at most `limit` bytes. Raises BadValue for anything else."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise BadValue(f"{path} is not a regular file", "put a text file there")
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadValue(f"cannot read {path}: {error.strerror}", "create the file, or correct the path") from None
    if len(data) > limit:
        raise BadValue(f"{path} is larger than {limit // MB} MB", "move long material to files in shared/")
    with naming(path):
        return decode(data)


@contextlib.contextmanager
def naming(file: Path | str) -> Iterator[None]:
    """Turn a BadSyntax that is raised inside into a BadValue that names the file and the position."""
    try:
        yield
    except BadSyntax as bad:
        raise BadValue(f"{file}, {bad.position}: {bad.msg}", bad.fix) from None


def decode(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, errors="replace")
        raise BadSyntax(before, len(before), "this is not Unicode text", "save the file as UTF-8") from None


def parse(text: str, diagnostics: Diagnostics, place: str = "") -> Any:
    """Return the value that `text` holds. Raises BadSyntax; faults that leave it readable go to `diagnostics`."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    strict = to_json(text, MAX_NESTING)
    if not strict.strip():
        raise BadSyntax(text, 0, "the file is empty", "write a JSON object; `fleet init` writes a starter")
    try:
        value = json.loads(strict, object_pairs_hook=_Pairs, parse_int=_integer, strict=False)
    except json.JSONDecodeError as error:
        fix = next(
            (fix for start, fix in _SYNTAX_FIXES.items() if error.msg.startswith(start)),
            'write a JSON value here: text in straight double quotes ("), a number, true, false or null',
        )
        message = "the file ends too early" if error.pos >= len(strict.rstrip()) else error.msg.lower()
        raise BadSyntax(text, error.pos, f"not valid JSON: {message}", fix) from None
    return _checked(value, place, diagnostics)


def _integer(digits: str) -> float:
    """Parse an integer. Python refuses thousands of digits, so those become infinity, which is refused at its place."""
    return int(digits) if len(digits) < 100 else float(digits)


def _checked(value: Any, place: str, diagnostics: Diagnostics) -> Any:
    """Return a parsed value as plain dicts and lists. Refuse duplicate keys, and replace unusable values with None."""
    if isinstance(value, _Pairs):
        result = {}
        for key, item in value:
            if key in result:
                diagnostics.refuse(within(place, key), "this key appears twice", "keep one of them")
            result[key] = _checked(item, within(place, key), diagnostics)
        return result
    if isinstance(value, list):
        return [_checked(item, within(place, index), diagnostics) for index, item in enumerate(value)]
    if isinstance(value, float) and not math.isfinite(value):
        diagnostics.drop(place, "this is not a finite number", "write an ordinary number, or remove the key")
    elif isinstance(value, str) and _is_api_key(value, place):
        fix = "remove it, export it in the shell that launches fleet, and name the variable in pass_env"
        diagnostics.drop(place, "this holds what looks like an API key", fix)
    elif isinstance(value, str) and _NOT_TEXT.search(value):
        diagnostics.drop(place, "this holds a NUL or half of a surrogate pair", "remove that character")
    else:
        return value
    return None


def _is_api_key(text: str, place: str) -> bool:
    """Return whether a value looks like a real key. "dummy", which local model servers need, does not."""
    return bool(API_KEY.search(text) or (_KEY_VARIABLE.search(place) and _RANDOM_LOOKING.fullmatch(text)))
