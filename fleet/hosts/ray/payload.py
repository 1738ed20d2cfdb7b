"""What travels to a node with a job. Paths that the plan grants do not: they are the node's own."""

import os
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fleet.base.digest import digest
from fleet.base.files import walk
from fleet.base.layout import Layout
from fleet.hosts.ray.archive import Archive
from fleet.repo.remote import RemoteCheckout
from fleet.runner.job import Job, JobFolder


class Payload(NamedTuple):
    fleet: str  # names the node's depot
    job: Job
    checkout: RemoteCheckout | None  # None for a worker that sees no repository
    mounts: dict[str, Archive]  # by their source here
    copies: Archive | None
    seed: Archive | None
    kept: list[Archive]  # those that later jobs will need again

    @property
    def parcels(self) -> list[Archive]:
        return [*self.mounts.values(), *filter(None, (self.copies, self.seed))]

    @property
    def returning(self) -> list[Archive]:
        writable = {mount.source for mount in self.job.rights.mounts if mount.writable}
        return [parcel for source, parcel in self.mounts.items() if source in writable]


def payload_of(folder: JobFolder, layout: Layout) -> Payload:
    job, checkout = folder.job(), RemoteCheckout.load(folder.path)
    shared = Path(os.path.realpath(layout.shared))
    writable = {mount.source for mount in job.rights.mounts if mount.writable}
    mounts, kept = {}, []
    for n, source in enumerate(dict.fromkeys(mount.source for mount in job.rights.mounts)):
        if travels(Path(source), (*layout.entries, shared)) and os.path.exists(source):
            parcel = Archive(f"mount-{n}", source, _outputs(layout) if Path(source) == layout.workers else None)
            if Path(source) == shared and source not in writable:
                kept.append(parcel := parcel._replace(name="shared").stamped())
            mounts[source] = parcel
    copies = seed = None
    if checkout:
        kept.append(copies := Archive("copies", checkout.top, tuple(checkout.copied)).stamped())
    if checkout and checkout.seed:  # it never changes, but after a reset another may have its name
        kept.append(seed := Archive(f"seed-{digest(checkout.seed, os.stat(checkout.seed).st_mtime_ns)}", checkout.seed))
    return Payload(digest(socket.gethostname(), layout.root), job, checkout, mounts, copies, seed, kept)


def travels(path: Path, fleets_own: Sequence[Path]) -> bool:
    return any(map(path.is_relative_to, fleets_own))


def _outputs(layout: Layout) -> tuple[str, ...]:
    """Not the event streams that lie beside them, which are large."""
    folders = layout.workers.glob("*/output")
    paths = (path for folder in folders for path in (folder, *(Path(entry.path) for entry in walk(folder))))
    return tuple(str(path.relative_to(layout.workers)) for path in paths)
