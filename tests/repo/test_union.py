"""Merges by the rules of `common_files`, short of running a command."""

import pytest

from fleet.repo.merges import merge_all, merge_trees
from fleet.repo.repository import Repository
from fleet.repo.union import without_repeats
from fleet.spec.plan import CommonFile
from tests.support.git import commit, files_of, git, make_repository

UNION = [CommonFile("log", "union")]


@pytest.fixture
def top(tmp_path):
    return make_repository(tmp_path / "repo", {"log": "old\n", "code": "old\n"})


def on(top, start, files):
    git(top, "checkout", "--quiet", "--detach", start)
    return commit(top, files)


def test_only_the_named_file_is_united(top):
    sides = (on(top, "main", {"log": f"old\n{name}\n", "code": name}) for name in "ab")
    merge = merge_trees(Repository(top), UNION, *sides)
    assert merge.conflicts == ["code"] and files_of(top, merge.tree)["log"] == "old\na\nb"


@pytest.mark.parametrize("theirs", [None, b"\0binary"])
def test_a_deleted_or_binary_file_still_conflicts(top, theirs):
    sides = on(top, "main", {"log": "new\n"}), on(top, "main", {"log": theirs})
    assert merge_trees(Repository(top), UNION, *sides).conflicts == ["log"]


def test_a_merge_driver_that_a_commit_chooses_does_not_run(top, tmp_path):
    git(top, "config", "merge.mine.driver", f"touch {tmp_path}/ran")
    sides = [on(top, "main", {"log": f"{name}\n", ".gitattributes": "* merge=mine\n"}) for name in "ab"]
    assert files_of(top, merge_trees(Repository(top), UNION, *sides).tree)["log"] == "a\nb"
    assert not (tmp_path / "ran").exists()
    git(top, "merge", sides[0])
    assert (tmp_path / "ran").exists()


def test_entries_that_were_merged_in_another_order_stand_once(top):
    repository, work = Repository(top), {name: on(top, "main", {"log": f"old\n{name}\n"}) for name in "abc"}
    start = merge_all(repository, UNION, {name: work[name] for name in "ca"}).commit
    work["d"] = on(top, start, {"log": "old\nc\na\nd\n"})
    assert sorted(files_of(top, merge_all(repository, UNION, work).commit)["log"].split()) == [*"abcd", "old"]


def test_a_repeated_entry_goes_whole_and_a_line_that_both_added_stays():
    ours, theirs = b"A\n\nB\n\nnew\n", b"B\n\nA\n\nnew\n"
    assert without_repeats(b"new\nA\n\nB\n\nA\n\nnew\n", ours, theirs, [b"A\n\n", b"B\n\n"]) == b"new\nA\n\nB\n\nnew\n"


def test_a_line_that_one_side_deleted_stays_deleted(top):
    sides = on(top, "main", {"log": ""}), on(top, "main", {"log": "old\nnew\n"})
    assert files_of(top, merge_trees(Repository(top), UNION, *sides).tree)["log"] == "new"
