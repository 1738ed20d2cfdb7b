"""Reading the entries of a Markdown task list, for `for_each: {"checklist": PATH}`."""

import os
import re
import textwrap
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fleet.base.layout import Layout
from fleet.spec import reader
from fleet.spec.context import Context
from fleet.spec.diagnostics import BadValue, quoted

_BOX = re.compile(r"\[([ xX\xa0])\](?:\s|$)")
_NESTED_TICK = re.compile(r"^(\s*(?:[-*+]|\d+[.)])\s+)\[[xX]\]", re.MULTILINE)


class ChecklistEntry(NamedTuple):
    text: str  # without its marker and its box, and with whatever is nested under it
    ticked: bool


def entries_of(markdown: str) -> list[ChecklistEntry]:
    """Return the top-level entries. A box in a code block, a quote or a comment makes none."""
    from markdown_it import MarkdownIt  # only a plan with a checklist pays for this import

    lines = re.split(r"\r\n|\r|\n", markdown)
    tokens, entries = MarkdownIt("commonmark").parse("\n".join(lines)), []
    for item, content in zip(tokens, tokens[2:], strict=False):
        if item.type != "list_item_open" or item.level != 1 or not (item.map and content.map):
            continue
        first = content.content.partition("\n")[0]
        if content.type == "inline" and (box := _BOX.match(first)):
            below = textwrap.dedent("\n".join(lines[content.map[0] + 1 : item.map[1]]))
            if text := f"{first[box.end() :].strip()}\n{below}".strip():
                entries.append(ChecklistEntry(text, box[1] in "xX"))
    return entries


def without_ticks(entry: str) -> str:
    """Return an entry as it was before any box nested in it was ticked."""
    return _NESTED_TICK.sub(r"\1[ ]", entry)


def read_checklist(name: str, place: str, context: Context) -> tuple[Path, list[ChecklistEntry]]:
    """Find a checklist where a glob would, or else in the fleet's folder, and return its path and its entries."""
    relative = PurePosixPath(name)
    if relative.is_absolute() or ".." in relative.parts or name.startswith("~/"):
        raise BadValue(f"{quoted(name)} leads outside its folder", 'write a relative path, with no ".."')
    path, in_root = context.glob_root / relative, context.root / relative
    is_committed = context.base and not path.is_relative_to(Layout(context.root).shared)
    if context.base and is_committed and (data := context.base.read(str(relative))) is not None:
        with reader.naming(name):
            entries = entries_of(reader.decode(data))
        if path.is_file() and entries_of(reader.read_file(path, reader.MAX_PROMPT)) != entries:
            fix = "to use your edits, commit them and `fleet reset`, or move the list into the fleet's folder"
            context.diagnostics.warn(place, f"{name} is read from the base commit, where it differs; {fix}")
    else:
        path = path if os.path.lexists(path) and not is_committed else in_root
        if not os.path.lexists(path):
            where = f"the base commit of {context.glob_root}, or in " if context.base else ""
            raise BadValue(f"there is no {quoted(name)} in {where}{context.root}", "commit it, or correct the path")
        entries = entries_of(reader.read_file(path, reader.MAX_PROMPT))
    if not entries:
        context.diagnostics.warn(place, f"{name} has no entry such as `- [ ] Add a test`, so nothing will run")
    return path, entries
