"""One fleet's branches, and what it keeps about them in the repository so that they outlive .fleet/.

refs/fleet-state/<fleet>/owner, run     blobs: the fleet's folder, and the number of this run
refs/fleet-state/<fleet>/route          a blob: the fleet's folder relative to the git folder, if it lies outside
refs/fleet-state/<fleet>/base           the pinned base commit
refs/fleet-state/<fleet>/base-branch    a blob: the branch that it came from, if any
refs/fleet-state/<fleet>/tips/*         where each branch belongs
refs/fleet-state/<fleet>/placed/*       where fleet last set it: if it is elsewhere, the user moved it
refs/fleet-state/<fleet>/held/*         each commit that this run made, and trees that wait for one, safe from `git gc`
refs/fleet-archive/<fleet>/run-<n>/*    all other work; a name used again goes under run-<n>.2 and so on
"""

import itertools
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.base.text import count
from fleet.repo.git import GitError, join
from fleet.repo.repository import Repository
from fleet.repo.worktrees import Worktrees

SAVED = "saved"  # the part of the archive that may hold a person's edits
_HEADS = "refs/heads/"
_STATE = "refs/fleet-state/"
_LIKE_DESCRIBE = re.compile(r"-g[0-9a-fA-F]{4,}$")  # if there is no such ref, git takes the end for a commit's id


