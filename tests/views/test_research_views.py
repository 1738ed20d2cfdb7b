"""The views of an autoresearch loop that has several metrics and lanes, and that its user has steered."""

import re

import pytest
from rich.console import Console

from fleet.engine import events
from fleet.views import audit
from fleet.views.audit_facts import audit_of
from fleet.views.dashboard.research import chart
from fleet.views.feed import Feed
from fleet.views.report import charts
from fleet.views.report.facts import gather
from fleet.views.report.markdown import markdown
from fleet.views.report.page import page
from fleet.views.summary import summary
from fleet.views.table import overview
from fleet.views.watch import Watch
from tests.support.journals import HOSTILE, Written

LANES = ["experiment-careful", "experiment-bold"]


def steered(root, text="words", *, tries=True, **launch):
    """Attempt 3 is reverted. The try 5 is decided before attempt 4. Only attempt 2 has the metric named `text`."""
    fleet = Written(root, LANES, type="autoresearch", metric="ms", **launch)

    def decide(n, outcome, ms, rss, best, extra=(), **fields):
        fleet.decide(n, outcome, ms, text, (best, 0), metrics={"ms": ms, **dict(extra), "rss": rss}, **fields)

    decide(0, "baseline", 100, 14, 100)
    fleet.add(events.LimitsSet([("rss", True, 15.0)]))
    decide(2, "keep", 80, 13, 80, {text: 7}, lane="bold")
    decide(1, "discard", 70, 214, 80, lane="careful")
    decide(3, "keep", 10, 12, 10, lane="careful")
    fleet.stop("completed", "it made 3 attempts", "max_iterations")
    fleet.rewind(2, 3, best=(80, 0), note=text)
    if tries:
        fleet.add(fleet.journal.state.launch)
        fleet.add(events.Tried("a" * 40, "b" * 40, text))
        decide(5, "keep", 60, 15, 60, tried=True)
        decide(4, "discard", 90, 14, 60, lane="bold")
        fleet.stop("completed")
    fleet.layout.notes_file.write_text(text)
    return fleet


def line_of(series):
    return [tuple(level and level.value for level in (point.best, point.later)) for point in series.points]


def summary_of(layout):
    watch = Watch(layout)
    return "\n".join(summary(watch.read(), watch.state))


def test_each_metrics_line_follows_the_best_through_a_rewind_and_a_try(tmp_path):
    ms, rss, rare = gather(steered(tmp_path).layout).metrics
    assert [(point.attempt.n, point.attempt.outcome) for point in ms.points] == [
        (0, "baseline"), (2, "keep"), (1, "discard"), (3, "reverted"), (5, "keep"), (4, "discard"),
    ]  # fmt: skip
    assert line_of(ms) == [(100, 100), (80, 80), (80, 80), (10, 80), (60, 60), (60, 60)]
    assert line_of(rss) == [(14, 14), (13, 13), (13, 13), (12, 13), (15, 15), (15, 15)]
    assert line_of(rare) == [(None, None), (7, 7), (7, 7), (None, 7), (None, None), (None, None)]
    assert (ms.goal, rss.goal, rss.axis()) == ("lower is better", "at most 15", (12, 214))


def test_a_rewind_that_only_git_recorded_takes_the_line_back_too(tmp_path):
    fleet = Written(tmp_path, ["experiment"], type="autoresearch")
    for n, metric in enumerate([9, 8, 7, 6]):
        fleet.decide(n, "keep" if n else "baseline", metric, best=(metric, 0))
    for n in (2, 3):
        fleet.add(events.IterationEnded(fleet.journal.state.loop.iterations[n]._replace(outcome="reverted")))
    fleet.decide(4, "reverted", 5)  # as a rebuilt journal has it
    assert line_of(*gather(fleet.layout).metrics) == [(9, 9), (8, 8), (7, 7), (6, 8), (8, 8)]


def test_the_only_named_metric_is_drawn_once_under_its_name(tmp_path):
    fleet = Written(tmp_path, ["experiment"], type="autoresearch")
    fleet.decide(0, "baseline", 3, best=(3, 0), metrics={"loss": 3})
    assert [series.name for series in gather(fleet.layout).metrics] == ["loss"]


def test_the_charts_mark_lanes_tries_reverted_keeps_and_limits(tmp_path):
    report = gather(steered(tmp_path).layout)
    ms, rss, rare = (charts.plot(report, series) for series in report.metrics)
    assert [mark.label for mark in ms.marks] == ["", "B", "C", "C", "try", "B"]
    ((x, words),) = ms.rewinds
    assert ms.marks[3].tone == "reverted" and ms.marks[3].x < x < ms.marks[4].x and words == "rewound to 2"
    assert rss.limits == [(rss.marks[4].y, "at most 15")]
    assert (len(rare.marks), rare.line.count("M")) == (1, 2)

    *rows, by = (line.plain for line in chart(report.metrics[0], {"bold": "B", "careful": "C"}, 80, 6))
    assert by.split() == ["by", "┤", *"BCC*B"]
    assert [row.find("⊘") for row in rows if "⊘" in row] == [by.rindex("C")]


