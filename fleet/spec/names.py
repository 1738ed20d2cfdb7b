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
    """Return whether `text` can name a fleet or a worker, and so a folder and part of a branch."""
    return bool(re.fullmatch(NAME, text)) and is_branch(f"fleet/{text}")


def is_branch(text: str) -> bool:
    """Return whether `git check-ref-format --branch` would accept `text`."""
    return bool(text) and not _NOT_IN_A_BRANCH.search(text)


def slug(text: str) -> str:
    """Reduce `text` to lower-case ASCII letters, digits and hyphens. The result may be empty."""
    plain = unicodedata.normalize("NFKD", text).lower()
    plain = "".join(letter for letter in plain if not unicodedata.combining(letter))
    return re.sub("[^a-z0-9]+", "-", plain).strip("-")


def digest(text: str, length: int = 8) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:length]


def hashed(name: str, source: str) -> str:
    """Return `name`, cut to fit, with a hash of `source` that tells it apart from its look-alikes."""
    return f"{name[: MAX_NAME - 9].rstrip('-.')}-{digest(source)}"


def unused(name: str, source: str, taken: set[str]) -> str:
    """Return `name`, or with a hash of `source` if it is unusable or taken. `taken` is in lower case, and gains it."""
    chosen = name
    while chosen.lower() in taken or chosen.endswith("-") or len(chosen) > MAX_NAME:
        chosen, source = hashed(name, source), f"{source}+"
    taken.add(chosen.lower())
    return chosen


def from_folder(folder: str) -> str:
    """Return the default name of a fleet in a folder of this name."""
    if is_name(folder):
        return folder
    return slug(folder)[:MAX_NAME] or hashed("fleet", folder)
