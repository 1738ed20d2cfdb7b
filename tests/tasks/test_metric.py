import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.tasks.search.metric import NoMetric, read_metric
from fleet.tasks.search.units import Unit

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
        ("\x1b[1m42\x1b(B\x1b[m\n", None, 42),
        ("score: \x1b[K42\x1b[K\n", SCORE, 42),
        ("1\r\x1b[2K2\r\x1b[2K42\n", None, 42),
        ("\x1b]0;score: 1\x07score: 42\n", SCORE, 42),
        ("score: 42\rall done\n", SCORE, 42),
        ("real 0m41.5s\n", r"([0-9.]+)s", 41.5),
        ("0:00:41.5\n", r"([0-9.]+)$", 41.5),
        ("p99:12.5\n", r":([0-9.]+)", 12.5),
        ("12:30:45 0.93\n", r" ([0-9.]+)", 0.93),
        ("loss 0.93,500\n", r"loss ([0-9.]+)", 0.93),
        ("loss 3, step 500\n", r"loss ([0-9.]+)", 3),
        ("loss 0.9312\n", r"loss (\d\.\d\d)", 0.93),
        ("loss 12.5\n", r"loss (\d+)\.\d", 12),
        ("best: inf\nt: 2 (-3%)\nt: info\n", r"^t: ([0-9.]+)", 2),
        ("loss...5\n", r"(\d+)", 5),
        ('{"a":[5,10]}\n', r"\[([^,]+)", 5),
        ("step 12 345.6 ms\n", r"([0-9.]+) ms", 345.6),
    ],
)
def test_one_value_is_read(stdout, regex, value):
    assert read_metric(stdout, regex).value == value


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
        ("1.7976931348623157e+308\n", None, "too large"),
        ("METRIC t=950 ms\n3\n", None, "`950 ms` .* not a finite"),
        ("METRIC a=1\nMETRIC a=None\n", None, "`None` .* not a finite"),
        *((f"t: 1\nt: {last}\n", r"t: ([0-9.]+)", f"also `t: {last}`") for last in ("nan", "-inf", "-3")),
        ("t: 1.5\nt: NaN\n", r"t: (\d+\.\d+)", "also `t: NaN`"),
        ("score: 1\nscore: n/a\n", SCORE, "`n/a`"),
        ("score: \x1b[2J\n\x1b[0m\n", SCORE, "the last is `score:`"),
        ("\x1b[0m\n", None, "nothing on stdout"),
    ],
)
def test_anything_else_is_no_metric(stdout, regex, reason):
    with pytest.raises(NoMetric, match=reason):
        read_metric(stdout, regex)


@pytest.mark.parametrize("regex", [r"t: ([0-9.]+)", r"t:\s*([0-9.]+).*", r"([0-9.]+)\D*$"])
@pytest.mark.parametrize(
    "number",
    [
        *("0,93", "1,002", "1.002,5", "1 002", "1'200", "1_200", "1\u202f200"),
        *("1:02.5", "1:00:02", "1m02.0s", "1m 2s", "1h0m2s", "2 minutes, 3 seconds", "1s200ms", "1 s 200 ms"),
    ],
)
def test_no_part_of_a_number_passes_for_it(number, regex):
    with pytest.raises(NoMetric, match="captures only"):
        read_metric(f"t: {number}\n", regex)


@pytest.mark.parametrize(
    ("line", "regex"),
    [
        ("t 1.5 x 10^3", r"t (\S+)"),
        ("t 12.5", r"t (\d+)"),
        ("t 12.5", r"(\d+)$"),
        ("t 12", r"t.*(\d+)"),
        ("t \u22125", r"(\d+)"),
        ("t -$5", r"(\d+)"),
        ("t \u20135", r"(\d+)"),
        ("t .5", r"(\d+)"),
    ],
)
def test_a_pattern_that_drops_digits_or_a_sign_reads_no_metric(line, regex):
    with pytest.raises(NoMetric, match="captures only"):
        read_metric(line, regex)


