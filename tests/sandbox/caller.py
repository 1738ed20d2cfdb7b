"""A program that runs one job as a runner would, so that tests can be another user, or kill the caller."""

import json
import os
import sys

from fleet.sandbox import backend
from fleet.sandbox.rights import Mount, Network, Program, Rights

if __name__ == "__main__":
    name, argv, fields = json.loads(sys.argv[1])
    rights = Rights(*fields)
    rights = rights._replace(
        mounts=tuple(Mount(*mount) for mount in rights.mounts),
        network=Network(rights.network[0], *map(tuple, rights.network[1:])),
    )
    sys.exit(backend(name).start(Program(argv, {}, 0, 1, 2), rights, os.environ).wait())
