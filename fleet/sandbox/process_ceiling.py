"""The kernel's ceiling on a job's processes and threads, which holds a fork bomb until a sample finds it."""

import contextlib
import os
import re
import resource
import subprocess

_SLACK = 128  # so that a job which passes its limit is seen to, and is not just refused a fork
_RESERVED_PIDS = 300  # a namespace hands these out only once
_NOBODY = 65534


def ceiling(max_processes: int) -> int:
    return max_processes + _SLACK


def impose(pid: int, max_processes: int) -> None:
    """Put the ceiling on a sandbox's process that has started nothing yet, if the kernel can count that job alone."""
    kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    most = ceiling(max_processes)
    with contextlib.suppress(OSError, OverflowError), contextlib.ExitStack() as held:  # then only samples hold it
        pids, users = (held.enter_context(open(f"/proc/{pid}/ns/{kind}", "rb")).fileno() for kind in ("pid", "user"))
        if kernel >= (5, 14) and not _is_ours(users, "user"):  # earlier ones count all of the user's processes
            now = resource.prlimit(pid, resource.RLIMIT_NPROC)[0]
            if now == resource.RLIM_INFINITY or most < now:
                resource.prlimit(pid, resource.RLIMIT_NPROC, (most, most))
        if kernel >= (6, 14) and os.geteuid() == 0 and not _is_ours(pids, "pid"):  # root is exempt from that limit
            _limit_pids(pids, most)


def _is_ours(namespace: int, kind: str) -> bool:
    return os.path.samestat(os.fstat(namespace), os.stat(f"/proc/self/ns/{kind}"))


def _limit_pids(namespace: int, most: int) -> None:
    """Leave a pid namespace only `most` ids to hand out.

    The writer has a capability but is not root. So a kernel with one pid_max for the whole machine would refuse it.
    """
    script = f"echo {_RESERVED_PIDS + most} >pid_max && echo {_RESERVED_PIDS} >ns_last_pid"
    enter = ["nsenter", f"--pid=/proc/self/fd/{namespace}"]
    drop = ["setpriv", f"--reuid={_NOBODY}", "--inh-caps=+sys_admin", "--ambient-caps=+sys_admin"]
    argv = [*enter, *drop, "/bin/sh", "-c", script]
    subprocess.run(argv, cwd="/proc/sys/kernel", env={}, pass_fds=[namespace], capture_output=True)
