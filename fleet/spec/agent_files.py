"""What a repository holds for agents, beyond instructions: MCP servers, skills and subagents.

They are read from the base commit, or from the working tree where a fleet has no such commit.
"""

import os
import posixpath
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Protocol

from fleet.base.project_files import PresentFiles, ProjectFiles
from fleet.spec.plan import Skill

MCP_FILE = ".mcp.json"
SKILL_FILE = "SKILL.md"
SKILL_FOLDERS = (
    *(".claude/skills", ".agents/skills", ".codex/skills", ".gemini/skills"),
    *(".opencode/skills", ".opencode/skill", ".pi/skills"),
)
_SUBAGENT_FOLDERS = {
    "claude": (".claude/agents",),
    "codex": (".codex/agents",),
    "gemini": (".gemini/agents",),
    "opencode": (".opencode/agent", ".opencode/agents"),
}


class BaseCommit(Protocol):
    """The commit that workers start from. Only the caller of `load` runs git."""

    def files(self) -> list[str] | None:
        """List its files. None if git cannot tell: a launch then says why."""

    def read(self, path: str) -> bytes | None: ...

    def project_files(self) -> ProjectFiles | None:
        """Return its files, to be searched through links. None if git cannot tell."""


class AgentFiles:
    """A repository's files for agents. Nothing is read until it is asked for."""

    def __init__(self, top: Path, base: BaseCommit | None) -> None:
        self.top, self._base = top, base
        self.source = "the base commit" if base else str(top)

    @cached_property
    def mcp_file(self) -> bytes | None:
        if self._base:
            return self._base.read(MCP_FILE)
        real = Path(os.path.realpath(self.top / MCP_FILE))  # wherever it is kept, each of its servers is a grant
        return PresentFiles(real.parent).read(real.name)

    @cached_property
    def skills(self) -> list[Skill]:
        """The skills in the folders where the CLIs look. Of two with one name, the first counts."""
        return one_of_each_name(skill for folder in SKILL_FOLDERS for skill in self.skills_in(folder))

    def has_subagents(self, provider: str) -> bool:
        return bool(self._files and any(subagent_files(provider, self._files)))

    def skills_in(self, folder: str) -> list[Skill]:
        """Return the skill that a folder is, or else those below it. `folder` is from the top, or absolute."""
        skills, pending = [], [folder]
        while pending:
            if not (found := self._behind_links(path := pending.pop())):
                continue
            files, real = found
            home = real if files is self._files else str(files.top)
            if files.is_file(posixpath.join(real, SKILL_FILE)):
                skills.append(Skill(posixpath.basename(path), home))
            elif path in (folder, home):  # a link on the way down is a skill or nothing: it may lead to a whole disk
                names = (name for name in reversed(files.names(real)) if name not in (".git", "node_modules"))
                pending += (posixpath.join(home, name) for name in names)
        return skills

    def _behind_links(self, path: str) -> tuple[ProjectFiles, str] | None:
        """Return the files to which a path leads, and the path among them. A commit's links lead only within it."""
        if not self._base or posixpath.isabs(path):
            real = Path(os.path.realpath(self.top / path))
            if self._base or not real.is_relative_to(self.top):
                return PresentFiles(real), ""
            path = str(real)
        inside = self._files.resolve(path) if self._files else None
        return (self._files, inside) if self._files and inside is not None else None

    @cached_property
    def _files(self) -> ProjectFiles | None:
        return self._base.project_files() if self._base else PresentFiles(self.top)


def subagent_files(provider: str, files: ProjectFiles) -> Iterator[tuple[str, str]]:
    """Yield the path of each file that may define a subagent for a CLI, and the name that the path gives it."""
    for folder in _SUBAGENT_FOLDERS.get(provider, ()):
        for path in files.below(folder):
            stem, suffix = posixpath.splitext(path.removeprefix(f"{folder}/"))
            if suffix == (".toml" if provider == "codex" else ".md"):
                yield path, stem


def one_of_each_name(skills: Iterable[Skill]) -> list[Skill]:
    found: dict[str, Skill] = {}
    for skill in skills:
        found.setdefault(skill.name, skill)
    return list(found.values())
