"""What every command that starts a supervisor does first: read the plan, check the machine, get consent."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fleet.base.digest import checksum
from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.base.text import some
from fleet.cli.terminal import require_yes, say, warn
from fleet.engine import control, notify, registry
from fleet.engine.backup import lost_run
from fleet.engine.events import Event, Memo, Relaunched, Told, Tried
from fleet.engine.halt import Stop
from fleet.engine.journal import Journal
from fleet.engine.running_plan import running_plan
from fleet.engine.scope import Task
from fleet.engine.state import State
from fleet.hosts.ray import NODE_SANDBOX, cluster_address
from fleet.lifecycle.launch import Launch, start
from fleet.lifecycle.limits import new_limits, with_limits_of
from fleet.lifecycle.load import load_plan, with_inherited_labels, with_untrusted_inputs
from fleet.lifecycle.preflight import check_repository, preflight, try_images
from fleet.lifecycle.prices import price_warnings
from fleet.presets import merge_task_for, task_for, try_task_for
from fleet.sandbox import preferred
from fleet.spec.grants import approval_reason, grants
from fleet.spec.growth import grown
from fleet.spec.plan import Plan, Worker
from fleet.tasks.checks import failed_its_check, have_changed
from fleet.tasks.fingerprints import (
    expected_plan,
    no_longer_listed,
    out_of_date,
    paid_again,
    unsettled,
    with_lost_outputs,
)
from fleet.views.plan import describe
from fleet.views.watch import lost_run_notice


class Options(NamedTuple):
    yes: bool = False
    no_sandbox: bool = False
    ray: str | None = None
    inputs: Mapping[str, str] = {}
    untrusted_inputs: Sequence[str] = ()  # the names of those that a stranger may have written


class Proposal:
    """A launch that has not been agreed to yet."""

    def __init__(self, layout: Layout, options: Options, told: str | None = None, tried: str | None = None) -> None:
        self.layout, self._yes = layout, options.yes
        self.state = Journal(layout.journal).state
        self._untrusted_inputs = options.untrusted_inputs
        plan = with_untrusted_inputs(load_plan(layout, self.state, options.inputs, told), options.untrusted_inputs)
        self.plan = with_inherited_labels(plan, self.state, tried)
        self.grown = grown(self.plan, self.state.items)
        self._inputs = {**self.state.launch.inputs, **options.inputs}
        if self.state.loop.iterations:
            require_same_inputs(self.state, options, "This loop has begun", "Start it afresh with `fleet reset`")
        given = registry.consent_for(layout.root, self.state.run)
        cluster = given.cluster if given and options.ray is None else options.ray
        self.cluster = None if cluster is None or cluster.strip().lower() == "none" else cluster_address(cluster)
        self.sandbox = NODE_SANDBOX if self.cluster else preferred(os.environ)
        if options.no_sandbox or (given and given.unsandboxed):
            self.sandbox = "none"
        self._grants = [*grants(self.plan), *self._approvals_in_advance()]
        self._new_grants = [line for line in self._grants if not (given and line in given.grants)]
        self._lost = lost_run(layout, self.state)
        warn(self.plan.warnings)
        if self._lost:
            say(lost_run_notice(layout, self._lost), aside=True)

    def dry_run(self) -> None:
        check_repository(self.plan, on_cluster=bool(self.cluster))
        warn(price_warnings(self.plan.job_owners))
        say(describe(self.plan))
        say(_reruns(self.plan, self.state, paid_again(self.plan, self.state)))
        say(self._forgotten_work())
        self._say_where()
        if control.supervisor_pid(self.layout) is not None:
            say("The fleet is running already.")
        say("This was a dry run: nothing was started.")

    def to_run(self, *, again: bool, events: Sequence[Event] = ()) -> Launch:
        """Check the machine, get consent, and return the launch of a run.

        With `again`, failed and killed workers get another go. `events` are recorded as it starts.
        """
        plan, state = self.plan, self._state_after(events)
        is_edited = checksum(self.layout.plan.resolve()) != state.launch.plan_checksum  # it may allow more retries
        retries = is_edited or (again and state.came_to_its_end)
        stale = paid_again(plan, state, retries=retries)
        relaunched = {name for event in events if isinstance(event, Relaunched) for name in event.ids}
        # To relaunch a worker is to agree to all that follows from it.
        unagreed = paid_again(plan, self.state, retries=retries).keys() & stale if relaunched else stale
        finished = {name for name, worker in state.workers.items() if worker.status == "DONE" and not plan.is_loop}
        finished -= {*unsettled(plan, state), *stale}
        may_run = [w for w in plan.job_owners if (w.id if w.is_node else w.parent) not in finished]
        warn(preflight(plan, may_run, self.sandbox, self.cluster))
        notify.services()
        say(_reruns(plan, state, stale, again), aside=True)
        forgotten = list(self._forgotten_work())
        say(forgotten, aside=True)
        surprises = [line for each in events if isinstance(each, Told) for line in self._side_effects(each, is_edited)]
        surprises += self._higher_caps() if is_edited and state.is_launched else ()
        say(surprises, aside=True)
        is_surprising = bool(unagreed or forgotten or surprises or no_longer_listed(plan, state))
        self._get_consent(may_run, needs_a_yes=is_surprising)
        if without_outputs := list(with_lost_outputs(self.grown, state)):
            events = [*events, Relaunched(without_outputs)]
        launch = Launch(plan, task_for(plan), self.sandbox, self._grants, self.cluster, events, again=again)
        return launch._replace(inputs=self._inputs, untrusted_inputs=self._untrusted_inputs)

    def to_merge(self, *, resolve: bool) -> Launch:
        """Check the machine, get consent, and return the launch that builds the result branch."""
        stop = self.state.outcome
        if self.state.run_launch.task == "merge":  # how the workers' run ended, whatever became of that merge
            stop = Stop(*self.state.memos["before-merge"])
        stop = require_ended(stop)
        plan = self.plan
        final = [worker for worker in plan.workers.values() if not (worker.is_node or worker.parent)]
        may_run = [*final, *([plan.resolver] if resolve and plan.resolver else [])]
        warn(preflight(plan, may_run, self.sandbox, self.cluster))
        if final:
            say(
                "A result that the final review has not approved will be reviewed, and mended, at its cost.", aside=True
            )
        self._get_consent(may_run, needs_a_yes=bool(final))
        task, events = merge_task_for(plan, stop, resolve=resolve), [Memo("before-merge", stop)]
        return Launch(
            plan, task, self.sandbox, self._grants, self.cluster, events, purpose="merge", inputs=self._inputs
        )

    def to_try(self, tried: Tried) -> Launch:
        """Check the machine, get consent, and return the launch that judges a change, and starts no agent."""
        state, plan = self.state, self.plan
        stop = state.outcome or Stop("interrupted", None, "its supervisor died")
        if state.run_launch.task == "try" and not state.came_to_its_end:  # that try was cut off, and not the loop
            stop = Stop(*state.memos["before-try"])
        assert plan.stop_when
        plan = replace(plan, stop_when=replace(plan.stop_when, max_seconds=None))
        warn(preflight(plan, [], self.sandbox, self.cluster))
        self._get_consent([], needs_a_yes=False)
        task, events = try_task_for(plan, stop), (Memo("before-try", stop), tried)
        return Launch(
            plan, task, self.sandbox, self._grants, self.cluster, events, "try", again=False, inputs=self._inputs
        )

    def to_ship(self, plan: Plan, task: Task, *, resolve: bool, question: str | None) -> Launch:
        """Check the machine, get consent, and return the launch of a ship. A `question` needs a yes too."""
        may_run = [plan.resolver] if resolve and plan.resolver else []
        warn(preflight(plan, may_run, self.sandbox, self.cluster))
        say(filter(None, [question]), aside=True)
        self._get_consent(may_run, needs_a_yes=bool(question))
        return Launch(plan, task, self.sandbox, self._grants, self.cluster, (), purpose="ship", inputs=self._inputs)

    def _side_effects(self, told: Told, is_edited: bool) -> Iterator[str]:
        """Yield what would come with a message that its sender may not expect."""
        if is_edited:
            yield "fleet.json has changed since the last launch. With this message, all of those changes take effect."
        if why := out_of_date(self.plan, self.state).get(told.id):
            yield f"{told.id} is out of date ({why}), and so may start afresh, without its files."

    def _higher_caps(self) -> list[str]:
        """Name the caps that this plan would raise for a fleet that is running."""
        if not (running := live_run(self.layout, self.state)[1]):
            return []
        raised = (each for each in new_limits(running, with_limits_of(self.plan, running)) if each.allows_more_cost)
        return [f"fleet.json raises a cap of the running fleet: {each.description}" for each in raised]

    def _state_after(self, events: Sequence[Event]) -> State:
        """Return the state as these events will leave it. Nothing is written."""
        state = Journal(self.layout.journal).state if events else self.state
        for event in events:
            state.apply(event, state.updated_at)
        return state

    def _get_consent(self, may_run: Sequence[Worker], *, needs_a_yes: bool) -> None:
        """Ask, and only then try the images of the workers that may run, since those are among the grants."""
        if self._new_grants:
            say(["This plan asks for these grants:", *(f"  {line}" for line in self._new_grants)], aside=True)
        if (self._new_grants or needs_a_yes) and not self._yes:
            require_yes("Go ahead?")
        warn(try_images(self.plan, may_run))
        self._say_where()

    def has_work_for_a_worker(self) -> bool:
        """Whether a worker may get a prompt in this run. It is False only if that is certain."""
        plan, state = self.grown, self.state
        rechecked = (w for w in plan.nodes if (w.retries or w.revisions) and have_changed(plan, state, w))
        unreviewed = plan.final_review and not (state.outcome and state.outcome.status == "completed")
        return bool(plan.is_loop or unreviewed or any(rechecked) or unsettled(self.plan, state))

    def _forgotten_work(self) -> Iterator[str]:
        """Name what a lost run had finished, and this one would pay for again. A loop's rounds are safe in git."""
        if not self._lost:
            return
        earlier, is_in_git = self._lost.state, self.plan.is_loop and self.plan.repository
        if not (earlier.is_launched or is_in_git):
            yield "Whatever that run had finished will run, and be paid for, again."
        decided = {step.key for n in earlier.loop.iterations if is_in_git for step in earlier.loop.steps.get(n, ())}
        finished = {step.worker for step in earlier.steps.values() if step.cause == "ok" and step.key not in decided}
        if names := [name for name in grown(self.plan, earlier.items).workers if name in finished]:
            yield f"The work that these had finished will run, and be paid for, again: {some(names)}"

    def _say_where(self) -> None:
        if self.cluster:
            say(f"Jobs run on the Ray cluster at {self.cluster}.", aside=True)
        if self.sandbox == "none":
            warn(["Fleet's sandbox is off until `fleet reset`: workers have all of your own rights."])

    def _approvals_in_advance(self) -> Iterator[str]:
        """Yield an autoresearch fleet's approvals as grants. It needs them after a plateau, when nobody is there."""
        plan = self.plan
        for worker in plan.workers.values() if plan.problem else ():
            if why := approval_reason(plan, worker, sandboxed=self.sandbox != "none"):
                yield f"approval of the worker {worker.id}: {why}"


