"""Work that no commit may hold: files under a filter, files that are too large, and paths that are too long."""

import os
import signal

import pytest

from fleet.base.files import remove
from fleet.base.locks import holder
from tests.support.fleets import scripted
from tests.support.git import commit, files_of, git, make_repository, refs, write
from tests.support.loops import outcomes, prompt_of, research, review_loop

PLAIN = "hunter2-in-plain-text"
SPILL = "mkdir -p secrets; echo hunter2-in-$(echo plain)-text > secrets/new.env"
LARGE = "truncate -s 300M large.bin"
LGTM = "echo 'verdict: lgtm'"
RESULT = "fleet/crew/result"


@pytest.fixture
def top(tmp_path):
    return make_repository(tmp_path / "repo", {".gitattributes": "secrets/** filter=git-crypt\n", "score": "1\n"})


@pytest.fixture
def deep_fleet(fleet):
    """Pytest cannot remove folders as deep as these."""
    yield fleet
    fleet.close()
    remove(fleet.root)


def holds_plain_text(repository):
    return PLAIN in git(repository, "cat-file", "--batch-all-objects", "--batch")


def largest_object(repository):
    return max(map(int, git(repository, "cat-file", "--batch-all-objects", "--batch-check=%(objectsize)").split()))


def nest(depth):
    """Shell that makes folders so deep, with a file in the last."""
    steps = f"(os.mkdir('d'), os.chdir('d')) for _ in range({depth})"
    return f"python3 -c \"import os; [{steps}]; open('f', 'w')\""


def test_a_file_under_a_filter_fails_its_attempt_and_other_work_lands(fleet, top):
    workers = scripted("spills", f"{SPILL}; echo kept > other"), scripted("plain", "echo x > notes")
    fleet.plan(*workers, repo=str(top)).run(code=1)
    assert fleet.statuses() == {"spills": "FAILED", "plain": "DONE"}
    assert "secrets/new.env: git stores it through the filter git-crypt" in fleet.workers()["spills"]["reason"]
    assert files_of(top, "refs/fleet-archive/crew/run-1/work/spills/1")["other"] == "kept"
    assert "(secrets/new.env) is in" in fleet("cleanup").text
    assert [path.read_text() for path in fleet.root.glob(".fleet/archive/*/secrets/new.env")] == [f"{PLAIN}\n"]
    assert not holds_plain_text(top)


def test_a_dependency_that_deletes_the_attributes_opens_no_way(fleet, top):
    workers = scripted("first", "rm .gitattributes"), scripted("second", SPILL, depends_on="first")
    fleet.plan(*workers, repo=str(top)).run(code=1)
    assert fleet.statuses() == {"first": "DONE", "second": "FAILED"}
    assert not holds_plain_text(top)


def test_a_killed_attempt_imports_neither_a_secret_nor_a_large_file(fleet, top):
    fleet.plan(scripted("a", f"{SPILL}; {LARGE}; echo kept > other; {fleet.hold('a')}"), repo=str(top), signals=True)
    fleet.launch()
    fleet.await_signal("a")
    fleet("kill")
    fleet("reset")
    assert not holds_plain_text(top) and largest_object(top) < 10_000
    assert files_of(top, "refs/fleet-archive/crew/run-1/work/a/1")["other"] == "kept"
    assert len(list(fleet.root.glob(".fleet/archive/*/large.bin"))) == 1


def test_an_interrupted_attempt_does_not_go_on_without_a_withheld_file(fleet, top):
    command = f"test -e other || {{ {SPILL}; touch other; {fleet.hold('a')}; }}"
    fleet.plan(scripted("a", command), repo=str(top), signals=True).launch()
    fleet.await_signal("a")
    (lock,) = fleet.root.glob(".fleet/run/jobs/*/claim/lock")
    os.kill(holder(lock), signal.SIGKILL)
    fleet("wait", code=1)
    assert "secrets/new.env" in fleet.workers()["a"]["reason"] and not holds_plain_text(top)


def test_a_resolver_cannot_commit_a_file_under_a_filter(fleet, top):
    workers = scripted("a", "echo a > score"), scripted("b", "echo b > score")
    config = {"provider": "command", "command": f"echo both > score; {SPILL}"}
    fleet.plan(*workers, repo=str(top), config=config).run()
    assert "secrets/new.env" in fleet("merge", "--resolve", code=1).text and not holds_plain_text(top)


def test_a_large_file_fails_its_attempt_and_the_retry_is_told_why(fleet, top):
    command = f"grep -q 'large.bin: the limit for one file is 100 MB' || {LARGE}; echo x > notes"
    fleet.plan(scripted("a", command, retries=1), repo=str(top)).run()
    assert largest_object(top) < 10_000 and "notes" in files_of(top, "fleet/crew/workers/a")
    assert len(list(fleet.root.glob(".fleet/archive/*/large.bin"))) == 1


