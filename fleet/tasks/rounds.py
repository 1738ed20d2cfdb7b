"""The `rounds` task: work, judge, and go round again. Every kind of review, and the resolver, run on it."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeVar

from fleet.engine.events import Outcome
from fleet.engine.scope import Result

Work = TypeVar("Work")


class Verdict(NamedTuple):
    """What a judge found. The default passes the work."""

    outcome: Outcome = "lgtm"
    reason: str | None = None  # in fleet's own words
    feedback: str = ""  # the review, or what the gate printed
    flaky: bool = False  # it passed, but only when it was judged again

    @property
    def passed(self) -> bool:
        return self.outcome == "lgtm"


async def rounds(
    body: Callable[[], Awaitable[Work]],
    judges: Sequence[Callable[[Work], Awaitable[Verdict]]],
    conclude: Callable[[Work, Verdict], Awaitable[Result | None]],
) -> Result:
    """Run `body`, and show its work to each judge in turn until one objects. Repeat until `conclude` has a result.

    `conclude` gets the objection, or the last judge's pass. It must record that in the journal or in git, where the
    next `body` finds it: that is all the memory which a round has, so a crash loses none.
    """
    while True:
        work, verdict = await body(), Verdict()
        for judge in judges:
            if not (verdict := await judge(work)).passed:
                break
        if result := await conclude(work, verdict):
            return result
