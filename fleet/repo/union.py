"""The `"union"` rule of `common_files`: a merge that keeps the lines of both sides."""

from collections import Counter
from collections.abc import Callable, Sequence

from fleet.repo.filters import ATTRIBUTES
from fleet.repo.repository import Merge, Repository


def unite(repository: Repository, merge: Merge, sides: Sequence[str], is_union: Callable[[str], bool]) -> Merge:
    """Return git's merge of two sides, with the files that `is_union` accepts merged by that rule."""
    tree, conflicts = merge
    if united := set(filter(is_union, conflicts)):
        union = repository.merge(sides[0], sides[1], {ATTRIBUTES: b"* merge=union\n"})
        united -= set(union.conflicts)  # such as a binary file, or one that a side has deleted
        tree = repository.restore(tree, union.tree, united)
        conflicts = [path for path in conflicts if path not in united]
    ours, theirs = ({change.path for change in repository.changes(side, tree)} for side in sides)
    for path in sorted(filter(is_union, (ours & theirs | united) - set(conflicts))):
        tree = _tidy(repository, tree, path, sides)
    return Merge(tree, conflicts)


def without_deleted(merged: bytes, ours: bytes, theirs: bytes, bases: Sequence[bytes]) -> bytes:
    """Drop each line that one side has deleted or reworded. Git's union keeps it if the other side wrote next to it."""
    sides, earlier = [Counter(each.splitlines()) for each in (ours, theirs)], [Counter(b.splitlines()) for b in bases]

    def is_deleted(text: bytes) -> bool:
        was_once = bool(earlier) and all(base[text] == 1 for base in earlier)
        return was_once and bool(text.strip()) and sum(side[text] for side in sides) == 1

    return b"".join(line for line in merged.splitlines(keepends=True) if not is_deleted(line.rstrip(b"\r\n")))


def without_repeats(merged: bytes, ours: bytes, theirs: bytes, bases: Sequence[bytes]) -> bytes:
    """Drop the second copy of a line that each side has once, and from the same earlier commit.

    Two merges may put the same entries in different orders. To git those have then moved, and its union has them twice.
    """
    lines = merged.splitlines(keepends=True)
    texts = merged.splitlines()
    left, in_ours, in_theirs = Counter(texts), Counter(ours.splitlines()), Counter(theirs.splitlines())
    inherited = {text for base in bases for text in base.splitlines() if in_ours[text] == in_theirs[text] == 1}
    first: dict[bytes, int] = {}
    kept, original = [], None  # while a repeated entry is being dropped: where its first copy goes on
    for n, text in enumerate(texts):
        goes_on = original is not None and texts[original] == text and left[text] > max(in_ours[text], in_theirs[text])
        if text in inherited and text.strip() and first.setdefault(text, n) != n:
            original = first[text] + 1
        else:
            original = original + 1 if original is not None and goes_on else None
        if original is None:
            kept.append(lines[n])
        else:
            left[text] -= 1
    return b"".join(kept)


def _tidy(repository: Repository, tree: str, path: str, sides: Sequence[str]) -> str:
    git = repository.git
    mode = git("--literal-pathspecs", "ls-tree", tree, "--", path).text.partition(" ")[0]
    if not mode.startswith("100"):
        return tree
    bases = git("merge-base", "--all", *sides, ok=(0, 1)).text.split()
    merged, ours, theirs, *earlier = (repository.read(each, path) or b"" for each in (tree, *sides, *bases))
    if (text := without_repeats(without_deleted(merged, ours, theirs, earlier), ours, theirs, earlier)) == merged:
        return tree
    blob = git("hash-object", "-w", "--stdin", stdin=text).text
    return repository.with_entries(tree, [f"{mode} {blob}\t{path}"])
