"""Where things go in the page's drawings. The timeline and the curve are in percent, so they fit any width."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from fleet.base.text import dollars, duration, one_line
from fleet.engine.state import Step
from fleet.spec.graph import depths, sort
from fleet.views.curve import Axis, Level, Series
from fleet.views.report.facts import Report
from fleet.views.tree import TreeNode, cost_in_all, walk, word_for

NODE_WIDTH, NODE_HEIGHT = 180, 46
_COLUMN, _ROW = NODE_WIDTH + 44, NODE_HEIGHT + 16
_TALLEST = 10  # nodes in a column
_MOST_LANES, _MOST_BARS = 60, 300
_LONGEST_GAP = 60.0  # seconds of the timeline, for a time in which nothing ran
_UNMEASURED = 96  # percent from the top of the curve: a row of its own, below the axis
_MOST_LETTERS = 60  # attempts: among more, only those that were kept have their lane's letter
_BETWEEN = 0.3  # of the way from one decision to the next: where a rewind is drawn
_RESULT = "/result"  # no worker has this id


class Box(NamedTuple):
    x: float
    y: float
    label: str
    note: str
    tone: str
    untrusted: bool = False


class Graph(NamedTuple):
    width: float
    height: float
    nodes: list[Box]
    edges: list[str]  # SVG paths


class Bar(NamedTuple):
    x: float
    width: float
    tone: str
    title: str


class Timeline(NamedTuple):
    lanes: dict[str, list[Bar]]
    ticks: list[str]
    note: str


class Mark(NamedTuple):
    x: float
    y: float
    tone: str
    title: str
    label: str  # its lane's letter, or that it is a try
    is_large: bool  # it has been the best


class Plot(NamedTuple):
    series: Series
    line: str  # an SVG path, in a box of 100 by 100
    band: str
    marks: list[Mark]
    levels: list[tuple[float, str]]
    ticks: list[tuple[float, str]]
    limits: list[tuple[float, str]]
    rewinds: list[tuple[float, str]]
    unmeasured: float | None  # where the row of attempts with no metric is, if there are any


def graph(report: Report) -> Graph | None:
    """Lay out the workers, dependencies on the left. A column that is too tall keeps the workers that need a look."""
    tree = {node.row.id: node for node in report.nodes}
    needs = _needs(report)
    if not any(needs.values()):
        return None
    depth = depths({name: needs[name] for name in sort(needs)[0]})
    columns = defaultdict(list)
    for name in needs:
        columns[depth[name]].append(name)
    height = min(_TALLEST, max(map(len, columns.values()))) * _ROW
    landed = sum(not why for why in report.state.left_out.values())
    skips = any(depth[name] - depth[other] > 1 for name in needs for other in needs[name])
    nodes: dict[str, Box] = {}
    for at, names in sorted(columns.items()):
        rest: list[str] = []
        if len(names) > _TALLEST:
            names.sort(key=lambda name: tree[name].urgency if name in tree else -1)
            names, rest = names[: _TALLEST - 1], names[_TALLEST - 1 :]
        names.sort(key=lambda name: sum(nodes[other].y for other in needs[name]) / max(1, len(needs[name])))
        spare = height // _ROW - len(names) - bool(rest)  # an edge that skips a column needs the rows in line
        x, top = at * _COLUMN + 1, (spare // 2 if skips else spare / 2) * _ROW + 6
        for place, name in enumerate(names):
            if node := tree.get(name):
                nodes[name] = Box(x, top + place * _ROW, name, _note(report, node), node.tone, node.row.untrusted)
            else:
                nodes[name] = Box(x, top + place * _ROW, "result branch", f"{landed} landed", "baseline")
        nodes |= dict.fromkeys(rest, Box(x, top + len(names) * _ROW, f"and {len(rest)} more", "", "PENDING"))
    edges = dict.fromkeys(_edge(nodes[other], nodes[name]) for name in needs for other in needs[name])
    return Graph(len(columns) * _COLUMN - 42, height, list(dict.fromkeys(nodes.values())), list(edges))


def _note(report: Report, node: TreeNode) -> str:
    row, below = node.row, [each.row for each in node.children]
    words = [word_for(row.status), cost_in_all([node]) or report.time_of(row)]
    if row.role == "list" and below:
        words[0] = f"{sum(each.status == 'DONE' for each in below)} of {len(below)} done"
    elif candidates := sum(each.role == "candidate" for each in below):
        words.insert(1, f"best of {candidates}")
    return " · ".join(filter(None, words))


def _needs(report: Report) -> dict[str, list[str]]:
    """Return each node's dependencies: the plan's, a loop's reviewer's, the result branch's and the final review's.

    A list that grows at run time is one node, and so is a worker with its crew.
    """
    outline, lists = report.outline.workers, {each.id for each in report.outline.workers if each.role == "list"}
    node_for = {row.id: row.parent for row in report.status.workers if row.parent in lists}
    workers = [each for each in outline if each.role in ("worker", "list") and each.id not in node_for]
    needs = {worker.id: [name for name in worker.depends_on if name not in node_for] for worker in workers}
    reviewers = [worker.id for worker in workers if worker.type == "reviewer"]
    if report.status.type == "iterative" and len(reviewers) == 1:
        feeding = {other for others in needs.values() for other in others}
        if reviewers[0] not in feeding:
            needs[reviewers[0]] += [name for name in needs if name not in (*feeding, reviewers[0])]
    kept = dict.fromkeys(node_for.get(name) or name for name, why in report.state.left_out.items() if not why)
    if landed := [name for name in kept if name in needs]:
        built_upon = {other for name in landed for other in needs[name]}
        needs[_RESULT] = [name for name in landed if name not in built_upon]
    awaited = {other for others in needs.values() for other in others}
    ends = [name for name in needs if name not in awaited]
    final = [each.id for each in outline if each.role == "reviewer" and not each.parent]
    needs |= {name: [_RESULT] if _RESULT in needs else ends for name in final}
    return needs | {each.id: final for each in outline if each.role == "fixer"}


def _edge(start: Box, end: Box) -> str:
    """Return an edge's SVG path. One that skips a column runs between the rows, clear of other boxes."""
    gap = _COLUMN - NODE_WIDTH

    def bend(x: float, before: float, after: float) -> str:
        return f"C{x + gap / 2:g} {before:g} {x + gap / 2:g} {after:g} {x + gap:g} {after:g}"

    x, y, target = start.x + NODE_WIDTH, start.y + NODE_HEIGHT / 2, end.y + NODE_HEIGHT / 2
    if end.x - x <= gap:
        return f"M{x:g} {y:g}{bend(x, y, target)}"
    between = y + (_ROW if target >= y else -_ROW) / 2
    return f"M{x:g} {y:g}{bend(x, y, between)}H{end.x - gap:g}{bend(end.x - gap, between, target)}"


