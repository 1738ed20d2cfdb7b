import os

import pytest

from fleet.base.errors import FleetError
from fleet.repo.messages import message
from fleet.repo.repository import Change, Repository
from tests.support.git import commit, git, make_repository, write

ODD_NAMES = ["-rf", ":(top)x", "a b\tc", "new\nline", "st*r", os.fsdecode(b"caf\xe9")]


def fork(top, start, files):
    git(top, "checkout", "-q", "--detach", start)
    return commit(top, files)


def test_open_and_resolve(top, tmp_path):
    repository = Repository(top)
    assert (repository.top, repository.git_dir) == (top, top / ".git")
    assert repository.resolve("main") == git(top, "rev-parse", "HEAD")
    assert [repository.resolve(rev) for rev in ("nope", "--all", "^main", "main..main")] == [None] * 4
    with pytest.raises(FleetError, match="not a git repository"):
        Repository(tmp_path)


def test_a_linked_worktree_has_its_own_head_and_its_dot_git_is_not_trusted(top, tmp_path):
    linked = tmp_path / "linked"
    git(top, "worktree", "add", "-b", "feature", linked)
    head = commit(linked, {"c": "c"})
    assert Repository(linked).git_dir == top / ".git"
    write(linked, {".git": "gitdir: /nowhere\n", "c": "edited"})
    again = Repository(linked, top / ".git")
    assert (again.resolve("HEAD"), again.uncommitted()) == (head, ["c"])


def test_inherited_git_variables_have_no_effect(top, monkeypatch):
    for name in ("GIT_DIR", "GIT_OBJECT_DIRECTORY", "GIT_INDEX_FILE", "GIT_CONFIG_PARAMETERS"):
        monkeypatch.setenv(name, "/nowhere")
    assert Repository(top).files("HEAD") == [".gitignore", "a.txt", "src/b.txt"]


def test_commits_are_repeatable_unsigned_and_need_no_identity(top, tripwire):
    git(top, "config", "commit.gpgSign", "true")
    git(top, "config", "gpg.program", tripwire)
    repository = Repository(top)
    args = (repository.tree("HEAD"), ["HEAD"], "Subject\n", 5)
    assert repository.commit(*args) == repository.commit(*args)
    assert git(top, "log", "-1", "--format=%an %ct", repository.commit(*args)) == "fleet 5"
    git(top, "config", "user.name", "The User")
    assert git(top, "log", "-1", "--format=%an", Repository(top).commit(*args)) == "The User"
    assert not tripwire.with_name("tripped").exists()


def test_any_file_name_works(top, repository):
    head = commit(top, dict.fromkeys(ODD_NAMES, "x\n"))
    assert sorted(repository.changes("HEAD^", head)) == sorted(Change(n, "A", 1, 0) for n in ODD_NAMES)
    assert {repository.read(head, name) for name in ODD_NAMES} == {b"x\n"}
    assert [repository.read(head, name) for name in ("src", "src/", "absent", "*")] == [None] * 4
    assert repository.restore(head, "HEAD^", ODD_NAMES) == repository.tree("HEAD^")


def test_attributes_renames_and_nul_bytes_hide_nothing(top, repository, tripwire):
    edits = {".gitattributes": "* -diff\n", "a.txt": "one\nhidden\nthree\n", "nul.py": "#\0\nsecret()\n"}
    commit(top, {**edits, "src/b.txt": None, "moved": "b\n"})
    git(top, "config", "diff.external", tripwire)
    changes = repository.changes("HEAD^", "HEAD")
    assert {("a.txt", "M", 1, 1), ("src/b.txt", "D", 0, 1), ("nul.py", "A", 0, 0)} < set(changes)
    patch = repository.diff("HEAD^", "HEAD", 10_000)
    assert "+hidden" in patch and "+secret()" in patch and "\0" not in patch and "is cut" not in patch
    assert not tripwire.with_name("tripped").exists()


def test_a_long_diff_is_cut_and_says_so(top, repository):
    commit(top, {"long": "line\n" * 100_000})
    patch = repository.diff("HEAD^", "HEAD", 500)
    assert len(patch) < 600 and "is cut" in patch


def test_merge_reports_conflicts_and_runs_no_driver(top, repository, tripwire):
    base = commit(top, {".gitattributes": "* merge=mine\n"})
    first = fork(top, base, {"a.txt": "1\ntwo\nthree\n"})
    last = fork(top, base, {"a.txt": "one\ntwo\n3\n"})
    rival = fork(top, base, {"a.txt": "uno\ntwo\nthree\n"})
    git(top, "config", "merge.mine.driver", tripwire)
    clean, conflicted = repository.merge(first, last), repository.merge(first, rival)
    assert (clean.conflicts, repository.read(clean.tree, "a.txt")) == ([], b"1\ntwo\n3\n")
    assert conflicted.conflicts == ["a.txt"] and b"<<<<<<<" in repository.read(conflicted.tree, "a.txt")
    assert not tripwire.with_name("tripped").exists()
    git(top, "merge", first)
    assert tripwire.with_name("tripped").exists()


