"""The digest that names a plan's gate in step keys, and the shorter one that journal format 1 stored.

That one leaves out `pass_env` and `copy`. They are grants, so the launch that ran a step says what they were.
The text of format 1's grants is fixed, and is spelled out here so that today's wording is free to change.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from fleet.base.digest import digest
from fleet.base.files import read_text
from fleet.base.layout import Layout
from fleet.engine.journal import Journal
from fleet.engine.state import State
from fleet.spec.keys import SETUP_INPUTS
from fleet.spec.plan import Plan
from fleet.spec.reader import MB

# Where `gate_of` is recorded. Format 1 has neither.
PIN = "gate"  # among the pins of a gate's step
DETAIL = "gate_digest"  # among a landing's details


def gate_of(plan: Plan) -> str:
    """A digest of the plan's keys that decide whether some files pass the gate.

    Limits and the other grants are left out: to change one does not undo a pass, and a failure is tried again anyway.
    """
    optional = {
        "pass_env": sorted(plan.access.pass_env) or None,
        "copy": None if plan.copy is None else sorted(plan.copy),
        "setup_inputs": None if plan.setup_inputs == SETUP_INPUTS else sorted(plan.setup_inputs),
    }
    return _digest(plan, *((key, value) for key, value in optional.items() if value is not None))


def series_of(plan: Plan, state: State, scope: str) -> str:
    """The series of the gate's first run in a scope: format 1's, if that ran the same gate there."""
    now, old = gate_of(plan), f"{scope}/_gate-{_digest(plan)}"
    steps = state.series.get(old, [])
    if not (released := [step for step in steps if PIN not in step.pins]):
        return f"{scope}/_gate-{now}"
    then = _grants_by_step(Layout(plan.root).journal).get(released[-1].key, [])
    unchanged = _stored_inputs(then) == _planned_inputs(plan) and steps[-1].pins.get(PIN, now) == now
    return old if unchanged else f"{scope}/_gate-{digest(now)}"  # `now` may be the old digest


def is_current(plan: Plan, state: State, details: Mapping[str, Any]) -> bool:
    """Whether the latest launch's landing, which has these details, had this plan's gate."""
    if DETAIL in details:
        return bool(details[DETAIL] == gate_of(plan))
    return details.get("gate") == _digest(plan) and _stored_inputs(state.launch["grants"]) == _planned_inputs(plan)


def _digest(plan: Plan, *more: object) -> str:
    return digest(plan.gate, plan.setup, plan.access.env, *more)


def _stored_inputs(grants: Iterable[str]) -> set[str]:
    """The variables and files that the gate got, from format 1's grants.

    Those read `pass_env NAME: for worker a, the gate` and `copy GLOB: ignored files, into every worktree`.
    """
    parts = (line.rpartition(": ") for line in grants)
    return {
        grant
        for grant, _, purpose in parts
        if grant.startswith("copy ") or (grant.startswith("pass_env ") and "the gate" in purpose)
    }


def _planned_inputs(plan: Plan) -> set[str]:
    """The variables and files that the plan gives the gate, as format 1 would have named them."""

    def shown(text: str) -> str:
        return text if text.isprintable() else repr(text)

    inputs = {f"pass_env {shown(name)}" for name in plan.access.pass_env if plan.gate}
    inputs |= {f"copy {shown(glob)}" for glob in plan.copy or ()}
    if plan.copy is None and plan.in_worktrees:
        lines = (read_text((plan.workspace / ".worktreeinclude").resolve(), MB) or "").splitlines()
        if globs := [shown(line) for line in lines if line.strip() and not line.startswith("#")]:
            inputs.add(f"copy {' '.join(globs)} (.worktreeinclude)")
    return inputs


@cache
def _grants_by_step(journal: Path) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    current: list[str] = []
    for event in Journal(journal, read=False).catch_up():
        if event["event"] == "launched":
            current = event["grants"]
        elif event["event"] == "intent":
            found[event["key"]] = current
    return found
