"""A worker's candidates side by side, with what the judge said of them."""

from collections.abc import Iterator
from dataclasses import dataclass

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.base.text import count, one_line
from fleet.engine.state import State
from fleet.repo.repository import Change, Repository
from fleet.runner.job import JobFolder
from fleet.views.merge import size_of
from fleet.views.status import WorkerRow, passed_a_check
from fleet.views.table import agent_of, cost_of, quoted_lines
from fleet.views.tree import TreeNode, word_for

HEADINGS = ("letter", "candidate", "agent", "cost", "checks", "change", "outcome")


@dataclass
class CandidateRow:
    id: str
    letter: str | None
    agent: str
    cost: str
    checks: str
    change: str  # empty if it is not known
    won: bool

    @property
    def cells(self) -> list[str]:
        """One text for each of HEADINGS."""
        return [self.letter or "", self.id, self.agent, self.cost, self.checks, self.change, "winner" * self.won]


@dataclass
class Comparison:
    id: str
    decision: str  # fleet's own words
    untrusted: bool
    candidates: list[CandidateRow]
    reasons: str  # the judge's words; empty if it was not asked


def has_competed(node: TreeNode) -> bool:
    """Whether this is a worker with candidates, of which one has started."""
    return any(each.row.role == "candidate" and each.row.attempts for each in node.children)


def comparison_of(node: TreeNode, layout: Layout, state: State, repository: Repository | None) -> Comparison:
    """Compare a worker's candidates. Without a `repository` there are no diffstats, and no git runs."""
    row, crew, choice = node.row, [each.row for each in node.children], state.choices.get(node.row.id)
    judge = next((each for each in crew if each.role == "judge"), None)
    if row.winner and choice and choice.by_user:
        decision = f"you picked {row.winner}"
    elif row.winner and choice and choice.judge_key:
        decision = f"the judge chose {row.winner}"
    elif row.winner:
        decision = f"{row.winner} won with no judge" + (f", since {judge.reason}" if judge and judge.reason else "")
    else:
        decision = "the judge chose none" if choice and choice.judge_key else "there is no winner"
    candidates = [
        CandidateRow(
            each.id,
            each.letter,
            agent_of(each),
            cost_of(each),
            _checks(each, state),
            "" if (changes := _changes(each, state, repository)) is None else size_of(changes),
            each.id == row.winner,
        )
        for each in crew
        if each.role == "candidate"
    ]
    reasons = JobFolder(layout.job(choice.judge_key)).answer_text() if choice and choice.judge_key else ""
    return Comparison(row.id, decision, any(each.untrusted for each in (row, *crew)), candidates, reasons.strip())


def describe(comparison: Comparison) -> Iterator[str]:
    """Yield a comparison as lines for a terminal."""
    label = " (untrusted)" * comparison.untrusted
    yield f"The candidates of {comparison.id}{label}: {comparison.decision}"
    table = [HEADINGS, *([one_line(cell, 60) for cell in each.cells] for each in comparison.candidates)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    yield from ("  " + "  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table)
    if comparison.reasons:
        yield f"  The judge's reasons{label}:"
        yield from (f"  {line}" for line in quoted_lines(comparison.reasons))


def _checks(row: WorkerRow, state: State) -> str:
    was_reviewed = any(step.key in state.reviews for step in state.worker(row.id).steps[-1:])
    if row.status == "DONE" or was_reviewed:
        after = f", after {count(row.revisions, 'revision')}" if row.revisions else ""
        checked = f"passed{after}" if passed_a_check(state, row.id) else f"no check command{after}"
        return checked + ("; not approved" if row.status == "FAILED" else "")
    return f"{word_for(row.status)}: {row.reason}" if row.reason else word_for(row.status)


def _changes(row: WorkerRow, state: State, repository: Repository | None) -> list[Change] | None:
    step = next(reversed(state.worker(row.id).steps), None)
    if not (repository and step and step.pins.parent and step.commit):
        return None
    try:
        return repository.changes(step.pins.parent, step.commit)
    except FleetError:  # its commit is gone
        return None