class Refs:
    """The branches and other refs of the fleet `fleet_name`, whose folder is `root`."""

    def __init__(self, repository: Repository, fleet_name: str, root: Path) -> None:
        self._repository = repository
        self._git = repository.git
        self._name = fleet_name
        self._layout = Layout(root.resolve())
        self._route = os.path.relpath(self._layout.root, repository.git_dir)
        self._state = f"{_STATE}{fleet_name}/"
        self._tips, self._placed = f"{self._state}tips/", f"{self._state}placed/"
        self.held = f"{self._state}held/"  # the prefix for `Repository.hold`. `retire` deletes what is below it
        self._archive = f"refs/fleet-archive/{fleet_name}/"
        self.worktrees = Worktrees(repository, self._layout.worktrees)
        self._lock = self.worktrees.lock
        self._trees: set[str] | None = None  # for `has_tree`, until a ref changes

    def claim(self, branches: Iterable[str]) -> None:
        """Record that the fleet's name belongs to its folder. Raises FleetError if the name or a branch is taken."""
        with self._lock:
            owner = self._owner()
            if owner and owner != self._layout.root:
                raise self._name_taken(owner)
            refs = self._list(_HEADS, _STATE)
            wanted = set(branches)
            for branch in sorted(wanted):
                if _HEADS + branch in refs and self._placed + branch not in refs:
                    raise self._branch_taken(branch, refs)
            _refuse_clashes(wanted, {ref.removeprefix(_HEADS) for ref in refs if ref.startswith(_HEADS)})
            # Relative where it can be, so that the repository can move with the fleet inside.
            inside = self._layout.root.is_relative_to(self._repository.git_dir.parent)
            names = {"owner": self._route} if inside else {"owner": str(self._layout.root), "route": self._route}
            blobs = {self._state + name: self._blob(text) for name, text in names.items()}
            if any(refs.get(ref) != blob for ref, blob in blobs.items()):
                self._update(blobs, {} if owner else {f"{self._state}owner": None})

    def tip(self, branch: str) -> str | None:
        """Return the commit to which fleet last advanced the branch, whatever the user has done with it since."""
        return self._get(self.tip_ref(branch))

    def tip_ref(self, branch: str) -> str:
        """Return the name of the ref that holds the branch's `tip`."""
        return self._tips + branch

    def is_behind(self, branch: str) -> bool:
        """Whether the branch lacks its `tip`, because `advance` had to leave it alone."""
        tip, now = self.tip(branch), self._get(_HEADS + branch)
        return tip is not None and not (now and self._repository.is_ancestor(tip, now))

    def moved(self) -> dict[str, str]:
        """Return the present commit of each branch that someone else has moved since fleet set it."""
        refs = self._list(_HEADS, self._placed)
        names = (ref.removeprefix(self._placed) for ref in refs if ref.startswith(self._placed))
        return {name: now for name in names if (now := refs.get(_HEADS + name)) and now != refs[self._placed + name]}

    def branches(self) -> list[str]:
        """List the branches of this run. There are none if the name is another fleet's."""
        return [] if self._other_owner() else [ref.removeprefix(self._tips) for ref in self._list(self._tips)]

    def advance(self, branch: str, commit: str) -> str | None:
        """Record the tip and move the branch there, or return a sentence on why it stays."""
        head, tip, placed = _HEADS + branch, self._tips + branch, self._placed + branch
        with self._lock:
            refs = self._look_up(head, tip, placed)
            if refs == dict.fromkeys((head, tip, placed), commit):
                return None
            if tip in refs and not self._repository.is_ancestor(refs[tip], commit):
                self.archive(f"abandoned/{branch}/{refs[tip][:12]}", refs[tip])
            if refs.get(head) != commit and (obstacle := self._obstacle(branch, refs.get(head), refs.get(placed))):
                self._update({tip: commit})
                return f"The branch {branch} {obstacle}, so fleet left it alone. Fleet's work is at {tip}."
            self._update({tip: commit, placed: commit, head: commit}, {head: refs.get(head)})
            return None

    def withdraw(self, branch: str) -> str | None:
        """Archive the branch and delete it, or return a sentence on why it stays."""
        head, tip, placed = _HEADS + branch, self._tips + branch, self._placed + branch
        with self._lock:
            refs = self._look_up(head, tip, placed)
            if head in refs and (obstacle := self._obstacle(branch, refs[head], refs.get(placed))):
                return f"The branch {branch} {obstacle}, so fleet left it alone."
            if tip in refs:
                self.archive(f"abandoned/{branch}/{refs[tip][:12]}", refs[tip])
                self._update(dict.fromkeys(ref for ref in (head, tip, placed) if ref in refs), refs)
            return None

    def can_check_out(self, branch: str, commit: str) -> bool:
        """Whether one of fleet's worktrees at `commit` may have this branch checked out."""
        with self._lock:
            return self._get(_HEADS + branch) == commit and not self.worktrees.use_of(branch, is_new=True)

    def archive(self, name: str, commit: str) -> str:
        """Keep a commit reachable under `name` in this run's archive, and return its ref."""
        with self._lock:
            for use in itertools.count(1):
                prefix = f"{self._archive}run-{self._run}{f'.{use}' if use > 1 else ''}/"
                ref = prefix + name
                try:
                    self._update({ref: commit}, {ref: None})
                    break
                except GitError:
                    there = self._list(prefix + name.partition("/")[0])
                    if there.get(ref) == commit:
                        break
                    if not any(_clash(ref, other) for other in there):
                        raise
            return ref

    def archived(self, prefix: str) -> dict[str, str]:
        """Return the latest archived commit for each name that starts with `prefix`, since the last `retire`."""
        return {name: commit for _, name, _, commit in self._archive_entries() if name.startswith(prefix)}

    def replaced(self, branch: str) -> list[str]:
        """List the branch's earlier tips in this run that it has not built on."""
        return list(self.archived(f"abandoned/{branch}/").values())

    def has_tree(self, tree: str) -> bool:
        """Whether one of this fleet's lasting refs names a commit with this tree. Held commits do not last."""
        with self._lock:
            if self._trees is None:
                lasting = (f"{self._state}base", self._tips, self._placed, self._archive)
                self._trees = set(self._git("for-each-ref", "--format=%(tree)", *lasting).text.split())
            return tree in self._trees

    def pin_base(self, commit: str, name: str | None = None) -> None:
        """Record the base. `name` is what the plan calls it; unless that is a branch, the user's own is the base's."""
        short = (name or "").removeprefix("refs/").removeprefix("heads/")
        branch = short if short and self._repository.is_branch(short) else self._users_branch()
        self._update({f"{self._state}base": commit, f"{self._state}base-branch": self._blob(branch or "")})

    def base_branch(self) -> str | None:
        """Return the branch that the base came from. If an earlier release pinned the base, the user's stands in."""
        recorded = self._read("base-branch")
        return self._users_branch() if recorded is None else recorded or None

    def base(self) -> str | None:
        return self._get(f"{self._state}base")

    def retire(self, hard: bool) -> list[str]:
        """End this run in one transaction, give up the name, and say what became of the branches.

        Branches are archived and then deleted. With `hard` they are only deleted, and so is the run's archive.
        """
        with self._lock:
            if owner := self._other_owner():
                return [f"The name {self._name} belongs to the fleet in {owner}, whose branches stay."]
            state, heads = self._list(self._state), self._list(_HEADS)
            if set(state) <= {f"{self._state}run"}:  # nothing has run since the last time
                return []
            updates: dict[str, str | None] = dict.fromkeys(state)
            said = []
            for branch in self.branches():
                now = heads.get(_HEADS + branch)
                if not hard:
                    ref = self.archive(f"branches/{branch}", state[self._tips + branch])
                    said.append(f"Archived the branch {branch} as {ref}.")
                if obstacle := self._obstacle(branch, now, state.get(self._placed + branch)):
                    said.append(f"The branch {branch} {obstacle}, so it stays. Rename it before the next run.")
                elif now:
                    updates[_HEADS + branch] = None
                    for metadata in filter(None, map(self.worktrees.metadata_dir, self.worktrees.on_branch(branch))):
                        self.worktrees.detach(metadata, now)
                    if hard:
                        said.append(f"Deleted the branch {branch}, which was at {now[:12]}.")
            if hard and (old := [ref for _, name, ref, _ in self._archive_entries() if not _clash(name, SAVED)]):
                updates |= dict.fromkeys(old)
                said.append(f"Deleted {count(len(old), 'archived commit')} of this run.")
            updates[f"{self._state}run"] = self._blob(str(self._run + 1))
            self._update(updates, heads)
            del self._run
            return said

    @cached_property
    def _run(self) -> int:
        return int(self._read("run") or 1)

    def _users_branch(self) -> str | None:
        head = self._git("symbolic-ref", "--quiet", "HEAD", ok=(0, 1)).text
        return head.removeprefix(_HEADS) if head and not head.startswith(f"{_HEADS}fleet/{self._name}/") else None

    def _owner(self) -> Path | None:
        """Return the folder of the fleet that owns the name.

        A fleet that was moved or copied together with its repository is known by its unchanged `route`.
        """
        folder = self._read("owner")
        if folder and os.path.isabs(folder) and self._read("route") == self._route:
            return self._layout.root
        return (self._repository.git_dir / folder).resolve() if folder else None

    def _other_owner(self) -> Path | None:
        """Return the folder of another fleet that owns the name, if that fleet still exists."""
        owner = self._owner()
        return owner if owner and owner != self._layout.root and Layout(owner).plan.exists() else None

    def _name_taken(self, owner: Path) -> FleetError:
        problem = f"In this repository the name {self._name} belongs to the fleet in {owner}"
        if Layout(owner).plan.exists():
            return FleetError(f"{problem}. Choose another fleet_name, or run `fleet reset` in that folder.")
        git = f"git -C {shlex.quote(str(self._repository.git_dir))}"
        return FleetError(
            f"{problem}, which has moved or is gone. To carry on from its branches here, run "
            f"`{git} update-ref -d {self._state}owner`. To start afresh, choose another fleet_name."
        )

    def _branch_taken(self, branch: str, refs: Iterable[str]) -> FleetError:
        fix = f"Choose another `branch` or fleet_name, or rename it: `git branch -m {shlex.quote(branch)} NEW`."
        for ref in refs:
            if found := re.fullmatch(f"{_STATE}([^/]+)/placed/{re.escape(branch)}", ref):
                return FleetError(f"The branch {branch} belongs to the fleet {found[1]}. {fix}")
        return FleetError(f"The branch {branch} exists already, and is not this fleet's. {fix}")

    def _obstacle(self, branch: str, now: str | None, placed: str | None) -> str | None:
        """Return why fleet must not move the branch, if it must not. `placed` is where fleet last set it."""
        if use := self.worktrees.use_of(branch, is_new=now is None):
            return use
        return "was moved by someone else" if now not in (None, placed) else None

    def _archive_entries(self) -> list[tuple[int, str, str, str]]:
        """List this run's archive as (use, name, ref, commit), earlier uses of a name first."""
        pattern = re.compile(rf"{re.escape(self._archive)}run-{self._run}(?:\.(\d+))?/(.+)")
        refs = self._list(self._archive)
        found = filter(None, map(pattern.fullmatch, refs))
        return sorted((int(match[1] or 1), match[2], match[0], refs[match[0]]) for match in found)

    def _list(self, *prefixes: str) -> dict[str, str]:
        words = self._git("for-each-ref", "--format=%(refname) %(objectname)", *prefixes).text
        return dict(line.split(" ") for line in words.split("\n") if line)

    def _get(self, ref: str) -> str | None:
        return self._look_up(ref).get(ref)

    def _look_up(self, *refs: str) -> dict[str, str]:
        """Return those of the refs that exist. To list even one, git would read every ref beside it."""
        if any(map(_LIKE_DESCRIBE.search, refs)):
            return {ref: id for ref, id in self._list(*refs).items() if ref in refs}
        names = os.fsencode("".join(f"{ref}\n" for ref in refs))
        lines = self._git("cat-file", "--batch-check=%(objectname)", stdin=names).text.split("\n")
        return {ref: line for ref, line in zip(refs, lines, strict=True) if line.isalnum()}

    def _read(self, name: str) -> str | None:
        blob = self._get(self._state + name)
        return self._git("cat-file", "blob", blob).text if blob else None

    def _blob(self, text: str) -> str:
        return self._git("hash-object", "-w", "--stdin", stdin=os.fsencode(f"{text}\n")).text

    def _update(self, new: Mapping[str, str | None], old: Mapping[str, str | None] = {}) -> None:
        """Set the refs in `new` (None deletes) in one transaction, if those in `old` have the values given there."""
        commands, self._trees = [], None
        for ref, value in new.items():
            if value is None:
                commands += [f"delete {ref}", old.get(ref) or ""]
            elif ref in old and old[ref] is None:
                commands += [f"create {ref}", value]
            else:
                commands += [f"update {ref}", value, old.get(ref) or ""]
        script = join(["start", *commands, "commit"])
        self._git("update-ref", "--no-deref", "-m", "fleet", "-z", "--stdin", stdin=script)


def _clash(a: str, b: str) -> bool:
    """Whether two ref names are equal, or one is a folder of the other."""
    return f"{a}/".startswith(f"{b}/") or b.startswith(f"{a}/")


def _refuse_clashes(wanted: set[str], existing: set[str]) -> None:
    """Refuse a branch whose name is a folder of another's, since git stores branches as files."""
    branches = wanted | existing
    for branch in sorted(branches):
        folder = branch
        while folder := folder.rpartition("/")[0]:
            if folder in branches and wanted & {folder, branch}:
                raise FleetError(
                    f"Git cannot have both a branch {folder} and a branch {branch}. "
                    "Rename one with `git branch -m`, or choose another `branch` or fleet_name."
                )
