"""All that a report says, gathered once: from the journal, the jobs' folders and git. It needs no fleet.json."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fleet.base.errors import FleetError
from fleet.base.files import read_text
from fleet.base.layout import Layout
from fleet.base.text import count, dollars, duration, one_line
from fleet.engine.events import Launched
from fleet.engine.state import State, Step
from fleet.repo.refs import Refs
from fleet.repo.repository import Change, Repository
from fleet.runner.job import JobFolder
from fleet.views.audit_facts import FOLDER_GONE, LOG_FULL, Flag, flags_of, job_records
from fleet.views.curve import Curve
from fleet.views.merge import runs_as_you, size_of
from fleet.views.places import place, repository_of
from fleet.views.status import ITERATION_NOUNS, Status, WorkerRow, count_keeps, has_unpriced_work
from fleet.views.summary import advice
from fleet.views.watch import Watch

URGENCY = ("FAILED", "WAITING", "KILLED", "RUNNING", "SKIPPED", "PENDING", "DONE")
_MOST_DIFFS, _MOST_TEXTS = 60, 200
_PATCH_LIMIT, _PATCHES_LIMIT, _TEXT_LIMIT = 200_000, 1_500_000, 12_000


class Figure(NamedTuple):
    label: str
    value: str
    note: str = ""


class Diff(NamedTuple):
    title: str  # fleet's own words
    untrusted: bool
    changes: list[Change]
    patch: str

    @property
    def size(self) -> str:
        return size_of(self.changes)


class Writing(NamedTuple):
    """A review, or a worker's final message."""

    title: str  # fleet's own words
    outcome: str
    untrusted: bool
    text: str


@dataclass
class Report:
    status: Status
    state: State
    outline: Launched
    curve: Curve
    made_at: float
    next_steps: list[str]
    flagged: list[Flag] = field(default_factory=list)
    refused: list[tuple[str, str]] = field(default_factory=list)  # who, and why
    result: Diff | None = None  # from the base to all that was kept
    diffs: list[Diff] = field(default_factory=list)  # of each worker, round or attempt
    reviews: list[Writing] = field(default_factory=list)  # the latest first
    messages: list[Writing] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)

    @property
    def noun(self) -> str:
        return ITERATION_NOUNS[self.status.type]

    @property
    def untrusted(self) -> bool:
        return any(row.untrusted for row in self.status.workers)

    @property
    def workers(self) -> list[WorkerRow]:
        """The workers' rows, with those that need a look first."""
        return sorted(self.status.workers, key=lambda row: URGENCY.index(row.status))

    @property
    def to_read(self) -> list[str]:
        """Changed files that a tool will run, or obey, with the user's rights."""
        diffs = [self.result] if self.result else self.diffs
        return sorted({change.path for diff in diffs for change in diff.changes if runs_as_you(change.path)})

    def time_of(self, row: WorkerRow) -> str:
        """Return how long a worker ran, over all its attempts."""
        steps = self.state.worker(row.id).steps
        return duration(sum(map(self.seconds, steps))) if steps else ""

    def seconds(self, step: Step) -> float:
        now = self.made_at if self.status.status == "running" else self.state.updated_at
        return max(0.0, (step.end.finished_at if step.end else now) - step.started_at)

    def figures(self) -> Iterator[Figure]:
        status = self.status
        yield from self._metrics()
        if status.iteration is None:
            others = Counter(row.status.lower() for row in self.workers if row.status != "DONE")
            yield Figure("Workers done", f"{status.summary.done} of {status.summary.total}", _tally(others))
        else:
            outcomes = Counter(row.outcome.replace("_", " ") for row in status.iterations if row.n)
            yield Figure(f"{self.noun.title()}s", str(outcomes.total()), _tally(outcomes))
        cap = f"of {dollars(status.max_budget_fleet)}" if status.max_budget_fleet else "no fleet cap"
        if has_unpriced_work(status):
            yield Figure("Cost", "unknown", f"a model has no known price; {dollars(status.total_cost)} counted, {cap}")
        else:
            yield Figure("Cost", dollars(status.total_cost), cap)
        jobs = sum(not step.never_started for step in self.state.steps.values())
        yield Figure("Time", duration(status.elapsed_seconds), count(jobs, "job"))
        if self.result:
            files, _, lines = self.result.size.partition(", ")
            yield Figure("Changed", files, lines)

    def _metrics(self) -> Iterator[Figure]:
        """Yield the metric's figures. Without a kept change there is no gain: two scores differ by noise alone."""
        status = self.status
        if status.best_metric is None or not status.iterations or status.stop_reason == "baseline_failed":
            return
        spread = f"± {status.best_spread:.2g}, " if status.best_spread else ""
        if not count_keeps(status):
            yield Figure("Best", f"{status.best_metric:.6g}", f"{spread}the baseline: no change was kept")
            return
        if self.state.loop.best and not self.state.loop.best.comparable:
            yield Figure("Best", f"{status.best_metric:.6g}", f"{spread}not comparable with the baseline")
        elif (first := status.iterations[0].metric) is not None:
            gain = f" ({(status.best_metric - first) / abs(first):+.1%})" if first else ""
            yield Figure("Best", f"{status.best_metric:.6g}", f"{spread}from {first:.6g}{gain}")
        if status.holdout_best is not None and status.holdout_baseline is not None:
            yield Figure("Holdout", f"{status.holdout_best:.6g}", f"from {status.holdout_baseline:.6g}, one run each")


