"""The journal's events, and their JSON."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from fleet.base.text import one_line
from fleet.engine.halt import Stop
from fleet.runner.job import End
from fleet.spec.items import ListedItem, label_of

if TYPE_CHECKING:  # `status` comes through this file, and reads no plan
    from fleet.spec.plan import FleetType, Role, Worker

WorkerStatus = Literal["PENDING", "WAITING", "RUNNING", "DONE", "FAILED", "SKIPPED", "KILLED", "NOT_NEEDED"]
Outcome = Literal[
    "lgtm", "iterate", "escalate", "invalid", "gate_failed", "failed",
    "baseline", "keep", "discard", "crash", "rejected", "reverted",
]  # fmt: skip
Purpose = Literal["run", "merge", "ship", "try"]  # of a launch
TOP = ""  # the path of the outermost scope, and so the name of a loop that is the whole fleet


class WorkerOutline(NamedTuple):
    """The part of a worker's settings that the journal keeps, so that the views need no plan."""

    id: str
    type: str
    provider: str
    model: str | None
    branch: str | None
    untrusted: str | None
    depends_on: Sequence[str]
    role: "Role" = "worker"
    parent: str | None = None
    item: str | None = None  # the text that names it, on one line

    @classmethod
    def of(cls, it: "Worker") -> "WorkerOutline":
        branch, item = None if it.is_template else it.branch, it.item and one_line(label_of(it.item))
        depends_on = list(it.depends_on if it.is_node else ())
        return cls(
            it.id, it.type, it.provider, it.model, branch, it.untrusted, depends_on, it.role, it.parent, item or None
        )


class Fingerprint(NamedTuple):
    """The inputs of an attempt, most as digests. A change in any reruns the worker. A task sets those that count."""

    prompt: str | None = None
    type: str | None = None
    provider: str | None = None
    model: str | None = None
    command: str | None = None
    shared: str | None = None  # the files in shared/
    inputs: str | None = None  # the results of its dependencies
    worktree: bool | None = None
    relaunches: int | None = None
    tree: str | None = None  # the files that a reviewer judges
    variables: str | None = None  # the plan's `inputs` that it reads from variables


class Pins(NamedTuple):
    """What was fixed before a job started: all that is needed to finish it after a crash."""

    owner: str | None = None  # the worker whose attempt or check it is
    iterations: Mapping[str, int] = {}  # the iteration that it belongs to, in each loop around it
    fingerprint: Fingerprint | None = None
    resumes: bool = False  # it continues the conversation of an earlier attempt
    origin: str | None = None  # if it goes on from earlier attempts' files: the key of the first of those
    revision: int = 0  # how many revisions that work has used, with this attempt
    keeps_conversation: bool = False  # its work may come back to it
    messages: int = 0  # how many of the user's messages to its worker its prompt holds
    spent: float = 0.0  # by the interrupted attempts that it continues
    commit: str | None = None  # what is checked out for it; None in place
    writable: bool = False
    shipped: bool = False  # its checkout is on another machine
    parent: str | None = None  # its work is committed on top of this
    worktree: str | None = None  # the name of its worktree; None for a throwaway checkout
    saves_cache: str | None = None  # of a set-up job: the name of the cache that it fills
    gate: str | None = None  # of a gate: the digest of its keys in the plan
    seed: str | None = None  # of an eval: its FLEET_SEED


class Iteration(NamedTuple):
    """One decided pass of a loop: a round of review, or an experiment."""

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
    metrics: Mapping[str, float] = {}  # all that the eval named
    lane: str | None = None
    tried: bool = False  # the user handed it in


class Created(NamedTuple):
    """A journal's first line."""

    format: int
    run: str  # a random id, which a reset changes
    spent: float = 0.0  # by an earlier run whose journal was lost


