"""What must be true of this machine, and of a cluster's nodes, before anything starts."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence

from fleet.agents import provider
from fleet.agents.versions import parse, too_old
from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.base.text import some
from fleet.engine.images import trusted_launcher
from fleet.lifecycle.prices import price_warnings
from fleet.repo.git import Git, require_recent
from fleet.repo.lfs import LFS
from fleet.repo.missing import require_complete
from fleet.repo.refs import Refs
from fleet.repo.remote import require_portable
from fleet.repo.repository import Repository
from fleet.sandbox import backend
from fleet.sandbox.probe import probe
from fleet.spec.commands import named_scripts
from fleet.spec.globs import matcher
from fleet.spec.plan import Access, Plan, Worker


def preflight(plan: Plan, workers: Iterable[Worker], sandbox: str, cluster: str | None = None) -> list[str]:
    """Check all that these workers need. Raises on what would fail them all, and returns warnings."""
    for tool in ("tmux", "git") if plan.keeps_commits else ("tmux",):
        if not shutil.which(tool):
            raise FleetError(f"{tool} is not installed. Install it with your package manager, then run this again.")
    _check_hook(plan)
    workers, base = list(workers), check_repository(plan, on_cluster=bool(cluster))
    alike = {
        repr((each.provider, each.model, each.has_default_model, each.model_api, each.access)): each
        for each in reversed(workers)
    }
    unlike = list(reversed(alike.values()))
    warnings = _check_cluster(plan, unlike, sandbox, cluster) if cluster else _check_this_machine(plan, unlike, sandbox)
    return warnings + price_warnings(workers) + (_filter_warnings(plan, workers, *base) if base else [])


def check_repository(plan: Plan, *, on_cluster: bool = False) -> tuple[Repository, str] | None:
    """Refuse a base that jobs could not check out whole. Returns the repository and the base, if the plan has them."""
    if not (plan.in_worktrees and shutil.which("git")):
        return None
    require_recent(Git(plan.root))
    try:
        repository = Repository(plan.repository) if plan.repository else None
        base = repository and (Refs(repository, plan.name, plan.root).base() or repository.resolve(plan.base or "HEAD"))
    except FleetError:  # the launch says what is wrong with the repository
        return None
    if not (repository and base):
        return None
    require_complete(repository, base)
    if on_cluster:
        require_portable(repository, base)
    return repository, base


def try_images(plan: Plan, workers: Iterable[Worker]) -> list[str]:
    """Run a test job and each agent CLI in the images that these workers need. Raises or warns as `preflight` does.

    Call it only once the user has agreed to the grants, among which are the images.
    """
    workers, launcher = list(workers), trusted_launcher(plan)
    most: dict[tuple[str, str | None], int] = {}  # the highest `max_processes` for each image and runtime
    for access in _accesses(plan, workers):
        if access.image:
            key = access.image, access.runtime
            most[key] = max(most.get(key, 0), access.max_processes)
    for (image, runtime), max_processes in most.items():
        from fleet.sandbox.container.check import check_image

        check_image(launcher, image, runtime, max_processes or None)
    return list(_try_agents_in_images(workers, launcher))


def require_images(plan: Plan, accesses: Iterable[Access], sandbox: str) -> None:
    """Refuse an image that jobs with these accesses cannot have, and run nothing. Nothing weaker takes its place."""
    for image, gpu in dict.fromkeys((access.image, access.gpu) for access in accesses if access.image):
        from fleet.sandbox.container.check import find_engine

        if sandbox == "none":
            raise FleetError(
                f"The plan asks for the image {image}, and --no-sandbox would run its jobs on this machine. "
                "Leave out --no-sandbox (after `fleet reset`, if the fleet ran with it), or remove `image`."
            )
        if gpu:
            raise FleetError(
                f'Fleet cannot give a GPU to a job in an image, such as {image}. Remove "gpu": true, '
                'or set "image": "none" on the workers that need it.'
            )
        find_engine(trusted_launcher(plan), image)


def _accesses(plan: Plan, workers: Iterable[Worker]) -> list[Access]:
    """Return the access of each job that may run. The check of a finished worker may, as when the result is shipped."""
    checked = (worker for worker in plan.workers.values() if worker.check)
    return [plan.access, plan.installer_access(on_base=True), *(worker.access for worker in (*workers, *checked))]


def _try_agents_in_images(workers: list[Worker], launcher: Mapping[str, str]) -> Iterator[str]:
    """Refuse an agent CLI that does not run in its worker's image, and yield a warning for each that is too old."""
    cases = ((each.access.image, each.access.runtime, each.provider, each.access.env.get("PATH")) for each in workers)
    for image, runtime, name, path in dict.fromkeys(cases):
        if image and (program := (cli := provider(name)).program):
            from fleet.sandbox.container.check import ask_version

            try:
                said = ask_version(launcher, image, runtime, program, path)
            except FleetError as error:
                where = (
                    "in the image"
                    if shutil.which(program, path=launcher["PATH"])
                    else "in the image, or on this machine"
                )
                raise FleetError(f"{error} Install it {where}: {cli.install}") from None
            if old := too_old(program, parse(said)):
                yield f"In the image {image}, {old}. Update it: {cli.install}"


