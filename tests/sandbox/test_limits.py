"""`memory_mb`, `max_processes` and `cpu_seconds`. Each hog has a ceiling of its own, and exits 0 if nobody stops it."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import pytest

from fleet.sandbox import usage
from fleet.sandbox.limits import in_step
from fleet.sandbox.process_ceiling import ceiling

PYTHON = f"{sys.executable} -IS -c"
BURN = "import time\nwhile time.process_time() < {}: pass"


@pytest.fixture(params=["bwrap", "srt", "none"])
def each(request, machine):
    machine.backend = request.param
    return machine


def python(code):
    return [sys.executable, "-IS", "-c", "import mmap, os, signal, threading, time\n" + code]


def stopped(machine, script, **rights):
    """Returns why the job was stopped, or None if it ended well."""
    process = machine.start(script, 1, **rights)
    assert process.wait() == 0 or process.stopped
    return process.stopped


def test_memory_is_counted_over_all_of_a_jobs_processes(each):
    use = f"{PYTHON} 'import time; x = bytes([1]) * (30 << 20); time.sleep(20)'"
    assert stopped(each, f"({use} &); {use}", memory_mb=50) == "it passed its memory limit of 50 MB (`memory_mb`)"


def test_reserved_addresses_and_files_on_disk_do_not_count_and_shared_pages_count_once(machine):
    code = """
reserved = mmap.mmap(-1, 8 << 30, mmap.MAP_PRIVATE, 0)
inherited, maps = bytes([1]) * (20 << 20), []
for file in (os.open("/dev/shm/a", os.O_CREAT | os.O_RDWR), os.memfd_create("a")):
    os.write(file, inherited)
    maps.append(mmap.mmap(file, 0))
maps.append(mmap.mmap(os.open(os.path.realpath("/usr/bin/git"), os.O_RDONLY), 0, prot=mmap.PROT_READ))
os.fork(), os.fork()
[each.find(b"absent from them") for each in maps]
time.sleep(0.4)
"""
    assert stopped(machine, python(code), memory_mb=85) is None


@pytest.mark.parametrize(
    "script",
    [
        "head -c 60M /dev/zero >/dev/shm/a; sleep 20",
        "head -c 60M /dev/zero >/dev/a",  # and ends before any sample
        "unshare -rm sh -c 'mount -t tmpfs none /tmp && head -c 60M /dev/zero >$(mktemp); sleep 20'",
        python("file = os.memfd_create('a')\nfor _ in range(60): os.write(file, bytes(1 << 20))\ntime.sleep(20)"),
        python("shared = mmap.mmap(-1, 60 << 20)\nfor _ in range(60): shared.write(bytes(1 << 20))\ntime.sleep(20)"),
    ],
    ids=["shm", "left behind", "own tmpfs", "memfd", "shared map"],
)
def test_memory_outside_a_heap_counts(machine, script):
    assert "`memory_mb`" in stopped(machine, script, memory_mb=40)


def test_a_temporary_folder_counts_if_it_is_in_memory(machine):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as machine.private_tmp:
        assert "`memory_mb`" in stopped(machine, "head -c 30M /dev/zero >$(mktemp); sleep 20", memory_mb=20)


def test_a_job_may_have_as_many_processes_as_its_limit_and_no_thread_more(each):
    code = """
for _ in range(4): threading.Thread(target=time.sleep, args=[20], daemon=True).start()
time.sleep(0.35)
open("within", "w")
os.system("exec sleep 20")
"""
    reason = stopped(each, python(code), max_processes=5)
    assert reason == "it passed its limit of 5 processes and threads (`max_processes`)"
    assert (each.private_tmp / "within").exists()


def test_the_kernel_holds_a_fork_bomb_that_no_sample_sees(anyone):
    """The caller is stopped, and its watch with it."""
    code = """
print(flush=True); input()
try:
    for count in range(250): threading.Thread(target=time.sleep, args=[20], daemon=True).start()
