import gc
import os
import signal
import subprocess
import sys
import tempfile

import pytest
from hypothesis import settings

from tests.support.containers import podman
from tests.support.fleets import TOP, Fleet

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Spare the garbage collector the thousands of tests and modules, which it would walk again and again."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def interruptible_children():
    """A script's `&` makes a program ignore these signals. Children would inherit that, but not a handler."""
    for number in (signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session")
def warm():
    """A command line that runs fleet with its imports done."""
    script, env = TOP / "tests/support/warm.py", {"PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
    with tempfile.TemporaryDirectory(prefix="fleet-warm-", dir="/tmp") as folder:  # short, for a socket
        argv = [sys.executable, "-P", script, f"{folder}/socket"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}  # as a command has
        with subprocess.Popen(argv, env=env, text=True, **pipes) as server:
            assert server.stdout.readline() == "ready\n", server.communicate()[0]
            yield [sys.executable, "-I", "-S", str(script.with_name("warm_call.py")), f"{folder}/socket"]


@pytest.fixture(scope="session")
def rootless_podman():
    with podman("ordinary") as engine:
        yield engine


@pytest.fixture(scope="session")
def root_podman():
    """For gVisor, which needs root where a user has no subordinate ids."""
    with podman("root") as engine:
        yield engine


@pytest.fixture
def make_fleet(tmp_path, warm):
    """Makes fleets at paths below the test's folder. They share a home, and are killed afterwards."""
    made = []

    def make(path="crew"):
        made.append(Fleet(tmp_path / path, tmp_path / "home", tmp_path / f"signals-{len(made)}", warm))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def fleet(make_fleet):
    return make_fleet()
