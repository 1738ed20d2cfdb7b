import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleet.base.errors import FleetError
from fleet.base.files import remove
from fleet.repo.missing import require_complete
from fleet.repo.repository import Repository
from tests.support.git import commit, git, users_state, write

AGENT = """
test -z "$(git status --porcelain)"
echo stashed >a.txt; git stash -q; git stash pop -q; git reset -q --hard
echo new >new.txt; git add -A; git commit -qm 'Add a file'; git commit -q --amend -m 'Add new.txt'
git branch -f main HEAD; git tag planted; git config core.editor planted
echo more >>src/b.txt; git diff --name-only; git log --format=%s
"""


def land(bench, checkout):
    result = bench.repository.commit(bench.checkouts.snapshot(checkout), [checkout.commit], "Work\n", 1)
    bench.refs.advance(checkout.branch, result)
    bench.checkouts.discard(checkout)
    return result


@pytest.mark.parametrize("sandbox", ["bwrap", "none"])
def test_git_works_for_the_agent_and_the_users_dirty_checkout_is_untouched(make_bench, top, sandbox):
    git(top, "checkout", "-q", "--detach")
    write(top, {"a.txt": "the user's edit\n"})
    git(top, "add", "a.txt")
    git(top, "config", "commit.gpgSign", "true")
    bench, before = make_bench(sandbox), users_state(top)
    checkout = bench.worktree()
    assert bench.run(checkout, AGENT).splitlines() == ["src/b.txt", "Add new.txt", "Start"]
    assert bench.checkouts.messages(checkout) == ["Add new.txt"]
    assert bench.checkouts.snapshot(checkout) == bench.checkouts.snapshot(checkout)
    assert bench.changed(land(bench, checkout)) == {"new.txt": "A", "src/b.txt": "M"}
    assert users_state(top) == before
    assert git(top, "status", "--porcelain") == "M  a.txt"
    assert f"[{checkout.branch}]" in git(top, "worktree", "list")
    assert git(checkout.path, "status", "--porcelain", "--branch") == f"## {checkout.branch}"
    assert not list(checkout.scratch.glob("git*"))


def test_the_sandbox_shows_the_checkout_at_the_repositorys_path_and_nothing_of_the_users(bench, top):
    write(top, {"private.txt": "x"})
    git(top, "config", "remote.origin.url", "https://token@example.com/x")
    script = """
    pwd; ls -A | grep -c private || true; git config --list | grep -c token || true
    if touch "$(cat "$(git rev-parse --git-dir)/objects/info/alternates")/x" 2>&-; then echo wrote; fi
    if rm .git 2>&-; then echo removed; fi
    """
    assert bench.run(bench.worktree(), script).splitlines() == [str(top), "0", "0"]


def test_a_read_only_checkout_can_be_read_with_git_and_not_written(bench):
    checkout = bench.throwaway(writable=False)
    assert bench.run(checkout, "git status -s; git log --format=%s; touch x 2>&- || echo no") == "Start\nno"
    bench.checkouts.discard(checkout)
    bench.checkouts.discard(checkout)
    assert not checkout.path.exists()


def test_sixteen_worktrees_start_at_once_while_locks_are_held(bench, top):
    write(top, {".git/config.lock": "", ".git/index.lock": ""})
    names = [f"w{n}" for n in range(16)]
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda name: bench.checkouts.prepare(bench.worktree(name)), names))
    branches = git(top, "branch", "--format=%(refname:short)").split()
    assert set(branches) == {"main", *(f"fleet/f/workers/{name}" for name in names)}
    assert len(git(top, "worktree", "list").splitlines()) == 17
    assert all((bench.layout.worktrees / name / "src/b.txt").exists() for name in names)


@pytest.mark.parametrize("kind", ["linked", "shallow", "borrowing", "sha256"])
def test_other_kinds_of_repository(make_bench, top, tmp_path, kind):
    commit(top, {"c": "c"})
    other = tmp_path / "other"
    how = {
        "linked": ("worktree", "add", other),
        "shallow": ("clone", "--depth=1", top.as_uri(), other),
        "borrowing": ("clone", "--shared", top, other),
        "sha256": ("init", "--object-format=sha256", other),
    }
    git(top, *how[kind])
    if kind == "sha256":
        commit(other, {"c": "c"})
    bench = make_bench(repository=Repository(other))
    checkout = bench.worktree()
    bench.run(checkout, "git log -p >/dev/null; echo x >c; git commit -qam x")
    assert bench.changed(land(bench, checkout)) == {"c": "M"}


def test_a_partial_clone_is_refused_until_it_has_the_files_of_the_base(make_bench, top, tmp_path):
    git(top, "config", "uploadpack.allowFilter", "true")
    git(top, "clone", "--quiet", "--filter=blob:none", "--sparse", top.as_uri(), tmp_path / "partial")
    bench = make_bench(repository=Repository(tmp_path / "partial"))
    with pytest.raises(FleetError, match="partial clone") as refusal:
        require_complete(bench.repository, bench.base)
    git(bench.repository.top, *str(refusal.value).rpartition(": git ")[2].split())
    require_complete(bench.repository, bench.base)
    assert bench.work("cat src/b.txt >>a.txt") == {"a.txt": "M"}


def test_a_worktree_is_detached_when_the_user_is_on_its_branch(bench, top):
    checkout = bench.worktree()
    git(top, "checkout", "-q", checkout.branch)
    assert bench.run(checkout, "cat src/b.txt") == "b"
    assert git(checkout.path, "branch", "--show-current") == ""