class Launched(NamedTuple):
    """A supervisor started. This holds enough of the plan that `status` needs neither fleet.json nor its libraries."""

    name: str = ""
    type: "FleetType" = "dag"
    in_worktrees: bool = False
    gated: bool = False
    budget: float | None = None
    direction: str | None = None  # of the metric
    metric: str | None = None  # its name, if the plan gives one
    keeps_artifacts: bool = False
    workers: Sequence[WorkerOutline] = ()
    resolver: WorkerOutline | None = None
    again: bool = False  # what failed in the last run gets another go
    task: Purpose = "run"
    grants: Sequence[str] = ()
    sandbox: str | None = None
    cluster: str | None = None
    socket: str | None = None
    repository: str | None = None
    git_dir: str | None = None
    in_git: bool = False  # the fleet keeps its work as commits
    base: str = ""  # if so, the commit that it started from
    base_name: str | None = None
    plan_checksum: str | None = None
    criteria: str | None = None  # a digest of the keys that decide whether work passes
    inputs: Mapping[str, str] = {}  # those that the user has given since the last reset
    untrusted_inputs: Sequence[str] = ()  # the names of those that a stranger may have written


class TakenOver(NamedTuple):
    """A command writes in place of a supervisor that died. The time in between was not spent running."""


class Declared(NamedTuple):
    """A worker was made at run time."""

    template: str  # the id of the plan's worker whose settings and rights it has
    worker: WorkerOutline


class ItemsListed(NamedTuple):
    """A list's items are known, or have changed."""

    id: str
    items: Sequence[ListedItem]
    workers: Sequence[WorkerOutline]  # each item's, followed by its crew
    passed_over: Sequence[str] = ()  # a checklist's ticked entries that say the same as one of its items


class Intent(NamedTuple):
    """A job is about to start."""

    key: str
    title: str
    worker: str | None  # None for fleet's own jobs: set-up, checks, gates and evals
    cap: float
    slot: int
    pins: Pins


class Ended(NamedTuple):
    key: str
    commit: str | None  # the job's work
    end: End


class Judged(NamedTuple):
    """An attempt's checks have run, or its reviewers have sent it back."""

    key: str
    checks: str | None  # their digest
    failure: str | None
    is_answered: bool = False  # it goes back with the user's answer to a reviewer, which uses no revision


class Reviewed(NamedTuple):
    """A reviewer gave its verdict."""

    work: str  # the key of the attempt that it reviewed, or else the path of the round
    reviewer: str
    outcome: Outcome
    key: str  # of the reviewer's attempt, whose folder holds its answer


class Entrant(NamedTuple):
    """How one candidate ended, before the judge was asked."""

    id: str
    status: WorkerStatus
    reason: str | None
    key: str | None  # of its last attempt
    letter: str | None = None  # by which the judge knows it; candidates with the same work share one


class Chosen(NamedTuple):
    """Where the choice among a worker's candidates stands."""

    id: str
    basis: str  # a digest of the fingerprints of its candidates and its judge
    entrants: Sequence[Entrant]
    answers: int = 0  # how often the user has answered the judge with a note
    judge_key: str | None = None  # of the judge's attempt, whose folder holds its answer
    winner: str | None = None  # None beside a `judge_key`: the judge chose none
    by_user: bool = False


class Picked(NamedTuple):
    """The user chose a candidate."""

    id: str
    winner: str


class WorkerChanged(NamedTuple):
    id: str
    status: WorkerStatus
    reason: str | None = None
    commit: str | None = None
    by: str | None = None  # the key of the attempt that brought it there
    forgiven: bool = False  # it did not finish, but it is optional


class Asked(NamedTuple):
    """A worker waits for a person."""

    id: str
    token: str | None  # names what `fleet approve` would cover; None if it waits for a note or a pick
    reason: str


class Approved(NamedTuple):
    id: str
    token: str


class Relaunched(NamedTuple):
    ids: Sequence[str]


class IterationEnded(NamedTuple):
    iteration: Iteration
    recovered: bool = False  # from git alone: no step in this journal holds its cost
    loop: str = TOP


class Tried(NamedTuple):
    """The user has handed in a change to be judged as an attempt: the one from `start` to `commit`."""

    start: str
    commit: str
    subject: str


