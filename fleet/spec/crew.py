"""A worker's crew: its candidates, its judge and its reviewers. Also the workers of the final review.

A *pattern* is one of a crew before it has a worker: its id ends in `*-` and its suffix, and its prompt is unfilled.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fleet.spec import names, placeholders
from fleet.spec.context import Context
from fleet.spec.diagnostics import quoted
from fleet.spec.inputs import with_inputs
from fleet.spec.items import fill, values_of
from fleet.spec.keys import BUDGET_KEYS, EXTENSION_KEYS, GRANT_KEYS, MODEL_KEYS, AgentKeys, ReviewerKeys, WorkerKeys
from fleet.spec.plan import ANY_ITEM, FIXER, FinalReview, Role, Worker, own_branch
from fleet.spec.settings import base_worker, check_provider_keys, left_behind

_REVIEW = "Review the work. Is it correct, and does it do all that its task asks?"
_JUDGE = "Prefer the candidate that does the task correctly and completely. Of equally good ones, prefer the simplest."
_FIX = (
    "Your working directory holds the merged work of this fleet's workers. Mend what the reviews or the messages "
    "below ask for. Keep the intent of the work, and do not weaken or remove a test."
)
_AGENT_FIELDS = (
    *("provider", *MODEL_KEYS, "command", "model_api", "price", "deny_tools", "blocks_dangers", *EXTENSION_KEYS),
    *("has_default_model", "max_budget_usd", "max_turns", "timeout_seconds", "idle_timeout_seconds"),
)


def patterns_for(worker: Worker, keys: WorkerKeys, place: str, context: Context) -> list[Worker]:
    """Return the patterns of the crew that an entry of `workers` asks for. `worker` is its template."""
    patterns = [_candidate(worker, keys, n, f"{place}.candidates[{n}]", context) for n in range(len(keys.candidates))]
    if keys.candidates:
        patterns.append(_agent(keys.judge or AgentKeys(), "judge", "judge", f"{place}.judge", context))
    patterns += _reviewers(keys.review, f"{place}.review", context)
    for pattern, where in zip(patterns, places_of(keys, place), strict=True):
        placeholders.check_crew(pattern, keys, where, context)
    return patterns


def places_of(keys: WorkerKeys, place: str) -> list[str]:
    """Return the place in fleet.json of each of a worker's crew, in the order of `Worker.crew`."""
    candidates = [f"{place}.candidates[{n}]" for n in range(len(keys.candidates))]
    judge = [f"{place}.judge"] if candidates else []
    return [*candidates, *judge, *(f"{place}.review[{n}]" for n in range(len(keys.review)))]


def with_crew(
    worker: Worker, patterns: Sequence[Worker], values: Mapping[str, Any], fleet: str, taken: set[str]
) -> list[Worker]:
    """Return the worker, and after it its crew, with `values` in their prompts. A list's crew are patterns still."""
    crew = []
    for pattern in patterns:
        suffix = pattern.id.rpartition(f"{ANY_ITEM}-")[2]
        if worker.listing:
            id = f"{worker.id}-{ANY_ITEM}-{suffix}"
        else:
            id = names.unused(f"{worker.id}-{suffix}", f"{worker.id}/{pattern.role}/{suffix}", taken)
        made = replace(pattern, id=id, prompt=fill(pattern.prompt, values), parent=worker.id, item=worker.item)
        made = replace(made, depends_on=worker.depends_on, sources=worker.sources, siblings=worker.siblings)
        if made.role == "candidate":
            shared = ("task", "outputs", "target_files", "feeds", "decides", "shows_item")
            made = replace(made, **{name: getattr(worker, name) for name in shared})
            made = replace(made, branch=worker.branch and own_branch(fleet, id))
        elif made.role == "reviewer":
            made = replace(made, depends_on=(*worker.depends_on, worker.id))
        if worker.hide_repo and made.role != "candidate":
            made = replace(made, skills=())
        crew.append(replace(made, hide_repo=worker.hide_repo))

    def ids(role: Role) -> tuple[str, ...]:
        return tuple(each.id for each in crew if each.role == role)

    if crew:
        worker = replace(
            worker, candidates=ids("candidate"), judge=next(iter(ids("judge")), None), reviewers=ids("reviewer")
        )
    return [worker, *crew]


