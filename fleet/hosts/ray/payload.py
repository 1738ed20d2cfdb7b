"""What is sent to a node with a job. Paths that the plan grants are not sent: they are the node's own."""

import os
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fleet.agents.home import FOLDER
from fleet.base.digest import digest
from fleet.base.files import walk
from fleet.base.layout import Layout
from fleet.hosts.ray.archive import Archive
from fleet.repo.remote import RemoteCheckout
from fleet.runner.job import Job, JobFolder
from fleet.runner.prepare import take_over_home

CONVERSATION = "conversation"


class Payload(NamedTuple):
    """A job, and the list of the files that it needs on a node. The files follow if the node asks for them."""

    fleet: str  # names the fleet's cache on the node
    job: Job
    checkout: RemoteCheckout | None  # None for a worker that sees no repository
    mounts: dict[str, Archive]  # by their source here
    copies: Archive | None  # the user's ignored files that the checkout gets
    setup_cache: Archive | None
    conversation: Archive | None  # the one that the job continues
    cached: list[Archive]  # those of the above that the node keeps for later jobs
    sent_back: list[Archive]  # those that the job may write, which come back when it has ended

    @property
    def archives(self) -> list[Archive]:
        return [*self.mounts.values(), *filter(None, (self.copies, self.setup_cache, self.conversation))]


def payload_of(folder: JobFolder, layout: Layout) -> Payload:
    """Return a job's payload. Its conversation moves into its own home here, where it outlasts the loss of a node."""
    job, checkout = take_over_home(folder.job(), folder), RemoteCheckout.load(folder.path)
    shared = Path(os.path.realpath(layout.shared))
    writable = {mount.source for mount in job.rights.mounts if mount.writable}
    mounts, cached = {}, []
    for n, source in enumerate(dict.fromkeys(mount.source for mount in job.rights.mounts)):
        if is_sent(Path(source), (*layout.entries, shared)) and os.path.exists(source):
            archive = Archive(f"mount-{n}", source, _outputs(layout) if Path(source) == layout.workers else None)
            if Path(source) == shared and source not in writable:
                cached.append(archive := archive._replace(name="shared").versioned())
            mounts[source] = archive
    copies = setup_cache = None
    if checkout:
        cached.append(copies := Archive("copies", checkout.top, tuple(checkout.copied)).versioned())
    if checkout and (path := checkout.setup_cache):  # it never changes, but after a reset another may have its path
        cached.append(setup_cache := Archive(f"seed-{digest(path, os.stat(path).st_mtime_ns)}", path))
    sent_back = [archive for source, archive in mounts.items() if source in writable]
    fleet = digest(socket.gethostname(), layout.root)
    conversation = conversation_in(folder.home) if job.request.resume else None
    return Payload(fleet, job, checkout, mounts, copies, setup_cache, conversation, cached, sent_back)


def conversation_in(home: Path) -> Archive | None:
    """Return all that travels of an ended job's home: the CLI's own folder, from which clean-up took the login."""
    folder = home / FOLDER
    if os.path.islink(folder) or not os.path.isdir(folder):
        return None
    return Archive(CONVERSATION, str(home), (FOLDER, *(os.path.relpath(entry.path, home) for entry in walk(folder))))


def is_sent(path: Path, fleet_files: Sequence[Path]) -> bool:
    """Whether a mounted path is sent to the node, as only the fleet's own files are."""
    return any(map(path.is_relative_to, fleet_files))


def _outputs(layout: Layout) -> tuple[str, ...]:
    """List the workers' output folders and their files, without the large event streams that lie beside them."""
    folders = layout.workers.glob("*/output")
    paths = (path for folder in folders for path in (folder, *(Path(entry.path) for entry in walk(folder))))
    return tuple(str(path.relative_to(layout.workers)) for path in paths)