def live_run(layout: Layout, state: State) -> tuple[int | None, Plan | None]:
    """Return the pid of the fleet's supervisor, and its plan unless it is only merging, shipping or trying."""
    with control.commanding(layout):  # or another command could be between its supervisor and its plan
        supervisor = control.supervisor_pid(layout)
        return supervisor, running_plan(layout.root) if supervisor and state.launch.task == "run" else None


def require_ended(stop: Stop | None) -> Stop:
    if stop is None or stop.status in ("interrupted", "paused"):
        raise FleetError("The fleet's run has not ended. Finish it with `fleet run`, or end it with `fleet kill`.")
    return stop


def require_resolver(plan: Plan) -> None:
    if not plan.resolver:
        raise FleetError("--resolve runs a worker on the settings in `config`. Set `provider` and `command` there.")


def require_same_inputs(state: State, options: Options, why: str, fix: str) -> None:
    """Refuse `--input` where a new text could no longer reach all the work."""
    if changed := [name for name, text in options.inputs.items() if text != state.launch.inputs.get(name)]:
        raise FleetError(f"{why}, so --input cannot change {some(changed)}. {fix}.")


def start_unless_running(layout: Layout, launch: Launch) -> bool:
    """Start the fleet, unless it is running. Returns whether this call started it."""
    with control.commanding(layout):
        if control.supervisor_pid(layout) is not None:
            return False
        warn(start(launch))
    return True


def take_over(layout: Layout, launch: Launch) -> None:
    """Start the fleet's supervisor, in place of any that is running."""
    with control.commanding(layout):
        warn(start(launch))


def _reruns(plan: Plan, state: State, stale: dict[str, str], again: bool = True) -> Iterator[str]:
    if stale:
        yield "These finished workers will run, and be paid for, again:"
        yield from (f"  {name}: {why}" for name, why in stale.items())
    if dropped := no_longer_listed(plan, state):
        yield f"These finished items are no longer listed, so their work will leave the result: {some(dropped, 20)}"
    plan = expected_plan(plan, state)
    for worker in plan.nodes if not plan.is_loop else ():
        record = state.worker(worker.id)
        if have_changed(plan, state, worker) and worker.id not in stale:
            yield f"{worker.id}: its checks changed, or what they run with, so they run again on the result that it has"
        elif again and state.came_to_its_end and record.status in ("FAILED", "KILLED") and not worker.listing:
            unless = ", unless its check passes now" if any(map(failed_its_check, record.steps[-1:])) else ""
            yield f"{worker.id} runs again (last time: {record.reason}){unless}"
