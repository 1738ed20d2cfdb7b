"""The data for a chart of an autoresearch fleet's metric: one point for each decided attempt."""

from typing import NamedTuple

from fleet.engine.events import TOP, BestScored, Event, IterationEnded

_MAX_STRETCH = 1.0  # how far an attempt may extend the axis, as a share of the range of the best's scores


class Point(NamedTuple):
    n: int
    outcome: str
    metric: float | None  # None: it was not measured
    best: float  # the best's score after this decision
    spread: float  # the standard deviation of one run of the best


class Axis(NamedTuple):
    low: float
    high: float

    def share(self, value: float) -> float:
        """Return a value's height, from 0 at the bottom to 1 at the top. A value beyond the axis lies on its edge."""
        span = self.high / 2 - self.low / 2  # halved, so that no finite metric overflows
        return min(1.0, max(0.0, (value / 2 - self.low / 2) / span)) if span else 0.5

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high


class Curve:
    def __init__(self) -> None:
        self.points: list[Point] = []  # in the order of their decisions

    def add(self, event: Event) -> None:
        last = self.points[-1] if self.points else None
        if isinstance(event, IterationEnded) and event.loop == TOP:
            n, outcome, metric = event.iteration.n, event.iteration.outcome, event.iteration.metric
            best = metric if outcome in ("baseline", "keep") else last.best if last else None
            if best is not None:
                self.points.append(Point(n, outcome, metric, best, last.spread if last else 0))
        elif isinstance(event, BestScored) and event.loop == TOP and last:
            self.points[-1] = last._replace(best=event.metric, spread=event.spread)

    def axis(self) -> Axis:
        """Return an axis that spans the best's scores and their noise, and the attempts near them.

        An outlier is left off the axis, or it would flatten the rest into a line.
        """
        low = min(point.best - point.spread for point in self.points)
        high = max(point.best + point.spread for point in self.points)
        reach = (high - low) * _MAX_STRETCH or float("inf")
        measured = (point.metric for point in self.points if point.metric is not None)
        near = [low, high, *(metric for metric in measured if low - reach <= metric <= high + reach)]
        return Axis(min(near), max(near))
