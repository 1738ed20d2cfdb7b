"""What fleet writes on GitHub. It mentions nobody, closes only the issue that was meant, and fits GitHub's limits."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from fleet.base.github_text import inert
from fleet.base.text import one_line, visible
from fleet.views.report.facts import Report
from fleet.views.report.markdown import markdown

_ROOM = 65_000  # bytes; GitHub takes 65,536 characters
_LEAD_ROOM, _TITLE_WIDTH = 6_000, 120
_CUT = "\n\n[Cut here, to fit GitHub's limit.]"
_UNFINISHED = "> **This work is incomplete or not approved,** so it is a draft."


class Bodies:
    """The texts about one fleet, whose folder is `root` and whose repository is `top`."""

    def __init__(self, root: Path, top: Path) -> None:
        names = {os.path.expanduser("~"): "~", str(top): "."}
        names |= {} if root.is_relative_to(top) else {str(root): "FLEET_ROOT"}
        self._names = {path: name for path, name in names.items() if path != "/"}
        paths = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True)))
        self._local_path = re.compile(rf"(?<![\w.-])(?:{paths})(?![\w-])")

    def title(self, text: str) -> str:
        return self._public(one_line(text, _TITLE_WIDTH))

    def pull_request(self, report: Report, shipped: Iterable[str], closes: int | None, *, is_unfinished: bool) -> str:
        """Return a pull request's body: what was shipped, and then the report, less its commands for this machine."""
        opening = [f"Closes #{closes}" if closes else "", _UNFINISHED if is_unfinished else ""]
        lead = "\n\n".join([*filter(None, opening), self._quoted("\n".join(shipped), _LEAD_ROOM), ""])
        room = _ROOM - len(lead.encode())
        for shorter in _ever_shorter(replace(report, next_steps=[])):
            text = self._public(markdown(shorter).replace("&emsp;", "\N{EM SPACE}"))
            if len(text.encode()) <= room:
                break
        return lead + _cut(text, room)

    def comment(self, own_words: str, quoted: str = "") -> str:
        """Return a comment: fleet's sentence, and below it anyone's text."""
        return f"{own_words}\n\n{self._quoted(quoted, _ROOM - 1_000)}" if quoted.strip() else own_words

    def _quoted(self, text: str, room: int) -> str:
        """Return the text as an indented code block, which nothing in it can close."""
        return _cut("\n".join(f"    {line}" for line in self._public(visible(text)).strip().split("\n")), room)

    def _public(self, text: str) -> str:
        """Return the text without this machine's paths, and inert. Code is too: a squash merge makes it plain text."""
        return inert(self._local_path.sub(lambda found: self._names[found[0]], text))


def _ever_shorter(report: Report) -> Iterator[Report]:
    yield report
    omissions = [*report.omissions, "Some texts are left out, to fit GitHub's limit: `fleet report` has them."]
    yield (report := replace(report, outputs=[], omissions=omissions))
    yield replace(report, messages=[], reviews=[], choices=[])


def _cut(text: str, room: int) -> str:
    data = text.encode()
    return text if len(data) <= room else data[: room - len(_CUT)].decode(errors="ignore") + _CUT
