"""Asking a reviewer or a judge for a decision, and once more if its answer holds none."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar

from fleet.base.files import write_atomic
from fleet.engine import halt
from fleet.engine.request import JobRequest
from fleet.engine.scope import Result, Scope
from fleet.engine.state import Step
from fleet.tasks import prompt
from fleet.tasks.agent import Brief, agent
from fleet.tasks.prompt import Handoff
from fleet.tasks.review.verdict import NoVerdict

T = TypeVar("T")
OWN_WORDS_LIMIT = 60_000  # of an earlier answer, as its author is reminded of it


class Answer(NamedTuple, Generic[T]):
    result: Result
    decision: T | None = None  # None if it failed, or was unclear twice
    text: str = ""


async def ask(
    scope: Scope, request: JobRequest, brief: Brief, read: Callable[[Step], str], decide: Callable[[Step, str], T]
) -> Answer[T]:
    """Run the request's worker. `read` gives an attempt's answer, and `decide` raises NoVerdict if that is unclear."""
    assert request.agent
    name, first = request.agent.id, ""
    for here in (scope.child(name), scope.child(f"_again/{name}")):
        result = await agent(here, request, brief)
        if result.status != "DONE" or not result.step:
            return Answer(result)
        text = read(result.step)
        # A second answer may be the bare decision, and its readers still need the reasons.
        whole = text if first.strip() in text else f"{first}\n\n{text}"
        write_atomic(scope.run.folder(result.step).answer, whole)
        try:
            return Answer(result, await asyncio.to_thread(decide, result.step, text), whole)
        except NoVerdict as problem:
            first, brief = text, _once_more(brief, text, problem)
    return Answer(result, None, whole)


def raise_if_stopped(results: Iterable[tuple[str, Result]]) -> None:
    """Raise the Halt of whatever has stopped one of these workers, such as a pause or a kill."""
    results = list(results)
    kills = (halt.killed(f"{name} was killed") for name, result in results if result.status == "KILLED")
    if halted := halt.gravest(result.halt for _, result in results) or next(kills, None):
        raise halted


def without_echoes(text: str, echoes: Iterable[str]) -> str:
    """Return an answer with these texts blanked out. A single line stays: it cannot be told from its author's own."""
    for echo in (each.strip().replace("\r\n", "\n") for each in echoes):
        if "\n" in echo:
            text = text.replace(echo, "(repeated text)")
    return text


def _once_more(brief: Brief, first: str, problem: NoVerdict) -> Brief:
    return brief._replace(
        rules=[*brief.rules, f"Your first answer had no verdict that fleet can use. {problem}"],
        handoffs=lambda: [*brief.handoffs(), Handoff("Your first answer", prompt.clip(first, OWN_WORDS_LIMIT))],
    )
