"""`on_complete_hook`: the user's command, which runs outside the sandbox each time that a run ends."""

import os
import subprocess

from fleet.engine.halt import Stop
from fleet.engine.run import Run
from fleet.spec.inputs import input_variables


def run_hook(run: Run, stop: Stop) -> str | None:
    """Run the plan's hook, if it has one. Return why it failed, or None."""
    plan = run.plan
    if not plan.on_complete_hook:
        return None
    env = {
        "FLEET_ROOT": str(plan.root),
        "FLEET_STATUS": stop.status,
        "FLEET_RESULT_BRANCH": _result_ref(run),
    }
    try:
        done = subprocess.run(
            plan.on_complete_hook,
            cwd=plan.root,
            env=os.environ | input_variables(plan.inputs) | env,
            timeout=plan.timeout_seconds,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return f"exit {done.returncode}" if done.returncode else None


def _result_ref(run: Run) -> str:
    """Return the result branch; or fleet's own ref, if the user has kept fleet from moving the branch."""
    branch = run.state.result_branch
    if branch and run.plan.keeps_commits and run.git.refs.is_behind(branch):
        return run.git.refs.tip_ref(branch)
    return branch or ""
