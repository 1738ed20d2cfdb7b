"""The Context: what every step of loading knows about the fleet as a whole, such as its type and its repository."""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from fleet.base.files import find_repository
from fleet.runner.services import Service
from fleet.spec import names
from fleet.spec.agent_files import AgentFiles, BaseCommit
from fleet.spec.diagnostics import Diagnostics, quoted, within
from fleet.spec.keys import Config, Section, Settings
from fleet.spec.paths import checked_paths, holds_home, resolve
from fleet.spec.plan import Access, FleetType
from fleet.spec.sections import Sections

_NO_ACCESS = Access({}, (), (), (), (), (), False, {}, ())


class RecordedRepository(NamedTuple):
    """The repository found at first launch, if any. It is not looked for again: a worker may have planted a `.git`."""

    repository: Path | None


class Context(NamedTuple):
    """The fleet-wide facts that a worker or a check may need, and the diagnostics to report to."""

    root: Path
    name: str
    type: FleetType
    in_worktrees: bool
    repository: Path | None
    workdir: Path  # the fleet folder, unless `problem` names another
    config: Config
    access: Access
    diagnostics: Diagnostics
    agent_files: AgentFiles
    base: BaseCommit | None = None  # in worktrees
    declared_inputs: tuple[str, ...] = ()
    inputs: Mapping[str, str] = {}  # the texts of those that have one

    @property
    def glob_root(self) -> Path:
        """The folder in which the globs of `target_files`, `for_each` and `config` start."""
        return self.repository if self.in_worktrees and self.repository else self.root

    def refuse_keys(self, section: Section, keys: tuple[str, ...], place: str, why: str, fix: str) -> None:
        """Refuse those of `keys` that are given, since they would do nothing where they stand."""
        for key in section.given(*keys):
            if getattr(section, key) != ():
                self.diagnostics.refuse(within(place, key.rstrip("_")), f"this does nothing {why}", fix)


def build_context(
    file: Sections, root: Path, cwd: Path, recorded: RecordedRepository | None, diagnostics: Diagnostics
) -> Context:
    """Settle the fleet's type, its repository, its workdir and its name, and report what is wrong with them."""
    type = _fleet_type(file)
    repo = resolve(file.top_level.repo, root) if file.top_level.repo else None
    in_worktrees = type in ("worktree", "autoresearch") or repo is not None or "repo" in diagnostics.dropped
    written = file.problem.workdir if file.problem and type == "autoresearch" else None
    workdir = resolve(written or ".", root)
    if not os.path.isdir(workdir):
        diagnostics.drop("problem.workdir", f"{workdir} is not a folder", "create it, or correct the path")

    if recorded:
        repository = recorded.repository
    elif repo:
        repository = find_repository(repo) if os.path.isdir(repo) else None
    else:
        repository = find_repository(workdir) or (find_repository(cwd.resolve()) if type == "worktree" else None)

    if repo and not (repository and repo.is_relative_to(repository)):
        if recorded:
            diagnostics.refuse("repo", f"the fleet was not launched in {repo}", "change it back, or `fleet reset`")
        else:
            diagnostics.refuse("repo", f"{repo} is not a git repository", "correct the path, or `git init` there")
    elif type == "worktree" and not repository:
        fix = "`fleet reset`, then launch again" if recorded else 'set "repo", or put the fleet folder in one'
        diagnostics.refuse("repo", "a worktree fleet needs a git repository, and this has none", fix)
    elif type == "autoresearch" and repository and not workdir.is_relative_to(repository):
        if written:
            fix = "change it back, or `fleet reset`" if recorded else 'name a folder in it, or remove "repo"'
            diagnostics.drop("problem.workdir", f"{workdir} is outside the repository {repository}", fix)
        else:
            workdir = repository
    elif (not in_worktrees or not repository) and holds_home(workspace := repository or workdir):
        diagnostics.drop(
            "problem.workdir" if type == "autoresearch" else "fleet.json",
            f"the workspace would be {workspace}, which holds your whole home folder",
            "move the fleet into a folder of its own, or into a project's repository",
        )

    access = build_access(file.config, "config", root, diagnostics)
    name = file.top_level.fleet_name or names.from_folder(root.name)
    if not names.is_name(name):
        diagnostics.refuse("fleet_name", f"{quoted(name)} is not a usable name", names.NAME_RULE)
    agent_files = AgentFiles(repository or workdir, None)
    return Context(root, name, type, in_worktrees, repository, workdir, file.config, access, diagnostics, agent_files)


def build_access(
    keys: Settings, place: str, root: Path, diagnostics: Diagnostics, fleet: Access = _NO_ACCESS
) -> Access:
    """Return the Access that `keys` ask for. A key that they do not give keeps the value that it has in `fleet`."""

    def own(key: str) -> Any:
        if not keys.given(key):
            return getattr(fleet, key)
        value = getattr(keys, key)
        if key in ("read", "write"):
            return checked_paths(value, root, f"{place}.{key}", diagnostics)
        if key == "services":
            return tuple(Service(each.command, each.port, each.ready or ()) for each in value)
        return tuple(dict.fromkeys(value)) if isinstance(value, tuple) else value

    access = Access(*(own(field.name) for field in fields(Access)))
    if access.image == "none":
        access = replace(access, image=None)
    if not access.image and diagnostics.dropped.isdisjoint((f"{place}.image", "config.image")):
        if keys.runtime:
            diagnostics.refuse(f"{place}.runtime", "this does nothing without image", "add that, or remove it")
        access = replace(access, runtime=None)
    taken = [service.port for service in access.services if service.port in access.allow_ports]
    if taken and keys.given("services", "allow_ports"):
        message = f"port {taken[0]} is a service's, and allow_ports leads it to this machine's own"
        diagnostics.refuse(f"{place}.services", message, "give the service another port, or remove that grant")
    return access


def _fleet_type(file: Sections) -> FleetType:
    """Return the type that the file states, or else the one that its keys imply."""
    if file.top_level.type:
        return file.top_level.type
    if "problem" in file.present:
        return "autoresearch"
    if "stop_when" in file.present or file.config.max_iterations:
        return "iterative"
    edits_branches = any(keys.branch or keys.target_files for keys in file.workers.values())
    return "worktree" if edits_branches or file.top_level.final_review else "dag"
