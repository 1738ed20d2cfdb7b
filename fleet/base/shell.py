"""Splitting a shell script into words and operators. Nothing is expanded, and nothing is run."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# A quote that opens inside a word must close on its line, or it is an apostrophe, as in a here-document.
_QUOTED = r"""'[^'\n]*'|(?<!\w)'[^']*'|"(?:\\.|[^"\\])*"|\\."""
_TOKEN = re.compile(
    r"(?P<comment>#[^\n]*)|(?P<separator>\|\||&&|\|&?|[$<]\(|[;&\n()`])|>[>|&]?|<+"
    rf"|(?:{_QUOTED}|(?!\$\()[^\s|&;()<>`])+",
    re.DOTALL,
)


class SimpleCommand(NamedTuple):
    after: str  # the operator before it, such as `|` or `$(`
    words: list[str]  # unquoted, with its redirections among them


def simple_commands(script: str) -> Iterator[SimpleCommand]:
    """Yield each simple command of a script. An unmatched quote is a plain character."""
    command = SimpleCommand("", [])
    for token in _TOKEN.finditer(script.replace("\\\n", "")):
        if token["comment"]:
            continue
        if not token["separator"]:
            command.words.append(re.sub(_QUOTED, _unquoted, token[0], flags=re.DOTALL))
        elif command.words or token[0] != "\n":  # a pipe may go on in the next line
            yield command
            command = SimpleCommand(token[0], [])
    yield command


def _unquoted(piece: re.Match[str]) -> str:
    text = piece.group()
    if text.startswith('"'):
        return re.sub(r'\\(["\\])', r"\1", text[1:-1])
    return text[1:] if text.startswith("\\") else text[1:-1]