def timeline(report: Report) -> Timeline | None:
    """Lay out a lane for each worker, long list and kind of fleet's own jobs. Long waits are cut short."""
    steps = [step for step in report.state.steps.values() if not step.never_started]
    if not steps:
        return None
    spans, origin, busy_until, cut = [], steps[0].started_at, steps[0].started_at, 0.0
    for step in steps:
        cut += max(0.0, step.started_at - busy_until - _LONGEST_GAP)
        busy_until = max(busy_until, step.started_at + report.seconds(step))
        spans.append((step, step.started_at - origin - cut, report.seconds(step)))
    whole = max(0.1, busy_until - origin - cut)
    lanes = defaultdict(list)
    lane_of = {each.row.id: top.row.id for top in report.tree if top.is_long_list for each in walk(top.children)}
    for step, start, length in spans:
        cost = f", {dollars(step.end.cost)}" if step.end and step.end.cost else ""
        title = f"{step.key}: {duration(length)}{cost}"
        lanes[lane_of.get(step.title, step.title)].append(
            Bar(100 * start / whole, max(0.3, 100 * length / whole), _tone(step), title)
        )
    notes = []
    if any(_tone(step) == "PENDING" for step in steps):
        notes.append("Grey bars are fleet's own jobs: set-up, checks, gates and evals.")
    if cut:
        notes.append(f"{duration(cut)} in which nothing ran is left out.")
    if len(lanes) > _MOST_LANES:
        notes.append(f"The first {_MOST_LANES} of {len(lanes)} lanes are shown.")
    shown = {name: _thinned(bars) for name, bars in list(lanes.items())[:_MOST_LANES]}
    return Timeline(shown, ["0", duration(whole / 2), duration(whole)], " ".join(notes))


