"""Fingerprints: the inputs whose change makes a finished worker run again. Limits and notes are not among them."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import replace

from fleet.base.digest import contents, digest, digest_pair
from fleet.base.layout import Layout
from fleet.base.text import some
from fleet.engine.events import Fingerprint
from fleet.engine.saved import lost_outputs
from fleet.engine.state import State, Step
from fleet.spec.diagnostics import BadValue
from fleet.spec.growth import grown
from fleet.spec.items import text_of
from fleet.spec.plan import Plan, Worker
from fleet.tasks import checks
from fleet.tasks.approval import Tokens
from fleet.tasks.sources import ListsSoFar, author_of, current_items, finished_sources, unmet_condition

_CHANGED = {
    "prompt": "its prompt changed",
    "type": "its type changed",
    "provider": "its provider changed",
    "model": "its model changed",
    "command": "its command changed",
    "shared": "shared/ changed",
    "inputs": "its dependencies, or their results, changed",
    "worktree": "its workspace changed",
    "variables": "an input that it uses changed",
}


class Fingerprints:
    """The fingerprints of one launch. Ask for a worker's once its dependencies have settled, with the grown plan."""

    def __init__(self, plan: Plan, state: State) -> None:
        self._state, self._layout = state, Layout(plan.root)
        checklists = {worker.listing.checklist for worker in plan.nodes if worker.listing}  # each entry counts alone
        shared = contents(self._layout.shared)
        self._shared = digest({name: shared[name] for name in shared if self._layout.shared / name not in checklists})
        self._outputs: dict[str, str] = {}
        self._starts: dict[tuple[str, ...], list[str]] = {}  # by sources, which hundreds of items may share

    def of(self, plan: Plan, worker: Worker) -> Fingerprint:
        """Return the inputs whose change reruns this worker or candidate."""
        inputs: dict[str, object] = {id: self._result(plan, id) for id in worker.reads_from}
        if sources := worker.sources:  # of their answers, only its own item counts
            if sources not in self._starts:
                self._starts[sources] = self._commits(plan, *sources)
            inputs[""] = self._starts[sources]
        return Fingerprint(
            prompt=digest_pair(worker.prompt, None if worker.item is None else text_of(worker.item)),
            type=worker.type,
            provider=worker.provider,
            model=worker.model,
            command=digest(worker.command),
            shared=self._shared,
            inputs=digest(inputs),
            worktree=plan.in_worktrees,
            relaunches=sum(self._state.worker(id).relaunches for id in {worker.id, worker.works_for}),
            variables=worker.input_digest,
        )

    def of_choice(self, plan: Plan, worker: Worker) -> str:
        """Return a digest of all whose change makes a worker's candidates compete again."""
        judge = settings_of(self._state, plan.workers[str(worker.judge)])
        told = self._state.messages_for(str(worker.judge))
        return digest(judge, told, {id: self.of(plan, plan.workers[id]) for id in worker.candidates})

    def tokens(self, plan: Plan, worker: Worker) -> Tokens:
        return Tokens(self._token(plan, worker), self.own_token(plan, worker))

    def own_token(self, plan: Plan, worker: Worker) -> str:
        """Return the name of all that a worker is given, less its siblings' results, which it does not need."""
        others = tuple(id for id in worker.depends_on if id not in worker.siblings)
        return digest(self._token(plan, replace(worker, depends_on=others)), worker.target_files)

    def _token(self, plan: Plan, worker: Worker) -> str:
        parts = self.of(plan, worker)._asdict()
        return digest({name: value for name, value in parts.items() if value or name not in ("tree", "variables")})

    def _result(self, plan: Plan, name: str) -> tuple[str, list[str]]:
        if self._state.worker(name).status != "DONE":
            return "", self._commits(plan, name)
        if name not in self._outputs:
            output = self._layout.output(name)  # a recorded file that is gone will be put back
            self._outputs[name] = digest(self._state.saved.get(self._layout.name_of(output), {}) | contents(output))
        return self._outputs[name], self._commits(plan, name)

    def _commits(self, plan: Plan, *names: str) -> list[str]:
        """Return the commits that workers hand on. One that has none of its own hands on its dependencies'."""
        commits, pending, seen = set(), list(names if plan.in_worktrees else ()), set(names)
        while pending:
            worker = plan.workers[pending.pop()]
            step = last_attempt(plan, self._state, worker) if self._state.worker(worker.id).status == "DONE" else None
            if step and (commit := step.commit or step.pins.commit):
                commits.add(commit)
            else:
                pending += set(worker.depends_on) - seen
                seen.update(worker.depends_on)
        return sorted(commits)


