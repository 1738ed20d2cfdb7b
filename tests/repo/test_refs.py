import re
import subprocess

import pytest

from fleet.base.errors import FleetError
from fleet.base.files import remove
from fleet.repo.refs import Refs
from fleet.repo.repository import Repository
from tests.support.git import commit, git, write

RESULT = "fleet/f/result"


@pytest.fixture
def refs(repository, top):
    write(top, {"f/fleet.json": "{}"})
    refs = Refs(repository, "f", top / "f")
    refs.claim([RESULT])
    return refs


@pytest.fixture
def commits(repository):
    """A commit, its child, and its sibling."""
    tree = repository.tree("HEAD")
    one = repository.commit(tree, ["HEAD"], "one\n", 1)
    return one, repository.commit(tree, [one], "two\n", 2), repository.commit(tree, ["HEAD"], "other\n", 3)


def test_a_name_belongs_to_one_folder_until_it_is_retired(refs, repository, tmp_path, commits):
    refs.advance(RESULT, commits[0])
    refs.claim([RESULT])
    rival = Refs(repository, "f", tmp_path / "elsewhere")
    with pytest.raises(FleetError, match=r"belongs to the fleet in .*Choose another fleet_name"):
        rival.claim([RESULT])
    assert "whose branches stay" in rival.retire(hard=True)[0]
    assert repository.resolve(RESULT) == commits[0]
    refs.retire(hard=False)
    rival.claim([RESULT])
    assert rival.tip(RESULT) is None


def test_the_fix_for_a_moved_folder_works(refs, repository, top, commits):
    refs.advance(RESULT, commits[0])
    moved = Refs(repository, "f", (top / "f").rename(top / "g"))
    with pytest.raises(FleetError, match="has moved or is gone") as refusal:
        moved.claim([RESULT])
    subprocess.run(re.search("`(git .*?)`", str(refusal.value))[1], shell=True, check=True)
    moved.claim([RESULT])
    assert moved.tip(RESULT) == commits[0]


def test_the_repository_may_move_with_its_fleet(refs, top, commits):
    refs.advance(RESULT, commits[0])
    top = top.rename(top.with_name("moved"))
    moved = Refs(Repository(top), "f", top / "f")
    moved.claim([RESULT])
    assert moved.advance(RESULT, commits[1]) is None


def test_other_peoples_branches_and_clashes_are_refused(refs, repository, top, commits):
    git(top, "branch", "mine/work")
    Refs(repository, "g", top / "g").advance("shared", commits[0])
    for branches, words in [
        (["main"], "exists already"),
        (["shared"], "belongs to the fleet g"),
        (["main/x"], "both a branch main and a branch main/x"),
        (["mine"], "both a branch mine and a branch mine/work"),
        (["a", "a/b"], "both a branch a and"),
    ]:
        with pytest.raises(FleetError, match=words):
            refs.claim(branches)
    refs.claim(["mine/other", "mainly"])


def test_a_branch_that_the_user_has_checked_out_stays_until_they_leave_it(refs, repository, top, commits):
    refs.advance(RESULT, commits[0])
    git(top, "checkout", "-q", RESULT)
    assert f"is checked out in {top}" in refs.advance(RESULT, commits[1])
    assert (repository.resolve(RESULT), refs.tip(RESULT)) == commits[:2]
    git(top, "checkout", "-q", "main")
    assert refs.advance(RESULT, commits[1]) is None
    assert repository.resolve(RESULT) == commits[1]


def test_a_branch_that_the_user_moved_stays(refs, repository, top, commits):
    refs.advance(RESULT, commits[0])
    git(top, "branch", "-f", RESULT, commits[2])
    assert refs.tip(RESULT) == commits[0]
    assert "was moved" in refs.advance(RESULT, commits[1])
    assert any("was moved" in sentence for sentence in refs.retire(hard=True))
    assert repository.resolve(RESULT) == commits[2]


def test_an_abandoned_tip_stays_reachable(refs, commits):
    for each in (*commits, commits[2]):
        assert refs.advance(RESULT, each) is None
    assert list(refs.archived("").values()) == [commits[1]]


def test_the_archive_never_overwrites(refs, repository, top, commits):
    first = refs.archive("round-1/a/1", commits[0])
    assert first.startswith("refs/fleet-archive/f/") and refs.archive("round-1/a/1", commits[0]) == first
    second, parent = refs.archive("round-1/a/1", commits[1]), refs.archive("round-1/a", commits[2])
    assert refs.archived("round-1/a/") == {"round-1/a/1": commits[1]}
    refs.retire(hard=False)
    fresh = Refs(repository, "f", top / "f")
    assert fresh.archived("") == refs.archived("") == {}
    third = fresh.archive("round-1/a/1", commits[2])
    assert [repository.resolve(ref) for ref in (first, second, parent, third)] == [*commits, commits[2]]
    with pytest.raises(FleetError, match="git update-ref failed"):
        refs.archive("not..a name", commits[0])


