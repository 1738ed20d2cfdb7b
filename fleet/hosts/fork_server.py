"""The fork server: a process that has imported the runner, and forks one for each job.

Python's start and imports would be most of a short job's cost. A forked runner has a session of its own, and outlives
the server, which ends with the supervisor. The server reads no ticket, so no job's secrets reach another's runner.

tmux cannot adopt a process. So the job's window runs `WINDOW`, and the runner writes to that window's terminal.
"""

import contextlib
import json
import subprocess
import sys
import threading
from collections.abc import Mapping
from pathlib import Path

# Its argument is a FIFO, which brings the runner's pid and stays open while the runner lives. The script passes on
# Ctrl-C and Ctrl-\, which also cut `read` short. Opening the FIFO both ways first waits for no writer.
WINDOW = """exec 4<>"$0" 3<"$0" 4>&-; read -r pid <&3 || exit 0
trap 'again=1; kill -INT $pid' INT; trap 'again=1; kill -QUIT $pid' QUIT
while again=; read -r _ <&3; [ "$again" ]; do :; done"""


class ForkServer:
    """The supervisor's end of the fork server. `environment` is what a runner needs to boot."""

    def __init__(self, program: str, environment: Mapping[str, str]) -> None:
        self._argv, self._environment = [sys.executable, "-P", "-m", program], environment
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()

    def boot(self) -> subprocess.Popen[bytes]:
        """Start the server, unless it is running. This does not wait for it."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self.close()
                self._process = subprocess.Popen(
                    self._argv,
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env=self._environment,
                    start_new_session=True,
                )
            return self._process

    def fork(self, ticket: Path, fifo: Path, terminal: str) -> None:
        """Ask for a runner, and wait until it holds the FIFO or the server has died."""
        with self._lock:
            server = self.boot()
            assert server.stdin and server.stdout
            with contextlib.suppress(BrokenPipeError):
                server.stdin.write(json.dumps([str(ticket), str(fifo), terminal]).encode() + b"\n")
            if not server.stdout.read(1):
                self.close()

    def close(self) -> None:
        with self._lock:
            if self._process:
                with self._process as server:
                    server.kill()
                self._process = None
