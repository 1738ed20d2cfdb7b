"""Recognising English phrases in a review: plain approvals, and a few unmistakable refusals."""

import re
from collections.abc import Iterator


def _any_of(patterns: str) -> str:
    """Return a regex that matches any of these comma-separated patterns."""
    return f"(?:{patterns.replace(', ', '|')})"


_OUTRIGHT = _any_of("lgtm, approved?, accept(?:ed)?, ship it, ready to (?:merge|ship)")
_APPROVING = _any_of(
    f"{_OUTRIGHT}, approving, acceptable, ack, pass(?:es|ed)?, merge(?:able)?$, ^go$, ready, ^yes, ok(?:ay)?, good, "
    "fine, sound, solid, clean, correct(?:ly)?, complete, done, works, meets, met, satisfie[sd], matches, implemented, "
    "^present$, fixed, addressed, resolved, verified, covered, as (?:asked|specified), ^n a$"
)
_DOUBTING = _any_of(
    r"no, not, none, nothing, never, cannot, without, almost, nearly, mostly, hardly, far, half, part(?:ial)?ly, "
    r"partial, but, however, yet, though, although, except, apart, aside, otherwise, only, still, if, once, when, "
    r"after, before, first, until, unless, provided, assuming, pending, condition\w*, subject, must, should, would, "
    r"needs?, needed, requires?, please, fix, fixes, remain\w*, missing, lack\w*, block\w*, broken, breaks, bugs?, "
    r"wrong, incorrect\w*, incomplete, unsafe, fail\w*, reject\w*, withh\w+, iterate, escalate, human, another, back"
)
_NO_FAULT = re.compile(
    r"\b(?:no|nothing|without)(?: (?!but|and)\w+){0,2} "
    r"(?:issue|problem|concern|objection|blocker|blocking|bug|defect|regression|finding|to fix|changes (?:needed|req))"
    r"\w*(?: remains?| before merg\w+)?|\bnon ?blocking\b|\b(?:blockers|issues) none$|\b0 failed"
    r"|\b(?:does not break|no longer fails?)\b"
)
_SYMBOLS = str.maketrans(dict.fromkeys("✅👍🟢✓✔", " ok ") | dict.fromkeys("❌⛔🚫🛑👎🔴✗✘⚠", " not "))

_WORK = "(?:pr|change|patch|work|code|branch|implementation)"
_THE_WORK = f"(?:this|it|(?:this|the) {_WORK}|patch)"
_OR_ELSE = rf"(?:$| (?:{_THE_WORK}|yet|until|unless|without|before|while|because|as|in (?:its|this))\b)"
_REFUSAL = (  # not compiled here, which would add 20 ms to every launch
    "(?:(?:so|but|please|actually) )?"
    + _any_of(
        f"(?:(?:i|we) )?(?:do|can|will) ?not (?:yet )?(?:approve|accept|merge|ship|sign off(?: on)?){_OR_ELSE}, "
        r"(?:i|we) (?:am |are )?(?:request(?:ing)? changes|(?:retract|withdraw|withhold)\w* (?:my |our )?approval)\b, "
        r"request(?:ing)? changes(?:$| on\b| before\b), "
        rf"{_THE_WORK} (?:should|must|can) ?not (?:be merged|be approved|ship|land){_OR_ELSE}, "
        r"(?:this|the) \w+ is not (?:yet )?ready (?:to|for) (?:merge|ship), "
        rf"(?:{_THE_WORK} is )?not (?:yet )?(?:lgtm|approved|mergeable|(?:production )?ready(?: to merge)?){_OR_ELSE}, "
        rf"(?:{_THE_WORK} )?(?:still )?needs (?:\w+ )?(?:rework|another round|human review)\b, "
        rf"(?:(?:this|the) {_WORK}|patch) is incorrect$, "
        r"(?:fix|address|resolve|(?!no)\w.* must be (?:fixed|addressed|resolved))\b.* before merg"
    )
)
_TITLE = re.compile(r"changes (?:requested|required|needed)|needs (?:more )?(?:work|changes)")
_NOTHING_DUE = re.compile(r"none\b.*|no|nothing|0|n a|(?:(?:all|now) )*(?:fixed|addressed|resolved)")
_ONE_WORD = re.compile(r"\W*(?:(?i:iterate|escalate|no.go)|BLOCK|REJECT|NACK)\W*")
_CONCLUSION = re.compile(
    r"(?:(?:final|overall|review) )?(?:recommendation|conclusion|assessment|status)|overall|approved|ready to merge"
)
_BAD_ENDING = re.compile(
    r"block(?:ed)?|reject(?:ed)?|fail(?:ed)?|revise|no|not yet|not accepted|with fixes|needs attention"
)
_BAD_LINE = re.compile(r"blocked|reject(?:ed)?")


def words_of(text: str) -> str:
    """Return the text in lower case, without punctuation, and with contractions spelled out."""
    text = text.lower().replace("can't", "cannot").replace("won't", "will not").replace("n't", " not")
    return " ".join(re.findall(r"[^\W_]+", text.replace("i'm", "i am").replace("it's", "it is")))


def approves(text: str) -> bool:
    """Whether the text is a plain approval: it has no word of doubt, and each sentence has a word of approval.

    If it starts with an outright approval, such as "LGTM", the later sentences need no word of approval.
    """
    parts = re.split(r"[.!;](?:\s|$)|\n|[\u2013—]| --? ", text.translate(_SYMBOLS))
    sentences = [_NO_FAULT.sub("ok", words) for part in parts if (words := words_of(part))]
    if not sentences or any(re.search(rf"\b{_DOUBTING}\b", each) for each in sentences):
        return False
    outright = re.match(rf"(?:ok )?{_OUTRIGHT}\b", sentences[0])
    return all(re.search(rf"\b{_APPROVING}\b", each) for each in sentences[: 1 if outright else None])


def refuses(text: str, above: str, below: str) -> bool:
    """Whether a statement in a line starts with a refusal. `above` and `below` are the lines beside it."""
    if _BAD_LINE.fullmatch(words_of(text)):
        return True
    statements = [*_statements(above)][-1:] or [""]
    own = [*_statements(text)]
    statements += [*own, next(_statements(below), "")]
    for before, statement, after in zip(statements, own, statements[2:], strict=False):
        words = words_of(statement)
        if _ONE_WORD.fullmatch(statement) or (_CONCLUSION.fullmatch(words_of(before)) and _BAD_ENDING.fullmatch(words)):
            return True
        if _TITLE.fullmatch(words) and not _NOTHING_DUE.fullmatch(words_of(after)):
            return True
        if any(re.match(_REFUSAL, words_of(clause[:300])) for clause in statement.split(", ")):
            return True
    return False


def _statements(text: str) -> Iterator[str]:
    return filter(words_of, re.split(r"[.!?;:](?:\s|$)|[|(\u2013—]| --? |(?:→|->)(?= now)", text))