def read_after(baseline, candidate):
    regex = r"^.*?[:=] ?\$?([0-9.]+)"
    return read_metric(candidate, regex, Unit.from_json(read_metric(baseline, regex).unit.to_json()))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        *(("t: 950.0 ms", f"t: 1.2{unit}") for unit in (" s", "s", " m", " \u00b5s", " min", "", " (s)")),
        ("t: 950", "t: 1.2k"),
        ("t: 950", "t: 1.2 million"),
        ("t: 0.93", "t: 93%"),
        ("t: 950 ops", "t: 1 200 ops"),
        ("t: 950 MB", "t: 950 Mb"),
        ("t: 950 KiB used", "t: 1.2 MiB used"),
        ("t: 950 ktok", "t: 1.2 Mtok"),
        ("t: 2 it/s", "t: 2 s/it"),
        ("t: 950 ± 3 ms", "t: 1.2 ± 0.1 s"),
        ("t (ms): 950", "t (s): 1.2"),
        ("t in ms: 950", "t in s: 1.2"),
        ("t: 950 (± 3) ms", "t: 1.2 (± 0.1) s"),
        ("t: 950 ms: ok", "t: 1.2 s: ok"),
        ("t: 950 | ms", "t: 1.2 | s"),
        ('{"t": 950, "unit": "ms"}', '{"t": 1.2, "unit": "s"}'),
        ("t_ms=950", "t_s=1.2"),
        ("METRIC loss=1.2", "METRIC accuracy=0.9"),
        ("t: $1.2", "t: 95 cents"),
    ],
)
def test_another_unit_than_the_baselines_is_no_metric(one, other):
    for baseline, candidate in ((one, other), (other, one)):
        with pytest.raises(NoMetric, match="but the baseline's had"):
            read_after(baseline, candidate)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("t: 950.0 ms", "t: 1210ms"),
        ("t: 1.2k", "t: 1.3k"),
        ("t: 9e-05 s", "t: 0.1 s"),
        ("t: 2 us", "t: 2 \u03bcs"),
        ("t: 1 second", "t: 2 seconds"),
        ("t: 1 byte", "t: 2 bytes"),
        ("t: 1 retry", "t: 2 retries"),
        ("t: 1 miss", "t: 2 misses"),
        ("t: 5 at step 100", "t: 6 at step 2000"),
        ("t 1 of 9: 5", "t 2 of 9: 6"),
        ("METRIC loss@100=5", "METRIC loss@2000=6"),
        ("t: 5 99", "t: 6 100"),
        ("t: 5/50", "t: 6/51"),
        ("t: 5 ± 0.3 ms", "t: 6 ± 12 ms"),
        ("t: 5 ± 3%", "t: 6"),
        ("t: 5 ok", "t: 6 FAIL"),
        ("t: 5", "t: 6 (new best)"),
        ("t: 5 (+3%)", "t: 6 (-1%)"),
        ("t: 5 s=3", "t: 6 n=4"),
        ("t: 5 a3f9c1", "t: 6 b7e210"),
        ("t: 5 ms, fast", "t: 6 ms. Slow"),
    ],
)
def test_other_text_beside_the_number_may_vary(one, other):
    for baseline, candidate in ((one, other), (other, one)):
        assert read_after(baseline, candidate).value == read_after(candidate, candidate).value


def test_a_huge_line_does_not_hide_the_metric():
    assert read_metric("1" * 500_000 + "x\n" + " " * 500_000 + "x\n5", None).value == 5


@given(
    st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=3),
    st.text("abc 12=.", max_size=10),
    st.sampled_from([("{}", None), ("METRIC m={}", None), ("the score: {} points", SCORE)]),
)
def test_a_metric_is_read_exactly_when_all_values_agree(values, chatter, form):
    line, regex = form
    stdout = "".join(f"log {chatter}\n{line.format(value)}\n" for value in values * 2)
    if len(set(values)) == 1:
        assert read_metric(stdout, regex).value == values[0]
    else:
        with pytest.raises(NoMetric, match="more than one"):
            read_metric(stdout, regex)