def settings_of(state: State, worker: Worker) -> Fingerprint:
    """Return the fingerprint of a reviewer or a judge. What it is shown is in the key of its attempts."""
    settings = digest(worker.prompt, worker.provider, worker.model, worker.command, worker.input_digest)
    return Fingerprint(prompt=settings, relaunches=state.worker(worker.id).relaunches)


def last_attempt(plan: Plan, state: State, worker: Worker) -> Step | None:
    steps = state.worker(author_of(plan, state, worker).id).steps
    return steps[-1] if steps and not worker.listing else None


def lacks_approval(plan: Plan, state: State, worker: Worker, step: Step) -> list[str]:
    """Return the worker's reviewers that, with the settings that they have now, have not approved this attempt."""

    def approved(id: str) -> bool:
        review, now = state.reviews.get(step.key, {}).get(id), settings_of(state, plan.workers[id])
        if not (review and review.outcome == "lgtm"):
            return False
        pins = state.steps[review.key].pins
        return pins.fingerprint == now and pins.messages == len(state.messages_for(id))

    return [id for id in worker.reviewers if not approved(id)]


def expected_plan(plan: Plan, state: State) -> Plan:
    """Return a plan that was loaded, grown by the items that a run would list now, as far as that can be told."""
    so_far = ListsSoFar.of(plan, state)
    for id in (worker.id for worker in plan.nodes if worker.listing):
        now = grown(plan, so_far.lists)
        if state.worker(id).status == "NOT_NEEDED" and _stays_unneeded(now, state, now.workers[id]):
            continue
        if all(state.worker(source).is_settled for source in now.workers[id].sources):
            with contextlib.suppress(BadValue):
                items, _ = current_items(so_far, now.workers[id], finished_sources(now, state, now.workers[id]))
                so_far = so_far._replace(lists={**so_far.lists, id: items})
    return grown(plan, so_far.lists)


def no_longer_listed(plan: Plan, state: State) -> list[str]:
    """Return the finished items whose changes a run of a loaded plan would take out of the result."""
    listed = expected_plan(plan, state).workers
    editing = (each for each in grown(plan, state.items).nodes if each.branch and each.id not in listed)
    return [each.id for each in editing if state.worker(each.id).status == "DONE"]


def out_of_date(plan: Plan, state: State) -> dict[str, str]:
    """Return the graph's finished workers that a run of a loaded plan would pay for again, each with the reason."""
    return {id: why for id, why in unsettled(plan, state).items() if why}


def paid_again(plan: Plan, state: State, *, retries: bool = True) -> dict[str, str]:
    """Return all that is `out_of_date`, and the finished reviewers that would be asked again."""
    changing = unsettled(plan, state, retries=retries)
    return {id: why for id, why in changing.items() if why} | asked_again(plan, state, changing)


def asked_again(plan: Plan, state: State, changing: Collection[str]) -> dict[str, str]:
    """Return the finished reviewers of a picked winner or of the merged result that have new work, with the reason.

    `changing` has the workers that are `unsettled`.
    """
    found: dict[str, str] = {}
    for id in (id for id in changing if id in state.choices and state.choices[id].by_user):
        if not any(step.key in state.reviews for step in state.attempts_for(id)):
            reviewers = (name for name in state.family(id) if state.roster[name].role == "reviewer")
            found |= dict.fromkeys(reviewers, "it reviews the winner that you picked")
    if final := plan.final_review:
        workers = expected_plan(plan, state).workers
        if any(workers[id].branch for id in changing) or state.left_out.keys() - workers.keys():
            found |= dict.fromkeys(final.reviewers, "if the merged result changes")
            if state.messages_for(final.fixer):
                found[final.fixer] = "if the merged result changes, to do again what you told it"
        for id in (*final.reviewers, final.fixer):
            then = [step.pins.fingerprint for step in state.worker(id).steps[-1:] if step.pins.fingerprint]
            if then and then[0]._replace(tree=None) != settings_of(state, workers[id]):
                found[id] = "its settings changed"
        is_redone = final.fixer in found and state.worker(final.fixer).status == "DONE"
        if is_redone or state.has_unread_message(final.fixer):
            found = dict.fromkeys(final.reviewers, "if the fix changes") | found
        if any(id in found for id in final.reviewers):
            found.setdefault(final.fixer, "if the final review asks for changes")
    return {id: why for id, why in found.items() if state.worker(id).status == "DONE"}


