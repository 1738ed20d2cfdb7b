"""What has happened in a fleet: a pure fold over the events of its journal."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fleet.base.text import one_line
from fleet.engine import events
from fleet.engine.events import TOP, Event, Iteration, Launched, Pins, WorkerOutline, WorkerStatus
from fleet.engine.halt import Stop
from fleet.runner.job import End
from fleet.spec.items import ListedItem

NOTE_DROPPED = "No worker started after your note, so it reached none, and was not kept."
INTERRUPTED = ("lost", "full", "rate_limit", "expired")  # ends that say nothing about the work, which then goes on
UNFINISHED = ("PENDING", "WAITING", "RUNNING")


def own_name(word: str, workers: Container[str]) -> str:
    """Return the title of one of fleet's own jobs. If a worker has that id it gets a `_`, which starts no id."""
    return f"_{word}" if word in workers else word


@dataclass
class Step:
    """The journal's record of one job."""

    key: str  # its series, a slash, and its number
    title: str
    worker: str | None  # None for fleet's own jobs: set-up, checks, gates and evals
    cap: float
    slot: int
    pins: Pins
    started_at: float
    epoch: int
    launch: Launched  # the one that started it
    untrusted: str | None  # its worker's label at that time
    end: End | None = None
    commit: str | None = None  # its work, on top of `pins.parent`
    checks: str | None = None  # a digest of the checks that judged it
    failure: str | None = None  # what they found
    is_answered: bool = False  # the failure is a reviewer's question, which the user has answered
    is_cut_short: bool = False  # it was stopped for a message of the user's, and is to go on
    done_at: float | None = None  # when it first made its worker DONE

    @property
    def origin(self) -> str:
        """The key of the attempt that began this work. Revisions and interrupted attempts go on with it."""
        return self.pins.origin or self.key

    @property
    def series(self) -> str:
        """The key that it shares with the other tries at the same job."""
        return self.key.rpartition("/")[0]

    @property
    def number(self) -> int:
        return int(self.key.rpartition("/")[2])

    @property
    def kind(self) -> str:
        """What the job was: attempt, check, setup, gate, regenerate, eval or holdout."""
        return "attempt" if self.worker else "check" if self.pins.owner else self.title.removeprefix("_")

    @property
    def cause(self) -> str | None:
        """Why it ended, or None while it is open."""
        return self.end.cause if self.end else None

    @property
    def never_started(self) -> bool:
        return self.cause == "unstarted"

    def charge(self, end: End | None) -> float:
        """Return what counts against the fleet's cap. A cost that cannot be priced counts as the attempt's cap."""
        return 0.0 if end is None else self.cap if end.cost is None else end.cost


@dataclass
class WorkerState:
    status: WorkerStatus = "PENDING"
    reason: str | None = None
    commit: str | None = None
    steps: list[Step] = field(default_factory=list)  # its attempts
    relaunches: int = 0
    asks: str | None = None  # what `fleet approve` would approve now
    needs_person: bool = False  # it waits for an approval, a note or a pick
    approved: set[str] = field(default_factory=set)
    forgiven: bool = False  # it did not finish, but it is optional
    has_been_done: bool = False

    @property
    def is_settled(self) -> bool:
        """Whether the fleet can succeed with this worker as it is."""
        return self.status in ("DONE", "NOT_NEEDED") or self.forgiven


@dataclass
class LoopState:
    steps: dict[int, list[Step]] = field(default_factory=dict)  # the jobs of each iteration that has begun
    iterations: dict[int, Iteration] = field(default_factory=dict)  # those that are decided
    tries: list[events.Tried] = field(default_factory=list)
    rewound: events.Rewound | None = None  # since the last run began
    approvals: int = 0  # in a row
    has_message: bool = False  # the user has told a worker something since the last iteration was decided
    best: events.BestScored | None = None
    holdout_baseline: float | None = None
    holdout_best: float | None = None


@dataclass
class ShipState:
    """What came of one `fleet ship`."""

    stop: Stop | None = None
    notices: list[str] = field(default_factory=list)
    combined: events.Combined | None = None
    shipped: events.Shipped | None = None

    @property
    def was_cut_off(self) -> bool:
        return self.stop is None or self.stop.status in ("interrupted", "paused")


class _RunSetAside(NamedTuple):
    """How the run stood when a ship began. It stands so again afterwards."""

    launch: Launched
    stop: Stop | None
    exit_code: int | None
    epoch: int
    elapsed: float


