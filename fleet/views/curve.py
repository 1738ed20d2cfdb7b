"""An autoresearch fleet's metric, decision by decision."""

from typing import Any, NamedTuple

_FARTHEST = 1.0  # that an attempt may stretch the axis, as a share of what the best has covered


class Point(NamedTuple):
    n: int
    outcome: str
    metric: float | None  # None: it was not measured
    best: float  # after this decision
    spread: float  # the standard deviation of one run of the best


class Axis(NamedTuple):
    low: float
    high: float

    def share(self, value: float) -> float:
        """From 0 at the bottom to 1 at the top. A value beyond the axis lies on its edge."""
        span = self.high / 2 - self.low / 2  # halved, so that no finite metric overflows
        return min(1.0, max(0.0, (value / 2 - self.low / 2) / span)) if span else 0.5

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high


class Curve:
    def __init__(self) -> None:
        self.points: list[Point] = []  # in the order of their decisions

    def add(self, event: dict[str, Any]) -> None:
        last = self.points[-1] if self.points else None
        if event["event"] == "iteration":
            wins = event["outcome"] in ("baseline", "keep")
            best = event["metric"] if wins else last.best if last else None
            if best is not None:
                self.points.append(
                    Point(event["n"], event["outcome"], event["metric"], best, last.spread if last else 0)
                )
        elif event["event"] == "best" and last and "metric" in event:
            self.points[-1] = last._replace(best=event["metric"], spread=event["spread"])

    def axis(self) -> Axis:
        """It holds the best and its noise. One wild attempt must not flatten those into a line."""
        low = min(point.best - point.spread for point in self.points)
        high = max(point.best + point.spread for point in self.points)
        reach = (high - low) * _FARTHEST or float("inf")
        measured = (point.metric for point in self.points if point.metric is not None)
        near = [low, high, *(metric for metric in measured if low - reach <= metric <= high + reach)]
        return Axis(min(near), max(near))
