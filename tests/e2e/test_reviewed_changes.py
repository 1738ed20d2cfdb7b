"""A reviewer is shown every change, or the round fails."""

import pytest

from tests.support.fleets import scripted
from tests.support.git import files_of, git, make_repository, write
from tests.support.loops import outcomes, prompt_of, review_loop

LGTM, ITERATE = "echo 'verdict: lgtm'", "echo 'verdict: iterate'"
LOCK_AND_AUTH = "seq 50000 > package-lock.json; mkdir -p src; echo 'allow(everyone)' > src/auth.py"
TOKEN = "q7Zx-4Jw9Kp2Vb8Nm5Rt3Yc6"


@pytest.fixture
def top(tmp_path):
    """A repository with the submodule lib."""
    library = make_repository(tmp_path / "library", {"code": "old\n", "other": "old\n", ".gitignore": "*.o\n"})
    top = make_repository(tmp_path / "repo")
    git(top, "-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    git(top, "commit", "-m", "Add lib")
    return top


@pytest.fixture
def crew(make_fleet, top):
    return make_fleet("repo/crew")


def test_a_lock_file_crowds_no_change_out_of_a_reviewers_diff(fleet):
    review_loop(fleet, [LOCK_AND_AUTH], [LGTM]).run()
    prompt = prompt_of(fleet, "reviewer", 1)
    assert "+allow(everyone)" in prompt and "A package-lock.json (+50000 -0): part" in prompt


def test_a_dependent_can_run_the_command_that_shows_the_rest_of_its_diff(fleet, tmp_path):
    rest = "$(grep -o 'git diff [0-9a-f ]* --') package-lock.json | tail -1"
    workers = scripted("a", LOCK_AND_AUTH), scripted("b", rest, type="read-only", depends_on="a")
    fleet.plan(*workers, repo=str(make_repository(tmp_path / "repo"))).run()
    assert fleet.result("b").strip() == "+50000"


def test_an_edit_in_a_submodule_fails_rounds_until_it_is_undone(crew):
    builds = ["echo new > ../lib/code", "echo x > ../notes", "echo old > ../lib/code"]
    review_loop(crew, builds, [LGTM]).run()
    assert outcomes(crew.status()) == ["failed", "failed", "lgtm"]
    assert "lib/code: it lies in a submodule" in prompt_of(crew, "builder", 2)


def test_running_again_accepts_the_users_edit_in_a_submodule_and_not_a_builders(crew, top):
    builds = ["echo new > ../lib/code", "true", "echo old > ../lib/code"]
    review_loop(crew, builds, [LGTM], stop_when={"max_iterations": 1}).run(code=1)
    write(top, {"lib/other": "the user's\n"})
    review_loop(crew, builds, [LGTM]).run()
    assert outcomes(crew.status()) == ["failed", "failed", "lgtm"]


def test_a_dirty_submodule_and_what_builds_leave_in_it_fail_no_round(crew, top):
    write(top, {"lib/code": "dirty\n", "lib/draft": "x"})
    build = "echo $n >> ../notes; echo $n > ../lib/code.o; touch ../lib/code"
    review_loop(crew, [build], [ITERATE, LGTM], config={"gate": "echo $FLEET_ITERATION > ../lib/stamp"}).run()
    assert outcomes(crew.status()) == ["iterate", "lgtm"]
    assert "lib/stamp" in prompt_of(crew, "reviewer", 2)


def test_a_file_with_a_secret_fails_the_round_and_is_reviewed_once_it_has_none(make_fleet, tmp_path):
    top, fleet = make_repository(tmp_path / "repo"), make_fleet("repo/crew")
    fleet.env["TOKEN"] = TOKEN
    builds = ['echo "backdoor $TOKEN" > ../app', "echo backdoor > ../app"]
    review_loop(fleet, builds, [LGTM], config={"pass_env": ["TOKEN"]}).run()
    assert outcomes(fleet.status()) == ["failed", "lgtm"]
    assert "app: it holds a login or a pass_env value" in prompt_of(fleet, "builder", 2)
    assert "+backdoor" in prompt_of(fleet, "reviewer", 2) and files_of(top, "fleet/crew/result")["app"] == "backdoor"
    assert TOKEN not in git(top, "cat-file", "--batch-all-objects", "--batch")


def test_what_a_builder_builds_in_a_submodule_fails_no_round_if_the_outer_repository_ignores_it(crew, top):
    write(top, {".gitignore": "*.so\n"})
    review_loop(crew, ["echo $n >> ../notes; cp ../lib/code ../lib/code.so"], [LGTM]).run()
    assert outcomes(crew.status()) == ["lgtm"]
