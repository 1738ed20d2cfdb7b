"""A series of evals of one commit, each of which runs when it is first asked for."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from fleet.base.files import remove
from fleet.tasks.search.named_metrics import Metrics
from fleet.tasks.search.score import mean
from fleet.tasks.search.units import Unit


class Measurement(NamedTuple):
    """What one eval gave."""

    value: float
    metrics: Metrics
    unit: Unit | None = None  # a named metric has none
    output: str = ""  # its end
    artifacts: Path | None = None  # the folder that it was given to write in


class Runs:
    """The evals of one commit that are made for one purpose."""

    def __init__(self, run: Callable[[int], Awaitable[Measurement]], sign: int, keeps_artifacts: bool = False) -> None:
        """Only the first run's artifacts are ever kept: every replay reaches that run, whatever the plan is by then."""
        self._run, self._sign, self._keeps_artifacts = run, sign, keeps_artifacts
        self._has_begun = False
        self.scores: list[float] = []  # signed, so that higher is better
        self.metrics: list[Metrics] = []
        self.output = ""  # of the latest
        self.artifacts: Path | None = None

    async def next(self) -> float:
        """Return the score of the first run, and from then on that of a fresh one."""
        index, self._has_begun = len(self.scores) if self._has_begun else 0, True
        await self.at_least(index + 1)
        return self.scores[index]

    async def at_least(self, count: int) -> Sequence[Metrics]:
        """Return the named metrics of every run, once there are so many."""
        while len(self.scores) < count:
            measured = await self._run(len(self.scores) + 1)
            if self._keeps_artifacts and not self.scores:
                self.artifacts = measured.artifacts
            elif measured.artifacts:
                await asyncio.to_thread(remove, measured.artifacts)
            self.scores.append(self._sign * measured.value)
            self.metrics.append(measured.metrics)
            self.output = measured.output
        return self.metrics

    def summary(self, metric: float) -> Metrics:
        """Return each named metric's mean. For the one that is optimised, return its reported `metric`."""
        optimised = [self._sign * score for score in self.scores]
        found: dict[str, list[float]] = {name: [] for name in self.metrics[0]}
        for run in self.metrics:
            for name in found.keys() & run:
                found[name].append(run[name])
        return {name: metric if values == optimised else mean(values) for name, values in found.items()}
