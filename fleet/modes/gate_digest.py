"""The digest that names a plan's gate in step keys, and the shorter one that the first release stored.

That one leaves out `pass_env` and `copy`. They are grants, so the launch that ran a step says what they were.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from fleet.base.digest import digest
from fleet.base.layout import Layout
from fleet.engine.journal import Journal
from fleet.engine.state import State
from fleet.spec.grants import grants
from fleet.spec.keys import SETUP_INPUTS
from fleet.spec.plan import Plan

PIN = "gate"  # of a gate's step: its `gate_of`. The first release's steps have none.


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
    """The series of the gate's first run in a scope: the first release's, if that ran the same gate there."""
    now, old = gate_of(plan), f"{scope}/_gate-{_digest(plan)}"
    steps = state.series.get(old, [])
    if not (released := [step for step in steps if PIN not in step.pins]):
        return f"{scope}/_gate-{now}"
    then = _grants_by_step(Layout(plan.root).journal).get(released[-1].key, [])
    unchanged = _given(then) == _given(state.launch["grants"]) and steps[-1].pins.get(PIN, now) == now
    return old if unchanged else f"{scope}/_gate-{digest(now)}"  # `now` may be the old digest


def is_current(plan: Plan, state: State, details: Mapping[str, Any]) -> bool:
    """Whether the latest launch's landing, which has these details, had this plan's gate."""
    if "flaky" in details:  # which the first release did not record
        return bool(details["gate"] == gate_of(plan))
    return details.get("gate") == _digest(plan) and _given(state.launch["grants"]) == _given(grants(plan))


def _digest(plan: Plan, *more: object) -> str:
    return digest(plan.gate, plan.setup, plan.access.env, *more)


def _given(lines: Iterable[str]) -> set[str]:
    """Of a launch's grants, the variables and files that the gate gets."""
    ours = (line for line in lines if line.startswith("copy ") or (line.startswith("pass_env ") and "the gate" in line))
    return {line.rpartition(": ")[0] for line in ours}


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
