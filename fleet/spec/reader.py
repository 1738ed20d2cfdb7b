"""Text and JSON as people save them: any Unicode encoding, comments, trailing commas."""

import json
import math
import re
import stat
from pathlib import Path
from typing import Any

from fleet.spec.problems import API_KEY, Findings, Unfit, within

MB = 1024 * 1024
MAX_FILE = 8 * MB
MAX_PROMPT = 2 * MB
MAX_NESTING = 32

_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\\n]|\\[^\n])*+")
      | (?P<comment>//[^\n]*+|\#[^\n]*+|/\*.*?\*/|[\u00a0\u200b\ufeff])
      | (?P<unclosed>"|/\*)
      | [\[\]{},:]
      | [^\s"/\#\[\]{},:\u200b\ufeff]++""",
    re.VERBOSE | re.DOTALL,
)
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


class BadSyntax(Unfit):
    def __init__(self, text: str, offset: int, message: str, fix: str) -> None:
        super().__init__(message, fix)
        line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
        self.position = f"line {line}, column {column}"


class _Pairs(list[tuple[str, Any]]):
    """An object as written, with its duplicate keys."""


def read_file(path: Path, limit: int) -> str:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise Unfit(f"{path} is not a regular file", "put a text file there")
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise Unfit(f"cannot read {path}: {error.strerror}", "create the file, or correct the path") from None
    if len(data) > limit:
        raise Unfit(f"{path} is larger than {limit // MB} MB", "move long material to files in shared/")
    try:
        return decode(data)
    except BadSyntax as bad:
        raise Unfit(f"{path}, {bad.position}: {bad.message}", bad.fix) from None


def decode(data: bytes) -> str:
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, errors="replace")
        raise BadSyntax(before, len(before), "this is not Unicode text", "save the file as UTF-8") from None


def parse(text: str, findings: Findings, place: str = "") -> Any:
    """The value that `text` holds. Raises BadSyntax; faults that leave it readable go to `findings`."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    strict = _without_extras(text)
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
    return _vet(value, place, findings)


def _integer(digits: str) -> float:
    """Python refuses to convert thousands of digits; as a float they are infinite, which has a place."""
    return int(digits) if len(digits) < 100 else float(digits)


def _without_extras(text: str) -> str:
    """Blank out comments and trailing commas, so that every offset stays where it was."""
    blanks: list[tuple[int, int]] = []
    depth, previous, comma = 0, ",", None
    for found in _TOKEN.finditer(text):
        token = found.group()
        if found.lastgroup == "comment":
            blanks.append(found.span())
            continue
        if token == '"':
            fix = 'end it with ", and write a line break as \\n'
            raise BadSyntax(text, found.start(), "this string is not closed on its line", fix)
        if token.startswith("```"):
            raise BadSyntax(text, found.start(), "this is a Markdown code fence", "remove the lines with ```")
        if token == "/*":
            raise BadSyntax(text, found.start(), "this comment is never closed", "end it with */")
        if token in ("[", "{"):
            depth += 1
            if depth > MAX_NESTING:
                raise BadSyntax(text, found.start(), f"nested deeper than {MAX_NESTING}", "flatten it")
        elif token in ("]", "}"):
            depth -= 1
            if comma:
                blanks.append(comma)
        comma = found.span() if token == "," and previous not in ("[", "{", ",", ":") else None
        previous = token
    pieces, offset = [], 0
    for start, end in sorted(blanks):
        pieces += [text[offset:start], " " * (end - start)]
        offset = end
    return "".join(pieces) + text[offset:]


def _vet(value: Any, place: str, findings: Findings) -> Any:
    """Plain values from parsed ones. What is refused becomes None."""
    if isinstance(value, _Pairs):
        result = {}
        for key, item in value:
            if key in result:
                findings.refuse(within(place, key), "this key appears twice", "keep one of them")
            result[key] = _vet(item, within(place, key), findings)
        return result
    if isinstance(value, list):
        return [_vet(item, within(place, index), findings) for index, item in enumerate(value)]
    if isinstance(value, float) and not math.isfinite(value):
        findings.drop(place, "this is not a finite number", "write an ordinary number, or remove the key")
    elif isinstance(value, str) and _is_api_key(value, place):
        fix = "remove it, export it in the shell that launches fleet, and name the variable in pass_env"
        findings.drop(place, "this holds what looks like an API key", fix)
    elif isinstance(value, str) and _NOT_TEXT.search(value):
        findings.drop(place, "this holds a NUL or half of a surrogate pair", "remove that character")
    else:
        return value
    return None


def _is_api_key(text: str, place: str) -> bool:
    """A placeholder such as "dummy", which local model servers need, is not one."""
    return bool(API_KEY.search(text) or (_KEY_VARIABLE.search(place) and _RANDOM_LOOKING.fullmatch(text)))