def _check_this_machine(plan: Plan, workers: list[Worker], sandbox: str) -> list[str]:
    accesses = [plan.access, plan.installer_access(on_base=True), *(worker.access for worker in workers)]
    require_images(plan, _accesses(plan, workers), sandbox)
    paths = [plan.root, plan.workspace, *(path for access in accesses for path in (*access.read, *access.write))]
    if refusal := backend(sandbox).refusal(map(str, paths), gpu=any(access.gpu for access in accesses)):
        raise FleetError(refusal)
    if sandbox != "none":
        probe(trusted_launcher(plan), sandbox)
    warnings: list[str] = []
    for worker in workers:
        warnings += worker.needs.check(os.environ, sandboxed=sandbox != "none", in_image=bool(worker.access.image))
    unset = (name for name in plan.setup_access.pass_env if name not in os.environ)
    warnings += (f"pass_env names {name}, which is not set here." for name in unset)
    if any(access.resources for access in accesses):
        warnings.append("`resources` counts only on a Ray cluster (--ray ADDRESS); here, max_concurrent is the limit.")
    return list(dict.fromkeys(warnings))


def _check_cluster(plan: Plan, workers: list[Worker], sandbox: str, cluster: str) -> list[str]:
    from fleet.hosts.ray.preflight import Demand, check_cluster

    if image := next(filter(None, [plan.access.image, *(each.access.image for each in workers)]), None):
        raise FleetError(f"A cluster cannot run jobs in an image, such as {image}. Remove `image`, or leave out --ray.")
    if not plan.in_worktrees:
        raise FleetError(
            "This fleet works in place, and a cluster's nodes do not have this folder. "
            'Add "repo" to fleet.json, so that its work travels as commits, or leave out --ray.'
        )
    if sandbox == "none":
        raise FleetError(
            "A node needs the sandbox to show a job its files at their usual paths. "
            "Leave out --no-sandbox (after `fleet reset`, if the fleet ran with it), or leave out --ray."
        )
    jobs = [(f"the worker {worker.id}", worker.access, worker.needs) for worker in workers]
    own = [("set-up, gates and evals", plan.access, None)] if plan.setup or plan.gate or plan.problem else []
    own += [("set-up", plan.installer_access(on_base=True), None)] if plan.setup_access.read else []
    demands = [
        Demand(title, dict(access.cluster_resources), (*access.read, *access.write), needs)
        for title, access, needs in [*jobs, *own]
    ]
    return check_cluster(cluster, demands, Layout(plan.root).entries)


def _check_hook(plan: Plan) -> None:
    """Refuse a hook whose script is missing. It runs unconfined, and only a file that exists can be protected."""
    writable = [Layout(plan.root).workers, *([] if plan.in_worktrees else [plan.workspace]), *plan.access.write]
    writable += [path for worker in plan.workers.values() for path in worker.access.write]
    for script in named_scripts(plan.on_complete_hook, plan.root):
        if not os.path.exists(script) and any(map(script.is_relative_to, writable)):
            raise FleetError(
                f"on_complete_hook runs {script}, which does not exist, so a worker could supply it. "
                "Create it, or correct the path."
            )


def _filter_warnings(plan: Plan, workers: Sequence[Worker], repository: Repository, base: str) -> list[str]:
    """Warn of `target_files` and `mutable_files` that name a filtered file, whose changes fleet could not commit."""
    globs = [glob for worker in workers for glob in worker.target_files]
    problem = plan.problem if plan.problem and plan.problem.mutable_files != ("**",) else None
    if not (globs or problem):
        return []
    filtered = {path: name for path, name in repository.filtered_files(base).items() if name != LFS}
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
