"""Diffs between commits. In one that must be cut to a size, every file is listed and the files share the room."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

from fleet.base.text import count, flat
from fleet.repo.git import Git
from fleet.repo.paths import Paths

DIFF = ("diff-tree", "-r", "--no-renames", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")
# In bytes:
_MIN_SHARE = 600  # less would show little but a file's header
_MIN_LIST = 4000
_LONG_LINE = 300
_MAX_ARGUMENTS = 100_000

_MAX_FOLDERS = 50
_FILE_CUT, _LINE_CUT = "[This file's diff is cut here.]\n", " [This line is cut here.]\n"


class Change(NamedTuple):
    path: str
    status: str  # A, M, D, or T for a change of type
    added: int  # lines; 0 for a binary file
    deleted: int


class _FilePatch:
    """One file's patch, or as much of its start as could be shown."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.size = 0
        self.whole = True

    def add(self, line: str, limit: int) -> None:
        """Append a line. Once the patch is over `limit`, only the start of each long line is kept."""
        if self.whole and self.size + _size(line) > limit:
            self.whole, self.lines = False, list(map(_shortened, self.lines))
            self.size = sum(map(_size, self.lines))
        self.lines.append(line if self.whole else _shortened(line))
        self.size += _size(self.lines[-1])

    def is_binary(self) -> bool:
        """Whether the file is really binary. Git says so for one NUL, which would let code hide from a reviewer."""
        text = "".join(self.lines)
        return "\N{SYMBOL FOR NULL}" in text and 10 * text.count("\N{REPLACEMENT CHARACTER}") > len(text)

    def cut(self, room: int) -> str:
        """Return the patch in at most `room` bytes. Long lines are cut first, so that one hides no others."""
        if self.whole and self.size <= room:
            return "".join(self.lines)
        self.whole, kept = False, []
        room -= len(_FILE_CUT)
        for line in map(_shortened, self.lines):
            if (room := room - _size(line)) < 0:
                break
            kept.append(line)
        return "".join(kept) + _FILE_CUT


def changes(git: Git, a: str, b: str) -> list[Change]:
    fields = git(*DIFF, "-z", "--raw", "--numstat", a, b, "--").fields
    n = len(fields) // 3  # two raw fields for each path, then one of line counts for each
    found = []
    for raw, counts in zip(fields[: 2 * n : 2], fields[2 * n :], strict=True):
        added, deleted, path = counts.split("\t", 2)
        found.append(Change(path, raw[-1], int(added.replace("-", "0")), int(deleted.replace("-", "0"))))
    return found


