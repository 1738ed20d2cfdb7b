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
from fleet.engine.events import Pins
from fleet.engine.request import JobRequest
from fleet.engine.scope import Scope
from fleet.engine.state import Step
from fleet.runner import log
from fleet.spec.autoresearch import holdout_files
from fleet.spec.commands import named_files
from fleet.spec.plan import Command, Problem
from fleet.tasks.search.metric import NoMetric, Reading, read_metric
from fleet.tasks.search.score import Sample
from fleet.tasks.search.units import Unit

_TAIL = 4000
_JOBS = ("eval", "holdout")


class Crash(Exception):
    """A commit could not be measured: a job failed, or printed no metric."""

    def __init__(self, reason: str, output: str = "", job: str = "eval", fix: str = "") -> None:
        super().__init__(reason)
        self.output, self.job, self.fix = output, job, fix

    @property
    def with_fix(self) -> str:
        return f"{self}. {self.fix}" if self.fix else str(self)


class Evals:
    """The checks, evals and holdout runs of one search. Each method's scope says which commit to run on."""

    def __init__(self, scope: Scope, problem: Problem) -> None:
        self._run = run = scope.run
        self._scope, self._problem = scope, problem
        self._machine = asyncio.Semaphore(problem.max_concurrent_evals)
        self._inherited = [step.series for step in run.state.open.values() if step.kind in _JOBS]
        self.holdout_files = holdout_files(problem, run.plan.root, run.plan.workspace, run.plan.access)
        services = [run.plan.access.services] if run.plan.access.services else []  # none leaves a digest as it was
        check = self._identity(problem.check_command)
        self.check_version = digest(check, *services) if services else check
        self._holdout_version = self._identity(problem.holdout_command)
        self.unit: Unit | None = None  # the baseline's, which every later value must share
        self._holdout_unit: Unit | None = None
        self.sign = 1 if problem.metric_direction == "maximize" else -1
        # When this changes, earlier numbers say nothing about new ones.
        self.version = digest(
            (problem.metric_regex, self.sign, problem.eval_repeats, run.plan.access.env, run.plan.setup),
            self._identity(problem.eval_command),
            self._identity(problem.run_command),
            *services,
        )

    def metric(self, score: float) -> float:
        """Return a score as the number that the eval would print. Scores are signed so that higher is better."""
        return self.sign * score + 0.0  # adding zero turns -0 into 0

    async def check(self, scope: Scope) -> None:
        """Run `check_command`. Raises Crash."""
        if command := self._problem.check_command:
            async with self._turn():
                await self._job(scope, f"_check-{self.check_version}", "check_command", self._request("eval", command))

    def scorer(self, scope: Scope, name: str, *, sets_unit: bool = True) -> Sample:
        """Return a function that runs one more eval at each call. After a crash, the calls replay in order."""
        runs = itertools.count(1)

        async def score() -> float:
            request = self._request("eval", self._problem.eval_command)
            reading = await self._measure(scope, f"{name}-{self.version}-{next(runs)}", request, self.unit)
            if sets_unit and self.unit is None:
                self.unit = reading.unit
            return self.sign * reading.value

        return score

    def has_run(self, scope: Scope, name: str) -> bool:
        """Whether the journal holds this scorer's first eval, so that asking for it costs nothing."""
        first = scope.key(f"{name}-{self.version}-1")
        return any(series in self._run.state.series for series in (first, f"{first}/score"))

    async def holdout(self, commit: str) -> float | None:
        """Return the commit's holdout score. The first to be asked for, the baseline's, sets the unit."""
        if not (command := self._problem.holdout_command):
            return None
        scope, name = self._scope.child("holdout").on(commit), digest(commit, self._holdout_version, self.version)
        reading = await self._measure(scope, name, self._request("holdout", command), self._holdout_unit)
        self._holdout_unit = self._holdout_unit or reading.unit
        return reading.value

    async def tidy(self, iteration: Scope) -> None:
        """Remove the artifacts that an iteration's failed runs left. Until its decision, a replay may need them."""
        if self._problem.run_command:
            await asyncio.to_thread(remove, self._run.layout.artifacts / iteration.path)

    def _identity(self, command: Command | None) -> str:
        """Return a digest of a command, and of the files that it names outside the repository."""
        run = self._run
        inputs = (run.layout.shared, *run.plan.access.read)
        files = named_files(command, self._problem.workdir)
        return digest(command, [_head_digest(path) for path in files if any(map(path.is_relative_to, inputs))])

    @contextlib.asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """Wait for a turn on the machine. Evals that an earlier supervisor started have it first."""
        for series in self._inherited:
            await self._run.latest(series)
        async with self._machine:
            yield

    def _request(self, title: str, command: Command) -> JobRequest:
        problem, seed = self._problem, str(secrets.randbelow(2**31))
        return JobRequest(
            command=command,
            title=title,
            timeout=problem.eval_timeout_seconds,
            memory_mb=problem.eval_memory_mb,
            env={"FLEET_SEED": seed},
            hide=self._hidden(title),
            pins=Pins(seed=seed),
        )

    def _hidden(self, title: str) -> tuple[Path, ...]:
        """Return what a job must not see: the agents' saved files, and the holdout's unless it needs them."""
        return self._run.layout.workers, *(() if title == "holdout" else self.holdout_files.outside)

    async def _measure(self, scope: Scope, first_name: str, request: JobRequest, unit: Unit | None) -> Reading:
        """Run an eval and read its metric. An eval that printed none in an earlier run of the fleet is run again."""
        retries = (f"{first_name}-again-{k}" for k in itertools.count(1))
        name = first_name
        while True:
            async with self._turn():
                if self._problem.run_command:
                    step = await self._in_two_sandboxes(scope.child(name), request)
                else:
                    step = await self._job(scope, name, f"{request.title}_command", request)
            try:
                return await asyncio.to_thread(self._read, step, unit)
            except NoMetric as problem:
                if step.epoch == self._run.state.epoch:
                    raise self._crash(str(problem), step, problem.fix) from None
            name = next(retries)

    async def _in_two_sandboxes(self, scope: Scope, request: JobRequest) -> Step:
        """Run the candidate's code in one sandbox, then the scorer, as the base commit has it, in another."""
        iteration = scope.path.removeprefix(self._scope.path).lstrip("/").partition("/")[0]
        artifacts = self._run.layout.artifacts / self._scope.key(iteration) / digest(scope.path)
        request = replace(request, env={**request.env, "FLEET_ARTIFACTS": str(artifacts)})
        running = replace(
            request,
            command=self._problem.run_command,
            write=(artifacts,),
            hide=self._hidden("eval"),
            begin=lambda: _empty(artifacts),
        )
        ran = await self._job(scope, "run", "run_command", running)
        scoring = replace(request, env={**request.env, "FLEET_SEED": str(ran.pins.seed)}, read=(artifacts,))
        scored = await self._job(scope.on(self._scope.start), "score", f"{request.title}_command", scoring)
        await asyncio.to_thread(remove, artifacts)
        return scored

    async def _job(self, scope: Scope, name: str, key: str, request: JobRequest) -> Step:
        """Run a command to its success, or raise Crash. `key` is its name in fleet.json."""
        failure, step, _ = await scope.command(name, request, key)
        if not step:
            raise Crash(str(failure), job="setup")
        if failure:
            raise self._crash(failure, step)
        return step

    def _read(self, step: Step, unit: Unit | None) -> Reading:
        """Read the metric from all of stdout: a score that was pushed out by a flood of output must not go unseen."""
        with self._run.folder(step).session.open(encoding="utf-8", newline="\n") as file:
            events = [json.loads(line) for line in file]
        if events and events[-1]["type"] != "stdout":
            raise NoMetric("the eval printed more than fleet keeps; send its progress to stderr")
        return read_metric("".join(event["text"] for event in events), self._problem.metric_regex, unit)

    def _crash(self, reason: str, step: Step, fix: str = "") -> Crash:
        return Crash(reason, plain(log.printed(self._run.folder(step).log, _TAIL)), step.title, fix)


def _head_digest(path: Path) -> object:
    """Return a file's size and a digest of its first megabyte: enough for a script, and quick for a data set."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return path.stat().st_size, digest(file.read(2**20).hex())
    return None


def _empty(folder: Path) -> str:
    remove(folder)
    folder.mkdir(parents=True)
    return ""