def unsettled(plan: Plan, state: State, *, retries: bool = True) -> dict[str, str | None]:
    """Return the workers whose result a run may change. A finished one that would be paid for again has the reason.

    Without `retries`, the run gives what has failed no other go.
    """
    if not _run_once(plan):
        return {}
    plan = expected_plan(plan, state)
    fingerprints, lost, found = Fingerprints(plan, state), with_lost_outputs(plan, state), dict[str, str | None]()
    for worker in _run_once(plan):
        status, step = state.worker(worker.id).status, last_attempt(plan, state, worker)
        upstream = [name for name in worker.depends_on if name in found]
        if status == "NOT_NEEDED" and not upstream and _stays_unneeded(plan, state, worker):
            continue
        if not (retries or upstream) and _stays_forgiven(fingerprints, plan, state, worker):
            continue
        if status == "DONE" and step:
            changes = "; ".join(_changes(fingerprints, plan, state, worker, step, skip="inputs" if upstream else ""))
            after = f"if the result of {', '.join(upstream[:3])} changes" if upstream else None
            if why := lost.get(worker.id) or changes or after:
                found[worker.id] = why
        elif status == "DONE" and not worker.listing:
            found[worker.id] = "its candidates changed"
        elif upstream or status != "DONE":
            found[worker.id] = None
            for each in _with_unused_work(plan, state, worker):
                then = state.worker(each.id).steps[-1].pins.fingerprint
                if changes := "; ".join(_differences(fingerprints.of(plan, each), then, "inputs" if upstream else "")):
                    found[each.id] = changes
    return found


def with_lost_outputs(plan: Plan, state: State) -> dict[str, str]:
    """Return the finished workers whose saved files are gone for good, each with the reason to run it again."""
    layout, reasons = Layout(plan.root), {}
    for worker in _run_once(plan):
        if state.worker(worker.id).status == "DONE" and not worker.listing:
            required = () if checks.have_changed(plan, state, worker) else worker.outputs
            if gone := lost_outputs(layout, state, worker.id, required):
                reasons[worker.id] = f"its output is missing {some(gone)}, and fleet has no copy"
    return reasons


def _run_once(plan: Plan) -> list[Worker]:
    """Return the workers that are in no loop. A loop never goes back on an iteration that it has decided."""
    return [worker for worker in plan.nodes if not worker.repeats]


def _stays_unneeded(plan: Plan, state: State, worker: Worker) -> bool:
    statuses = {id: state.worker(id).status for id in worker.depends_on if id not in worker.siblings}
    deciding = [*worker.sources, *([worker.when.source] if worker.when else [])]
    if set(statuses.values()) == {"NOT_NEEDED"} or {statuses[id] for id in deciding} == {"NOT_NEEDED"}:
        return True
    with contextlib.suppress(BadValue):
        return unmet_condition(Layout(plan.root), worker) is not None
    return False


def _stays_forgiven(fingerprints: Fingerprints, plan: Plan, state: State, worker: Worker) -> bool:
    """Whether a worker is optional and has failed, and neither it nor its crew has changed since."""

    def is_unchanged(each: Worker) -> bool:
        now = settings_of(state, each) if each.role in ("judge", "reviewer") else fingerprints.of(plan, each)
        return all(step.pins.fingerprint == now for step in state.worker(each.id).steps[-1:])

    return state.worker(worker.id).forgiven and all(is_unchanged(plan.workers[id]) for id in (worker.id, *worker.crew))


def _with_unused_work(plan: Plan, state: State, worker: Worker) -> list[Worker]:
    """Return whoever has finished work for a worker that is not done: its candidates, or else it may itself.

    Its own work may wait for a review, or have been done before a dependency failed. A pending worker's does not
    count, since the user has agreed to its rerun.
    """
    if worker.candidates:
        return [plan.workers[id] for id in worker.candidates if state.worker(id).status == "DONE"]
    record = state.worker(worker.id)
    is_in_review = worker.reviewers and record.status in ("WAITING", "FAILED", "KILLED") and not record.asks
    has_passed = any(step.checks and not step.failure for step in record.steps[-1:])
    return [worker] if has_passed and (is_in_review or record.status in ("SKIPPED", "NOT_NEEDED")) else []


def _differences(now: Fingerprint, then: Fingerprint | None, skip: str) -> list[str]:
    return [why for part, why in _CHANGED.items() if part != skip and getattr(now, part) != getattr(then, part, None)]


def _changes(
    fingerprints: Fingerprints, plan: Plan, state: State, worker: Worker, step: Step, skip: str
) -> Iterator[str]:
    """Yield how a finished worker differs from the one that made this attempt."""
    now, then = fingerprints.of(plan, author_of(plan, state, worker)), step.pins.fingerprint
    choice = state.choices.get(worker.id)
    if changed := _differences(now, then, skip):
        yield from changed
    elif worker.candidates and not skip and (choice and choice.basis) != fingerprints.of_choice(plan, worker):
        yield "its candidates or its judge changed" + (", so your pick is dropped" if choice and choice.by_user else "")
    elif reviewers := lacks_approval(plan, state, worker, step):
        yield f"{some(reviewers, 3)} must review its work, and may send it back"
