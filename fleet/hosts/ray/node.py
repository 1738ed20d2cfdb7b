"""The node's side of a job: a Ray actor that holds the job's resources, and does what the job's relay asks."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from fleet.base.files import remove, write_atomic
from fleet.base.runtime import RUNTIME
from fleet.base.text import one_line
from fleet.hosts.ray import archive, node_cache
from fleet.hosts.ray.archive import Archive
from fleet.hosts.ray.payload import Payload, conversation_in
from fleet.hosts.runtime import write_ticket
from fleet.repo import bundles
from fleet.repo.remote import NodeCheckout, RemoteSnapshot, node_repository
from fleet.repo.repository import Repository
from fleet.runner.cleanup import clean_up
from fleet.runner.job import End, Job, JobFolder
from fleet.sandbox import backend, system
from fleet.sandbox.rights import Rights

BUNDLE, SETUP_CACHE = "bundle", "seed"  # two of the names that `put` and `get` take; the rest are archives'
CHUNK = 8 * 2**20  # bytes of a file in one call
_POLL_SECONDS = 0.1


class Missing(NamedTuple):
    """Which node took the job, and what it lacks of the payload."""

    node: str
    archives: list[str]
    tips: list[str] | None  # the commits that it has; None if the job's own is among them


class Progress(NamedTuple):
    """What the runner has written since the last `poll`, and the job's figures so far."""

    log: bytes
    session: bytes
    figures: End
    done: bool  # the runner has exited, and there is no more to read


class NodeResults(NamedTuple):
    end: End
    message: str
    snapshot: RemoteSnapshot
    files: list[str]  # the names that `get` can now fetch


