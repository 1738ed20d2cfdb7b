"""Steering an autoresearch loop from outside: rewinding it, and finding the change that `fleet try` is to judge."""

from pathlib import Path
from typing import NamedTuple

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.base.text import one_line, some
from fleet.engine import backup, control
from fleet.engine.events import BestScored, IterationEnded, Rewound, Stopped, Tried
from fleet.engine.halt import Stop
from fleet.engine.state import State
from fleet.repo.merges import merge_commit
from fleet.repo.refs import Refs
from fleet.repo.repository import Repository
from fleet.spec.plan import Plan
from fleet.tasks.history import Decided, LoopLog
from fleet.tasks.search import record, results_file
from fleet.tasks.search.noise import Belief


class Rewinding(NamedTuple):
    """What a rewind came to."""

    best: Decided
    reverted: list[Decided]  # the keeps that had followed it
    obstacle: str | None  # why the result branch was not moved
    has_old_score: bool  # the eval has changed since the best was scored


class Research:
    """A launched autoresearch fleet's record in git."""

    def __init__(self, plan: Plan, state: State) -> None:
        if not (plan.problem and state.launch.git_dir):
            raise FleetError("Only an autoresearch fleet has a best to go back to, or to measure a change against.")
        self._plan, self._problem, self._base = plan, plan.problem, state.launch.base
        self._repository = Repository(plan.workspace, Path(state.launch.git_dir))
        self._refs = Refs(self._repository, plan.name, plan.root)

    def rewind(self, n: int, note: str) -> Rewinding:
        """Make a kept attempt the best again."""
        layout = Layout(self._plan.root)
        with control.commanding(layout):
            if control.supervisor_pid(layout) is not None:
                raise FleetError(
                    "The fleet is running. `fleet pause` and `fleet wait`, or `fleet kill`, stop it first."
                )
            with control.writing(layout):
                log, journal = self._read(), backup.open_for_writing(layout)
                best = _require_kept(log, n)
                later = log.kept()[log.kept().index(best) + 1 :]
                if later or note:
                    log.rewind(self._repository, self._refs, best, note)
                    journal.append(Rewound(n, note))
                    log = self._read()
                obstacle, state = self._refs.advance(self._plan.result_branch, best.entry.commit), journal.state
                stale = [each for each in log.decided if each.outcome == "reverted" and each.n in state.loop.iterations]
                stale = [each for each in stale if state.loop.iterations[each.n].outcome != "reverted"]
                if stale:
                    journal.append(_score_of(best, log.decided[0]))
                if stale and state.stop and state.stop.stop_reason == "target_metric":  # which it no longer has
                    stop = Stop("paused", None, f"it was rewound to attempt {n}")
                    journal.append(Stopped(stop, stop.exit_code))
                for each in stale:
                    journal.append(IterationEnded(state.loop.iterations[each.n]._replace(outcome="reverted")))
                results_file.write_all(self._problem, log.decided)
        return Rewinding(best, later, obstacle, has_old_score=not _have_the_same_eval(best, log.decided[-1]))

    def change_at(self, ref: str) -> Tried:
        """Return a commit's own changes: an attempt's one commit, or those of a branch that are the branch's alone."""
        repository, log = self._repository, self._read()
        numbered = {str(each.n): each.entry.commit for each in log.decided}
        if not (commit := numbered.get(ref) or repository.resolve(ref)):
            raise FleetError(f"{one_line(ref, 80)} is neither an attempt's number nor a commit in {repository.top}.")
        loops = [each.entry.commit for each in log.decided]
        users = (branch := self._refs.base_branch()) and repository.resolve(f"refs/heads/{branch}")
        own = repository.log([commit], [*loops, *filter(None, [users])], all_parents=True)
        if own:
            starts = {parent for each in own for parent in each.parents} - {each.commit for each in own}
        else:
            own = repository.log([commit], list(filter(None, [repository.resolve(f"{commit}^")])))
            starts = set(own[0].parents[:1])
        if not starts:
            raise FleetError(f"{one_line(ref, 80)} has no parent in the loop's history, so it has no change to apply.")
        subject = next((each for each in reversed(own) if len(each.parents) == 1), own[-1]).subject
        return Tried(self._start_of(ref, starts, loops), commit, subject)

    def _start_of(self, ref: str, starts: set[str], loops: list[str]) -> str:
        """Return a commit with the files that a change was made on: all that its branch began from or has merged.

        It has none of the user's history, where a copy of an attempt's commit would pass for a decision.
        """
        repository = self._repository
        start, *merged = repository.git("merge-base", "--independent", *sorted(starts)).text.split()
        for other in merged:
            if (both := repository.merge(start, other)).conflicts:
                raise FleetError(
                    f"{one_line(ref, 80)} has merged branches that conflict in {some(both.conflicts)}, so fleet cannot "
                    f"tell its own changes. Commit those on a branch from {self._plan.result_branch}, and try that."
                )
            start = merge_commit(repository, both.tree, [start, other], "Merge\n")
        if start in loops:
            return start
        return merge_commit(repository, repository.tree(start), [self._base], "What a tried change was made on\n")

    def hold(self, tried: Tried) -> None:
        """Keep a change from `git gc`, whatever becomes of its branch."""
        for commit in (tried.start, tried.commit):
            self._refs.archive(f"tried/{commit[:12]}", commit)

    def _read(self) -> LoopLog:
        log = LoopLog.read(self._repository, self._refs, self._plan.result_branch, self._base)
        if not log.decided:
            raise FleetError("This loop has no baseline yet. `fleet run` measures it.")
        return log


def _require_kept(log: LoopLog, n: int) -> Decided:
    found = next((each for each in log.decided if each.n == n), None)
    if found and found in log.kept():
        return found
    what = f"Attempt {n} was not kept ({found.outcome})" if found else f"There is no attempt {n}"
    if found and found.outcome == "reverted":
        what = f"Attempt {n} was reverted, and only `fleet try` can bring it back"
    kept = [str(each.n) for each in reversed(log.kept()[1:])]
    raise FleetError(f"{what}. Rewind to 0, the baseline" + (f", or to a keep: {some(kept, 20)}" if kept else "."))


def _score_of(best: Decided, baseline: Decided) -> BestScored:
    belief = Belief.from_json(best.entry.trailers[record.BELIEF])
    comparable = _have_the_same_eval(best, baseline) and not belief.drifted
    return BestScored(best.metric or 0.0, belief.score.spread, belief.score.runs, comparable)


def _have_the_same_eval(one: Decided, other: Decided) -> bool:
    return one.entry.trailers[record.EVAL] == other.entry.trailers[record.EVAL]
