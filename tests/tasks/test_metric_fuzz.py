import math

from hypothesis import example, given
from hypothesis import strategies as st

from fleet.tasks.search.metric import NoMetric, read_metric

PIECES = st.sampled_from(
    ["METRIC ", "x=", "1", "9" * 400, ".", "e", "-", "nan", "inf", " ", "\n", "\r", "\ufeff", "\0"]
)


@given(st.lists(PIECES | st.text(max_size=3), max_size=12).map("".join), st.sampled_from([None, r"x=(.*)", r"(1)?"]))
@example("1" * 10**6 + "x", None)
@example(" " * 10**6 + "METRIC " * 10**5, None)
def test_any_output_gives_a_finite_metric_or_a_short_reason(stdout, regex):
    try:
        assert math.isfinite(read_metric(stdout, regex).value)
    except NoMetric as problem:
        assert 0 < len(str(problem)) < 300
