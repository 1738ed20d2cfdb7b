"""The circle-packing example is only as trustworthy as its scorer is strict."""

import json
import math
import subprocess
import sys
from pathlib import Path

import pytest

from fleet.tasks.search.metric import read_metric

SCORER = Path(__file__).parents[2] / "examples/circle-packing/score.py"
TOUCHING = [[(n % 8 * 2 + 1) / 16, (n // 8 * 2 + 1) / 16, 1 / 16] for n in range(26)]


def score(folder, circles):
    (folder / "circles.json").write_text(json.dumps(circles))
    environment = {"FLEET_ARTIFACTS": str(folder)}
    return subprocess.run([sys.executable, SCORER], env=environment, capture_output=True, text=True)


def test_circles_may_touch(tmp_path):
    assert read_metric(score(tmp_path, TOUCHING).stdout, None).value == 26 / 16


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        ([[3 / 16, 7 / 16, math.nextafter(1 / 16, 1)]], "overlap"),
        ([[0.9, 0.9, 0.11]], "inside the square"),
        ([[0.9, 0.9, -0.01]], "positive radius"),
        ([[0.9, 0.9, math.nan]], "finite"),
        ([], "list of 26"),
    ],
)
def test_an_invalid_packing_has_no_score(tmp_path, last, reason):
    result = score(tmp_path, TOUCHING[:-1] + last)
    assert (result.returncode, result.stdout) == (1, "")
    assert reason in result.stderr
