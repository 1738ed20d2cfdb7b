import re

import pytest

from fleet.views.dashboard.research import chart
from fleet.views.report import charts
from fleet.views.report.facts import gather
from fleet.views.report.markdown import markdown
from fleet.views.report.page import page
from tests.support.journals import Written


def test_the_curve_shows_the_best_its_noise_and_every_attempt(tmp_path):
    fleet = Written(tmp_path, ["experiment"], type="autoresearch")
    fleet.decide(0, "baseline", 100, best=(100, 2))
    fleet.decide(2, "keep", 80, best=(80, 2))  # decided before attempt 1
    fleet.decide(1, "discard", 90, best=(80, 2))
    fleet.decide(3, "discard", 1e9, best=(80, 2))
    fleet.decide(4, "crash", best=(80, 2))
    report = gather(fleet.layout)
    (series,) = report.metrics
    assert [point.best.value for point in series.points] == [100, 80, 80, 80, 80]
    assert series.axis() == (78, 102)  # the wild attempt does not stretch it

    plot = charts.plot(report, series)
    baseline, keep, discard, wild, crash = plot.marks
    assert wild.y < baseline.y < discard.y < keep.y < crash.y
    assert (wild.tone, discard.tone) == ("discard beyond", "discard")
    band = [float(y) for y in re.findall(r"[,V]([\d.]+)", plot.band)]
    assert min(band) < baseline.y and max(band) > keep.y
    drawn = "\n".join(line.plain for line in chart(series, {}, 80, 6))
    assert [drawn.count(mark) for mark in "●∘✗"] == [2, 2, 1]


@pytest.mark.parametrize("metrics", [[0.0], [5.0, 5.0], [-1e308, 1e308], [1e-320, 2e-320], list(range(700))])
def test_any_finite_metrics_can_be_drawn(tmp_path, metrics):
    fleet = Written(tmp_path, ["experiment"], type="autoresearch")
    for n, metric in enumerate(metrics):
        fleet.decide(n, "keep" if n else "baseline", metric, best=(metric, 0.0))
    report = gather(fleet.layout)
    assert all(0 <= mark.x <= 100 and 0 <= mark.y <= 100 for mark in charts.plot(report, *report.metrics).marks)
    assert page(report).count("<circle") == len(metrics)
    assert {line.cell_len for line in chart(*report.metrics, {}, 80, 6)} == {80}


def test_a_wide_graph_keeps_the_workers_that_need_a_look(tmp_path):
    ids = [f"w{n}" for n in range(2000)]
    fleet = Written(tmp_path, [*ids, "sum"], needs={"sum": ids})
    fleet.finish(fleet.start("w1500"), failure="it broke")
    report = gather(fleet.layout)
    graph = charts.graph(report)
    labels = [node.label for node in graph.nodes]
    assert (labels[0], *labels[-2:]) == ("w1500", "and 1991 more", "sum")
    assert len({(node.x, node.y) for node in graph.nodes}) == len(graph.edges) + 1 == 11
    assert "… and 1501 more" in page(report)


def test_a_worker_that_ran_on_a_cluster_names_its_node(tmp_path):
    fleet = Written(tmp_path, ["far", "near"])
    fleet.finish(fleet.start("far"), node="0123abcd" * 7)
    fleet.finish(fleet.start("near"))
    report = gather(fleet.layout)
    assert markdown(report).count("node ") == markdown(report).count("node 0123abcd`") == 1
    assert page(report).count(">node ") == page(report).count(">node 0123abcd<") == 1


def test_the_timeline_leaves_out_a_night_of_waiting(tmp_path):
    fleet = Written(tmp_path, ["a", "b"])
    for id in "ab":
        fleet.finish(fleet.start(id))
    report = gather(fleet.layout)
    assert charts.timeline(report).note == ""
    first, second = report.state.steps.values()
    second.started_at = first.started_at + 8 * 3600 + 61
    second.end = second.end._replace(finished_at=second.started_at + 1)
    timeline = charts.timeline(report)
    assert timeline.note == "8h00m in which nothing ran is left out."
    assert timeline.lanes["a"][0].width == pytest.approx(100 / 62, abs=0.01)
