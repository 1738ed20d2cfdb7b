"""The program in a job's window when the job runs on a cluster: it stands in for the runner.

Ray ends an actor when its driver goes. Each relay is the driver of one job, so that a job outlives the supervisor,
and never outlives the one process that records its cost.
"""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import NoReturn

from fleet.base import disk
from fleet.base.errors import FleetError
from fleet.base.files import remove
from fleet.base.layout import Layout
from fleet.base.text import one_line
from fleet.hosts.ray.cluster import connect
from fleet.runner.job import FULL, End, JobFolder
from fleet.runner.log import Log

_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGHUP}
_RETRY_SECONDS = 10


class Relay:
    def __init__(self, folder: JobFolder) -> None:
        self.folder = folder
        self.stop = self.at_once = False
        self._log = Log(folder.log)
        self._deciding = threading.Lock()
        self._begun = False

    def note(self, text: str) -> None:
        """For its log, and for `status` until the job has words of its own."""
        self._log.add("note", text)
        self.folder.write_live(self.folder.live()._replace(last_msg=one_line(text)))

    def begin(self) -> None:
        """From here on there may be a runner, which must be stopped and asked what it has spent."""
        with self._deciding:
            self._begun = True

    def end(self, end: End) -> NoReturn:
        try:
            self.folder.write_end(end._replace(finished_at=time.time()))
        finally:
            os._exit(0)

    def await_signals(self) -> NoReturn:
        while True:
            if (number := signal.sigwait(_SIGNALS)) == signal.SIGHUP:
                continue
            with self._deciding:
                self.stop, self.at_once = True, self.at_once or number == signal.SIGQUIT
                if not self._begun:
                    self.end(End("killed", "it was killed"))

    def run(self, address: str, layout: Layout) -> NoReturn:
        try:
            self._join(address)
            from fleet.hosts.ray.voyage import Voyage

            end = Voyage(self, layout).make()
        except Exception as error:
            cause = str(error) if isinstance(error, FleetError | OSError) else f"a bug in fleet ({error!r})"
            end = self.folder.live()._replace(cause="failed", reason=one_line(f"fleet could not run it: {cause}", 1000))
            if disk.lacks_room(error):
                remove(self.folder.tmp)
                end = end._replace(cause="full", reason=FULL, node=None)
        self.end(end)

    def _join(self, address: str) -> None:
        """The cluster answered at launch, so it is waited for, like a rate limit."""
        noted = False
        while True:
            try:
                return connect(address)
            except FleetError as error:
                if not noted:
                    self.note(f"waiting for the cluster: {error}")
                noted = True
            time.sleep(_RETRY_SECONDS)


def main(ticket: Path) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)  # in every thread, since Ray sets handlers of its own
    os.set_blocking(1, False)
    details = json.loads(ticket.read_bytes())
    ticket.unlink()
    folder = JobFolder(Path(details["folder"]))
    if folder.claim() is None:
        return
    os.environ.update(details["environ"])
    relay = Relay(folder)
    threading.Thread(target=relay.run, args=(details["address"], Layout(Path(details["root"])))).start()
    relay.await_signals()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
