"""Print the sum of the radii in circles.json, or fail. It runs none of the candidate's code."""

import itertools
import json
import math
import os
import sys
from fractions import Fraction
from pathlib import Path

COUNT = 26


def is_circle(item):
    return (
        isinstance(item, list)
        and len(item) == 3
        and all(isinstance(number, float) and math.isfinite(number) for number in item)
    )


def score(packing):
    if not isinstance(packing, list) or len(packing) != COUNT or not all(map(is_circle, packing)):
        sys.exit(f"circles.json must be a list of {COUNT} [x, y, radius], all finite numbers")
    circles = [[Fraction(number) for number in circle] for circle in packing]  # no rounding to exploit
    for n, (x, y, radius) in enumerate(circles):
        if not 0 < radius <= min(x, y, 1 - x, 1 - y):
            sys.exit(f"circle {n} must have a positive radius and lie inside the square")
    for (m, a), (n, b) in itertools.combinations(enumerate(circles), 2):
        if (a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 < (a[2] + b[2]) ** 2:
            sys.exit(f"circles {m} and {n} overlap")
    return float(sum(radius for _, _, radius in circles))


if __name__ == "__main__":
    text = Path(os.environ["FLEET_ARTIFACTS"], "circles.json").read_text()
    print(f"METRIC sum_of_radii={score(json.loads(text, parse_int=float)):.9f}")
