"""Limit a plan's size in memory, once every worker has its own copy of what `for_each` and `config` give it.

A small file can stand for gigabytes, so this is counted before the copies are made.
"""

from collections.abc import Collection, Iterable

from fleet.spec.diagnostics import Diagnostics
from fleet.spec.keys import GRANT_KEYS
from fleet.spec.placeholders import ITEM
from fleet.spec.plan import Worker
from fleet.spec.reader import MB

MAX_SIZE = 256 * MB
_ENTRY = 64  # bytes that a string in a list takes besides its text
_FIXES = {
    "task": "move long material to files in shared/, which every worker can read",
    "depends_on": "let one worker depend on the whole group, and the others on that one",
}


class PlanSize:
    """A running total of a plan's size in bytes."""

    def __init__(self, diagnostics: Diagnostics) -> None:
        self._diagnostics, self._total = diagnostics, 0
        self._largest = (0, "", "")  # bytes, place and key

    def add(self, place: str, key: str, size: int) -> None:
        """Count `size` more bytes. Once the plan is too large, raise a PlanError that names its largest part."""
        self._total += size
        self._largest = max(self._largest, (size, place, key))
        if self._total > MAX_SIZE:
            _, place, key = self._largest
            message = f"counted once for each worker that gets it, this takes the plan over {MAX_SIZE // MB} MB"
            fix = _FIXES.get(key, "shorten it")
            raise self._diagnostics.fatal(f"{place}.{key}", message, f"{fix}; or split the fleet")

    def add_group(self, template: Worker, place: str, items: Collection[str]) -> None:
        """Count the workers that `template` makes, one for each item, or just one if `items` is empty.

        They share a text that holds no `{item}`, so that is counted once.
        """
        for text in {template.prompt, template.task}:
            self.add(place, "task", _filled([text], items if ITEM in text else ()))
        for key in ("outputs", "target_files"):
            self.add(place, key, _filled(getattr(template, key), items))
        self.add(place, "branch", _filled([template.branch or ""], items))
        lists = {key: getattr(template.access, key) for key in GRANT_KEYS}
        lists["env"] = [f"{name}={value}" for name, value in template.access.env.items()]
        lists |= {"resources": template.access.resources, "deny_tools": template.deny_tools}
        for key, entries in lists.items():
            self.add(place, key, size_of(map(str, entries)) * (len(items) or 1))


def size_of(texts: Iterable[str]) -> int:
    return sum(_ENTRY + len(text) * _width(text) for text in texts)


def _filled(texts: Collection[str], items: Collection[str]) -> int:
    """Return the size of one copy of the texts for each item, with `{item}` filled in."""
    places = sum(text.count(ITEM) for text in texts)
    length = sum(map(len, texts)) * (len(items) or 1) + places * sum(len(item) - len(ITEM) for item in items)
    width = max(map(_width, [*texts, *(items if places else ())]), default=1)
    return length * width + _ENTRY * len(texts) * (len(items) or 1)


def _width(text: str) -> int:
    """Return the bytes that Python uses for each character of `text`: as many as its widest needs."""
    widest = 0 if text.isascii() else ord(max(text))
    return 1 if widest < 0x100 else 2 if widest < 0x10000 else 4