class State:
    """A fleet's state after the events that have been applied to it."""

    def __init__(self) -> None:
        self.run: str | None = None  # a random id, which a reset changes
        self.is_launched = False
        self.launch = Launched()  # the latest
        self.epoch = 0  # goes up each time that failed workers get another go; a ship has its own, below zero
        self.stop: Stop | None = None
        self.exit_code: int | None = None
        self.steps: dict[str, Step] = {}
        self.open: dict[str, Step] = {}  # the steps that have not ended
        self.series: dict[str, list[Step]] = {}  # without the steps that never started
        self.workers: dict[str, WorkerState] = {}
        self.done_without: set[str] = set()  # the workers that are settled but not done, and some that once were
        self.roster: dict[str, WorkerOutline] = {}  # the plan's workers, then those made at run time
        self.declared: dict[str, events.Declared] = {}
        self.listed: dict[str, events.ItemsListed] = {}  # by list
        self.dropped: dict[str, WorkerOutline] = {}  # items that ran and are no longer listed, and their crews
        self.reviews: dict[str, dict[str, events.Reviewed]] = {}  # by work and reviewer
        self.choices: dict[str, events.Chosen] = {}  # by worker
        self._unanswered: set[str] = set()  # the work and the choices that have had no note since their last event
        self.loops: dict[str, LoopState] = defaultdict(LoopState)  # by the path of each loop's scope
        self.left_out: dict[str, str | None] = {}  # by worker: why its branch is not on the result branch
        self.landed: events.Landed | None = None  # by the latest launch
        self.result_branch: str | None = None  # once there is one
        self.ship: ShipState | None = None  # the latest, unless the fleet has run since
        self.shipped: list[events.Shipped] = []
        self._ships = 0
        self._aside: _RunSetAside | None = None  # until the ship has ended
        self.memos: dict[str, Any] = {}
        self.notes: list[str] = []
        self.messages: list[events.Told] = []
        self.notices: list[str] = []  # of the latest launch
        self.cost_notices: list[tuple[str, str]] = []  # of the latest run, over its crashes and pauses: worker, text
        self.saved: dict[str, dict[str, str]] = {}  # by folder and file: the checksum of each that the run wrote
        self.users_files: dict[str, dict[str, str]] = {}  # likewise, of those that are or once were the user's
        self.spent = 0.0
        self.spent_earlier = 0.0  # the part of that which a run spent whose journal was lost
        self._unaccounted = 0.0  # the part of that which no recovered iteration has accounted for
        self._unread_notes = 0  # the latest notes, which no prompt has held yet
        self.elapsed = 0.0  # while a supervisor ran, up to `updated_at`
        self.created_at = self.updated_at = 0.0

    @property
    def loop(self) -> LoopState:
        """The loop that is the whole fleet. It is empty if the fleet is no loop."""
        return self.loops[TOP]

    @property
    def run_launch(self) -> Launched:
        """The latest launch that was not a ship's."""
        return self._aside.launch if self._aside else self.launch

    @property
    def outcome(self) -> Stop | None:
        """How the latest run or merge ended, whatever has become of a ship since."""
        return self._aside.stop if self._aside else self.stop

    @property
    def came_to_its_end(self) -> bool:
        """Whether the latest run ended. After a crash or a pause for a fault, the next launch is the same run."""
        return (stop := self.outcome) is not None and stop.status != "interrupted" and not stop.by_fault

    @property
    def has_ended(self) -> bool:
        """Whether the latest launch has stopped, and not for a pause."""
        return self.stop is not None and self.stop.status != "paused"

    def worker(self, name: str) -> WorkerState:
        return self.workers.get(name) or self.workers.setdefault(name, WorkerState())

    @property
    def items(self) -> dict[str, Sequence[ListedItem]]:
        return {id: each.items for id, each in self.listed.items()}

    def family(self, name: str) -> list[str]:
        """Return a worker with its items and its crew, and their crews. `name` may also be the id of a `for_each`."""
        found = {name: None}
        for _ in ("children", "grandchildren"):
            found |= {id: None for id, each in self.roster.items() if each.parent in found and id not in self.dropped}
        return [id for id in found if id in self.roster or id in self.workers]

    def pieces_of_work(self, roster: Iterable[WorkerOutline]) -> set[str]:
        """Return the workers that count as the fleet's work: not a worker's crew, nor a list that has items."""
        current = [
            each for each in roster if each.id not in self.dropped and (each.role == "worker" or not each.parent)
        ]
        return {each.id for each in current if not self._only_ships(each.id)} - {each.parent for each in current}

    def _only_ships(self, id: str) -> bool:
        """Whether this is a resolver that has worked only for ships, and so is no part of the run's outcome."""
        steps = self.worker(id).steps if id in self.declared else []
        return bool(steps) and all(step.launch.task == "ship" for step in steps)

    def attempts_for(self, name: str) -> list[Step]:
        """Return the attempts at a worker's work: its own, or those of its winning candidate."""
        winner = self.choices[name].winner if name in self.choices else None
        row = self.roster.get(winner or "")
        return self.worker(row.id if row and row.parent == name else name).steps

    def messages_for(self, *ids: str) -> list[str]:
        """Return all that the user has told these workers, the latest last."""
        return [each.text for each in self.messages if each.id in ids]

    def has_unread_message(self, id: str) -> bool:
        """Whether the user has told a worker something that none of its own prompts has held."""
        return max((step.pins.messages for step in self.worker(id).steps), default=0) < len(self.messages_for(id))

    def is_follow_up(self, step: Step) -> bool:
        """Whether an attempt goes on with work that was done, because of a message that came afterwards."""
        done = (each for each in self.series.get(step.series, ()) if each.origin == step.origin and each.done_at)
        return any(each.pins.messages < step.pins.messages for each in done)

    def has_note_since(self, subject: str) -> bool:
        """Whether the user has given a note since this work's last review, or this worker's last choice."""
        return subject not in self._unanswered

    def next_key(self, series: str) -> str:
        n = len(self.series.get(series, ())) + 1
        while f"{series}/{n}" in self.steps:
            n += 1
        return f"{series}/{n}"

    def apply(self, event: Event, now: float) -> None:
        is_running = self.is_launched and self.stop is None and self.launch.task != "try"  # which uses up no limit
        if is_running and not isinstance(event, Launched | events.TakenOver):
            self.elapsed += max(0.0, now - self.updated_at)
        self.updated_at = now
        match event:
            case events.Intent():
                self._start_step(event)
            case events.Ended(key, commit, end):
                self._end_step(self.open.pop(key), commit, end)
            case events.Judged(key, checks, failure, is_answered):
                step = self.steps[key]
                if step.checks and not step.failure:  # it was done: a failure is news, and belongs to this run
                    step.epoch = self.epoch
                step.checks, step.failure, step.is_answered = checks, failure, is_answered
            case events.Reviewed(work, reviewer):
                self.reviews.setdefault(work, {})[reviewer] = event
                self._unanswered.add(work)
            case events.Chosen(id):
                self.choices[id] = event
                self._unanswered.add(id)
            case events.Picked(id, winner):
                self.choices[id] = self.choices[id]._replace(winner=winner, by_user=True)
                self._start_again(id)
            case events.ItemsListed():
                self._list_items(event)
            case events.WorkerChanged(id, status, reason, commit, by, forgiven):
                if status == "DONE" and by and self.steps[by].done_at is None:
                    self.steps[by].done_at = now
                self._set_status(id, status, reason, commit)
                self.worker(id).forgiven = forgiven
                if forgiven:
                    self.done_without.add(id)
                self.worker(id).has_been_done |= status == "DONE"
            case events.FilesSaved(folder, files):
                merged = {**self.saved.get(folder, {}), **files}
                self.saved[folder] = {name: checksum for name, checksum in merged.items() if checksum}
            case events.UserFilesFound(folder, files):
                self.users_files[folder] = {**self.users_files.get(folder, {}), **files}
            case events.Memo(key, value):
                self.memos[key] = value
            case events.Created(_, run, spent):
                self.run, self.created_at = str(run), now
                self.spent = self.spent_earlier = self._unaccounted = float(spent)
            case Launched(task="ship"):
                self._begin_ship(event)
            case events.Combined() if self.ship:
                self.ship.combined = event
            case events.Shipped() if self.ship:
                self.ship.shipped = event
                self.shipped.append(event)
            case events.Notice(text) if self.ship and self._aside:
                self.ship.notices.append(text)
            case events.Stopped(stop, exit_code) if self.ship and self._aside:
                self.ship.stop, self.stop, self.exit_code = stop, stop, exit_code
                if not self.ship.was_cut_off:  # else it may have jobs left, for `fleet kill` to stop
                    self._restore_the_run()
            case Launched():
                self._launch(event)
            case events.Declared():
                self._declare(event)
            case events.Asked(id, token, reason):
                self._set_status(id, "WAITING", reason)
                self.worker(id).asks, self.worker(id).needs_person = token, True
            case events.Approved(id, token):
                self.worker(id).approved.add(token)
                if self.worker(id).asks == token:
                    self.worker(id).asks = None
            case events.Relaunched(ids):
                for name in ids:
                    self.worker(name).relaunches += 1
                    self._start_again(name)
            case events.IterationEnded(iteration, recovered, loop):
                self.loops[loop].iterations[iteration.n], self.loops[loop].has_message = iteration, False
                if recovered:
                    counted = min(iteration.cost, self._unaccounted)
                    self._unaccounted -= counted
                    self.spent += iteration.cost - counted
            case events.Rewound():
                self.loop.rewound, self.notices = event, []  # they spoke of another best
            case events.Tried():
                self.loop.tries.append(event)
            case events.ApprovalsCounted(count, loop):
                self.loops[loop].approvals = count
            case events.BestScored(loop=loop):
                self.loops[loop].best, self.loops[loop].holdout_best = event, None
            case events.HoldoutScored(metric, True, loop):
                self.loops[loop].holdout_baseline = metric
            case events.HoldoutScored(metric, False, loop):
                self.loops[loop].holdout_best = metric
            case events.Landed(left_out):
                self.left_out = dict(left_out)
                # Format 1 has no digest here, and kept the details in a memo.
                self.landed = event if event.gate_digest else event._replace(**self.memos.get("landing", {}))
            case events.ResultMoved(branch):
                self.result_branch = branch
            case events.Note(text):
                self.notes.append(text)
                self._unread_notes += 1
                self._unanswered.clear()
            case events.Told():
                self._tell(event)
            case events.Notice(text):
                self.notices.append(text)
            case events.Stopped(stop, exit_code):
                self.stop, self.exit_code = stop, exit_code
                if stop.status == "completed":
                    self.notices += self._unread_messages()
                if self._unread_notes and stop.status in ("completed", "failed"):  # it was not meant for a later run
                    del self.notes[-self._unread_notes :]
                    self._unread_notes = 0
                    self.notices.append(NOTE_DROPPED)

    def _begin_ship(self, launch: Launched) -> None:
        self._ships += not self._aside  # one that was cut off goes on
        self._aside = self._aside or _RunSetAside(self.launch, self.stop, self.exit_code, self.epoch, self.elapsed)
        self.launch, self.stop, self.exit_code, self.epoch = launch, None, None, -self._ships
        self.ship = ShipState()

    def _restore_the_run(self) -> None:
        if self._aside:
            launch, self.stop, self.exit_code, self.epoch, self.elapsed = self._aside
            self.launch, self._aside = launch._replace(budget=self.launch.budget), None

    def _launch(self, launch: Launched) -> None:
        self._restore_the_run()
        self.ship = None
        if self.came_to_its_end and self.has_ended:
            self.cost_notices = []
        self.is_launched, self.launch = True, launch
        self.stop, self.exit_code, self.landed, self.notices = None, None, None, []
        self.epoch += launch.again
        if launch.task == "run" and TOP in self.loops:
            self.loop.rewound = None
        planned = {each.id: each for each in launch.workers}
        self.declared = {id: each for id, each in self.declared.items() if id not in planned}  # the plan took the id
        self._build_roster()
        if (resolver := launch.resolver) and resolver.id in self.declared:  # its settings or label may have changed
            self._declare(events.Declared(resolver.id, resolver))
        afresh = launch.again and launch.task == "run"
        for worker in (each for id, each in self.workers.items() if not self._only_ships(id)):
            if worker.status == "WAITING" or (afresh and worker.status not in ("DONE", "RUNNING", "NOT_NEEDED")):
                worker.status, worker.reason, worker.needs_person, worker.forgiven = "PENDING", None, False, False

    def _unread_messages(self) -> list[str]:
        def has_read_all(id: str) -> bool:
            steps = (step for name in self.family(id) for step in self.worker(name).steps)
            return any(step.pins.messages >= len(self.messages_for(id)) for step in steps)

        unread = (
            id for id in dict.fromkeys(each.id for each in self.messages) if id in self.roster and not has_read_all(id)
        )
        return [f"No prompt has held your message to {id}. It waits for the next." for id in unread]

    def _tell(self, told: events.Told) -> None:
        self.messages.append(told)
        self._start_again(told.id)
        if (row := self.roster.get(told.id)) and row.role == "candidate" and row.parent:
            self._set_status(row.parent, "PENDING")
        for step in self.open.values():
            step.is_cut_short |= step.worker in told.interrupts
        for loop in self.loops.values():
            loop.has_message = True

    def _start_again(self, id: str) -> None:
        """Make a worker pending, and lift the kills that would stand in its way: of its crew, and of its parents."""
        self._set_status(id, "PENDING")
        if not (row := self.roster.get(id)):
            return
        owner = self.roster.get(row.parent or "", row) if row.role not in ("worker", "list") else row
        roles = ("judge", "reviewer", "candidate") if owner is row else ("judge", "reviewer")
        crew = (each.id for each in self.roster.values() if each.parent == owner.id and each.role in roles)
        for name in (owner.id, owner.parent, *crew):
            if name in self.workers and self.workers[name].status == "KILLED":
                self._set_status(name, "PENDING")

    def _list_items(self, listed: events.ItemsListed) -> None:
        before, now = self.listed.get(listed.id), {each.id for each in listed.workers}
        gone = [each for each in before.workers if each.id not in now] if before else []
        ran = {id for each in gone if self.worker(each.id).steps for id in (each.id, each.parent)}
        self.dropped = {id: each for id, each in self.dropped.items() if id not in now}
        self.dropped |= {each.id: each for each in gone if each.id in ran}  # their rows keep their cost
        for each in gone:
            self._set_status(each.id, "NOT_NEEDED", "its item is no longer listed")
        for name in now.difference(each.id for each in (before.workers if before else ())):
            self._set_status(name, "PENDING")
        self.listed[listed.id] = listed
        self._build_roster()

    def _build_roster(self) -> None:
        """List the plan's workers, each list followed by its items, and then the others that were made at run time."""
        planned, self.roster = {each.id for each in self.launch.workers}, {}
        for each in self.launch.workers:
            self.roster[each.id] = each
            if each.role == "list" and each.id in self.listed:
                family = {each.id}
                for item in (*self.listed[each.id].workers, *self.dropped.values()):
                    if item.parent in family and item.id not in planned:
                        family.add(item.id)
                        self.roster[item.id] = item
        self.roster |= {id: each.worker for id, each in self.declared.items()}

    def _declare(self, declared: events.Declared) -> None:
        name = declared.worker.id
        self.declared[name], self.roster[name] = declared, declared.worker
        self.worker(name)

    def _start_step(self, intent: events.Intent) -> None:
        key, title, worker, cap, slot, pins = intent
        if worker:
            self._unread_notes = 0
            self.left_out.pop(worker, None)  # that was said of its earlier work
            self._set_status(worker, "RUNNING")
        label = self.roster[worker].untrusted if worker in self.roster else None
        step = Step(key, title, worker, float(cap), int(slot), pins, self.updated_at, self.epoch, self.launch, label)
        self.steps[key] = self.open[key] = step
        self.series.setdefault(step.series, []).append(step)
        for loop, n in pins.iterations.items():
            self.loops[loop].steps.setdefault(n, []).append(step)
        if worker:
            self.worker(worker).steps.append(step)

    def _end_step(self, step: Step, commit: str | None, end: End) -> None:
        step.end, step.commit = end, commit
        self.spent += step.charge(end)
        if self.ship and self._aside:
            self.ship.notices += (f"{step.title}: {one_line(text, 400)}" for text in end.notices)
        else:
            self.cost_notices += ((step.title, text) for text in end.notices)
        if step.never_started:
            self.series[step.series].remove(step)
            if step.worker:
                self.worker(step.worker).steps.remove(step)

    def _set_status(self, id: str, status: WorkerStatus, reason: str | None = None, commit: str | None = None) -> None:
        if id not in self.roster and (resolver := self.launch.resolver) and resolver.id == id:
            self._declare(events.Declared(id, resolver))  # format 1 did not declare it
        worker = self.worker(id)
        worker.status, worker.reason, worker.commit = status, reason, commit
        worker.asks, worker.needs_person, worker.forgiven = None, False, False
        if status == "NOT_NEEDED":
            self.done_without.add(id)
