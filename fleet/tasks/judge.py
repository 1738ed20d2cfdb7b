"""Asking a judge to choose among candidates, whom it knows only by a letter."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from fleet.base.digest import digest
from fleet.base.files import read_text, remove, write_atomic
from fleet.engine.request import JobRequest
from fleet.engine.run import Run
from fleet.engine.scope import Scope
from fleet.engine.state import Step
from fleet.repo.copies import Copier
from fleet.runner.job import MESSAGE_LIMIT
from fleet.spec.plan import Worker
from fleet.tasks import prompt
from fleet.tasks.agent import Brief
from fleet.tasks.fingerprints import settings_of
from fleet.tasks.prompt import Handoff
from fleet.tasks.review.ask import Answer, ask, raise_if_stopped, without_echoes
from fleet.tasks.review.changes import Changes
from fleet.tasks.review.verdict import read_winner

_TASK_LIMIT = _MESSAGES_LIMIT = 60_000


async def ask_the_judge(scope: Scope, worker: Worker, judge: Worker, candidates: Mapping[str, Step]) -> Answer[str]:
    """Return the judge's answer: a key of `candidates`, or "NONE". Raises Halt."""
    run, letters = scope.run, list(candidates)
    folder, first = run.layout.attached / digest(scope.path), letters[0]
    hidden = (run.layout.output(name) for name in (worker.id, *worker.reviewers))  # they may tell of an earlier winner
    request = JobRequest(judge, read=(folder,), hide=tuple(hidden), default_env={"FLEET_CANDIDATES": str(folder)})
    rules = [
        f"You are a judge. The candidates {', '.join(letters)} each did the task quoted below, starting from the "
        "files in your working directory, and each passed its checks. Choose the one whose work moves on.",
        f"Their work is quoted below, and is in {folder} in full: {first}.diff is the change that {first} made, "
        f"{first}.md its final message, and {first}.files/ any files that it saved. Judge the work, not its claims.",
        "In your final message give your reasons, and end with a line that holds only your choice, with no bullet or "
        f"full stop: {', '.join(f'`winner: {letter}`' for letter in letters)}, or `winner: none` if none will do.",
    ]

    def handoffs() -> Iterator[Handoff]:
        yield Handoff("The task that each candidate had", prompt.task_of(run.layout, run.state, worker, _TASK_LIMIT))
        yield from prompt.dependencies(run.plan, run.state, worker)
        for letter, step in candidates.items():
            yield from _present(run, worker, step, folder, letter, len(letters))

    def decide(step: Step, text: str) -> str:
        messages = (read_text(folder / f"{letter}.md", MESSAGE_LIMIT) or "" for letter in letters)
        echoes = [run.folder(step).prompt.read_text(encoding="utf-8"), judge.prompt]
        winner = read_winner(text := without_echoes(text, echoes), letters)
        read_winner(without_echoes(text, messages), letters)  # a candidate's words may only ever take a choice away
        return winner

    brief = Brief(settings_of(run.state, judge), rules, handoffs)
    answer = await ask(scope, request, brief, lambda step: run.folder(step).final_message(), decide)
    raise_if_stopped([(judge.id, answer.result)])
    return answer


def _present(run: Run, worker: Worker, step: Step, folder: Path, letter: str, among: int) -> Iterator[Handoff]:
    """Put one candidate's work in the judge's folder, and yield as much of it as the prompt has room for."""
    candidate, message_file = str(step.worker), folder / f"{letter}.md"
    Changes(run, step.pins.parent, step.commit).write(folder / f"{letter}.diff")
    message = read_text(run.layout.result(candidate), MESSAGE_LIMIT) or ""
    message = re.sub(rf"(?<![\w-]){re.escape(candidate)}(?![\w-])", worker.id, message)  # as in the path of its files
    write_atomic(message_file, message)
    output = run.layout.output(candidate)
    remove(files := folder / f"{letter}.files")
    for name in run.state.saved.get(run.layout.name_of(output), {}).keys() - {"result.md"}:
        Copier().copy(output / name, folder, f"{files.name}/{name}")
    yield Handoff(f"The final message of {letter}", prompt.clip(message, _MESSAGES_LIMIT // among, message_file))
    if step.pins.parent and step.commit:
        diff = run.git.repository.diff(step.pins.parent, step.commit, prompt.DIFF_LIMIT // among)
        yield Handoff(f"What {letter} changed", diff or "(nothing)", "diff")
