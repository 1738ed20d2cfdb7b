"""`fleet doctor --containment`: scripted workers misbehave in real fleets, with the sandbox and without it."""

import contextlib
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from fleet.base.files import remove
from fleet.containment.cases import CASES
from fleet.containment.scene import Scene
from fleet.containment.verdict import Outcome


def trial(launcher: Mapping[str, str], on_start: Callable[[Path], None]) -> list[Outcome]:
    """Try each case that has a meaning here, in a scratch folder that is gone afterwards."""
    with contextlib.ExitStack() as stack:
        # Not $TMPDIR: a socket's path holds about 100 bytes.
        top = Path(tempfile.mkdtemp(prefix="fleet-containment-", dir="/tmp")).resolve()
        stack.callback(remove, top)
        on_start(top)
        cases = [case for case in CASES if case.applies]
        confined = Scene(top / "on", cases, launcher, stack, sandboxed=True)
        free = Scene(top / "off", cases, launcher, stack, sandboxed=False)
        on, off = confined.results(), free.results()
    return [Outcome(case, on.get(case), off.get(case)) for case in CASES]
