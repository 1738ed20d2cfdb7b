"""Whether jobs can run in an image, found out by running one there."""

import sys
from collections.abc import Mapping

from fleet.base.errors import FleetError
from fleet.base.text import one_line
from fleet.sandbox.container.engines import Engine
from fleet.sandbox.container.images import find
from fleet.sandbox.container.lending import LENT_PYTHON
from fleet.sandbox.probe import run_job
from fleet.sandbox.rights import Network

_TEST_JOB = (LENT_PYTHON, "-I", "-S", "-c", "open('ran', 'w'); print('ran')")


def find_engine(launcher: Mapping[str, str], image: str) -> Engine:
    """Return the engine that has an image, and run nothing in that. Raises FleetError with the fix."""
    if sys.platform != "linux":
        raise FleetError("`image` works only on Linux. Remove it, or run fleet in a Linux virtual machine.")
    engine = find(image, launcher).engine
    engine.require_usable()
    return engine


def check_image(launcher: Mapping[str, str], image: str, runtime: str | None, max_processes: int | None = None) -> str:
    """Run a trivial job with a network exit, and return its engine's version. Raises FleetError with the fix."""
    engine = find_engine(launcher, image)
    rights = {"image": image, "runtime": runtime, "max_processes": max_processes}
    code, said = run_job(launcher, "container", _TEST_JOB, {}, network=Network(hosts=("probe.invalid",)), **rights)
    if code or "ran" not in said.split():
        raise FleetError(
            f"A test job failed in the image {image} ({one_line(said, 400) or f'exit code {code}'}). "
            "Check that the image's /bin/sh works, and that programs may run from this machine's /tmp."
        )
    return engine.version()


def ask_version(launcher: Mapping[str, str], image: str, runtime: str | None, program: str, path: str | None) -> str:
    """Return what an agent CLI says of its version in an image. It is the image's own, or else the one that is lent."""
    env = {"PATH": path} if path else {}
    rights = {"image": image, "runtime": runtime, "agent_cli": program}
    code, said = run_job(launcher, "container", [program, "--version"], env, **rights)
    if code:
        raise FleetError(f"`{program}` does not run in the image {image} ({one_line(said, 400) or f'exit {code}'}).")
    return said
