"""Gathering the audit's facts, with what fleet observed kept apart from what an agent's CLI reported."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fleet.agents.stream import SUBJECT_LIMIT
from fleet.base.danger import dangers
from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.base.text import count
from fleet.engine import events
from fleet.engine.control import supervisor_pid
from fleet.engine.journal import Journal, TimedEvent
from fleet.engine.state import State, Step
from fleet.repo.repository import Repository
from fleet.runner import log
from fleet.runner.job import Job, JobFolder
from fleet.spec.items import text_of
from fleet.spec.plan import LIMIT_KEYS, as_written
from fleet.views.candidates import Comparison, comparison_of, has_competed
from fleet.views.feed import describe_choice, describe_iteration, describe_rewind, describe_try
from fleet.views.metering import Metered, metered_by
from fleet.views.places import repository_of
from fleet.views.status import ITERATION_NOUNS, status_of
from fleet.views.tree import tree_of, walk

FOLDER_GONE = "its folder under .fleet/ is gone, and with it its rights, hosts and tool calls"
LOG_FULL = "its log reached the size limit, so later hosts and tool calls are missing"
CLI_COUNTED = "its cost is its CLI's own figure, which leaves out any call to the model from its shell"
_SHELL_TOOLS = ("bash", "shell", "run_shell_command")


@dataclass
class Flag:
    """A command that deserves a second look."""

    job: str
    who: str
    source: str  # "observed": fleet started it; "reported": the agent's CLI said that it ran
    warnings: list[str]
    command: str
    blocked: bool = False  # the guard refused it, so it did not run

    @property
    def summary(self) -> str:
        return ", ".join(self.warnings) + "; blocked" * self.blocked


@dataclass
class Observed:
    node: str | None = None  # on a cluster: where it ran, and so where fleet observed the rest
    command: str | None = None  # None for an agent's CLI
    rights: dict[str, Any] | None = None
    commit: str | None = None
    files: list[dict[str, Any]] | None = None  # None: not observed
    reached: list[str] | None = None  # likewise
    refused: list[str] | None = None
    ended: str | None = None
    failure: str | None = None
    leaks: list[str] = field(default_factory=list)
    usage: dict[str, Any] | None = None  # its cost and tokens, if the gateway counted them
    notices: list[str] = field(default_factory=list)  # about its cost


@dataclass
class Reported:
    """What an agent's CLI said. Where the gateway counted, the figures repeat the observed `usage`."""

    tool_calls: list[dict[str, Any]]
    cost: float | None
    input_tokens: int
    output_tokens: int
    blocked: list[dict[str, Any]]  # the shell commands that the guard refused


@dataclass
class JobRecord:
    key: str
    who: str
    started_at: float
    observed: Observed
    untrusted: str | None = None
    reported: Reported | None = None  # None for a command, which reports nothing
    gaps: list[str] = field(default_factory=list)  # what this record cannot tell
    role: str | None = None  # of the worker whose job it is
    parent: str | None = None  # the id that this worker belongs to
    revision: int = 0
    metered: Metered | None = None


@dataclass
class Act:
    """A person's consent, approval or note, or something that fleet decided. All of these are observed."""

    time: float
    kind: str
    who: str
    text: str
    details: list[str] = field(default_factory=list)


@dataclass
class Audit:
    """What `fleet audit --json` prints."""

    fleet: str
    flagged: list[Flag]
    decisions: list[Act]
    jobs: list[JobRecord]
    choices: list[Comparison]


def audit_of(layout: Layout) -> Audit:
    journal = Journal(layout.journal, read=False)
    history, state = journal.catch_up(), journal.state
    jobs, repository = list(job_records(layout, state)), repository_of(layout, state)
    for job in jobs:
        _add_files(job, state.steps[job.key], repository)
    decisions = [act for timed in history for act in _acts(timed, layout, state, repository)]
    nodes = filter(has_competed, walk(tree_of(status_of(layout, state, supervisor_pid(layout)), state)))
    choices = [comparison_of(node, layout, state, repository) for node in nodes]
    return Audit(state.launch.name, [flag for job in jobs for flag in flags_of(job)], decisions, jobs, choices)


def job_records(layout: Layout, state: State) -> Iterator[JobRecord]:
    """Yield each job that started, without its changed files: this runs no git."""
    for step in state.steps.values():
        if not step.never_started:
            record = _record(step, JobFolder(layout.job(step.key)))
            if owner := state.roster.get(step.pins.owner or ""):
                record.role, record.parent, record.revision = owner.role, owner.parent, step.pins.revision
            yield record


