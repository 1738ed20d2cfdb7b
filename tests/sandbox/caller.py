"""A program that runs one job as a runner would, so that tests can be another user, or kill the caller."""

import json
import operator
import os
import signal
import sys
from concurrent.futures import Future
from pathlib import Path

from fleet.sandbox import backend
from fleet.sandbox.rights import Mount, Network, Program, Rights

if __name__ == "__main__":
    name, argv, env, fields = json.loads(Path(sys.argv[1]).read_text())
    rights = Rights(*fields)
    rights = rights._replace(
        mounts=tuple(Mount(*mount) for mount in rights.mounts),
        network=Network(rights.network[0], *map(tuple, rights.network[1:])),
    )
    started = Future()
    for number, action in ((signal.SIGINT, "interrupt"), (signal.SIGTERM, "kill")):  # which may come before it returns
        act = operator.methodcaller(action)
        signal.signal(number, lambda *_, act=act: started.add_done_callback(lambda done: act(done.result())))
    started.set_result(process := backend(name).start(Program(argv, env, 0, 1, 2), rights, os.environ))
    code = process.wait()
    print(process.stopped or "", end="", file=sys.stderr)
    sys.exit(code)
