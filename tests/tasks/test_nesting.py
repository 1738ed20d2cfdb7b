"""Tasks inside tasks, in shapes that no preset makes."""

from dataclasses import replace
from functools import partial

import pytest

from fleet.engine.events import Fingerprint
from fleet.engine.request import JobRequest
from fleet.spec.plan import StopWhen
from fleet.tasks.agent import Brief, agent
from fleet.tasks.graph import Node, graph
from fleet.tasks.review_loop import review_loop
from tests.support.git import git, write

LIMITS = StopWhen(max_iterations=5, max_seconds=None, reviewer_lgtm_count=1, target_metric=None, max_plateau=None)
ROUNDS = {"a": 2, "b": 3}  # until each is approved


def worker(id, type="write"):
    return {"id": id, "type": type, "task": "Work."}


async def once(scope, worker):
    return await agent(scope, JobRequest(worker), Brief(Fingerprint(prompt=worker.prompt)))


def two_loops_then_a_reader(plan):
    def loop(name):
        builder, reviewer = (replace(plan.workers[id], repeats=True) for id in (name, f"{name}-judge"))
        keys = {"limits": LIMITS, "branch": f"fleet/crew/{name}-rounds"}
        return Node(partial(review_loop, builders=[builder], reviewers=[reviewer], **keys))

    last = Node(partial(once, worker=plan.workers["last"]), depends_on=["a", "b"])
    return partial(graph, nodes={"a": loop("a"), "b": loop("b"), "last": last})


def build_and_judge(job):
    if job.title == "last":
        return " ".join((job.cwd / name).read_text() for name in ROUNDS)
    name, _, judge = job.title.partition("-")
    if judge:
        return "verdict: lgtm" if (job.cwd / name).read_text() == str(ROUNDS[name]) else "verdict: iterate"
    return write(job.cwd, {name: job.env["FLEET_ITERATION"]})


@pytest.mark.parametrize("crash_at", [None, 7, 23, 40])
def test_two_loops_run_side_by_side_and_a_dependent_gets_the_work_of_both(fake, repo, crash_at):
    judges = (worker(f"{name}-judge", "reviewer") for name in ROUNDS)
    fake.plan(build_and_judge, *map(worker, ROUNDS), *judges, worker("last", "read-only"), repo=str(repo))
    if crash_at:
        assert fake.run(crash_at, task=two_loops_then_a_reader) is None
    assert fake.run(task=two_loops_then_a_reader).status == "completed"
    assert fake.layout.result("last").read_text() == "2 3"
    assert {name: len(fake.started(name)) for name in ROUNDS} == ROUNDS
    assert {name: len(loop.iterations) for name, loop in fake.state.loops.items()} == ROUNDS


def a_worker_for_each_word(plan):
    async def task(scope):
        found = await once(scope.child("scout"), plan.workers["scout"])
        words = scope.run.folder(found.step).final_message().split()
        made = [scope.declare(plan.workers["fixer"], f"fix-{word}", f"Fix {word}.") for word in words]
        return await graph(scope, {each.id: Node(partial(once, worker=each)) for each in made})

    return task


def test_workers_made_at_run_time_are_shown_and_are_not_paid_for_twice(fake):
    fake.plan(lambda job: "x y" if job.title == "scout" else None, worker("scout"), worker("fixer"))
    for _ in range(2):
        assert fake.run(task=a_worker_for_each_word).status == "completed"
    assert [job.title for job in fake.host.jobs] in (["scout", "fix-x", "fix-y"], ["scout", "fix-y", "fix-x"])
    assert "Fix y." in fake.started("fix-y")[0].prompt
    assert fake.statuses == {"scout": "DONE", "fixer": "PENDING", "fix-x": "DONE", "fix-y": "DONE"}


def test_workers_made_from_one_template_each_have_a_branch_of_their_own(fake, repo):
    def act(job):
        return "x y" if job.title == "scout" else write(job.cwd, {job.title: "fixed"})

    fake.plan(act, worker("scout", "read-only"), worker("fixer"), repo=str(repo))
    assert fake.run(task=a_worker_for_each_word).status == "completed"
    for name in ("fix-x", "fix-y"):
        assert git(repo, "diff", "--name-only", "HEAD", f"fleet/crew/workers/{name}").split() == [name]
