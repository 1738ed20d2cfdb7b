"""What has happened in a fleet: a pure fold over its journal. Each kind of event is one `_on_` method."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from fleet.runner.job import End

WorkerStatus = Literal["PENDING", "WAITING", "RUNNING", "DONE", "FAILED", "SKIPPED", "KILLED"]
StopReason = Literal[
    "done",
    "workers_failed",
    "merge_incomplete",
    "approved",
    "max_iterations",
    "budget",
    "max_seconds",
    "stalled",
    "plateau",
    "target_metric",
    "baseline_failed",
    "killed",
]
Outcome = Literal[
    "lgtm", "iterate", "escalate", "invalid", "gate_failed", "failed",
    "baseline", "keep", "discard", "crash", "rejected",
]  # fmt: skip
NOTE_DROPPED = "No worker started after your note, so it reached none, and was not kept."


def own_name(word: str, workers: Container[str]) -> str:
    """What one of fleet's own jobs is called. If a worker has that id it gets a `_`, with which no id can start."""
    return f"_{word}" if word in workers else word


class Stop(NamedTuple):
    """How a run ended."""

    status: Literal["completed", "failed", "killed", "paused", "interrupted"]
    stop_reason: StopReason | None
    reason: str = ""
    by_fault: bool = False  # paused by the machine's trouble: what follows is the same run, as after a crash

    @property
    def exit_code(self) -> int:
        return {"completed": 0, "paused": 3}.get(self.status, 1)


class Iteration(NamedTuple):
    """A decided round or attempt."""

    n: int
    commit: str
    outcome: Outcome
    reason: str | None = None
    metric: float | None = None
    cost: float = 0.0
    seconds: float | None = None
    files: int = 0
    added: int = 0
    deleted: int = 0
    description: str = ""


@dataclass
class Step:
    key: str  # its series, then the attempt's number
    title: str
    worker: str | None  # None for fleet's own jobs: set-up, checks, gates and evals
    cap: float
    slot: int
    pins: dict[str, Any]  # what was decided before it started
    started_at: float
    epoch: int
    end: End | None = None
    commit: str | None = None  # its work, on top of pins["parent"]
    checks: str | None = None  # a digest of the checks that judged it
    failure: str | None = None  # what they found
    done_at: float | None = None  # when it first made its worker DONE

    @property
    def series(self) -> str:
        return self.key.rpartition("/")[0]

    @property
    def never_started(self) -> bool:
        return self.end is not None and self.end.cause == "unstarted"

    def charge(self, end: End | None) -> float:
        """What counts against the fleet's cap: a cost that cannot be priced counts as the attempt's cap."""
        return 0.0 if end is None else self.cap if end.cost is None else end.cost


@dataclass
class WorkerState:
    status: WorkerStatus = "PENDING"
    reason: str | None = None
    commit: str | None = None
    steps: list[Step] = field(default_factory=list)
    relaunches: int = 0
    asks: str | None = None  # what `fleet approve` would approve now
    approved: str | None = None


