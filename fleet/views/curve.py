"""The data for the charts of an autoresearch fleet's metrics: one point for each decided attempt."""

from dataclasses import dataclass
from typing import NamedTuple

from fleet.engine.events import TOP, BestScored, Event, Iteration, IterationEnded, Launched, LimitsSet, Rewound

MOST_METRICS = 100  # that are drawn. Each attempt may print other names
_MAX_STRETCH = 1.0  # how far an attempt may extend the axis, as a share of the range of the best's scores


class Level(NamedTuple):
    """The best's value of a metric."""

    value: float
    spread: float = 0.0  # the standard deviation of one run


class Point(NamedTuple):
    attempt: Iteration
    value: float | None  # None: it was not measured, or lacks this metric
    best: Level | None  # after this decision
    later: Level | None  # by the next decision, or now: a rewind or a new measurement may have changed it
    rewound_to: int | None  # if the user rewound the loop after this decision


class Limit(NamedTuple):
    is_max: bool
    value: float

    def __str__(self) -> str:
        return f"at {'most' if self.is_max else 'least'} {self.value:.6g}"


class Axis(NamedTuple):
    low: float
    high: float

    def share(self, value: float) -> float:
        """Return a value's height, from 0 at the bottom to 1 at the top. A value beyond the axis lies on its edge."""
        span = self.high / 2 - self.low / 2  # halved, so that no finite metric overflows
        return min(1.0, max(0.0, (value / 2 - self.low / 2) / span)) if span else 0.5

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high


class Series(NamedTuple):
    """One metric over all attempts."""

    name: str
    better: str | None  # "lower" or "higher"; None unless this is the metric that is optimised
    points: list[Point]  # in the order of their decisions
    limits: list[Limit]

    @property
    def goal(self) -> str:
        return ", ".join([*([f"{self.better} is better"] if self.better else []), *map(str, self.limits)])

    @property
    def baseline(self) -> float | None:
        return self.points[0].value

    @property
    def best(self) -> float | None:
        return level.value if (level := self.points[-1].later) else None

    def axis(self) -> Axis:
        """Return an axis that spans the limits, the best's scores and their noise, and the attempts.

        An outlier in the metric that is optimised is left off the axis, or it would flatten the gains into a line.
        """
        levels = [level for point in self.points for level in (point.best, point.later) if level]
        spanned = [level.value + side * level.spread for level in levels for side in (-1, 1)]
        spanned += (limit.value for limit in self.limits)
        measured = [point.value for point in self.points if point.value is not None]
        if self.better and (reach := (max(spanned) - min(spanned)) * _MAX_STRETCH):
            near = Axis(min(spanned) - reach, max(spanned) + reach)
            measured = list(filter(near.holds, measured))
        return Axis(min(spanned + measured), max(spanned + measured))


class _Best(NamedTuple):
    attempt: Iteration
    score: Level

    def level(self, name: str | None) -> Level | None:
        if name is None:
            return self.score
        return Level(self.attempt.metrics[name]) if name in self.attempt.metrics else None


@dataclass
class _Decided:
    attempt: Iteration
    best: _Best
    later: _Best
    is_scored: bool = False  # `best` is final
    rewound_to: int | None = None


class Curve:
    """A loop's decisions in their order, each with what was then the best. It follows the journal's events."""

    def __init__(self) -> None:
        self._decided: dict[int, _Decided] = {}
        self._standing: list[_Best] = []  # the baseline and the keeps that are not reverted
        self._launch = Launched()
        self._limits: dict[str, list[Limit]] = {}
        self._is_the_metric: dict[str, bool] = {}  # for each name: whether it has always had the metric's value

    def add(self, event: Event) -> None:
        match event:
            case Launched():
                self._launch = event
            case LimitsSet(limits, loop) if loop == TOP:
                self._limits = {}
                for name, is_max, value in limits:
                    self._limits.setdefault(name, []).append(Limit(is_max, value))
            case IterationEnded(attempt, _, loop) if loop == TOP and attempt.n in self._decided:
                self._decided[attempt.n].attempt = attempt  # it is reverted
                if attempt.n in (kept := [each.attempt.n for each in self._standing]):
                    self._rewind(kept[kept.index(attempt.n) - 1])
            case IterationEnded(attempt, _, loop) if loop == TOP:
                self._decide(attempt)
            case Rewound(to) if any(each.attempt.n == to for each in self._standing[:-1]):
                self._rewind(to)
            case BestScored(metric, spread, loop=loop) if loop == TOP and self._decided:
                last = self._last
                last.later = self._standing[-1] = last.later._replace(score=Level(metric, spread))
                if not last.is_scored:
                    last.best, last.is_scored = last.later, True

    @property
    def others(self) -> list[str]:
        """The names of the metrics that are not optimised, those with a constraint first."""
        names = [name for name in self._is_the_metric if name != self._name]
        return sorted(names, key=lambda name: name not in self._limits)

    @property
    def drawn(self) -> list[str | None]:
        """The metrics that have a chart, as `series` takes them."""
        return [None, *self.others[: MOST_METRICS - bool(self._name)]] if self._decided else []

    def series(self, name: str | None = None) -> Series:
        """Return one of the `others`, or else the metric that is optimised."""
        points = [
            Point(
                each.attempt,
                each.attempt.metric if name is None else each.attempt.metrics.get(name),
                each.best.level(name),
                each.later.level(name),
                each.rewound_to,
            )
            for each in self._decided.values()
        ]
        if name is not None:
            return Series(name, None, points, self._limits.get(name, []))
        better = "lower" if self._launch.direction == "minimize" else "higher"
        return Series(self._name or "metric", better, points, self._limits.get(self._name or "", []))

    @property
    def _name(self) -> str | None:
        return self._launch.metric or next((name for name, same in self._is_the_metric.items() if same), None)

    @property
    def _last(self) -> _Decided:
        return next(reversed(self._decided.values()))

    def _decide(self, attempt: Iteration) -> None:
        if attempt.outcome in ("baseline", "keep") and attempt.metric is not None:
            spread = self._standing[-1].score.spread if self._standing else 0.0
            self._standing.append(_Best(attempt, Level(attempt.metric, spread)))
        if self._standing:
            self._decided[attempt.n] = _Decided(attempt, self._standing[-1], self._standing[-1])
            for name, value in attempt.metrics.items():
                self._is_the_metric[name] = self._is_the_metric.get(name, not attempt.n) and value == attempt.metric

    def _rewind(self, to: int) -> None:
        while self._standing[-1].attempt.n != to:
            self._standing.pop()
        self._last.later, self._last.rewound_to, self._last.is_scored = self._standing[-1], to, True
