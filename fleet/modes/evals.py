"""Measuring a commit: by fleet alone, on a clean checkout, in the sandbox, with no login."""

import asyncio
import itertools
import json
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from fleet.base.digest import digest
from fleet.base.files import remove
from fleet.engine.order import Order
from fleet.engine.run import Run
from fleet.engine.setup import SetupFailed, seed_for
from fleet.engine.state import Step
from fleet.modes.metric import NoMetric, read_metric
from fleet.runner import log
from fleet.spec.plan import Command, Problem

_TAIL = 4000


class Crash(Exception):
    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason)
        self.output = output


class Evals:
    def __init__(self, run: Run, problem: Problem) -> None:
        self._run, self._problem = run, problem
        self._machine = asyncio.Semaphore(problem.max_concurrent_evals)
        self.sign = 1 if problem.metric_direction == "maximize" else -1
        # When this changes, earlier numbers say nothing about new ones.
        self.version = digest(
            (
                problem.eval_command,
                problem.run_command,
                problem.metric_regex,
                self.sign,
                problem.eval_repeats,
            ),
            run.plan.access.env,
        )

    async def check(self, series: str, commit: str, n: int) -> None:
        """The correctness gate. Raises Crash."""
        if command := self._problem.check_command:
            async with self._machine:
                await self._job(f"{series}/_check-{digest(command)}", "check_command", command, commit, _env(n))

    def scorer(self, series: str, commit: str, n: int) -> Callable[[], Awaitable[float]]:
        """Each call is one fresh eval, signed so that higher is better. After a crash they replay in order."""
        runs = itertools.count(1)

        async def score() -> float:
            key = f"{series}-{self.version}-{next(runs)}"
            return self.sign * await self._measure(key, "eval_command", self._problem.eval_command, commit, n)

        return score

    async def holdout(self, commit: str) -> float | None:
        if not (command := self._problem.holdout_command):
            return None
        series = f"holdout/{digest(commit, command, self.version)}"
        return await self._measure(series, "holdout_command", command, commit, 0)

    async def _measure(self, series: str, name: str, command: Command, commit: str, n: int) -> float:
        problem, env = self._problem, _env(n)
        async with self._machine:
            if problem.run_command:
                # The candidate's code runs in one sandbox; the scorer, as the base commit has it, in another.
                artifacts = self._run.layout.artifacts / digest(series)
                env |= {"FLEET_ARTIFACTS": str(artifacts)}
                ran = await self._job(f"{series}/run", "run_command", problem.run_command, commit, env, artifacts)
                env["FLEET_SEED"] = ran.pins["seed"]
                step = await self._job(f"{series}/score", name, command, self._run.git.base, env, read=artifacts)
                await asyncio.to_thread(remove, artifacts)
            else:
                step = await self._job(series, name, command, commit, env)
        try:
            return read_metric(await asyncio.to_thread(self._stdout, step), problem.metric_regex)
        except NoMetric as problem_found:
            raise Crash(str(problem_found), self._tail(step)) from None

    async def _job(
        self,
        series: str,
        name: str,
        command: Command,
        commit: str,
        env: dict[str, str],
        write: Path | None = None,
        read: Path | None = None,
    ) -> Step:
        run, problem = self._run, self._problem
        try:
            seed = await seed_for(run, commit)
        except SetupFailed as failure:
            raise Crash(str(failure)) from None
        order = Order(
            "holdout" if name == "holdout_command" else "eval",
            run.plan.access,
            problem.eval_timeout_seconds,
            command=command,
            commit=commit,
            seed=seed,
            memory_mb=problem.eval_memory_mb,
            env=env,
            read=(read,) if read else (),
            pins={"seed": env["FLEET_SEED"]},
        )
        if write:
            order = replace(order, write=(write,), begin=lambda: _empty(write))
        step = await run.command(series, order)
        if step.end and step.end.cause != "ok":
            raise Crash(f"{name} failed: {step.end.reason}", self._tail(step))
        return step

    def _stdout(self, step: Step) -> str:
        """All of it: a score that was pushed out by a flood of output must not go unseen."""
        with self._run.folder(step).session.open(encoding="utf-8", newline="\n") as file:
            events = [json.loads(line) for line in file]
        if events and events[-1]["type"] != "stdout":
            raise NoMetric("the eval printed more than fleet keeps; send its progress to stderr")
        return "".join(event["text"] for event in events)

    def _tail(self, step: Step) -> str:
        return log.printed(self._run.folder(step).log, _TAIL)


def _env(n: int) -> dict[str, str]:
    return {"FLEET_SEED": str(secrets.randbelow(2**31)), **({"FLEET_ITERATION": str(n)} if n else {})}


def _empty(folder: Path) -> str:
    remove(folder)
    folder.mkdir(parents=True)
    return ""