class State:
    def __init__(self) -> None:
        self.run: str | None = None  # a random id, which a reset changes
        self.launch: dict[str, Any] = {}  # the latest: the plan in outline, the repository, the sandbox
        self.epoch = 0  # goes up each time that failed workers get another go
        self.stop: Stop | None = None
        self.exit_code: int | None = None
        self.steps: dict[str, Step] = {}
        self.open: dict[str, Step] = {}
        self.series: dict[str, list[Step]] = {}  # without the steps that never started
        self.scopes: dict[str, list[Step]] = {}  # by the first part of their keys, such as a round
        self.workers: dict[str, WorkerState] = {}
        self.iterations: dict[int, Iteration] = {}
        self.approvals = 0  # in a row
        self.best: dict[str, Any] = {}  # autoresearch: metric, spread, runs, holdout
        self.landing: dict[str, str | None] = {}  # for each branch's worker, why it was left out
        self.landed = False  # by the latest launch
        self.result_branch: str | None = None  # once there is one
        self.pins: dict[str, Any] = {}
        self.notes: list[str] = []
        self.notices: list[str] = []  # of the latest launch
        self.saved: dict[str, dict[str, str]] = {}  # by folder and file: the checksum of each that the run wrote
        self.users_files: dict[str, dict[str, str]] = {}  # likewise, of those that are or once were the user's
        self.spent = 0.0
        self.spent_earlier = 0.0  # the part of that which a run spent whose journal was lost
        self._unaccounted = 0.0  # the part of that which no recovered iteration has accounted for
        self._unread_notes = 0  # the latest notes, which no prompt has held yet
        self.elapsed = 0.0  # while a supervisor ran, up to `updated_at`
        self.created_at = self.updated_at = 0.0

    def apply(self, event: dict[str, Any]) -> None:
        fields = dict(event)
        kind, now = fields.pop("event"), float(fields.pop("t"))
        if self.launch and self.stop is None and kind not in ("launched", "taken_up"):
            self.elapsed += max(0.0, now - self.updated_at)
        self.updated_at = now
        getattr(self, f"_on_{kind}")(**fields)

    @property
    def came_to_its_end(self) -> bool:
        """Whether the latest run did. After a crash or a pause for a fault, the next launch is the same run."""
        return self.stop is not None and self.stop.status != "interrupted" and not self.stop.by_fault

    def worker(self, name: str) -> WorkerState:
        return self.workers.get(name) or self.workers.setdefault(name, WorkerState())

    def next_key(self, series: str) -> str:
        n = len(self.series.get(series, ())) + 1
        while f"{series}/{n}" in self.steps:
            n += 1
        return f"{series}/{n}"

    def _on_created(self, format: int, run: str, spent: float = 0.0) -> None:
        self.run, self.created_at = str(run), self.updated_at
        self.spent = self.spent_earlier = self._unaccounted = float(spent)

    def _on_taken_up(self) -> None:
        """By a command, after its supervisor died. The time in between was not spent running."""

    def _on_launched(self, again: bool, **launch: Any) -> None:
        self.launch, self.stop, self.exit_code, self.notices = launch, None, None, []
        self.epoch += again
        self.landed = False
        afresh = again and launch["task"] == "run"
        for worker in self.workers.values():
            if worker.status == "WAITING" or (afresh and worker.status not in ("DONE", "RUNNING")):
                worker.status, worker.reason = "PENDING", None

    def _on_intent(self, key: str, title: str, worker: str | None, cap: float, slot: int, pins: Any) -> None:
        step = Step(key, title, worker, float(cap), int(slot), dict(pins), self.updated_at, self.epoch)
        self.steps[key] = self.open[key] = step
        self.series.setdefault(step.series, []).append(step)
        self.scopes.setdefault(key.partition("/")[0], []).append(step)
        if worker:
            self._unread_notes = 0
            self.landing.pop(worker, None)  # that was said of its earlier work
            self.worker(worker).steps.append(step)
            self._on_worker(worker, "RUNNING")

    def _on_end(self, key: str, commit: str | None, **end: Any) -> None:
        step = self.open.pop(key)
        step.end, step.commit = End(**end), commit
        self.spent += step.charge(step.end)
        if step.never_started:
            self.series[step.series].remove(step)
            if step.worker:
                self.worker(step.worker).steps.remove(step)

    def _on_judged(self, key: str, checks: str, failure: str | None) -> None:
        step = self.steps[key]
        if step.checks and not step.failure:  # it was done: a failure is news, and belongs to this run
            step.epoch = self.epoch
        step.checks, step.failure = checks, failure

    def _on_worker(
        self, id: str, status: WorkerStatus, reason: str | None = None, commit: str | None = None, by: str | None = None
    ) -> None:
        if status == "DONE" and by and self.steps[by].done_at is None:
            self.steps[by].done_at = self.updated_at
        worker = self.worker(id)
        worker.status, worker.reason, worker.commit, worker.asks = status, reason, commit, None

    def _on_asks(self, id: str, token: str, reason: str) -> None:
        self._on_worker(id, "WAITING", reason)
        self.worker(id).asks = token

    def _on_approved(self, id: str, token: str) -> None:
        self.worker(id).approved = token

    def _on_relaunch(self, ids: list[str]) -> None:
        for name in ids:
            self.worker(name).relaunches += 1
            self._on_worker(name, "PENDING")

    def _on_iteration(self, recovered: bool, **fields: Any) -> None:
        iteration = Iteration(**fields)
        self.iterations[iteration.n] = iteration
        if recovered:  # from git alone: no step here holds its cost
            counted = min(iteration.cost, self._unaccounted)
            self._unaccounted -= counted
            self.spent += iteration.cost - counted

    def _on_approvals(self, count: int) -> None:
        self.approvals = count

    def _on_best(self, **best: Any) -> None:
        self.best |= best

    def _on_landing(self, left_out: dict[str, str | None]) -> None:
        self.landing, self.landed = dict(left_out), True

    def _on_result(self, branch: str) -> None:
        self.result_branch = branch

    def _on_saved(self, folder: str, files: dict[str, str | None]) -> None:
        merged = {**self.saved.get(folder, {}), **files}
        self.saved[folder] = {name: checksum for name, checksum in merged.items() if checksum}

    def _on_users_files(self, folder: str, files: dict[str, str]) -> None:
        self.users_files[folder] = {**self.users_files.get(folder, {}), **files}

    def _on_pin(self, key: str, value: Any) -> None:
        self.pins[key] = value

    def _on_note(self, text: str) -> None:
        self.notes.append(text)
        self._unread_notes += 1

    def _on_notice(self, text: str) -> None:
        self.notices.append(text)

    def _on_stopped(self, exit_code: int, **stop: Any) -> None:
        self.stop, self.exit_code = Stop(**stop), exit_code
        if self._unread_notes and self.stop.status in ("completed", "failed"):  # it was not meant for a later run
            del self.notes[-self._unread_notes :]
            self._unread_notes = 0
            self.notices.append(NOTE_DROPPED)
