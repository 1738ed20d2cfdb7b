"""The plan that a live supervisor runs. Neither fleet.json nor the prompts need have stayed as they were.

It lies in the runtime folder, which no job sees and no copy of a fleet brings along, so it is safe to unpickle.
"""

import contextlib
import pickle
from dataclasses import fields
from pathlib import Path

from fleet.base.files import write_atomic
from fleet.hosts.runtime import make_runtime_folder, runtime_folder
from fleet.spec.plan import Plan, Worker

_NAME = "plan"


def keep_running_plan(plan: Plan) -> None:
    with contextlib.suppress(OSError):  # a full disk is reported when the first job starts
        make_runtime_folder(plan.root)
        (runtime_folder(plan.root) / _NAME).unlink(missing_ok=True)
        write_atomic(runtime_folder(plan.root) / _NAME, pickle.dumps(plan), mode=0o600)


def running_plan(root: Path) -> Plan | None:
    """Return the plan of the fleet's live supervisor, unless another version of fleet started that."""
    try:
        make_runtime_folder(root)  # which refuses a folder that someone else could have written
        plan: Plan = pickle.loads((runtime_folder(root) / _NAME).read_bytes())
    except (OSError, ImportError, AttributeError, TypeError):
        return None
    records: list[Plan | Worker] = [plan, *plan.workers.values()]
    return plan if all(hasattr(each, field.name) for each in records for field in fields(each)) else None
