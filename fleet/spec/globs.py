"""Globs over files: `*` stops at `/`, `**` crosses it, dotfiles match, `dir/` is all below."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import bracex
from wcmatch import glob

from fleet.spec.diagnostics import BadValue, quoted

MAX_ALTERNATIVES = 1000
MAX_LENGTH = 1000
_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX | glob.CASE
_LITERAL = re.compile(r"(?:[^\\*?\[]|\\.)*+", re.DOTALL)


def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Return a test of whether a file's path, relative and with forward slashes, matches any of the globs."""
    simple = [alternative for pattern in patterns for alternative in alternatives(pattern)]
    literals = {literal(pattern) for pattern in simple}
    wild = [pattern for pattern in simple if literal(pattern) is None]
    expressions = [re.compile(source) for source in glob.translate(wild, flags=_FLAGS, limit=0)[0]]
    # wcmatch's own test ends in `$`, which would let "a.py\n" pass for "a.py".
    return lambda path: path in literals or any(expression.fullmatch(path) for expression in expressions)


def escape(text: str) -> str:
    """Return the glob that matches just `text`. It is also safe between braces."""
    return re.sub(r"[\\*?\[\]{},]|^[!~]", r"\\\g<0>", text)


def literal(pattern: str) -> str | None:
    """Return the one path that a glob without braces matches; None if it has a wildcard."""
    return re.sub(r"(?s)\\(.)", r"\1", pattern) if _LITERAL.fullmatch(pattern) else None


def alternatives(pattern: str) -> list[str]:
    """Expand a glob into simple ones that match the same paths: no braces, no `./` and no closing slash."""
    simple = []
    for expanded in _expand(pattern):
        parts = [part for part in expanded.split("/") if part not in ("", ".")]
        if expanded.rpartition("/")[2] in ("", "."):
            parts.append("**")
        simple.append("/".join(parts))
    return simple


def as_folder(pattern: str, top: Path) -> str:
    """Return the glob with a closing slash if it names a folder under `top`, so that it stands for all below."""
    name = literal(pattern)
    is_folder = name and not name.endswith("/") and os.path.isdir(top / name) and not os.path.islink(top / name)
    return f"{pattern}/" if is_folder else pattern


def check(pattern: str) -> None:
    """Raise BadValue for a glob that cannot mean what its writer wants."""
    shown = quoted(pattern)
    if len(pattern) > MAX_LENGTH:
        raise BadValue(f"{shown} is longer than {MAX_LENGTH:,} characters", "write a list of shorter globs")
    if pattern.startswith("!"):
        raise BadValue(f"{shown} is a negation, which globs here lack", "list what should match")
    if re.search(r"\\(?:[\w/.]|$)", pattern.replace("\\\\", "-")):
        raise BadValue(f"{shown} has a backslash that escapes nothing", "separate folders with /")
    for expanded in _expand(pattern):
        if expanded.startswith(("/", "~/")) or ".." in expanded.split("/"):
            raise BadValue(f"{shown} leads outside its folder", 'write a relative glob, with no ".."')


def _expand(pattern: str) -> list[str]:
    if "{" not in pattern:
        return [pattern] if pattern else []
    try:
        return [text for text in bracex.expand(pattern, keep_escapes=True, limit=MAX_ALTERNATIVES) if text]
    except (bracex.ExpansionLimitException, RecursionError, OverflowError):
        message = f"{quoted(pattern)} has more than {MAX_ALTERNATIVES:,} alternatives"
        raise BadValue(message, "use * in place of some braces") from None