class Rewound(NamedTuple):
    """The user has made an earlier keep, or the baseline, the best again."""

    to: int
    note: str = ""


class LimitsSet(NamedTuple):
    """A search's constraints, as numbers: each one's metric, whether it is a maximum, and its value."""

    limits: Sequence[tuple[str, bool, float]]
    loop: str = TOP


class ApprovalsCounted(NamedTuple):
    in_a_row: int
    loop: str = TOP


class BestScored(NamedTuple):
    metric: float
    spread: float
    runs: int
    comparable: bool = True  # its gap from the baseline is a gain: the eval has neither changed nor drifted
    loop: str = TOP


class HoldoutScored(NamedTuple):
    metric: float | None
    of_baseline: bool  # else of the best
    loop: str = TOP


class Landed(NamedTuple):
    """The result branch was built. Each mapping is by worker."""

    left_out: Mapping[str, str | None]  # why; None if it landed
    conflicts: Mapping[str, Sequence[str]] = {}
    resolver_files: Mapping[str, Sequence[Sequence[Any]]] = {}  # each file is a `repository.Change`
    gate_output: Mapping[str, str] = {}
    flaky: bool = False
    gate_digest: str | None = None
    gate: str | None = None  # the shorter digest of format 1


class ResultMoved(NamedTuple):
    """The result branch exists."""

    branch: str


class Combined(NamedTuple):
    """A ship has merged the result with another commit, and tested that."""

    result: str
    onto: str
    commit: str | None  # None if they conflict, or fail a test
    tests: Sequence[str] = ()  # what it passed, as in "the gate"
    output: str = ""  # the end of what a failed test printed
    resolution: str | None = None  # the resolver's commit, if this holds its work


class Shipped(NamedTuple):
    """The ship branch is about to be set to this commit."""

    result: str
    onto: str
    onto_name: str
    commit: str
    unsigned: str  # the same commit without any signature
    signer: str | None  # a digest of the user's settings for signing


class FilesSaved(NamedTuple):
    """The run wrote these files in an output or round folder."""

    folder: str
    files: Mapping[str, str | None]  # the checksum of each; None if it is no longer the run's


class UserFilesFound(NamedTuple):
    """These files in an output or round folder are the user's."""

    folder: str
    files: Mapping[str, str]


class Memo(NamedTuple):
    """A JSON value that a task must find again after a crash."""

    key: str
    value: Any


class Note(NamedTuple):
    """The user's words for the workers' next prompts."""

    text: str


class Told(NamedTuple):
    """The user's message to one worker."""

    id: str
    text: str
    interrupts: Sequence[str] = ()  # the workers whose running attempts were stopped for it


class Notice(NamedTuple):
    """Fleet's words for the summary."""

    text: str


class Stopped(NamedTuple):
    stop: Stop
    exit_code: int


Event = (
    Created | Launched | TakenOver | Declared | Intent | Ended | Judged | WorkerChanged | Asked | Approved | Relaunched
    | IterationEnded | ApprovalsCounted | BestScored | HoldoutScored | Landed | ResultMoved | FilesSaved
    | UserFilesFound | Memo | Note | Notice | Stopped | ItemsListed | Reviewed | Chosen | Picked | Told
    | Combined | Shipped | Tried | Rewound | LimitsSet
)  # fmt: skip
_TYPES: dict[str, type[Event]] = {
    "created": Created, "launched": Launched, "taken_up": TakenOver, "declared": Declared, "intent": Intent,
    "end": Ended, "judged": Judged, "worker": WorkerChanged, "asks": Asked, "approved": Approved,
    "relaunch": Relaunched, "iteration": IterationEnded, "approvals": ApprovalsCounted, "best": BestScored,
    "holdout": HoldoutScored, "landing": Landed, "result": ResultMoved, "saved": FilesSaved,
    "users_files": UserFilesFound, "pin": Memo, "note": Note, "notice": Notice, "stopped": Stopped,
    "items": ItemsListed, "reviewed": Reviewed, "chosen": Chosen, "picked": Picked, "told": Told,
    "combined": Combined, "shipped": Shipped, "tried": Tried, "rewound": Rewound, "limits": LimitsSet,
}  # fmt: skip
KINDS = {type_: kind for kind, type_ in _TYPES.items()}
_STORED_PINS = {"owner": "for", "saves_cache": "saves_seed"}
_FORMAT_1_ITERATION = re.compile(r"(?:round|attempt)-(\d+)/")


