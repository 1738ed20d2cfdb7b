"""Whether some words in a review refuse the work. That depends on the label that introduces them.

| Label | Such as | Its words refuse if they are |
|---|---|---|
| `verdict` | Verdict, Final decision | anything but a plain approval |
| `decision` | Decision, Recommendation | a refusal, or one word that does not approve |
| `remark` | Conclusion, Status, Ready to merge? | a refusal, such as `reject` but not `reject empty names` |
| `other` | a file's name, or none | a refusal that can mean nothing else, such as `request changes` |
| `past` | Previous verdict | never |
"""

import re
from typing import Literal

Label = Literal["verdict", "decision", "remark", "other", "past"]

LONGEST = 500  # characters that are read of a label, or of what follows it
_BRIEF = 80  # and of words with no label
_LABEL_WORDS = 6
_TERSE_WORDS = 3


def _any_of(patterns: str) -> str:
    return f"(?:{patterns.replace(', ', '|')})"


_QUALIFIER = r"(?: (?:for|on|of|after|and|round)\b.*)?$"
_LABELS: dict[Label, re.Pattern[str]] = {
    "verdict": re.compile(
        rf"\b(?:verdicts?|judge?ment|ruling|(?:final|overall|review|merge) (?:decision|call|answer|vote)){_QUALIFIER}"
    ),
    "decision": re.compile(rf"\b(?:decision|recommendation|recommended action|vote|disposition){_QUALIFIER}"),
    "remark": re.compile(
        r"\b(?:conclusion|assessment|approval|sign off|overall|final|review|summary|status|result|outcome|action|"
        r"bottom line|tl ?dr|update|edit|approved?|lgtm|mergeable|(?:ready|safe|ok) (?:to|for) (?:merge|ship))$"
    ),
}
_PAST = re.compile(
    r"^(?:(?!verdict)\w+ )?(?:previous(?:ly)?|earlier|prior|former|last (?:round|time|review))\b|\b(?:said|was)\b"
)

_PLAIN = _any_of(
    "iterate, escalate, nack, no go, request(?:ing|ed)? changes, changes? (?:is |are )?(?:requested|required|needed), "
    "(?:still )?(?:needs?|requires?) (?:more |further |another )?(?:work|changes|revisions?|rework|fixes|round), "
    "(?:do|can|should|must|will) ?not (?:be )?(?:merged?|ship(?:ped)?|approved?|accept(?:ed)?|land), "
    "not (?:yet )?(?:lgtm|approved|approving|ready|mergeable)"
)
_AMBIGUOUS = _any_of(
    "block(?:ed|ing)?, reject(?:ed|ing|ion)?, den(?:y|ied), declined?, veto(?:ed)?, fail(?:ed)?, revise, rework, redo, "
    "(?:on )?hold(?: off)?, no, not yet, stop, abandon, send (?:it )?back, fix first, unacceptable, not acceptable, "
    "incomplete, (?:major|minor) revisions?, another round, disapproved?, withh[eo]ld, refused?, with fixes"
)
_WORK = "(?:pr|change|patch|work|code|branch|merge)"
_SUBJECT = rf"(?:(?:so|but|and) )?(?:(?:i|we|it|this|(?:this|the) {_WORK}) (?:(?:am|are|is|must|have|recommend) )?)?"
_REST = (
    rf"(?: (?:to|for) (?:merge|ship|a person|a human))?(?: (?:this|it|the))?(?: {_WORK})?"
    r"(?: (?:yet|again|for now|as is))?(?: (?:until|unless|because|since|pending|before|due)\b.*)?"
)
_PLAIN_REFUSAL = re.compile(f"{_SUBJECT}(?:to )?{_PLAIN}{_REST}")
_REFUSAL = re.compile(f"{_SUBJECT}(?:to )?{_AMBIGUOUS}{_REST}|iterate (?:on|once) .*")
_SHOUTED = re.compile(r"\W*(?:BLOCK|BLOCKED|REJECT|REJECTED|VETO|REVISE)(?:\W*$| *[-,:.(\u2013—])")
_DEMAND = re.compile(r"\b(?:fix|address|resolve|must|need|require).*\bbefore (?:\w+ ){0,3}(?:merg|approv|ship|land)")
_CROSS = re.compile(r"\W*[❌⛔🚫🛑👎🔴✗✘]")
_TICK = re.compile(r" *(?:[✅👍🟢✓✔]|\+1)")

