"""Making text from an agent or a stranger inert on GitHub, in a commit message, a pull request or a comment."""

import re

_BREAK = "\u200b"  # a space of no width: people read the same text, and GitHub reads two words
_TRIGGER = re.compile(
    r"(?<![a-z0-9])@(?=[^\s\u200b])"  # a mention, but not an email address
    r"|#(?=[^\s#\u200b])"  # an issue, or a character's number in HTML; but not a heading
    r"|&(?=[a-z]+;)(?!(?:amp|lt|gt|quot);)"  # a character's name in HTML, such as &commat;
    r"|gh\\?-(?=\d)"
    r"|/(?:issues|pull)\\?/(?=\d)"
    r"|\[(?=(?:skip[ -]+(?:ci|actions)|(?:no|ci|actions)[ -]+skip|no[ -]+ci)\])"
    r"|skip-(?=checks\s*:)",
    re.IGNORECASE | re.ASCII,
)


def inert(text: str) -> str:
    """Return the text so that it mentions nobody, closes no issue and skips no CI. A second pass changes nothing."""
    return _TRIGGER.sub(lambda found: found[0] + _BREAK, text)
