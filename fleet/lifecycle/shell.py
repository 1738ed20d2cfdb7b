"""The sandbox of `fleet shell`: a worker's rights and variables, on a throwaway copy of its latest files."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fleet.base.errors import FleetError
from fleet.base.files import after_move
from fleet.base.layout import Layout
from fleet.engine.jobs import job_variables
from fleet.engine.request import JobRequest
from fleet.engine.rights import RightsPolicy
from fleet.engine.setup import saved_setup_cache
from fleet.engine.state import State, Step
from fleet.engine.throwaway import unmapped, writing_only_copies
from fleet.engine.workspace import JobPlace, Workspace, place_in_checkout
from fleet.lifecycle.preflight import require_images
from fleet.repo.checkouts import Checkout, Checkouts
from fleet.repo.refs import Refs
from fleet.repo.repository import Repository
from fleet.runner.job import JobFolder
from fleet.runner.services import Service
from fleet.sandbox import backend
from fleet.sandbox.rights import Rights
from fleet.spec.growth import grown
from fleet.spec.plan import Plan, Worker


class ShellJob(NamedTuple):
    sandbox: str
    rights: Rights
    env: dict[str, str]
    services: tuple[Service, ...]
    secrets: list[str]  # to keep out of what fleet shows of the services' logs
    warnings: list[str]


class WorkerShell:
    """A sandbox like that of the attempt `step`. Its rights come from `plan`, to whose grants the user has agreed."""

    def __init__(self, plan: Plan, state: State, step: Step, sandbox: str) -> None:
        self._plan = plan = grown(plan, state.items)
        self._layout, self._state, self._step, self._sandbox = Layout(plan.root), state, step, sandbox
        templates = {name: plan.template(each.template) for name, each in state.declared.items()}
        self._workers = {name: replace(template, id=name) for name, template in templates.items() if template}
        self._workers |= {worker.id: worker for worker in plan.rows}
        if step.worker not in self._workers:
            raise FleetError(f"{step.worker} is no longer in the plan, which alone says what its sandbox allows.")
        self._worker: Worker = self._workers[step.worker]
        if not (backend(sandbox).confines or plan.in_worktrees):
            raise FleetError(
                "This fleet works in place with no sandbox, so nothing could keep a shell from changing your files or "
                f"your repository. Its work is in {plan.workspace}, where a shell of your own has the same rights."
            )
        require_images(plan, [self._worker.access], sandbox)
        self._workspace = Workspace(plan, Path(state.launch.git_dir) if state.launch.git_dir else None, sandbox)
        self._warnings: list[str] = []

    def prepare(self, folder: JobFolder) -> ShellJob:
        """Put the worker's files in `folder`, and return the job. It has no login, and no way to a model."""
        plan, worker, remaps, request = self._plan, self._worker, backend(self._sandbox).remaps, self._request()
        place = self._check_out(request, folder) if request.pins.commit else self._workspace.prepare(request, folder)
        policy = RightsPolicy(self._workspace, self._workers.values(), local=True)
        kept = [plan.workspace, plan.root, *self._workspace.git_paths]
        rights = writing_only_copies(policy.rights(request, worker.access, folder, place), folder, kept, remaps=remaps)
        env = {name: os.environ[name] for name in worker.access.pass_env if name in os.environ}
        secrets = list(env.values())
        env |= job_variables(plan, request, self._step.slot)
        if not remaps:
            env |= {name: unmapped(env[name], rights) for name in ("FLEET_ROOT", "WORKER_OUTPUT_DIR")}
        sandbox = "container" if worker.access.image else self._sandbox
        return ShellJob(sandbox, rights, env, worker.access.services, secrets, self._warnings)

    def _request(self) -> JobRequest:
        """Return the attempt's request. What its task hid from it, or attached to it, is read from its job file."""
        worker, step, layout = self._worker, self._step, self._layout
        commit = None if worker.hide_repo else step.commit or step.pins.commit
        if self._plan.in_worktrees and not (commit or worker.hide_repo):
            raise FleetError(f"{worker.id} has not run in a checkout, as the plan now has it. `fleet run` does that.")
        reviews = self._plan.is_reviewer(worker)
        request = JobRequest(worker, edits=not reviews, pins=step.pins._replace(commit=commit))
        try:
            job = JobFolder(layout.job(step.key)).job()
        except (OSError, ValueError):
            raise FleetError(f"The record of the latest job of {worker.id}, {layout.job(step.key)}, is gone.") from None

        then, now = Path(job.rights.home).parent, layout.job(step.key)  # they differ if the fleet has moved
        hidden = {path for each in map(Path, job.rights.hidden) for path in (each, after_move(each, then, now))}

        def is_attached(path: str) -> bool:
            return layout.attached in Path(os.path.realpath(path)).parents

        return replace(
            request,
            hide=tuple(hidden - {layout.workers}),
            read=tuple(Path(mount.source) for mount in job.rights.mounts if is_attached(mount.source)),
            default_env={name: value for name, value in job.env.items() if os.path.isabs(value) and is_attached(value)},
        )

    def _check_out(self, request: JobRequest, folder: JobFolder) -> JobPlace:
        plan, git_dir, commit = self._plan, self._workspace.git_dir, str(request.pins.commit)
        if not (git_dir and git_dir.is_dir() and (repository := Repository(plan.workspace, git_dir)).has(commit)):
            raise FleetError(f"The files of {self._worker.id} were kept as the commit {commit[:12]}, which is gone.")
        refs = Refs(repository, plan.name, plan.root)
        checkouts = Checkouts(repository, self._layout, backend(self._sandbox), os.environ, plan.copy, refs)
        checkout = Checkout(folder.path / "checkout", folder.path, commit, request.writes_workspace)
        cache = self._setup_cache(repository, commit) if plan.setup else None
        checkout = checkout._replace(branch=self._worker.branch, setup_cache=cache)
        return place_in_checkout(plan, checkouts, checkout, request)

    def _setup_cache(self, repository: Repository, commit: str) -> Path | None:
        """Return set-up's files for the worker's commit, or else those that the worker itself was given."""
        base = self._state.launch.base
        for each in dict.fromkeys((commit, self._step.pins.parent or commit)):
            if cache := saved_setup_cache(self._plan, repository, base, self._sandbox, each, self._worker.access):
                if each != commit:
                    self._warnings.append("This work changes `setup_inputs`. Set-up's files are from before that.")
                return cache
        self._warnings.append("Set-up has not run as the plan now has it, so its files are missing.")
        return None