def final_crew(
    specs: Sequence[ReviewerKeys], workers: Mapping[str, Worker], context: Context
) -> tuple[FinalReview, list[Worker]]:
    """Return the final review, with its reviewers and `final-fix`. They depend on all of the graph."""
    taken = {id.lower() for worker in workers.values() for id in (worker.id, worker.parent or "")}
    nodes = tuple(id for id, worker in workers.items() if worker.is_node)
    keys = WorkerKeys.model_validate({"id": names.unused(FIXER, context.name, taken), "task": _FIX})
    fixer = with_inputs(base_worker(keys, "code-run", "config", context), context)
    check_provider_keys(fixer, keys, "config", context)
    fixer = replace(
        fixer,
        task="Mend what the final review found" if specs else "Amend the result",
        revisions=context.config.revisions or 0,
    )
    reviewers = []
    for n, pattern in enumerate(_reviewers(specs, "final_review", context)):
        placeholders.check_crew(pattern, keys, f"final_review[{n}]", context)
        suffix = pattern.id.removeprefix(f"{ANY_ITEM}-")
        id = names.unused(f"final-{suffix}", suffix, taken)
        prompt = fill(pattern.prompt, values_of(None, context.inputs))
        reviewers.append(replace(pattern, id=id, prompt=prompt, depends_on=nodes))
    review = FinalReview(tuple(each.id for each in reviewers), fixer.id, context.config.final_revisions)
    return review, [*reviewers, replace(fixer, role="fixer", depends_on=nodes)]


def _reviewers(specs: Sequence[ReviewerKeys], place: str, context: Context) -> Iterator[Worker]:
    taken = {spec.id.lower() for spec in specs if spec.id}
    defaults = (name for name in ("review", *(f"review-{n}" for n in range(2, 99))) if name not in taken)
    seen = set()
    for n, spec in enumerate(specs):
        suffix = spec.id or next(defaults)
        if not names.is_name(suffix):
            context.diagnostics.refuse(f"{place}[{n}].id", f"{quoted(suffix)} is not a usable name", names.NAME_RULE)
        elif suffix.lower() in seen:
            context.diagnostics.refuse(
                f"{place}[{n}].id", f"another reviewer has the id {quoted(suffix)}", "rename one"
            )
        seen.add(suffix.lower())
        yield _agent(spec, "reviewer", suffix, f"{place}[{n}]", context)


def _agent(spec: AgentKeys, role: Role, suffix: str, place: str, context: Context) -> Worker:
    """Return the pattern of a judge or a reviewer: its own settings over the fleet's."""
    type, default = ("reviewer", _REVIEW) if role == "reviewer" else ("read-only", _JUDGE)
    keys = WorkerKeys.model_construct(
        **spec.worker_settings(), id=f"{ANY_ITEM}-{suffix}", task=spec.instructions or default
    )
    worker = base_worker(keys, type, place, context, reviews=True)
    check_provider_keys(worker, keys, place, context)
    return with_inputs(replace(worker, role=role, check=None), context)


def _candidate(worker: Worker, keys: WorkerKeys, index: int, place: str, context: Context) -> Worker:
    """Return the pattern of a candidate: its own settings over its worker's."""
    spec = keys.candidates[index]
    dropped = [*GRANT_KEYS, *(BUDGET_KEYS if spec.max_budget_usd is not None else ())]  # grants are checked already
    named = worker.model if keys.model or context.config.model else None  # and not claude's default
    dropped += left_behind(spec, worker.provider, worker.model_api, named)
    if spec.provider not in (None, worker.provider):
        dropped += ["command", "model_api"]
    inherited = {name: getattr(keys, name) for name in keys.model_fields_set if name not in dropped}
    agent = base_worker(WorkerKeys.model_construct(**inherited | spec.worker_settings()), worker.type, place, context)
    check_provider_keys(agent, WorkerKeys.model_construct(**spec.worker_settings()), place, context)
    prompt = "\n\n".join(filter(None, (worker.prompt, spec.instructions)))
    if agent.provider != "command" and not prompt.strip():
        context.diagnostics.refuse(place, "this candidate has no prompt", "set its worker's task")
    made = replace(worker, **{name: getattr(agent, name) for name in _AGENT_FIELDS}, id=f"{ANY_ITEM}-{index + 1}")
    return with_inputs(
        replace(made, prompt=prompt, role="candidate", when=None, optional=False, needs_approval=False), context
    )
