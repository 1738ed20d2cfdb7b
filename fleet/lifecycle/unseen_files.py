"""The warnings of a launch about files that the user has, and that jobs will lack."""

from fleet.base.layout import Layout
from fleet.base.text import count, one_line, some
from fleet.engine import registry
from fleet.engine.guidance.instructions import usual_files
from fleet.engine.workspace import WorktreeWorkspace
from fleet.repo import lfs
from fleet.repo.ignored import copy_warnings
from fleet.repo.paths import Paths
from fleet.spec.grants import worktreeinclude


def unseen_files(workspace: WorktreeWorkspace) -> list[str]:
    """Return a warning for uncommitted files, for ignored ones that matter, and for commits after the base."""
    plan = workspace.plan
    roots = {plan.root, *(entry.root for entry in registry.fleets())}  # other fleets may share the repository
    own = [*(path for root in roots for path in Layout(root).entries), *plan.own_files]
    if plan.root != plan.workspace:  # fleet reads a checklist or a program.md in its folder as it stands
        own += (path for path in plan.prompt_files if path.is_relative_to(plan.root))
    fleet_files = plan.root.parent.glob("*/fleet.json") if plan.root.parent.name == ".fleets" else ()
    beside = [each.parent for each in fleet_files if each.parent != plan.root]
    warnings = []
    unseen = workspace.repository.uncommitted([*own, *beside])
    if paths := lfs.less_unchanged(workspace.repository, unseen):
        listed = ", ".join(map(one_line, paths[:10])) + (", …" if len(paths) > 10 else "")
        warnings.append(
            f"Workers start from a commit, so they will not see {count(len(paths), 'uncommitted file')}: {listed}"
        )
    granted = list({path for access in plan.accesses for path in (*access.read, *access.write)})
    of_fleets = Paths.below(plan.workspace, own)
    copied = [path for path in workspace.copied if path not in of_fleets]
    warnings += copy_warnings(workspace.repository, plan.copy, copied, granted)
    if ignored := _ignored_instructions(workspace):
        key = ".worktreeinclude" if worktreeinclude(plan) else "`copy`"
        warnings.append(f"Workers will not get {some(ignored)}, which git ignores. Add that to {key}.")
    name, base, repository = plan.base or "HEAD", workspace.base, workspace.repository
    wanted, result = repository.resolve(name), workspace.refs.tip(plan.result_branch) or base
    if wanted != base and not (wanted and repository.is_ancestor(wanted, result)):
        warnings.append(
            f"The base stays pinned at {base[:12]}. `fleet reset` starts from {name} as it is now; "
            "`fleet ship` combines the result with your newer commits."
        )
    return warnings


def _ignored_instructions(workspace: WorktreeWorkspace) -> list[str]:
    """Return the ignored files that an agent started by hand would read first, less those that are copied."""
    plan = workspace.plan
    names = {name for worker in plan.workers.values() if not worker.hide_repo for name in usual_files(worker.provider)}
    paths = {folder / name for folder in (plan.workspace, plan.workdir) for name in names}
    if not (present := [f":(literal){path.relative_to(plan.workspace)}" for path in paths if path.is_file()]):
        return []
    git = workspace.repository.working_tree()
    ignored = git("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--", *present).fields
    return sorted(set(ignored) - set(workspace.copied))
