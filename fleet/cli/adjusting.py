"""What `fleet run` does with an edited plan while the fleet is running: new limits apply, and the rest waits."""

from fleet.base.digest import checksum
from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.base.text import some
from fleet.cli.starting import Options, Proposal, live_run
from fleet.cli.terminal import require_yes, say, warn
from fleet.engine import control
from fleet.engine.state import State
from fleet.lifecycle.launch import Launch, start
from fleet.lifecycle.limits import new_limits, other_changes, with_limits_of
from fleet.lifecycle.preflight import preflight, try_images
from fleet.presets import task_for
from fleet.tasks.fingerprints import paid_again, unsettled


def apply_new_limits(layout: Layout, state: State, *, yes: bool) -> None:
    """Hand the running jobs to a supervisor that has the new limits, if there are any. Raises FleetError on a no."""
    supervisor, running = live_run(layout, state)
    if not running:
        if supervisor and checksum(layout.plan.resolve()) != state.launch.plan_checksum:
            warn(["Your changes to the plan wait until this run has ended, and you run the fleet again."])
        return
    try:
        edited = Proposal(layout, Options()).plan
    except FleetError as error:
        warn([f"The fleet goes on with the plan that it was started with, since {error}"])
        return
    plan = with_limits_of(edited, running)
    if waiting := list(other_changes(plan, edited)):
        warn([f"These changes wait until this run has ended, and you run the fleet again: {some(waiting, 10)}"])
    if not (limits := list(new_limits(running, plan))):
        return
    say(["New limits for the running fleet:", *(f"  {each.description}" for each in limits)], aside=True)
    if stale := paid_again(plan, state, retries=False):  # as when shared/ has changed
        say(f"With them, these finished workers will run, and be paid for, again: {some(list(stale))}", aside=True)
    before = state.launch
    assert before.sandbox
    to_come = unsettled(plan, state, retries=False)
    may_run = [each for each in plan.job_owners if not each.is_node or each.repeats or each.id in to_come]
    warn(preflight(plan, may_run, before.sandbox, before.cluster) + try_images(plan, may_run))
    if (stale or any(each.allows_more_cost for each in limits)) and not yes:
        require_yes("Go ahead?")
    launch = Launch(plan, task_for(plan), before.sandbox, list(before.grants), before.cluster, (), again=False)
    with control.commanding(layout):
        if control.supervisor_pid(layout) != supervisor:
            raise FleetError("The run ended, or was taken over, before the limits could change. Run this again.")
        start(launch._replace(inputs=before.inputs, plan_checksum=before.plan_checksum if waiting else None))
