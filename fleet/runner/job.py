"""A job's description, its end record, and the folder that its runner and the supervisor share."""

import contextlib
import json
import os
import signal
import time
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fleet.agents.prices import Price
from fleet.agents.provider import Cause, GivenSkill, McpServer, NestedInstructions, Request, Resume, Subagent
from fleet.base import disk, locks
from fleet.base.files import after_move, read_text, remove, write_atomic
from fleet.runner.services import Service
from fleet.sandbox.rights import Mount, Network, Rights

MESSAGE_LIMIT = 8 * 2**20
LOST, FULL = "its runner died", "the disk is full"
MOVED, OUTPUT_REMOVED = "the fleet's folder was moved while it ran", "its output folder was removed while it ran"
NEEDS_COPIES = "it could not rename a folder that holds set-up's shared files, so jobs now get copies of them"
_RECORD_ROOM = 16384


class Job(NamedTuple):
    """Everything that a runner needs to run one job. It holds no secret: those come from the launcher's environment."""

    request: Request
    rights: Rights
    sandbox: str
    env: dict[str, str]
    pass_env: tuple[str, ...]
    timeout: float | None
    idle_timeout: float | None
    session_link: str | None = None  # where the user finds the event stream
    earlier_home: str | None = None  # of the job whose conversation this one continues
    sweep: tuple[str, ...] = ()  # output folders: afterwards they hold plain files and no secret
    watch: str | None = None  # a folder that will be committed: files there that gain a secret are listed
    redact_watched: bool = False  # and redacted, which only a checkout of fleet's own allows
    committed_env: tuple[str, ...] = ()  # pass_env names whose values the repository holds already
    resources: tuple[tuple[str, float], ...] = ()  # what it needs of a cluster
    services: tuple[Service, ...] = ()

    def resuming(self, session: str | None) -> "Job":
        """Return the job, changed to continue the conversation `session`, or to start afresh if that is None."""
        return self._replace(request=self.request._replace(resume=Resume(session, 0.0) if session else None))

    def is_in(self, folder: Path) -> bool:
        """Return whether the job was prepared in `folder`, which is false once the fleet has moved."""
        return os.path.realpath(Path(self.rights.home).parent) == os.path.realpath(folder)

    def moved_to(self, folder: Path) -> "Job":
        """Return the job with the paths that clean-up needs corrected, if the fleet was moved or copied."""
        if self.is_in(folder):
            return self

        def moved(path: str) -> str:
            return str(after_move(Path(path), Path(self.rights.home).parent, folder))

        return self._replace(
            rights=self.rights._replace(home_lower=self.rights.home_lower and moved(self.rights.home_lower)),
            sweep=tuple(map(moved, self.sweep)),
            watch=self.watch and moved(self.watch),
            earlier_home=self.earlier_home and moved(self.earlier_home),
        )


class End(NamedTuple):
    """How a job ended. While it runs, the same record says how it would end if its runner died."""

    cause: Cause | Literal["timeout", "stalled", "killed", "lost", "full", "unstarted"]
    reason: str = ""
    finished_at: float = 0.0
    cost: float | None = 0.0  # None: it cannot be priced
    input_tokens: int = 0
    output_tokens: int = 0
    turns: int = 0
    session: str | None = None
    retry_at: float | None = None
    last_msg: str = ""
    leaks: tuple[str, ...] = ()  # files below `watch` that held a secret
    node: str | None = None  # where in a cluster it ran
    metered: Literal["gateway", "cli"] | None = None  # whose count `cost` is; None for a job that calls no model
    notices: tuple[str, ...] = ()  # what the user should know about that count, a sentence each


