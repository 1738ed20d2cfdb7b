"""Reading the text around a captured metric: its unit, and whether the capture is only part of a number."""

import json
import re
from typing import NamedTuple, Self

from fleet.base.text import one_line

_FIGURE = r"[0-9]++(?:[.,][0-9]++)*+(?:[eE][-+]?[0-9]++)?"
_TIME = r"(?:d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)(?![^\W\d])"
_LONG_TIME = r"(?:d|days?|h|hrs?|hours?|m|mins?|minutes?)"
_SECOND = r"(?:s|secs?|seconds?)"
_SHORT_TIME = r"[mnu\u00b5\u03bc]s(?![^\W\d])"
_SEPARATOR = "[,_'\u2019\u00a0\u2009\u202f]"  # of thousands
_WHOLE = r"(?:[1-9][0-9]{0,2}(?:\.[0-9]{3})++|[0-9]++)"  # what may come before a decimal comma
_NOT_ZERO = r"(?<![\w.:])(?=[0:]*+[1-9])"

# These search the line with \0 and \1 where the capture begins and ends.
# A number, or a duration, of which the capture is one part:
_PART = re.compile(
    rf"\x00[0-9]++\x01:[0-5][0-9](?![0-9])|{_NOT_ZERO}(?:[0-9]++:)++\x00[0-5][0-9](?:\.[0-9]*+)?\x01"  # 1:02.5
    rf"|\x01 ?{_LONG_TIME},? ?{_FIGURE} ?{_TIME}|\x01[hm][0-9]|\x000\x01[xX][0-9a-fA-F]"  # 1m02.0s, 0x1f
    rf"|{_NOT_ZERO}[0-9]++ ?{_LONG_TIME},? ?(?:0++ ?{_LONG_TIME},? ?)?\x00[^\x01]*+\x01 ?{_TIME}"
    rf"|{_NOT_ZERO}[0-9]++[hm]\x00"
    rf"|\x00[0-9]++\x01 ?{_SECOND} ?{_FIGURE} ?{_SHORT_TIME}"  # 1s 200ms
    rf"|{_NOT_ZERO}[0-9]++ ?{_SECOND} ?\x00[^\x01]*+\x01 ?{_SHORT_TIME}"
    r"|\x01(?: ?[x*\u00d7\u00b7] ?10(?:\^|\*\*|[\u207b\u2070-\u2079\u00b9\u00b2\u00b3])|[dD][-+][0-9])"  # 1.5 x 10^3
    r"|\x00[1-9][0-9]{0,2}\x01 0[0-9]{2}(?![0-9])|(?<![\w.])[1-9][0-9]{0,2} \x000[0-9]{2}[.\x01]"  # 1 002
)
# The same, unless the user's pattern itself asks for the character there, as it may in a row of CSV:
_CUT_BEFORE = re.compile(
    r"(?:[0-9][eE][-+]?|(?<![\w-])[-\u2013][$\u20ac\u00a3\u00a5]?|\u2212"  # 2e-05, -5, -$5
    r"|[0-9]|(?<![^\W\d]|\.)\.)\x00[0-9.]"  # 12, 1.5
    rf"|[0-9]{_SEPARATOR}\x00[0-9]{{3}}(?![0-9])"  # 1,002
    rf"|(?:(?<![\w.,])|(?<=[0-9][hm])){_WHOLE},\x00[0-9]++\x01(?![,.][0-9])"  # 0,93
)
_CUT_AFTER = re.compile(
    r"\x00[-+]?[0-9,]++\x01\.?[0-9]"  # 12.5
    rf"|(?<![0-9.,])\x00[-+]?{_WHOLE}\x01(?:,[0-9]|{_SEPARATOR}[0-9]{{3}})"  # 0,93 and 1'200
)
_GROUPED = re.compile(r"\x00[1-9][0-9]{0,2}\x01 [0-9]{3}(?![0-9])|(?<![\w.])[1-9][0-9]{0,2} \x00[0-9]{3}[.\x01]")
_AMONG_FIGURES = re.compile(r"[0-9] \x00|\x01 [0-9]")

