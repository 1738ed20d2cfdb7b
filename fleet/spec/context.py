"""What every step of loading knows about the fleet as a whole, and where the fleet works."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fleet.spec.diagnostics import Diagnostics, within
from fleet.spec.keys import Config, Section
from fleet.spec.paths import find_repository, holds_home, resolve
from fleet.spec.plan import Access, FleetType
from fleet.spec.sections import Sections


class Context(NamedTuple):
    root: Path
    name: str
    type: FleetType
    in_worktrees: bool
    top: Path  # where `target_files` and `for_each` globs start
    config: Config
    access: Access
    diagnostics: Diagnostics
    base_files: Callable[[], list[str] | None] | None = None  # in worktrees: those of the base commit, if there is one


def refuse_keys(section: Section, keys: tuple[str, ...], place: str, why: str, fix: str, to: Diagnostics) -> None:
    """Refuse those of `keys` that are given, since they would do nothing where they stand."""
    for key in section.given(*keys):
        if getattr(section, key) != ():
            to.refuse(within(place, key.rstrip("_")), f"this does nothing {why}", fix)


class RecordedRepository(NamedTuple):
    """What fleet noted at first launch. It is not looked for again: a worker may have planted a `.git`."""

    repository: Path | None


class Location(NamedTuple):
    in_worktrees: bool
    repository: Path | None
    workdir: Path  # the fleet folder, unless `problem` names another


def locate(
    file: Sections,
    type: FleetType,
    root: Path,
    cwd: Path,
    recorded: RecordedRepository | None,
    diagnostics: Diagnostics,
) -> Location:
    repo = resolve(file.top.repo, root) if file.top.repo else None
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
    return Location(in_worktrees, repository, workdir)