def flags_of(job: JobRecord) -> Iterator[Flag]:
    if job.observed.command and (warnings := dangers(job.observed.command)):
        yield Flag(job.key, job.who, "observed", warnings, job.observed.command)
    blocked = {each["command"]: each["warnings"] for each in job.reported.blocked} if job.reported else {}
    for command, warnings in blocked.items():
        yield Flag(job.key, job.who, "reported", warnings, command, blocked=True)
    for call in job.reported.tool_calls if job.reported else ():
        if call["tool"].lower() in _SHELL_TOOLS and call["input"] not in blocked:
            cut = ["is too long to be read whole"] if call["cut"] else []
            if warnings := dangers(call["input"]) + cut:
                yield Flag(job.key, job.who, "reported", warnings, call["input"])


def describe_file(file: dict[str, Any]) -> str:
    return f"{file['status']} {file['path']}  +{file['added']} -{file['deleted']}"


def _acts(timed: TimedEvent, layout: Layout, state: State, repository: Repository | None) -> Iterator[Act]:
    now = timed.time
    match timed.event:
        case events.Launched() as launch:
            grants = [*launch.grants, *(["--no-sandbox"] if launch.sandbox == "none" else [])]
            agreed = "with these grants:" if grants else "with no grants"
            yield Act(now, "consent", "you", f"launched a {launch.task} {agreed}", grants)
        case events.Asked(id, _, reason):
            yield Act(now, "approval", id, reason)
        case events.Approved(id):
            yield Act(now, "approval", "you", f"approved {id}")
        case events.Note(text):
            yield Act(now, "note", "you", text)
        case events.Told(id, text):
            yield Act(now, "note", "you", f"told {id}: {text}")
        case events.Relaunched(ids):
            yield Act(now, "relaunch", "you", f"relaunched {', '.join(ids)}")
        case events.WorkerChanged(id, forgiven=True):
            yield Act(now, "worker", id, "it is optional, so the fleet went on without it")
        case events.WorkerChanged(id, "DONE" | "FAILED" | "SKIPPED" | "KILLED" | "NOT_NEEDED" as status, why):
            yield Act(now, "worker", id, _because(status, why))
        case events.ItemsListed(id, items):
            listed = [f"{each.id}: {text_of(each.item)}" for each in items]
            yield Act(now, "items", id, f"has {count(len(items), 'item')}", listed)
        case events.Reviewed(work, reviewer, outcome, key):
            words = JobFolder(layout.job(key)).answer_text().strip()
            yield Act(now, "review", reviewer, f"{outcome}, of {work}", [f"it wrote: {words}"] if words else [])
        case events.Chosen(id) as choice:
            yield Act(now, "choice", id, describe_choice(choice))
        case events.Picked(id, winner):
            yield Act(now, "choice", "you", f"picked {winner} for {id}")
        case events.Rewound() as rewind:
            yield Act(now, "rewind", "you", describe_rewind(rewind))
        case events.Tried() as tried:
            files = _changed_files(repository, tried.start, tried.commit)
            yield Act(now, "try", "you", describe_try(tried), [describe_file(file) for file in files or ()])
        case events.IterationEnded(iteration, recovered=False) if iteration.outcome == "reverted":
            yield Act(now, "rewind", "you", f"reverted attempt {iteration.n} ({iteration.commit[:12]})")
        case events.IterationEnded(iteration):
            files = _changed_files(repository, f"{iteration.commit}^", iteration.commit) if iteration.files else None
            noun, details = ITERATION_NOUNS[state.launch.type], [describe_file(file) for file in files or ()]
            yield Act(now, noun, "fleet", describe_iteration(state, iteration), details)
        case events.Landed(left_out):
            for name, why in left_out.items():
                yield Act(now, "merge", name, _because("left out" if why else "landed", why))
        case events.Shipped(result, onto, name, commit, _, signer):
            what = f"shipped {result[:12]} onto {name} ({onto[:12]}) as {commit[:12]}"
            yield Act(now, "merge", "fleet", what + (", signed with your key" if signer else ""))
        case events.Stopped(stop):
            yield Act(now, "stop", "fleet", _because(stop.status, stop.reason))


def _because(what: str, why: str | None) -> str:
    return f"{what} ({why})" if why else what


def _changed_files(repository: Repository | None, parent: str, commit: str) -> list[dict[str, Any]] | None:
    try:
        return [change._asdict() for change in repository.changes(parent, commit)] if repository else None
    except FleetError:
        return None


