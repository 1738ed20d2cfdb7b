"""The files that only an autoresearch fleet's `holdout_command` names, and that are hidden from its agents."""

from pathlib import Path
from typing import NamedTuple

from fleet.base.files import find_repository
from fleet.base.layout import Layout
from fleet.spec import globs
from fleet.spec.commands import named_paths
from fleet.spec.context import Context
from fleet.spec.plan import Access, Problem


class HoldoutFiles(NamedTuple):
    """The files and folders that only `holdout_command` names, which no agent may see."""

    outside: tuple[Path, ...] = ()  # granted, or in shared/: hidden from the candidate's code too
    inside: tuple[Path, ...] = ()  # in the repository, where the eval may have a use for them


def holdout_files(problem: Problem, root: Path, top: Path, access: Access) -> HoldoutFiles:
    """Return what to hide from agents, fleet.json included, since it holds the command. `top` is the repository's."""
    if not problem.holdout_command:
        return HoldoutFiles()
    layout, workdir = Layout(root), problem.workdir
    others = (problem.eval_command, problem.run_command, problem.check_command)
    needed = [workdir, *(path for command in others for path in named_paths(command, workdir))]
    named = named_paths(problem.holdout_command, workdir)
    only = [path for path in named if not any(other.is_relative_to(path) for other in needed)]
    visible = (layout.shared, *access.read, *access.write)
    outside = [path for path in only if any(map(path.is_relative_to, visible))]
    is_protected = globs.matcher(problem.protected_files)

    def is_fixed(path: Path) -> bool:
        """Return whether the agent may not change `path`. Hiding what it may change would spoil the experiment."""
        if not path.is_relative_to(workdir):
            return path.is_relative_to(top)
        return is_protected(path.relative_to(workdir).as_posix() + ("/file" if path.is_dir() else ""))

    inside = [path for path in only if path not in outside and is_fixed(path)]
    return HoldoutFiles(tuple(outside), (*inside, layout.plan))


def check_holdout(problem: Problem, context: Context) -> None:
    """Warn of holdout files in the repository, where hiding them is not enough."""
    top = find_repository(problem.workdir) or problem.workdir
    for path in holdout_files(problem, context.root, top, context.access).inside:
        if path != Layout(context.root).plan:
            context.diagnostics.warn(
                "problem.holdout_command",
                f"{path.relative_to(top)} is hidden from agents, but once it is committed they can dig it out of "
                "git. Move it to shared/, or out of the repository with a `read` grant",
            )
