"""The work that an ID stands for, as the two commits to compare, and its diff."""

from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING, NamedTuple

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.base.text import count, one_line, some, visible
from fleet.engine.events import TOP
from fleet.engine.state import State, Step
from fleet.repo.diffs import DIFF
from fleet.repo.refs import Refs
from fleet.views.merge import before_fixes
from fleet.views.places import require_repository

if TYPE_CHECKING:
    from fleet.spec.plan import CommonFile

_STYLES = {"+": "green", "-": "red", "@": "cyan"}  # by the first character of a line of a hunk


class Span(NamedTuple):
    """Two commits or trees, and what their reader should know."""

    before: str
    after: str
    remarks: tuple[str, ...] = ()


def attempts_of(state: State, id: str) -> list[Step]:
    """Return a worker's attempts, or those of its winning candidate. Raises FleetError if there are none."""
    if steps := state.attempts_for(id):
        return steps
    if items := _members(state, id, "worker"):
        raise FleetError(f"{id} is a for_each, whose items do its work. Name one: {some(items, 20)}")
    if started := [name for name in _members(state, id, "candidate") if state.worker(name).steps]:
        raise FleetError(f"{id} has no winner. Name one of its candidates: {some(started, 26)}")
    raise FleetError(f"{id} has not run, so it has no files of its own. It is {_standing(state, id)}.")


def has_work(state: State, id: str) -> bool:
    """Whether this worker, its winner or one of its items has work that a diff could show."""
    steps = [step for name in (id, *_members(state, id, "worker")) for step in state.attempts_for(name)]
    return any(step.commit for step in steps) if state.launch.in_worktrees else bool(steps and state.loop.iterations)