class NodeActor:
    """One job on a node. The relay calls `open`, `put`, `start`, `poll`, `finish`, `get` and `close`, in that order."""

    def open(self, payload: Payload) -> Missing:
        """Take the job, lock the fleet's cache, and say what must be sent."""
        import ray

        self._payload, self._cache = payload, node_cache.NodeCache(payload.fleet)
        self._folder = JobFolder(self._cache.scratch / "job")
        self._transit = self._cache.scratch / "transit"
        self._transit.mkdir()
        self._checkout: NodeCheckout | None = None
        self._sent = {self._folder.log: 0, self._folder.session: 0}
        missing = [each.name for each in payload.archives if not self._path_of(each).exists()]
        tips = None
        if payload.checkout:
            self._repository = node_repository(self._cache.git_dir, payload.checkout)
            tips = bundles.tips(self._repository, payload.checkout.commit, *payload.checkout.ref_commits)
        return Missing(ray.get_runtime_context().get_node_id(), missing, tips)

    def put(self, name: str, chunk: bytes) -> None:
        """Append a chunk to a file that is being sent here."""
        with open(self._transit / name, "ab") as file:
            file.write(chunk)

    def get(self, name: str, offset: int) -> bytes:
        """Read a chunk of a file that `finish` has packed."""
        return _read(self._transit / name, offset)

    def start(self, prompt: bytes) -> None:
        """Unpack what was sent, make the checkout, and start the runner."""
        folder, payload = self._folder, self._payload
        for each in payload.archives:
            if (tar := self._transit / each.name).exists():
                archive.unpack(tar, self._path_of(each))
        if (bundle := self._transit / BUNDLE).exists():
            bundles.keep(self._repository, bundle)
            bundle.unlink()
        self._cache.unlock(used=(each.name for each in payload.cached))

        folder.home.mkdir(parents=True)
        write_atomic(folder.prompt, prompt)
        folder.write_job(self._job_here())
        write_ticket(ticket := self._cache.scratch / "ticket", folder.path, os.environ)
        with open(self._cache.scratch / "stderr", "wb") as stderr:
            argv = [sys.executable, "-P", "-m", "fleet.hosts.ray.node_runner", str(ticket)]
            self._runner = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=stderr)

    def poll(self, stop: bool, at_once: bool) -> Progress:
        """Wait briefly for the runner, having first told it to stop if that is asked."""
        if stop:
            self._folder.stop(at_once=at_once)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._runner.wait(_POLL_SECONDS)
        exited = self._runner.returncode is not None
        log, session = map(self._unsent, (self._folder.log, self._folder.session))
        return Progress(log, session, self._folder.live(), exited and not (log or session))

    def finish(self) -> NodeResults:
        """Read how the job ended, and pack what goes back."""
        folder, end, snapshot = self._folder, self._folder.end(), RemoteSnapshot()
        if not folder.claimed:
            said = (self._cache.scratch / "stderr").read_text(errors="replace")
            end = End("failed", f"its runner did not start: {one_line(said[-400:], 400)}", time.time())
        elif end is None:
            clean_up(folder, os.environ)
            end = folder.wait()
        remove(self._transit)
        self._transit.mkdir()
        for each in self._payload.sent_back:
            Archive(each.name, str(self._path_of(each))).pack(self._transit / each.name)
        if end.session and (conversation := conversation_in(folder.home)):
            conversation.pack(self._transit / conversation.name)
        if self._checkout:
            snapshot = self._checkout.pack_result(self._transit / BUNDLE)
        if self._checkout and self._payload.job.rights.installs and end.cause == "ok":
            self._checkout.save_as_setup_cache(cache := self._cache.scratch / SETUP_CACHE)
            Archive(SETUP_CACHE, str(cache)).pack(self._transit / SETUP_CACHE)
        return NodeResults(end, folder.final_message(), snapshot, os.listdir(self._transit))

    def close(self) -> None:
        remove(self._cache.scratch)

    def _path_of(self, sent: Archive) -> Path:
        is_cached = sent in self._payload.cached
        return self._cache.archive(sent.name) if is_cached else self._cache.scratch / "parcels" / sent.name

    def _unsent(self, path: Path) -> bytes:
        data = _read(path, self._sent[path])
        self._sent[path] += len(data)
        return data

    def _job_here(self) -> Job:
        """Prepare the checkout, and return the job with its mounts on this node's files, at the same paths inside."""
        payload, job, folder = self._payload, self._payload.job, self._folder
        here = {source: str(self._path_of(each)) for source, each in payload.mounts.items()}
        rights = job.rights._replace(
            home=str(folder.home),
            tmp=str(folder.tmp),
            mounts=tuple(mount._replace(source=here.get(mount.source, mount.source)) for mount in job.rights.mounts),
            hidden=(*job.rights.hidden, str(node_cache.folder()), str(RUNTIME)),
        )
        if payload.checkout and payload.copies:
            repository = Repository(self._path_of(payload.copies), self._cache.git_dir)
            cache = self._path_of(payload.setup_cache) if payload.setup_cache else None
            self._checkout = NodeCheckout(payload.checkout, repository, cache, folder.path, backend(job.sandbox))
            prepared = self._checkout.prepare_as_sender(rights.cwd, may_overlay=not rights.installs)
            top = prepared.cwd  # of equal targets the later wins: the checkout over a grant, and the rest over it
            around = [mount for mount in rights.mounts if mount.target == top]
            mounts = (*around, *prepared.mounts, *(mount for mount in rights.mounts if mount.target != top))
            rights = rights._replace(
                mounts=mounts, hidden=rights.hidden + prepared.hidden, home_lower=prepared.home_lower
            )
        rights, variables = _with_gpus(rights)
        return job._replace(
            rights=rights,
            env=job.env | variables,
            session_link=None,
            earlier_home=str(self._path_of(payload.conversation)) if payload.conversation else None,
            sweep=tuple(here[source] for source in job.sweep if source in here),
            watch=str(self._checkout.path) if job.watch and self._checkout else None,
        )


def _with_gpus(rights: Rights) -> tuple[Rights, dict[str, str]]:
    """Limit the rights to the GPUs that Ray gave this actor, and return the variables that name them."""
    import ray

    if not (ids := [str(id) for id in ray.get_gpu_ids()]):
        return rights._replace(gpu=False), {}
    devices, names = system.select_gpus(ids, system.gpu_devices())
    return rights._replace(gpu=True, gpu_devices=tuple(devices)), {"CUDA_VISIBLE_DEVICES": ",".join(names)}


def _read(path: Path, offset: int) -> bytes:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        return file.read(CHUNK)
    return b""