def _record(step: Step, folder: JobFolder) -> JobRecord:
    end = step.end or folder.end()
    observed = Observed(commit=step.commit, failure=step.failure)
    if end:
        observed.ended, observed.leaks, observed.node = end.cause, list(end.leaks), end.node
        observed.failure = step.failure or (end.reason if end.cause != "ok" else None)
    record = JobRecord(step.key, step.title, step.started_at, observed, step.untrusted)
    figures = end or folder.live()
    record.metered, observed.notices = metered_by(step, figures), list(figures.notices)
    if record.metered == "gateway":
        observed.usage = {name: getattr(figures, name) for name in ("cost", "input_tokens", "output_tokens")}
    try:
        job = folder.job()
    except (OSError, ValueError):
        record.gaps.append(FOLDER_GONE)
        return record
    entries = log.read(folder.log)
    observed.rights = _rights(job)
    if step.pins.shipped and step.pins.commit:  # its node adds this mount
        checkout = f"a checkout of {step.pins.commit[:12]}, on its node"
        observed.rights["write" if step.pins.writable else "read"].append(checkout)
    if job.sandbox == "none":
        record.gaps.append("NO SANDBOX: its rights were not enforced, and no connection or outside file was observed")
    else:
        observed.reached = [entry.text for entry in entries if entry.kind == "reached"]
        observed.refused = [entry.text for entry in entries if entry.kind == "refused"]
    if entries and entries[-1].kind == "note" and entries[-1].text.startswith(log.CUT_OFF):
        record.gaps.append(LOG_FULL)
    if job.request.provider == "command":
        observed.command = as_written(job.request.command)
        if job.request.model_api:
            record.gaps.append("its program reports no tool calls, so the commands that it ran are unknown")
    else:
        if record.metered == "cli":
            record.gaps.append(CLI_COUNTED)
        calls = [_call(entry) for entry in entries if entry.kind == "tool"]
        blocked = [_blocked(entry) for entry in entries if entry.kind == "blocked"]
        record.reported = Reported(calls, figures.cost, figures.input_tokens, figures.output_tokens, blocked)
    return record


def _call(entry: log.LogEntry) -> dict[str, Any]:
    tool, _, given = entry.text.partition(": ")
    return {"time": entry.time, "tool": tool, "input": given, "cut": len(given) > SUBJECT_LIMIT}


def _blocked(entry: log.LogEntry) -> dict[str, Any]:
    warnings, _, command = entry.text.partition(": ")
    return {"time": entry.time, "warnings": warnings.split("; "), "command": command}


def _rights(job: Job) -> dict[str, Any]:
    request, rights = job.request, job.rights
    mounts = {mount.target: mount for mount in rights.mounts}.values()  # of two at one place, the later counts
    return {
        "sandbox": job.sandbox,
        "provider": request.provider,
        "model": request.model,
        "model_api": request.model_api,
        "tools": [tool for tool in request.tools if tool not in request.deny_tools],
        "deny_tools": request.deny_tools,
        "mcp": [server.name for server in request.mcp],
        "skills": [Path(skill.folder).name for skill in request.skills],
        "subagents": request.subagents,
        "cap": request.cap,
        "cwd": rights.cwd,
        "write": [mount.source for mount in mounts if mount.writable],
        "read": [mount.source for mount in mounts if not mount.writable],
        "hidden": rights.hidden,
        "public_network": rights.network.public,
        "allow_hosts": rights.network.hosts,
        "allow_ports": rights.network.ports,
        "pass_env": job.pass_env,
        "gpu": rights.gpu,
        **{key: getattr(rights, key) for key in (*LIMIT_KEYS, "image", "runtime")},
        "dangerous_commands": "block" if request.blocks_dangers else "flag",
    }


def _add_files(job: JobRecord, step: Step, repository: Repository | None) -> None:
    parent, rights = step.pins.parent, job.observed.rights
    if parent and step.commit:
        job.observed.files = [] if step.commit == parent else _changed_files(repository, parent, step.commit)
        if job.observed.files is None:
            job.gaps.append("its commit is no longer in the repository")
    elif parent:
        job.gaps.append("its changes were not committed" if step.end else "its changes are committed when it ends")
    elif not step.pins.commit and rights and _writes_in_place(rights):
        job.gaps.append("it could change the workspace in place, where fleet does not observe one job's changes")


def _writes_in_place(rights: dict[str, Any]) -> bool:
    return any(Path(rights["cwd"]).is_relative_to(path) for path in rights["write"])
