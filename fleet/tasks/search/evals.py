"""Measuring a commit: by fleet alone, on a clean checkout, in the sandbox, with no login."""

import asyncio
import contextlib
import itertools
import json
import secrets
from collections.abc import AsyncIterator, Collection
from dataclasses import replace
from pathlib import Path

from fleet.base.digest import digest
from fleet.base.files import remove
from fleet.base.text import plain
from fleet.engine.events import Pins
from fleet.engine.images import surroundings
from fleet.engine.request import JobRequest
from fleet.engine.scope import Scope
from fleet.engine.state import Step
from fleet.runner import log
from fleet.spec.commands import named_files
from fleet.spec.holdout import holdout_files
from fleet.spec.plan import Command, Problem
from fleet.tasks.search.metric import NoMetric, read_metric
from fleet.tasks.search.named_metrics import read_metrics
from fleet.tasks.search.runs import Measurement, Runs
from fleet.tasks.search.units import Unit

_TAIL, _SHORT_TAIL = 4000, 2000  # characters of output: of a job that failed, and of an eval that did not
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
        around = list(filter(None, [surroundings(run.plan, run.plan.access)]))  # none changes no digest
        check = self._identity(problem.check_command)
        self.check_version = digest(check, *around) if around else check
        self._holdout_version = self._identity(problem.holdout_command)
        self.unit: Unit | None = None  # the baseline's, which every later value must share
        self.usual_names: Collection[str] = ()  # of the metrics that the baseline printed
        self.last_seconds = 0.0  # that an eval took
        self._holdout_unit: Unit | None = None
        self.sign = 1 if problem.metric_direction == "maximize" else -1
        # When this changes, earlier numbers say nothing about new ones.
        self.version = digest(
            (problem.metric_regex, self.sign, problem.eval_repeats, run.plan.access.env, run.plan.setup),
            self._identity(problem.eval_command),
            self._identity(problem.run_command),
            *around,
            *filter(None, [problem.metric]),
        )

    def metric(self, score: float) -> float:
        """Return a score as the number that the eval would print. Scores are signed so that higher is better."""
        return self.sign * score + 0.0  # adding zero turns -0 into 0

    async def check(self, scope: Scope) -> None:
        """Run `check_command`. Raises Crash."""
        if command := self._problem.check_command:
            async with self._turn():
                await self._job(scope, f"_check-{self.check_version}", "check_command", self._request("eval", command))

    def runs(
        self, scope: Scope, name: str, *, sets_unit: bool = True, keeps_artifacts: bool = False, blame: str = ""
    ) -> Runs:
        """Return a series of evals, none of which has run yet. After a crash, they replay in order.

        `blame` begins the reason, should one of them crash.
        """

        async def run(number: int) -> Measurement:
            request = self._request("eval", self._problem.eval_command)
            try:
                measured = await self._measure(scope, f"{name}-{self.version}-{number}", request, self.unit)
            except Crash as crash:
                raise Crash(f"{blame}{crash}", crash.output, crash.job, crash.fix) from None
            if sets_unit and self.unit is None:
                self.unit = measured.unit
            return measured

        return Runs(run, self.sign, keeps_artifacts and bool(self._problem.keep_artifacts))

    def has_run(self, scope: Scope, name: str) -> bool:
        """Whether the journal holds this scorer's first eval, so that asking for it costs nothing."""
        first = scope.key(f"{name}-{self.version}-1")
        return any(series in self._run.state.series for series in (first, f"{first}/score"))

    async def holdout(self, commit: str) -> float | None:
        """Return the commit's holdout score. The first to be asked for, the baseline's, sets the unit."""
        if not (command := self._problem.holdout_command):
            return None
        scope, name = self._scope.child("holdout").on(commit), digest(commit, self._holdout_version, self.version)
        measured = await self._measure(scope, name, self._request("holdout", command), self._holdout_unit)
        await _discard(measured.artifacts)
        self._holdout_unit = self._holdout_unit or measured.unit
        return measured.value

    async def tidy(self, iteration: Scope) -> None:
        """Remove the artifacts that an iteration's runs left. Until its decision, a replay may need them."""
        if (folder := self._run.layout.artifacts / iteration.path).exists():
            await _discard(folder)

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
            eval_memory_mb=problem.eval_memory_mb,
            env={"FLEET_SEED": seed},
            hide=self._hidden(title),
            pins=Pins(seed=seed),
        )

    def _hidden(self, title: str) -> tuple[Path, ...]:
        """Return what a job must not see: the agents' saved files, and the holdout's unless it needs them."""
        return self._run.layout.workers, *(() if title == "holdout" else self.holdout_files.outside)

    async def _measure(self, scope: Scope, first_name: str, request: JobRequest, unit: Unit | None) -> Measurement:
        """Run an eval and read its metric. An eval that printed none in an earlier run of the fleet is run again."""
        retries = (f"{first_name}-again-{k}" for k in itertools.count(1))
        name, problem = first_name, self._problem
        while True:
            folder = self._folder(scope.child(name)) if problem.run_command or problem.keep_artifacts else None
            try:
                async with self._turn():
                    if folder and problem.run_command:
                        step = await self._in_two_sandboxes(scope.child(name), request, folder)
                    else:
                        writing = _writing_in(folder, request) if folder else request
                        step = await self._job(scope, name, f"{request.title}_command", writing)
            except Crash:
                if not problem.run_command:  # a scorer that is run again needs its files
                    await _discard(folder)
                raise
            try:
                return await asyncio.to_thread(self._read, step, unit, folder, is_holdout=request.title == "holdout")
            except NoMetric as missing:
                await _discard(folder)
                if step.epoch == self._run.state.epoch:
                    raise self._crash(str(missing), step, missing.fix) from None
            name = next(retries)

    def _folder(self, scope: Scope) -> Path:
        """Return the folder for one run's artifacts, below one for its iteration."""
        iteration = scope.path.removeprefix(self._scope.path).lstrip("/").partition("/")[0]
        return self._run.layout.artifacts / self._scope.key(iteration) / digest(scope.path)

    async def _in_two_sandboxes(self, scope: Scope, request: JobRequest, artifacts: Path) -> Step:
        """Run the candidate's code in one sandbox, then the scorer, as the base commit has it, in another."""
        running = replace(_writing_in(artifacts, request), command=self._problem.run_command, hide=self._hidden("eval"))
        ran = await self._job(scope, "run", "run_command", running)
        scoring = replace(request, env={**running.env, "FLEET_SEED": str(ran.pins.seed)}, read=(artifacts,))
        return await self._job(scope.on(self._scope.start), "score", f"{request.title}_command", scoring)

    async def _job(self, scope: Scope, name: str, key: str, request: JobRequest) -> Step:
        """Run a command to its success, or raise Crash. `key` is its name in fleet.json."""
        failure, step, _ = await scope.command(name, request, key)
        if not step:
            raise Crash(str(failure), job="setup")
        if failure:
            raise self._crash(failure, step)
        return step

    def _read(self, step: Step, unit: Unit | None, artifacts: Path | None, *, is_holdout: bool) -> Measurement:
        """Read the metrics from all of stdout: a score that was pushed out by a flood of output must not go unseen."""
        with self._run.folder(step).session.open(encoding="utf-8", newline="\n") as file:
            events = [json.loads(line) for line in file]
        if events and events[-1]["type"] != "stdout":
            raise NoMetric("the eval printed more than fleet keeps; send its progress to stderr")
        stdout, problem = "".join(event["text"] for event in events), self._problem
        needed = [*filter(None, [problem.metric]), *(each.metric for each in problem.constraints if not is_holdout)]
        reading = None if problem.metric else read_metric(stdout, problem.metric_regex, unit)
        metrics = read_metrics(stdout, needed, self.usual_names)
        value, unit = reading or (metrics[needed[0]], None)
        if step.end and not is_holdout:
            self.last_seconds = max(0.0, step.end.finished_at - step.started_at)
        output = log.printed(self._run.folder(step).log, _SHORT_TAIL, plain)
        return Measurement(value, metrics, unit, output, artifacts)

    def _crash(self, reason: str, step: Step, fix: str = "") -> Crash:
        return Crash(reason, log.printed(self._run.folder(step).log, _TAIL, plain), step.title, fix)


def _head_digest(path: Path) -> object:
    """Return a file's size and a digest of its first megabyte: enough for a script, and quick for a data set."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return path.stat().st_size, digest(file.read(2**20).hex())
    return None


def _writing_in(folder: Path, request: JobRequest) -> JobRequest:
    """Return the request with an empty folder as its $FLEET_ARTIFACTS."""
    return replace(
        request, env={**request.env, "FLEET_ARTIFACTS": str(folder)}, write=(folder,), begin=lambda: _empty(folder)
    )


async def _discard(artifacts: Path | None) -> None:
    if artifacts:
        await asyncio.to_thread(remove, artifacts)


def _empty(folder: Path) -> str:
    remove(folder)
    folder.mkdir(parents=True)
    return ""
