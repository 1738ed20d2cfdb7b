"""Pack circles by letting them grow while overlaps push them apart."""

import itertools
import json
import math
import os
import random
from pathlib import Path

COUNT = 26
SEED = 0
STEPS = 100
PRESSURE = 0.2


def relax(circles, pressure):
    """One step of gradient descent on the squared overlaps, less a reward for each radius."""
    forces = [[0.0, 0.0, pressure] for _ in circles]
    for (a, on_a), (b, on_b) in itertools.combinations(zip(circles, forces, strict=True), 2):
        distance = math.hypot(a[0] - b[0], a[1] - b[1])
        if (overlap := a[2] + b[2] - distance) > 0:
            for axis in (0, 1):
                push = overlap * (a[axis] - b[axis]) / distance
                on_a[axis] += push
                on_b[axis] -= push
            on_a[2] -= overlap
            on_b[2] -= overlap
    for circle, force in zip(circles, forces, strict=True):
        for axis in (0, 1):
            low, high = max(0, circle[2] - circle[axis]), max(0, circle[2] + circle[axis] - 1)
            force[axis] += low - high
            force[2] -= low + high
        for index in range(3):
            circle[index] += 0.15 * force[index]
        circle[2] = max(circle[2], 0.01)


def shrink_to_fit(circles):
    for circle in circles:
        x, y, radius = circle
        circle[2] = min(radius, x, y, 1 - x, 1 - y)
    for a, b in itertools.combinations(circles, 2):
        scale = min(1, math.dist(a[:2], b[:2]) / (a[2] + b[2]))
        a[2] *= scale
        b[2] *= scale
    return [[x, y, radius - 1e-12] for x, y, radius in circles]


def pack():
    rng = random.Random(SEED)
    circles = [[rng.uniform(0.1, 0.9), rng.uniform(0.1, 0.9), 0.05] for _ in range(COUNT)]
    for step in range(STEPS):
        relax(circles, PRESSURE * (1 - step / STEPS) ** 3)
    return shrink_to_fit(circles)


if __name__ == "__main__":
    Path(os.environ["FLEET_ARTIFACTS"], "circles.json").write_text(json.dumps(pack()))
