"""Building `fleet/<name>/ship`, for every command that ships. It shows progress on stderr, and leaves stdout alone."""

import contextlib
import os
import shlex
import signal
from collections.abc import Iterator
from typing import NamedTuple

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.base.text import dollars, one_line, some
from fleet.cli.arguments import launched
from fleet.cli.following import Interruption, follow
from fleet.cli.merge import build_result_branch
from fleet.cli.starting import Options, Proposal, require_ended, require_resolver
from fleet.cli.terminal import warn
from fleet.engine import backup, control
from fleet.engine.events import Shipped
from fleet.engine.journal import Journal
from fleet.engine.state import State
from fleet.lifecycle.launch import Launch, start
from fleet.lifecycle.ship import ShipCommits, ship_request, target, why_incomplete
from fleet.presets import ship_plan_for, ship_task_for
from fleet.repo.missing import require_complete
from fleet.repo.refs import Refs
from fleet.repo.remote import require_portable
from fleet.repo.repository import Repository
from fleet.spec.plan import Plan
from fleet.tasks.ship import ShipRequest
from fleet.views.places import place, require_repository
from fleet.views.ship import Shipment, ship_branch

_SIGN_UNTRUSTED = "This work is labelled untrusted, and your git signs commits: your key would vouch for it."


class ShipOptions(NamedTuple):
    onto: str | None = None  # any commit; by default, the branch that the base came from
    squash: bool = False
    resolve: bool = False
    yes: bool = False
    other_flags: tuple[str, ...] = ()  # of the user's command, for the hint that repeats it


def build_ship_branch(layout: Layout, options: ShipOptions) -> Shipment:
    """Combine the fleet's result with a commit, test that, and put it on the ship branch.

    A refusal raises FleetError. A conflict, a failed test and unfinished work are told in the result.
    """
    state = require_shippable(layout)
    repository = require_repository(layout, state)
    onto = target(repository, state, options.onto)
    if state.launch.type in ("dag", "worktree") and not state.landed and _has_finished_work(state):
        with _interruption_noted():
            if build_result_branch(layout, resolve=False, yes=options.yes) > 128:
                raise KeyboardInterrupt
        require_shippable(layout)
    return _Shipping(Proposal(layout, Options(options.yes)), repository, options, onto).build()


def require_shippable(layout: Layout) -> State:
    """Return the state of a fleet that kept its work as commits, and whose run has ended. Refuses any other."""
    state = launched(layout)
    if not (state.launch.in_worktrees and state.launch.in_git):
        raise FleetError("This fleet ran in place, so its work is in your files. Set `repo` to run it in worktrees.")
    if not (state.ship and control.supervisor_pid(layout) is None):  # a ship takes over the jobs of one that died
        control.require_idle(layout, state)
    require_ended(state.outcome)
    if os.path.lexists(layout.paused):
        raise FleetError(f"The fleet is paused, so no test could start. To ship, delete {place(layout.paused)}.")
    return state


