"""Copies of skills, which jobs see read-only. A copy tells an agent how to work, and gives it no more rights."""

import hashlib
import os
import posixpath
import re
from pathlib import Path

from fleet.agents.provider import GivenSkill
from fleet.base.digest import digest
from fleet.base.errors import FleetError
from fleet.base.files import remove, write_atomic
from fleet.base.project_files import ProjectFiles
from fleet.engine.guidance import front_matter
from fleet.spec.agent_files import SKILL_FILE

_KEPT = ("when_to_use", "argument-hint", "arguments")  # not `allowed-tools`, `hooks`, `context` or `model`


def copy_skill(name: str, files: ProjectFiles, folder: str, store: Path) -> GivenSkill:
    """Copy the skill in `folder` into `store`, and return the copy by its path from there. A copy never changes."""
    paths = {posixpath.relpath(path, folder or "."): path for path in files.below(folder)}
    if SKILL_FILE not in paths:
        raise FleetError(
            f"The skill {name} has no {SKILL_FILE} in {files.top / folder}, or only a link that leads elsewhere. "
            "Commit the skill, or take it out of `skills`."
        )
    name = re.sub(r"[^\w.-]|^\.", "-", name)  # it names a folder, and goes into the CLIs' settings
    contents = {relative: files.read(path) or b"" for relative, path in paths.items()}
    fields, body = _harmless(name, contents[SKILL_FILE].decode("utf-8-sig", errors="replace"))
    contents[SKILL_FILE] = front_matter.join(fields, body).encode(errors="replace")
    modes = {relative: 0o755 if files.is_executable(path) else 0o644 for relative, path in paths.items()}
    copy = store / digest(modes, {relative: hashlib.sha256(data).hexdigest() for relative, data in contents.items()})
    if not copy.exists():
        remove(partial := copy.with_suffix(".partial"))
        for relative, data in contents.items():
            (path := partial / name / relative).parent.mkdir(parents=True, exist_ok=True)
            write_atomic(path, data, mode=modes[relative])
        os.rename(partial, copy)
    return GivenSkill(f"{copy.name}/{name}", str(fields["description"]))


def _harmless(name: str, text: str) -> tuple[dict[str, object], str]:
    """Split a SKILL.md. Keep the fields that every CLI needs, and none that runs a command or allows a tool."""
    fields, body = front_matter.split(text)
    description = fields.get("description") or body.strip().partition("\n")[0].lstrip("# ") or name
    if fields.get("disable-model-invocation"):  # nobody could type its command
        description = f"Use this only if your task names it. {description}"
    kept = {key: fields[key] for key in _KEPT if key in fields}
    return {"name": name, "description": str(description), **kept}, body
