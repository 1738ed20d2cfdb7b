"""Measuring a commit: by fleet alone, on a clean checkout, in the sandbox, with no login."""

import asyncio
import contextlib
import itertools
import json
import secrets
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path

from fleet.base.digest import digest
from fleet.base.files import remove
from fleet.base.text import plain
from fleet.engine.order import Order
from fleet.engine.run import Run
from fleet.engine.setup import SetupFailed, seed_for
from fleet.engine.state import Step
from fleet.modes.autoresearch.metric import NoMetric, Reading, read_metric
from fleet.modes.autoresearch.score import Sample
from fleet.modes.autoresearch.units import Unit
from fleet.runner import log
from fleet.spec.autoresearch import holdout_files
from fleet.spec.commands import named_files
from fleet.spec.plan import Command, Problem

_TAIL = 4000
_JOBS = ("eval", "holdout")


class Crash(Exception):
    def __init__(self, reason: str, output: str = "", job: str = "eval", fix: str = "") -> None:
        super().__init__(reason)
        self.output, self.job, self.fix = output, job, fix

    @property
    def with_fix(self) -> str:
        return f"{self}. {self.fix}" if self.fix else str(self)


class Evals:
    def __init__(self, run: Run, problem: Problem) -> None:
        self._run, self._problem = run, problem
        self._machine = asyncio.Semaphore(problem.max_concurrent_evals)
        self._inherited = [step.series for step in run.state.open.values() if step.title in _JOBS]
        self.holdout_files = holdout_files(problem, run.plan.root, run.plan.workspace, run.plan.access)
        self.check_version = self._identity(problem.check_command)
        self._holdout_version = self._identity(problem.holdout_command)
        self.unit: Unit | None = None  # the baseline's, which every later value must share
        self._holdout_unit: Unit | None = None
        self.sign = 1 if problem.metric_direction == "maximize" else -1
        # When this changes, earlier numbers say nothing about new ones.
        self.version = digest(
            (problem.metric_regex, self.sign, problem.eval_repeats, run.plan.access.env, run.plan.setup),
            self._identity(problem.eval_command),
            self._identity(problem.run_command),
        )

    def metric(self, score: float) -> float:
        """Scores are signed so that higher is better. This is the number that the eval would print."""
        return self.sign * score + 0.0  # adding zero turns -0 into 0

    async def check(self, series: str, commit: str, n: int) -> None:
        """The correctness gate. Raises Crash."""
        if command := self._problem.check_command:
            async with self._turn():
                order = self._order("eval", command, commit, n)
                await self._job(f"{series}/_check-{self.check_version}", "check_command", order)

    def scorer(self, series: str, commit: str, n: int, *, sets_unit: bool = True) -> Sample:
        """Each call is one fresh eval's score. After a crash they replay in order."""
        runs = itertools.count(1)

        async def score() -> float:
            order = self._order("eval", self._problem.eval_command, commit, n)
            reading = await self._measure(f"{series}-{self.version}-{next(runs)}", order, self.unit)
            if sets_unit and self.unit is None:
                self.unit = reading.unit
            return self.sign * reading.value

        return score

    def has_run(self, series: str) -> bool:
        """Whether the journal holds this scorer's first eval, so that asking for it costs nothing."""
        first = f"{series}-{self.version}-1"
        return any(name in self._run.state.series for name in (first, f"{first}/score"))

    async def holdout(self, commit: str) -> float | None:
        """The commit's holdout score. The first to be asked for, the baseline's, sets the unit."""
        if not (command := self._problem.holdout_command):
            return None
        series = f"holdout/{digest(commit, self._holdout_version, self.version)}"
        reading = await self._measure(series, self._order("holdout", command, commit, 0), self._holdout_unit)
        self._holdout_unit = self._holdout_unit or reading.unit
        return reading.value

    async def tidy(self, scope: str) -> None:
        """Remove the artifacts that failed runs left. Until a decision, a replay may need them."""
        if self._problem.run_command:
            await asyncio.to_thread(remove, self._run.layout.artifacts / scope)

    def _identity(self, command: Command | None) -> str:
        """A command, and the files that it names but that no commit pins."""
        run = self._run
        inputs = (run.layout.shared, *run.plan.access.read)
        files = named_files(command, self._problem.workdir)
        return digest(command, [_outline(path) for path in files if any(map(path.is_relative_to, inputs))])

    @contextlib.asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """Evals that an earlier supervisor started have the machine first."""
        for series in self._inherited:
            await self._run.latest(series)
        async with self._machine:
            yield

    def _order(self, title: str, command: Command, commit: str, n: int) -> Order:
        """It sees nothing that an agent saved outside the commit, and only the holdout sees the holdout."""
        run, problem, seed = self._run, self._problem, str(secrets.randbelow(2**31))
        return Order(
            title,
            run.plan.access,
            problem.eval_timeout_seconds,
            command=command,
            commit=commit,
            memory_mb=problem.eval_memory_mb,
            env={"FLEET_SEED": seed, **({"FLEET_ITERATION": str(n)} if n else {})},
            hide=self._hidden(title),
            pins={"seed": seed},
        )

    def _hidden(self, title: str) -> tuple[Path, ...]:
        return self._run.layout.workers, *(() if title == "holdout" else self.holdout_files.outside)

    async def _measure(self, series: str, order: Order, unit: Unit | None) -> Reading:
        """Like any failure of a job, printing no metric stands only until the next run."""
        retries = (f"{series}-again-{k}" for k in itertools.count(1))
        name = series
        while True:
            async with self._turn():
                if self._problem.run_command:
                    step = await self._in_two_sandboxes(name, order)
                else:
                    step = await self._job(name, f"{order.title}_command", order)
            try:
                return await asyncio.to_thread(self._read, step, unit)
            except NoMetric as problem:
                if step.epoch == self._run.state.epoch:
                    raise self._crash(str(problem), step, problem.fix) from None
            name = next(retries)

    async def _in_two_sandboxes(self, series: str, order: Order) -> Step:
        """The candidate's code runs in one; the scorer, as the base commit has it, in the other."""
        artifacts = self._run.layout.artifacts / series.partition("/")[0] / digest(series)
        order = replace(order, env={**order.env, "FLEET_ARTIFACTS": str(artifacts)})
        running = replace(
            order,
            command=self._problem.run_command,
            write=(artifacts,),
            hide=self._hidden("eval"),
            begin=lambda: _empty(artifacts),
        )
        ran = await self._job(f"{series}/run", "run_command", running)
        env = {**order.env, "FLEET_SEED": ran.pins["seed"]}
        scoring = replace(order, commit=self._run.git.base, env=env, read=(artifacts,))
        scored = await self._job(f"{series}/score", f"{order.title}_command", scoring)
        await asyncio.to_thread(remove, artifacts)
        return scored

    async def _job(self, series: str, key: str, order: Order) -> Step:
        """`key` is the command's name in fleet.json."""
        try:
            seed = await seed_for(self._run, order.commit)
        except SetupFailed as failure:
            raise Crash(str(failure), job="setup") from None
        step = await self._run.command(series, replace(order, seed=seed))
        if step.end and step.end.cause != "ok":
            raise self._crash(f"{key} failed: {step.end.reason}", step)
        return step

    def _read(self, step: Step, unit: Unit | None) -> Reading:
        """Search all of stdout: a score that was pushed out by a flood of output must not go unseen."""
        with self._run.folder(step).session.open(encoding="utf-8", newline="\n") as file:
            events = [json.loads(line) for line in file]
        if events and events[-1]["type"] != "stdout":
            raise NoMetric("the eval printed more than fleet keeps; send its progress to stderr")
        return read_metric("".join(event["text"] for event in events), self._problem.metric_regex, unit)

    def _crash(self, reason: str, step: Step, fix: str = "") -> Crash:
        return Crash(reason, plain(log.printed(self._run.folder(step).log, _TAIL)), step.title, fix)


def _outline(path: Path) -> object:
    """A file's size and first megabyte: enough for a script, and quick for a data set."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return path.stat().st_size, digest(file.read(2**20).hex())
    return None


def _empty(folder: Path) -> str:
    remove(folder)
    folder.mkdir(parents=True)
    return ""
