"""A plan, for a person or a script to check before launching it."""

from collections.abc import Iterator, Mapping
from typing import Any

from fleet.agents.types import TYPES
from fleet.base.layout import Layout
from fleet.base.text import count, dollars, one_line
from fleet.lifecycle.prices import price_warnings, unpriced, unpriced_warnings
from fleet.spec.common_files import how_it_combines
from fleet.spec.cost import worst_case_cost
from fleet.spec.grants import approval_reason, grants
from fleet.spec.plan import LIMIT_KEYS, Plan, Problem, Worker, as_written
from fleet.views.graph import entries_of, graph_lines, groups_of


def as_json(plan: Plan) -> dict[str, Any]:
    problem = plan.problem
    return {
        "valid": True,
        "fleet": plan.name,
        "type": plan.type,
        "workspace": str(plan.workspace),
        "in_worktrees": plan.in_worktrees,
        "workers": [_worker(plan, worker) for worker in plan.workers.values()],
        "mutable_files": problem.mutable_files if problem else [],
        "protected_files": problem.protected_files if problem else [],
        "metric": problem and problem.metric,
        "metric_direction": problem and problem.metric_direction,
        "constraints": _constraints(problem) if problem else {},
        "keep_artifacts": problem and problem.keep_artifacts,
        "lanes": [lane._asdict() for lane in problem.lanes if lane.id] if problem else [],
        "common_files": [rule._asdict() for rule in plan.common_files],
        "inputs": dict(plan.inputs),
        "final_review": plan.final_review and plan.final_review._asdict(),
        "gateway": all(worker.gateway for worker in plan.workers.values()),
        "grants": grants(plan),
        "worst_case_cost": None if unpriced(plan.job_owners) else worst_case_cost(plan),
        "warnings": warnings(plan),
        "problems": [],
    }


def warnings(plan: Plan) -> list[str]:
    return [*plan.warnings, *price_warnings(plan.job_owners)]


def describe(plan: Plan) -> Iterator[str]:
    uncapped = {id for ids in unpriced(plan.job_owners).values() for id in ids}
    where = "in worktrees of" if plan.in_worktrees else "in place, in"
    yield f"{plan.name}: {plan.type}, {count(len(plan.nodes), 'worker')}, {where} {plan.workspace}"
    if plan.inputs:
        yield from ("", "Inputs", *(f"  {name}: {one_line(text, 100)}" for name, text in plan.inputs.items()))
    yield from ("", "Graph", *(f"  {line}" for line in graph_lines(plan)), "", "Rights")
    for name, (first, *others) in groups_of(plan).items():
        if others:
            yield f"  {first.id} stands for all {len(others) + 1} items of {name}; --json has each."
        for worker in (first, *(plan.workers[id] for id in first.crew)):
            yield from _rights(plan, worker, worker.id in uncapped)
    for id in (*plan.final_review.reviewers, plan.final_review.fixer) if plan.final_review else ():
        yield from _rights(plan, plan.workers[id], id in uncapped)
    if problem := plan.problem:
        yield from ("", f"Mutable: {', '.join(problem.mutable_files)}")
        yield f"Protected: {', '.join(problem.protected_files) or 'nothing'}"
        yield from _research(plan, problem)
    if plan.common_files:
        yield from ("", "Common files")
        yield from (f"  {one_line(f'{rule.glob}: {how_it_combines(rule)}', 1000)}" for rule in plan.common_files)
    if granted := grants(plan):
        yield from ("", "Grants", *(f"  {line}" for line in granted))
    yield from ("", *_cost(plan))


def _constraints(problem: Problem) -> dict[str, dict[str, float | str]]:
    """Return the constraints as a plan writes them."""
    limits: dict[str, dict[str, float | str]] = {}
    for each in problem.constraints:
        limit = f"{each.value:.12g}%" if each.is_share else each.value
        limits.setdefault(each.metric, {})["max" if each.is_max else "min"] = limit
    return limits


def _research(plan: Plan, problem: Problem) -> Iterator[str]:
    yield f"Metric: {problem.metric_direction} {one_line(problem.metric or 'the number that the eval prints')}"
    for each in problem.constraints:
        limit = f"{each.value:.12g}" + "% of the baseline's" * each.is_share
        yield f"Constraint: {one_line(each.metric)} at {'most' if each.is_max else 'least'} {limit}"
    if problem.keep_artifacts:
        whose = "the best's" if problem.keep_artifacts == "best" else "every keep's"
        yield f"Artifacts: {whose}, in {Layout(plan.root).kept_artifacts}"
    if lanes := [lane.id for lane in problem.lanes if lane.id]:
        yield f"Lanes: {', '.join(lanes)}"


def _rights(plan: Plan, worker: Worker, is_unpriced: bool) -> Iterator[str]:
    facts = _worker(plan, worker)
    if worker.candidates:
        yield f"  {worker.id}: {worker.type}, done by its candidates"
    else:
        agent = " ".join(filter(None, (worker.provider, worker.model)))
        agent += f" on the {worker.model_api} API" if worker.model_api else ""
        cap = f", up to {dollars(worker.max_budget_usd)} an attempt" if worker.max_budget_usd else ""
        yield f"  {worker.id}: {worker.type}, {agent}{', with no known price' if is_unpriced else cap}"
        if worker.price:
            rates = ", ".join(f"{kind} ${rate:g}" for kind, rate in facts["price"].items() if rate is not None)
            yield f"    price, for a million tokens of a model that has no known one: {rates}"
        writes, reaches = (", ".join(facts[key]) or "nothing" for key in ("writes", "network"))
        yield f"    writes {writes}; reaches {reaches}"
        extras = {key: ", ".join(facts[key]) for key in ("mcp", "skills")} | {"services": "; ".join(facts["services"])}
        extras |= {"image": worker.access.container or "", "limits": describe_limits(facts)}
        yield from (f"    {key}: {one_line(text, 300)}" for key, text in extras.items() if text)
        if worker.subagents:
            yield "    may use subagents"
        if facts["gpu"]:
            yield "    may use the GPU"
    if worker.untrusted:
        yield f"    untrusted: {worker.untrusted}"
    if facts["needs_approval"]:
        yield f"    needs approval: {facts['needs_approval']}"


