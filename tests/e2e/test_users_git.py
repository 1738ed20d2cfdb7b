"""The user's ordinary git and file commands, between runs and during them."""

import shutil
import subprocess

import pytest

from tests.support.fleets import scripted
from tests.support.git import files_of, git, make_repository, refs
from tests.support.loops import crash, outcomes, research, review_loop

RESULT = "fleet/crew/result"
LGTM, ITERATE = "echo 'verdict: lgtm'", "echo 'verdict: iterate'"


@pytest.fixture
def top(tmp_path):
    return make_repository(tmp_path / "project/repo", {"a": "a\n", "b": "b\n"})


@pytest.fixture
def crew(make_fleet, top):
    return make_fleet("project/repo/crew")


def editor(id, command=None, **keys):
    return scripted(id, command or f"echo new > {id}", target_files=[id], **keys)


def collect_garbage_during(fleet, signal, repository):
    fleet.await_signal(signal)
    git(repository, "gc", "--quiet", "--prune=now")
    fleet.release(signal)


def every_file(folder):
    return {path: path.is_file() and (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*")}


def test_gc_takes_no_merge_that_a_dependent_or_the_gate_is_at_work_on(crew, top):
    after = editor("c", f"{crew.hold('after')}; cat a b > c", depends_on=["a", "b"])
    workers = editor("a"), editor("b"), after, editor("d", "echo d > d")
    crew.plan(*workers, type="worktree", signals=True, config={"gate": crew.hold("gate"), "setup": "true"})
    crew.launch()
    collect_garbage_during(crew, "after", top)
    collect_garbage_during(crew, "gate", top)
    crew("wait")
    assert files_of(top, RESULT) == {"a": "new", "b": "new", "c": "new\nnew", "d": "d"}
    crew("reset", "--hard")
    assert refs(top, "refs/fleet-state") == ["refs/fleet-state/crew/run"]


def test_gc_takes_no_snapshot_that_is_under_review_when_the_supervisor_dies(crew, top):
    review_loop(crew, ["echo new > ../a"], [f"{crew.hold('review')}; {LGTM}"]).launch()
    crew.await_signal("review")
    crash(crew)
    collect_garbage_during(crew, "review", top)
    crew.run()
    assert files_of(top, RESULT)["a"] == "new" and crew.signalled("starts") == ["builder 1", "reviewer 1"]


def test_gc_takes_no_candidate_between_its_check_and_its_eval(fleet):
    check = f"if grep -q 2 score; then {fleet.hold('check')}; fi"
    research(fleet, ["echo 2 > score"], problem={"check_command": check, "mutable_files": ["score"]}).launch()
    collect_garbage_during(fleet, "check", fleet.root)
    fleet("wait")
    assert outcomes(fleet.status())[-1] == "keep"


def test_the_user_can_finish_a_rebase_of_the_result_that_a_loop_ran_beside(fleet, top):
    builds, reviews = ["echo $n >> a", f"{fleet.hold('second')}; echo $n >> a"], [ITERATE, LGTM]
    review_loop(fleet, builds, reviews, repo=str(top)).launch()
    fleet.await_signal("second")
    git(top, "rebase", "--force-rebase", "--exec", "false", "main", RESULT, check=False)
    fleet.release("second")
    assert f"is being rebased in {top}" in fleet("wait", code=None).text
    git(top, "rebase", "--continue")
    assert git(top, "branch", "--show-current") == RESULT


@pytest.mark.parametrize("folder", ["repo/crew", "crew"], ids=["inside", "beside"])
def test_a_copy_of_the_project_works_on_its_own_worktrees(make_fleet, top, tmp_path, folder):
    original, repo = make_fleet(f"project/{folder}"), ".." if folder == "repo/crew" else "../repo"
    original.plan(editor("a"), editor("b"), type="worktree", repo=repo).run()
    subprocess.run(["cp", "-a", tmp_path / "project", tmp_path / "copy"], check=True)
    copy, before = make_fleet(f"copy/{folder}"), every_file(tmp_path / "project")
    if folder == "crew":  # its journal names the original's repository
        copy("reset")
    copy.plan(editor("a", "echo newer > a"), editor("b"), type="worktree", repo=repo).run()
    assert files_of(tmp_path / "copy/repo", RESULT) == {"a": "newer", "b": "new"}
    assert git(copy.root / "worktrees/b", "rev-parse", "--git-common-dir") == str(tmp_path / "copy/repo/.git")
    assert copy("cleanup").text.count("Removed") == 2
    copy("reset", "--hard")
    assert not refs(tmp_path / "copy/repo", "refs/heads/fleet") and every_file(tmp_path / "project") == before


@pytest.mark.parametrize("flags", [(), ("--no-sandbox",)], ids=["sandbox", "none"])
def test_a_worktree_that_is_deleted_under_its_worker_fails_the_attempt(crew, top, flags):
    command = f'here=$PWD; {crew.hold("a")}; mkdir -p "$here"; echo new > "$here/a"; true'
    crew.plan(scripted("a", command), repo=str(top), signals=True).launch(*flags)
    crew.await_signal("a")
    shutil.rmtree(crew.root / "worktrees/a")
    crew.release("a")
    crew("wait", code=1)
    assert "is gone" in crew.workers()["a"]["reason"]
    crew.run()
    assert files_of(top, "fleet/crew/workers/a") == {"a": "new", "b": "b"}


def test_a_worktree_that_git_removes_under_its_worker_fails_the_attempt(crew, top):
    crew.plan(scripted("a", f"echo new > a; {crew.hold('a')}"), repo=str(top), signals=True).launch()
    crew.await_signal("a")
    git(top, "worktree", "remove", "--force", crew.root / "worktrees/a")
    crew.release("a")
    crew("wait", code=1)
    assert "no longer a worktree" in crew.workers()["a"]["reason"]
    crew.run()
    assert files_of(top, "fleet/crew/workers/a")["a"] == "new"


def test_cleanup_names_a_worktree_that_git_has_pruned(crew, top):
    crew.plan(editor("a"), type="worktree").run()
    away = (crew.root / "worktrees").rename(top / "away")
    git(top, "worktree", "prune")
    away.rename(crew.root / "worktrees")
    assert f"Left {crew.root}/worktrees/a, which is no longer" in crew("cleanup").text
