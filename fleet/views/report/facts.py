"""All that a report says, gathered once: from the journal, the jobs' folders and git.

Only the declared `outputs` need fleet.json.
"""

import os
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from fleet.base.errors import FleetError
from fleet.base.files import read_text
from fleet.base.layout import Layout
from fleet.base.text import count, dollars, duration, one_line, some, visible
from fleet.engine.events import Launched
from fleet.engine.state import State, Step
from fleet.lifecycle.load import load_plan
from fleet.repo.refs import Refs
from fleet.repo.repository import Change, Repository
from fleet.runner.job import JobFolder
from fleet.spec.growth import grown
from fleet.views.audit_facts import FOLDER_GONE, LOG_FULL, Flag, flags_of, job_records
from fleet.views.candidates import Comparison, comparison_of, has_competed
from fleet.views.curve import Series
from fleet.views.lanes import LaneRow, lanes_of
from fleet.views.merge import before_fixes, runs_as_you, size_of
from fleet.views.metering import weakest
from fleet.views.places import place, repository_of
from fleet.views.status import (
    ITERATION_NOUNS,
    Status,
    WorkerRow,
    count_keeps,
    counted,
    has_unpriced_work,
    is_untrusted,
    no_keeps,
    progress_of,
)
from fleet.views.summary import advice
from fleet.views.tree import TreeNode, by_urgency, reviews_by_reviewer, tally, tree_of, walk, word_for
from fleet.views.watch import Watch

T = TypeVar("T")
_MOST_DIFFS, _MOST_TEXTS = 60, 200
_PATCH_LIMIT, _PATCHES_LIMIT, _TEXT_LIMIT = 200_000, 1_500_000, 12_000
_OUTPUT_LIMIT, _OUTPUTS_LIMIT = 100_000, 1_000_000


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
    """A review, a worker's final message, or a file that it saved."""

    title: str
    outcome: str
    untrusted: bool
    text: str


@dataclass
class Report:
    status: Status
    state: State
    outline: Launched
    made_at: float
    next_steps: list[str]
    tree: list[TreeNode]  # with those that need a look first
    flagged: list[Flag] = field(default_factory=list)
    refused: list[tuple[str, str]] = field(default_factory=list)  # who, and why
    result: Diff | None = None  # from the base to all that was kept
    diffs: list[Diff] = field(default_factory=list)  # of each worker, round or attempt
    reviews: list[Writing] = field(default_factory=list)  # the latest first
    outputs: list[Writing] = field(default_factory=list)
    choices: list[Comparison] = field(default_factory=list)
    messages: list[Writing] = field(default_factory=list)
    metrics: list[Series] = field(default_factory=list)  # the one that is optimised first
    lanes: list[LaneRow] = field(default_factory=list)
    notes: Writing | None = None
    omissions: list[str] = field(default_factory=list)

    @property
    def noun(self) -> str:
        return ITERATION_NOUNS[self.status.type]

    @property
    def untrusted(self) -> bool:
        return is_untrusted(self.status)

    @property
    def nodes(self) -> list[TreeNode]:
        return list(walk(self.tree))

    @property
    def to_read(self) -> list[str]:
        """Changed files that a tool will run, or obey, with the user's rights."""
        diffs = [self.result] if self.result else self.diffs
        return sorted({change.path for diff in diffs for change in diff.changes if runs_as_you(change.path)})

    def change_in(self, series: Series) -> str:
        """Return how far the best is from the baseline in a metric, unless the two scores do not show that."""
        first, last, scored = series.baseline, series.best, self.state.loop.best
        if not first or last is None or not count_keeps(self.status):
            return ""
        if scored and not scored.comparable:
            return "not comparable" if series.better else ""
        return f"{(last - first) / abs(first):+.1%}"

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
            others = tally(row for row in counted(status.workers, self.state) if row.status != "DONE")
            yield Figure("Workers done", progress_of(status).replace("/", " of "), others)
        else:
            outcomes = Counter(row.outcome.replace("_", " ") for row in status.iterations if row.n)
            tries = sum(row.tried for row in status.iterations)
            yours = f"; {tries}\N{NO-BREAK SPACE}tried by you" if tries else ""
            yield Figure(f"{self.noun.title()}s", str(outcomes.total()), _tally(outcomes) + yours)
        cap = f"of {dollars(status.max_budget_fleet)}" if status.max_budget_fleet else "no fleet cap"
        if has_unpriced_work(status):
            yield Figure("Cost", "unknown", f"a model has no known price; {dollars(status.total_cost)} counted, {cap}")
        else:
            counter = weakest(row.metered for row in status.workers)
            how = ", counted at the gateway" if counter == "gateway" else ""
            yield Figure("Cost", dollars(status.total_cost), cap + how)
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
            yield Figure("Best", f"{status.best_metric:.6g}", f"{spread}the baseline: {no_keeps(status)}")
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
    tree, repository = by_urgency(tree_of(status, state)), repository_of(layout, state)
    report = Report(status, state, watch.outline, time.time(), list(_next_steps(status, state)), tree)
    _add_research(report, watch)
    incomplete, self_reported = 0, set()
    for job in job_records(layout, state):
        report.flagged += flags_of(job)
        incomplete += FOLDER_GONE in job.gaps or LOG_FULL in job.gaps
        if job.metered == "cli":
            self_reported.add(job.who)
        report.refused += ((job.who, why) for why in job.observed.refused or ())
    if incomplete:
        logs = f"The logs of {count(incomplete, 'job')} are gone or cut short"
        report.omissions.append(f"{logs}, so flagged commands and refused connections may be missing.")
    if self_reported:
        report.omissions.append(
            f"The cost of {some(sorted(self_reported), 3)} is a CLI's own figure, which leaves out any call to the "
            "model from its shell."
        )
    report.refused = list(dict.fromkeys(report.refused))
    report.flagged = list({(flag.who, flag.command): flag for flag in report.flagged}.values())
    for add in (_add_round_reviews, _add_reviews, _add_messages, _add_outputs):
        add(report, layout)
    contests = _first(report, list(filter(has_competed, report.nodes)), "Candidates", "workers")
    report.choices = [comparison_of(node, layout, state, repository) for node in contests]
    for choice in report.choices:
        choice.reasons = _clipped(choice.reasons[: _TEXT_LIMIT + 1])
    try:
        if repository:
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


