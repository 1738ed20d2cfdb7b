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
    ],
)
def test_one_value_is_read(stdout, regex, value):
    assert read_metric(stdout, regex) == value


@pytest.mark.parametrize(
    ("stdout", "regex", "reason"),
    [
        ("", None, "no line .* is a number"),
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
