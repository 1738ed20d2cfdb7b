"""What must be true of this machine, and of a cluster's nodes, before anything starts."""

import os
import shutil
from collections.abc import Iterable

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.engine.filtered_targets import filter_warnings
from fleet.engine.unpriced import price_warnings
from fleet.runner.readiness import Needs
from fleet.sandbox import backend
from fleet.sandbox.probe import probe
from fleet.spec.commands import named_scripts
from fleet.spec.plan import Plan, Worker


def preflight(plan: Plan, workers: Iterable[Worker], sandbox: str, cluster: str | None = None) -> list[str]:
    """For the workers that may run. Raises on what would fail them all, and returns warnings."""
    for tool in ("tmux", "git") if plan.in_worktrees or plan.stop_when else ("tmux",):
        if not shutil.which(tool):
            raise FleetError(f"{tool} is not installed. Install it with your package manager, then run this again.")
    _check_hook(plan)
    workers = list(workers)
    alike = {repr((worker.provider, worker.model, worker.access)): worker for worker in reversed(workers)}
    unlike = list(reversed(alike.values()))
    if cluster:
        return _check_cluster(plan, unlike, sandbox, cluster) + price_warnings(workers) + filter_warnings(plan, workers)
    accesses = [plan.access, *(worker.access for worker in unlike)]
    paths = [plan.root, plan.workspace, *(path for access in accesses for path in (*access.read, *access.write))]
    if refusal := backend(sandbox).refusal(map(str, paths), gpu=any(access.gpu for access in accesses)):
        raise FleetError(refusal)
    if sandbox != "none":
        probe(os.environ, sandbox)
    warnings = [warning for worker in unlike for warning in needs_of(worker).check(os.environ)]
    if any(access.resources for access in accesses):
        warnings.append("`resources` counts only on a Ray cluster (--ray ADDRESS); here, max_concurrent is the limit.")
    return list(dict.fromkeys(warnings)) + price_warnings(workers) + filter_warnings(plan, workers)


def needs_of(worker: Worker) -> Needs:
    return Needs(worker.id, worker.request, worker.access.env, worker.access.pass_env)


def _check_cluster(plan: Plan, workers: list[Worker], sandbox: str, cluster: str) -> list[str]:
    from fleet.hosts.ray.preflight import Demand, check_cluster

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
    jobs = [(f"the worker {worker.id}", worker.access, needs_of(worker)) for worker in workers]
    has_own_jobs = plan.setup or plan.gate or plan.problem
    demands = [
        Demand(title, dict(access.cluster_resources), (*access.read, *access.write), needs)
        for title, access, needs in [*jobs, *([("set-up, gates and evals", plan.access, None)] if has_own_jobs else [])]
    ]
    return check_cluster(cluster, demands, Layout(plan.root).entries)


def _check_hook(plan: Plan) -> None:
    """The hook runs outside the sandbox, and only a file that exists can be made read-only to workers."""
    writable = [Layout(plan.root).workers, *([] if plan.in_worktrees else [plan.workspace]), *plan.access.write]
    writable += [path for worker in plan.workers.values() for path in worker.access.write]
    for script in named_scripts(plan.on_complete_hook, plan.root):
        if not os.path.exists(script) and any(map(script.is_relative_to, writable)):
            raise FleetError(
                f"on_complete_hook runs {script}, which does not exist, so a worker could supply it. "
                "Create it, or correct the path."
            )
