"""The YAML at the start of a rule, a skill or a subagent's definition."""

import json
import re
from collections.abc import Mapping

_BLOCK = re.compile(r"---[ \t]*\r?\n(.*?)^---[ \t]*(?:\r?\n|\Z)", re.DOTALL | re.MULTILINE)
# A value that YAML misreads unless it is quoted: a glob that starts with a star or a brace, or a text with a colon.
_UNQUOTED = re.compile(r"^([\w-]+: +(?=[*{@`]|[^\s\"'\[].*: )| *- +(?=[*{]))(.*?)\r?$", re.MULTILINE)
_MOST_ALIASES = 20  # each can multiply the size of the fields


def split(text: str) -> tuple[dict[str, object], str]:
    """Return a file's fields and the text after them. Like the CLIs, this forgives values that lack their quotes."""
    if not (block := _BLOCK.match(text)):
        return {}, text
    import yaml  # slow, and most launches do not get here

    quoted = _UNQUOTED.sub(lambda line: line[1] + json.dumps(line[2], ensure_ascii=False), block[1])
    for source in (block[1], quoted):
        try:
            if sum(isinstance(event, yaml.AliasEvent) for event in yaml.parse(source)) > _MOST_ALIASES:
                continue
            fields = json.loads(json.dumps(yaml.safe_load(source), default=str))  # a date becomes text
        except Exception:  # PyYAML raises all kinds for a value that its tag does not fit
            continue
        return fields if isinstance(fields, dict) else {}, text[block.end() :]
    return {}, text[block.end() :]


def join(fields: Mapping[str, object], body: str) -> str:
    import yaml

    return f"---\n{yaml.safe_dump(dict(fields), sort_keys=False, allow_unicode=True, width=10**6)}---\n{body}"
