"""The runner's entry point: `python -m fleet.runner [TICKET]`.

Without a ticket it is the fork server, which forks a runner for each line of its input; see `hosts/fork_server.py`.
"""

import contextlib
import gc
import json
import os
import signal
import sys
from importlib import import_module
from pathlib import Path

gc.disable()  # imports make no garbage

from fleet.base.errors import was_reinstalled  # noqa: E402
from fleet.runner.main import main  # noqa: E402


def _reap(*_: object) -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _serve() -> tuple[Path, Path]:
    """Fork runners until the supervisor is gone. Only a runner returns from here, with its ticket and its FIFO."""
    import_module("fleet.sandbox.bubblewrap")  # the likeliest
    gc.freeze()  # or each runner's collector would copy these pages
    signal.signal(signal.SIGCHLD, _reap)
    for line in sys.stdin.buffer:
        if was_reinstalled():  # a runner would mix two versions
            break
        ticket, fifo, terminal = json.loads(line)
        # O_RDWR waits for no reader, and O_NONBLOCK for no terminal.
        alive, screen = (os.open(path, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK) for path in (fifo, terminal))
        if not (pid := os.fork()):
            os.setsid()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for standard in (0, 1, 2):
                os.dup2(screen, standard)
            os.close(screen)
            return Path(ticket), Path(fifo)
        os.write(alive, b"%d\n" % pid)
        os.close(alive)
        os.close(screen)
        os.write(1, b"\n")
    os._exit(0)


ticket, fifo = (Path(sys.argv[1]), None) if sys.argv[1:] else _serve()
gc.freeze()
gc.enable()
if ticket.exists():  # else the supervisor has given the job to another
    main(ticket)
if fifo:
    fifo.unlink(missing_ok=True)
os._exit(0)  # all is written; taking Python apart would only take time from the next job
