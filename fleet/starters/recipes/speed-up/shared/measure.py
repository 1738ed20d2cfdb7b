"""Runs a command, and prints its time and the peak memory of its largest process."""

import resource
import subprocess
import sys
import time

start = time.perf_counter()
if code := subprocess.run(sys.argv[1:], stdout=sys.stderr).returncode:
    sys.exit(code)
print(f"METRIC seconds={time.perf_counter() - start}")
unit = 2**20 if sys.platform == "darwin" else 2**10
print(f"METRIC memory_mb={resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / unit}")
