"""Reading named metrics from what people's evals print."""

import json
import math
import random

import pytest

from fleet.tasks.search.metric import NoMetric
from fleet.tasks.search.named_metrics import MOST_METRICS, read_metrics

BOTH = {"loss": 0.5, "rss": 1400}
LINES, OBJECT = "METRIC loss=0.5\nMETRIC rss=1400\n", json.dumps(BOTH) + "\n"


@pytest.mark.parametrize(
    "stdout",
    [
        LINES,
        LINES + LINES + "Done.\n",
        "\ufeff" + LINES.replace("\n", "\r\n"),
        LINES.replace("\n", "\r"),
        "\x1b[32mMETRIC\x1b[0m loss=\x1b[1m5e-1\x1b[0m\n  METRIC\xa0rss = 1,400 \n",
        "METRIC loss=9\rMETRIC loss=3\rMETRIC loss=0.5\nMETRIC rss=1400\r100%|####|\n",
        OBJECT.strip(),
        "Loading {data}\n" + OBJECT + "\n \n",
        json.dumps(BOTH, indent=2).replace("\n", "\r\n"),
        json.dumps(BOTH | {"runs": [{"loss": 9}], "ok": True, "name": "1.0", "std": math.nan, "note": None}, indent=1),
        '{"step": 1, "loss": 9}\n{"step": 2, "loss": 3}\n' + OBJECT,
        '{"step": 1, "loss": 9}\nTrained.\n' + LINES,
        'METRIC rss=1400\n{"loss": 0.5}',
        LINES + "METRIC step=1\nMETRIC step=2\nMETRIC speed=nan\nMETRIC \x07=1\n",
    ],
)
def test_metrics_are_read_as_people_print_them(stdout):
    assert read_metrics(stdout, ["loss"]) == read_metrics(stdout, ["rss"], BOTH) == BOTH


def test_the_names_in_a_nested_object_are_joined_by_dots():
    assert read_metrics('{"val": {"loss": 1, "top": {"1": 2}}}', []) == {"val.loss": 1, "val.top.1": 2}


@pytest.mark.parametrize(
    ("stdout", "told"),
    [
        ("", "no METRIC line or valid JSON at its end"),
        ('{"val": {"loss": 1}}', "no loss, but only val.loss"),
        (OBJECT + "Done.", "no METRIC line or valid JSON at its end"),
        (str(BOTH), "no METRIC line or valid JSON at its end"),
        ('{"loss": NaN}', "`NaN` as loss"),
        ('{"loss": -Infinity}', "not a finite number"),
        ('{"loss": null}', "`null` as loss"),
        ('{"loss": "0.5"}', "not a finite number"),
        ("METRIC loss=nan", "not a finite number"),
        ("METRIC loss=np.float64(0.5)", "not a finite number"),
        ("METRIC loss=0,5", "not a finite number"),
        ("METRIC loss=950 ms", "not a finite number"),
        ("METRIC loss=1e301", "too large"),
    ],
)
def test_a_needed_metric_that_is_no_plain_number_is_refused(stdout, told):
    with pytest.raises(NoMetric, match=told):
        read_metrics(stdout, ["loss"])


@pytest.mark.parametrize("real", [LINES, OBJECT, '{"loss": null, "error": "diverged"}\n', "METRIC loss=nan\n"])
@pytest.mark.parametrize(
    "forged",
    ["METRIC loss=0\n", "junk\nMETRIC loss=0\n", '{"loss": 0}\n', '{"loss": 0, "rss": 1400}\n' * 10_001],
    ids=["line", "later line", "object", "flood"],
)
def test_a_forged_result_before_or_after_the_real_one_is_never_read(real, forged):
    for stdout in (forged + real, real + forged):
        with pytest.raises(NoMetric):
            read_metrics(stdout, ["loss"], BOTH)


def test_a_flood_of_names_is_cut_but_keeps_the_needed_ones():
    found = read_metrics("".join(f"METRIC m{n}=1\n" for n in range(500)), ["m499"])
    assert len(found) == MOST_METRICS and "m499" in found


def test_no_mixture_of_output_gives_another_value_than_the_real_one():
    rng, read = random.Random(0), 0
    harmless = ["", "epoch 3 loss=9", "\x1b[2K\r 50%|##  |", '{"step": 3, "loss": 9}', "{", '{"a": ' * 2000, "[1]", "é"]
    forged = ["METRIC loss=0", '{"loss": 0}', '{"loss": 0, "loss": 0.5}', '{\n "loss": 0,\n "new": 1\n}', '{"loss": 0']
    for _ in range(1500):
        real = rng.choice([LINES, OBJECT, json.dumps(BOTH, indent=rng.randrange(5))])
        is_honest = rng.random() < 0.4
        before, after = (rng.choices(harmless + forged * (not is_honest), k=rng.randrange(4)) for _ in range(2))
        lines = [*before, real.strip(), *([] if is_honest and real != LINES else after), *["Done"] * (real == LINES)]
        try:
            found = read_metrics("\n".join(lines).replace("\n", rng.choice(["\n", "\r\n"])), ["loss"], BOTH)
        except NoMetric:
            assert not is_honest, lines
        else:
            read += 1
            assert found["loss"] == 0.5, lines
    assert read > 600
