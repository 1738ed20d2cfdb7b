"""One job on a node: a Ray actor that holds the job's resources, and does what the job's relay asks."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from fleet.base.files import remove, write_atomic
from fleet.base.text import one_line
from fleet.hosts.ray import archive, node_cache
from fleet.hosts.ray.archive import CHUNK, Archive
from fleet.hosts.ray.payload import Payload
from fleet.hosts.runtime import RUNTIME
from fleet.repo.remote import NodeCheckout, NodeRepository, RemoteSnapshot
from fleet.runner.cleanup import clean_up
from fleet.runner.job import End, Job, JobFolder
from fleet.sandbox import backend, system
from fleet.sandbox.rights import Rights

BUNDLE, SEED = "bundle", "seed"  # among the names of files in transit
_POLL_SECONDS = 0.1


class Missing(NamedTuple):
    node: str
    parcels: list[str]
    tips: list[str] | None  # the commits that it has; None if the job's own is among them


class Progress(NamedTuple):
    log: bytes
    session: bytes
    figures: End
    over: bool  # and there is no more to read


class NodeResults(NamedTuple):
    end: End
    message: str
    receipt: RemoteSnapshot
    files: list[str]  # to `get`


class NodeActor:
    def arrive(self, payload: Payload) -> Missing:
        import ray

        self._payload, self._depot = payload, node_cache.NodeCache(payload.fleet)
        self._folder = JobFolder(self._depot.scratch / "job")
        self._transit = self._depot.scratch / "transit"
        self._transit.mkdir()
        self._store = NodeRepository(self._depot.git_dir, payload.checkout) if payload.checkout else None
        self._received: NodeCheckout | None = None
        self._sent = {self._folder.log: 0, self._folder.session: 0}
        missing = [parcel.name for parcel in payload.parcels if not self._place(parcel).exists()]
        return Missing(ray.get_runtime_context().get_node_id(), missing, self._store.wants() if self._store else None)

    def put(self, name: str, chunk: bytes) -> None:
        with open(self._transit / name, "ab") as file:
            file.write(chunk)

    def get(self, name: str, offset: int) -> bytes:
        return _read(self._transit / name, offset)

    def start(self, prompt: bytes) -> None:
        folder, payload = self._folder, self._payload
        for parcel in payload.parcels:
            if (tar := self._transit / parcel.name).exists():
                archive.unpack(tar, self._place(parcel))
        if self._store and (bundle := self._transit / BUNDLE).exists():
            self._store.take(bundle)
        self._depot.unlock(used=(parcel.name for parcel in payload.kept))

        folder.home.mkdir(parents=True)
        write_atomic(folder.prompt, prompt)
        folder.write_job(self._job_here())
        ticket = self._depot.scratch / "ticket"
        write_atomic(ticket, json.dumps({"folder": str(folder.path), "environ": dict(os.environ)}), mode=0o600)
        with open(self._depot.scratch / "stderr", "wb") as stderr:
            argv = [sys.executable, "-P", "-m", "fleet.hosts.ray.node_runner", str(ticket)]
            self._runner = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=stderr)

    def news(self, stop: bool, at_once: bool) -> Progress:
        if stop:
            self._folder.stop(at_once=at_once)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._runner.wait(_POLL_SECONDS)
        exited = self._runner.returncode is not None
        log, session = map(self._unsent, (self._folder.log, self._folder.session))
        return Progress(log, session, self._folder.live(), exited and not (log or session))

    def finish(self) -> NodeResults:
        folder, end, receipt = self._folder, self._folder.end(), RemoteSnapshot()
        if not folder.claimed:
            said = (self._depot.scratch / "stderr").read_text(errors="replace")
            end = End("failed", f"its runner did not start: {one_line(said[-400:], 400)}", time.time())
        elif end is None:
            clean_up(folder, os.environ)
            end = folder.wait()
        remove(self._transit)
        self._transit.mkdir()
        for parcel in self._payload.returning:
            Archive(parcel.name, str(self._place(parcel))).pack(self._transit / parcel.name)
        if self._received:
            receipt = self._received.hand_back(self._transit / BUNDLE)
        if self._received and self._payload.job.rights.installs and end.cause == "ok":
            self._received.save_as_setup_cache(seed := self._depot.scratch / SEED)
            Archive(SEED, str(seed)).pack(self._transit / SEED)
        return NodeResults(end, folder.final_message(), receipt, os.listdir(self._transit))

    def leave(self) -> None:
        remove(self._depot.scratch)

    def _place(self, parcel: Archive) -> Path:
        is_kept = parcel in self._payload.kept
        return self._depot.kept(parcel.name) if is_kept else self._depot.scratch / "parcels" / parcel.name

    def _unsent(self, path: Path) -> bytes:
        data = _read(path, self._sent[path])
        self._sent[path] += len(data)
        return data

    def _job_here(self) -> Job:
        """The same job, at the same paths inside its sandbox, on this node's files."""
        payload, job, folder = self._payload, self._payload.job, self._folder
        here = {source: str(self._place(parcel)) for source, parcel in payload.mounts.items()}
        rights = job.rights._replace(
            home=str(folder.home),
            tmp=str(folder.tmp),
            mounts=tuple(mount._replace(source=here.get(mount.source, mount.source)) for mount in job.rights.mounts),
            hidden=(*job.rights.hidden, str(node_cache.folder()), str(RUNTIME)),
        )
        if self._store and payload.copies:
            copies, seed = self._place(payload.copies), self._place(payload.seed) if payload.seed else None
            self._received = NodeCheckout(self._store, copies, seed, folder.path, backend(job.sandbox))
            prepared = self._received.lay_out(rights.cwd)
            top = prepared.cwd  # of equal targets the later wins: the checkout over a grant, and the rest over it
            around = [mount for mount in rights.mounts if mount.target == top]
            mounts = (*around, *prepared.mounts, *(mount for mount in rights.mounts if mount.target != top))
            rights = rights._replace(mounts=mounts, hidden=rights.hidden + prepared.hidden)
        rights, variables = _with_gpus(rights)
        return job.resuming(None)._replace(
            rights=rights,
            env=job.env | variables,
            session_link=None,
            earlier_home=None,
            sweep=tuple(here[source] for source in job.sweep if source in here),
            watch=str(self._received.path) if job.watch and self._received else None,
        )


def _with_gpus(rights: Rights) -> tuple[Rights, dict[str, str]]:
    """Just the GPUs that Ray gave this actor."""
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