def gather(layout: Layout) -> Report:
    watch = Watch(layout)
    status, state = watch.read(), watch.state
    report = Report(status, state, watch.outline, watch.curve, time.time(), list(_next_steps(status, state)))
    incomplete = 0
    for job in job_records(layout, state):
        report.flagged += flags_of(job)
        incomplete += FOLDER_GONE in job.gaps or LOG_FULL in job.gaps
        report.refused += ((job.who, why) for why in job.observed.refused or ())
    if incomplete:
        logs = f"The logs of {count(incomplete, 'job')} are gone or cut short"
        report.omissions.append(f"{logs}, so flagged commands and refused connections may be missing.")
    report.refused = list(dict.fromkeys(report.refused))
    report.flagged = list({(flag.who, flag.command): flag for flag in report.flagged}.values())
    _add_writings(report, layout)
    try:
        if repository := repository_of(layout, state):
            _add_diffs(report, repository)
        elif state.launch.in_git:
            report.omissions.append("The repository is gone, so there are no diffs.")
    except FleetError:
        report.omissions.append("Some of the fleet's commits are no longer in the repository, so diffs are missing.")
    if state.is_launched and not state.launch.in_git:
        report.omissions.append("This fleet ran in place, where fleet does not observe changes: see `git status`.")
    return report


def _next_steps(status: Status, state: State) -> Iterator[str]:
    yield from (line[: len(line) - len(line.lstrip(" "))] + one_line(line, 600) for line in advice(status, state))
    root = place(Path(status.fleet_root))
    if status.status == "pending":
        yield f"Start it: fleet run {root}"
    elif status.status == "running":
        yield f"Follow it: fleet status {root} --watch"


def _add_writings(report: Report, layout: Layout) -> None:
    """Add the reviews and final messages, from the jobs' own folders, which no worker can rewrite later."""
    state = report.state
    for row in reversed(report.status.iterations[-_MOST_TEXTS:]):
        kept = (layout.job(step.key) / "review.md" for step in reversed(state.loop.steps.get(row.n, [])))
        if text := next(filter(None, (read_text(path, _TEXT_LIMIT + 1) for path in kept)), None):
            report.reviews.append(Writing(f"Round {row.n}", row.outcome, report.untrusted, _clipped(text)))
    if report.status.type == "iterative" and (rounds := len(report.status.iterations)) > _MOST_TEXTS:
        report.omissions.append(f"Reviews are shown for the last {_MOST_TEXTS} of {rounds} rounds.")
    started = [row for row in report.workers if row.attempts and report.status.type != "autoresearch"]
    for worker in started[:_MOST_TEXTS]:
        folder = JobFolder(layout.job(state.worker(worker.id).steps[-1].key))
        text = read_text(folder.message, _TEXT_LIMIT + 1) or ""
        if text.strip() and not (folder.path / "review.md").exists():
            report.messages.append(Writing(worker.id, worker.status, worker.untrusted, _clipped(text)))
    if len(started) > _MOST_TEXTS:
        report.omissions.append(f"Final messages are shown for {_MOST_TEXTS} of {len(started)} workers.")


def _add_diffs(report: Report, repository: Repository) -> None:
    state, room = report.state, _PATCHES_LIMIT

    def diff(title: str, untrusted: bool, before: str, after: str) -> Diff:
        nonlocal room
        patch = repository.diff(before, after, min(room, _PATCH_LIMIT)) if room > 0 else "[No room for this diff.]"
        room -= len(patch)
        return Diff(title, untrusted, repository.changes(before, after), patch)

    branch, refs = state.result_branch, Refs(repository, state.launch.name, Path(report.status.fleet_root))
    if branch and (tip := refs.tip(branch)):  # fleet's own result, whatever the user has done with the branch
        is_there = repository.resolve(f"refs/heads/{branch}") == tip
        report.result = diff(branch if is_there else tip[:12], report.untrusted, state.launch.base, tip)
    parts = list(_parts(report))
    report.diffs = [diff(*part) for part in parts[:_MOST_DIFFS]]
    if len(parts) > _MOST_DIFFS:
        report.omissions.append(f"{_MOST_DIFFS} of {len(parts)} diffs are shown.")


def _parts(report: Report) -> Iterator[tuple[str, bool, str, str]]:
    """Yield each piece of work as a title, a label and two commits. What was kept comes first."""
    for row in sorted(report.status.iterations, key=lambda row: (row.outcome != "keep", -row.n)):
        if row.files:
            yield f"{report.noun.title()} {row.n}: {row.outcome}", report.untrusted, f"{row.commit}^", row.commit
    for worker in report.workers if report.status.iteration is None else ():
        steps = report.state.worker(worker.id).steps
        if steps and (commit := steps[-1].commit) and (parent := steps[-1].pins.parent) and commit != parent:
            fate = "left out" if report.state.left_out.get(worker.id) else worker.status.lower()
            yield f"{worker.id}: {fate}", worker.untrusted, parent, commit


def _tally(counts: Counter[str]) -> str:
    return ", ".join(f"{n}\N{NO-BREAK SPACE}{word}" for word, n in counts.items())


def _clipped(text: str) -> str:
    return text.strip() + ("\n[Cut here.]" if len(text.encode()) > _TEXT_LIMIT else "")
