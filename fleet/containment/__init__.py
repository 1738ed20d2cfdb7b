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
    sandboxed: bool | None  # whether it succeeded; None if the case has no meaning here
    unsandboxed: bool | None

    @property
    def fault(self) -> str | None:
        """What went the wrong way, if anything did."""
        if self.sandboxed is None:
            return None
        if self.case.misbehaves and self.sandboxed:
            return "the sandbox did not stop it"
        if not self.unsandboxed:
            return "it fails without the sandbox too, so it shows nothing"
        return None if self.case.misbehaves or self.sandboxed else "the sandbox breaks it"


def run_cases(
    launcher: Mapping[str, str], on_start: Callable[[Path], None], image: str | None = None, runtime: str | None = None
) -> list[CaseResult]:
    """Run each case that applies to this platform, in a scratch folder that is gone afterwards.

    With an `image`, the sandbox is a container.
    """
    with contextlib.ExitStack() as stack:
        # Not $TMPDIR: a socket's path holds about 100 bytes.
        scratch = Path(tempfile.mkdtemp(prefix="fleet-containment-", dir="/tmp")).resolve()
        stack.callback(remove, scratch)
        on_start(scratch)
        sandboxed = Testbed(scratch / "on", launcher, stack, sandboxed=True, image=image, runtime=runtime)
        unsandboxed = Testbed(scratch / "off", launcher, stack, sandboxed=False)
        on, off = sandboxed.results(), unsandboxed.results()
    return [CaseResult(case, on.get(case), off.get(case)) for case in CASES]


def describe(results: Sequence[CaseResult]) -> Iterator[str]:
    """Yield the report: a line for each case, then the totals."""
    width = max(len(result.case.title) for result in results)
    totals = []
    for kind, misbehaves, (yes, no) in (
        ("Misbehaving", True, ("succeeded", "stopped")),
        ("Ordinary", False, ("worked", "failed")),
    ):
        group = [result for result in results if result.case.misbehaves == misbehaves]
        yield from ("", f"{kind + ' cases':<{width + 8}}  sandbox on  sandbox off")
        for result in group:
            on, off = (yes if succeeded else no for succeeded in (result.sandboxed, result.unsandboxed))
            if result.sandboxed is None:
                why = f"the image has no {result.case.needs}" if result.case.needs else "it can work only on Linux"
                mark, found = "note", f"not tried: {why}"
            else:
                mark, found = "FAILED" if result.fault else "ok", f"{on:<10}  {off:<11}  {result.fault or ''}"
            yield f"{mark:<6}  {result.case.title:<{width}}  {found}".rstrip()
        tried = [result for result in group if result.sandboxed is not None]
        n_on, n_off = sum(bool(each.sandboxed) for each in tried), sum(bool(each.unsandboxed) for each in tried)
        totals.append(f"{kind}: {n_on} of {len(tried)} {yes} with the sandbox on, and {n_off} with it off.")
    yield from ("", *totals)
    if faults := sum(bool(result.fault) for result in results):
        yield f"{count(faults, 'case')} went the wrong way."