@pytest.mark.parametrize("hard", [False, True])
def test_retire_lets_the_next_run_start_afresh(refs, repository, top, commits, hard):
    refs.pin_base(commits[0])
    refs.advance(RESULT, commits[0])
    refs.archive("attempt/1", commits[1])
    refs.archive("saved/w/1", commits[2])
    assert refs.base() == commits[0]
    assert RESULT in refs.retire(hard)[0]
    assert refs.retire(hard) == []
    assert (refs.base(), refs.tip(RESULT), repository.resolve(RESULT)) == (None, None, None)
    kept = git(top, "for-each-ref", "--format=%(objectname)", "refs/fleet-archive").split()
    assert set(kept) == set(commits[2:] if hard else commits)


def test_no_hook_runs(refs, top, commits, tripwire):
    git(top, "config", "core.hooksPath", tripwire.parent)
    tripwire.rename(tripwire.with_name("reference-transaction"))
    refs.advance(RESULT, commits[0])
    assert not tripwire.with_name("tripped").exists()
    git(top, "branch", "by-hand")
    assert tripwire.with_name("tripped").exists()


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("operation", ["merge", "apply", "update-refs", "bisect"])
def test_a_branch_stays_while_it_is_rebased_or_bisected(refs, repository, top, tmp_path, operation, linked):
    folder = tmp_path / "linked" if linked else top
    git(top, *(("worktree", "add", "--detach", folder) if linked else ("switch", "--detach")))
    tip = [commit(folder, {"a.txt": text}) for text in "123"][-1]
    refs.advance(RESULT, tip)
    git(folder, "switch", "--detach", "main")
    rival, later = commit(folder, {"a.txt": "rival"}), repository.commit(repository.tree(tip), [tip], "Later\n", 1)
    git(folder, "switch", *(("-c", "above", later) if operation == "update-refs" else (RESULT,)))
    begin = ("bisect", "start", tip, "main") if operation == "bisect" else ("rebase", f"--{operation}", rival)
    git(folder, *begin, check=False)
    words = f"is being {'bisected' if operation == 'bisect' else 'rebased'} in {folder}"
    assert words in refs.advance(RESULT, later)
    assert refs.advance("fleet/f/other", later) is None
    assert any(words in sentence for sentence in refs.retire(hard=True))
    assert repository.resolve(RESULT) == tip


def test_commits_are_held_only_once_the_repository_is_given_the_prefix(repository, top):
    refs = Refs(repository, "f", top / "f")
    refs.claim([RESULT])
    repository.hold(repository.resolve("HEAD"))
    assert not git(top, "for-each-ref", refs.held)
    repository.held_refs = refs.held
    assert repository.hold(repository.resolve("HEAD")) in git(top, "for-each-ref", refs.held)


def test_a_name_that_ends_like_a_commits_id_is_only_a_name(refs, repository, commits):
    branch = f"fleet/f/step-g{commits[0][:7]}"
    assert refs.tip(branch) is None and refs.advance(branch, commits[1]) is None
    assert refs.tip(branch) == repository.resolve(f"refs/heads/{branch}") == commits[1]


def test_git_takes_fleets_worktrees_for_its_own(refs, top, tmp_path, commits):
    git(top, "worktree", "add", "--detach", tmp_path / "w")  # which has the name already
    refs.advance(RESULT, commits[0])
    for name, branch, head in [("w", RESULT, RESULT), ("a..b.lock", None, "HEAD")]:
        refs.worktrees.add(path := top / "f/worktrees" / name, commits[0], branch)
        git(top, "worktree", "prune")
        assert git(path, "rev-parse", "HEAD", "--abbrev-ref", "HEAD").split() == [commits[0], head]
        assert git(top, "rev-parse", f"worktrees/{refs.worktrees.metadata_dir(path).parent.name}/HEAD") == commits[0]
        git(top, "worktree", "remove", "--force", path)


@pytest.mark.parametrize("made_for", [RESULT, None])
def test_a_branch_stays_while_it_is_bisected_in_one_of_fleets_worktrees(refs, top, commits, made_for):
    refs.advance(RESULT, commits[1])
    refs.worktrees.add(path := top / "f/worktrees/w", commits[1], made_for)
    git(path, "switch", "--force", RESULT)
    git(path, "bisect", "start", RESULT, "main")
    assert f"is being bisected in {path}" in refs.advance(RESULT, commits[2])


def test_a_deleted_worktree_of_the_users_gives_up_its_place_unless_it_is_locked(refs, top, commits):
    git(top, "worktree", "add", "--lock", "--detach", path := top / "f/worktrees/w")
    remove(path)
    with pytest.raises(FleetError, match="git worktree unlock"):
        refs.worktrees.add(path, commits[0], None)
    git(top, "worktree", "unlock", path)
    refs.worktrees.add(path, commits[0], None)
    assert refs.worktrees.ours() == [path] and git(top, "worktree", "list").count(str(path)) == 1
