"""JSON as people write it: with comments (`//`, `/* */`, `#`), trailing commas and pasted invisible spaces."""

import json
import math
import re

_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\\n]|\\[^\n])*+")
      | (?P<comment>//[^\n]*+|\#[^\n]*+|/\*.*?\*/|[\u00a0\u200b\ufeff])
      | (?P<unclosed>"|/\*)
      | [\[\]{},:]
      | [^\s"/\#\[\]{},:\u200b\ufeff]++""",
    re.VERBOSE | re.DOTALL,
)


class BadSyntax(json.JSONDecodeError):
    """A syntax error, with its position and how to fix it."""

    def __init__(self, text: str, offset: int, message: str, fix: str) -> None:
        super().__init__(message, text, offset)
        self.fix, self.position = fix, f"line {self.lineno}, column {self.colno}"


def to_json(text: str, max_depth: float = math.inf) -> str:
    """Return `text` with spaces for its comments and trailing commas, so that every offset stays where it was."""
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
            if depth > max_depth:
                raise BadSyntax(text, found.start(), f"nested deeper than {max_depth}", "flatten it")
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
