"""The `best_of` task: candidates do the same task side by side, and a judge or the user picks the one that moves on."""

import asyncio
import random
from collections.abc import Callable, Mapping
from dataclasses import replace
from string import ascii_uppercase

from fleet.base.digest import digest
from fleet.base.text import some
from fleet.engine import halt
from fleet.engine.events import Chosen, Entrant
from fleet.engine.request import JobRequest
from fleet.engine.run import Run
from fleet.engine.scope import Result, Scope
from fleet.engine.state import Step
from fleet.spec.plan import Worker
from fleet.tasks.agent import Brief, agent
from fleet.tasks.approval import wait_for_an_answer, wait_for_approval
from fleet.tasks.fingerprints import Fingerprints
from fleet.tasks.graph import if_killed
from fleet.tasks.judge import ask_the_judge

Assignment = Callable[[Worker], tuple[JobRequest, Brief]]


async def best_of(scope: Scope, worker: Worker, assignment: Assignment, fingerprints: Fingerprints) -> Result:
    """Return the winner's result, with its files in the worker's output folder. Raises Halt.

    A choice stands while the winner revises its work, so no loser runs again. Work that starts afresh is judged afresh.
    """
    run, basis = scope.run, fingerprints.of_choice(scope.run.plan, worker)
    earlier = choice if (choice := run.state.choices.get(worker.id)) and choice.basis == basis else None

    async def enter(id: str) -> Result:
        request, brief = assignment(run.workers[id])
        hidden = (run.layout.output(name) for name in (worker.id, *worker.crew) if name not in worker.candidates)
        return await agent(scope.outer.child(id), replace(request, hide=(*request.hide, *hidden)), brief)

    if earlier and earlier.winner:
        result = await enter(earlier.winner)
        if result.status == "WAITING":  # for approval of a grant that the plan has gained
            return result
        if not (result.status == "DONE" and result.step) or result.step.origin in _origins(run, earlier):
            _show_the_others(run, worker, earlier)
            return await _hand_on(scope, worker, earlier.winner, result)
    if not earlier and (waiting := wait_for_approval(run, worker, fingerprints.tokens(run.plan, worker))):
        return waiting
    if killed := if_killed(run, worker.id):
        return killed
    run.mark(worker.id, "RUNNING")
    results = dict(zip(worker.candidates, await asyncio.gather(*map(enter, worker.candidates)), strict=True))
    waiting = next((each for each in results.values() if each.status == "WAITING"), None)
    if stopped := if_killed(run, worker.id) or waiting or _without_survivors(results):
        return stopped
    choice = Chosen(worker.id, basis, await asyncio.to_thread(_entrants, run, results))
    if earlier and _surviving_attempts(earlier) == _surviving_attempts(choice):
        is_answered = earlier.judge_key is not None and run.state.has_note_since(worker.id)
        choice = choice._replace(answers=earlier.answers + 1) if is_answered else earlier
    return await _choose(scope, worker, choice, results)


async def _choose(scope: Scope, worker: Worker, choice: Chosen, results: Mapping[str, Result]) -> Result:
    run, judge = scope.run, scope.run.workers[str(worker.judge)]
    shown = {each.letter: each for each in reversed(choice.entrants) if each.letter}  # the first with each letter
    if len(shown) == 1:
        _record(run, choice := choice._replace(winner=next(iter(shown.values())).id))
        _show_the_others(run, worker, choice)
    else:
        _record(run, choice)  # from here on, the user can pick
        steps = {letter: run.state.steps[str(shown[letter].key)] for letter in sorted(shown)}
        question = digest({letter: step.key for letter, step in steps.items()}, choice.answers)
        answer = await ask_the_judge(scope.outer.child(f"_choice-{question}"), worker, judge, steps)
        if not (answer.result.status == "DONE" and answer.result.step):
            return Result("FAILED", f"{judge.id} failed: {answer.result.reason}. Run the fleet again, or `fleet pick`")
        winner = shown[answer.decision].id if answer.decision in shown else None
        _record(run, choice := choice._replace(judge_key=answer.result.step.key, winner=winner))
        if not winner:
            said = "chose none of the candidates" if answer.decision else "named no winner, though it was asked twice"
            return wait_for_an_answer(
                run, worker, f"{judge.id} {said}. Choose with `fleet pick`, or `fleet resume --note`"
            )
    assert choice.winner
    return await _hand_on(scope, worker, choice.winner, results[choice.winner])