def describe_limits(facts: Mapping[str, Any]) -> str:
    """Return the limits of a worker or a job, such as "memory_mb 2000, dangerous commands are blocked"."""
    limits = [f"{key} {facts[key]:.12g}" for key in LIMIT_KEYS if facts[key]]
    return ", ".join(limits + ["dangerous commands are blocked"] * (facts["dangerous_commands"] == "block"))


def _cost(plan: Plan) -> Iterator[str]:
    """Yield the worst-case cost, and each way in which a bill can pass it."""
    if reasons := unpriced_warnings(plan.job_owners):
        yield from ("Worst-case cost: unknown", *(f"  {reason}" for reason in reasons))
        return
    capped = f" (the fleet's cap is {dollars(plan.max_budget_fleet)})" if plan.max_budget_fleet else ""
    yield f"Worst-case cost: {dollars(worst_case_cost(plan))}{capped}"
    agents = [worker for worker in plan.job_owners if worker.calls_model]
    if agents:
        yield "  That is for one run, at list prices, plus the responses in flight when an attempt reaches its cap."
    if not all(worker.gateway for worker in agents):
        yield "  The gateway is off, so each CLI counts its own cost, and a call from its shell passes the cap unseen."
    elif any(not worker.model_api for worker in agents):
        yield "  The gateway counts the calls on an API key. With another login, or no sandbox, the CLI counts."
    if any(worker.model_api and not (worker.model or worker.price) for worker in agents):
        yield "  A program chooses its own model, and a cap holds only if that has a known price, or `price` gives one."
    if agents and any(worker.listing and not worker.listing.checklist for worker in plan.nodes):
        yield "  It counts each list as full, with `max` items."
    if agents and any(worker.role in ("reviewer", "judge") for worker in plan.workers.values()):
        yield "  It leaves out what follows `tell`, `resume --note` or `pick`: your answer starts a new run."
    if any(TYPES[worker.type].public_network for worker in agents):
        yield "  Fees for web searches may come on top."
    if plan.resolver and plan.resolver.calls_model and any(w.branch for w in plan.workers.values()):
        yield "  It leaves out the attempts of `merge --resolve`, which run only if you ask."


def _worker(plan: Plan, worker: Worker) -> dict[str, Any]:
    kind, access = TYPES[worker.type], worker.access
    writes: list[str] = []
    if kind.writes_workspace and not worker.hide_repo and not plan.is_reviewer(worker):
        writes += worker.target_files or ["the workspace"]
    if kind.writes_output:
        writes.append("its output folder")
    network = ["its model provider"] if worker.calls_model else []
    if kind.public_network:
        network.append("public hosts")
    asked = "the plan asks for it" if worker.needs_approval else None
    return {
        "id": worker.id,
        "type": worker.type,
        "provider": None if worker.candidates else worker.provider,
        "model": None if worker.candidates else worker.model,
        "model_api": None if worker.candidates else worker.model_api,
        "price": worker.price._asdict() if worker.price and not worker.candidates else None,
        "depends_on": worker.depends_on,
        "tools": kind.tools,
        "deny_tools": worker.deny_tools,
        "mcp": [server.name for server in worker.mcp],
        "skills": [skill.name for skill in worker.skills],
        "subagents": worker.subagents,
        "gpu": access.gpu,
        "services": [as_written(each.command) for each in access.services if worker.runs_programs or worker.check],
        **{key: getattr(access, key) or None for key in (*LIMIT_KEYS, "image", "runtime")},
        "dangerous_commands": "block" if worker.blocks_dangers else "flag",
        "writes": [*writes, *map(str, access.write)],
        "network": [*network, *access.allow_hosts, *(f"localhost:{port}" for port in access.allow_ports)],
        "max_budget_usd": worker.max_budget_usd,
        "branch": worker.branch,
        "untrusted": bool(worker.untrusted),
        "needs_approval": approval_reason(plan, worker, sandboxed=True) or asked,
        "role": worker.role,
        "parent": worker.parent,
        "item": worker.item,
        "for_each": _listing(worker),
        "after": worker.siblings if worker.is_node else (),
        "when": worker.when and {"from": worker.when.source, "key": worker.when.key, "is": worker.when.values},
        "optional": worker.optional,
        "revisions": worker.revisions,
        "review": worker.reviewers,
        "candidates": worker.candidates,
        "judge": worker.judge,
    }


def _listing(worker: Worker) -> dict[str, Any] | None:
    if not (listing := worker.listing):
        return None
    source: dict[str, Any] = {"from": worker.sources, "key": listing.key, "within": listing.within}
    if listing.checklist:
        source = {"checklist": str(listing.checklist), "entries": entries_of(listing)}
    return source | {"max": listing.most, "in_order": listing.in_order}