def test_a_folder_split_in_two_is_still_a_conflict(top, repository):
    base = commit(top, {"d/1": "first\n", "d/2": "second\n"})
    split = fork(top, base, {"d/1": None, "d/2": None, "x/1": "first\n", "y/2": "second\n"})
    assert repository.merge(split, fork(top, base, {"d/3": "third\n"})).conflicts == ["d"]


def test_apply_carries_one_commit_and_not_its_history(top, repository):
    commit(top, {"earlier": "x"})
    wanted = commit(top, {"a.txt": "1\ntwo\nthree\n"})
    onto = fork(top, "main~2", {"other": "y"})
    applied = repository.cherry_pick(wanted, onto)
    assert (applied.conflicts, repository.changes(onto, applied.tree)) == ([], [("a.txt", "M", 1, 1)])
    assert repository.cherry_pick(wanted, commit(top, {"a.txt": "uno\ntwo\nthree\n"})).conflicts == ["a.txt"]


def test_restore_puts_back_files_and_folders(top, repository):
    git(top, "rm", "-q", "a.txt")
    head = commit(top, {"a.txt/inner": "x", "src/b.txt": None, "src/new": "n", "srcs": "kept"})
    tree = repository.restore(head, "HEAD^", ["a.txt", "src"])
    assert [change.path for change in repository.changes("HEAD^", tree)] == ["srcs"]


def test_log_follows_first_parents_oldest_first(top, repository):
    base, tree = repository.resolve("HEAD"), repository.tree("HEAD")
    side = repository.commit(tree, [base], "Side\n", 1)
    one = repository.commit(tree, [base], message("One", "Why.", {"Fleet-Iteration": "1"}), 900)
    two = repository.commit(tree, [one, side], message("Two", "Fleet-Outcome: lgtm", {}), 100)
    first, second = repository.log([two], [base])
    assert first == (one, (base,), tree, "One", "Why.", {"Fleet-Iteration": "1"})
    assert (second.parents, second.trailers) == ((one, side), {})
    assert repository.log([]) == []
    assert repository.is_ancestor(side, two) and not repository.is_ancestor(side, one)


def test_uncommitted_names_files_without_touching_the_index_or_running_anything(top, tripwire):
    write(top, {"a.txt": "ONE\ntwo\nthree\n", ".env": "", "f/fleet.json": "", ".gitattributes": "* filter=x"})
    os.utime(top / "src/b.txt", (1, 1))
    for key, value in (
        ("filter.x.clean", tripwire),
        ("filter.x.required", "true"),
        ("core.fsmonitor", tripwire),
    ):
        git(top, "config", key, value)
    before = (top / ".git/index").read_bytes()
    assert Repository(top).uncommitted([top / "f/fleet.json", top.parent]) == ["a.txt", ".gitattributes"]
    assert (top / ".git/index").read_bytes() == before and not tripwire.with_name("tripped").exists()


@pytest.mark.parametrize("apart", [False, True])
def test_create_commits_the_folder_once(tmp_path, apart):
    folder = tmp_path / "plain"
    write(folder, {"train.py": "x", "fleet.json": "{}", "__pycache__/t.pyc": "", ".fleet/state": ""})
    make_repository(folder / "clone")
    args = (folder, folder / ".fleet/deep/git" if apart else None, [folder / "fleet.json", folder / ".fleet"])
    head = Repository.create(*args).resolve("HEAD")
    write(folder, {"later": ""})
    again = Repository.create(*args)
    assert (again.resolve("HEAD"), again.files(head)) == (head, ["train.py"])
    assert (folder / ".git").exists() != apart


def test_contains_text_wants_all_of_it(repository):
    held = [repository.contains_text("HEAD", text) for text in ("hre", "two\nthree", "secret\nthree", "t.o")]
    assert held == [True, True, False, False]


def test_read_follows_links_only_inside_the_commit(top, repository, tripwire):
    links = {"near": "src/b.txt", "far": tripwire, "up": "../tripwire", "loop": "loop", "dangling": "gone"}
    for name, target in links.items():
        (top / name).symlink_to(target)
    git(top, "add", "--", *links)
    head = commit(top, {"empty": ""})
    found = {name: repository.read(head, name) for name in (*links, "empty", "src", "absent")}
    assert found == dict.fromkeys(found) | {"near": b"b\n", "empty": b""}
