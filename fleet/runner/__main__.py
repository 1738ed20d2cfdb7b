"""A runner may be started ahead of its job. It then waits at a gate, which opens when its ticket is written."""

import gc
import os
import sys
from importlib import import_module
from pathlib import Path

gc.disable()  # imports make no garbage

from fleet.base import locks  # noqa: E402
from fleet.runner.main import main  # noqa: E402

ticket = Path(sys.argv[1])
if not ticket.exists():
    import_module("fleet.sandbox.bubblewrap")  # the likeliest, while there is time
    locks.wait_until_free(ticket.with_suffix(".gate"))
gc.freeze()
gc.enable()
if ticket.exists():  # else the run has ended, or its supervisor has died
    main(ticket)
os._exit(0)  # all is written; taking Python apart would only take time from the next job
