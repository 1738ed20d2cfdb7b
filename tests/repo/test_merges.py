"""Chains of merges, held against git's own choice of a base."""

import random

import pytest

from fleet.repo.merges import Chain, Conflict, merge_commit
from fleet.repo.messages import message
from tests.support.git import git


def history(repository, choose):
    """Commits that fork and join, with dates in no order. Each sets one of a few files, often back to what it was."""
    blobs = [repository.git("hash-object", "-w", "--stdin", stdin=text).text for text in (b"0\n", b"1\n", b"2\n")]
    files = {repository.commit(repository.git("mktree").text, [], "Root\n", 5): {}}
    for n in range(10):
        parents = choose.sample(list(files), min(len(files), choose.choice([1, 1, 2])))
        own = {name: blob for parent in parents for name, blob in files[parent].items()}
        own[choose.choice("abcd")] = choose.choice(blobs)
        tree = repository.git("mktree", stdin="".join(f"100644 blob {own[name]}\t{name}\n" for name in own).encode())
        files[repository.commit(tree.text, parents, f"{n}\n", choose.randrange(10))] = own
    return choose.sample(list(files), 8)


@pytest.mark.parametrize("seed", range(3))
def test_a_chain_makes_the_commits_and_conflicts_of_plain_merges(repository, top, seed):
    tip, *commits = history(repository, random.Random(seed))
    chain = Chain(repository, (), tip, commits, {})
    for commit in commits:
        common, plain = git(top, "merge-base", tip, commit), repository.merge(tip, commit)
        if plain.conflicts:
            with pytest.raises(Conflict) as conflict:
                chain.merge(commit, "w", [])
            assert (conflict.value.tree, conflict.value.paths) == plain
            continue
        chain.merge(commit, "w", [])
        if common == tip:
            tip = commit
        elif common != commit:
            tip = merge_commit(repository, plain.tree, [tip, commit], message("Merge the work of w", "", {}))
        assert chain.tip.commit == tip


def test_a_merge_does_not_read_the_history_long_before_its_base(repository, top):
    def tree(text):
        blob = repository.git("hash-object", "-w", "--stdin", stdin=text).text
        return repository.git("mktree", stdin=f"100644 blob {blob}\tfile\n".encode()).text

    line, old, new = [], tree(b"old"), tree(b"new")
    for date in range(1, 11):
        line.append(repository.commit(old, line[-1:], "Old\n", date))
    ours, theirs = (repository.commit(each, line[-1:], "Work\n", 20) for each in (old, new))
    (repository.git_dir / "objects" / line[0][:2] / line[0][2:]).unlink()
    chain = Chain(repository, (), ours, [theirs], {})
    chain.merge(theirs, "w", [])
    assert git(top, "show", f"{chain.tip.commit}:file") == "new"
