"""What a repository holds for agents, beyond instructions: MCP servers, skills and subagents.

They are read from the base commit, or from the working tree where a fleet has no such commit.
"""

import os
import posixpath
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Protocol

from fleet.base.files import walk
from fleet.spec.plan import Skill

MCP_FILE = ".mcp.json"
SKILL_FILE = "SKILL.md"
SKILL_FOLDERS = (
    *(".claude/skills", ".agents/skills", ".codex/skills", ".gemini/skills"),
    *(".opencode/skills", ".opencode/skill", ".pi/skills"),
)
_SUBAGENT_FOLDERS = (".claude/agents", ".codex/agents", ".gemini/agents", ".opencode/agents", ".opencode/agent")
_MOST_LINKS = 8  # in a row


class BaseCommit(Protocol):
    """The commit that workers start from. Only the caller of `load` runs git."""

    def files(self) -> list[str] | None:
        """List its files. None if git cannot tell: a launch then says why."""

    def read(self, path: str) -> bytes | None: ...

    def link_target(self, path: str) -> str | None:
        """Return what a link holds, or None for any other path."""


class AgentFiles:
    """A repository's files for agents. Nothing is read until it is asked for."""

    def __init__(self, top: Path, base: BaseCommit | None) -> None:
        self.top, self._base = top, base
        self.source = "the base commit" if base else str(top)

    @cached_property
    def mcp_file(self) -> bytes | None:
        if self._base:
            return self._base.read(MCP_FILE)
        return (self.top / MCP_FILE).read_bytes() if (self.top / MCP_FILE).is_file() else None

    @cached_property
    def skills(self) -> list[Skill]:
        """The skills in the folders where the CLIs look. Of two with one name, the first counts."""
        return one_of_each_name(skill for folder in SKILL_FOLDERS for skill in self.skills_in(folder))

    @property
    def has_subagents(self) -> bool:
        return any(path.endswith((".md", ".toml")) for each in _SUBAGENT_FOLDERS for path in self._below(each))

    def skills_in(self, folder: str) -> list[Skill]:
        """Return the skill that a folder is, or else those below it. `folder` is from the top, or absolute."""
        name, folder = posixpath.basename(folder), self._behind_links(folder)
        below = sorted(self._below(folder))
        if SKILL_FILE in below:
            return [Skill(name, folder)]
        homes = {posixpath.dirname(path) for path in below if posixpath.basename(path) == SKILL_FILE}
        inside = (home for home in sorted(homes) if homes.isdisjoint(map(str, Path(home).parents)))
        skills = [Skill(posixpath.basename(home), posixpath.join(folder, home)) for home in inside]
        for link in (path for path in below if "/" not in path and not path.endswith(".md")):
            if SKILL_FILE in self._below(target := self._behind_links(posixpath.join(folder, link))):
                skills.append(Skill(link, target))
        return skills

    def _below(self, folder: str) -> Iterator[str]:
        """Yield the files and links below a folder, by their paths from it."""
        if self._base and not posixpath.isabs(folder):
            return (path.removeprefix(f"{folder}/") for path in self._committed if path.startswith(f"{folder}/"))
        entries = walk(self.top / folder, skip=(".git", "node_modules"))
        return (os.path.relpath(e.path, self.top / folder) for e in entries if not e.is_dir(follow_symlinks=False))

    def _behind_links(self, path: str) -> str:
        """Return where a path leads: from the top, or absolute if outside. A commit's links lead only within it."""
        if not self._base or posixpath.isabs(path):
            real = Path(os.path.realpath(self.top / path))
            return str(real.relative_to(self.top) if real.is_relative_to(self.top) and not self._base else real)
        for _ in range(_MOST_LINKS):
            if not (target := path in self._committed and self._base.link_target(path)) or posixpath.isabs(target):
                break
            path = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
        return path

    @cached_property
    def _committed(self) -> frozenset[str]:
        return frozenset((self._base and self._base.files()) or ())


def one_of_each_name(skills: Iterable[Skill]) -> list[Skill]:
    found: dict[str, Skill] = {}
    for skill in skills:
        found.setdefault(skill.name, skill)
    return list(found.values())