def test_a_new_attempt_replaces_the_last_and_saves_only_a_persons_edits(bench, tmp_path):
    write(tmp_path, {"outside/precious": "x"})
    checkout = bench.worktree()
    bench.run(checkout, f"echo 1 >first; ln -s {tmp_path}/outside link; mkdir build; chmod 0 build")
    bench.checkouts.snapshot(checkout)
    assert bench.run(checkout, "ls") == "a.txt\nsrc"
    assert bench.refs.archived("") == {} and (tmp_path / "outside/precious").exists()
    write(checkout.path, {"notes": "by hand"})
    assert bench.run(checkout, "ls") == "a.txt\nsrc"
    (saved,) = bench.refs.archived("").values()
    assert bench.changed(saved) == {"notes": "A"}


def test_prepare_recovers_from_being_cut_off(bench, top):
    checkout = bench.worktree()
    bench.refs.worktrees.add(checkout.path, checkout.commit, checkout.branch)
    assert bench.run(bench.worktree(), "cat src/b.txt") == "b"
    for lost in (top / ".git/worktrees/w/fleet/origin.json", checkout.path, bench.layout.private):
        remove(lost)
        assert bench.run(checkout, "cat src/b.txt") == "b"
        assert len(git(top, "worktree", "list").splitlines()) == 2
    assert bench.refs.archived("") == {}


def test_the_users_own_worktree_in_the_same_folder_is_left_alone(bench, top):
    theirs = bench.layout.worktrees / "w"
    git(top, "worktree", "add", theirs)
    with pytest.raises(FleetError, match="is in the way"):
        bench.checkouts.prepare(bench.worktree("w"))
    bench.checkouts.prepare(bench.worktree("v"))
    assert bench.checkouts.cleanup(force=True) == [f"Removed {theirs.with_name('v')}."]
    assert git(theirs, "status", "--porcelain", "--branch") == "## w"


def test_worktrees_follow_a_fleet_that_has_moved(make_bench, top):
    old = make_bench()
    old.run(old.worktree(), "echo x >work")
    moved = make_bench(root=old.layout.root.rename(top / "moved"))
    checkout = moved.worktree(commit=commit(top, {"later": "x"}))
    assert moved.run(checkout, "cat later") == "x"
    assert git(top, "worktree", "list").splitlines()[1].endswith(f"[{checkout.branch}]")
    assert [old.changed(saved) for saved in moved.refs.archived("").values()] == [{"work": "A"}]


def test_cleanup_saves_first_and_removes_only_the_fleets_worktrees(bench, top, tmp_path):
    git(top, "worktree", "add", tmp_path / "unplugged")
    remove(tmp_path / "unplugged")
    clean, dirty = bench.worktree("clean"), bench.worktree("dirty")
    for checkout in (clean, dirty):
        bench.run(checkout, "echo done >done")
        result = land(bench, checkout)
    write(dirty.path, {"a.txt": "edited", "untracked": "x"})
    remove(bench.layout.private)
    first, second = bench.checkouts.cleanup(force=False)
    assert first == f"Removed {clean.path}."
    assert bench.changed(second.split()[-1].rstrip("."), result) == {"a.txt": "M", "untracked": "A"}
    assert not bench.layout.worktrees.exists() and bench.checkouts.cleanup(force=False) == []
    assert [path.name for path in (top / ".git/worktrees").iterdir()] == ["unplugged"]


def test_cleanup_saves_a_snapshot_that_was_never_committed(bench):
    checkout = bench.worktree()
    bench.run(checkout, "echo done >done")
    bench.checkouts.snapshot(checkout)
    assert "Its uncommitted work is in refs/fleet-archive/f/" in bench.checkouts.cleanup(force=False)[0]


def test_only_force_removes_work_that_cannot_be_saved(bench, top):
    checkout = bench.worktree()
    bench.run(checkout, "echo done >done")
    git(top, "update-ref", "refs/fleet-archive", "HEAD")  # no ref can be made below this one
    assert "--force" in bench.checkouts.cleanup(force=False)[0] and (checkout.path / "done").exists()
    assert "could not be saved" in bench.checkouts.cleanup(force=True)[0] and not checkout.path.exists()


def test_retire_leaves_a_remaining_worktree_usable(bench):
    checkout = bench.worktree()
    bench.checkouts.prepare(checkout)
    bench.refs.retire(hard=False)
    assert git(checkout.path, "status", "--porcelain", "--branch") == "## HEAD (no branch)"


def test_cleanup_leaves_a_worktree_in_which_the_user_is_rebasing(bench):
    checkout = bench.worktree()
    bench.run(checkout, "echo done >done")
    land(bench, checkout)
    git(checkout.path, "rebase", "--exec", "false", "main", check=False)
    assert "is being rebased" in bench.checkouts.cleanup(force=False)[0]
    git(checkout.path, "rebase", "--continue")
    assert bench.checkouts.cleanup(force=False) == [f"Removed {checkout.path}."]


def test_a_copy_of_the_fleets_folder_alone_takes_no_worktree_from_the_original(make_bench, bench, top):
    bench.run(bench.worktree(), "true")
    copy = make_bench(root=shutil.copytree(bench.layout.root, top / "copy"))
    assert copy.refs.worktrees.ours() == [] and bench.refs.worktrees.ours() == [bench.layout.worktrees / "w"]


def test_a_copy_of_the_repository_adopts_its_own_worktrees(make_bench, bench, top, tmp_path):
    bench.run(bench.worktree(), "echo x >work")
    copy = make_bench(repository=Repository(shutil.copytree(top, tmp_path / "copy")))
    assert "Its uncommitted work is in" in copy.checkouts.cleanup(force=False)[0]
    assert git(bench.layout.worktrees / "w", "status", "--porcelain") == "?? work" and bench.refs.archived("") == {}