def encode(event: Event) -> dict[str, Any]:
    """Return an event's fields as the journal stores them."""
    fields = event._asdict()
    match event:
        case Launched(workers=workers, resolver=resolver):
            fields |= {"workers": [each._asdict() for each in workers], "resolver": resolver and resolver._asdict()}
        case Declared(worker=worker):
            fields["worker"] = worker._asdict()
        case ItemsListed(_, items, workers):
            fields |= {"items": [each._asdict() for each in items], "workers": [each._asdict() for each in workers]}
        case Chosen(entrants=entrants):
            fields["entrants"] = [each._asdict() for each in entrants]
        case Intent(pins=pins):
            fields["pins"] = {_STORED_PINS.get(name, name): value for name, value in _changed_fields(pins).items()}
            if pins.fingerprint:
                fields["pins"]["fingerprint"] = _changed_fields(pins.fingerprint)
        case Ended():
            fields |= fields.pop("end")._asdict()
        case ApprovalsCounted():
            fields["count"] = fields.pop("in_a_row")
        case IterationEnded():
            fields |= fields.pop("iteration")._asdict()
        case Stopped():
            fields |= fields.pop("stop")._asdict()
    return fields


def decode(kind: str, fields: dict[str, Any]) -> Event:
    """Return the event that the journal stored, in any format. This consumes `fields`."""
    match kind:
        case "launched":
            fields["workers"] = [WorkerOutline(**each) for each in fields["workers"]]
            fields["resolver"] = fields["resolver"] and WorkerOutline(**fields["resolver"])
            fields["base"] = fields["base"] or ""
        case "declared":
            fields["worker"] = WorkerOutline(**fields["worker"])
        case "items":
            fields["items"] = [ListedItem(**each) for each in fields["items"]]
            fields["workers"] = [WorkerOutline(**each) for each in fields["workers"]]
        case "chosen":
            fields["entrants"] = [Entrant(**each) for each in fields["entrants"]]
        case "intent":
            fields["pins"] = _decode_pins(fields["key"], fields["pins"])
        case "end":
            fields.setdefault("metered", "cli")  # before format 3, an agent's cost was always its CLI's figure
            fields["notices"] = tuple(fields.get("notices", ()))
            return Ended(fields.pop("key"), fields.pop("commit"), End(**fields))
        case "iteration":
            recovered, loop = fields.pop("recovered"), fields.pop("loop", TOP)
            return IterationEnded(Iteration(**fields), recovered, loop)
        case "approvals":
            fields["in_a_row"] = fields.pop("count")
        case "stopped":
            exit_code = fields.pop("exit_code")
            return Stopped(Stop(**fields), exit_code)
        case "best" if "metric" not in fields:  # format 1 had no "holdout" event
            ((name, metric),) = fields.items()
            return HoldoutScored(metric, of_baseline=name == "baseline_holdout")
        case "best":
            fields.pop("holdout", None)
    return _TYPES[kind](**fields)


def _changed_fields(record: Pins | Fingerprint) -> dict[str, Any]:
    return {name: value for name, value in record._asdict().items() if value != record._field_defaults[name]}


def _decode_pins(key: str, fields: dict[str, Any]) -> Pins:
    fields |= {name: fields.pop(stored) for name, stored in _STORED_PINS.items() if stored in fields}
    if "fingerprint" in fields:
        fields["fingerprint"] = Fingerprint(**fields["fingerprint"])
    if "iterations" not in fields and (found := _FORMAT_1_ITERATION.match(key)):
        fields["iterations"] = {TOP: int(found[1])}
    return Pins(**fields)