_APPROVAL = re.compile(
    r"\b(?:lgtm|approv(?:e|ed|es|ing|al)|accept(?:ed|able)?|ack|pass(?:es|ed|ing)?|ship|merge(?:able)?|ready|go$|yes|"
    r"ok(?:ay)?|good|great|excellent|nice|fine|sound|solid|clean|correct(?:ly)?|right|safe|complete|done|works|well|"
    r"meets?|met|satisfie[sd]|match(?:es)?|asked|fixed|addressed|resolved|verified|covered|green|minor|nits?|optional)\b"
)
_NEGATION = re.compile(r"\b(?:no|not|nothing|none|cannot|never|must|should|needs?|almost|nearly|hardly|far|part\w+)\b")
_CONDITION = re.compile(r"\b(?:if|after|once|when|until|unless|provided|assuming|pending|conditional\w*|subject to)\b")
_RESERVATION = re.compile(r"\b(?:but|however|except|must)\b")
_SLIGHT = re.compile(r"\b(?:ok|minor|small|nits?|optional(?:ly)?|consider|follow up|later)\b")
_HARMLESS = re.compile(
    r"\b(?:(?:no|nothing|none|without)(?: \w+){0,3} "
    r"(?:issue|problem|concern|objection|block|bug|defect|regression|finding|note|comment|change|need|requir|fix|left)"
    r"(?:(?! but ).)*|(?:non|not|not an?) ?(?:block|issue|problem|bug|concern)\w*|false (?:positive|alarm))"
)
_NOTHING = re.compile(r"(?:none|nothing)\b.*|no|na|0")
_CLAUSE_END = re.compile(r"[,;:.!?()|/\u2013—]| --? ")


def label_of(text: str) -> Label:
    text = text[-LONGEST:].rpartition(",")[2]
    name, _, aside = text.partition("(")
    words = _words(name)
    if _PAST.search(words) or _PAST.search(_words(aside)):
        return "past"
    label: Label = next((label for label, pattern in _LABELS.items() if pattern.search(words)), "other")
    return "remark" if label != "other" and len(words.split()) > _LABEL_WORDS else label


def is_terse(text: str) -> bool:
    """Whether the text begins with a bare answer, and not with a sentence of reasons."""
    return len("".join(_clauses(text)[:1]).split()) <= _TERSE_WORDS


def refuses(label: Label, text: str) -> bool:
    text = text[: _BRIEF if label == "other" else LONGEST]
    if label == "past":
        return False
    if label != "other" and _CROSS.match(text):
        return True
    if not (clauses := _clauses(text)):
        return False
    first, *later = clauses
    if _PLAIN_REFUSAL.fullmatch(first) or _SHOUTED.match(text):
        return not (later and _NOTHING.fullmatch(later[0]) and label != "verdict")  # "Changes requested: none"
    if label == "other":
        return False
    if _REFUSAL.fullmatch(first) or any(_PLAIN_REFUSAL.fullmatch(each) or _DEMAND.search(each) for each in clauses):
        return True
    if label == "verdict" or (label == "decision" and not later and " " not in first):
        return not _approves(f"ok {first}" if _TICK.match(text) else first, later, label)
    return False


def _approves(first: str, later: list[str], label: Label) -> bool:
    if _NOTHING.fullmatch(first):
        return label != "verdict" or first == "na"
    approval = _APPROVAL.search(first)
    if not approval or _NEGATION.search(first[: approval.start()]):
        return False
    if len(first.split()) <= _TERSE_WORDS + 1 and re.search(rf"\b{_AMBIGUOUS}\b", first):
        return False
    if _CONDITION.search(first) or any(_CONDITION.match(each.removeprefix("only ")) for each in later[:1]):
        return False
    whole = " ".join([first, *later])
    reservation = _RESERVATION.search(whole)
    return not reservation or bool(_SLIGHT.search(whole, reservation.end()))


def _clauses(text: str) -> list[str]:
    """In lower case, with `ok` for each phrase such as "no blocking issues"."""
    parts = _CLAUSE_END.split(re.sub(r"(?i)\bn/a\b", "na", text[:LONGEST]))
    return [_HARMLESS.sub("ok", words) for part in parts if (words := _words(part))]


def _words(text: str) -> str:
    text = text.lower().replace("can't", "cannot").replace("won't", "will not").replace("n't", " not")
    return " ".join(re.findall(r"[^\W_]+", text.replace("i'm", "i am").replace("it's", "it is")))
