"""Turning an order into a job that is ready in its folder."""

from pathlib import Path
from typing import Any

from fleet.agents.provider import Request, Resume
from fleet.base.files import remove, write_atomic
from fleet.base.layout import Layout
from fleet.engine import ownership
from fleet.engine.instructions import Instructions
from fleet.engine.order import Order
from fleet.engine.rights import Policy
from fleet.engine.slots import Seat
from fleet.engine.work import Work
from fleet.runner.job import Job, JobFolder
from fleet.sandbox import backend
from fleet.sandbox.rights import Mount
from fleet.spec.plan import Plan


class Jobs:
    def __init__(self, plan: Plan, sandbox: str, work: Work | None, policy: Policy, instructions: Instructions):
        self._plan, self._layout = plan, Layout(plan.root)
        self._sandbox, self._work, self._policy, self._instructions = sandbox, work, policy, instructions

    def user_folders(self, order: Order) -> list[Path]:
        """An agent's output and round folders, which may hold the user's files too."""
        return [self._layout.output(order.agent.id), *order.write] if order.agent else []

    def prepare(self, folder: JobFolder, order: Order, seat: Seat, pins: dict[str, Any]) -> None:
        remove(folder.path)  # a crash may have cut an earlier preparation short
        folder.home.mkdir(parents=True)
        write_atomic(folder.prompt, order.begin())
        if agent := order.agent:
            for path in self.user_folders(order):  # git removes them when they are empty
                path.mkdir(parents=True, exist_ok=True)
            ownership.list_before(self._layout, folder, self.user_folders(order))
        cwd, workspace, hidden = self._workspace(folder, order, pins)
        rights = self._policy.rights(order, folder, cwd, workspace)
        job = Job(
            request=self._request(order, seat),
            rights=rights._replace(hidden=rights.hidden + hidden),
            sandbox=self._sandbox,
            env={**order.access.env, **self._environment(order, seat), **order.env},
            pass_env=order.access.pass_env,
            timeout=order.timeout,
            idle_timeout=agent.idle_timeout_seconds if agent else None,
            session_link=str(self._layout.session(agent.id)) if agent else None,
            earlier_home=str(JobFolder(self._layout.job(order.continues.key)).home) if order.continues else None,
            sweep=tuple(map(str, self._policy.own_folders(order))),
            resources=tuple(order.access.cluster_resources.items()),
        )
        if self._work and agent and order.writes_workspace:
            job = job._replace(
                watch=str(self._work.checkout(folder, pins).path if order.commit else self._plan.workspace),
                redact_watched=bool(order.commit),
                committed_env=self._work.committed_env,
            )
        folder.write_job(job)

    def _workspace(
        self, folder: JobFolder, order: Order, pins: dict[str, Any]
    ) -> tuple[Path, list[Mount], tuple[str, ...]]:
        """The working directory, the mounts that hold it, and what to hide in them."""
        plan, agent = self._plan, order.agent
        if agent and agent.hide_repo:
            return plan.root if backend(self._sandbox).remaps else self._layout.output(agent.id), [], ()
        if not (order.commit and self._work):
            return plan.root, self._policy.in_place(order), ()
        checkout = self._work.checkout(folder, pins)._replace(
            branch=agent.branch if agent else None, setup_cache=order.seed
        )
        prepared = self._work.checkouts_for(pins).prepare(checkout)
        below = plan.problem.workdir.relative_to(plan.workspace) if plan.problem else Path()
        (checkout.path / below).mkdir(parents=True, exist_ok=True)
        return prepared.cwd / below, list(prepared.mounts), prepared.hidden

    def _request(self, order: Order, seat: Seat) -> Request:
        if order.agent is None:
            return Request("command", command=order.command or ())
        earlier = order.continues
        resume = None
        if earlier and earlier.end and earlier.end.session:
            resume = Resume(earlier.end.session, order.pins["spent"])
        instructions = self._instructions.for_worker(order.agent)
        return order.agent.request._replace(cap=seat.cap, instructions=instructions, resume=resume)

    def _environment(self, order: Order, seat: Seat) -> dict[str, str]:
        env = {"FLEET_ROOT": str(self._plan.root), "FLEET_SLOT": str(seat.slot)}
        if worker := order.worker:
            env |= {"WORKER_ID": worker.id, "WORKER_TYPE": worker.type}
            env["WORKER_OUTPUT_DIR"] = str(self._layout.output(worker.id))
            if worker.branch:
                env["WORKER_BRANCH"] = worker.branch
            if worker.item is not None:
                env["FLEET_ITEM"] = worker.item
        return env
