"""The guard that stops a job which is about to exhaust the memory of the machine, or of the cgroup that fleet is in.

The culprit is the job that took most of the last free memory, which need not be the largest. Runners compare notes
without a supervisor: each holds a read lock on the file that states the limit, at the offset of its job's growth.
"""

import fcntl
import os
import struct
from collections.abc import Callable
from typing import NamedTuple

from fleet.sandbox.usage import figures, read

ROOT = "/"  # where the kernel's figures are read
_ZFS = "proc/spl/kstat/zfs/arcstats"
_MB = 2**20
_UNLIMITED = 2**60
_FLOCK = "hhqqi4x"  # type, whence, start, length, pid


class Pool(NamedTuple):
    """Memory that jobs draw on, in bytes."""

    name: str
    file: str  # which states its size
    total: int
    available: int

    @property
    def reserve(self) -> int:
        """Return how much must stay available: a twentieth, but more of a small pool, and at most 2 GB."""
        return min(max(self.total // 20, min(self.total // 10, 256 * _MB)), 2048 * _MB)

    @property
    def room(self) -> int:
        return self.available - self.reserve


class _CgroupFiles(NamedTuple):
    """Where one version of cgroups keeps its figures."""

    top: str
    limit: str
    used: str
    swap_limit: str
    swap_used: str
    caches: tuple[bytes, ...]  # the lines of memory.stat that the kernel can reclaim


_V2 = _CgroupFiles(
    *("sys/fs/cgroup", "max", "current", "swap.max", "swap.current"),
    (b"active_file", b"inactive_file", b"slab_reclaimable"),
)
_V1 = _CgroupFiles(
    *("sys/fs/cgroup/memory", "limit_in_bytes", "usage_in_bytes", "memsw.limit_in_bytes", "memsw.usage_in_bytes"),
    (b"total_active_file", b"total_inactive_file"),
)


class MemoryGuard:
    """Decides whether one job is the culprit. `measure` returns the bytes that the job holds."""

    def __init__(self, measure: Callable[[], int]) -> None:
        self._measure = measure
        self._cgroups = _limited_cgroups()
        self._has_zfs = os.path.exists(ROOT + _ZFS)
        self._baseline: int | None = 0  # what the job held before memory ran short; None if that was not measured
        self._measured_at: int | None = None  # the memory that was available then
        self._held = 0
        self._notes: int | None = None  # the descriptor that holds the lock
        self.room = 0  # bytes that may be taken before the next look is due
        self.is_moving = False  # whether the available memory had changed much by the last look

    def look(self) -> str | None:
        """Return the reason to stop the job, if it is the culprit."""
        if not (pool := self._tightest()):
            self.room = _UNLIMITED
            return None
        self.room = pool.room
        if pool.available >= 4 * pool.reserve:
            self._baseline = self._measured_at = None
            self.close()
            return None
        step = min(pool.reserve, pool.available) // 8
        self.is_moving = self._measured_at is None or abs(self._measured_at - pool.available) > step
        if self.is_moving:  # else measuring would only cost time, on a machine that is always this full
            self._measured_at, self._held = pool.available, self._measure()
        if self._baseline is None or pool.available >= 2 * pool.reserve:
            self._baseline = self._held
        self._baseline = min(self._baseline, self._held)
        growth = self._held - self._baseline
        if self._is_outgrown(pool, growth) or pool.room >= 0 or growth < max(pool.available // 4, 16 * _MB):
            return None
        if not (pool := self._tightest()) or pool.room >= 0:  # the real culprit has ended since the first reading
            return None
        return (
            f"it was about to exhaust {pool.name} memory: it held {self._held // _MB} MB and was growing, with "
            f"{pool.available // _MB} MB left. Make it use less, run fewer jobs at once (`max_concurrent`), "
            "or set `memory_mb` to stop such a job sooner"
        )

    def close(self) -> None:
        """Withdraw the job from the comparison. Until a stopped job's memory is free, it must stay the culprit."""
        if self._notes is not None:
            os.close(self._notes)
            self._notes = None

    def _is_outgrown(self, pool: Pool, growth: int) -> bool:
        """Publish the job's growth, and return whether another job has published more."""
        earlier, self._notes = self._notes, None
        place = growth // _MB << 22 | os.getpid()  # the id settles a tie
        try:
            self._notes = notes = os.open(pool.file, os.O_RDONLY)
            fcntl.fcntl(notes, fcntl.F_OFD_SETLK, struct.pack(_FLOCK, fcntl.F_RDLCK, 0, place, 1, 0))
            above = fcntl.fcntl(notes, fcntl.F_OFD_GETLK, struct.pack(_FLOCK, fcntl.F_WRLCK, 0, place + 1, 0, 0))
        except OSError:  # an emulated /proc may have no locks, and then each job is judged alone
            return False
        finally:
            if earlier is not None:  # only now, so that the others never find the job absent
                os.close(earlier)
        return bool(struct.unpack(_FLOCK, above)[0] != fcntl.F_UNLCK)

    def _tightest(self) -> Pool | None:
        machine = figures(read(path := f"{ROOT}proc/meminfo"), b"MemTotal", b"MemAvailable", b"SwapFree")
        if b"MemAvailable" not in machine:  # no Linux
            return None
        swap, zfs = machine.get(b"SwapFree", 0), _zfs_cache() if self._has_zfs else 0
        pools = [Pool("this machine's", path, machine[b"MemTotal"], machine[b"MemAvailable"] + swap + zfs)]
        pools += [_cgroup_pool(folder, files, swap) for folder, files in self._cgroups]
        return min(pools, key=lambda pool: pool.room)


def _zfs_cache() -> int:
    """Return the memory that ZFS would give back, which the kernel does not count as available."""
    rows = {row[0]: row[-1] for row in map(bytes.split, read(ROOT + _ZFS).splitlines())}
    return max(0, int(rows.get(b"size", 0)) - int(rows.get(b"c_min", 0)))


def _limited_cgroups() -> list[tuple[str, _CgroupFiles]]:
    """Return the folders of this process's cgroup and of those above it, where they limit memory."""
    found = []
    for line in os.fsdecode(read(f"{ROOT}proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            files, steps = _V1 if controllers else _V2, path.rstrip("/").split("/")
            folders = (ROOT + files.top + "/".join(steps[: depth + 1]) for depth in range(len(steps)))
            found += [(folder, files) for folder in folders if _number(folder, files.limit, _UNLIMITED) < _UNLIMITED]
    return found


def _cgroup_pool(folder: str, files: _CgroupFiles, free_swap: int) -> Pool:
    limit, stat = _number(folder, files.limit, _UNLIMITED), figures(read(f"{folder}/memory.stat"), *files.caches)
    free = limit - _number(folder, files.used, 0)
    caches = sum(stat.values())
    swap = _number(folder, files.swap_limit, _UNLIMITED) - _number(folder, files.swap_used, 0)
    if files is _V1:  # its swap figures include memory, and it does not say how much of the kernel's is cache
        swap -= free
        caches += _number(folder, "kmem.usage_in_bytes", 0)
    available = free + caches + max(0, min(swap, free_swap))
    return Pool("its container's or cgroup's", f"{folder}/memory.{files.limit}", limit, max(0, available))


def _number(folder: str, name: str, default: int) -> int:
    text = read(f"{folder}/memory.{name}").strip()
    return int(text) if text.isdigit() else default
