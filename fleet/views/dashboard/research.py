"""What the dashboard shows of an autoresearch loop: one metric's chart, and the agents' notes."""

from collections.abc import Iterator, Mapping

from rich.text import Text

from fleet.base.text import count, one_line
from fleet.views.curve import Point, Series
from fleet.views.table import STYLES, quoted_lines

_MARKS = {"baseline": "●", "keep": "●", "reverted": "⊘", "discard": "∘"}  # else "✗"
_TRY, _REWIND = "*", "┊"
_WIDEST = 8  # columns for one attempt


def title(series: Series, at: int, of: int, width: int) -> Text:
    """Return a chart's title. What is rare comes first in its legend, since a narrow terminal cuts the end."""
    present = {
        "⊘ reverted": any(point.attempt.outcome == "reverted" for point in series.points),
        f"{_TRY} your try": any(point.attempt.tried for point in series.points),
        f"{_REWIND} rewind": any(point.rewound_to is not None for point in series.points),
    }
    legend = "  ".join([*filter(present.get, present), "● kept  ∘ discarded  ✗ failed"])
    keys = Text.assemble(("  ←→", "bold cyan"), (f" {at + 1} of {of}", "dim")) if of > 1 else ""
    words = " · ".join(filter(None, (series.goal, legend)))
    return Text.assemble((one_line(series.name, max(8, width // 3)), "bold"), keys, (f"  {words}", "dim"))


def chart(series: Series, letters: Mapping[str, str], width: int, height: int) -> list[Text]:
    """Draw the best as a line, and each attempt as a point. The last of `height` rows is for those not measured.

    With lanes or tries, one more row says whose each attempt is. `letters` are the lanes'.
    """
    points, axis, levels = series.points, series.axis(), height - 1

    def level(value: float) -> int:
        return round((1 - axis.share(value)) * (levels - 1))

    labels = {level(value): f"{value:.6g}" for value in (*(each.value for each in series.limits), *axis)}
    if any(point.value is None for point in points):
        labels[levels] = "none"
    if has_authors := any(point.attempt.lane or point.attempt.tried for point in points):
        labels[height] = "by"
    margin = max(map(len, labels.values())) + 1
    room = max(1, width - margin - 3)
    span = min(room - 1, _WIDEST * len(points))  # the column after it shows the best as it is now
    columns = [at * span // len(points) for at in range(len(points))]
    cells = {(level(each.value), column): ("╌", "yellow") for each in series.limits for column in range(span + 1)}
    for point, start, end in zip(points, columns, [*columns[1:], span + 1], strict=True):
        middle = (start + end) // 2
        if point.rewound_to is not None:
            cells |= {(row, middle): (_REWIND, STYLES["reverted"]) for row in range(levels)}
        for best, stretch in ((point.best, range(start, middle)), (point.later, range(middle, end))):
            cells |= {(level(best.value), column): ("─", "green") for column in stretch} if best else {}
    for point, column in sorted(zip(points, columns, strict=True), key=lambda pair: _prominence(pair[0])):
        attempt, style = point.attempt, STYLES[point.attempt.outcome]
        cells[levels if point.value is None else level(point.value), column] = _MARKS.get(attempt.outcome, "✗"), style
        cells[height, column] = _TRY if attempt.tried else letters.get(attempt.lane or "", " "), style
    return [
        Text.assemble(
            (f"{labels.get(row, ''):>{margin}} {'┤' if row in labels else '│'} ", "dim"),
            *(cells.get((row, column), " ") for column in range(room)),
        )
        for row in range(height + has_authors)
    ]


def _prominence(point: Point) -> tuple[bool, bool, bool]:
    """Return which attempt is drawn on top, of those that share a column."""
    outcome = point.attempt.outcome
    return outcome in ("baseline", "keep"), outcome == "reverted", point.attempt.tried


def notes_title(notes: str, *, untrusted: bool) -> Text:
    label, size = " untrusted" * untrusted, count(notes.count("\n") + 1, "line")
    return Text.assemble(("notes", "bold"), (label, "yellow"), ("  n", "bold cyan"), (f" shows all: {size}", "dim"))


def end_of_notes(notes: str, width: int, height: int) -> Iterator[Text]:
    for line in quoted_lines(notes)[-height:] if height > 0 else ():
        text = Text(f" {line}", "dim")
        text.truncate(width, overflow="ellipsis")
        yield text
