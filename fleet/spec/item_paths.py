"""Putting an item's text into `target_files` and `outputs`. Only the plan's own text can be a glob."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from fleet.spec import globs
from fleet.spec.common_files import is_common
from fleet.spec.diagnostics import BadValue, quoted
from fleet.spec.items import fill, placeholders_in
from fleet.spec.overlap import witness
from fleet.spec.plan import CommonFile

_LONGEST_NAME, _LONGEST_PATH = 255, 2000  # bytes; a path must leave room for its output folder's
_RELATIVE = 'give a path from the top of the repository, such as "src/api.py" or "src/"'


def targets_for(
    patterns: Sequence[str],
    values: Mapping[str, Any],
    within: Sequence[str],
    top: Path,
    common: Sequence[CommonFile] = (),
) -> list[str]:
    """Return `target_files` for one item. A list gives an entry for each of its paths. Raises BadValue."""
    targets: list[str] = []
    shared = [rule.glob for rule in common if rule.glob in patterns]
    for pattern in (each for each in patterns if each not in shared):
        names = [name for name in placeholders_in(pattern) if name in values]
        choices = itertools.product(*(_paths(values[name]) for name in names))
        for paths in itertools.islice(choices, globs.MAX_ALTERNATIVES + 1):
            target = fill(pattern, dict(zip(names, map(globs.escape, paths), strict=True)))
            globs.check(target)
            targets.append(target := globs.as_folder(target, top))
            if is_common(common, target):
                continue
            if names and _may_be_a_new_folder(target, top):
                targets.append(f"{target}/")
            if names and not all(_is_within(simple, within) for simple in globs.alternatives(target)):
                raise BadValue(f"{quoted(', '.join(paths))} is outside {', '.join(within)}", "name only paths in there")
    has_own = bool(set(patterns) - set(shared))
    if has_own and not 0 < len(targets) <= globs.MAX_ALTERNATIVES:  # with none, the worker could change any file
        raise BadValue(f"it names {'too many' if targets else 'no'} files", "name 1 to 1,000 files or folders")
    return list(dict.fromkeys((*targets, *shared)))


def output_for(name: str, values: Mapping[str, Any]) -> str:
    """Return an entry of `outputs` for one item. Raises BadValue unless that can be a file in the output folder."""
    path, fix = PurePosixPath(fill(name, values)), 'write a name such as "report.md"'
    if values.keys() & placeholders_in(name).keys():
        fix += ", or change the item"
    sizes = [len(part.encode(errors="replace")) for part in path.parts]
    if path.is_absolute() or ".." in path.parts or path.parts[:1] in ((), ("~",)):
        raise BadValue(f"{quoted(path)} is not a file in the worker's output folder", fix)
    if max(sizes) > _LONGEST_NAME or sum(sizes) + len(sizes) > _LONGEST_PATH:
        raise BadValue(f"{quoted(path)} is too long for a file's name", fix)
    return str(path)


def _paths(value: Any) -> Iterator[str]:
    for path in value if isinstance(value, list) else [value]:
        if isinstance(path, bool) or not isinstance(path, str | int):
            raise BadValue(f"{quoted(path)} is not a path", _RELATIVE)
        text = str(path)
        parts = PurePosixPath(text.lower()).parts
        if not text.strip() or not parts or os.path.isabs(text) or {"..", ".git"} & set(parts) or parts[0] == "~":
            raise BadValue(f"{quoted(text)} is a bad path", f'{_RELATIVE}; never ".", or one with ".." or ".git"')
        yield text


def _may_be_a_new_folder(target: str, top: Path) -> bool:
    path = globs.literal(target)
    return bool(path and not (path.endswith("/") or PurePosixPath(path).suffix or os.path.lexists(top / path)))


def _is_within(simple: str, within: Sequence[str]) -> bool:
    """Whether a glob without braces names only paths that `within` matches, or paths below those."""
    if simple.endswith("**"):  # any name may follow, so try one that `within` cannot have meant
        simple = simple.removesuffix("**") + "\x01"
    sample = globs.literal(simple) or witness(simple, simple) or ""
    return not within or globs.matcher([*within, *(f"{pattern}/" for pattern in within)])(sample)
