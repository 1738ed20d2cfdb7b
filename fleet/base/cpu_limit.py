"""Running a computation that may never end, such as a user's regular expression, under a limit of CPU time.

A thread will not do: `re` holds the interpreter's lock while it matches, and nothing can stop it from outside.
A forked child starts in milliseconds, and needs nothing from the disk.
"""

import ctypes
import gc
import os
import pickle
import signal
import sys
from collections.abc import Callable
from typing import NoReturn, TypeVar, cast

T = TypeVar("T")
_GRACE = 1.0  # seconds, for code that is too busy to run a signal handler
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def within(seconds: float, compute: Callable[[], T]) -> T:
    """Return what `compute` returns in a child process, or raise what it raises. Safe to call from any thread.

    After `seconds` of CPU time, TimeoutError is raised inside it. Only the calling thread exists in the child, so
    `compute` must take no lock: import what it needs beforehand.
    """
    parent, (reader, writer) = os.getpid(), os.pipe()
    with open(reader, "rb") as pipe:
        try:
            if not (child := os.fork()):
                _run_child(parent, writer, seconds, compute)
        finally:
            os.close(writer)
        answer = pipe.read()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code == -signal.SIGVTALRM:
        raise TimeoutError
    if code:
        raise ChildProcessError(f"a child process of fleet's ended with status {code} before it gave its answer")
    value, failure = pickle.loads(answer)
    if failure:
        kind, args, attributes = failure
        error = kind.__new__(kind, *args)  # pickle would call __init__, whose parameters may be others
        error.args = args
        vars(error).update(attributes)
        raise error
    return cast(T, value)


def _run_child(parent: int, writer: int, seconds: float, compute: Callable[[], object]) -> NoReturn:
    """Run `compute` under the limit, write the pickled result or error to the pipe, and exit."""
    try:
        _detach(parent, writer)
        signal.signal(signal.SIGPROF, _time_out)
        signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds + _GRACE)
        try:
            signal.setitimer(signal.ITIMER_PROF, seconds)
            answer: object = compute(), None
        except Exception as error:
            answer = None, (type(error), error.args, vars(error))
        signal.signal(signal.SIGPROF, signal.SIG_IGN)
        with open(writer, "wb") as pipe:
            pickle.dump(answer, pipe)
        os._exit(0)
    finally:
        os._exit(1)


def _detach(parent: int, writer: int) -> None:
    """Let go of the parent's locks, objects and signals. On Linux, die with it; elsewhere the limit ends an orphan."""
    gc.freeze()  # a finalizer of the parent's garbage could end one of its processes
    signal.set_wakeup_fd(-1)
    os.closerange(0, writer)
    os.closerange(writer + 1, max(int(name) for name in os.listdir("/dev/fd")) + 1)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def _time_out(*_: object) -> NoReturn:
    raise TimeoutError
