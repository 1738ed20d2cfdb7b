"""The relay: the program in a job's window when the job runs on a cluster. It stands in for the runner.

Ray ends an actor when its driver goes. Each relay is the driver of one job, so that a job outlives the supervisor, and
never outlives the one process that records its cost.

Ray is imported only inside functions: by then the job is claimed, and Ray's variables are set from the ticket.
"""

import contextlib
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn, cast

from fleet.base import disk
from fleet.base.errors import FleetError
from fleet.base.files import remove, write_atomic
from fleet.base.layout import Layout
from fleet.base.text import one_line
from fleet.hosts.ray import archive
from fleet.hosts.ray.cluster import cause_in, connect, describe_resources
from fleet.hosts.ray.node import BUNDLE, CHUNK, SETUP_CACHE, Missing, NodeActor, NodeResults, Progress
from fleet.hosts.ray.payload import CONVERSATION, payload_of
from fleet.repo import bundles, remote
from fleet.repo.repository import Repository
from fleet.runner import log
from fleet.runner.job import FULL, End, JobFolder

_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGHUP}
_RETRY_SECONDS = 10  # between tries to join the cluster
_QUIET_SECONDS = 5  # how long a job may wait for a node before its log says so
_PLACEMENT_TRIES = 5
_SILENT_SECONDS = 5  # how long `kill --force` waits for a node. Ray takes a minute to give one up


class Relay:
    """The relay's process: its signals, its log and the job's end record. `run` has a thread of its own."""

    def __init__(self, folder: JobFolder) -> None:
        self.folder = folder
        self.stop = self.at_once = False  # whether a signal has asked the job to stop, and to do so at once
        self._log = log.Log(folder.log)
        self._lock = threading.Lock()
        self._begun = False

    def note(self, text: str) -> None:
        """Add a line to the job's log, and show it in `status` until the job has words of its own."""
        self._log.add("note", text)
        self.folder.write_live(self.folder.live()._replace(last_msg=one_line(text)))

    def begin(self) -> None:
        """Mark that there may be a runner from now on, which must be stopped and asked what it has spent."""
        with self._lock:
            self._begun = True

    def end(self, end: End) -> NoReturn:
        try:
            self.folder.write_end(end._replace(finished_at=time.time()))
        finally:
            os._exit(0)

    def await_signals(self) -> NoReturn:
        """Turn signals into a request to stop. Before `begin` there is nothing to stop, so the job ends at once."""
        while True:
            if (number := signal.sigwait(_SIGNALS)) == signal.SIGHUP:
                continue
            with self._lock:
                self.stop, self.at_once = True, self.at_once or number == signal.SIGQUIT
                if not self._begun:
                    self.end(End("killed", "it was killed"))

    def run(self, address: str, layout: Layout) -> NoReturn:
        """Run the job on the cluster, and end with a record whatever happens."""
        try:
            self._join(address)
            end = RemoteJob(self, layout).run()
        except Exception as error:
            cause = str(error) if isinstance(error, FleetError | OSError) else f"a bug in fleet ({error!r})"
            end = self.folder.live()._replace(cause="failed", reason=one_line(f"fleet could not run it: {cause}", 1000))
            if disk.lacks_room(error):
                remove(self.folder.tmp)
                end = end._replace(cause="full", reason=FULL, node=None)
        self.end(end)

    def _join(self, address: str) -> None:
        """Connect, for however long that takes. The cluster answered at launch, so an outage is waited out."""
        noted = False
        while True:
            try:
                return connect(address)
            except FleetError as error:
                if not noted:
                    self.note(f"waiting for the cluster: {error}")
                noted = True
            time.sleep(_RETRY_SECONDS)


