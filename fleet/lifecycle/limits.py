"""The limits that may change while a fleet runs: its caps, `max_concurrent` and `stop_when`."""

import math
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any, NamedTuple

from fleet.base.text import dollars, some
from fleet.spec.plan import Plan

_NOT_WRITTEN = ("warnings", "untrusted", "resolver")  # fields that follow from others, or from the run so far


class NewLimit(NamedTuple):
    description: str
    allows_more_cost: bool = False


def with_limits_of(edited: Plan, running: Plan) -> Plan:
    """Return the running plan with the edited one's limits, and nothing else of it."""
    caps = {id: each.max_budget_usd for id, each in edited.workers.items()}
    workers = {
        id: replace(each, max_budget_usd=(each.max_budget_usd and caps.get(id)) or each.max_budget_usd)
        for id, each in running.workers.items()
    }
    return replace(
        running,
        workers=workers,
        max_budget_fleet=edited.max_budget_fleet,
        max_concurrent=edited.max_concurrent,
        stop_when=running.stop_when and (edited.stop_when or running.stop_when),
    )


def new_limits(before: Plan, after: Plan) -> Iterator[NewLimit]:
    """Yield each limit that differs between two plans with the same workers."""
    if (old := before.max_budget_fleet) != (new := after.max_budget_fleet):
        was, now = (dollars(each) if each else "none" for each in (old, new))
        yield NewLimit(f"max_budget_fleet: {was} → {now}", (new or math.inf) > (old or math.inf))
    by_change: dict[tuple[float, float], list[str]] = {}
    for worker in before.job_owners:
        by_change.setdefault((worker.max_budget_usd, after.workers[worker.id].max_budget_usd), []).append(worker.id)
    for (cap, new_cap), ids in by_change.items():
        if cap != new_cap:
            yield NewLimit(f"the cap of {some(ids)}: {dollars(cap)} → {dollars(new_cap)}", new_cap > cap)
    if before.max_concurrent != after.max_concurrent:
        yield NewLimit(f"max_concurrent: {before.max_concurrent} → {after.max_concurrent}")
    for name in _differing(before.stop_when, after.stop_when) if before.stop_when else ():
        yield NewLimit(f"stop_when.{name}: {getattr(before.stop_when, name)} → {getattr(after.stop_when, name)}")


def other_changes(running: Plan, edited: Plan) -> Iterator[str]:
    """Yield in words how two plans with the same limits differ."""
    yield from (name for name in _differing(running, edited) if name != "workers")
    for id in {**running.workers, **edited.workers}:
        if id not in running.workers or id not in edited.workers:
            yield f"the worker {id} is {'new' if id in edited.workers else 'gone'}"
        elif names := _differing(running.workers[id], edited.workers[id]):
            yield f"the worker {id} ({', '.join(names)})"


def _differing(first: Any, second: Any) -> list[str]:
    """Return the names of the fields in which two dataclasses differ."""
    names = (each.name for each in fields(first) if each.name not in _NOT_WRITTEN)
    return [name for name in names if getattr(first, name) != getattr(second, name)]