def test_an_experiment_under_a_filter_is_a_crash_in_a_repository_that_fleet_starts(fleet):
    files = {"program.md": "Raise it.\n", "score": "1\n", ".gitattributes": "secrets/** filter=git-crypt\n"}
    attempts, problem = [f"echo 5 > score; {SPILL}", "echo 2 > score"], {"mutable_files": ["score", "secrets/**"]}
    research(fleet, attempts, files=files | {"secrets/old.env": PLAIN}, problem=problem)
    assert "secrets/old.env" in fleet.run().text
    assert outcomes(fleet.status())[-2:] == ["crash", "keep"]
    assert not holds_plain_text(fleet.root)


@pytest.mark.parametrize(
    ("command", "name"), [(SPILL, "secrets/new.env"), (LARGE, "large.bin")], ids=["filter", "size"]
)
def test_in_place_the_round_fails_by_name_until_the_file_is_gone(make_fleet, top, command, name):
    fleet = make_fleet("repo/crew")
    review_loop(fleet, [f"cd ..; {command}; echo x > notes", f"rm ../{name}"], [LGTM]).run()
    assert outcomes(fleet.status()) == ["failed", "lgtm"]
    assert f"Fleet cannot commit {name}" in prompt_of(fleet, "builder", 2)
    assert not holds_plain_text(top) and largest_object(top) < 10_000 and "notes" in files_of(top, RESULT)


def test_in_place_the_users_own_secret_and_large_file_stay_out_and_fail_nothing(make_fleet, top):
    commit(top, {"secrets/old.env": "\0ciphertext"})
    write(top, {"secrets/old.env": PLAIN})
    with open(top / "data.bin", "wb") as file:
        file.truncate(300_000_000)
    fleet = make_fleet("repo/crew")
    said = review_loop(fleet, ["echo x > ../notes"], [LGTM]).run().text
    assert outcomes(fleet.status()) == ["lgtm"] and "leave out data.bin: the limit for one file is 100 MB.\n" in said
    assert not holds_plain_text(top) and largest_object(top) < 10_000


def test_folders_of_any_depth_fail_only_their_attempt_and_can_be_cleaned_up(deep_fleet, top):
    fleet = deep_fleet
    commit(top, {".gitignore": "build/\n"})
    fleet.plan(
        scripted("deep", f"{nest(1100)}; echo kept > other", retries=1),
        scripted("deeper", nest(2500)),
        scripted("ignored", f"echo x > notes; mkdir build; cd build; {nest(2500)}", check=nest(1100)),
        repo=str(top),
    ).run(code=1)
    assert fleet.statuses() == {"deep": "FAILED", "deeper": "FAILED", "ignored": "DONE"}
    assert all("the limit for a path" in fleet.workers()[id]["reason"] for id in ("deep", "deeper"))
    assert files_of(top, "refs/fleet-archive/crew/run-1/work/deep/2")["other"] == "kept"
    fleet("cleanup")
    fleet("reset", "--hard")
    assert not (fleet.root / "worktrees").exists() and not refs(top, "refs/heads/fleet")


def test_in_place_folders_beyond_the_longest_path_fail_the_round(deep_fleet):
    fleet = deep_fleet
    review_loop(fleet, [nest(2500), "rm -rf d; echo x > notes"], [LGTM]).run()
    assert outcomes(fleet.status()) == ["failed", "lgtm"]
    assert "the limit for a path" in prompt_of(fleet, "builder", 2)


def test_a_notebook_under_nbstripout_is_committed_with_no_warning(fleet, top):
    commit(top, {".gitattributes": "*.ipynb filter=nbstripout\n", "n.ipynb": "{}\n"})
    git(top, "config", "filter.nbstripout.clean", "cat")
    text = fleet.plan(scripted("a", "echo 1 > n.ipynb", target_files=["n.ipynb"]), repo=str(top)).run().text
    assert "filter" not in text and files_of(top, "fleet/crew/workers/a")["n.ipynb"] == "1"


@pytest.mark.parametrize("key", ["target_files", "mutable_files"])
def test_the_launch_warns_of_a_filtered_file_that_is_to_be_changed(make_fleet, top, key):
    commit(top, {"crew/.gitattributes": "*.dat filter=crypt\n", "crew/old.dat": "x", "crew/score": "1\n"})
    fleet = make_fleet("repo/crew")

    def launch(glob):
        if key == "target_files":
            fleet.plan(scripted("a", "true", target_files=[f"crew/{glob}"]), repo=str(top))
        else:
            research(fleet, ["true"], problem={"mutable_files": ["score", glob]})
        return fleet("launch", "--yes").text

    warning = f"`{key}` names crew/old.dat, which git stores through a filter"
    assert warning in launch("*.dat")
    fleet("reset", "--force")
    assert "through a filter" not in launch("*.txt")


def test_in_place_the_summary_says_what_the_commits_hold_of_a_filtered_file_and_why(make_fleet, top):
    git(top, "config", "filter.git-crypt.clean", "base64")
    commit(top, {"secrets/old.env": PLAIN})
    write(top, {"secrets/new.env": PLAIN})
    text = review_loop(make_fleet("repo/crew"), ["echo $n >> work"], [LGTM]).run().text
    cause = "git stores it through the filter git-crypt, which fleet does not run.\n"
    assert f"keep secrets/old.env as last committed: {cause}" in text and f"leave out secrets/new.env: {cause}" in text
    assert [path for path in files_of(top, RESULT) if "secrets" in path] == ["secrets/old.env"]