def _first(report: Report, things: list[T], what: str, of: str) -> list[T]:
    """Return as many things as a report shows, and note it if there are more."""
    if len(things) > _MOST_TEXTS:
        report.omissions.append(f"{what} are shown for {_MOST_TEXTS} of {len(things)} {of}.")
    return things[:_MOST_TEXTS]


def _add_research(report: Report, watch: Watch) -> None:
    curve = watch.curve
    report.metrics, report.lanes = list(map(curve.series, curve.drawn)), lanes_of(report.status, report.state)
    if report.metrics and (hidden := len(curve.others) + 1 - len(report.metrics)):
        report.omissions.append(f"The eval named {count(hidden, 'more metric')}, which `fleet status --json` has.")
    if notes := watch.notes():
        report.notes = Writing("The agents' notes", "", report.untrusted, visible(notes))


def _add_round_reviews(report: Report, layout: Layout) -> None:
    """Add a loop's reviews. Like all texts here they come from the jobs' folders, which no worker can rewrite later."""
    state = report.state
    outcomes = {each.key: each.outcome for reviews in state.reviews.values() for each in reviews.values()}
    rounds = report.status.iterations[::-1] if report.status.type == "iterative" else []
    for row in _first(report, rounds, "Reviews", "rounds"):
        steps = state.loop.steps.get(row.n, [])
        latest = {step.title: (step.key, text) for step in steps if (text := _review_in(layout, step.key))}
        for reviewer, (key, text) in latest.items():
            title, outcome = f"Round {row.n}", row.outcome
            if len(latest) > 1:
                title, outcome = f"{title}, {reviewer}", outcomes.get(key, outcome)
            report.reviews.append(Writing(title, outcome, report.untrusted, text))


def _add_reviews(report: Report, layout: Layout) -> None:
    """Add the final review, and then the reviews of workers, those with an objection first."""
    given = reviews_by_reviewer(report.state)
    reviewers = [node.row for node in report.nodes if node.row.role == "reviewer" and node.row.id in given]
    reviewers.sort(key=lambda row: (bool(row.parent), all(each.outcome == "lgtm" for each in given[row.id])))
    for row in _first(report, reviewers, "Reviews", "reviewers"):
        for n, review in reversed(list(enumerate(given[row.id], 1))):
            title = f"{row.id} on {row.parent or 'the merged result'}"
            title += f", {n} of {len(given[row.id])}" if len(given[row.id]) > 1 else ""
            report.reviews.append(Writing(title, review.outcome, row.untrusted, _review_in(layout, review.key)))


def _review_in(layout: Layout, key: str) -> str:
    folder = JobFolder(layout.job(key))
    texts = (read_text(path, _TEXT_LIMIT + 1) for path in (folder.answer, folder.review))
    return _clipped(next(filter(None, texts), ""))


