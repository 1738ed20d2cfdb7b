"""A worker's extensions: the MCP servers, skills and subagents that its CLI gets. All are off unless asked for."""

from collections.abc import Mapping
from dataclasses import replace

from fleet.agents import provider
from fleet.agents.provider import Request
from fleet.base.text import some
from fleet.spec import mcp
from fleet.spec.agent_files import AgentFiles
from fleet.spec.context import Context
from fleet.spec.diagnostics import BadValue, Diagnostics
from fleet.spec.keys import WorkerKeys
from fleet.spec.plan import Plan, Worker
from fleet.spec.skills import skills_for


def with_extensions(worker: Worker, keys: WorkerKeys, place: str, context: Context, *, reviews: bool) -> Worker:
    """Give an agent its own extensions, or else the fleet's.

    One that `reviews` does not inherit servers, and one with `hide_repo` does not inherit skills.
    """
    config = context.config
    servers = keys.mcp if keys.given("mcp") or reviews else config.mcp
    skills = keys.skills if keys.given("skills") or keys.hide_repo else config.skills
    subagents = keys.subagents if keys.given("subagents") else config.subagents
    if worker.provider == "command" or not (servers or skills or subagents):
        return worker
    is_inherited = keys.candidates or not keys.given("subagents")
    if subagents and is_inherited and provider(worker.provider).refusal(Request(worker.provider, subagents=True)):
        context.diagnostics.warn(keys.place_of("subagents", place), f"ignored for workers on {worker.provider}")
        subagents = False
    return replace(
        worker,
        mcp=mcp.servers_for(servers, keys.place_of("mcp", place), context),
        skills=skills_for(skills, keys.place_of("skills", place), context),
        subagents=subagents,
    )


def check_servers(workers: Mapping[str, Worker], places: Mapping[str, str], diagnostics: Diagnostics) -> None:
    """Refuse a server for which its worker lacks a variable or a host."""
    for place, worker in {places[id]: each for id, each in workers.items() if not each.candidates}.items():
        for server in worker.mcp:
            with diagnostics.at(f"{place}.mcp"):
                mcp.check_access(server, worker.access)


def left_off(plan: Plan, files: AgentFiles) -> str | None:
    """Return a line on the repository's extensions that none of the plan's agents gets, if there are any."""
    if not (agents := [each for each in plan.job_owners if each.provider != "command" and not each.hide_repo]):
        return None
    try:
        listed = list(mcp.listed_in(files, Diagnostics()))
    except BadValue:
        listed = []
    servers_on = {server.name for agent in agents for server in agent.mcp}
    skills_on = {skill.name for agent in agents for skill in agent.skills}
    servers = [name for name in listed if name not in servers_on]
    skills = [each.name for each in files.skills if each.name not in skills_on]
    without = {agent.provider for agent in agents} - {agent.provider for agent in agents if agent.subagents}
    off = {
        "mcp": servers and f"MCP servers ({some(servers, 3)})",
        "skills": skills and f"skills ({some(skills, 3)})",
        "subagents": any(map(files.has_subagents, without)) and "subagents",
    }
    if not (named := {key: text for key, text in off.items() if text}):
        return None
    keys = ", ".join(f"`{key}`" for key in named)
    what = "; ".join(map(str, named.values()))
    return f"The repository has these, and the plan leaves them off: {what}. To turn them on, set {keys}."
