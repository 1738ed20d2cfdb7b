"""The `work` task: all that one worker of a graph does, as `rounds` of work and review.

The work is its own attempts, or those of its candidates and the choice among them. A review that asks for changes is
recorded as that attempt's failure, so the next round revises it like work that failed a check.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from fleet.engine.events import Judged
from fleet.engine.halt import Halt
from fleet.engine.request import JobRequest
from fleet.engine.run import Run
from fleet.engine.scope import Result, Scope
from fleet.engine.state import Step
from fleet.spec.plan import Worker
from fleet.tasks import prompt
from fleet.tasks.agent import Brief, attempts, record
from fleet.tasks.approval import wait_for_an_answer
from fleet.tasks.best_of import best_of
from fleet.tasks.fingerprints import Fingerprints, lacks_approval, settings_of
from fleet.tasks.prompt import Handoff
from fleet.tasks.review.changes import Changes
from fleet.tasks.review.panel import NEEDS_A_PERSON, Submission, earlier_review, review
from fleet.tasks.rounds import Verdict, rounds

_TASK_LIMIT = 60_000


async def work(scope: Scope, worker: Worker, fingerprints: Fingerprints) -> Result:
    """Run a worker until its work has passed its checks and its reviewers, and record what became of it."""
    run = scope.run

    async def produce() -> Result:
        assignment = partial(_assignment, scope, worker, fingerprints)
        if worker.candidates:
            return await best_of(scope, worker, assignment, fingerprints)
        return await attempts(scope, *assignment(worker))

    async def reviewed(done: Result) -> Verdict:
        if not (done.status == "DONE" and done.step and worker.reviewers):
            return Verdict()
        if lacks_approval(run.plan, run.state, worker, done.step):
            run.mark(worker.id, "RUNNING", "in review")
        reviewers, inside = [run.workers[id] for id in worker.reviewers], scope.inside(done.step)
        return await review(replace(inside, priority=scope.priority), reviewers, _submission(run, worker, done.step))

    async def conclude(done: Result, verdict: Verdict) -> Result | None:
        if verdict.passed or not done.step:
            return done
        if verdict.outcome == "failed":  # the work stands, and the next run asks that reviewer again
            return Result("FAILED", f"it could not be reviewed: {verdict.reason}")
        needs_a_person = verdict.outcome in NEEDS_A_PERSON
        if needs_a_person and not run.state.has_note_since(done.step.key):
            return wait_for_an_answer(
                run, worker, f"{verdict.reason}. Answer with `fleet tell` or `fleet resume --note`"
            )
        run.record(Judged(done.step.key, done.step.checks, verdict.reason, is_answered=needs_a_person))
        return None

    try:
        result = await rounds(produce, [reviewed], conclude)
    except Halt as halted:
        result = scope.halted(halted)
    for id in worker.crew if result.status not in ("PENDING", "WAITING") else ():
        if run.state.worker(id).status == "PENDING":
            run.mark(id, "SKIPPED", f"{worker.id} did not get that far")
    return await record(run, worker, result)


def _assignment(scope: Scope, owner: Worker, fingerprints: Fingerprints, worker: Worker) -> tuple[JobRequest, Brief]:
    """Return the request and the brief of a worker, which is `owner` or one of its candidates."""
    run, base = scope.run, scope.run.workspace.start
    changes = Changes(run, *((base, scope.start) if not worker.hide_repo else ()))
    states = {id: run.state.worker(id) for id in sorted(run.state.done_without)}
    idle = (id for id, each in states.items() if each.is_settled and each.status != "DONE")
    void = (run.layout.output(id) for id in idle if run.state.attempts_for(id) and id not in (owner.id, worker.id))
    request, rules = JobRequest(worker, hide=tuple(void)), prompt.gate_rules(run.plan, worker)
    if worker.type == "reviewer":
        request = changes.attached_to(request)
    if owner.reviewers:
        rules.append("Once your work passes its checks, it is reviewed against your task, and must be approved.")

    def handoffs() -> Iterator[Handoff]:
        yield from prompt.dependencies(run.plan, run.state, worker)
        if worker.type == "reviewer":
            yield from changes.handoffs("What your dependencies changed")
        elif base and scope.start and scope.start != base and not (worker.branch or worker.hide_repo):
            diff = run.git.repository.diff(base, scope.start, prompt.DIFF_LIMIT)
            yield Handoff("What your dependencies changed", diff, "diff")

    return request, Brief(
        fingerprints.of(run.plan, worker), rules, handoffs, approval=fingerprints.tokens(run.plan, owner)
    )


def _submission(run: Run, worker: Worker, step: Step) -> Submission:
    """Return what a worker's reviewers are given, of this attempt."""
    earlier = [each.key for each in run.state.series[step.series] if each.origin == step.origin and each is not step]

    def handoffs(reviewer: Worker) -> Iterator[Handoff]:
        yield Handoff(f"The task of `{worker.id}`", prompt.task_of(run.layout, run.state, worker, _TASK_LIMIT))
        if worker.target_files and "**" not in worker.target_files:
            yield Handoff("The only files that it may change", "\n".join(worker.target_files))
        yield from prompt.dependencies(run.plan, run.state, worker)
        yield from prompt.reports(run.layout, [worker])
        yield from earlier_review(run, reviewer, earlier)

    introduction = f"You review the work of `{worker.id}`, which passed its checks. It reads all of your review."
    return Submission(
        introduction=introduction + (" Your working directory holds that work." if step.commit else ""),
        authors=[worker],
        changes=Changes(run, step.pins.parent, step.commit),
        title=f"What `{worker.id}` changed",
        handoffs=handoffs,
        fingerprint=partial(settings_of, run.state),
    )
