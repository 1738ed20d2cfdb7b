"""Time close_pairs on an input drawn from FLEET_SEED, so that no answer can be stored in advance."""

import os
import random
import time

from pairs import close_pairs

values = random.Random(os.environ.get("FLEET_SEED")).choices(range(100_000), k=1500)
start = time.process_time()
close_pairs(values, 5000)
print(f"METRIC milliseconds={(time.process_time() - start) * 1000:.4f}")
