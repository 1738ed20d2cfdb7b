"""The gate: close_pairs must agree with the definition, on edge cases and on random inputs."""

import itertools
import os
import random
import sys

from pairs import close_pairs

rng = random.Random(os.environ.get("FLEET_SEED"))
cases = [([], 1), ([5], 1), ([3, 1], 2), ([7, 7, 7], 0)]
cases += [(rng.choices(range(-30, 30), k=rng.randrange(40)), rng.randrange(10)) for _ in range(50)]

for values, distance in cases:
    expected = sum(abs(a - b) <= distance for a, b in itertools.combinations(values, 2))
    given = list(values)
    if (found := close_pairs(given, distance)) != expected:
        sys.exit(f"close_pairs({values}, {distance}) gave {found}, not {expected}")
    if given != values:
        sys.exit(f"close_pairs({values}, {distance}) changed its list")
