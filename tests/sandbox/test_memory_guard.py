"""The guard on the machine's memory, with a folder that stands in for the kernel's figures."""

import pytest

from fleet.sandbox import memory_guard
from fleet.sandbox.memory_guard import MemoryGuard
from fleet.sandbox.rights import Mount
from tests.sandbox.test_limits import python
from tests.sandbox.test_processes import start

MB = 2**20
MEMINFO = "MemTotal: 2048000 kB\nMemAvailable: {:9} kB\nSwapFree: {:9} kB\n"  # so 200 MB are kept in reserve


class Kernel:
    def __init__(self, machine):
        self.machine, self.jobs = machine, []
        self.leave(1900)

    def file(self, name, text):
        return self.machine.file(f"kernel/{name}", str(text))

    def leave(self, megabytes, swap=0):
        self.meminfo = self.file("proc/meminfo", MEMINFO.format(megabytes << 10, swap << 10))

    def stopped(self, *moments):
        """Each moment is the MB available, and then what each job holds. Returns the jobs that are stopped."""
        held = [0] * (len(moments[0]) - 1)
        self.jobs = [MemoryGuard(lambda index=index: held[index] * MB) for index in range(len(held))]
        found = set()
        for available, *held[:] in moments:
            self.leave(available)
            found |= {index for index, job in enumerate(self.jobs) if job.look()}
        return found


@pytest.fixture
def kernel(machine, monkeypatch):
    monkeypatch.setattr(memory_guard, "ROOT", f"{machine.top}/kernel/")
    yield (kernel := Kernel(machine))
    for job in kernel.jobs:
        job.close()


def test_a_real_hog_is_stopped_and_its_larger_sibling_is_not(either, kernel):
    kernel.leave(900)
    steady = "x = bytes([1]) * (150 << 20); print(flush=True)\nwhile not os.path.exists('done'): time.sleep(0.02)"
    sibling, output = start(either, python(steady), 1)
    grow = f"""
held = []
time.sleep(0.4)
for available in (700, 600, 500, *range(450, 0, -20)):
    held.append(bytes([1]) * (6 << 20))
    with open("{kernel.meminfo}", "r+") as file: file.write({MEMINFO!r}.format(available << 10, 0))
    time.sleep(0.04)
time.sleep(20)
"""
    done, either.private_tmp = either.private_tmp / "done", either.file("other/tmp/file").parent
    hog = either.start(python(grow), 1, mounts=(Mount(str(kernel.meminfo), str(kernel.meminfo), True),))
    hog.wait()
    done.touch()
    with output:
        assert (sibling.wait(), sibling.stopped) == (0, None)
    assert "about to exhaust this machine's memory" in hog.stopped and "`memory_mb`" in hog.stopped


@pytest.mark.parametrize(
    ("moments", "stopped"),
    [
        ([(700, 900, 0), (400, 900, 300), (300, 920, 380), (150, 970, 480)], {1}),
        ([(700, 900, 0), (400, 900, 300), (210, 900, 490)], set()),
        ([(700, 900, 50), (400, 900, 50), (100, 905, 52), (20, 905, 52)], set()),
        ([(1900, 0, 10), (150, 900, 800), (70, 900, 880)], {1}),
        ([(150, 100)], {0}),
    ],
    ids=[
        "of two that grow",
        "the reserve is whole",
        "another program took it",
        "between two looks",
        "begun when short",
    ],
)
def test_only_the_job_that_took_the_last_memory_is_stopped(kernel, moments, stopped):
    assert kernel.stopped(*moments) == stopped


def test_the_next_job_can_be_stopped_only_once_the_culprit_is_gone(kernel):
    assert kernel.stopped((400, 0, 0), (250, 100, 50), (100, 190, 110)) == {0}
    kernel.jobs[0].close()
    assert kernel.jobs[1].look()


def test_without_locks_each_job_is_judged_alone(kernel, monkeypatch):
    monkeypatch.setattr(memory_guard.fcntl, "F_OFD_SETLK", 9999)
    assert kernel.stopped((400, 900, 0), (100, 900, 300)) == {1}


def test_a_job_is_not_measured_while_memory_is_plentiful_or_steady(kernel):
    measured = []
    kernel.jobs = [guard := MemoryGuard(lambda: measured.append(1) or 0)]
    for available, expected in ((1900, 0), (900, 0), (500, 1), (495, 1), (505, 1), (300, 2)):
        kernel.leave(available)
        assert (guard.look(), len(measured), guard.room) == (None, expected, (available - 200) * MB)


def test_swap_and_the_cache_of_zfs_count_as_available(kernel):
    kernel.leave(100, swap=500)
    kernel.file("proc/spl/kstat/zfs/arcstats", f"name type data\nc_min 4 {100 * MB}\nsize 4 {400 * MB}\n")
    guard = MemoryGuard(lambda: 1000 * MB)
    assert (guard.look(), guard.room) == (None, 700 * MB)


@pytest.mark.parametrize(
    ("line", "folder", "limit", "used", "cache"),
    [
        ("0::/pod/job", "pod", "max", "current", "inactive_file"),
        ("0::/", ".", "max", "current", "active_file"),
        ("4:memory:/docker/unseen\n0::/", "memory", "limit_in_bytes", "usage_in_bytes", "total_inactive_file"),
    ],
)
def test_a_cgroups_limit_is_guarded_but_its_cache_is_not_held_against_it(kernel, line, folder, limit, used, cache):
    kernel.file("proc/self/cgroup", line)
    kernel.file("sys/fs/cgroup/pod/job/memory.max", "max\n")
    for name, text in ((limit, 1000 * MB), (used, 990 * MB), ("stat", f"{cache} {300 * MB}")):
        kernel.file(f"sys/fs/cgroup/{folder}/memory.{name}", text)
    held = iter([400 * MB, 900 * MB])
    kernel.jobs = [guard := MemoryGuard(lambda: next(held))]
    assert (guard.look(), guard.room) == (None, 210 * MB)
    kernel.file(f"sys/fs/cgroup/{folder}/memory.stat", f"{cache} 0")
    assert "cgroup's memory: it held 900 MB and was growing, with 10 MB left" in guard.look()


def test_jobs_can_compare_their_growth_on_a_real_file_of_the_kernels():
    pool = memory_guard.Pool("", "/proc/version", 0, 0)
    small, large = MemoryGuard(int), MemoryGuard(int)
    assert not large._is_outgrown(pool, 2**50) and small._is_outgrown(pool, 2**49)
    large.close()
    assert not small._is_outgrown(pool, 2**49)
    small.close()
