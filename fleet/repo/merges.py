"""Merging workers' commits by `common_files` and git's attributes, always to the same commit for the same inputs.

Nothing here runs a rule's command. A merge only names the rules whose files are *stale*, for `tasks/merging.py`.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from fleet.base.text import one_line
from fleet.repo.messages import message
from fleet.repo.repository import Merge, Repository
from fleet.repo.union import unite
from fleet.spec.common_files import rule_for
from fleet.spec.plan import CommonFile

Stale = frozenset[CommonFile]  # the rules whose commands must make their files again


class TreeMerge(NamedTuple):
    """Two commits, merged into a tree."""

    tree: str  # holds the conflict markers, if there are conflicts
    conflicts: list[str]
    stale: Stale = frozenset()
    failure: str | None = None  # of a rule's command. Its files are then the conflicts, and have no markers
    output: str = ""  # what that command printed
    unmarked: Mapping[str, str] = {}  # why, for each conflict that its attributes left as `ours` has it

    @property
    def cause(self) -> str:
        """What there is to add to a sentence that names the conflicts."""
        why = self.failure or next((f"{one_line(path)} {why}" for path, why in self.unmarked.items()), None)
        return f": {why}" if why else ""


class Tip(NamedTuple):
    """The last commit of a chain of merges, with what those have left stale."""

    commit: str
    stale: Stale = frozenset()


class Conflict(Exception):
    """The work of `name` conflicts with that of `others`, in `paths`."""

    def __init__(self, name: str, others: Sequence[str], merge: TreeMerge) -> None:
        super().__init__(name)
        self.name, self.others, self.merge = name, list(others), merge
        self.tree, self.paths = merge.tree, merge.conflicts


def merge_all(repository: Repository, rules: Sequence[CommonFile], commits: Mapping[str, str]) -> Tip:
    """Merge the commits in order, and return the result. Each key is a worker's name. Raises Conflict."""
    (first, start), *rest = commits.items()
    chain, merged = Chain(repository, rules, start, commits.values(), {}), [first]
    for name, commit in rest:
        chain.merge(commit, name, merged)
        merged.append(name)
    return chain.tip


class _Commit(NamedTuple):
    date: int
    parents: list[str]


KnownMerges = dict[tuple[str, str, str], Tip]  # by both parents and the message


class Chain:
    """Merges into `start`, one after another, any of `commits`. It adds to `known`, and repeats no merge from there.

    To find a merge's base, git would walk back through all the merges before it. So the history is read once, here.
    """

    def __init__(
        self,
        repository: Repository,
        rules: Sequence[CommonFile],
        start: str,
        commits: Iterable[str],
        known: KnownMerges,
    ) -> None:
        self._repository, self._rules, self._known = repository, rules, known
        self.tip = Tip(start)
        self._history = _since_they_parted(repository, {start, *commits})
        self._merged: set[str] = set()  # the part of that history which the tip contains
        self._merged |= self._walk(start)[0]

    def merge(self, commit: str, name: str, others: Sequence[str], trailers: Mapping[str, str] = {}) -> None:
        """Move the tip to a commit that contains `commit` too, by fast-forward if possible. Raises Conflict.

        `name` is the worker that made `commit`, and `others` are those whose work is in the tip.
        """
        tip, (new, shared) = self.tip.commit, self._walk(commit)
        if not new:
            return
        if tip in shared:
            self.tip = self.tip._replace(commit=commit)
        else:
            text = message(f"Merge the work of {name}", "", trailers)
            date = max(self._history[each].date for each in (tip, commit))  # as in `merge_commit`
            if not (made := self._known.get((tip, commit, text))):
                merge = merge_trees(self._repository, self._rules, self._repository.stand_in(tip, shared), commit)
                if merge.conflicts:  # again, so that the markers name the tip
                    raise Conflict(name, others, merge_trees(self._repository, self._rules, tip, commit))
                made = Tip(self._repository.commit(merge.tree, [tip, commit], text, date), merge.stale)
                self._known[tip, commit, text] = made
            self._history[made.commit] = _Commit(date, [tip, commit])
            self.tip = Tip(made.commit, self.tip.stale | made.stale)
        self._merged |= {*new, self.tip.commit}

    def _walk(self, commit: str) -> tuple[set[str], list[str]]:
        """Return the ancestors of a commit that the tip lacks, itself included, and the nearest that the tip has."""
        new, shared, pending = set(), set(), [commit]
        while pending:
            if (each := pending.pop()) in self._merged or each not in self._history:
                shared.add(each)
            elif each not in new:
                new.add(each)
                pending += self._history[each].parents
        return new, sorted(shared)


