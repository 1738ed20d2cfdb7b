"""A repository's definitions of subagents, without the fields that would give one more than its worker has."""

import json
import re
import tomllib
from collections.abc import Iterator

from fleet.agents.provider import Subagent
from fleet.base.errors import FleetError
from fleet.base.project_files import ProjectFiles
from fleet.engine.guidance import front_matter
from fleet.spec.agent_files import subagent_files

# The fields that each CLI may see. A list of tools only chooses among the worker's.
_KEPT = {
    "claude": ("tools", "disallowedTools", "model", "effort", "maxTurns", "skills"),
    "codex": ("model", "model_reasoning_effort"),
    "gemini": ("tools", "model", "temperature", "max_turns", "timeout_mins"),
    "opencode": ("tools", "permission", "model", "temperature", "steps"),
}
_NAME = re.compile(r"\w[\w./-]{0,99}")


def subagents_for(provider: str, files: ProjectFiles) -> tuple[Subagent, ...]:
    return tuple({each.name: each for each in _definitions(provider, files)}.values())


def _definitions(provider: str, files: ProjectFiles) -> Iterator[Subagent]:
    for path, stem in subagent_files(provider, files):
        fields, prompt = _parse(path, files.text(path))
        name, description = str(fields.get("name") or stem), fields.get("description")
        is_other = fields.get("kind") == "remote" or fields.get("mode") == "primary" or fields.get("disable")
        if description and _NAME.fullmatch(name) and not is_other:
            options = {key: fields[key] for key in _KEPT[provider] if fields.get(key) is not None}
            yield Subagent(name, str(description), prompt.strip() or str(description), json.dumps(options, default=str))


def _parse(path: str, text: str) -> tuple[dict[str, object], str]:
    if path.endswith(".md"):
        return front_matter.split(text)
    try:
        fields = tomllib.loads(text)
    except ValueError as error:
        raise FleetError(f"Cannot read the subagent {path}: {error}. Repair that file, or remove it.") from None
    return fields, str(fields.get("developer_instructions", ""))
