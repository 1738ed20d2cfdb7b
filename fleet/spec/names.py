"""Names of fleets, workers and branches."""

import hashlib
import re
import unicodedata

MAX_NAME = 64
NAME = rf"^[A-Za-z0-9][A-Za-z0-9._-]{{0,{MAX_NAME - 1}}}$"
NAME_RULE = (
    f"use at most {MAX_NAME} letters, digits, dots, _ and -, starting with a letter or digit, "
    'with no "..", and not ending in "." or ".lock"'
)
_NOT_IN_A_BRANCH = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|^[-/.]|/\.|[/.]$|\.lock(/|$)|^(@|HEAD)$")


def is_name(text: str) -> bool:
    return bool(re.fullmatch(NAME, text)) and is_branch(f"fleet/{text}")


def is_branch(text: str) -> bool:
    """The rules of `git check-ref-format --branch`."""
    return bool(text) and not _NOT_IN_A_BRANCH.search(text)


def slug(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).lower()
    plain = "".join(letter for letter in plain if not unicodedata.combining(letter))
    return re.sub("[^a-z0-9]+", "-", plain).strip("-")


def digest(text: str, length: int = 8) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:length]


def hashed(name: str, source: str) -> str:
    """`name`, cut to fit, and told apart from its look-alikes by a hash of what it stands for."""
    return f"{name[: MAX_NAME - 9].rstrip('-.')}-{digest(source)}"


def from_folder(folder: str) -> str:
    if is_name(folder):
        return folder
    return slug(folder)[:MAX_NAME] or hashed("fleet", folder)
