"""The audit's ledger. It keeps what fleet observed apart from what an agent's CLI reported."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fleet.agents.stream import SUBJECT_LIMIT
from fleet.base.layout import Layout
from fleet.engine.journal import Journal
from fleet.engine.state import State, Step
from fleet.repo.repository import Repository
from fleet.runner import log
from fleet.runner.job import Job, JobFolder
from fleet.views.danger import dangers
from fleet.views.decisions import Decision, changed_files, decisions_in
from fleet.views.places import repository_of

FOLDER_GONE = "its folder under .fleet/ is gone, and with it its rights, hosts and tool calls"
LOG_FULL = "its log reached the size limit, so later hosts and tool calls are missing"
_SHELL_TOOLS = ("bash", "shell", "run_shell_command")


@dataclass
class Flag:
    """A command that deserves a second look."""

    job: str
    who: str
    source: str  # "observed": fleet started it; "reported": the agent's CLI said that it ran
    warnings: list[str]
    command: str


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


@dataclass
class Reported:
    tool_calls: list[dict[str, Any]]
    cost: float | None
    input_tokens: int
    output_tokens: int


@dataclass
class JobRecord:
    key: str
    who: str
    started_at: float
    observed: Observed
    untrusted: str | None = None
    reported: Reported | None = None  # None for a plain command, which reports nothing
    gaps: list[str] = field(default_factory=list)  # what this record cannot tell


@dataclass
class Ledger:
    fleet: str
    flagged: list[Flag]
    decisions: list[Decision]
    jobs: list[JobRecord]


def ledger_of(layout: Layout) -> Ledger:
    journal = Journal(layout.journal, read=False)
    events, state = journal.catch_up(), journal.state
    jobs = list(job_records(layout, state))
    repository, labels = repository_of(layout, state), _labels(events)
    for job in jobs:
        job.untrusted = labels.get(job.key)
        _add_files(job, state.steps[job.key], repository)
    decisions = [decision for event in events for decision in decisions_in(event, state, repository)]
    return Ledger(state.launch["name"], [flag for job in jobs for flag in flags_of(job)], decisions, jobs)


def job_records(layout: Layout, state: State) -> Iterator[JobRecord]:
    """Each job that started, without its files and its label: this runs no git."""
    for step in state.steps.values():
        if not step.never_started:
            yield _record(step, JobFolder(layout.job(step.key)))


def flags_of(job: JobRecord) -> Iterator[Flag]:
    if job.observed.command and (warnings := dangers(job.observed.command)):
        yield Flag(job.key, job.who, "observed", warnings, job.observed.command)
    for call in job.reported.tool_calls if job.reported else ():
        if call["tool"].lower() in _SHELL_TOOLS:
            cut = ["is too long to be read whole"] if call["cut"] else []
            if warnings := dangers(call["input"]) + cut:
                yield Flag(job.key, job.who, "reported", warnings, call["input"])


def _labels(events: list[dict[str, Any]]) -> dict[str, str | None]:
    """For each job, the label that its worker had when it started. The plan may have changed since."""
    by_job, by_worker = {}, {}
    for event in events:
        if event["event"] == "launched":
            by_worker = {each["id"]: each["untrusted"] for each in (*event["workers"], event["resolver"]) if each}
        elif event["event"] == "intent":
            by_job[event["key"]] = by_worker.get(event["worker"])
    return by_job


def _record(step: Step, folder: JobFolder) -> JobRecord:
    end = step.end or folder.end()
    observed = Observed(commit=step.commit, failure=step.failure)
    if end:
        observed.ended, observed.leaks, observed.node = end.cause, list(end.leaks), end.node
        observed.failure = step.failure or (end.reason if end.cause != "ok" else None)
    record = JobRecord(step.key, step.title, step.started_at, observed)
    try:
        job = folder.job()
    except (OSError, ValueError):
        record.gaps.append(FOLDER_GONE)
        return record
    entries = log.read(folder.log)
    observed.rights = _rights(job)
    if step.pins.get("shipped"):  # its node adds this mount
        checkout = f"a checkout of {step.pins['commit'][:12]}, on its node"
        observed.rights["write" if step.pins["writable"] else "read"].append(checkout)
    if job.sandbox == "none":
        record.gaps.append("NO SANDBOX: its rights were not enforced, and no connection or outside file was observed")
    else:
        observed.reached = [entry.text for entry in entries if entry.kind == "reached"]
        observed.refused = [entry.text for entry in entries if entry.kind == "refused"]
    if entries and entries[-1].kind == "note" and entries[-1].text.startswith("the log stops here"):
        record.gaps.append(LOG_FULL)
    if job.request.provider == "command":
        argv = job.request.command
        observed.command = argv[2] if argv[:2] == ("sh", "-c") and len(argv) == 3 else shlex.join(argv)
    else:
        figures = end or folder.live()
        calls = [_call(entry) for entry in entries if entry.kind == "tool"]
        record.reported = Reported(calls, figures.cost, figures.input_tokens, figures.output_tokens)
    return record


def _call(entry: log.LogEntry) -> dict[str, Any]:
    tool, _, given = entry.text.partition(": ")
    return {"time": entry.time, "tool": tool, "input": given, "cut": len(given) > SUBJECT_LIMIT}


def _rights(job: Job) -> dict[str, Any]:
    request, rights = job.request, job.rights
    mounts = {mount.target: mount for mount in rights.mounts}.values()  # of two at one place, the later counts
    return {
        "sandbox": job.sandbox,
        "provider": request.provider,
        "model": request.model,
        "tools": [tool for tool in request.tools if tool not in request.deny_tools],
        "deny_tools": request.deny_tools,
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
    }


def _add_files(job: JobRecord, step: Step, repository: Repository | None) -> None:
    parent, rights = step.pins.get("parent"), job.observed.rights
    if parent and step.commit:
        job.observed.files = [] if step.commit == parent else changed_files(repository, parent, step.commit)
        if job.observed.files is None:
            job.gaps.append("its commit is no longer in the repository")
    elif parent:
        job.gaps.append("its changes were not committed" if step.end else "its changes are committed when it ends")
    elif "commit" not in step.pins and rights and _writes_in_place(rights):
        job.gaps.append("it could change the workspace in place, where fleet does not observe one job's changes")


def _writes_in_place(rights: dict[str, Any]) -> bool:
    return any(Path(rights["cwd"]).is_relative_to(path) for path in rights["write"])
