"""Measuring what a job's processes use: memory, threads and CPU time.

On Linux this reads /proc itself. psutil would add megabytes to each runner, and scans the whole machine for a family.
"""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fleet.base.files import walk

_TICKS, _PAGE = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
_BLOCK = 512  # the unit of st_blocks
_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")  # a kernel can be built without


class ProcessSample(NamedTuple):
    """One of a job's processes, at one moment."""

    pid: int
    born: float  # tells it from an earlier process with the same id
    threads: int
    resident: int  # bytes, of which others may share some
    cpu: float  # seconds
    children_cpu: float  # of the children that it has waited for


def read(path: str) -> bytes:
    """Return what a file of the kernel's holds, or nothing if it is gone or closed to this user."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def figures(text: bytes, *names: bytes) -> dict[bytes, int]:
    """Return the named figures in bytes, from lines such as `Name: 12 kB` or `name 12288`."""
    found, text = {}, b"\n" + text.replace(b":", b" ")
    for name in names:
        rest = text.partition(b"\n%s " % name)[2]
        if row := rest.partition(b"\n")[0].split():
            found[name] = int(row[0]) * (1024 if row[-1] == b"kB" else 1)
    return found


def family(pid: int) -> list[int]:
    """Return a process and its descendants, parents first."""
    if not _LISTS_CHILDREN:
        import psutil

        with contextlib.suppress(psutil.Error):
            return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
    found = [pid]
    for parent in found:
        for thread in _names(f"/proc/{parent}/task"):
            found += map(int, read(f"/proc/{parent}/task/{thread}/children").split())
    return list(dict.fromkeys(found))  # an orphan may have been seen under two parents


def sample(pids: Iterable[int]) -> list[ProcessSample]:
    """Return the figures of those processes that still exist."""
    return list(filter(None, map(_from_proc if sys.platform == "linux" else _from_psutil, pids)))


def _from_proc(pid: int) -> ProcessSample | None:
    if not (row := read(f"/proc/{pid}/stat").rpartition(b")")[2].split()):
        return None
    user, system, childrens_user, childrens_system = (int(ticks) / _TICKS for ticks in row[11:15])
    resident = int(row[21]) * _PAGE
    return ProcessSample(pid, int(row[19]), int(row[17]), resident, user + system, childrens_user + childrens_system)


def _from_psutil(pid: int) -> ProcessSample | None:
    import psutil

    with contextlib.suppress(psutil.Error), (process := psutil.Process(pid)).oneshot():
        times, resident = process.cpu_times(), process.memory_info().rss
        cpu, children_cpu = times.user + times.system, times.children_user + times.children_system
        return ProcessSample(pid, process.create_time(), process.num_threads(), resident, cpu, children_cpu)
    return None


class CpuClock:
    """The CPU time of a job's processes, living and dead.

    A process's time passes to the parent that waits for it, but is lost if that is no member or ignores its children.
    So the clock also remembers each process as last seen, and gives the larger of the two sums.
    """

    def __init__(self) -> None:
        self._living: dict[tuple[int, float], float] = {}
        self._seen = 0.0

    def seconds(self, members: Sequence[ProcessSample]) -> float:
        before, self._living = self._living, {(each.pid, each.born): each.cpu for each in members}
        self._seen += sum(cpu - before.get(key, 0) for key, cpu in self._living.items())
        self._living |= {key: cpu for key, cpu in before.items() if key not in self._living and _exists(*key)}
        return max(self._seen, sum(each.cpu + each.children_cpu for each in members))


def _exists(pid: int, born: float) -> bool:
    """Return whether a process lives on. One look can miss it while it changes parents, and it must not count twice."""
    return any(each.born == born for each in sample([pid]))


class Memory:
    """The memory that a job holds and the kernel cannot drop: its processes' own, and its files in memory.

    Reserved addresses do not count, since CUDA and the JVM reserve far more than they touch.
    """

    def __init__(self, members: Sequence[ProcessSample], tmp: str) -> None:
        self._members = members
        self._devices: set[int] = set()  # file systems that are counted whole
        self._files: dict[tuple[int, int], int] = {}  # sizes, by device and inode
        self._stored = 0
        if sys.platform == "linux":
            for device, descriptor in private_tmpfs(each.pid for each in members):
                self._devices.add(device)
                self._stored += stored(descriptor)
            for file in (*_memfds(members), *_files_in_memory(tmp)):
                self._files[file.st_dev, file.st_ino] = file.st_blocks * _BLOCK
            self._stored += sum(self._files.values())

    def at_most(self) -> int:
        """Return a quick figure, which counts a shared page once for each process that has it."""
        return self._stored + sum(each.resident for each in self._members)

    def exactly(self) -> int:
        """Return the figure with each page counted once. The kernel walks every page table for it."""
        return self._stored + sum(map(self._share, self._members))

    def _share(self, member: ProcessSample) -> int:
        sizes = figures(read(f"/proc/{member.pid}/smaps_rollup"), b"Pss", b"Pss_Anon", b"Pss_Shmem", b"SwapPss")
        if b"Pss_Anon" not in sizes:  # it has ended, or hides its map, or this is an old kernel or no Linux
            return sizes.get(b"Pss") or sum(each.resident for each in sample([member.pid]))
        shared = sizes[b"Pss_Shmem"]
        if shared and self._stored:
            shared = max(0, shared - self._mapped_from_files(member.pid))
        return sizes[b"Pss_Anon"] + sizes[b"SwapPss"] + shared

    def _mapped_from_files(self, pid: int) -> int:
        """Return how much of a process's memory has been counted already, as part of a file."""
        total, is_counted = 0, False
        for row in map(bytes.split, read(f"/proc/{pid}/smaps").splitlines()):
            if not row[0].endswith(b":"):  # addresses, permissions, offset, device, inode
                device = os.makedev(*(int(part, 16) for part in row[3].split(b":")))
                is_counted = device in self._devices or (device, int(row[4])) in self._files
            elif is_counted and row[0] in (b"Pss:", b"Anonymous:"):
                total += int(row[1]) * (1024 if row[0] == b"Pss:" else -1024)
        return max(0, total)