except RuntimeError: pass
print(count, flush=True); time.sleep(20)
"""
    before = usage.read("/proc/sys/kernel/pid_max")
    argv = anyone.caller(python(code), max_processes=10)
    with subprocess.Popen(
        argv, env=anyone.launcher, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as caller:
        caller.stdout.readline()
        caller.send_signal(signal.SIGSTOP)
        caller.stdin.write(b"\n")
        count = int(caller.stdout.readline())
        caller.send_signal(signal.SIGCONT)
    kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    has_ceiling = kernel >= ((6, 14) if anyone.user == "root" and os.getuid() == 0 else (5, 14))
    assert 10 < count <= (ceiling(10) + 1 if has_ceiling else 249)
    assert caller.returncode == 137 and usage.read("/proc/sys/kernel/pid_max") == before


def test_cpu_time_is_counted_over_children_that_have_ended(each):
    script = f"for n in 1 2 3 4 5 6 7 8; do {PYTHON} '{BURN.format(0.05)}'; done; sleep 20; touch finished"
    assert stopped(each, script, cpu_seconds=0.3) == "it passed its limit of 0.3 s of CPU time (`cpu_seconds`)"
    assert not (each.private_tmp / "finished").exists()


def test_cpu_time_of_orphans_counts(machine):
    script = f"for n in 1 2 3 4; do ({PYTHON} '{BURN.format(0.08)}' &) | cat; done; sleep 20; touch finished"
    assert "`cpu_seconds`" in stopped(machine, script, cpu_seconds=0.25)
    assert not (machine.private_tmp / "finished").exists()


def test_the_clock_keeps_the_time_of_a_process_that_nobody_waited_for():
    def member(pid, cpu, children_cpu=0):
        return usage.ProcessSample(pid, -1, 1, 0, cpu, children_cpu)

    clock = usage.CpuClock()
    assert clock.seconds([member(1, 1), member(2, 4)]) == 5
    assert clock.seconds([member(1, 1, children_cpu=4)]) == 5
    assert clock.seconds([member(1, 1, children_cpu=4), member(3, 2)]) == 7
    assert clock.seconds([member(1, 2, children_cpu=4)]) == 8


def test_a_job_that_passes_its_cpu_time_and_ends_before_a_sample_has_failed(either):
    assert "`cpu_seconds`" in stopped(either, python(BURN.format(0.03)), cpu_seconds=0.02)
    assert stopped(either, "sleep 0.3", cpu_seconds=0.2) is None


def test_the_figures_that_macos_gets_from_psutil_agree_with_linuxs():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as cat:
        cat.stdin.write(b"\n")
        cat.stdout.readline()
        ours, theirs = usage._from_proc(cat.pid), usage._from_psutil(cat.pid)
    assert (ours.threads, ours.cpu) == (theirs.threads, theirs.cpu)
    assert ours.resident == pytest.approx(theirs.resident, abs=2**21)
    assert usage._from_proc(cat.pid) is usage._from_psutil(cat.pid) is None


def test_a_job_that_cannot_be_watched_is_stopped(machine, monkeypatch):
    monkeypatch.setattr(usage, "sample", lambda pids: 1 / 0)
    assert "could not watch its limits" in stopped(machine, "sleep 20", cpu_seconds=100)


def test_the_kernel_would_kill_a_job_before_fleet(each):
    assert each.output("cat /proc/self/oom_score_adj") == "1000"


@pytest.mark.parametrize(("asked", "slept"), [(0.25, 0.25), (1.5, 0.75), (5.5, 3.75), (10, 8.75)])
def test_a_long_sleep_is_cut_short_to_end_with_those_of_other_runners(monkeypatch, asked, slept):
    monkeypatch.setattr("fleet.sandbox.limits.time", SimpleNamespace(monotonic=lambda: 101.25))
    assert in_step(asked) == slept
