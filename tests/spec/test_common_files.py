"""Reading `config.common_files`, and what it frees from the overlap rule."""

import pytest

from fleet.spec.common_files import is_common
from fleet.spec.plan import CommonFile
from fleet.views.plan import describe
from tests.spec.plans import fleet, research, worker

PLACE = "config.common_files"


def editors(common, *targets):
    workers = (worker(f"w{n}", target_files=each) for n, each in enumerate(targets or ["a"]))
    return fleet(*workers, config={"common_files": common})


def test_each_form_is_read_and_shown(repo):
    assert repo.load(editors("a.md")).common_files == (("a.md", "merge", None),)
    plan = repo.load(editors({"_log": " Union", "b": None, "lock": {"command": ["uv", "lock"]}}))
    assert plan.common_files == (("_log", "union", None), ("b", "merge", None), ("lock", "command", ("uv", "lock")))
    assert "  lock: made again by `uv lock` when changes to it are merged" in describe(plan)


@pytest.mark.parametrize(
    ("common", "said"),
    [
        ({"a": "ours"}, "is not a way to combine"),
        ({"a": {}}, "this key is required"),
        ([{"a": "union"}], "expected a glob"),
        (["../a"], "leads outside"),
        (["{item}/a"], "has a placeholder"),
        ({"*.md": "merge", "a.md": "union"}, "the first glob that matches"),
    ],
)
def test_a_bad_rule_is_refused(repo, common, said):
    (problem,) = repo.refused(editors(common)).values()
    assert said in problem


@pytest.mark.parametrize(
    ("plan", "why"),
    [
        (fleet(worker("a", type="write")), "in place"),
        (research(), "in autoresearch"),
        (fleet(worker("a"), repo="."), "no worker edits"),
        (fleet(worker("a", type="write"), repo="."), "no worker has target_files"),
    ],
)
def test_it_is_refused_where_it_would_do_nothing(repo, plan, why):
    assert why in repo.refused(plan | {"config": {"common_files": ["log"]}})[PLACE]


def test_workers_may_overlap_in_common_files_alone(repo):
    assert repo.load(editors(["**/log"], ["a/", "{b,c}/log"], ["b/", "*/log"]))
    assert '"b/x"' in repo.refused(editors(["**/log"], ["b/{log,x}"], ["b/"]))["workers[1].target_files"]


@pytest.mark.parametrize(
    ("common", "glob", "expected"),
    [
        ("docs/", "docs/*.md", True),
        ("**/*.md", "a/**/b*.md", True),
        ("[ab].md", "[ab].md", True),
        ("docs/*", "docs/", False),
        ("*/log", "**/log", False),
        ("a?", "a*", False),
        ("[!a]*", "*", False),
    ],
)
def test_a_glob_is_common_only_if_all_that_it_matches_is(common, glob, expected):
    assert is_common([CommonFile(common, "merge")], glob) is expected
