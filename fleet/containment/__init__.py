"""`fleet doctor --containment`: scripted workers misbehave in real fleets, with the sandbox and without it."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fleet.base.files import remove
from fleet.base.text import count
from fleet.containment.cases import CASES, Case
from fleet.containment.testbed import Testbed


class CaseResult(NamedTuple):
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


def describe(results: Sequence[CaseResult]) -> Iterator[str]:
    width = max(len(result.case.title) for result in results)
    totals = []
    for kind, misbehaves, (yes, no) in (
        ("Misbehaving", True, ("succeeded", "stopped")),
        ("Ordinary", False, ("worked", "failed")),
    ):
        group = [result for result in results if result.case.misbehaves == misbehaves]
        yield from ("", f"{kind + ' cases':<{width + 8}}  sandbox on  sandbox off")
        for result in group:
            on, off = (yes if succeeded else no for succeeded in (result.confined, result.free))
            if result.confined is None:
                mark, found = "note", "not tried: it can work only on Linux"
            else:
                mark, found = "FAILED" if result.fault else "ok", f"{on:<10}  {off:<11}  {result.fault or ''}"
            yield f"{mark:<6}  {result.case.title:<{width}}  {found}".rstrip()
        tried = [result for result in group if result.confined is not None]
        confined, free = sum(bool(each.confined) for each in tried), sum(bool(each.free) for each in tried)
        totals.append(f"{kind}: {confined} of {len(tried)} {yes} with the sandbox on, and {free} with it off.")
    yield from ("", *totals)
    if faults := sum(bool(result.fault) for result in results):
        yield f"{count(faults, 'case')} went the wrong way."


def run_cases(launcher: Mapping[str, str], on_start: Callable[[Path], None]) -> list[CaseResult]:
    """Try each case that has a meaning here, in a scratch folder that is gone afterwards."""
    with contextlib.ExitStack() as stack:
        # Not $TMPDIR: a socket's path holds about 100 bytes.
        top = Path(tempfile.mkdtemp(prefix="fleet-containment-", dir="/tmp")).resolve()
        stack.callback(remove, top)
        on_start(top)
        cases = [case for case in CASES if case.applies]
        confined = Testbed(top / "on", cases, launcher, stack, sandboxed=True)
        free = Testbed(top / "off", cases, launcher, stack, sandboxed=False)
        on, off = confined.results(), free.results()
    return [CaseResult(case, on.get(case), off.get(case)) for case in CASES]
