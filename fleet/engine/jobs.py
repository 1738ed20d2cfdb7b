"""Writing a job's folder: from a request to the prompt and the job file that its runner reads."""

from pathlib import Path

from fleet.agents.provider import Request, Resume
from fleet.base.files import remove, write_atomic
from fleet.base.layout import Layout
from fleet.engine import ownership
from fleet.engine.request import JobRequest
from fleet.engine.rights import RightsPolicy
from fleet.engine.slots import Reservation
from fleet.engine.workspace import Workspace
from fleet.runner.job import Job, JobFolder
from fleet.sandbox.rights import Mount
from fleet.spec.items import ITEM_VARIABLE, item_variables, text_of
from fleet.spec.plan import MODEL_VARIABLE, Plan


class JobWriter:
    """Prepares each job's folder and its files, before its runner starts."""

    def __init__(self, workspace: Workspace, policy: RightsPolicy) -> None:
        self._plan, self._layout = workspace.plan, Layout(workspace.plan.root)
        self._workspace, self._policy = workspace, policy

    def user_folders(self, request: JobRequest) -> list[Path]:
        """Return an agent's output and round folders, which may hold the user's files too."""
        folders = [self._layout.output(request.agent.id), *request.write] if request.agent else []
        return [path for path in folders if not path.is_relative_to(self._layout.private)]

    def write(self, folder: JobFolder, request: JobRequest, reservation: Reservation) -> None:
        remove(folder.path)  # a crash may have cut an earlier preparation short
        folder.home.mkdir(parents=True)
        write_atomic(folder.prompt, request.begin())
        if agent := request.agent:
            for path in self.user_folders(request):  # git removes them when they are empty
                path.mkdir(parents=True, exist_ok=True)
            ownership.list_before(self._layout, folder, self.user_folders(request))
        settings = request.worker or self._plan
        access, earlier = request.access_in(self._plan), request.continues
        asked, place = self._agent_request(request, reservation), self._workspace.prepare(request, folder)
        skills = [Mount(skill.folder, skill.folder) for skill in asked.skills]
        rights = self._policy.rights(request, access, folder, place)
        job = Job(
            request=asked,
            rights=rights._replace(mounts=(*rights.mounts, *skills)),
            sandbox="container" if access.image else self._workspace.sandbox,
            env=job_variables(self._plan, request, reservation.slot),
            pass_env=access.pass_env,
            timeout=request.timeout or settings.timeout_seconds,
            idle_timeout=agent.idle_timeout_seconds if agent else None,
            session_link=str(self._layout.session(agent.id)) if agent else None,
            earlier_home=str(JobFolder(self._layout.job(earlier.key)).home) if earlier else None,
            sweep=tuple(map(str, self._policy.own_folders(request))),
            resources=tuple(access.cluster_resources.items()),
            services=access.services,
        )
        folder.write_job(self._workspace.watch_for_secrets(job, request, folder))

    def _agent_request(self, request: JobRequest, reservation: Reservation) -> Request:
        if request.agent is None:
            return Request("command", command=request.command or ())
        earlier = request.continues and request.continues.end
        resume = Resume(earlier.session, request.conversation_cost) if earlier and earlier.session else None
        return self._workspace.agent_request(request.agent)._replace(cap=reservation.cap, resume=resume)


def job_variables(plan: Plan, request: JobRequest, slot: int) -> dict[str, str]:
    """Return the variables that the plan and fleet give a job. Those of `pass_env` are not among them."""
    worker = request.worker
    env = {**item_variables(worker.item if worker else None), **request.default_env}
    if (agent := request.agent) and agent.model_api and agent.model:
        env[MODEL_VARIABLE] = agent.model
    env |= (worker or plan).access.env
    env |= {"FLEET_ROOT": str(plan.root), "FLEET_SLOT": str(slot)}
    if worker:
        env |= {"WORKER_ID": worker.id, "WORKER_TYPE": worker.type}
        env["WORKER_OUTPUT_DIR"] = str(Layout(plan.root).output(worker.id))
        if worker.branch:
            env["WORKER_BRANCH"] = worker.branch
        if worker.item is not None:
            env[ITEM_VARIABLE] = text_of(worker.item)
    if n := next(reversed(list(request.pins.iterations.values())), 0):  # of the innermost loop
        env["FLEET_ITERATION"] = str(n)
    return {**env, **request.env}
