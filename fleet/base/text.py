"""Formatting, and making text from users and agents safe to show in a terminal or in Markdown."""

import re
import time
from collections.abc import Sequence

_HIDDEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# The escape sequences of ECMA-48. None reaches past its line, so one that is left open hides no later output.
_ESCAPE = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*+[ -/]*+(?P<action>[@-~])"  # CSI: colours, erasing, moving the cursor
    r"|(?:\x1b[]PX^_k]|\x9d)[^\x07\x1b\x9c\x9d\n]*+(?:\x07|\x1b\\|\x9c)"  # OSC and its like: titles, links
    r"|\x1b[ -/]*+[0-~]?"  # character sets, and the rest
    r"|[\x07\x0e\x0f]"  # the bell, and the shifts with which `tput sgr0` may end
)
_ERASED = re.compile(r"^.*\r\x1b\[[02]?K", re.MULTILINE)
# What stands for a move of the cursor, so that the texts before and after it do not run together.
_MOVES = {"C": " ", **dict.fromkeys("DG", "\r"), **dict.fromkeys("ABEFHdf", "\n")}
_BOILERPLATE = re.compile(
    r"Picked up JAVA_TOOL_OPTIONS: "
    r"|\[ERROR\]($| (-> )?\[Help \d| To see the full| Re-run Maven| For more information| Please refer to | See )"
    r"|.*\.{3}(\(no files to check\))?(Passed|Skipped)$"  # pre-commit, of the hooks after the one that failed
    r"|npm (error|ERR!) (command|location|workspace|path|code \d|Lifecycle script|A complete log)"
    r"|note: This (error originates|is an issue with the package)|hint: See above|\[end of output\]"  # pip
    r"|error: subprocess-exited|\xd7 .* did not run successfully|\u2502 exit code|\u2570\u2500> See above"
    r"|All checks passed!$"  # ruff, of the files that it has just mended in a hook that therefore fails
    r"|\u23af+\[\d+/\d+\]\u23af$"  # Vitest's rule below each failure
)


def visible(text: str) -> str:
    """Spell out control and bidi characters, so that a terminal shows them and does not obey them."""
    return _HIDDEN.sub(lambda found: ascii(found.group())[1:-1], text.replace("\r\n", "\n"))


def flat(text: str) -> str:
    """Spell out line breaks too, so that the text cannot pass for another entry of a list."""
    return visible(text).replace("\n", "\\n")


def plain(text: str) -> str:
    """Return a program's output without its terminal escapes, and without what it went back and wrote over."""
    text = _ESCAPE.sub(lambda found: _MOVES.get(found["action"], ""), _ERASED.sub("", text))
    return "\n".join(map(_last_written, text.split("\n"))) if "\r" in text or "\b" in text else text


def _last_written(line: str) -> str:
    """Return what a terminal would show of a line with carriage returns and backspaces."""
    line = next(filter(str.strip, reversed(line.split("\r"))), "")
    if "\b" not in line:
        return line
    written: list[str] = []
    for character in line.rstrip("\b"):
        if character != "\b":
            written.append(character)
        elif written:
            written.pop()
    return "".join(written)


def last_line(*outputs: str) -> str:
    """Return the last line that has a letter or a digit, from the first output that has such a line.

    It passes over what a JVM says at every start, and what some tools say after every failure.
    """
    lines = [line.strip() for output in outputs for line in reversed(plain(output).split("\n"))]
    return next((line for line in lines if any(map(str.isalnum, line)) and not _BOILERPLATE.match(line)), "")


def one_line(text: str, width: int = 200) -> str:
    """Return the text on one line, safe for a terminal and cut to `width`."""
    line = visible(" ".join(text[: width * 20].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def some(names: Sequence[str], most: int = 5, width: int = 200) -> str:
    """Return the first few of these names on one line, and a count of the rest."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(one_line(name, width) for name in names[:most]) + more


def fence(text: str, label: str = "text") -> str:
    """Return a Markdown code block that its content cannot close."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    ticks = "`" * max(3, longest + 1)
    return f"{ticks}{label}\n{text.rstrip()}\n{ticks}"


def count(n: int, noun: str) -> str:
    return f"{n} {noun}" if n == 1 else f"{n} {noun}s"


def dollars(amount: float) -> str:
    if 0 < amount < 0.00005:
        return "<$0.0001"
    return f"${amount:.4f}" if 0 < amount < 0.01 else f"${amount:.2f}"


def clock(moment: float, *, dated: bool = False) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S" if dated else "%H:%M:%S", time.localtime(moment))


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"