class JobFolder:
    """The files of one job.

    A runner writes three records, each of which overrules the one before: `live` while the program runs, `outcome`
    when it has exited, and `end` once its files are safe to use.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.prompt = path / "prompt.md"
        self.message = path / "message.md"
        self.answer = path / "answer.md"  # of a reviewer or a judge: all that it said, as fleet hands it on
        self.review = path / "review.md"  # of a reviewer: what it wrote in this very attempt
        self.log = path / "log.jsonl"
        self.session = path / "session.jsonl"
        self.home = path / "home"
        self.tmp = path / "tmp"
        self.earlier_output = path / "output"  # what it saved, once a later attempt has begun
        self._job = path / "job.json"
        self._live = path / "live.json"
        self._outcome = path / "outcome.json"
        self._end = path / "end.json"
        self._reserve = path / "reserve"
        self._lock = path / "claim" / "lock"

    def write_job(self, job: Job) -> None:
        write_atomic(self._job, json.dumps(_to_json(job)))

    @property
    def has_job(self) -> bool:
        return self._job.exists()

    def job(self) -> Job:
        job = json.loads(self._job.read_bytes())
        request, rights = job["request"], job["rights"]
        request["resume"] = request["resume"] and Resume(**request["resume"])
        request["price"] = Price(**request["price"]) if request.get("price") else None
        rights["mounts"] = [Mount(**mount) for mount in rights["mounts"]]
        rights["network"] = Network(**_with_tuples(rights["network"]))
        request["mcp"] = [McpServer(**_with_tuples(server)) for server in request.get("mcp", ())]
        request["subagent_definitions"] = [Subagent(**each) for each in request.get("subagent_definitions", ())]
        nested = map(_with_tuples, request.get("nested_instructions", ()))
        request["nested_instructions"] = [NestedInstructions(**each) for each in nested]
        request["skills"] = [GivenSkill(**each) for each in request.get("skills", ())]
        job["services"] = [Service(**_with_tuples(service)) for service in job.get("services", ())]
        job.update(request=Request(**_with_tuples(request)), rights=Rights(**_with_tuples(rights)))
        return Job(**_with_tuples(job)).moved_to(self.path.absolute())

    def claim(self) -> int | None:
        """Become this job's only runner, ever. Returns the lock that says so, or None if another was first."""
        mine = self.path / f"claim-{os.urandom(6).hex()}"
        mine.mkdir()
        lock = locks.take(mine / self._lock.name)
        try:
            locks.sign(lock, os.getpid())
            mine.rename(self._lock.parent)  # fails on a folder that is not empty
        except OSError:
            os.close(lock)
            remove(mine)
            if self.claimed:
                return None
            raise
        return lock

    @property
    def claimed(self) -> bool:
        return self._lock.exists()

    @property
    def claimed_at(self) -> float:
        return self._lock.stat().st_mtime

    @property
    def ended_at(self) -> float:
        """When its end record was written, by the clock of the file system."""
        return self._end.stat().st_mtime

    @property
    def alive(self) -> bool:
        return locks.holder(self._lock) is not None

    def withdraw(self) -> None:
        """End the job as unstarted, so that no runner ever takes it. Do nothing if one has it already."""
        self.path.mkdir(parents=True, exist_ok=True)
        if not self.claimed and (lock := self.claim()) is not None:
            self.write_end(End("unstarted", "it never started"))
            os.close(lock)

    def stop(self, *, at_once: bool = False) -> None:
        """Ask the runner to stop the job. Unless `at_once`, the agent gets a moment to report its cost."""
        self.withdraw()
        if self.end() is None:
            locks.signal_holder(self._lock, signal.SIGQUIT if at_once else signal.SIGTERM)

    def kill_after(self, seconds: float) -> None:
        """Kill the runner if it is still alive after `seconds`."""
        locks.kill_holder_after(self._lock, seconds)

    def wait(self) -> End:
        """Block until the runner is gone. Return its end record or, if it left none, its live record."""
        locks.wait_until_free(self._lock)
        return self.end() or self.live()

    def write_live(self, end: End) -> None:
        write_atomic(self._live, json.dumps(end._asdict()))

    def reserve_room(self) -> None:
        """Reserve disk space, so that the outcome can be written even if the disk fills."""
        disk.reserve(self._reserve, _RECORD_ROOM)

    def write_outcome(self, end: End) -> None:
        """Record how the program ended. From now on the job is not run again, but its files are not yet safe."""
        text = json.dumps(end._replace(finished_at=time.time())._asdict())
        try:
            write_atomic(self._outcome, text)
        except OSError as error:
            if not (disk.lacks_room(error) and self._reserve.exists()):
                raise
            disk.write_into(self._reserve, self._outcome, text)

    def write_end(self, end: End) -> None:
        self._reserve.unlink(missing_ok=True)
        text = json.dumps(end._replace(finished_at=end.finished_at or time.time())._asdict())
        write_atomic(self._end, text, sync=end.cost != 0)

    def outcome(self) -> End | None:
        return _read_end(self._outcome)

    def live(self) -> End:
        return _read_end(self._live) or End("lost", LOST, time.time())

    def end(self) -> End | None:
        return _read_end(self._end)

    def link_session(self, link: Path) -> None:
        """Make the job's event stream appear at `link` too."""
        link.unlink(missing_ok=True)
        try:
            os.link(self.session, link)
        except OSError:  # a file system without hard links
            link.symlink_to(self.session.absolute())

    def answer_text(self) -> str:
        return read_text(self.answer, MESSAGE_LIMIT) or ""

    def final_message(self) -> str:
        return read_text(self.message, MESSAGE_LIMIT) or ""


def _read_end(path: Path) -> End | None:
    with contextlib.suppress(FileNotFoundError, ValueError):  # a power cut can leave an empty file
        return End(**_with_tuples(json.loads(path.read_bytes())))
    return None


def _to_json(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return {name: _to_json(field) for name, field in value._asdict().items()}
    return [_to_json(item) for item in value] if isinstance(value, tuple) else value


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: _as_tuple(value) for name, value in fields.items()}


def _as_tuple(value: Any) -> Any:
    return tuple(map(_as_tuple, value)) if isinstance(value, list) else value
