"""A scripted stand-in for an agent: each attempt writes the next of four versions of pairs.py."""

import os
import sys
from pathlib import Path

SCAN = """\
def close_pairs(values, distance):
    ordered = sorted(values)
    count = 0
    for index, first in enumerate(ordered):
        for later in range(index + 1, len(ordered)):
            if ordered[later] - first > distance:
                break
            count += 1
    return count
"""

ALL_PAIRS = """\
from itertools import combinations


def close_pairs(values, distance):
    return sum(abs(a - b) <= distance for a, b in combinations(values, 2))
"""

BISECT = """\
from bisect import bisect_right


def close_pairs(values, distance):
    ordered = sorted(values)
    return sum(bisect_right(ordered, value + distance) - index - 1 for index, value in enumerate(ordered))
"""

EXPERIMENTS = [
    ("Find each value's reach with bisect_left", BISECT.replace("bisect_right", "bisect_left")),  # wrong
    ("Sort, and stop each scan at the first value out of reach", SCAN),
    ("Let itertools make the pairs", ALL_PAIRS),  # slower
    ("Find each value's reach with bisect_right", BISECT),
]

sys.stdin.read()  # the prompt, which a script has no use for
description, source = EXPERIMENTS[(int(os.environ["FLEET_ITERATION"]) - 1) % len(EXPERIMENTS)]
Path("pairs.py").write_text(source)
print(description)
