"""The runner on a node. It stops its job when its stdin closes: the actor is gone, and nobody counts the cost."""

import os
import signal
import sys
import threading
from pathlib import Path

from fleet.runner.main import main


def _stop_at_end_of_input() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGQUIT)


if __name__ == "__main__":
    threading.Thread(target=_stop_at_end_of_input, daemon=True).start()
    main(Path(sys.argv[1]))
