import fcntl
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from fleet.base.cpu_limit import within
from fleet.spec.diagnostics import BadValue
from tests.support.fleets import until


def for_ever():
    re.match(r"(a+)+$", "a" * 99 + "b")


def test_threads_each_get_their_own_answer():
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda n: within(60, lambda: str(n) * 100_000), range(32))
    assert list(answers) == [str(n) * 100_000 for n in range(32)]


def test_an_error_comes_back_whole():
    def refuse():
        raise BadValue("the cause", "the fix")

    with pytest.raises(BadValue, match="the cause") as raised:
        within(60, refuse)
    assert raised.value.fix == "the fix"


@pytest.mark.parametrize("compute", [for_ever, lambda: sum(range(10**15))], ids=["a match", "deaf to signals"])
def test_the_limit_ends_a_computation_that_a_thread_started(compute):
    with ThreadPoolExecutor() as pool, pytest.raises(TimeoutError):
        pool.submit(within, 0.05, compute).result()


def test_a_child_that_is_killed_is_not_taken_for_a_slow_one():
    with pytest.raises(ChildProcessError):
        within(60, lambda: os.kill(os.getpid(), signal.SIGKILL))


def test_the_child_holds_none_of_its_parents_locks(tmp_path):
    with open(tmp_path / "lock", "w") as lock, pytest.raises(OSError, match="Bad file descriptor"):
        within(60, lambda: fcntl.flock(lock, fcntl.LOCK_EX))


def test_the_child_dies_with_its_parent():
    code = "from fleet.base.cpu_limit import within; within(1000, lambda: sum(range(10**15)))"
    with subprocess.Popen([sys.executable, "-c", code]) as parent:
        (child,) = until(psutil.Process(parent.pid).children)
        until(lambda: child.cpu_times().user > 0.05)
        parent.kill()

    def has_ended():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert until(has_ended)