class RemoteJob:
    """The calls to one job's `NodeActor`: send what the job needs, follow it, and fetch what it made."""

    def __init__(self, relay: Relay, layout: Layout) -> None:
        self._relay, self._folder = relay, relay.folder
        self._payload = payload_of(self._folder, layout)
        self._transit = self._folder.tmp
        self._transit.mkdir(exist_ok=True)
        self._node: str | None = None
        self._actor: Any = None

    def run(self) -> End:
        import ray
        from ray.exceptions import GetTimeoutError, RayError, RayTaskError

        try:
            self._send(self._place())
            self._relay.begin()
            self._call("start", self._folder.prompt.read_bytes())
            self._follow()
            end = self._fetch_results(self._call("finish"))
        except RayTaskError as error:
            if isinstance(error.cause, Exception) and disk.lacks_room(error.cause):
                return self._folder.live()._replace(cause="full", reason=FULL)
            raise FleetError(f"on node {self._short_name}, {error.cause}") from error
        except GetTimeoutError:
            self._relay.note(f"node {self._short_name} does not answer, so Ray is left to end the job")
            return self._folder.live()._replace(cause="killed", reason="it was killed")
        except (RayError, ConnectionError) as error:
            what = f"node {self._short_name} was lost" if self._node else "Ray could not start it on a node"
            self._relay.note(reason := f"{what}: {cause_in(str(error))}")
            return self._folder.live()._replace(cause="lost", reason=reason)
        with contextlib.suppress(RayError, ConnectionError):
            self._call("close")
            ray.kill(self._actor)
        return end._replace(node=self._node)

    @property
    def _short_name(self) -> str:
        return (self._node or "?")[:8]

    def _place(self) -> Missing:
        """Get the job a node. Ray may pick one whose death it has not noticed yet, which costs no attempt."""
        from ray.exceptions import RayActorError

        for _ in range(_PLACEMENT_TRIES - 1):
            with contextlib.suppress(RayActorError):
                return self._start_actor()
        return self._start_actor()

    def _start_actor(self) -> Missing:
        import ray

        resources = dict(self._payload.job.resources)
        self._actor = ray.remote(NodeActor).options(**_actor_options(resources)).remote()
        opening = self._actor.open.remote(self._payload)
        if not ray.wait([opening], timeout=_QUIET_SECONDS)[0]:
            self._relay.note(f"waiting for a node with {describe_resources(resources)} free")
        missing: Missing = ray.get(opening)
        self._node = missing.node
        self._folder.write_live(self._folder.live()._replace(node=missing.node))
        return missing

    def _send(self, missing: Missing) -> None:
        sent = []
        if (checkout := self._payload.checkout) and missing.tips is not None:
            repository = Repository(Path(checkout.top), Path(checkout.git_dir))
            bundles.pack(repository, checkout.commit, missing.tips, self._transit / BUNDLE, checkout.ref_commits)
            self._put(BUNDLE)
            sent.append("new commits" if missing.tips else "the repository")
        for each in self._payload.archives:
            if each.name in missing.archives:
                each.pack(self._transit / each.name)
                self._put(each.name)
                if each == self._payload.setup_cache:
                    sent.append("what set-up left")
        self._relay.note(f"on node {self._short_name}" + (f", which was sent {' and '.join(sent)}" if sent else ""))

    def _follow(self) -> None:
        """Copy the runner's log, session and figures into the job's folder until the runner exits."""
        folder, unshown, saved = self._folder, b"", None
        with open(folder.log, "ab", buffering=0) as log_file, open(folder.session, "ab", buffering=0) as session:
            if link := self._payload.job.session_link:
                folder.link_session(Path(link))
            while True:
                progress = self._poll()
                if (figures := progress.figures._replace(finished_at=0.0)) != saved:
                    saved = figures
                    folder.write_live(progress.figures._replace(node=self._node))
                whole, newline, unshown = (unshown + progress.log).rpartition(b"\n")
                log_file.write(whole + newline)
                session.write(progress.session)
                for entry in log.parse(whole.decode(errors="replace")):
                    log.show(entry)
                if progress.done:
                    return

    def _poll(self) -> Progress:
        """Wait for the node's next report. Raises GetTimeoutError if a forced kill finds the node silent."""
        import ray

        asked = self._actor.poll.remote(self._relay.stop, self._relay.at_once)
        while True:
            try:
                return cast(Progress, ray.get(asked, timeout=_SILENT_SECONDS))
            except ray.exceptions.GetTimeoutError:
                if self._relay.at_once:
                    raise

    def _fetch_results(self, results: NodeResults) -> End:
        """Fetch what the job left into its folder. Its cost is saved first, in case the relay dies meanwhile."""
        scratch = self._folder.path
        self._folder.write_live(results.end._replace(cause="lost", reason="its relay died", node=self._node))
        for each in self._payload.sent_back:
            archive.unpack(self._get(each.name), arrived := self._transit / "arrived")
            archive.merge(arrived, Path(each.source))
            remove(arrived)
        if CONVERSATION in results.files:
            packed = self._get(CONVERSATION)
            remove(self._folder.home)
            archive.unpack(packed, self._folder.home)
        if BUNDLE in results.files:
            self._get(BUNDLE).replace(scratch / remote.RETURNED_BUNDLE)
        if SETUP_CACHE in results.files:
            archive.unpack(self._get(SETUP_CACHE), scratch / remote.RETURNED_SETUP_CACHE)
        write_atomic(self._folder.message, results.message, sync=True)
        results.snapshot.store(scratch)
        return results.end

    def _call(self, method: str, *args: object) -> Any:
        import ray

        return ray.get(getattr(self._actor, method).remote(*args))

    def _put(self, name: str) -> None:
        with open(self._transit / name, "rb") as file:
            while chunk := file.read(CHUNK):
                self._call("put", name, chunk)
        (self._transit / name).unlink()

    def _get(self, name: str) -> Path:
        with open(self._transit / name, "wb") as file:
            while chunk := self._call("get", name, file.tell()):
                file.write(chunk)
        return self._transit / name


def _actor_options(resources: Mapping[str, float]) -> dict[str, Any]:
    own = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
    custom = {name: amount for name, amount in resources.items() if name not in own}
    return {"resources": custom, **{option: resources.get(name, 0) for name, option in own.items()}}


def main(ticket: Path) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)  # in every thread, since Ray sets handlers of its own
    os.set_blocking(1, False)
    details = json.loads(ticket.read_bytes())
    ticket.unlink()
    folder = JobFolder(Path(details["folder"]))
    if folder.claim() is None:
        return
    os.environ.update(details["environ"])
    relay = Relay(folder)
    threading.Thread(target=relay.run, args=(details["address"], Layout(Path(details["root"])))).start()
    relay.await_signals()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