class WorkDiff:
    """The diff of a fleet's result, or of a worker, a `for_each` or an iteration. Raises FleetError if it has none."""

    def __init__(self, layout: Layout, state: State, id: str | None) -> None:
        if not state.launch.in_git:
            raise FleetError(
                "This fleet works in place and keeps no commits, so it cannot tell its changes from yours. "
                "Use `git status` and `git diff`. A worktree fleet keeps each worker's changes apart."
            )
        repository = require_repository(layout, state)
        self._layout, self._state, self._repository = layout, state, repository
        self._before, self._after, self.remarks = self._span(id)
        if not (repository.has(self._before) and repository.has(self._after)):
            raise FleetError(f"The commits of that work are no longer in {repository.git_dir}.")
        if self._before == self._after or repository.tree(self._before) == repository.tree(self._after):
            self.remarks += ("No file was changed.",)

    def patch(self) -> Iterator[bytes]:
        """Yield the exact patch, binary files included, for `git apply`."""
        return self._output("--patch", "--binary")

    def readable(self) -> Iterator[tuple[str, str]]:
        """Yield each line of the patch, with its control characters spelled out, and its style."""
        in_header = False
        for line in map(_shown, self._output("--patch")):
            in_header = line.startswith("diff --git ") or (in_header and not line.startswith("@@"))
            yield line, "bold" if in_header else _STYLES.get(line[:1], "")

    def stat(self, width: int) -> Iterator[str]:
        """Yield a line for each changed file, and the totals."""
        return map(_shown, self._output(f"--stat={width}", "--stat-graph-width=40"))

    def _output(self, *options: str) -> Iterator[bytes]:
        with self._repository.git.stream(*DIFF, *options, self._before, self._after, "--") as output:
            yield from output

    def _span(self, id: str | None) -> Span:
        state = self._state
        if id is None:
            return self._result()
        if items := _members(state, id, "worker"):
            return self._items(id, items)
        if id not in state.roster and id not in state.workers:
            return self._iteration(id)
        span, row = self._worker(id), state.roster.get(id)
        label = (f"This work is untrusted: {id} {row.untrusted}.",) if row and row.untrusted else ()
        return span._replace(remarks=(*span.remarks, *label))

    def _result(self) -> Span:
        state, branch = self._state, self._state.result_branch
        if not (branch and (tip := Refs(self._repository, state.launch.name, self._layout.root).tip(branch))):
            authors = [id for id, worker in state.workers.items() if any(step.commit for step in worker.steps)]
            others = f" Name a worker to see its work: {some(authors, 20)}" if authors else ""
            raise FleetError(f"This fleet has no result{'' if state.came_to_its_end else ' yet'}.{others}")
        remarks = []
        if not (state.stop and state.exit_code == 0):
            remarks.append("This is the result so far: the fleet has not succeeded. `fleet status` says how it stands.")
        if self._repository.resolve(f"refs/heads/{branch}") != tip:
            remarks.append(f"This is fleet's own result, {tip[:12]}. The branch {branch} is not there now.")
        return Span(state.launch.base, tip, tuple(remarks))

    def _iteration(self, id: str) -> Span:
        decided = self._state.loop.iterations
        found = next(reversed(decided.values()), None) if id == "latest" else decided.get(int(id))
        if not found:
            raise FleetError(f"This loop has not decided {id}. It has decided {count(len(decided), 'iteration')}.")
        start = self._repository.resolve(f"{found.commit}^") or found.commit
        return Span(start, found.commit, (f"This is iteration {found.n}, whose outcome was {found.outcome}.",))

    def _worker(self, id: str) -> Span:
        state, steps = self._state, attempts_of(self._state, id)
        if not state.launch.in_worktrees and (span := self._in_place(id, steps)):
            return span
        if state.launch.in_worktrees and not any(step.pins.parent for step in steps):
            outputs = self._layout.output(id)
            return Span(state.launch.base, state.launch.base, (f"{id} does not edit. Its output is in {outputs}.",))
        step = next((each for each in reversed(steps) if each.commit), None)
        if not (step and step.commit and step.pins.parent):
            raise FleetError(
                f"No work of {id} is recorded: it is {_standing(state, id)}. Work is recorded when an attempt ends"
                + ("." if state.launch.in_worktrees else " and its round is decided.")
            )
        remarks = []
        if step is not steps[-1]:
            remarks.append(f"This is an earlier attempt's work: {id} is {_standing(state, id)}.")
        elif state.worker(id).status != "DONE":
            remarks.append(f"{id} is {_standing(state, id)}.")
        if n := step.pins.iterations.get(TOP):
            remarks.append(f"This is its work in iteration {n}.")
        is_fixer = id in state.roster and state.roster[id].role == "fixer"  # each fix starts from the one before
        start = before_fixes(state, id, step.pins.parent) if is_fixer else step.pins.parent
        return Span(start, step.commit, tuple(remarks))

    def _in_place(self, id: str, steps: list[Step]) -> Span | None:
        """Return the latest decided round in which the worker ran. In place, only whole rounds are committed."""
        rounds = (step.pins.iterations.get(TOP) for step in reversed(steps))
        if not (n := next((each for each in rounds if each in self._state.loop.iterations), None)):
            return None
        span = self._iteration(str(n))
        shared = f"The loop works in place, so it holds all that changed in that round, and not only the work of {id}."
        return span._replace(remarks=(*span.remarks, shared))

    def _items(self, id: str, items: list[str]) -> Span:
        """Return the work of a `for_each`: that of each item, applied in dependency order."""
        from fleet.repo.merges import pick_trees

        state, repository = self._state, self._repository
        order = TopologicalSorter({name: state.roster[name].depends_on for name in items}).static_order()
        latest = {name: step for name in items for step in state.attempts_for(name) if step.commit}
        works = [(name, latest[name]) for name in order if name in latest]
        if not works:
            raise FleetError(f"No item of {id} has recorded a change to the repository. Its items: {some(items, 20)}")
        start = combined = str(works[0][1].pins.parent)
        rules, is_stale = self._common_files(), False
        for name, step in works:
            if step.commit != step.pins.parent:
                merge = pick_trees(repository, rules, str(step.commit), combined)
                combined, is_stale = merge.tree, is_stale or bool(merge.stale)
                if conflicts := merge.conflicts:
                    raise FleetError(
                        f"The work of {name} overlaps another item's in {some(conflicts)}, so they make no one patch. "
                        f"Leave out the ID to see the result, or name one item: {some(items, 20)}"
                    )
        unfinished = [name for name in items if state.worker(name).status not in ("DONE", "NOT_NEEDED")]
        remarks = [f"These are not done, and any work of theirs is included: {some(unfinished, 20)}"] * bool(unfinished)
        remarks += ["This work is untrusted."] * any(state.roster[name].untrusted for name, _ in works)
        remarks += ["The commands of `common_files` have not run on this. They have on the result."] * is_stale
        return Span(start, combined, tuple(remarks))

    def _common_files(self) -> Sequence["CommonFile"]:
        from fleet.lifecycle.load import load_plan

        try:
            return load_plan(self._layout, self._state).common_files
        except FleetError:  # the work can be shown all the same, unless it overlaps
            return ()


def _members(state: State, id: str, role: str) -> list[str]:
    return [
        name
        for name, each in state.roster.items()
        if (each.parent, each.role) == (id, role) and name not in state.dropped
    ]


def _standing(state: State, id: str) -> str:
    worker = state.worker(id)
    return worker.status + (f" ({one_line(worker.reason)})" if worker.reason else "")


def _shown(line: bytes) -> str:
    return visible(line.removesuffix(b"\n").decode(errors="backslashreplace"))
