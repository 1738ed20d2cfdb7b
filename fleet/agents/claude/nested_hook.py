"""A hook that gives claude the instructions for a path that a tool has touched: `python nested_hook.py SETTINGS`.

Claude cuts a hook's text at 10,000 characters, so several of these run at once, and each takes the parts that fit.
It uses the standard library alone, since the sandbox runs it without fleet's packages.
"""

import json
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

LIMIT = 9500  # in UTF-16 units, as claude counts


def parts(text: str) -> list[str]:
    """Split a text at line ends into parts that fit, each under its first line."""
    if _size(text) <= LIMIT:
        return [text]
    heading, _, rest = text.partition("\n\n")
    room, found = LIMIT - _size(heading) - 40, [""]
    for line in re.findall(r".{1,1000}\n?|\n", rest):
        if _size(found[-1] + line) > room:
            found.append("")
        found[-1] += line
    return [f"{heading} (part {n} of {len(found)})\n\n{part}" for n, part in enumerate(found, 1)]


def _size(text: str) -> int:
    return len(text.encode("utf-16-le", errors="replace")) // 2


def _touched(event: dict[str, Any]) -> Iterator[str]:
    """Yield the files that a tool worked on. Those of a shell command are the ones that it names."""
    arguments = event["tool_input"]
    for key in ("file_path", "notebook_path"):
        if arguments.get(key):
            yield os.path.join(event["cwd"], arguments[key])
    for words in re.findall(r"""'([^']+)'|"([^"]+)"|([^\s;|&<>()'"]+)""", arguments.get("command", "")):
        if os.path.isfile(path := os.path.join(event["cwd"], "".join(words))):
            yield path


def _due(settings: dict[str, Any], paths: list[str]) -> Iterator[str]:
    top = os.path.realpath(settings["top"])
    for each in settings["nested"]:
        folders = (os.path.join(top, folder, "") for folder in each["folders"])
        below = (path.removeprefix(folder) for folder in folders for path in paths if path.startswith(folder))
        if any(re.match(each["pattern"], path) for path in below):
            yield from parts(each["text"])


def main(path: str) -> None:
    import hashlib
    import shutil

    with open(path, "rb") as file:
        settings, event = json.load(file), json.load(sys.stdin.buffer)
    given = os.path.join(os.path.dirname(path), "given", event.get("agent_id") or "main")
    if event["hook_event_name"] == "PreCompact":  # the summary will not hold them
        return shutil.rmtree(given, ignore_errors=True)
    os.makedirs(given, exist_ok=True)
    taken: list[str] = []
    for part in _due(settings, [os.path.realpath(each) for each in _touched(event)]):
        if _size("\n\n".join([*taken, part])) <= LIMIT:
            try:
                os.mkdir(os.path.join(given, hashlib.sha256(part.encode(errors="replace")).hexdigest()))
            except FileExistsError:
                continue
            taken.append(part)
    if taken:
        output = {"hookEventName": event["hook_event_name"], "additionalContext": "\n\n".join(taken)}
        print(json.dumps({"hookSpecificOutput": output}))
    return None


if __name__ == "__main__":
    main(sys.argv[1])
