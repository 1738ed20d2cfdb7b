"""A plan, for a person or a script to check before launching it."""

from collections.abc import Iterator
from typing import Any

from fleet.agents.types import TYPES
from fleet.base.text import count, dollars
from fleet.lifecycle.prices import price_warnings, unpriced
from fleet.spec.cost import worst_case_cost
from fleet.spec.grants import grants, needs_approval
from fleet.spec.graph import depths
from fleet.spec.plan import Plan, Worker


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
        "grants": grants(plan),
        "worst_case_cost": None if unpriced(plan.workers.values()) else worst_case_cost(plan),
        "warnings": warnings(plan),
        "problems": [],
    }


def warnings(plan: Plan) -> list[str]:
    return [*plan.warnings, *price_warnings(plan.workers.values())]


def describe(plan: Plan) -> Iterator[str]:
    uncapped = {id for ids in unpriced(plan.workers.values()).values() for id in ids}
    where = "in worktrees of" if plan.in_worktrees else "in place, in"
    yield f"{plan.name}: {plan.type}, {count(len(plan.workers), 'worker')}, {where} {plan.workspace}"
    yield from ("", "Graph", *(f"  {line}" for line in graph_lines(plan)), "", "Rights")
    for worker in plan.workers.values():
        facts = _worker(plan, worker)
        agent = " ".join(filter(None, (worker.provider, worker.model)))
        cap = f", up to {dollars(worker.max_budget_usd)} an attempt" if worker.max_budget_usd else ""
        yield f"  {worker.id}: {worker.type}, {agent}{', with no known price' if worker.id in uncapped else cap}"
        writes, reaches = (", ".join(facts[key]) or "nothing" for key in ("writes", "network"))
        yield f"    writes {writes}; reaches {reaches}"
        if worker.untrusted:
            yield f"    untrusted: {worker.untrusted}"
        if facts["needs_approval"]:
            yield f"    needs approval: {facts['needs_approval']}"
    if problem := plan.problem:
        yield from ("", f"Mutable: {', '.join(problem.mutable_files)}")
        yield f"Protected: {', '.join(problem.protected_files) or 'nothing'}"
    if granted := grants(plan):
        yield from ("", "Grants", *(f"  {line}" for line in granted))
    yield from ("", *_cost(plan))


def graph_lines(plan: Plan) -> Iterator[str]:
    depth = depths(plan.graph)
    for worker in sorted(plan.workers.values(), key=lambda worker: depth[worker.id]):
        after = f" ← {', '.join(worker.depends_on)}" if worker.depends_on else ""
        yield f"{'  ' * min(depth[worker.id], 12)}{worker.id}{after}"


def mermaid(plan: Plan) -> Iterator[str]:
    """Yield the graph for Mermaid. Nodes are numbered, since an id such as `end` or `a--b` means something there."""
    node = {name: f"w{n}" for n, name in enumerate(plan.workers)}
    yield "graph LR"
    yield from (f'  {node[name]}["{name}"]' for name in plan.workers)
    for worker in plan.workers.values():
        yield from (f"  {node[name]} --> {node[worker.id]}" for name in worker.depends_on)


def _cost(plan: Plan) -> Iterator[str]:
    """Yield the worst-case cost, and each way in which a bill can pass it."""
    if reasons := price_warnings(plan.workers.values()):
        yield from ("Worst-case cost: unknown", *(f"  {reason}" for reason in reasons))
        return
    capped = f" (the fleet's cap is {dollars(plan.max_budget_fleet)})" if plan.max_budget_fleet else ""
    yield f"Worst-case cost: {dollars(worst_case_cost(plan))}{capped}"
    agents = [worker for worker in plan.workers.values() if worker.provider != "command"]
    if agents:
        yield "  That is for one run, at list prices, plus the one response by which each attempt can pass its cap."
    if any(TYPES[worker.type].public_network for worker in agents):
        yield "  Fees for web searches may come on top."
    if plan.resolver and plan.resolver.provider != "command" and any(w.branch for w in plan.workers.values()):
        yield "  It leaves out the attempts of `merge --resolve`, which run only if you ask."


def _worker(plan: Plan, worker: Worker) -> dict[str, Any]:
    kind, access = TYPES[worker.type], worker.access
    writes: list[str] = []
    if kind.writes_workspace and not worker.hide_repo and worker.id not in plan.reviewers:
        writes += worker.target_files or ["the workspace"]
    if kind.writes_output:
        writes.append("its output folder")
    network = [] if worker.provider == "command" else ["its model provider"]
    if kind.public_network:
        network.append("public hosts")
    return {
        "id": worker.id,
        "type": worker.type,
        "provider": worker.provider,
        "model": worker.model,
        "depends_on": worker.depends_on,
        "tools": kind.tools,
        "deny_tools": worker.deny_tools,
        "writes": [*writes, *map(str, access.write)],
        "network": [*network, *access.allow_hosts, *(f"localhost:{port}" for port in access.allow_ports)],
        "max_budget_usd": worker.max_budget_usd,
        "branch": worker.branch,
        "untrusted": bool(worker.untrusted),
        "needs_approval": needs_approval(plan, worker, sandboxed=True),
    }
