"""What a repository's files tell an agent: instructions, skills and definitions of subagents.

No CLI finds these by itself, since it would take them from files that a worker can edit, along with hooks and servers.
"""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from fleet.agents.provider import GivenSkill, NestedInstructions, Request, Subagent
from fleet.base.files import write_atomic
from fleet.base.layout import Layout
from fleet.base.project_files import PresentFiles, ProjectFiles
from fleet.engine.guidance.instructions import CLIS, Instructions, instructions_for
from fleet.engine.guidance.skills import copy_skill
from fleet.engine.guidance.subagents import subagents_for
from fleet.spec.plan import Plan, Skill, Worker


class Guidance:
    """One version of those files, for some of a plan's workers. Jobs cannot change what has been read."""

    def __init__(self, plan: Plan, workers: Iterable[Worker]) -> None:
        self._agents = [worker for worker in workers if worker.provider in CLIS]
        self._plan, self._store = plan, Layout(plan.root).run / "skills"
        self._instructions: dict[str, Instructions] = {}  # by provider
        self._subagents: dict[str, tuple[Subagent, ...]] = {}  # by provider
        self._skills: dict[str, GivenSkill] = {}  # each folder's copy, by its path in the store

    def read(self, files: ProjectFiles, *, for_later_plans: bool = False) -> "Guidance":
        """Take from `files` all that the workers need and that is not here yet."""
        agents = self._agents
        workdir = "/".join(self._plan.workdir.relative_to(self._plan.workspace).parts)
        for provider in CLIS if for_later_plans else {worker.provider for worker in agents}:
            if provider not in self._instructions:
                self._instructions[provider] = instructions_for(provider, files, workdir)
        for worker in agents:
            if worker.subagents and worker.provider not in self._subagents:
                self._subagents[worker.provider] = subagents_for(worker.provider, files)
            for skill in worker.skills:
                if skill.folder not in self._skills:
                    self._skills[skill.folder] = self._copy(skill, files)
        return self

    def fill(self, request: Request, worker: Worker) -> Request:
        """Return the request, with what its worker gets. One with `hide_repo` gets only the skills that it names."""
        copies = (self._skills[skill.folder] for skill in worker.skills)
        skills = tuple(copy._replace(folder=str(self._store / copy.folder)) for copy in copies)
        if worker.hide_repo or worker.provider not in CLIS:
            return request._replace(skills=skills)
        instructions = self._instructions[worker.provider]
        return request._replace(
            instructions=instructions.at_start,
            nested_instructions=instructions.nested,
            skills=skills,
            top=os.path.relpath(self._plan.workspace, self._plan.workdir),
            subagent_definitions=self._subagents[worker.provider] if worker.subagents else (),
        )

    def keep_first(self, files: ProjectFiles) -> "Guidance":
        """Take what the run's earlier launches read, add what the workers need besides, and save it for later ones."""
        record = self._store.with_name("guidance.json")
        if record.exists():
            instructions, subagents, skills = json.loads(record.read_bytes())
            for provider, (text, nested) in instructions.items():
                later = (NestedInstructions(tuple(folders), *rest) for folders, *rest in nested)
                self._instructions[provider] = Instructions(text, tuple(later))
            self._subagents = {name: tuple(Subagent(*each) for each in found) for name, found in subagents.items()}
            self._skills = {folder: GivenSkill(*copy) for folder, copy in skills.items() if not os.path.isabs(folder)}
        elif (released := record.with_name("instructions.md")).exists():  # what earlier versions kept
            self._instructions = dict.fromkeys(CLIS, Instructions(released.read_text(encoding="utf-8")))
        self.read(files, for_later_plans=any(worker.provider in CLIS for worker in self._plan.workers.values()))
        write_atomic(record, json.dumps([self._instructions, self._subagents, self._skills]))
        return self

    def _copy(self, skill: Skill, files: ProjectFiles) -> GivenSkill:
        if os.path.isabs(skill.folder):
            return copy_skill(skill.name, PresentFiles(Path(skill.folder).resolve()), "", self._store)
        return copy_skill(skill.name, files, skill.folder, self._store)