def _add_messages(report: Report, layout: Layout) -> None:
    """Add the final messages, but not a reviewer's or a judge's, which have their own place."""
    nodes = report.nodes if report.status.type != "autoresearch" else []
    started = [node for node in nodes if node.row.attempts and not (node.row.role == "judge" and node.tone == "DONE")]
    started.sort(key=lambda node: node.depth > 0 and node.tone != "FAILED")  # or items would crowd out the rest
    folders = ((node, JobFolder(layout.job(report.state.worker(node.row.id).steps[-1].key))) for node in started)
    authors = [(node, folder) for node, folder in folders if not folder.review.exists()]
    for node, folder in _first(report, authors, "Final messages", "workers"):
        if text := _clipped(read_text(folder.message, _TEXT_LIMIT + 1) or ""):
            report.messages.append(Writing(node.name, node.row.status, node.row.untrusted, text))


def _add_outputs(report: Report, layout: Layout) -> None:
    """Add the files that finished workers' `outputs` name. The last workers come first, since they sum up the rest."""
    state, room = report.state, _OUTPUTS_LIMIT
    if not any(files.keys() - {"result.md", "review.md"} for files in state.saved.values()):
        return
    try:
        plan = grown(load_plan(layout, state), state.items)
    except FleetError:
        report.omissions.append("The plan does not load, so its declared outputs are not shown.")
        return
    done = [each for each in reversed(plan.nodes) if each.outputs and state.worker(each.id).status == "DONE"]
    files = [
        (worker, name)
        for worker in sorted(done, key=lambda each: bool(each.parent))
        for name in sorted(state.saved.get(layout.name_of(layout.output(worker.id)), ()))
        if any(map(Path(name).is_relative_to, worker.outputs))
    ]
    for worker, name in _first(report, files, "Outputs", "files"):
        text = _output(layout.output(worker.id) / name, max(_TEXT_LIMIT // 10, min(room, _OUTPUT_LIMIT)))
        room -= len(text)
        report.outputs.append(Writing(f"{worker.id}: {one_line(name)}", "", bool(worker.untrusted), text))


def _output(path: Path, limit: int) -> str:
    """Return a saved file's text. No link is followed: its worker could point one at a file of the user's."""
    text = read_text(path, limit + 1) if os.path.realpath(path) == str(path) else None
    if text is None:
        return "[It is gone, or is a link.]"
    return "[It is not text.]" if "\0" in text else _clipped(text, limit)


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
    parts = list(_parts(report, branch and tip))
    report.diffs = [diff(*part) for part in parts[:_MOST_DIFFS]]
    if len(parts) > _MOST_DIFFS:
        report.omissions.append(f"{_MOST_DIFFS} of {len(parts)} diffs are shown.")


def _parts(report: Report, result: str | None) -> Iterator[tuple[str, bool, str, str]]:
    """Yield each piece of work as a title, a label and two commits. What was kept comes first."""
    for row in sorted(report.status.iterations, key=lambda row: (row.outcome != "keep", -row.n)):
        if row.files:
            yield f"{report.noun.title()} {row.n}: {row.outcome}", report.untrusted, f"{row.commit}^", row.commit
    nodes = report.nodes if report.status.iteration is None else []
    winners = {node.row.winner for node in nodes}  # their work is shown as their worker's
    for node in sorted(nodes, key=lambda node: (node.row.role != "fixer", node.row.role == "candidate")):
        worker, steps = node.row, report.state.attempts_for(node.row.id)
        if worker.role == "fixer" and result and (merged := before_fixes(report.state, worker.id, result)) != result:
            yield f"{worker.id}: on the result branch", worker.untrusted, merged, result
        elif steps and (commit := steps[-1].commit) and (parent := steps[-1].pins.parent) and commit != parent:
            fate = word_for(worker.status)
            if report.state.left_out.get(worker.id) or worker.role == "fixer":
                fate = "left out"
            elif worker.role == "candidate" and worker.status == "DONE":
                fate = "not chosen"
            if worker.id not in winners:
                yield f"{node.name}: {fate}", worker.untrusted, parent, commit


def _tally(counts: Counter[str]) -> str:
    return ", ".join(f"{n}\N{NO-BREAK SPACE}{word}" for word, n in counts.items())


def _clipped(text: str, limit: int = _TEXT_LIMIT) -> str:
    return text.strip() + ("\n[Cut here.]" if len(text.encode()) > limit else "")
