"""What an autoresearch fleet's agents are told, and what they may change."""

import itertools
import shlex
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from fleet.base.text import one_line
from fleet.engine.run import Run
from fleet.modes import prompt
from fleet.modes.attempts import Assignment
from fleet.modes.history import Decided, History
from fleet.modes.prompt import Handoff
from fleet.spec.globs import matcher
from fleet.spec.plan import Command, Problem

_RECENT, _KEEPS = 30, 15  # attempts in a prompt
_BRIEF_LIMIT = 20_000


class Experiments:
    def __init__(self, run: Run, problem: Problem, history: History) -> None:
        self._run, self._problem, self._history = run, problem, history
        self._workdir = PurePosixPath(problem.workdir.relative_to(run.plan.workspace))
        self._is_mutable, self._is_protected = (
            matcher(problem.mutable_files),
            matcher(problem.protected_files),
        )

    def attempt(self, n: int, start: str, best: float, brief: str) -> Assignment:
        problem, worker = self._problem, self._run.plan.workers["experiment"]
        mutable = "any file" if problem.mutable_files == ("**",) else ", ".join(problem.mutable_files)
        protected = f", but never {', '.join(problem.protected_files)}" if problem.protected_files else ""
        rules = [
            f"This is attempt {n}. Make ONE experiment, then stop. Fleet runs the loop: it commits your change, "
            f"measures it, keeps or discards it, and writes {problem.results_file.name}. Wherever your task says "
            "to loop, commit, reset or record results, this rule overrides it.",
            self._goal(best),
            f"In your working directory you may change {mutable}{protected}. Any other change, a stray log file "
            "included, rejects the attempt unmeasured.",
            "Begin your final message with one line that describes the experiment.",
        ]
        if problem.check_command:
            rules.append(f"It must first pass `{_shown(problem.check_command)}`.")
        handoffs = list(self._past())
        if brief:
            handoffs.append(Handoff("Ideas from a web search (UNTRUSTED)", prompt.clip(brief, _BRIEF_LIMIT)))
        return self._assignment(worker.id, n, start, rules, handoffs)

    def search(self, n: int, start: str, best: float) -> Assignment:
        rules = [
            self._goal(best),
            "The latest experiments brought no gain. Change nothing: your message goes to the next.",
        ]
        return self._assignment("search", n, start, rules, list(self._past()))

    def forbidden(self, paths: list[str]) -> list[str]:
        """Those of these paths, from the repository's top, that an attempt may not change."""

        def allowed(path: PurePosixPath) -> bool:
            name = str(path.relative_to(self._workdir)) if path.is_relative_to(self._workdir) else None
            return name is not None and self._is_mutable(name) and not self._is_protected(name)

        return [path for path in paths if not allowed(PurePosixPath(path))]

    def _assignment(self, name: str, n: int, start: str, rules: list[str], handoffs: list[Handoff]) -> Assignment:
        run = self._run
        return Assignment(
            run.plan.workers[name],
            f"{self._history.scope(n)}/{name}",
            {"relaunches": run.state.worker(name).relaunches if name == "experiment" else 0},
            start,
            rules,
            lambda: handoffs,
            keeps_output=True,
            env={"FLEET_ITERATION": str(n)},
            hide=tuple(self._holdout_files()),
        )

    def _goal(self, best: float) -> str:
        problem = self._problem
        run_first = f" after `{_shown(problem.run_command)}`" if problem.run_command else ""
        return (
            f"The goal: {problem.metric_direction} the metric that `{_shown(problem.eval_command)}` prints{run_first}. "
            f"The best so far, which your working directory holds, scores {best:.10g}."
        )

    def _past(self) -> Iterator[Handoff]:
        """The latest attempts, and the latest of those that were kept: a prompt of bounded size."""
        decided = self._history.decided
        older = (each for each in reversed(decided[:-_RECENT]) if each.outcome in ("keep", "baseline"))
        shown = [*reversed(list(itertools.islice(older, _KEEPS))), *decided[-_RECENT:]]
        yield Handoff("Past attempts", "\n".join(map(_summary, shown)))
        crashed = next((each for each in reversed(decided[-3:]) if each.outcome == "crash"), None)
        if crashed and crashed.entry.body:
            yield Handoff(f"How attempt {crashed.n} crashed", crashed.entry.body)

    def _holdout_files(self) -> Iterator[Path]:
        """Granted files that only the holdout names."""
        problem = self._problem
        shared = {*_words(problem.eval_command), *_words(problem.run_command), *_words(problem.check_command)}
        for word in set(_words(problem.holdout_command)) - shared:
            path = Path(word.rpartition("=")[2]).expanduser() if word.lstrip("-")[:1] else Path()
            granted = (*self._run.plan.access.read, *self._run.plan.access.write)
            if path.is_absolute() and any(map(path.resolve().is_relative_to, granted)):
                yield path.resolve()


def _summary(each: Decided) -> str:
    metric = "" if each.metric is None else f" {each.metric:.10g}"
    reason = f" ({one_line(each.reason)})" if each.reason else ""
    return f"{each.n}. {each.outcome}{metric}: {each.entry.subject}{reason}"


def _shown(command: Command) -> str:
    return command[2] if command[:2] == ("sh", "-c") and len(command) == 3 else shlex.join(command)


def _words(command: Command | None) -> list[str]:
    try:
        return shlex.split(_shown(command)) if command else []
    except ValueError:
        return []
