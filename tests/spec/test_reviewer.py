import re

import pytest

from tests.spec.plans import fleet, worker


def loop(*workers):
    return fleet(worker("a", type="code-run"), *workers, type="iterative")


@pytest.mark.parametrize("id", ["review", "code-reviewer", "reviewer2", "codeReview", "PRReview", "final_review.b"])
def test_a_whole_word_names_the_reviewer(folder, id):
    plan = folder.load(loop(worker("build-preview"), worker("unreviewed-files"), worker(id)))
    assert (*plan.reviewers, plan.warnings) == (id, ())


@pytest.mark.parametrize(
    "guess",
    [worker("codereview"), *(worker(id, type="code-run") for id in ("fix-review-comments", "reviews", "reviewer2"))],
)
def test_a_reviewer_that_is_a_guess_gets_a_warning(folder, guess):
    plan = folder.load(loop(worker("preview"), guess))
    (warning,) = plan.warnings
    assert plan.reviewers == (guess["id"],) and guess["id"] in warning and '"type": "reviewer"' in warning


@pytest.mark.parametrize("id", ["preview", "build-preview", "buildPreview", "buildpreview", "PREVIEWER"])
def test_preview_never_names_the_reviewer(folder, id):
    assert "needs a reviewer" in folder.refused(loop(worker(id)))["workers"]


@pytest.mark.parametrize(
    ("reviewer", "other"),
    [
        (worker("judge", type="reviewer", role="reviewer"), worker("second", type="reviewer")),
        (worker("judge", type="reviewer", role="reviewer"), worker("second", type="reviewer", for_each=["x", "y"])),
        (worker("judge", type="reviewer"), worker("security-review")),
        (worker("review"), worker("codereview")),
    ],
)
def test_another_reviewer_is_told_that_it_has_no_say(folder, reviewer, other):
    (warning,) = folder.load(loop(other, reviewer)).warnings
    assert f"{other['id']} has no say" in warning and '"role": "reviewer"' in warning


def test_builders_and_the_reviewers_of_a_graph_get_no_such_warning(folder):
    builders = worker("address-review", type="code-run"), worker("review-notes")
    assert folder.load(loop(*builders, worker("judge", type="reviewer"))).warnings == ()
    assert folder.load(fleet(worker("one", type="reviewer"), worker("two", type="reviewer"))).warnings == ()


@pytest.mark.parametrize("id", ["review", "reviewer"])
def test_an_editing_worker_with_exactly_the_name_is_no_guess(folder, id):
    plan = folder.load(loop(worker(id, type="code-run")))
    assert (*plan.reviewers, plan.warnings) == (id, ())


@pytest.mark.parametrize("judge", [worker("judge", type="reviewer"), worker("review")])
@pytest.mark.parametrize("keys", [{}, {"type": "read-only"}, {"for_each": ["x", "y"]}])
def test_following_the_advice_gives_the_other_reviewer_a_say(folder, judge, keys):
    other = worker("security-review" if judge["id"] == "judge" else "codereview", **keys)
    (warning,) = folder.load(loop(other, judge)).warnings
    advice = dict(re.findall(r'"(\w+)": "(\w+)"', warning))
    plan = folder.load(loop(other | advice, judge | advice))
    assert set(plan.reviewers) == set(plan.workers) - {"a"} and not plan.warnings


def test_every_worker_of_the_type_reviews_unless_a_role_is_used(folder):
    both = worker("one", type="reviewer"), worker("two", type="reviewer")
    plan = folder.load(loop(*both))
    assert plan.reviewers == ("one", "two") and {plan.workers[id].depends_on for id in plan.reviewers} == {("a",)}
    assert folder.load(loop(*both, worker("three", role="reviewer"))).reviewers == ("three",)
