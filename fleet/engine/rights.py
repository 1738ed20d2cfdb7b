"""What each job may see, write and reach: the table of worker types, as mounts and a network."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from fleet.agents.types import TYPES
from fleet.base.files import make_ignored
from fleet.base.layout import Layout
from fleet.base.runtime import RUNTIME
from fleet.engine import registry
from fleet.engine.images import image_id
from fleet.engine.request import JobRequest
from fleet.engine.workspace import JobPlace, Workspace
from fleet.runner.job import JobFolder
from fleet.sandbox.rights import Mount, Network, Rights, mount_at
from fleet.spec.plan import Access, Worker


class RightsPolicy:
    """The source of every job's `Rights` in one run."""

    def __init__(self, workspace: Workspace, workers: Iterable[Worker], *, local: bool) -> None:
        self._plan = plan = workspace.plan
        self._layout, self._local = Layout(plan.root), local
        self._workers: dict[str, Worker] = {}
        self._closed: set[str] = set()  # labelled workers, candidates and their judges
        # A job that is running could not be made to unsee the folder of such a worker, were it made later.
        self._may_gain_closed = any(each.is_template and _is_closed(each) for each in plan.workers.values())
        for worker in workers:
            self.add(worker)
        others = (Layout(entry.root).private for entry in registry.fleets())
        self._hidden = (self._layout.private, RUNTIME, registry.folder(), *others)
        self._shared = Path(os.path.realpath(self._layout.shared))  # now, while it is what the user agreed to
        self._fixed = [self._layout.plan, self._layout.iterations, self._layout.paused, *workspace.git_paths]
        self._fixed += (*plan.hook_files, *plan.prompt_files, *plan.own_files)

    def add(self, worker: Worker) -> None:
        self._workers[worker.id] = worker
        if _is_closed(worker):
            self._closed.add(worker.id)

    def rights(self, request: JobRequest, access: Access, folder: JobFolder, place: JobPlace) -> Rights:
        layout, agent, workspace = self._layout, request.agent, place.mounts
        mounts = [*map(_mount, (*access.read, *request.read))]
        granted = [_mount(path, writable=True) for path in access.write]
        # Of equal targets the later wins, and no grant may put the user's checkout in the place of a worktree.
        mounts += [*granted, *workspace] if request.pins.commit else [*workspace, *granted]
        hidden = [*self._hidden, *request.hide]
        if self._plan.in_worktrees:
            hidden.append(layout.worktrees)
            if access.read or access.write:  # a grant may show the fleet's folder, and only what exists can be hidden
                make_ignored(layout.worktrees)
        if request.pins.commit and workspace:  # not every sandbox puts the checkout at the top's path
            top, checkout = self._plan.workspace, Path(workspace[0].target)
            hidden += [
                checkout / path.relative_to(top) for path in request.hide if top in path.parents and top != checkout
            ]

        # After the grants, so that none of them makes fleet's own files writable.
        if _is_writable(layout.root, mounts):
            with contextlib.suppress(FileExistsError):  # a mount protects only what exists
                layout.shared.mkdir()
        mounts += [_mount(path) for path in self._fixed if _is_writable(path, mounts)]
        mounts.append(self._shared_mount(mounts))
        outputs, unseen = self._outputs(request.worker)
        mounts += (_mount(path) for path in outputs if path not in request.hide and path.parent not in request.hide)
        mounts += [_mount(path, writable=True) for path in self.own_folders(request)]

        public = request.public_network or bool(agent and TYPES[agent.type].public_network)
        memory = {"eval_memory_mb": request.eval_memory_mb, "memory_mb": access.memory_mb}
        memory_mb, memory_key = min(((mb, key) for key, mb in memory.items() if mb), default=(None, "memory_mb"))
        return Rights(
            cwd=str(place.cwd),
            home=str(folder.home),
            home_lower=place.home_lower,
            tmp=str(folder.tmp),
            mounts=tuple(mounts),
            hidden=(*map(str, hidden + unseen), *place.hidden),
            network=Network(public, access.allow_hosts, access.allow_ports),
            gpu=access.gpu,
            memory_mb=memory_mb,
            memory_key=memory_key,
            max_processes=access.max_processes or None,
            cpu_seconds=access.cpu_seconds or None,
            image=access.image,
            runtime=access.runtime,
            image_id=access.image and image_id(self._plan, access.image),
            installs=request.pins.saves_cache is not None,
        )

    def _shared_mount(self, mounts: list[Mount]) -> Mount:
        """Return the mount of shared/. If that is a link which the job sees, it needs the folder behind the link."""
        sees_link = _own_mount(self._layout.shared, mounts) is not None
        return Mount(str(self._shared), str(self._shared if sees_link else self._layout.shared))

    def own_folders(self, request: JobRequest) -> tuple[Path, ...]:
        """Return the folders where a job may save files outside its workspace."""
        if request.agent and TYPES[request.agent.type].writes_output:
            return self._layout.output(request.agent.id), *request.write
        return request.write

    def _outputs(self, viewer: Worker | None) -> tuple[list[Path], list[Path]]:
        """Return the workers' folders to show, and to hide.

        Only its dependents see a labelled worker's, and a candidate or a judge has no dependents.
        """
        layout, workers = self._layout, self._workers
        if viewer is None:
            return [layout.workers] if self._local or self._plan.commands_read_outputs else [], []
        if self._local and not (self._closed or self._may_gain_closed or viewer.hide_repo):
            return [layout.workers], []
        upstream = {worker.id: self._shown(worker) for worker in self._upstream(viewer)}
        upstream[viewer.id] = layout.output(viewer.id)
        if viewer.hide_repo or not self._local:  # to another machine, only these travel
            return list(upstream.values()), [layout.workers]
        closed = {name for name in self._closed if upstream.get(name) != layout.output(name)}
        if self._may_gain_closed or 2 * len(closed) > len(workers):  # or else whichever takes fewer mounts
            free = (layout.workers / name for name in self._plan.workers if name not in self._closed)
            return [*free, *upstream.values()], [layout.workers]
        shown = (path for name, path in upstream.items() if name in closed)
        return [layout.workers, *shown], [layout.workers / name for name in closed]

    def _shown(self, worker: Worker) -> Path:
        """Return what dependents see of a worker: its output folder, or with an `output_schema`, its JSON alone."""
        return (self._layout.output if worker.output_schema is None else self._layout.result)(worker.id)

    def _upstream(self, viewer: Worker) -> Iterator[Worker]:
        """Yield a worker's dependencies and theirs, up to any that passes on only validated JSON."""
        seen, pending = set(viewer.depends_on), list(viewer.depends_on)
        while pending:
            worker = self._workers[pending.pop()]
            yield worker
            if worker.output_schema is None:
                pending += set(worker.depends_on) - seen
                seen.update(worker.depends_on)


def _is_closed(worker: Worker) -> bool:
    """Whether a worker's folder is hidden from others. A judge's event stream holds every candidate's work."""
    return bool(worker.untrusted) or worker.role in ("candidate", "judge")


def _is_writable(path: Path, mounts: list[Mount]) -> bool:
    return (mount := _own_mount(path, mounts)) is not None and mount.writable


def _own_mount(path: Path, mounts: list[Mount]) -> Mount | None:
    """Return the mount that shows the host's own `path`, and not a worktree's file of that name."""
    nearest = mount_at(path, mounts)
    return nearest if nearest and nearest.source == nearest.target else None


def _mount(path: Path, writable: bool = False) -> Mount:
    return Mount(str(path), str(path), writable)
