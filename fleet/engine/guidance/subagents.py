"""A repository's definitions of subagents, without the fields that would give one more than its worker has."""

import json
import posixpath
import re
import tomllib
from collections.abc import Iterator

from fleet.agents.provider import Subagent
from fleet.base.errors import FleetError
from fleet.engine.guidance import front_matter
from fleet.engine.guidance.files import ProjectFiles

# Each CLI's folders, and the fields that it may see. A list of tools only chooses among the worker's.
_DEFINITIONS = {
    "claude": ((".claude/agents",), ("tools", "disallowedTools", "model", "effort", "maxTurns", "skills")),
    "codex": ((".codex/agents",), ("model", "model_reasoning_effort")),
    "gemini": ((".gemini/agents",), ("tools", "model", "temperature", "max_turns", "timeout_mins")),
    "opencode": ((".opencode/agent", ".opencode/agents"), ("tools", "permission", "model", "temperature", "steps")),
}
_NAME = re.compile(r"\w[\w./-]{0,99}")


def subagents_for(provider: str, files: ProjectFiles) -> tuple[Subagent, ...]:
    return tuple({each.name: each for each in _definitions(provider, files)}.values())


def _definitions(provider: str, files: ProjectFiles) -> Iterator[Subagent]:
    folders, kept = _DEFINITIONS.get(provider, ((), ()))
    for folder in folders:
        for path in files.below(folder):
            stem, suffix = posixpath.splitext(path.removeprefix(f"{folder}/"))
            if suffix != (".toml" if provider == "codex" else ".md"):
                continue
            fields, prompt = _parse(path, files.text(path))
            name, description = str(fields.get("name") or stem), fields.get("description")
            is_other = fields.get("kind") == "remote" or fields.get("mode") == "primary" or fields.get("disable")
            if description and _NAME.fullmatch(name) and not is_other:
                options = json.dumps({key: fields[key] for key in kept if fields.get(key) is not None}, default=str)
                yield Subagent(name, str(description), prompt.strip() or str(description), options)


def _parse(path: str, text: str) -> tuple[dict[str, object], str]:
    if path.endswith(".md"):
        return front_matter.split(text)
    try:
        fields = tomllib.loads(text)
    except ValueError as error:
        raise FleetError(f"Cannot read the subagent {path}: {error}. Repair that file, or remove it.") from None
    return fields, str(fields.get("developer_instructions", ""))