_WORD = r"(?:[^\W\d_]|[%\u2030\u00b0$\u20ac\u00a3\u00a5])++(?:/[^\W\d_]++)*+"
# Between a number and its unit, as in 950 ± 3 ms and 1.2/3.4/5.6 ms:
_OTHER_FIGURES = rf"(?:\s*+\(?(?:\u00b1|\+/?-|[-/\u2013])\s*+{_FIGURE}%?+\)?)*+"
_ATTACHED = re.compile(rf"\x01(?!(?:st|nd|rd|th)\b)({_WORD})")
_SPACED = re.compile(rf"(?<!\.)\x01{_OTHER_FIGURES}\s*+(?:[(\[]|\|\s*+)?({_WORD})(?![\w=]|:(?! [^\W\d]))")
_LABELLED = re.compile(rf"(?:[(\[]({_WORD})[)\]]|(?:_| in )({_WORD}))[\"']?\s*+[:=]?\s*+\x00")  # t (ms): 9, t_ms=9
_FIELD = re.compile(rf"\bunits?[\"']?\s*+[:=]\s*+[\"']?({_WORD})", re.IGNORECASE)  # "unit": "ms"
_NAME = re.compile(r"\s*+METRIC\s++([^\s=]++)\s*+=\s*+$")
_SIGN = re.compile(r"([$\u20ac\u00a3\u00a5])\x00")
_SCALE = r"(?:pico|nano|micro|milli|centi|kilo|mega|giga|tera|kibi|mebi|gibi|[pnu\u00b5\u03bcmck]|[KMGTP]i?|ki)"
_KNOWN = re.compile(
    rf"{_SCALE}?(?:s|sec|second|b|byte|bit|bps|m|meter|metre|g|gram|hz|w|watt|wh|j|joule|flop|op)s?"
    r"|(?:min|minute|h|hr|hour|d|day|week|k|t|thousand|million|mn|billion|bn|trillion|percent|ppm|cent|dollar"
    r"|usd|eur|lb|oz|ft|mi|mile|db)s?|.*[/%\u2030\u00b0$\u20ac\u00a3\u00a5].*",
    re.IGNORECASE,
)


class Unit(NamedTuple):
    """The unit or other text beside a metric. Two values can be compared only if their units agree."""

    word: str = ""  # `ms`, `k`, or any other word that came next
    certain: bool = False  # the word is a unit, and not other output such as `ok`
    grouped: bool = False  # a space may separate its thousands, as in 1 200
    among_figures: bool = False  # another figure stands one space away
    name: str = ""  # in `METRIC name=number`, with # for any counter

    def to_json(self) -> str:
        return json.dumps(self._asdict(), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))

    def agrees_with(self, other: Self) -> bool:
        if self.name and other.name and self.name != other.name:
            return False
        if (self.grouped and not other.among_figures) or (other.grouped and not self.among_figures):
            return False
        mine, theirs = _singular(self.word), _singular(other.word)
        scaled = re.fullmatch(rf"{_SCALE}?(..+) {_SCALE}?\1", f"{mine} {theirs}")  # Mtok and ktok
        return mine == theirs or not (self.certain or other.certain or scaled)

    def __str__(self) -> str:
        if self.name and not self.certain:
            return f"the name `{self.name}`"
        if self.grouped:
            return "a space among its digits"
        return f"`{self.word}` beside it" if self.word else "no unit"


def unit_of(found: re.Match[str]) -> Unit:
    """Return the unit of the number that the match captured. A known unit is preferred to any other word."""
    text = _marked(found)
    forms = _SIGN, _SPACED, _LABELLED, _FIELD
    words = [match[match.lastindex or 0] for form in forms if (match := form.search(text))]
    units = [word for word in words if _KNOWN.fullmatch(word)]
    if attached := _ATTACHED.search(text):
        units.insert(0, attached[1])
    grouped, among_figures = bool(_GROUPED.search(text)), bool(_AMONG_FIGURES.search(text))
    named = _NAME.match(found.string, 0, found.start(1))
    name = one_line(re.sub("[0-9]+", "#", named[1]), 40) if named else ""
    return Unit(one_line([*units, *words, ""][0], 30), bool(units), grouped, among_figures, name)


def is_cut_short(found: re.Match[str]) -> bool:
    """Whether the capture is only a part of a number: the 0 of 0,93, or the 02.0 of 1m02.0s."""
    text, (start, end) = _marked(found), found.span(1)
    return bool(
        _PART.search(text)
        or (_CUT_BEFORE.search(text) and not _is_asked_for(found, start - 1))
        or (_CUT_AFTER.search(text) and not _is_asked_for(found, end))
    )


def _is_asked_for(found: re.Match[str], index: int) -> bool:
    """Whether the user's pattern depends on the character at `index`: with a NUL there, it captures otherwise."""
    line = found.string
    other = found.re.match(f"{line[:index]}\0{line[index + 1 :]}", found.start())
    return not (other and other.span(1) == found.span(1))


def _marked(found: re.Match[str]) -> str:
    """Return the capture, between the bytes 0 and 1, with the text around it less further decimals or an exponent."""
    line, (start, end) = found.string, found.span(1)
    number = found[1].strip()
    start += len(found[1]) - len(found[1].lstrip())
    end = start + len(number)
    after = re.sub(rf"^{'[0-9]*' if '.' in number else ''}(?:[eE][-+]?[0-9]+)?", "", line[end : end + 80])
    before, number, after = (re.sub("[\0\1]", "?", part) for part in (line[max(0, start - 40) : start], number, after))
    return f"{before}\0{number[:80]}\1{after}"


def _singular(word: str) -> str:
    """Return one spelling for a word and its plural, and for the three ways to write micro. `ms` is no plural."""
    word = re.sub("[\u00b5\u03bc]", "u", word)
    return re.sub(r"(?<=..)[eisy]+\b", "", word)
