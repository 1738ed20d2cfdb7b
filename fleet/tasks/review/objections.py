"""Finding a line in a review that contradicts its approval: a second verdict in another form, or a refusal.

An objection never decides a round. It only makes an approval unclear, so that the reviewer is asked again.
"""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from fleet.base.text import one_line
from fleet.tasks.review.wording import approves, refuses, words_of

Kind = Literal["paragraph", "heading", "item"]

_DECORATION = str.maketrans(dict.fromkeys('*`"“”\u200b\u200c\u200d\u2060\ufeff', "") | {"\u2019": "'", "\t": " "})
_WITHDRAWN = re.compile(r"<!--[^<>]*+>?|<(del|s|strike|q|blockquote)>[^<]*+</\1>|^\[ \].*+", re.IGNORECASE)
_MENTION = re.compile(r"(?<=\w )[`\"]verdict: ?\w++[`\"]|[`\"]verdict: ?\w++[`\"](?=,? \w)", re.IGNORECASE)
_LISTED_MENTION = re.compile(r"`verdict: ?\w++`", re.IGNORECASE)
_RULER = re.compile(r"[-: ]*+\|[-:| ]*+")

_LABEL = re.compile(
    r"(?:(?:\w+ ){0,3}verdicts?|.* (?:my|final|overall) verdict"
    r"|(?:\d+ )?(?:(?:my|final|overall|review|merge) )*decision)"
    r"(?: (?:for|on|of|after|and|round)\b.*)?"
)
_AFTER_A_LABEL = re.compile(r":|=>?|\?|→|->|[\u2013—]| --? ")
_SPOKEN = re.compile(r"\b(?:my|final|overall) (?:verdict|decision) (?:is|should be|must be|to) (.*)", re.IGNORECASE)
_PAST = re.compile(
    r"\b(?:previous|earlier|prior|i said) (?:\w+ )?verdict\b|\bverdict \((?:previous|earlier|prior)\b", re.IGNORECASE
)
_SETTLED_ROUND = re.compile(
    r"round \d+ verdict: \w+\W+all (?:\w+ )?(?:are |were |have been )?(?:now )?(?:resolved|fixed|addressed)\W*",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?<=[.!;]) ")
_APPROVAL_LINE = re.compile(r"verdict ?: ?lgtm", re.IGNORECASE)
_LONGEST_LABEL = 200
_MOST_LINES = 50  # that are read after a label


class Line(NamedTuple):
    text: str  # Markdown, without its bullet or hashes
    kind: Kind
    block: int  # the same for the lines of one paragraph


def objection(source: Sequence[Line]) -> str | None:
    """Return the first line that contradicts an approval, if any."""
    lines = [
        line._replace(text=text) for line in source if (text := _shown(line)) and not _SETTLED_ROUND.fullmatch(text)
    ]
    texts = ["", *(line.text for line in lines), ""]
    titles: list[str] = []
    for n, line in enumerate(lines):
        above, text, below = texts[n : n + 3]
        cells = [cell.strip() for cell in text.strip("|").split("|")]
        if len(cells) == 1:
            titles = []
        elif _RULER.fullmatch(below) and "|" in texts[n + 3]:
            titles = cells
            continue
        if len(cells) > 1 and not _RULER.fullmatch(text):
            if not all(map(approves, _verdicts_in_row(cells, titles))):
                return one_line(text, 100)
            text = "|".join(cell for k, cell in enumerate(cells) if not _PAST.search("".join(titles[k : k + 1])))
        if not _APPROVAL_LINE.fullmatch(text) and (said := _other_verdict(line, lines[n + 1 : n + _MOST_LINES])):
            return one_line(said, 100)
        present = " ".join(each for each in _SENTENCE_END.split(text) if not _PAST.search(each))
        is_name = line.kind == "item" and text.isalpha()  # such as a member of an enum
        if not is_name and refuses(present, above, below):
            return one_line(line.text, 100)
    return None


def _is_label(text: str) -> bool:
    """Whether the text ends in a label that announces this round's verdict, such as "Final decision"."""
    name, _, aside = text[-_LONGEST_LABEL:].partition("(")
    name = re.split(r"[.!;,|] ", name)[-1]
    return bool(_LABEL.fullmatch(words_of(name.replace("/", " and ")))) and not _PAST.search(f"{name}({aside}")


def _verdicts_in_row(cells: list[str], titles: list[str]) -> Iterator[str]:
    """Yield the cells of a table's row that have a verdict's label above them or to their left."""
    for n, cell in enumerate(cells):
        labels = titles[n : n + 1] + (cells[:1] if n == 1 else [])
        if cell.strip("-\u2013— ") and any(map(_is_label, labels)):
            yield cell


def _other_verdict(line: Line, following: Sequence[Line]) -> str | None:
    """Return the line's text if it announces a verdict that is not a plain approval."""
    text, start = line.text, 0
    if (spoken := _SPOKEN.search(text)) and not approves(spoken[1]):
        return text
    for separator in _AFTER_A_LABEL.finditer(text):
        if _is_label(text[start : separator.start()]) and (rest := text[separator.end() :].strip(":? ")):
            if text.startswith("|"):
                return None if approves(rest.partition("|")[0]) else text
            said = " ".join([rest, *_rest_of_paragraph(line, following)])
            return None if approves(said) else text
        start = separator.end()
    name = text.rstrip(":? ")
    is_title = line.kind == "heading" or name != text or (line.kind == "paragraph" and not text.endswith("."))
    if is_title and "|" not in text and _is_label(name.rpartition(":")[2]):
        return _other_verdict_below(line, following)
    return None


def _other_verdict_below(label: Line, following: Sequence[Line]) -> str | None:
    """Return a label and the text below it, unless that text is a plain approval.

    The text is a heading's whole section, or the paragraph after any other label. A `verdict: lgtm` line ends it.
    """
    said, block = "", None
    for line in following:
        is_beyond = line.kind == "heading" or (label.kind != "heading" and line.block != block)
        if _APPROVAL_LINE.fullmatch(line.text) or (said and is_beyond):
            break
        said += (" " if line.block == block else "\n") + line.text
        block = line.block
    return f"{label.text} {said}" if said and not approves(said) else None


def _rest_of_paragraph(line: Line, following: Sequence[Line]) -> Iterator[str]:
    for each in following:
        if each.block != line.block or ":" in each.text:
            return
        yield each.text


def _shown(line: Line) -> str:
    """Return a line's text as a reader sees it, without emphasis, tags, withdrawn text or a quoted verdict line."""
    if line.kind == "item" and _LISTED_MENTION.fullmatch(line.text):
        return ""
    text = _MENTION.sub("", _WITHDRAWN.sub("", line.text))
    text = re.sub(r"(?i)<(verdict|decision)>", r"\1: ", re.sub(r"(?i)</t[dh]>", "|", text))
    text = re.sub(r"</?[a-zA-Z][^<>]*+>|^\[[xX]\]", "", text)
    return unicodedata.normalize("NFKC", html.unescape(text)).translate(_DECORATION).strip(" ~")