def test_a_lanes_cost_counts_undecided_work_and_outlives_its_place_in_the_plan(tmp_path):
    fleet = steered(tmp_path)
    fleet.finish(fleet.start("experiment-bold"), cost=1.5)
    fleet.decide(6, "discard", 99, lane="brief", cost=0.25)
    report = gather(fleet.layout)
    assert [(lane.letter, lane.id, lane.tally, lane.cost) for lane in report.lanes] == [
        ("A", "careful", "0 of 2 kept, 1 reverted", "$0.00"),
        ("B", "bold", "1 of 2 kept", "$1.50"),
        ("C", "brief", "0 of 1 kept", "$0.25"),
    ]
    assert "| `bold` | 2 | 1 | 0 | $1.50 |" in markdown(report)
    assert '$1.50</td><td class="say">1 of 2 kept' in page(report)


@pytest.mark.parametrize("untrusted", [LANES, []])
def test_the_reports_show_the_notes_as_text_with_the_workers_label(tmp_path, untrusted):
    report = gather(steered(tmp_path, HOSTILE, untrusted=untrusted).layout)
    html = page(report)
    assert not re.search("<img|<script|[\x1b\u202e]", html)
    for notes in (
        html.split("<h2>Notes")[1].split("</section>")[0],
        markdown(report).split("### Notes")[1].split("### ")[0],
    ):
        assert "# heading" in notes and ("untrusted" in notes) == bool(untrusted)


def test_the_largest_loop_fits_a_pull_request(tmp_path):
    lanes = [f"{n}".ljust(53, "x") for n in range(26)]
    fleet = Written(tmp_path, [f"experiment-{id}" for id in lanes], type="autoresearch")
    for n in range(120):
        metrics = {f"{k}{'界' * 90}": n for k in range(n, n + 100)}
        fleet.decide(n, "keep" if n else "baseline", -n, "🙂" * 200, metrics=metrics, lane=lanes[n % 26])
    fleet.layout.notes_file.write_text("\x1b" * 16_000)
    report = gather(fleet.layout)
    text = markdown(report)
    assert len(text.encode()) < 65_536 and len({lane.letter for lane in report.lanes}) == 26
    assert "[Cut here.]" in text and "The eval named 119 more metrics" in text


def test_the_table_the_feed_and_the_audit_say_whose_act_it_was(tmp_path):
    layout = steered(tmp_path, "no\ncaches").layout
    watch, console = Watch(layout), Console(width=100, record=True)
    console.print(overview(watch.read(), watch.state))
    assert re.search(r"3 +careful +reverted +10 .*\n4 +bold .*\n5 +your try +keep", console.export_text())
    feed = [line.entry.text for line in Feed(layout, bool, with_journal=True).read()]
    assert {"you rewound to attempt 2, with the note: no\ncaches", "attempt 5, your try: keep 60 (no\ncaches)"} <= {
        *feed
    }
    assert [line.partition("you: ")[2] for line in audit.describe(audit_of(layout)) if "you: " in line] == [
        "launched a run with no grants",
        r"rewound to attempt 2, with the note: no\ncaches",
        "reverted attempt 3 (000000000000)",
        "launched a run with no grants",
        r"handed in aaaaaaaaaaaa..bbbbbbbbbbbb to be tried: no\ncaches",
    ]


def test_the_summary_counts_tries_apart_and_only_the_keeps_that_stand(tmp_path):
    text = summary_of(steered(tmp_path).layout)
    assert "4 attempts and 1 try of yours" in text and "Best: 60, from a baseline of 100, in 2 kept changes" in text
    assert "Judge attempt 3 again: fleet try" in text and "from the rewind" not in text


def test_after_a_rewind_the_summary_says_how_to_go_on_and_where_the_bests_artifacts_are(tmp_path):
    fleet = steered(tmp_path, tries=False, keeps_artifacts=True)
    for name in ("2", "2-2", "3"):  # the first is the user's own
        (tmp_path / "artifacts" / name).mkdir(parents=True)
    text = summary_of(fleet.layout)
    assert "Raise max_iterations, and go on from the rewind: fleet run" in text and "has no saved artifacts" in text
    fleet.journal.append(events.Memo("attempt-2/_artifacts", ["2-2", "checksum"]))
    assert re.search(r"The best's artifacts: \S*artifacts/2-2\n", summary_of(fleet.layout))
    fleet.rewind(0, 2, best=(100, 0))
    assert "which is the baseline. Every kept change was reverted" in summary_of(fleet.layout)


@pytest.mark.parametrize(("spread", "is_said"), [(30, True), (3, False)])
def test_a_loop_with_no_gain_says_if_its_eval_was_too_noisy_to_show_one(tmp_path, spread, is_said):
    fleet = Written(tmp_path, ["experiment"], type="autoresearch")
    fleet.decide(0, "baseline", 100, "Baseline", (100, spread))
    fleet.decide(1, "discard", 80, "Faster", (100, spread))
    fleet.stop("completed")
    assert ("too noisy" in summary_of(fleet.layout)) == is_said
