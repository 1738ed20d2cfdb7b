"""Writing and parsing commit messages. Fleet reads its decisions back from trailers, so no agent may write one."""

import re
from collections.abc import Mapping

from fleet.base.text import one_line, visible

# What git takes, at the start of a line, for a trailer, a comment or the end of the message. Such a line is indented,
# and so is one that would pass for that, so that `parse` can undo it.
_MEANINGFUL = re.compile(r"(?:  )*+(?:[\w-]+\s*:|---|#|\(cherry picked|.* >8 )")
_MEANINGFUL_SUBJECT = re.compile(r"fleet-[\w-]*\s*:|---|#|.* >8 ", re.IGNORECASE)
_TRAILER = re.compile(r"([A-Za-z0-9-]+): ?(.*)")


def message(subject: str, body: str, trailers: Mapping[str, str]) -> str:
    """Build a commit message in which nothing in `subject` or `body` can pass for a trailer."""
    subject = one_line(subject, 100) or "No description"
    if _MEANINGFUL_SUBJECT.match(subject):
        subject = f'"{subject}"'
    lines = (line.rstrip() for line in visible(body).strip().split("\n"))
    paragraphs = (
        subject,
        "\n".join(f"  {line}" if _MEANINGFUL.match(line) else line for line in lines),
        "\n".join(f"{key}: {one_line(value, 1000)}" for key, value in trailers.items()),
    )
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def parse(text: str) -> tuple[str, str, dict[str, str]]:
    """Split a commit message into its subject, body and trailers. This is the inverse of `message`."""
    subject, _, rest = text.partition("\n")
    rest = rest.strip("\n")
    body, _, last = rest.rpartition("\n\n")
    lines = last.split("\n")
    trailers = [(found[1], found[2]) for line in lines if (found := _TRAILER.fullmatch(line))]
    if len(trailers) != len(lines):
        body, trailers = rest, []
    restored = (line.removeprefix("  ") if _MEANINGFUL.match(line) else line for line in body.split("\n"))
    return subject, "\n".join(restored), dict(trailers)
