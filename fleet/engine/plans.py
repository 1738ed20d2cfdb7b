"""Reading the plan of a fleet that may have run before."""

import json
from functools import partial
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.engine.base_commit import base_files
from fleet.engine.provenance import with_kept_labels
from fleet.engine.state import State
from fleet.spec.context import RecordedRepository
from fleet.spec.load import load
from fleet.spec.plan import Plan


def load_plan(layout: Layout, state: State) -> Plan:
    """With the repository that the first launch found: a `.git` that has appeared since may be a worker's."""
    read = partial(load, layout.root, cwd=Path.cwd(), base_files=partial(base_files, layout.root, state))
    if state.launch:
        found = state.launch["repository"]
    elif layout.kept_repository.exists():
        found = json.loads(layout.kept_repository.read_bytes())
    else:
        return read()
    plan = read(recorded=RecordedRepository(found and Path(found)))
    if plan.repository and not (plan.in_worktrees or layout.root.is_relative_to(plan.repository)):
        fix = "start afresh here with `fleet reset`" if state.launch else f"delete {layout.kept_repository}"
        raise FleetError(
            f"This fleet works in place in {plan.repository}, and has been moved or copied out of it. "
            f"Move it back, or {fix}."
        )
    for key, now in (("name", plan.name), ("type", plan.type)):
        if state.launch.get("in_git") and now != state.launch[key]:
            raise FleetError(
                f"This fleet's {key} was {state.launch[key]}, and its branches belong to that. "
                f"Change it back, or start afresh as {now} with `fleet reset`."
            )
    return with_kept_labels(plan, state)
