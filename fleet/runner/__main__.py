"""The runner's entry point: `python -m fleet.runner TICKET`.

A runner may be started before its job is known. It then waits on a lock, which is freed once the ticket is written.
"""

import contextlib
import gc
import os
import sys
from importlib import import_module
from pathlib import Path

gc.disable()  # imports make no garbage

from fleet.base import locks  # noqa: E402
from fleet.runner.main import main  # noqa: E402


def _show(text: bytes) -> None:
    os.set_blocking(1, False)  # Ctrl-S in the window must not hold up a job
    with contextlib.suppress(OSError):
        os.write(1, text)


ticket = Path(sys.argv[1])
if not ticket.exists():
    import_module("fleet.sandbox.bubblewrap")  # the likeliest, while there is time
    _show(b"The next job will run in this window.")
    locks.wait_until_free(ticket.with_suffix(".gate"))
    _show(b"\r\x1b[K")  # erases that line
gc.freeze()
gc.enable()
if ticket.exists():  # else the run has ended, or its supervisor has died
    main(ticket)
os._exit(0)  # all is written; taking Python apart would only take time from the next job