def _thinned(bars: list[Bar]) -> list[Bar]:
    """Return the bars, less any that would be drawn on top of another. Failures come last, to be seen."""
    bars = sorted(bars, key=lambda bar: bar.tone == "FAILED")
    if len(bars) <= _MOST_BARS:
        return bars
    return list({(round(bar.x * 3), round(bar.width), bar.tone): bar for bar in bars}.values())


def _tone(step: Step) -> str:
    if step.end is None:
        return "RUNNING"
    if step.end.cause == "ok" and not step.failure:
        return "DONE" if step.worker else "PENDING"
    return {"killed": "KILLED", "rate_limit": "WAITING", "expired": "WAITING"}.get(step.end.cause, "FAILED")


def plot(report: Report, series: Series) -> Plot:
    """Lay out a metric's chart. That of a metric which is not optimised is small, and says less."""
    points, axis, is_main = series.points, series.axis(), bool(series.better)
    step, letters = 100 / len(points), {lane.id: lane.letter for lane in report.lanes}
    unmeasured = _UNMEASURED if is_main and any(point.value is None for point in points) else None

    def y(value: float) -> float:
        return round(8 + (76 if unmeasured else 88) * (1 - axis.share(value)), 2)

    def x(at: float) -> float:
        return round(min(100, (at + 0.5) * step), 2)

    marks = []
    for at, (attempt, value, *_) in enumerate(points):
        if value is None and not unmeasured:
            continue
        was_kept = attempt.outcome in ("baseline", "keep", "reverted")
        letter = letters.get(attempt.lane or "", "") if was_kept or len(points) <= _MOST_LETTERS else ""
        label = ("try" if attempt.tried else letter) if is_main else ""
        tone = attempt.outcome + (" beyond" if value is not None and not axis.holds(value) else "")
        title = f"{attempt.n}: {attempt.outcome}, {'not measured' if value is None else f'{value:.6g}'}"
        if is_main:
            title += f"{f', lane {attempt.lane}' if attempt.lane else ''}. {one_line(attempt.description, 100)}"
        marks.append(Mark(x(at), _UNMEASURED if value is None else y(value), tone, title, label, was_kept))
    line, band, joined = [], [], False
    for start, end, level in _stretches(series):
        if level:
            line.append(f"{'L' if joined else 'M'}{x(start)},{y(level.value)}H{x(end)}")
        if level and level.spread:
            band.append(
                f"M{x(start)},{y(level.value + level.spread)}H{x(end)}V{y(level.value - level.spread)}H{x(start)}Z"
            )
        joined = bool(level)
    every = math.ceil(len(points) / (10 if is_main else 5))
    return Plot(
        series,
        "".join(line),
        "".join(band),
        marks,
        [(y(level), f"{level:.7g}") for level in _levels(axis)],
        [(x(at), str(points[at].attempt.n)) for at in range(0, len(points), every)],
        [(y(limit.value), str(limit)) for limit in series.limits],
        [
            (x(at + _BETWEEN), f"rewound to {to}")
            for at, each in enumerate(points)
            if (to := each.rewound_to) is not None
        ],
        unmeasured,
    )


def _stretches(series: Series) -> Iterator[tuple[float, float, Level | None]]:
    """Yield each stretch in which the best stays the same. Its ends are counted in decisions."""
    pieces = (
        piece
        for at, point in enumerate(series.points)
        for piece in ((at, at + _BETWEEN, point.best), (at + _BETWEEN, at + 1, point.later))
    )
    for level, same in itertools.groupby(pieces, key=lambda piece: piece[2]):
        run = list(same)
        yield run[0][0], run[-1][1], level


def _levels(axis: Axis) -> list[float]:
    """Return a few round numbers on the axis."""
    rough = (axis.high - axis.low) / 5
    if not 1e-300 < rough < math.inf:
        return [axis.low]
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough)
    return [n * step for n in range(math.ceil(axis.low / step), math.floor(axis.high / step) + 1)]
