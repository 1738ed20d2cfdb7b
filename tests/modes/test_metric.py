import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.modes.autoresearch.metric import NoMetric, read_metric

SCORE = r"score: (\S+)"


@pytest.mark.parametrize(
    ("stdout", "regex", "value"),
    [
        ("42", None, 42),
        ("\ufeff-1.5e-3\r\n", None, -0.0015),
        ("step 1\n  +.5  \ndone in 3 s\n", None, 0.5),
        ("10%\r100%\r7.\n", None, 7),
        ("METRIC val_bpb=0.99\n", None, 0.99),
        ("2\n2.0\nMETRIC a=2e0\n", None, 2),
        ("1\nscore: 3\n2\n", SCORE, 3),
        ("best: 1\nval: 2\r\n", r"^val:(.*)$", 2),
        ("loss\nloss 4\n", r"loss(?: (\d))?", 4),
        ("\x1b[1;32m0.5\x1b[0m\n", None, 0.5),
        ("score: \x1b[32m7\x1b[0m\n", SCORE, 7),
        ("accuracy: 9.5e-05\n", r"accuracy: ([0-9.]+)", 9.5e-05),
        ("accuracy: 9.5e-05 (n=3)\n", r"accuracy: ([0-9.]+).*", 9.5e-05),
        ("Final accuracy: 0.95.\n", r"accuracy: ([0-9.]+)", 0.95),
        ("score: 1,002.5\n", SCORE, 1002.5),
        ("time: 5elapsed\n", r"time: ([0-9.]+)", 5),
        ("run-3 ms\n", r"([0-9.]+) ms", 3),
        ("loss,5,100\n", r"loss,([0-9.]+)", 5),
        ("5,100\n", r"^([0-9.]+),", 5),
        ("5,100\n", r",([0-9.]+)$", 100),
        ("1,100\n2\n", None, 2),
    ],
)
def test_one_value_is_read(stdout, regex, value):
    assert read_metric(stdout, regex) == value


@pytest.mark.parametrize(
    ("stdout", "regex", "reason"),
    [
        (" \n", None, "nothing on stdout"),
        ("step 1\nscore: 3\n\n", None, "no line .* is a number.* the last is `score: 3`"),
        ("ops: 1,002\n", r"ops: ([0-9.]+)", "only `1` of a number in `ops: 1,002`"),
        ("1,002.5 ms\n", r"([0-9.]+) ms", "only `002.5`"),
        ("2e-05 ms\n", r"([0-9.]+) ms", "only `05`"),
        ("gain -0.5 points\n", r"([0-9.]+) points", "only `0.5`"),
        ("score: 0,953\n", SCORE, "not a finite"),
        ("1_000\n0x10\n1,5\n\u0663\n1 2\n", None, "no line"),
        ("score:\n3\n", r"score:\s*(\d)", "no line .* matches"),
        ("1\n2\n", None, "1.0 and 2.0"),
        ("METRIC a=1\nMETRIC b=2\n", None, "more than one"),
        ("score: 9 score: 1\n", SCORE, "9.0 and 1.0"),
        ("NaN\n", None, "`NaN` .* not a finite"),
        ("1\n-inf\n", None, "not a finite"),
        ("METRIC a=nan\n1\n", None, "not a finite"),
        ("1e999\n", None, "not a finite"),
        ("score: 1\nscore: n/a\n", SCORE, "`n/a`"),
        ("score: \x1b[2J\n", SCORE, r"\\x1b"),
    ],
)
def test_anything_else_is_no_metric(stdout, regex, reason):
    with pytest.raises(NoMetric, match=reason):
        read_metric(stdout, regex)


def test_a_huge_line_does_not_hide_the_metric():
    assert read_metric("1" * 500_000 + "x\n" + " " * 500_000 + "x\n5", None) == 5


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=3),
    st.text("abc 12=.", max_size=10),
    st.sampled_from([("{}", None), ("METRIC m={}", None), ("the score: {} points", SCORE)]),
)
def test_a_metric_is_read_exactly_when_all_values_agree(values, chatter, form):
    line, regex = form
    stdout = "".join(f"log {chatter}\n{line.format(value)}\n" for value in values * 2)
    if len(set(values)) == 1:
        assert read_metric(stdout, regex) == values[0]
    else:
        with pytest.raises(NoMetric, match="more than one"):
            read_metric(stdout, regex)
