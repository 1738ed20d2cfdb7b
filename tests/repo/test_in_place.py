import os

import pytest

from fleet.base.errors import FleetError
from fleet.repo.checkouts import UnsafeWork
from fleet.repo.in_place import SnapshotRequest
from fleet.repo.repository import Repository
from tests.support.git import commit, git, make_repository, users_state, write

OWN = {
    "fleet.json": "{}",
    "workers/b/prompt.md": "p",
    "workers/b/output/result.md": "r",
    "iterations/1/x": "",
}


def snapshot(bench, parent, author="builders"):
    return bench.checkouts.snapshot_in_place(SnapshotRequest(parent, author), bench.layout.job("round"))


def test_rounds_record_the_working_tree_and_outputs_but_not_fleets_own_files(make_bench, top):
    commit(top, {".gitignore": "fleets/\n.env\n"})
    bench = make_bench()
    write(bench.layout.root, {**OWN, "workers/b/output/app.py": "1", "workers/b/output/app.pyc": ""})
    write(top, {"a.txt": "1", "src/b.txt": None, "new": "", ".env": ""})
    before, app = users_state(top), "fleets/f/workers/b/output/app.py"
    tree = snapshot(bench, bench.base)
    assert bench.changed(tree) == {"a.txt": "M", "src/b.txt": "D", "new": "A", app: "A"}
    assert snapshot(bench, bench.base) == tree
    first = bench.repository.commit(tree, [bench.base], "Round\n", 1)
    assert snapshot(bench, first) == tree
    write(top, {"a.txt": "2", app: "2", "new": None})
    assert bench.changed(snapshot(bench, first), first) == {"a.txt": "M", app: "M", "new": "D"}
    assert users_state(top) == before


def test_outside_any_repository_a_dot_git_that_a_worker_made_is_not_obeyed(make_bench, tmp_path, tripwire):
    root = tmp_path / "plain"
    write(root, {**OWN, "work": "1"})
    repository = Repository.create(root, root / ".fleet/git", [root / "workers", root / ".fleet"])
    git(root, "init", "-q")
    git(root, "config", "core.fsmonitor", tripwire)
    for sandbox in ("bwrap", "none"):
        assert repository.files(snapshot(make_bench(sandbox, root=root, repository=repository), None)) == ["work"]
    assert not tripwire.with_name("tripped").exists()


def test_the_users_nested_repositories_are_left_out_and_a_new_one_is_refused(bench, top):
    make_repository(top / "theirs")
    assert bench.changed(snapshot(bench, bench.base)) == {}
    make_repository(top / "new")
    write(top, {"a.txt": "x"})
    with pytest.raises(UnsafeWork, match="in new/,") as refusal:
        snapshot(bench, bench.base)
    assert bench.changed(refusal.value.tree) == {"a.txt": "M"}


def test_a_file_that_the_user_stores_through_a_filter_is_never_committed_bare(make_bench, top):
    git(top, "config", "filter.crypt.clean", "tr a-z n-za-m")
    head = commit(top, {".gitattributes": "*.key filter=crypt\n*.txt filter=unknown\n"})
    bench = make_bench()
    write(top, {"a.txt": "x"})
    assert bench.changed(snapshot(bench, head)) == {"a.txt": "M"}
    with pytest.raises(FleetError, match=r"my\.key: git stores it through the filter crypt"):
        snapshot(bench, commit(top, {"my.key": "secret"}))


def test_a_sparse_checkout_is_refused_in_place_and_whole_in_a_worktree(make_bench, top):
    git(top, "sparse-checkout", "set", "elsewhere")
    bench = make_bench()
    with pytest.raises(FleetError, match="sparse checkout"):
        snapshot(bench, bench.base)
    assert bench.run(bench.worktree(), "cat src/b.txt") == "b"


@pytest.fixture
def theirs(bench, top):
    """A nested repository of the user's, which holds another. The run's first snapshot has seen both."""
    make_repository(top / "theirs", {"code": "1", "shared/x": "1", "forced.o": "1", ".gitignore": "*.o\n"})
    make_repository(top / "theirs/inner")
    snapshot(bench, bench.base, "user")
    return top / "theirs"


@pytest.mark.parametrize(
    "change", [{"code": "2"}, {"code": None}, {"new": "1"}, {"forced.o": "2"}, {"inner/README.md": "2"}]
)
def test_a_builders_change_in_a_nested_repository_is_refused_by_name(bench, theirs, change):
    write(theirs, {"new.o": "ignored there", "code": "1"})
    assert bench.changed(snapshot(bench, bench.base)) == {}
    write(theirs, change)
    with pytest.raises(UnsafeWork) as refusal:
        snapshot(bench, bench.base)
    assert list(refusal.value.withheld) == [f"theirs/{name}" for name in change]


def test_a_nested_repository_that_git_comes_to_ignore_no_longer_counts(bench, top, theirs):
    write(top, {"theirs/code": "2", ".gitignore": "theirs/\n"})
    assert bench.changed(snapshot(bench, bench.base)) == {".gitignore": "M"}


def test_nothing_that_a_nested_repository_names_is_run(make_bench, theirs, tripwire):
    for key in ("core.fsmonitor", "filter.x.clean"):
        git(theirs, "config", key, tripwire)
    write(theirs, {".gitattributes": "* filter=x\n", "code": "2", "inner/.git/index": "DIRC, but broken"})
    bench = make_bench("none")
    with pytest.raises(UnsafeWork, match="theirs/code"):
        snapshot(bench, bench.base)
    assert not tripwire.with_name("tripped").exists()


def test_a_folder_that_git_cannot_read_hides_no_change(bench, top):
    snapshot(bench, bench.base, "user")
    write(top, {"closed/code": "x"})
    (top / "closed").chmod(0)
    with pytest.raises(UnsafeWork, match="closed: it cannot be read"):
        snapshot(bench, bench.base)
    (top / "closed").chmod(0o700)
    assert bench.changed(snapshot(bench, bench.base)) == {"closed/code": "A"}


def test_a_large_output_is_refused_unless_git_ignores_it(bench, top):
    snapshot(bench, bench.base, "user")
    write(bench.layout.output("b"), {"model": ""})
    os.truncate(bench.layout.output("b") / "model", 300_000_000)
    with pytest.raises(UnsafeWork, match="output/model: the limit"):
        snapshot(bench, bench.base)
    write(top, {".gitignore": "model\n"})
    assert bench.changed(snapshot(bench, bench.base)) == {".gitignore": "M"}


def test_outer_ignore_rules_cover_new_files_in_a_nested_repository_but_not_tracked_ones(bench, top, theirs):
    write(top, {".gitignore": "*.so\nbuild/\ncode\n"})
    write(theirs, {"a.so": "", "build/x": "", "inner/b.so": "", "inner/c.o": "", "__pycache__/m.pyc": ""})
    make_repository(theirs / "build/fetched")
    assert bench.changed(snapshot(bench, bench.base)) == {".gitignore": "M"}
    write(theirs, {"code": "2"})
    with pytest.raises(UnsafeWork) as refusal:
        snapshot(bench, bench.base)
    assert list(refusal.value.withheld) == ["theirs/code"]
