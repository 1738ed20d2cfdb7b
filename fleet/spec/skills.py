"""The `skills` key: from `true`, names and folders to the skills that a worker gets."""

import os
import posixpath

from fleet.spec.agent_files import SKILL_FILE, SKILL_FOLDERS, one_of_each_name
from fleet.spec.context import Context
from fleet.spec.diagnostics import closest, quoted
from fleet.spec.paths import checked_paths, holds_home, resolve
from fleet.spec.plan import Skill


def skills_for(wanted: bool | tuple[str, ...], place: str, context: Context) -> tuple[Skill, ...]:
    files = context.agent_files
    if wanted is True and not files.skills:
        fix = f"commit one as {SKILL_FOLDERS[0]}/NAME/{SKILL_FILE}, list a folder here, or remove the key"
        context.diagnostics.refuse(place, f"{files.source} has no skills", fix)
    found = (
        files.skills if wanted is True else [skill for entry in wanted or () for skill in _named(entry, place, context)]
    )
    skills = one_of_each_name(found)
    if name := next((skill.name for skill in found if skill not in skills), None):
        context.diagnostics.refuse(place, f"two of these skills are named {quoted(name)}", "list only one of them")
    outside = (skill.folder for skill in skills if os.path.isabs(skill.folder))
    checked_paths(outside, context.root, place, context.diagnostics)
    return tuple(skills)


def _named(entry: str, place: str, context: Context) -> list[Skill]:
    """Return the skills that an entry names: one of the repository's, a folder of it, or a folder from the fleet's."""
    files = context.agent_files
    if named := [skill for skill in files.skills if skill.name == entry]:
        return named
    path = resolve(entry, context.root)
    folders = [] if entry.startswith(("/", "~")) else [posixpath.normpath(entry)]
    folders += [str(path.relative_to(files.top))] if path.is_relative_to(files.top) else []
    if holds_home(path):
        context.diagnostics.refuse(place, f"{path} holds your whole home folder", "name the folder with the skills")
        return []
    for folder in (*folders, str(path)):
        if found := files.skills_in(folder):
            return found
    names = [skill.name for skill in files.skills]
    fix = f'did you mean "{guess}"?' if (guess := closest(entry, names)) else "correct it, or commit the skill"
    context.diagnostics.refuse(
        place, f"{quoted(entry)} is neither a skill of {files.source} nor a folder with a {SKILL_FILE}", fix
    )
    return []