def diff(git: Git, a: str, b: str, limit: int, command: str) -> str:
    """Return the patch from `a` to `b`, cut to `limit` bytes. Only a list of thousands of files goes beyond that.

    `command` is how the reader can start git, to see the rest.
    """
    with git.stream(*DIFF, "-p", a, b, "--") as output:
        patch = output.read(limit + 1)
    if len(patch) <= limit and b"\nBinary files " not in patch:
        return _decoded(patch)

    changed = changes(git, a, b)
    ranked = _ranked(changed)
    listed, others = _fit_list(ranked, max(2 * limit, _MIN_LIST))
    opening = (
        f"[This diff of {count(len(changed), 'file')} is cut. To see the rest, read the files themselves, or run "
        f"`{command} diff {a} {b} -- PATH`. Each file is listed with how much of its diff follows.]\n"
    )
    taken = _size(opening + others) + sum(_size(_row(change, "none")) for change in listed)
    room = max(limit - taken, limit // 3)
    parts = _read_patches(git, a, b, changed, _fit_patches(listed, room), limit)
    if len(parts) == len(changed) and all(part.whole and not part.is_binary() for part in parts.values()):
        whole = "".join(line for part in parts.values() for line in part.lines)
        if _size(whole) <= limit:
            return whole

    amounts = {path: "none, binary" for path, part in parts.items() if part.is_binary()}
    texts = _share_room({path: part for path, part in parts.items() if path not in amounts}, room)
    amounts |= {path: "all" if parts[path].whole else "part" for path in texts}
    rows = (_row(change, amounts.get(change.path, "none")) for change in sorted(listed))
    return "".join((opening, *rows, others, "\n", *(texts[path] for path in sorted(texts))))


def _ranked(changed: Sequence[Change]) -> list[Change]:
    """Sort files with few changed neighbours first, so that generated files crowd out no source file."""
    children: dict[str, set[str]] = defaultdict(set)
    for change in changed:
        for folder, name in _folders_of(change.path):
            children[folder].add(name)

    def rank(change: Change) -> tuple[int, float]:
        crowd = math.prod(len(children[folder]) for folder, _ in _folders_of(change.path))
        return crowd, change.added + change.deleted or math.inf

    return sorted(changed, key=rank)


def _folders_of(path: str) -> Iterator[tuple[str, str]]:
    """Yield each folder on the way to a path, with the name that comes next."""
    folder = ""
    for name in path.split("/"):
        yield folder, name
        folder += f"{name}/"


def _fit_list(ranked: list[Change], room: int) -> tuple[list[Change], str]:
    """Return the files that there is room to list, and lines that count the others by folder."""
    n = 0
    while n < len(ranked) and (room := room - _size(_row(ranked[n], "none"))) >= 0:
        n += 1
    folders = Counter("".join(f"{name}/" for name in change.path.split("/")[:-1][:2]) for change in ranked[n:])
    counts = {f"in {flat(folder) or './'}": number for folder, number in folders.most_common(_MAX_FOLDERS)}
    counts["elsewhere"] = folders.total() - sum(counts.values())
    lines = (f"[Too many to list: {number} more {where}]\n" for where, number in counts.items() if number)
    return ranked[:n], "".join(lines)


def _fit_patches(ranked: list[Change], room: int) -> list[str]:
    """Return the files that there is room to show a patch of, and to name on git's command line."""
    paths, arguments = [], 0
    for change in ranked[: max(1, room // _MIN_SHARE)]:
        if (arguments := arguments + _size(flat(change.path))) <= _MAX_ARGUMENTS:
            paths.append(change.path)
    return paths


def _read_patches(
    git: Git, a: str, b: str, changed: Sequence[Change], paths: list[str], limit: int
) -> dict[str, _FilePatch]:
    """Read up to `limit` bytes of the patch of each of `paths`."""
    parts, matched = {path: _FilePatch() for path in paths}, Paths(paths)
    order = (change.path for change in changed if change.path in matched)  # a path also matches a folder of its name
    header, part = b"", None
    with git.stream(*DIFF, "-p", "--text", a, b, "--", *(f":(literal){path}" for path in paths)) as output:
        for line in _lines(output, limit + _MIN_LIST):
            if line.startswith(b"diff --git ") and line != header:  # a change of type has the same header twice
                header, part = line, parts.get(next(order, ""))
            if part and part.size <= limit:
                part.add(_decoded(line), limit)
    return parts


def _lines(output: IO[bytes], longest: int) -> Iterator[bytes]:
    """Yield the lines of a stream, each cut to `longest` bytes."""
    while line := output.readline(longest):
        yield line
        while line and not line.endswith(b"\n"):
            line = output.readline(1 << 20)


def _share_room(parts: dict[str, _FilePatch], room: int) -> dict[str, str]:
    """Cut the patches to equal shares of `room`. What a small file does not need goes to the larger ones."""
    texts: dict[str, str] = {}
    for path in sorted(parts, key=lambda path: parts[path].size):
        texts[path] = parts[path].cut(room // (len(parts) - len(texts)))
        room -= _size(texts[path])
    return texts


def _row(change: Change, amount: str) -> str:
    return f"{change.status} {flat(change.path)} (+{change.added} -{change.deleted}): {amount}\n"


def _shortened(line: str) -> str:
    return line if len(line) <= _LONG_LINE + len(_LINE_CUT) else line[:_LONG_LINE] + _LINE_CUT


def _decoded(data: bytes) -> str:
    return data.decode(errors="replace").replace("\0", "\N{SYMBOL FOR NULL}")


def _size(text: str) -> int:
    return len(text.encode())
