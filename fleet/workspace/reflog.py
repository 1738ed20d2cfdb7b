"""What an agent called its commits, read as plain text: no git runs on a folder that it wrote."""

import re
from pathlib import Path

from fleet.base.files import read_text
from fleet.base.text import one_line

_ENTRY = re.compile(r"^(\w+) (\w+) [^\t\n]*(?:\tcommit(?: \((\w+)\))?: (.+))?", re.MULTILINE)


def subjects(git_dir: Path) -> list[str]:
    """Of the commits that lead to HEAD, oldest first: not those that were amended or reset away."""
    logs = git_dir / "logs"
    reflog = None if logs.is_symlink() else read_text(logs / "HEAD", 100_000, tail=True)
    history: dict[str, list[str]] = {}
    head = ""
    for before, head, kind, subject in _ENTRY.findall(reflog or ""):
        earlier = history.get(before, [])
        if subject:
            history[head] = [*(earlier[:-1] if kind == "amend" else earlier), one_line(subject)]
    return history.get(head, [])
