"""The audit as text. Newlines in quoted text are escaped, so that it cannot pass for an entry."""

from collections.abc import Iterable, Iterator
from typing import Any

from fleet.base.text import clock, count, dollars, flat
from fleet.views import candidates
from fleet.views.audit_facts import Audit, JobRecord, describe_file
from fleet.views.plan import describe_limits

CAVEAT = "A warning, not a boundary: it goes by the words of a command, and a script or a variable hides them."
_KEY = (
    "observed: fleet set it up or saw it happen.",
    "reported: the agent's CLI said so, and a misbehaving one can leave things out.",
)


def describe(audit: Audit) -> Iterator[str]:
    refused = sum(len(job.observed.refused or ()) for job in audit.jobs)
    jobs, flagged = count(len(audit.jobs), "job"), count(len(audit.flagged), "flagged command")
    yield f"Audit of {audit.fleet}: {jobs}, {flagged}, {count(refused, 'refused connection')}"
    yield from _KEY
    if audit.flagged:
        yield from ("", "Flagged commands", CAVEAT)
    for flag in audit.flagged:
        yield f"  ! {flag.job} {flag.summary} ({flag.source})"
        yield f"      {flat(flag.command)}"
    yield from ("", "Consent, approvals and decisions (observed)")
    for decision in audit.decisions:
        yield f"  {clock(decision.time, dated=True)}  {decision.who}: {flat(decision.text)}"
        yield from (f"{'':23}{flat(detail)}" for detail in decision.details)
    for choice in audit.choices:
        yield from ("", *candidates.describe(choice))
    for job in audit.jobs:
        label = f"  untrusted: {job.untrusted}" if job.untrusted else ""
        yield from ("", f"{job.key}  {clock(job.started_at, dated=True)}{_place_in_the_tree(job)}{label}", *_job(job))


def _place_in_the_tree(job: JobRecord) -> str:
    belongs = f"  {'item' if job.role == 'worker' else job.role} of {job.parent}" if job.parent else ""
    return belongs + (f"  revision {job.revision}" if job.revision else "")


def _job(job: JobRecord) -> Iterator[str]:
    seen, told = job.observed, job.reported
    yield from _field("observed", "on node", [seen.node])
    yield from _field("observed", "command", [seen.command])
    for name, values in _rights(seen.rights) if seen.rights else ():
        yield from _field("observed", name, values)
    if seen.files is not None:
        yield from _field("observed", "changed", [*map(describe_file, seen.files)] or ["nothing"])
        yield from _field("observed", "commit", [seen.commit] if seen.files else [])
    yield from _field("observed", "reached", seen.reached or ())
    yield from _field("observed", "refused", seen.refused or ())
    yield from _field("observed", "secret in", seen.leaks)
    yield from _field("observed", "end", [seen.failure or seen.ended or "none yet"])
    if seen.usage:
        yield from _field("observed", "usage", [f"{_usage(**seen.usage)}, counted at the gateway"])
    elif told:
        yield from _field("reported", "usage", [_usage(told.cost, told.input_tokens, told.output_tokens)])
    yield from _field("observed", "notice", seen.notices)
    if told:
        calls = (f"{call['tool']}: {call['input']}".removesuffix(": ") for call in told.tool_calls)
        yield from _field("reported", "tool calls", calls)
        yield from _field("reported", "blocked", (each["command"] for each in told.blocked))
    yield from _field("unknown", "", job.gaps)


def _usage(cost: float | None, input_tokens: int, output_tokens: int) -> str:
    return f"{'cost unknown' if cost is None else dollars(cost)}, {input_tokens} tokens in, {output_tokens} out"


def _rights(rights: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    is_agent = rights["provider"] != "command" or rights["model_api"]
    agent = " ".join(filter(None, (rights["provider"], rights["model"])))
    cap = f"cap {dollars(rights['cap'])}" if rights["cap"] else "no cap"
    if rights["model_api"]:
        yield "agent", [f"{agent} on the {rights['model_api']} API, {cap}"]
    elif is_agent:
        denied = f"; denied: {', '.join(rights['deny_tools'])}" if rights["deny_tools"] else ""
        yield "agent", [f"{agent}, {cap}; tools: {', '.join(rights['tools'])}{denied}"]
        given = [f"{key}: {', '.join(rights[key])}" for key in ("mcp", "skills") if rights[key]]
        yield "is given", ["; ".join(given + ["subagents"] * rights["subagents"])]
    network = [
        *(["its model provider"] if is_agent else []),
        *(["public hosts"] if rights["public_network"] else []),
        *rights["allow_hosts"],
        *(f"localhost:{port}" for port in rights["allow_ports"]),
    ]
    yield "runs in", [" under ".join(filter(None, (rights["image"], rights["runtime"])))]
    yield "limits", [describe_limits(rights)]
    yield "may write", rights["write"] or ["nothing"]
    yield "may read", rights["read"]
    yield "may reach", [", ".join(network) or "nothing"]
    yield "is passed", [", ".join([*rights["pass_env"], *(["the GPU"] if rights["gpu"] else [])])]


def _field(source: str, name: str, values: Iterable[str | None]) -> Iterator[str]:
    for at, value in enumerate(filter(None, values)):
        yield f"  {'' if at else source:10}{'' if at else name:12}{flat(value)}"
