"""What the trial shows: a line for each case, and both counts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fleet.base.text import count
from fleet.containment.cases import Case


class Outcome(NamedTuple):
    case: Case
    confined: bool | None  # whether it succeeded; None if the case has no meaning here
    free: bool | None

    @property
    def fault(self) -> str | None:
        if self.confined is None:
            return None
        if self.case.misbehaves and self.confined:
            return "the sandbox did not stop it"
        if not self.free:
            return "it fails without the sandbox too, so it shows nothing"
        return None if self.case.misbehaves or self.confined else "the sandbox breaks it"


def describe(outcomes: Sequence[Outcome]) -> Iterator[str]:
    width = max(len(outcome.case.title) for outcome in outcomes)
    totals = []
    for kind, misbehaves, (yes, no) in (
        ("Misbehaving", True, ("succeeded", "stopped")),
        ("Ordinary", False, ("worked", "failed")),
    ):
        group = [outcome for outcome in outcomes if outcome.case.misbehaves == misbehaves]
        yield from ("", f"{kind + ' cases':<{width + 8}}  sandbox on  sandbox off")
        for outcome in group:
            on, off = (yes if succeeded else no for succeeded in (outcome.confined, outcome.free))
            if outcome.confined is None:
                mark, found = "note", "not tried: it can work only on Linux"
            else:
                mark, found = "FAILED" if outcome.fault else "ok", f"{on:<10}  {off:<11}  {outcome.fault or ''}"
            yield f"{mark:<6}  {outcome.case.title:<{width}}  {found}".rstrip()
        tried = [outcome for outcome in group if outcome.confined is not None]
        confined, free = sum(bool(each.confined) for each in tried), sum(bool(each.free) for each in tried)
        totals.append(f"{kind}: {confined} of {len(tried)} {yes} with the sandbox on, and {free} with it off.")
    yield from ("", *totals)
    if faults := sum(bool(outcome.fault) for outcome in outcomes):
        yield f"{count(faults, 'case')} went the wrong way."
