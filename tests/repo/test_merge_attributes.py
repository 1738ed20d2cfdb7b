"""Merges under git's attributes, held against `git merge` itself."""

import re

import pytest

from fleet.repo.lfs import Pointer
from fleet.repo.merges import merge_trees
from fleet.repo.repository import Repository
from fleet.spec.plan import CommonFile
from tests.support.git import commit, files_of, git, write

RULES = {
    ".gitattributes": "[attr]journal merge=union\nunion merge=union\n*.lock merge=binary\nunset -merge\nblob binary\n"
    "text.lock merge=text\nmacro journal\nwide conflict-marker-size=12\nunknown merge=undefined\n",
    "sub dir/.gitattributes": "nested journal\nunion !merge\n",
}
APPENDED = ["union", "macro", "wide", "plain", "sub dir/nested", "sub dir/union"]  # the sides' changes overlap
APART = ["a.lock", "unset", "blob", "text.lock", "unknown"]  # they would merge by line


def sides(top, rules, edits=()):
    """Return the repository and two commits, each of which changes every file."""
    repository = Repository(top)
    repository.base = commit(top, {**rules, **dict.fromkeys(APPENDED + APART, "1\n2\n3\n")})
    made = []
    for name, apart in (("a", "a\n2\n3\n"), ("b", "1\n2\nb\n")):
        git(top, "checkout", "--quiet", "--detach", repository.base)
        files = {**dict.fromkeys(APPENDED, f"1\n2\n3\n{name}\n"), **dict.fromkeys(APART, apart)}
        made.append(commit(top, files | dict(edits)))
    return repository, *made


def test_the_result_is_what_git_merge_gives(top):
    repository, a, b = sides(top, RULES)
    merge = merge_trees(repository, [], b, a)
    git(top, "merge", a, check=False)
    assert merge.conflicts == git(top, "diff", "--name-only", "--diff-filter=U").splitlines()
    assert set(merge.conflicts) == {"wide", "plain", "sub dir/union", "a.lock", "unset", "blob"}
    for path in APPENDED + APART:
        assert repository.read(merge.tree, path).decode() == re.sub("< HEAD", f"< {b}", (top / path).read_text())
    assert set(merge.unmarked) == {"a.lock", "unset", "blob"}


def test_neither_a_workers_edit_nor_the_working_tree_changes_the_attributes(top):
    repository, a, b = sides(top, {".gitattributes": "*.lock -merge\n"}, {".gitattributes": "* merge=union\n"})
    write(top, {"sub dir/.gitattributes": "* merge=union\n"})
    git(top, "config", "attr.tree", "HEAD")
    assert set(merge_trees(repository, [], a, b).conflicts) == {*APPENDED, "a.lock", "text.lock"}


@pytest.mark.parametrize("chosen_by", ["base", "info", "default", "a built-in's name"])
def test_a_file_with_a_custom_driver_conflicts_by_name_and_the_driver_does_not_run(top, tripwire, chosen_by):
    name = "union" if chosen_by == "a built-in's name" else "my.Driver"
    rule = f"unknown merge={name}\n"
    repository, a, b = sides(top, {".gitattributes": rule * (chosen_by not in ("info", "default"))})
    write(top, {".git/info/attributes": rule * (chosen_by == "info")})
    git(top, "config", f"merge.{name}.driver", tripwire)
    git(top, "config", "merge.default", name if chosen_by == "default" else "text")
    merge = merge_trees(repository, [CommonFile("union", "union")], a, b)
    assert "unknown" in merge.conflicts and f"merge driver `{name}`" in merge.unmarked["unknown"]
    assert not tripwire.with_name("tripped").exists()
    git(top, "merge", a, check=False)
    assert tripwire.with_name("tripped").exists()


def test_union_and_commands_of_common_files_win_over_attributes_and_merge_follows_them(top):
    repository, a, b = sides(top, RULES)
    made = CommonFile("macro", "command", ("true",))
    merge = merge_trees(repository, [CommonFile("a.lock", "union"), made, CommonFile("union", "merge")], a, b)
    files = {path: text.split() for path, text in files_of(top, merge.tree).items()}
    assert (files["a.lock"], files["macro"], files["union"]) == ([*"a2b"], [*"123a"], [*"123ab"])
    assert merge.stale == {made} and set(merge.conflicts) == {"wide", "plain", "sub dir/union", "unset", "blob"}


@pytest.mark.parametrize("rules", [[], [CommonFile("logo", "union")]], ids=["attribute", "common file"])
def test_two_lfs_pointers_are_never_united(top, rules):
    repository, made = Repository(top), []
    repository.base = commit(top, {".gitattributes": "logo merge=union\n", "logo": Pointer("0" * 64, 1).text})
    for pointer in (Pointer("a" * 64, 2), Pointer("b" * 64, 3)):
        git(top, "checkout", "--quiet", "--detach", repository.base)
        made.append(commit(top, {"logo": pointer.text}))
    assert merge_trees(repository, rules, *made).conflicts == ["logo"]
