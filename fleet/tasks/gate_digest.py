"""The digest that names a plan's gate in step keys, and the shorter one that journal format 1 stored.

That one leaves out `pass_env` and `copy`. They are grants, so the launch that ran a step says what they were.
The text of format 1's grants is fixed, and is spelled out here so that today's wording is free to change.
"""

from collections.abc import Iterable

from fleet.base.digest import digest
from fleet.engine.events import Landed
from fleet.engine.images import surroundings
from fleet.engine.state import State
from fleet.spec.grants import worktreeinclude
from fleet.spec.keys import SETUP_INPUTS
from fleet.spec.plan import Plan


def gate_of(plan: Plan) -> str:
    """Return a digest of the plan's keys that decide whether a tree passes the gate.

    Limits, and grants other than `pass_env` and `copy`, are left out: a pass still holds when they change, and a
    failure is tried again anyway.
    """
    optional = {
        "pass_env": sorted(plan.access.pass_env) or None,
        "copy": None if plan.copy is None else sorted(plan.copy),
        "setup_inputs": None if plan.setup_inputs == SETUP_INPUTS else sorted(plan.setup_inputs),
    }
    return _digest(plan, *((key, value) for key, value in optional.items() if value is not None))


def landing_of(plan: Plan) -> str:
    """Return a digest of the plan's keys that decide what the same branches land as."""
    return digest(gate_of(plan), plan.common_files) if plan.common_files else gate_of(plan)


def first_run_name(plan: Plan, state: State, path: str) -> str:
    """Return the name of the gate's first run in the scope of this path: format 1's, if that ran the same gate."""
    now, old = gate_of(plan), f"_gate-{_digest(plan)}"
    steps = state.series.get(f"{path}/{old}", [])
    if not (released := [step for step in steps if not step.pins.gate]):
        return f"_gate-{now}"
    same_inputs = _stored_inputs(released[-1].launch.grants) == _planned_inputs(plan)
    unchanged = same_inputs and steps[-1].pins.gate in (None, now)
    return old if unchanged else f"_gate-{digest(now)}"  # `now` may be the old digest


def is_current(plan: Plan, state: State, landed: Landed) -> bool:
    """Whether the latest launch's landing had this plan's gate and common files."""
    if landed.gate_digest:
        return landed.gate_digest == landing_of(plan)
    if plan.common_files:
        return False
    return landed.gate == _digest(plan) and _stored_inputs(state.launch.grants) == _planned_inputs(plan)


def _digest(plan: Plan, *more: object) -> str:
    return digest(plan.gate, plan.setup, plan.access.env, *surroundings(plan, plan.access), *more)


def _stored_inputs(grants: Iterable[str]) -> set[str]:
    """Return the variables and files that the gate got, from format 1's grants.

    Those read `pass_env NAME: for worker a, the gate` and `copy GLOB: ignored files, into every worktree`.
    """
    parts = (line.rpartition(": ") for line in grants)
    return {
        grant
        for grant, _, purpose in parts
        if grant.startswith("copy ") or (grant.startswith("pass_env ") and "the gate" in purpose)
    }


def _planned_inputs(plan: Plan) -> set[str]:
    """Return the variables and files that the plan gives the gate, as format 1 would have named them."""

    def shown(text: str) -> str:
        return text if text.isprintable() else repr(text)

    inputs = {f"pass_env {shown(name)}" for name in plan.access.pass_env if plan.gate}
    inputs |= {f"copy {shown(glob)}" for glob in plan.copy or ()}
    if globs := worktreeinclude(plan):
        inputs.add(f"copy {' '.join(map(shown, globs))} (.worktreeinclude)")
    return inputs
