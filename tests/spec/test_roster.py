import pytest

from fleet.spec import globs, names
from tests.spec.plans import fleet, worker


def test_for_each_makes_a_worker_an_item(repo):
    repo.write("workers/fix/prompt.md", text="Fix {item}, keep {braces}.")
    each = worker("fix", for_each=["app/[id]", "Lib,2"], task="Fix {item}", target_files="{{item},x-{item}}/")
    plan = repo.load(fleet(worker("sum", type="read-only", depends_on="fix"), each | {"branch": "fix/{item}"}))
    assert list(plan.workers) == ["fix-app-id", "fix-lib-2", "sum"]
    first, second, last = plan.workers.values()
    assert (first.item, first.task, first.branch) == ("app/[id]", "Fix app/[id]", "fix/app-id")
    assert first.prompt == "Fix app/[id], keep {braces}."
    assert last.depends_on == ("fix-app-id", "fix-lib-2")
    matches = globs.matcher(first.target_files + second.target_files)
    assert [path for path in ("app/[id]/a", "app/i/a", "Lib,2/a", "2/a") if matches(path)] == [
        "app/[id]/a",
        "Lib,2/a",
    ]


def test_clashing_and_long_ids_get_a_hash_that_ignores_the_order(folder):
    items = ["a.b", "a/b", "taken", "艦", "x" * 99, "x" * 100, "plain"]

    def ids(items):
        plan = folder.load(fleet(worker("w", for_each=items), worker("w-TAKEN")))
        return {w.item: id for id, w in plan.workers.items()}

    assert ids(items) == ids(items[::-1])
    assert len({id.lower() for id in ids(items).values()}) == 8
    assert all(map(names.is_name, ids(items).values()))
    assert ids(items)["plain"] == "w-plain"


def test_where_a_glob_looks(folder, tmp_path):
    (tmp_path / ".git").mkdir()
    folder.write("a.py", "sub/b.py", ".venv/c.py", "node_modules/d.py", "workers/w/output/e.py", "../top.py")

    def items(glob, **top):
        return [w.item for w in folder.load(fleet(worker("w", for_each={"glob": glob}), **top)).workers.values()]

    folder.root.joinpath(".git").mkdir()
    assert items("**/*.py") == ["a.py", "sub/b.py"]
    assert items("*/") == ["sub"]
    folder.root.joinpath(".git").rmdir()
    assert items("**/*.py", repo=".") == ["project/a.py", "project/sub/b.py", "top.py"]


@pytest.mark.parametrize("for_each", [[], ["a", "a"], "src/*", {"glob": "none/*"}, {"glob": "../*"}, {"x": 1}])
def test_a_for_each_without_clear_items_is_refused(folder, for_each):
    plan = fleet(worker("w", for_each=for_each), worker("after", depends_on="w"))
    assert list(folder.refused(plan)) == ["workers[0].for_each"]


def test_items_count_towards_the_limit(folder):
    assert "5,000" in folder.refused(fleet(worker("w", for_each=list(range(5001)))))["workers"]


def test_items_that_share_files_or_a_branch_are_refused(repo):
    refused = repo.refused(fleet(worker("w", for_each=["a", "b"], target_files="src/", branch="one")))
    assert "{item}" in refused["workers[0].target_files"]
    assert "{item}" in refused["workers[0].branch"]


def iterative(*workers):
    return fleet(worker("a", type="code-run"), *workers, type="iterative")


@pytest.mark.parametrize(
    "others",
    [
        [worker("judge", type="reviewer"), worker("review-notes")],
        [worker("judge", role="Reviewer"), worker("review-notes")],
        [worker("judge", type="reviewer", role="reviewer"), worker("second", type="reviewer")],
        [worker("Code-Review", provider="command", command="true"), worker("b")],
    ],
)
def test_the_reviewer_is_found_and_runs_last(folder, others):
    plan = folder.load(iterative(*others))
    reviewer = plan.workers[others[0]["id"]]
    assert (*plan.reviewers, reviewer.type) == (reviewer.id, "reviewer")
    assert list(plan.workers) == [*reviewer.depends_on, reviewer.id]
    assert (plan.stop_when.max_iterations, plan.workers["a"].max_budget_usd) == (10, 2)


def test_a_reviewer_keeps_what_the_plan_gives_it(repo):
    plan = repo.load(iterative(worker("b"), worker("review", type="read-only", depends_on="b")) | {"repo": "."})
    assert (plan.workers["review"].type, plan.workers["review"].depends_on) == ("read-only", ("b",))
    assert (plan.workers["a"].branch, plan.resolver) == ("fleet/project/workers/a", None)


@pytest.mark.parametrize(
    ("plan", "place", "hint"),
    [
        (iterative(), "workers", "needs a reviewer"),
        (iterative(worker("review-1"), worker("review-2")), "workers", "more than one"),
        (
            iterative(worker("review"), worker("b", depends_on="review")),
            "workers[2].depends_on",
            "ends each round",
        ),
        (fleet(worker("review"), type="iterative"), "workers", "nobody to review"),
    ],
)
def test_a_round_that_cannot_work_is_refused(folder, plan, place, hint):
    refused = folder.refused(plan)
    assert list(refused) == [place]
    assert hint in refused[place]
