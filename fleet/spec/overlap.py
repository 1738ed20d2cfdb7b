"""Decide exactly whether two workers may change the same file, with a path as the proof.

A glob is parsed into a Shape: a Segment for each name in the path. `_common` intersects two globs at both levels, names
in a path (where `**` repeats) and characters in a name (where `*` does).
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from string import ascii_letters, digits, punctuation
from typing import TypeVar

from fleet.spec.globs import alternatives, literal, matcher
from fleet.spec.graph import Graph

T = TypeVar("T")
Segment = tuple[str, ...]  # "*", or the glob of one character
Shape = tuple[Segment, ...]

_ANY_NAME: Segment = ("*",)
_ANY_DEPTH: Segment = ("**",)
_TOKEN = re.compile(r"\*+|\[[!^]?+\]?+(?:\[:[a-z]+:\]|\\.|[^\]])*+\]|\\.|.", re.DOTALL)
_CHARACTERS = "x" + ascii_letters + digits + punctuation.replace(".", "") + " \t\x01é"
_INDEXED_DEPTH = 16


def overlaps(graph: Graph, targets: Mapping[str, Sequence[str]]) -> Iterator[tuple[str, str, str]]:
    """Yield each pair of workers that share a path and that no dependency orders, with that path.

    A set of globs is an integer with a bit for each. Dependencies and literal text rule out nearly every pair that way,
    and only the rest are compared.
    """
    owners: list[str] = []
    shapes: list[Shape] = []
    rivals: list[int] = []  # for each glob, the earlier ones that may clash with it
    ordered: dict[str, int] = {}  # for each worker, its own globs and those of all that it depends on
    for worker, dependencies in graph.items():
        before = 0
        for dependency in dependencies:
            before |= ordered[dependency]
        own = [_shape(simple) for pattern in targets.get(worker, ()) for simple in alternatives(pattern)]
        rivals += [((1 << len(shapes)) - 1) & ~before] * len(own)
        ordered[worker] = before | ((1 << len(own)) - 1) << len(shapes)
        owners += [worker] * len(own)
        shapes += own
    for texts in _fixed_texts(shapes):
        compatible = _compatible(texts)
        rivals = [mask & compatible[text] for mask, text in zip(rivals, texts, strict=True)]
    reported = set()
    for index, mask in enumerate(rivals):
        while mask:
            other = mask.bit_length() - 1
            mask ^= 1 << other
            pair = owners[other], owners[index]
            if pair not in reported and (path := _common_path(shapes[other], shapes[index])):
                reported.add(pair)
                yield *pair, path


def witness(first: str, second: str) -> str | None:
    """Return a path that both globs match, if there is one."""
    pairs = ((one, other) for one in alternatives(first) for other in alternatives(second))
    return next(filter(None, (_common_path(_shape(one), _shape(other)) for one, other in pairs)), None)


def _shape(pattern: str) -> Shape:
    """Parse a glob that has no braces. A closing `**` must match at least a file's name."""
    shape = [_segment(part) for part in pattern.split("/")]
    return (*shape, _ANY_NAME) if shape[-1] == _ANY_DEPTH else tuple(shape)


@lru_cache(maxsize=4096)
def _segment(part: str) -> Segment:
    if part == "**":
        return _ANY_DEPTH
    return tuple("*" if token[0] == "*" else token for token in _TOKEN.findall(part))


def _fixed_texts(shapes: list[Shape]) -> Iterator[list[str]]:
    """Yield, for each spot in a path (one end of one name), the text that each glob demands there."""
    spots: dict[tuple[int, bool], list[str]] = defaultdict(lambda: [""] * len(shapes))
    for index, shape in enumerate(shapes):
        fixed = shape[: shape.index(_ANY_DEPTH)] if _ANY_DEPTH in shape else shape
        for position, segment in (*enumerate(fixed[:_INDEXED_DEPTH]), (-1, shape[-1])):
            spots[position, False][index] = _leading_text(segment)
            spots[position, True][index] = _leading_text(segment[::-1])
    return iter(spots.values())


def _leading_text(segment: Segment) -> str:
    """Return the literal text before a segment's first wildcard."""
    text = ""
    for token in segment:
        if token in ("*", "?") or len(token) > 2:
            return text
        text += token[-1]
    return text + "/"  # the name ends here


def _compatible(texts: list[str]) -> dict[str, int]:
    """Map each text to the globs whose text starts with it, or is the start of it."""
    exactly: dict[str, int] = defaultdict(int)
    for index, text in enumerate(texts):
        exactly[text] |= 1 << index
    compatible = dict(exactly)
    for text, mask in exactly.items():
        for shorter in (text[:length] for length in range(len(text))):
            if shorter in exactly:
                compatible[text] |= exactly[shorter]
                compatible[shorter] |= mask
    return compatible


def _common_path(first: Shape, second: Shape) -> str | None:
    path = _common(first, second, _ANY_DEPTH, _common_name)
    return path and path[1:]


@lru_cache(maxsize=4096)
def _common_name(first: Segment, second: Segment) -> str | None:
    first, second = (_ANY_NAME if segment == _ANY_DEPTH else segment for segment in (first, second))
    name = _common(first, second, "*", _common_character)
    return name and "/" + name


@lru_cache(maxsize=4096)
def _common_character(first: str, second: str) -> str | None:
    """Return a character that both one-character globs match, if there is one."""
    tokens = [token for token in (first, second) if token not in ("*", "?")]
    # Ranges and their complements meet, if at all, at or next to a character that they name.
    edges = (chr(min(ord(named) + step, 0x10FFFF)) for named in "".join(tokens) for step in (0, 1, -1))
    candidates = [character for character in (*_CHARACTERS, *edges) if character not in "./\0"]
    for token in tokens:
        if len(token) <= 2:
            candidates = [token[-1]] if token[-1] != "." else []
    return next((c for c in (*candidates, ".") if all(_accepts(token)(c) for token in tokens)), None)


@lru_cache(maxsize=4096)
def _accepts(token: str) -> Callable[[str], bool]:
    """Return a test of whether a character matches a one-character glob, such as `a` or `[0-9]`."""
    if len(token) <= 2:
        return lambda character: character == (literal(token) or token)
    matches = matcher(["x" + token])  # as a whole name, "." would match nothing
    return lambda character: matches("x" + character)


def _common(first: Sequence[T], second: Sequence[T], star: T, meet: Callable[[T, T], str | None]) -> str | None:
    """Return the shortest text that two sequences both produce, other than "", "." and "..".

    This is a breadth-first search over pairs of positions. `star` repeats, and `meet` gives a text that two elements
    both match.
    """
    too_short = ("", ".", "..")
    queue = deque([(0, 0, "")])
    seen = set()
    while queue:
        i, j, text = queue.popleft()
        state = i, j, text if text in too_short else None
        if state in seen:
            continue
        seen.add(state)
        if i == len(first) and j == len(second) and text not in too_short:
            return text
        first_repeats = i < len(first) and first[i] == star
        second_repeats = j < len(second) and second[j] == star
        if first_repeats:
            queue.appendleft((i + 1, j, text))
        if second_repeats:
            queue.appendleft((i, j + 1, text))
        if i < len(first) and j < len(second) and (step := meet(first[i], second[j])):
            queue.append((i + (not first_repeats), j + (not second_repeats), text + step))
    return None
