"""Reading a reviewer's verdict, and as strictly a judge's choice.

A verdict line is `verdict: lgtm`, `verdict: iterate` or `verdict: escalate` and nothing more, so not a
list item and not a sentence. It must be one both in the source text and once the Markdown is parsed.
Any other line gives no verdict, but it can still object to an approval.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, cast

from fleet.tasks.review.objections import Kind, Line, objection

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock
    from markdown_it.rules_inline import StateInline
    from markdown_it.token import Token

VerdictWord = Literal["lgtm", "iterate", "escalate"]

_HTML = re.compile(r"<!--|-->|</?(?:(?i:pre|code|samp|textarea|script|style|blockquote|del|strike)|q|s)(?=[\s>]|$)")
_ALONE = (
    "on a line of its own, with nothing else on it (no bullet, no full stop), outside code blocks, quotes and comments"
)
_BE_PLAIN = (
    "Decide again: if anything must still change, do not approve. Your first answer is kept, so give only the "
    "verdict line this time, with no other Verdict or Decision label or heading, and no other text."
)
_MAX_STEPS = 100_000
_MAX_NESTING = 40


class NoVerdict(ValueError):
    """A review has no clear verdict. The message tells the reviewer what to change."""


class _Form(NamedTuple):
    """A kind of line that decides, such as `verdict: lgtm`."""

    label: str
    words: Sequence[str]

    @property
    def how(self) -> str:
        *others, last = (f"`{self.label}: {word}`" for word in self.words)
        return f"Write exactly one of {', '.join(others)} and {last} {_ALONE}."

    def said_in(self, lines: Iterable[str]) -> set[str]:
        """Return the words, in lower case, of the lines that have this form."""
        words = "|".join(self.words)
        line = rf" {{0,3}}#*+ *+(?<! {{4}})[*_`]*+{self.label}[*_` ]*+:[*_` \t\xa0]*+({words})[*_`# \t\xa0]*+"
        matches = map(re.compile(line, re.ASCII | re.IGNORECASE).fullmatch, lines)
        return {found[1].lower() for found in matches if found}


def read_verdict(text: str) -> VerdictWord:
    """Return the verdict on which all of the text's verdict lines agree, or raise NoVerdict."""
    return cast(VerdictWord, _read(text, _Form("verdict", ("lgtm", "iterate", "escalate"))))


def read_winner(text: str, letters: Sequence[str]) -> str:
    """Return the letter, or "NONE", on which all of the text's `winner:` lines agree, or raise NoVerdict."""
    return _read(text, _Form("winner", (*letters, "none"))).upper()


def _read(text: str, form: _Form) -> str:
    source, name, how = re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff")), form.label, form.how
    if not form.said_in(source):
        raise NoVerdict(f"No {name} line was found. {how}")
    review = _Review(source, form)
    said = review.verdicts | review.enclosed
    if len(said) > 1:
        raise NoVerdict(f"The {name} lines disagree: {' and '.join(sorted(said))}. {how}")
    if "lgtm" in said and (line := objection(review.prose)):
        raise NoVerdict(f'The approval and the line "{line}" seem to disagree. {_BE_PLAIN} {how}')
    if review.verdicts:
        return review.verdicts.pop()
    if review.enclosed:
        raise NoVerdict(f"The {name} line follows a code block, comment or tag that is left open. {how}")
    raise NoVerdict(f"No {name} line was found outside code, quotes and comments. {how}")