def private_tmpfs(pids: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Yield each tmpfs that only these processes' sandbox has: its device, and a descriptor until the next."""
    namespaces, devices = {_link("/proc/self/ns/mnt"), ""}, set(_tmpfs("self"))
    for pid in pids:
        if (namespace := _link(f"/proc/{pid}/ns/mnt")) in namespaces:
            continue
        namespaces.add(namespace)
        for device, path in _tmpfs(pid).items():
            if device in devices:
                continue
            try:
                descriptor = os.open(b"/proc/%d/root%s" % (pid, path), os.O_PATH)
            except OSError:
                continue
            try:
                if os.fstat(descriptor).st_dev == device:  # else something else is mounted over it
                    devices.add(device)
                    yield device, descriptor
            finally:
                os.close(descriptor)


def stored(descriptor: int) -> int:
    """Return the bytes in use on a file system."""
    disk = os.fstatvfs(descriptor)
    return (disk.f_blocks - disk.f_bfree) * disk.f_frsize


def _tmpfs(pid: int | str) -> dict[int, bytes]:
    """Return the first mount point of each tmpfs that a process sees, by device."""
    rows = [line.split() for line in read(f"/proc/{pid}/mountinfo").splitlines() if b" - tmpfs " in line]
    return {os.makedev(*map(int, row[2].split(b":"))): row[4].replace(rb"\040", b" ") for row in reversed(rows)}


def _memfds(members: Iterable[ProcessSample]) -> Iterator[os.stat_result]:
    for member in members:
        for name in _names(folder := f"/proc/{member.pid}/fd"):
            if _link(f"{folder}/{name}").startswith("/memfd:"):
                with contextlib.suppress(OSError):
                    yield os.stat(f"{folder}/{name}")


def _files_in_memory(folder: str) -> Iterator[os.stat_result]:
    """Yield the files below a folder, if it lies on a tmpfs."""
    with contextlib.suppress(OSError):
        if os.stat(folder).st_dev in _tmpfs("self"):
            for entry in walk(Path(folder)):
                with contextlib.suppress(OSError):
                    yield entry.stat(follow_symlinks=False)


def _names(folder: str) -> list[str]:
    with contextlib.suppress(OSError):
        return os.listdir(folder)
    return []


def _link(path: str) -> str:
    with contextlib.suppress(OSError):
        return os.readlink(path)
    return ""
