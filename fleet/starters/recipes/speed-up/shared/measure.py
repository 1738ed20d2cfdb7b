"""Runs a command, and prints its CPU time, its wall-clock time and the peak memory of its largest process."""

import resource
import subprocess
import sys
import time

start = time.perf_counter()
if code := subprocess.run(sys.argv[1:], stdout=sys.stderr).returncode:
    sys.exit(code)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"METRIC wall_seconds={time.perf_counter() - start}")
print(f"METRIC cpu_seconds={used.ru_utime + used.ru_stime}")
print(f"METRIC memory_mb={used.ru_maxrss / (2**20 if sys.platform == 'darwin' else 2**10)}")
