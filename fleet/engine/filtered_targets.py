"""Warnings about files that a plan means to have changed, and whose changes fleet could not commit."""

import os
from collections.abc import Sequence

from fleet.base.errors import FleetError
from fleet.base.text import some
from fleet.repo.refs import Refs
from fleet.repo.repository import Repository
from fleet.repo.worktrees import require_supported
from fleet.spec.globs import matcher
from fleet.spec.plan import Plan, Worker


def filter_warnings(plan: Plan, workers: Sequence[Worker]) -> list[str]:
    """A warning for each of `target_files` and `mutable_files` that names a filtered file of the base."""
    globs = [glob for worker in workers for glob in worker.target_files]
    problem = plan.problem if plan.problem and plan.problem.mutable_files != ("**",) else None
    if not (globs or problem) or not (filtered := _filtered_files(plan)):
        return []
    named = {"target_files": list(filter(matcher(globs), filtered))}
    if problem and plan.repository:
        is_mutable, is_protected = matcher(problem.mutable_files), matcher(problem.protected_files)
        names = {path: os.path.relpath(plan.repository / path, problem.workdir) for path in filtered}
        named["mutable_files"] = [path for path, name in names.items() if is_mutable(name) and not is_protected(name)]
    return [
        f"`{key}` names {some(paths)}, which git stores through a filter that fleet does not run "
        f"({some(sorted({filtered[path] for path in paths}))}). An attempt that changes such a file is paid for, "
        "and then fails. Leave those changes to a person."
        for key, paths in named.items()
        if paths
    ]


def _filtered_files(plan: Plan) -> dict[str, str]:
    if not (plan.in_worktrees and plan.repository):
        return {}
    try:
        repository = Repository(plan.repository)
        if not (base := Refs(repository, plan.name, plan.root).base() or repository.resolve(plan.base or "HEAD")):
            return {}
        require_supported(repository.git, base)  # to read a partial clone's missing file would fetch it
        return repository.filtered_files(base)
    except FleetError:  # the launch says what is wrong with the repository
        return {}