@contextlib.contextmanager
def _interruption_noted() -> Iterator[Interruption]:
    """Note Ctrl-C while jobs run. Afterwards it is raised again, so that it can end a prompt or a push."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield Interruption()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _has_finished_work(state: State) -> bool:
    return any(each.branch and state.worker(id).status == "DONE" for id, each in state.roster.items())


class _Shipping:
    def __init__(self, proposal: Proposal, repository: Repository, options: ShipOptions, onto: tuple[str, str]) -> None:
        self._proposal, self._repository, self._options, self._onto = proposal, repository, options, onto
        self._layout, self._state, self._plan = proposal.layout, proposal.state, ship_plan_for(proposal.plan)
        self._refs, self._branch = Refs(repository, self._plan.name, self._layout.root), ship_branch(self._plan.name)
        self._shipment = Shipment(self._branch, *onto, why_incomplete(proposal.plan, self._state))
        repository.held_refs = self._refs.held

    def build(self) -> Shipment:
        plan, state, repository = self._plan, self._state, self._repository
        self._require_the_branch()
        result = self._result()
        request = ship_request(plan, state, repository, result, self._onto, resolve=self._options.resolve)
        if repository.tree(result) == repository.tree(request.since):
            with control.commanding(self._layout):
                return self._unshipped(None)
        self._require_files(request)
        commits, journal = ShipCommits(plan, state, repository, request), Journal(self._layout.journal)
        interrupted = self._combine(self._agree(plan, request, commits), journal)
        ship = journal.state.ship
        notices = [*self._remarks(request), *(ship.notices if ship else ())]
        if cost := journal.state.spent - state.spent:
            notices.append(
                f"The resolver cost {dollars(cost)}, which brings the fleet to {dollars(journal.state.spent)}."
            )
        self._shipment = self._shipment._replace(notices=tuple(notices), signal=interrupted)
        if interrupted or not (ship and ship.stop and ship.combined):
            return self._unshipped((ship and ship.stop and ship.stop.reason) or "it was cut off. Run this again")
        if not (combined := ship.combined).commit:
            return self._unshipped(ship.stop.reason, may_resolve=bool(plan.resolver) and not request.resolve)
        if repository.tree(combined.commit) == repository.tree(request.onto):
            return self._unshipped(None)
        shipped, whole = commits.build(combined, squash=self._options.squash), commits.whole(combined)
        if obstacle := self._place(shipped, journal.state):
            return self._shipment._replace(failure=f"{obstacle} Switch to another branch, and run this again.")
        return self._shipment._replace(
            commit=shipped.commit, title=whole.title, untrusted=bool(whole.labels), tests=tuple(combined.tests)
        )

    def _require_the_branch(self) -> None:
        """Refuse if the ship branch is someone else's, or holds commits that would be lost."""
        branch, (onto, name) = self._branch, self._onto
        if any(worker.branch == branch for worker in self._plan.workers.values()):
            raise FleetError(f"A worker's `branch` is {branch}, which `fleet ship` needs. Give that worker another.")
        if name.removeprefix("refs/heads/") == branch:
            raise FleetError(f"{branch} cannot be shipped onto itself. Name another branch with --onto.")
        if not self._refs.base():
            raise FleetError(f"Fleet's records under refs/fleet-state/{self._plan.name}/ are gone, so it cannot ship.")
        self._refs.claim([branch])
        if moved := self._refs.moved().get(branch):
            if not self._repository.is_ancestor(moved, onto):
                fix = f"Merge it, or rename it: `git branch -m {shlex.quote(branch)} NEW`"
                raise FleetError(f"The branch {branch} was moved by someone else, so fleet leaves it alone. {fix}.")
            self._refs.advance(branch, moved)  # it is merged, so it is fleet's again

    def _require_files(self, request: ShipRequest) -> None:
        """Refuse if jobs will run on the combined files, and `onto` has gained some that this machine lacks."""
        plan, subject = self._plan, one_line(request.onto_name)
        regenerates = any(rule.command for rule in plan.common_files)
        if plan.gate or plan.problem or request.checked or request.resolve or regenerates:
            require_complete(self._repository, request.onto, subject)
            if self._proposal.cluster:
                require_portable(self._repository, request.onto, subject)

    def _result(self) -> str:
        """Return the result's commit, or the base if this run has built none."""
        is_built = self._plan.is_loop or self._state.landed
        return (is_built and self._refs.tip(self._plan.result_branch)) or self._state.launch.base

    def _agree(self, plan: Plan, request: ShipRequest, commits: ShipCommits) -> Launch:
        if request.resolve:
            require_resolver(plan)
        may_be_resolved = request.resolve or (plan.resolver and plan.resolver.id in self._state.declared)
        untrusted = commits.whole().labels or (may_be_resolved and plan.resolver and plan.resolver.untrusted)
        question = _SIGN_UNTRUSTED if untrusted and self._repository.signs else None
        return self._proposal.to_ship(plan, ship_task_for(plan, request), resolve=request.resolve, question=question)

    def _combine(self, launch: Launch, journal: Journal) -> int:
        """Run the ship's task to its end. Returns the number of any signal that interrupted it."""
        with _interruption_noted() as interruption:
            with control.commanding(self._layout):
                self._require_unchanged(self._state)
                self._refs.withdraw(self._branch)  # first, so that no crash leaves an old one passing for good
                warn(start(launch))
            follow(self._layout, journal, interruption, quiet=True)
        return interruption.number

    def _place(self, shipped: Shipped, state: State) -> str | None:
        """Record the ship and set its branch, or return why that stays."""
        with control.commanding(self._layout):
            self._require_unchanged(state)
            with control.writing(self._layout):
                backup.open_for_writing(self._layout).append(shipped)
            return self._refs.advance(self._branch, shipped.commit)

    def _require_unchanged(self, state: State) -> None:
        now = Journal(self._layout.journal).state
        if control.supervisor_pid(self._layout) is not None or now.updated_at != state.updated_at:
            raise FleetError("Another command has run this fleet meanwhile. Let it end, then run this again.")

    def _unshipped(self, failure: str | None, *, may_resolve: bool = False) -> Shipment:
        """Return the shipment without a commit. An earlier ship branch goes, unless it is merged."""
        notices, old = list(self._shipment.notices), self._repository.resolve(f"refs/heads/{self._branch}")
        if (
            old
            and not self._repository.is_ancestor(old, self._onto[0])
            and (stays := self._refs.withdraw(self._branch))
        ):
            notices.append(f"{stays} It is out of date: do not merge it.")
        if may_resolve:
            options = self._options
            flags = [*(["--onto", options.onto] if options.onto else []), *(["--squash"] if options.squash else [])]
            flags += options.other_flags
            notices.append(
                f"Have a worker mend it: fleet ship {place(self._layout.root)} {shlex.join([*flags, '--resolve'])}"
            )
        return self._shipment._replace(failure=failure, notices=tuple(notices))

    def _remarks(self, request: ShipRequest) -> list[str]:
        """Return notices of commits that the user may expect in the ship, and will not find."""
        remarks, base, branch = [], self._state.launch.base, self._plan.result_branch
        if not self._repository.is_ancestor(base, request.onto):
            remarks.append(
                f"{request.onto_name} lacks the base ({base[:12]}), so only the fleet's own changes were applied."
            )
        if absent := [id for id, each in self._state.roster.items() if each.branch and self._state.worker(id).forgiven]:
            remarks.append(f"It lacks the work of these optional workers, which did not finish: {some(absent, 10)}")
        if branch in self._refs.moved():
            remarks.append(
                f"Someone else has moved {branch}. Only fleet's own result ({request.result[:12]}) is shipped."
            )
        return remarks
