"""A relay's side of one job: out to a node with all that it needs, and back with all that it made."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import ray
from ray.exceptions import GetTimeoutError, RayActorError, RayError, RayTaskError

from fleet.base import disk
from fleet.base.errors import FleetError
from fleet.base.files import remove, write_atomic
from fleet.base.layout import Layout
from fleet.hosts.ray import parcels
from fleet.hosts.ray.cargo import cargo_of
from fleet.hosts.ray.cluster import cause_in, described
from fleet.hosts.ray.node import BUNDLE, SEED, News, Node, Results, Wants
from fleet.runner import log
from fleet.runner.job import FULL, End
from fleet.workspace import bundles, shipping
from fleet.workspace.repository import Repository

if TYPE_CHECKING:
    from fleet.hosts.ray.relay import Relay

_QUIET_SECONDS = 5  # to be placed, before its log says that it waits
_PLACINGS = 5
_SILENT_SECONDS = 5  # how long `kill --force` waits for a node. Ray takes a minute to give one up


class Voyage:
    def __init__(self, relay: "Relay", layout: Layout) -> None:
        self._relay, self._folder = relay, relay.folder
        self._cargo = cargo_of(self._folder, layout)
        self._transit = self._folder.tmp
        self._transit.mkdir(exist_ok=True)
        self._node: str | None = None
        self._actor: Any = None

    def make(self) -> End:
        try:
            self._send(self._place())
            self._relay.begin()
            ray.get(self._actor.start.remote(self._folder.prompt.read_bytes()))
            self._follow()
            end = self._bring_back(ray.get(self._actor.finish.remote()))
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
            ray.get(self._actor.leave.remote())
            ray.kill(self._actor)
        return end._replace(node=self._node)

    @property
    def _short_name(self) -> str:
        return (self._node or "?")[:8]

    def _place(self) -> Wants:
        """Ray may pick a node whose death it has not noticed yet. That costs the job no attempt."""
        for _ in range(_PLACINGS - 1):
            with contextlib.suppress(RayActorError):
                return self._arrive()
        return self._arrive()

    def _arrive(self) -> Wants:
        resources = dict(self._cargo.job.resources)
        self._actor = ray.remote(Node).options(**_actor_options(resources)).remote()
        arrival = self._actor.arrive.remote(self._cargo)
        if not ray.wait([arrival], timeout=_QUIET_SECONDS)[0]:
            self._relay.note(f"waiting for a node with {described(resources)} free")
        wants: Wants = ray.get(arrival)
        self._node = wants.node
        self._folder.write_live(self._folder.live()._replace(node=wants.node))
        return wants

    def _send(self, wants: Wants) -> None:
        sent = []
        if (checkout := self._cargo.checkout) and wants.tips is not None:
            repository = Repository(Path(checkout.top), Path(checkout.git_dir))
            bundles.pack(repository, checkout.commit, wants.tips, self._transit / BUNDLE)
            self._put(BUNDLE)
            sent.append("new commits" if wants.tips else "the repository")
        for parcel in self._cargo.parcels:
            if parcel.name in wants.parcels:
                parcel.pack(self._transit / parcel.name)
                self._put(parcel.name)
                sent += ["what set-up left"] * (parcel == self._cargo.seed)
        self._relay.note(f"on node {self._short_name}" + (f", which was sent {' and '.join(sent)}" if sent else ""))

    def _follow(self) -> None:
        folder, unshown, saved = self._folder, b"", None
        with open(folder.log, "ab", buffering=0) as log_file, open(folder.session, "ab", buffering=0) as session:
            if link := self._cargo.job.session_link:
                folder.link_session(Path(link))
            while True:
                news = self._news()
                if (figures := news.figures._replace(finished_at=0.0)) != saved:
                    saved = figures
                    folder.write_live(news.figures._replace(node=self._node))
                whole, newline, unshown = (unshown + news.log).rpartition(b"\n")
                log_file.write(whole + newline)
                session.write(news.session)
                for entry in log.parse(whole.decode(errors="replace")):
                    log.show(entry)
                if news.over:
                    return

    def _news(self) -> News:
        asked = self._actor.news.remote(self._relay.stop, self._relay.at_once)
        while True:
            try:
                return cast(News, ray.get(asked, timeout=_SILENT_SECONDS))
            except GetTimeoutError:
                if self._relay.at_once:
                    raise

    def _bring_back(self, results: Results) -> End:
        scratch = self._folder.path
        self._folder.write_live(results.end._replace(cause="lost", reason="its relay died", node=self._node))
        for parcel in self._cargo.returning:
            parcels.unpack(self._get(parcel.name), arrived := self._transit / "arrived")
            parcels.merge(arrived, Path(parcel.source))
            remove(arrived)
        if BUNDLE in results.files:
            self._get(BUNDLE).replace(shipping.returned_bundle(scratch))
        if SEED in results.files:
            parcels.unpack(self._get(SEED), shipping.returned_seed(scratch))
        write_atomic(self._folder.message, results.message, sync=True)
        results.receipt.store(scratch)
        return results.end

    def _put(self, name: str) -> None:
        for chunk in parcels.chunks(self._transit / name):
            ray.get(self._actor.put.remote(name, chunk))
        (self._transit / name).unlink()

    def _get(self, name: str) -> Path:
        with open(self._transit / name, "wb") as file:
            while chunk := ray.get(self._actor.get.remote(name, file.tell())):
                file.write(chunk)
        return self._transit / name


def _actor_options(resources: Mapping[str, float]) -> dict[str, Any]:
    own = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
    custom = {name: amount for name, amount in resources.items() if name not in own}
    return {"resources": custom, **{option: resources.get(name, 0) for name, option in own.items()}}
