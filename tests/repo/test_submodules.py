import os
import shutil
import subprocess

import pytest

from fleet.base.errors import FleetError
from fleet.base.files import remove
from fleet.repo.checkouts import UnsafeWork
from fleet.repo.missing import require_complete
from fleet.repo.repository import Repository
from fleet.repo.submodules import gitlinks
from tests.support.git import commit, git, make_repository, write
from tests.support.parts import LOCAL, add_submodule, library

LIB = "third party/lib"
ORDINARY = """
git submodule -q update --init --recursive; git submodule -q sync --recursive; git status --porcelain
git submodule status --recursive | cut -c1,42-; cd 'third party/lib'; git describe; cat code deep/core
"""
AS_IN_THE_USERS = [f"  {LIB} (v1)", f"  {LIB}/deep (remotes/origin/HEAD)", "v1", "code", "core"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("submodules")
    top = make_repository(folder / "top", {"a.txt": "a\n", ".gitignore": "*.o\n"})
    add_submodule(top, library(folder), LIB, "--name", "named.otherwise")
    return top


@pytest.fixture
def top(made, tmp_path):
    return shutil.copytree(made, tmp_path / "my repo é", symlinks=True)


def withheld(bench, checkout, script):
    bench.run(checkout, script)
    with pytest.raises(UnsafeWork, match="submodule") as refused:
        bench.checkouts.snapshot(checkout)
    assert list(gitlinks(bench.repository, refused.value.tree)) == [LIB]
    assert not any(path.startswith("third party") for path in bench.changed(refused.value.tree))
    return set(refused.value.withheld)


def follow_the_advice(top, rev="HEAD"):
    """Run the command that the refusal gives. Returns the refusal."""
    with pytest.raises(FleetError, match="submodule") as refusal:
        require_complete(Repository(top), tip := git(top, "rev-parse", rev))
    env = {**os.environ, "GIT_ALLOW_PROTOCOL": "file"}
    subprocess.run(str(refusal.value).rpartition(f"{top}: ")[2], shell=True, cwd=top, env=env, check=True)
    require_complete(Repository(top), tip)
    return str(refusal.value)


@pytest.mark.parametrize("kind", ["absorbed", "in the tree", "linked worktree", "no sandbox"])
def test_submodules_stand_at_their_pins_and_git_works_on_them(make_bench, top, tmp_path, kind):
    if kind == "in the tree":
        url = git(top / LIB, "remote", "get-url", "origin")
        remove(top / ".git/modules")
        remove(top / LIB)
        git(top, *LOCAL, "clone", "--quiet", "--recursive", url, LIB)
    commit(top / LIB, {"code": "the user has gone on\n"})
    if kind == "linked worktree":
        git(top, "worktree", "add", "--quiet", top := tmp_path / "linked")
    bench = make_bench("none" if kind == "no sandbox" else "bwrap", repository=Repository(top))
    checkout = bench.worktree()
    assert bench.run(checkout, f"echo b >a.txt; git commit -qam b; {ORDINARY}").splitlines() == AS_IN_THE_USERS
    assert bench.changed(bench.checkouts.snapshot(checkout)) == {"a.txt": "M"}


def test_a_change_inside_a_submodule_is_withheld_by_name_and_archived(bench):
    script = f"cd '{LIB}'; echo x >>deep/core; rm .gitignore; chmod +x code; mkdir d; echo x >d/new"
    names = ("deep/core", ".gitignore", "code", "d/new")
    assert withheld(bench, bench.worktree(), script) == {f"{LIB}/{name}" for name in names}
    assert "What no commit may hold" in bench.checkouts.cleanup(force=False)[0]
    assert [file.read_text() for file in bench.layout.private.glob(f"archive/*/{LIB}/deep/core")] == ["core\nx\n"]


def test_touched_files_and_what_either_repository_ignores_are_no_change(bench):
    script = f"cd '{LIB}'; touch code deep/core out deep/x.o; git checkout -q -b topic; mkdir __pycache__ empty"
    assert bench.work(script) == {}


@pytest.mark.parametrize(
    ("script", "path"),
    [
        (f"rm -r '{LIB}'", LIB),
        (f"git mv '{LIB}' moved", LIB),
        ("rm -r 'third party'; echo x >'third party'", LIB),
        (f"mv '{LIB}' /tmp; ln -s /tmp/lib '{LIB}'", LIB),
        (f"git rm -q --cached '{LIB}'", LIB),
        (f"git -C '{LIB}/deep' commit -q --allow-empty -m Empty", f"{LIB}/deep"),
        (f"git update-index --cacheinfo 160000,$(git rev-parse HEAD),'{LIB}'", LIB),
        ("git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),added", "added"),
    ],
)
def test_a_submodule_cannot_be_removed_moved_added_or_pinned_elsewhere(bench, script, path):
    assert path in withheld(bench, bench.throwaway(), script)


def test_what_set_up_builds_in_a_submodule_reaches_jobs_and_is_not_stale(bench):
    setup, cache = bench.throwaway("setup"), bench.layout.run / "seeds" / "1"
    bench.run(setup, f"cd '{LIB}'; mkdir made; cp code made/code; cp code out; cp deep/core deep/copy")
    bench.checkouts.save_setup_cache(setup, cache)
    script = f"""
    test -z "$(git status --porcelain)"; cd '{LIB}'; cmp code made/code; test ! code -nt out
    test ! deep/core -nt deep/copy; test -z "$(git diff-files)"; echo again | tee made/more >deep/copy
    """
    assert bench.work(script, setup_cache=cache) == {}


def test_an_edit_of_gitmodules_lands_and_chooses_nothing_on_the_host(make_bench, top, tmp_path, tripwire):
    other = make_repository(tmp_path / "private", {"code": "private\n"})
    bench = make_bench()
    bench.refs.pin_base(bench.base)
    text = f'[submodule "x"]\npath = {LIB}\nurl = {other}\nupdate = none\n[include]\npath = {tripwire}\n'
    checkout = bench.throwaway()
    bench.run(checkout, f"printf '{text}' >.gitmodules")
    edited = bench.repository.commit(bench.checkouts.snapshot(checkout), [bench.base], "Edit\n", 1)
    assert make_bench().run(checkout._replace(commit=edited), f"cat '{LIB}/code'") == "code"
    remove(top / ".git/modules")
    with pytest.raises(FleetError, match="No clone here has"):  # it cannot have the gate run without one, either
        make_bench().checkouts.prepare(checkout._replace(commit=edited))


def test_the_users_git_obeys_no_git_folder_that_a_job_puts_in_a_submodule(bench, tripwire):
    checkout = bench.worktree()
    script = f"""
    cd '{LIB}'; rm .git; git init -q; git config core.fsmonitor {tripwire}
    git -c core.fsmonitor= -c user.name=x -c user.email=x@x commit -q --allow-empty -m x
    cd ../..; echo b >a.txt
    """
    bench.run(checkout, script)
    assert git(checkout.path, "status", "--porcelain") == " M a.txt"  # as an editor might, while the job runs
    bench.checkouts.snapshot(checkout)
    assert git(checkout.path, "status", "--porcelain") == "M  a.txt"
    assert bench.checkouts.cleanup(force=False)[0].startswith("Removed")
    assert not tripwire.with_name("tripped").exists()


def test_a_clone_that_is_missing_is_refused_with_the_command_that_fetches_it(make_bench, top, tmp_path):
    git(top, "clone", "--quiet", ".", fresh := tmp_path / "fresh")
    git(fresh, *LOCAL, "submodule", "--quiet", "update", "--init")
    assert f"{LIB}/deep" in follow_the_advice(fresh)
    git(top, "clone", "--quiet", ".", older := tmp_path / "older")
    git(older, "checkout", "--quiet", "-b", "before", "HEAD^")
    follow_the_advice(older, "main")
    assert git(older, "branch", "--show-current") == "before"
    bench = make_bench(repository=Repository(older))
    assert bench.run(bench.throwaway(commit=git(older, "rev-parse", "main")), f"cat '{LIB}/deep/core'") == "core"


def test_a_pin_on_another_branch_is_fetched_without_moving_the_users_submodule(top, tmp_path):
    git(top / LIB, "clone", "--quiet", ".", upstream := tmp_path / "upstream")
    git(top / LIB, "remote", "set-url", "origin", upstream)
    before, pin = git(top / LIB, "rev-parse", "HEAD"), commit(upstream, {"code": "newer\n"})
    git(top, "update-index", "--cacheinfo", f"160000,{pin},{LIB}")
    git(top, "branch", "newer", git(top, "commit-tree", "-m", "Move the pin", git(top, "write-tree")))
    follow_the_advice(top, "newer")
    assert git(top / LIB, "rev-parse", "HEAD") == before


@pytest.mark.parametrize("setting", [("update", "none"), ("active", "false")])
def test_a_submodule_that_the_user_has_switched_off_is_an_empty_folder(make_bench, top, tmp_path, setting):
    git(top, "clone", "--quiet", ".", fresh := tmp_path / "fresh")
    git(fresh, "config", f"submodule.named.otherwise.{setting[0]}", setting[1])
    bench = make_bench(repository=Repository(fresh))
    require_complete(bench.repository, bench.base)
    script = f"""git submodule update --init --recursive; test -z "$(ls -A '{LIB}'; git status -s)"; echo b >a.txt"""
    assert bench.work(script) == {"a.txt": "M"}
    assert withheld(bench, bench.throwaway(), f"echo x >'{LIB}/new'") == {f"{LIB}/new"}


def test_a_submodules_objects_are_read_only_and_its_remote_is_not_shown(bench, top):
    git(top / LIB, "remote", "set-url", "origin", "https://token@example.com/x")
    write(top / LIB, {"private": "x"})
    script = f"""
    cd '{LIB}'; ls | grep -c private || true; git config --list | grep -c token || true
    if touch "$(cat "$(git rev-parse --git-dir)/objects/info/alternates")/x" 2>&-; then echo wrote; fi
    """
    assert bench.run(bench.throwaway(), script) == "0\n0"


def test_the_usual_update_works_in_a_read_only_checkout(bench):
    script = "git submodule update --init --recursive; git submodule status --recursive | cut -c1,42-"
    assert bench.run(bench.throwaway(writable=False), script).splitlines() == AS_IN_THE_USERS[:2]