class _Review:
    """A parsed review: its verdict lines and its prose.

    This class tracks open HTML tags itself, because for the parser a `<blockquote>` ends at the next blank line.
    """

    def __init__(self, source: list[str], form: _Form) -> None:
        self.verdicts: set[str] = set()
        self.enclosed: set[str] = set()  # after an unclosed tag or fence: they only block a verdict
        self.prose: list[Line] = []  # outside code blocks, quotes and comments
        self._enclosed_prose: list[Line] = []
        self._open: list[str] = []
        self._source, self._form = source, form
        self._parser = _bounded_parser(form.how)
        self._in_heading = False
        quotes = 0
        for token in self._parser.parse("\n".join(source) + "\n"):
            if token.tag == "blockquote":
                quotes += token.nesting
            elif not quotes and token.map:
                self._read_block(token, *token.map)
            self._in_heading = token.type == "heading_open"
        self.prose += self._enclosed_prose

    def _read_block(self, token: Token, start: int, end: int) -> None:
        if token.type == "inline":
            self._read_paragraph(token, start, self._form.said_in(self._source[start:end]))
        elif self._open:
            self._follow_html(token.content)
        elif token.type == "fence" and end - start < token.content.count("\n") + 2:
            self._open.append("fence")  # never closed, though the end of its list item cut it short

    def _read_paragraph(self, token: Token, start: int, written: set[str]) -> None:
        """Collect a paragraph's verdicts and prose. `written` holds the verdicts in its source lines.

        The parser's steps are limited, so only a paragraph with a verdict line, HTML or struck-through text is parsed.
        """
        text, was_open = token.content, bool(self._open)
        kind: Kind = "heading" if self._in_heading else "item" if token.level > 1 else "paragraph"
        for line in self._lines(text) if written or "~~" in text or _HTML.search(text) else text.split("\n"):
            (self.enclosed if self._open else self.verdicts).update(written and self._form.said_in([line]) & written)
            prose = self._enclosed_prose if was_open and self._open else self.prose
            prose.append(Line(line, kind, start))
            was_open = bool(self._open)

    def _lines(self, paragraph: str) -> Iterator[str]:
        """Yield each line without its emphasis. Struck-through text becomes `~`, so that its line is no verdict."""
        parts: list[str] = []
        struck = 0
        for token in self._parser.inline.parse(paragraph, self._parser, {}, []):
            if token.type in ("softbreak", "hardbreak"):
                yield "".join(parts)
                parts = []
            elif token.tag == "s":
                struck += token.nesting
            else:
                ticks = "`" if token.type == "code_inline" else ""
                parts.append("~" if struck else f"{ticks}{token.content}{ticks}")
                if token.type == "text" or self._open:
                    self._follow_html(token.content)
        yield "".join(parts)

    def _follow_html(self, text: str) -> None:
        """Track which HTML tags and comments are open. Once all are closed, what they enclosed is dropped."""
        for mark in _HTML.findall(text):
            innermost = self._open[-1] if self._open else None
            if mark.lower() == innermost:
                self._open.pop()
                if not self._open:
                    self.enclosed.clear()
                    self._enclosed_prose.clear()
            elif innermost != "-->" and not mark.startswith(("</", "-->")):
                self._open.append("-->" if mark == "<!--" else f"</{mark[1:].lower()}")


def _bounded_parser(how: str) -> MarkdownIt:
    """Return a Markdown parser that raises NoVerdict on a text that would make it slow.

    It counts steps, not seconds, so that one text always has one answer.
    """
    from markdown_it import MarkdownIt  # slow, and a fleet without reviewers does not get here

    steps = 0

    def spend(cost: int, level: int) -> Literal[False]:
        nonlocal steps
        steps += cost
        if steps > _MAX_STEPS or level > _MAX_NESTING:
            raise NoVerdict(f"The review is too long or too deeply nested to read: simplify it. {how}")
        return False

    def block_step(state: StateBlock, line: int, end: int, silent: bool) -> bool:
        if not silent and state.src.startswith(">", state.bMarks[line] + state.tShift[line]):
            # Each quote looks ahead as far as the next blank line.
            spend(next((n for n in range(line, end) if state.isEmpty(n)), end) - line, state.level)
        return spend(1 + (state.eMarks[line] - state.bMarks[line]) // 100, state.level)

    def inline_step(state: StateInline, silent: bool) -> bool:
        if state.pos == 0:  # a single step can make a token of each of these
            spend(sum(map(state.src.count, "*_~")), 0)
        return spend(1 + len(state.src) // 20_000, 0)

    # At its own nesting limit the parser drops the rest of the text in silence, so ours comes first.
    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": 2 * _MAX_NESTING})
    parser.enable("strikethrough").disable(["autolink", "entity"])
    parser.core.ruler.enableOnly(["normalize", "block"])
    parser.block.ruler.before("code", "step", block_step, {"alt": ["paragraph", "reference", "blockquote"]})
    parser.inline.ruler.before("text", "step", inline_step)
    return parser