def _without_survivors(results: Mapping[str, Result]) -> Result | None:
    """Return the worker's result if no candidate is done. Raises Halt if one was stopped with the fleet."""
    halts = [each.halt for each in results.values() if each.halt]
    if stopped := halt.gravest(each for each in halts if each.stop.stop_reason != "workers_failed"):  # as a login does
        raise stopped
    if any(each.status == "DONE" for each in results.values()):
        return None
    if all(each.status == "KILLED" for each in results.values()):
        return Result("KILLED", next(iter(results.values())).reason)
    reasons = [f"{id}: {each.reason}" for id, each in results.items()]
    return Result("FAILED", f"no candidate finished ({some(reasons, 3)})", halt=halt.gravest(halts))


def _entrants(run: Run, results: Mapping[str, Result]) -> list[Entrant]:
    """Return how each candidate ended, with a letter for each distinct piece of work, in a shuffled order."""
    works = {
        id: _work_digest(run, id, each.step) for id, each in results.items() if each.status == "DONE" and each.step
    }
    distinct = sorted(set(works.values()))
    random.Random(digest(run.state.run, list(results), distinct)).shuffle(distinct)
    letters = {id: ascii_uppercase[distinct.index(work)] for id, work in works.items()}
    return [
        Entrant(id, each.status, each.reason, each.step.key if each.step else None, letters.get(id))
        for id, each in results.items()
    ]


def _work_digest(run: Run, id: str, step: Step) -> str:
    """Return a digest of what a candidate made. The words that report a change are no part of it."""
    files = dict(run.state.saved.get(run.layout.name_of(run.layout.output(id)), {}))
    worker, is_change = run.workers[id], step.commit and step.commit != step.pins.parent
    if is_change and not (worker.feeds or worker.output_schema is not None):
        files.pop("result.md", None)
    return digest(files, step.commit and run.git.repository.tree(step.commit))


def _origins(run: Run, choice: Chosen) -> list[str]:
    """Return the keys that name the survivors' work, whatever revisions it has had since."""
    return [run.state.steps[each.key].origin for each in choice.entrants if each.letter and each.key]


def _surviving_attempts(choice: Chosen) -> list[str | None]:
    return [each.key for each in choice.entrants if each.letter]


def _record(run: Run, choice: Chosen) -> None:
    if run.state.choices.get(choice.id) != choice:
        run.record(choice)


def _show_the_others(run: Run, worker: Worker, choice: Chosen) -> None:
    """Give the losers and the judge the status that they ended with, which a later launch may have cleared."""
    for each in (each for each in choice.entrants if each.id != choice.winner):
        if (status := run.state.worker(each.id).status) == "RUNNING":  # it had won, and the pick stopped its revision
            run.mark(each.id, "KILLED", f"you picked {choice.winner}")
        elif status in ("PENDING", "SKIPPED", "NOT_NEEDED"):
            run.mark(each.id, each.status, each.reason, run.state.steps.get(each.key or ""))
    survivors = sum(bool(each.letter) for each in choice.entrants)
    if choice.judge_key:
        run.mark(str(worker.judge), "DONE", by=run.state.steps[choice.judge_key])
    else:
        alike = "only one candidate finished" if survivors == 1 else "the candidates that finished did the same"
        run.mark(str(worker.judge), "NOT_NEEDED", "you picked the winner" if choice.by_user else alike)


async def _hand_on(scope: Scope, worker: Worker, winner: str, result: Result) -> Result:
    """Give the worker its winner's files, once for each attempt: the user may correct them there."""
    if result.status != "DONE" or not result.step:
        return result._replace(reason=result.reason and f"its winner, {winner}: {result.reason}")
    if scope.recall("handed-on") != result.step.key or not scope.run.layout.result(worker.id).exists():
        await scope.run.saved.hand_on(winner, worker.id)
        scope.remember("handed-on", result.step.key)
    return result
