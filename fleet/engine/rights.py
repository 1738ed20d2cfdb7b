"""What each job may see, write and reach: the table of worker types, as mounts and a network."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from fleet.agents.types import TYPES
from fleet.base.layout import Layout
from fleet.engine import registry
from fleet.engine.order import Order
from fleet.hosts.runtime import RUNTIME
from fleet.runner.job import JobFolder
from fleet.sandbox.rights import Mount, Network, Rights
from fleet.spec.plan import Plan, Worker


class Policy:
    def __init__(self, plan: Plan, git_dir: Path | None, *, local: bool = True) -> None:
        self._plan, self._layout = plan, Layout(plan.root)
        self._local = local
        self._labelled = {worker.id for worker in plan.workers.values() if worker.untrusted}
        others = (Layout(entry.root).private for entry in registry.entries())
        self._hidden = (self._layout.private, RUNTIME, registry.folder(), *others)
        self._shared = Path(os.path.realpath(self._layout.shared))  # now, while it is what the user agreed to
        self._git = [path for path in (plan.workspace / ".git", git_dir) if path and plan.repository]
        self._fixed = [self._layout.plan, self._layout.iterations, self._layout.paused, *self._git, *plan.hook_files]
        self._fixed += plan.prompt_files
        if plan.problem:
            self._fixed.append(plan.problem.results_file)

    def in_place(self, order: Order) -> list[Mount]:
        """The user's own working tree, less what is not a worker's to change."""
        return [_mount(self._plan.workspace, order.writes_workspace), *map(_mount, self._git)]

    def rights(self, order: Order, folder: JobFolder, cwd: Path, workspace: list[Mount]) -> Rights:
        access, layout, agent = order.access, self._layout, order.agent
        mounts = [*map(_mount, (*access.read, *order.read))]
        granted = [_mount(path, writable=True) for path in access.write]
        # Of equal targets the later wins, and no grant may put the user's checkout in the place of a worktree.
        mounts += [*granted, *workspace] if order.commit else [*workspace, *granted]
        hidden = [*self._hidden, *order.hide]
        if self._plan.in_worktrees:
            hidden.append(layout.worktrees)
        if order.commit and workspace:  # its checkout comes first, and not every sandbox puts that at the top's path
            top, checkout = self._plan.workspace, Path(workspace[0].target)
            hidden += [
                checkout / path.relative_to(top) for path in order.hide if top in path.parents and top != checkout
            ]

        # After the grants, so that none of them makes fleet's own files writable.
        if _is_writable(layout.root, mounts):
            self._occupy()
        mounts += [_mount(path) for path in self._fixed if _is_writable(path, mounts)]
        mounts.append(self._shared_mount(mounts))
        outputs, unseen = self._outputs(order.worker)
        mounts += map(_mount, outputs)
        mounts += [_mount(path, writable=True) for path in self.own_folders(order)]

        public = order.public_network or bool(agent and TYPES[agent.type].public_network)
        return Rights(
            cwd=str(cwd),
            home=str(folder.home),
            tmp=str(folder.tmp),
            mounts=tuple(mounts),
            hidden=tuple(map(str, hidden + unseen)),
            network=Network(public, access.allow_hosts, access.allow_ports),
            gpu=access.gpu,
            memory_mb=order.memory_mb,
            installs=order.saves_seed is not None,
        )

    def _shared_mount(self, mounts: list[Mount]) -> Mount:
        """If shared/ is a link that the job sees, what it needs is the folder that the link leads to."""
        sees_link = _own_mount(self._layout.shared, mounts) is not None
        return Mount(str(self._shared), str(self._shared if sees_link else self._layout.shared))

    def _occupy(self) -> None:
        """A mount protects only what exists, and a job must not supply a folder that fleet or other jobs will use."""
        for folder in (self._layout.shared, *([self._layout.worktrees] if self._plan.in_worktrees else [])):
            with contextlib.suppress(FileExistsError):
                folder.mkdir()

    def own_folders(self, order: Order) -> tuple[Path, ...]:
        """Where a job may save files outside its workspace."""
        if order.agent and TYPES[order.agent.type].writes_output:
            return self._layout.output(order.agent.id), *order.write
        return order.write

    def _outputs(self, viewer: Worker | None) -> tuple[list[Path], list[Path]]:
        """The workers' folders to show, and to hide. Only its dependents see a labelled worker's."""
        layout, workers = self._layout, self._plan.workers
        if viewer is None:
            return [layout.workers] if self._local or not self._plan.problem else [], []
        if self._local and not (self._labelled or viewer.hide_repo):
            return [layout.workers], []
        upstream = {worker.id: self._shown(worker) for worker in self._upstream(viewer)}
        upstream[viewer.id] = layout.output(viewer.id)
        if viewer.hide_repo or not self._local:  # to another machine, only these travel
            return list(upstream.values()), [layout.workers]
        closed = {name for name in self._labelled if upstream.get(name) != layout.output(name)}
        if 2 * len(closed) > len(workers):  # whichever takes fewer mounts
            free = (layout.workers / name for name in workers if name not in self._labelled)
            return [*free, *upstream.values()], [layout.workers]
        shown = (path for name, path in upstream.items() if name in closed)
        return [layout.workers, *shown], [layout.workers / name for name in closed]

    def _shown(self, worker: Worker) -> Path:
        """Of a worker with an `output_schema`, only the validated JSON moves on."""
        return (self._layout.output if worker.output_schema is None else self._layout.result)(worker.id)

    def _upstream(self, viewer: Worker) -> Iterator[Worker]:
        """Its dependencies and theirs, up to any that passes on only validated JSON."""
        seen, pending = set(viewer.depends_on), list(viewer.depends_on)
        while pending:
            worker = self._plan.workers[pending.pop()]
            yield worker
            if worker.output_schema is None:
                pending += set(worker.depends_on) - seen
                seen.update(worker.depends_on)


def _is_writable(path: Path, mounts: list[Mount]) -> bool:
    return (mount := _own_mount(path, mounts)) is not None and mount.writable


def _own_mount(path: Path, mounts: list[Mount]) -> Mount | None:
    """The mount that shows the host's own `path`, and not a worktree's file of that name."""
    around = [mount for mount in reversed(mounts) if path.is_relative_to(mount.target)]
    nearest = max(around, key=lambda mount: len(mount.target), default=None)
    return nearest if nearest and nearest.source == nearest.target else None


def _mount(path: Path, writable: bool = False) -> Mount:
    return Mount(str(path), str(path), writable)
