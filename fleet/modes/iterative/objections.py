"""Finding a verdict other than approval in a review's prose, whatever its layout.

An objection never decides a round. It only makes an approval unclear, so that the reviewer is asked again.
"""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from fleet.base.text import one_line
from fleet.modes.iterative.refusals import LONGEST, Label, is_terse, label_of, refuses

Statement = tuple[Label, str]

_DECORATION = str.maketrans(dict.fromkeys('*`"“”\u200b\u200c\u200d\u2060\ufeff', "") | {"\u2019": "'", "\t": " "})
_WITHDRAWN = re.compile(r"<!--[^<>]*+>?|<(del|s|strike|q|blockquote)>[^<]*+</\1>|^\[ \].*+", re.IGNORECASE)
_MENTION = re.compile(r"(?<=\w )[`\"]verdict: ?\w++[`\"]|[`\"]verdict: ?\w++[`\"](?=,? \w)", re.IGNORECASE)
_LISTED_MENTION = re.compile(r"`verdict: ?\w++`", re.IGNORECASE)
_SEPARATOR = re.compile(r":|=>?|\?|→|->|[\u2013—]| --? ")
_SPOKEN = re.compile(r"\b(?:verdict|decision|recommendation) is |^\W*+(?:final )?verdict (?=\w)", re.IGNORECASE)
_RULER = re.compile(r"[-: ]*+\|[-:| ]*+")


class Line(NamedTuple):
    text: str  # Markdown, without its bullet or hashes
    kind: Literal["paragraph", "heading", "item"]


def objection(lines: Sequence[Line]) -> str | None:
    """The first line that amounts to a verdict other than approval."""
    return next((one_line(line, 100) for line, statement in _statements(lines) if refuses(*statement)), None)


def _statements(lines: Sequence[Line]) -> Iterator[tuple[str, Statement]]:
    """Each line, with each way to read it as a label and the words that it introduces."""
    shown = [(text, line.kind) for line in lines if (text := _shown(line))]
    unlabelled: Label = "other"
    above: Label = "other"  # of the line before, if that is a label and nothing more
    columns: list[Label] = []
    for (text, kind), (following, _) in pairwise([*shown, ("", "paragraph")]):
        cells = text.strip("|").split("|")
        alone = "other" if len(cells) > 1 or _SEPARATOR.search(text.rstrip(":? ")) else label_of(text)
        if kind == "heading":
            unlabelled = "remark" if alone == "verdict" else "other"
        if len(cells) == 1:
            columns = []
        elif _RULER.fullmatch(following):
            columns = [label_of(cell) for cell in cells]
        found = [*_in_row(cells, columns, titles=bool(_RULER.fullmatch(following)))] if len(cells) > 1 else []
        if not text.startswith("|"):
            introduces = kind == "heading" or text.endswith(":")
            found += _in_line(text, unlabelled, following if introduces else "")
            if above not in ("other", "past") and alone in ("other", "past"):
                found.append((above if is_terse(text) and ":" not in text else "remark", text))
        yield from ((text, statement) for statement in found)
        above = alone if kind == "heading" or is_terse(text) or text.endswith(":") else "other"


def _in_line(text: str, unlabelled: Label, following: str) -> Iterator[Statement]:
    for sentence in re.split(r"(?<=[.!;]) ", text):
        yield unlabelled, f"{sentence}: {following[:LONGEST]}" if following else sentence
        start = 0
        for separator in _SEPARATOR.finditer(sentence):
            label = label_of(sentence[start : separator.start()])
            if label == "past":
                break
            start = separator.end()
            yield unlabelled if label == "other" else label, sentence[start : start + LONGEST]
        if (spoken := _SPOKEN.search(sentence)) and label_of(sentence[: spoken.start()]) != "past":
            yield "remark", sentence[spoken.end() :]


def _in_row(cells: list[str], columns: list[Label], *, titles: bool) -> Iterator[Statement]:
    """A cell's labels are its column's and the cell before it. A `Result` or `Status` is often that of a test."""
    labels = [label_of(cell) for cell in cells]
    if labels[0] == "past":
        return
    if titles:
        if len(cells) == 2 and labels[0] == "verdict":  # a table of one pair has it where the titles would be
            yield "remark", cells[1]
        return
    for n, cell in enumerate(cells):
        before: Label = labels[n - 1] if n else "other"
        column: Label = columns[n] if n < len(columns) else "other"
        if column != "past":
            yield from _in_line(cell, "other", "".join(cells[n + 1 : n + 2]))
            yield from ((label, cell) for label in (before, column) if label in ("verdict", "decision"))
    if columns[1:2] != ["past"]:
        yield labels[0], cells[1]


def _shown(line: Line) -> str:
    """As a reader sees it, without emphasis, tags, or what is only mentioned or was withdrawn."""
    if line.kind == "item" and _LISTED_MENTION.fullmatch(line.text):
        return ""
    text = _MENTION.sub("", _WITHDRAWN.sub("", line.text))
    text = re.sub(r"</?[a-zA-Z][^<>]*+>|^\[[xX]\]", "", re.sub(r"(?i)</t[dh]>", "|", text))
    return unicodedata.normalize("NFKC", html.unescape(text)).translate(_DECORATION).strip(" ~")