def _since_they_parted(repository: Repository, commits: set[str]) -> dict[str, _Commit]:
    """Return the history of these commits, back to one that they all contain. That one is left out."""
    if len(commits) == 1:
        return {}
    common = repository.git("merge-base", "--octopus", *commits).text
    wanted = "".join(f"{each}\n" for each in (*commits, f"^{common}")).encode()
    lines = repository.git("rev-list", "--timestamp", "--parents", "--stdin", stdin=wanted).text.splitlines()
    return {id: _Commit(int(date), parents) for date, id, *parents in map(str.split, lines)}


def merge_commit(repository: Repository, tree: str, parents: Sequence[str], text: str) -> str:
    """Commit a merged tree. It takes the date of its latest parent, so that a repeat gives the same commit."""
    return repository.commit(tree, parents, text, repository.date(*parents))


def merge_trees(repository: Repository, rules: Sequence[CommonFile], ours: str, theirs: str) -> TreeMerge:
    """Merge two commits into a tree. A file that has a command and conflicts is as `ours` has it, and is stale."""
    merge = repository.merge(ours, theirs)
    if all(rule.how == "merge" for rule in rules):
        return _explained(repository, merge)
    if repository.merge_rules:
        merge = _without_attributes(repository, rules, merge, repository.merge(ours, theirs, {}))

    def is_union(path: str) -> bool:
        return (rule := rule_for(rules, path)) is not None and rule.how == "union"

    tree, conflicts = unite(repository, merge, (ours, theirs), is_union)
    if generated := {path: rule for path in conflicts if (rule := rule_for(rules, path)) and rule.command}:
        tree = repository.restore(tree, ours, generated)
    stale = _changed_by_both(repository, rules, ours, theirs).union(generated.values())
    left = [path for path in conflicts if path not in generated]
    return _explained(repository, Merge(repository.hold(tree) if left else tree, left))._replace(stale=stale)


def _explained(repository: Repository, merge: Merge) -> TreeMerge:
    return TreeMerge(*merge, unmarked=repository.not_merged_by_line(merge.conflicts) if merge.conflicts else {})


def _without_attributes(repository: Repository, rules: Sequence[CommonFile], merge: Merge, plain: Merge) -> Merge:
    """Return `merge`, with the files that have `"union"` or a command as in `plain`, which knew no attributes."""

    def has_rule(path: str) -> bool:
        return (rule := rule_for(rules, path)) is not None and rule.how != "merge"

    differing = (change.path for change in repository.changes(merge.tree, plain.tree))
    conflicts = [*(path for path in merge.conflicts if not has_rule(path)), *filter(has_rule, plain.conflicts)]
    return Merge(repository.restore(merge.tree, plain.tree, filter(has_rule, differing)), sorted(conflicts))


def pick_trees(repository: Repository, rules: Sequence[CommonFile], commit: str, onto: str) -> TreeMerge:
    """Apply the changes that `commit` made to its first parent to `onto`, as `merge_trees` would."""
    parent = repository.resolve(f"{commit}^")
    stand_in = repository.hold(repository.stand_in(onto, [parent] if parent else []))
    return merge_trees(repository, rules, stand_in, commit)


def _changed_by_both(repository: Repository, rules: Sequence[CommonFile], ours: str, theirs: str) -> Stale:
    """Return the rules with a command whose files both sides have changed: what git makes of those is not trusted."""
    if not any(rule.command for rule in rules):
        return frozenset()
    bases = repository.git("merge-base", "--all", ours, theirs, ok=(0, 1)).text.split()

    def changed(side: str) -> Stale:
        found = (rule_for(rules, change.path) for base in bases for change in repository.changes(base, side))
        return frozenset(rule for rule in found if rule and rule.command)

    return changed(theirs) & changed(ours)
