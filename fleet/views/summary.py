"""What happened, what it cost, where the results are, and what to do next.

Advice on the result branch goes by the repository as it is now, and not as the run left it.
"""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from fleet.base.digest import checksum
from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.base.text import count, dollars, duration, some
from fleet.engine.state import State
from fleet.repo.refs import Refs
from fleet.repo.repository import Repository
from fleet.views.places import place, repository_of
from fleet.views.ship import git_in, last_ship, merge_command, ship_branch
from fleet.views.status import (
    ITERATION_NOUNS,
    Status,
    awaited_approval,
    count_keeps,
    counted,
    has_unpriced_work,
    no_keeps,
    passed_a_check,
)
from fleet.views.tree import TreeNode, tally, tree_of, walk
from fleet.views.waiting import commands_for_you

_NOISY = 0.1  # an eval's standard deviation, as a share of its mean
_MOST_NAMED = 15
_LIMITS = {"max_iterations": "max_iterations", "max_seconds": "max_seconds", "budget": "max_budget_fleet"}  # by stop


def summary(status: Status, state: State) -> Iterator[str]:
    """Yield the lines that end a run: its outcome, cost and time, and then the advice."""
    if status.iteration is None:
        work = tally(counted(status.workers, state)) or "nothing done"
    else:
        tries = sum(row.tried for row in status.iterations)
        work = count(sum(row.n > 0 for row in status.iterations) - tries, ITERATION_NOUNS[status.type])
        work += f" and {tries} {'try' if tries == 1 else 'tries'} of yours" if tries else ""
    cost = dollars(status.total_cost)
    if has_unpriced_work(status):
        cost = f"cost unknown (a model has no known price; {cost} is counted against the budget)"
    yield f"{status.fleet} {status.status}: {work}; {cost}, {duration(status.elapsed_seconds)}"
    yield from advice(status, state)


def advice(status: Status, state: State, *, merge_shown: bool = False) -> Iterator[str]:
    """Yield what went wrong, where the results are, and what to run next.

    With `merge_shown`, the branches that were left out are not listed again.
    """
    layout = Layout(Path(status.fleet_root))
    root = place(layout.root)
    if status.reason:
        yield f"Why: {status.reason}"
    tree = tree_of(status, state)
    troubled = [node.row for node in _answerable(tree, state) if status.status != "running"]
    for word in ("FAILED", "KILLED", "WAITING", "SKIPPED"):
        rows = [row for row in troubled if row.status == word]
        yield from (f"  {row.id} {word}: {row.reason}" for row in rows[:_MOST_NAMED])
        if len(rows) > _MOST_NAMED:
            yield f"  and {len(rows) - _MOST_NAMED} more {word}"
    left_out = {} if merge_shown else _left_out(state)
    for why, (name, *others) in list(left_out.items())[:_MOST_NAMED]:
        yield f"  {name} was left out{f', like {len(others)} more' if others else ''}: {why}"
    if state.spent_earlier:
        yield f"The cost includes {dollars(state.spent_earlier)} of an earlier run, whose journal was removed."
    yield from status.notices
    yield from _missing_files(layout, status, state, root)
    yield from _metric(status, state)
    yield from _artifacts(layout, status, state)
    yield from _reverted(status, state, root)
    if left_out:
        yield f"See each branch, and what failed: fleet merge {root}"
    needed = (node.row for node in walk(tree) if not node.is_excused)
    if failed := next((row for row in needed if row.status == "FAILED" and row.attempts), None):
        yield f"Read a log: fleet view {root} {failed.id}"
        if status.iteration is None and failed.id not in state.declared:
            if state.worker(failed.id).steps[-1].cause == "budget":
                yield f"With a higher cap, it goes on from its files: edit fleet.json, then fleet run {root}"
            else:
                yield f"Have it go on from its files: fleet tell {root} {failed.id} TEXT"
    yield from commands_for_you(status, state, tree)
    if status.status == "interrupted":
        yield f"Its supervisor is gone. What it had finished is kept; go on with: fleet run {root}"
    if status.status == "killed":
        yield f"Go on with: fleet run {root}"
    if state.loop.rewound and status.status in ("completed", "failed"):
        limit = _LIMITS.get(status.stop_reason or "")
        yield f"{f'Raise {limit}, and go' if limit else 'Go'} on from the rewind: fleet run {root}"
    if status.status != "running":
        yield from _results(layout, status, state, root)


def _answerable(nodes: list[TreeNode], state: State) -> Iterator[TreeNode]:
    """Yield the nodes whose trouble would be the fleet's, each trouble once: a worker's reason speaks for its crew."""
    for node in (each for each in nodes if not each.is_excused):
        row = node.row
        if row.role != "list":
            yield node
            yield from (each for each in node.children if awaited_approval(state, each.row.id))
            continue
        items = [each for each in node.children if not row.reason or each.row.reason != row.reason]
        if awaited_approval(state, row.id):
            items = [each for each in items if not awaited_approval(state, each.row.id)]
        if row.reason and not any(each.row.status == row.status for each in items):
            yield node
        yield from _answerable(items, state)


def _left_out(state: State) -> dict[str, list[str]]:
    """Return, for each reason, the finished workers whose work the result branch lacks."""
    names = defaultdict(list)
    for name, why in state.left_out.items() if state.landed else ():
        if why and state.worker(name).status == "DONE":
            names[why].append(name)
    return names


def _missing_files(layout: Layout, status: Status, state: State, root: str) -> Iterator[str]:
    folders = [layout.name_of(layout.output(row.id)) for row in status.workers]
    folders += (layout.name_of(layout.round(row.n)) for row in status.iterations)
    paths = (f"{folder}/{name}" for folder in folders for name in state.saved.get(folder, ()))
    if status.status != "running" and (gone := [p for p in paths if not os.path.lexists(f"{status.fleet_root}/{p}")]):
        yield f"Files that the run saved have been removed: {some(gone)}"
        yield f"Have fleet put back those that it has copies of: fleet run {root}"


def _metric(status: Status, state: State) -> Iterator[str]:
    if not (best := state.loop.best) or not status.iterations or status.stop_reason == "baseline_failed":
        return
    spread = f" ± {best.spread:.2g} ({count(best.runs, 'fresh run')})" if best.spread else ""
    if not (keeps := count_keeps(status)):
        why = no_keeps(status).capitalize()
        yield f"Best: {best.metric:.8g}{spread}, which is the baseline. {why}, so there is no gain"
        if best.spread and best.spread > _NOISY * abs(best.metric):
            yield "The eval is too noisy to show any but a large gain. Make it steadier, as by measuring CPU time."
        return
    baseline = f", from a baseline of {status.iterations[0].metric:.8g}" if best.comparable else ""
    yield f"Best: {best.metric:.8g}{spread}{baseline}, in {count(keeps, 'kept change')}"
    if status.holdout_baseline is not None and status.holdout_best is not None:
        yield f"Holdout: {status.holdout_best:.8g}, from a baseline of {status.holdout_baseline:.8g} (one run each)"


def _artifacts(layout: Layout, status: Status, state: State) -> Iterator[str]:
    kept = [each.n for each in state.loop.iterations.values() if each.outcome in ("baseline", "keep")]
    if not (state.launch.keeps_artifacts and kept) or status.stop_reason == "baseline_failed":
        return
    from fleet.tasks.search.artifacts import saved_for

    if folder := saved_for(layout, state, kept[-1]):
        yield f"The best's artifacts: {place(folder)}"
    else:
        yield f"The best has no saved artifacts in {place(layout.kept_artifacts)}."


def _reverted(status: Status, state: State, root: str) -> Iterator[str]:
    """Say where the keeps that were reverted still are, and how to bring back those that have not been tried since."""
    reverted = {row.commit: row.n for row in status.iterations if row.outcome == "reverted"}
    if state.shipped and state.shipped[-1].result in reverted:
        yield f"What was shipped as {state.shipped[-1].commit[:12]} still holds work that you have reverted since."
    tried = {each.commit for each in state.loop.tries}
    if numbers := [str(n) for commit, n in reverted.items() if commit not in tried]:
        which, n = (f"attempt {numbers[0]}", numbers[0]) if len(numbers) == 1 else ("one", "N")
        keeps = f"{count(len(numbers), 'keep')} ({some(numbers, 10)})"
        yield f"You reverted {keeps}. Judge {which} again: fleet try {root} {n}"


def _results(layout: Layout, status: Status, state: State, root: str) -> Iterator[str]:
    if status.type == "iterative":
        yield from _rounds(layout, status, state)
    elif status.type == "autoresearch":
        if count_keeps(status) and status.stop_reason == "baseline_failed":
            yield f"Do not merge {state.result_branch} yet: its best has not passed the plan as it is now."
        elif count_keeps(status):
            yield from _result_advice(layout, state, None)
    else:
        if done := [row.id for row in counted(status.workers, state) if row.status == "DONE"]:
            yield f"Results: {place(layout.workers)}/{done[0] if len(done) == 1 else '<id>'}/output/result.md"
        yield from _merged(layout, status, state, root)


def _rounds(layout: Layout, status: Status, state: State) -> Iterator[str]:
    if not status.iterations:
        return
    if any(row.outcome not in ("failed", "gate_failed") for row in status.iterations):
        yield f"Reviews: {place(layout.iterations)}/<round>/review.md"
    approved = status.stop_reason == "approved"
    if not state.launch.in_worktrees:
        where = state.launch.repository or layout.root
        yield f"The work{'' if approved else ', which is not approved,'} was done in place, in {where}"
        if state.launch.repository and state.result_branch:
            yield f"Each round is also a commit on {state.result_branch}."
    else:
        claim = None if approved else f"The work on {state.result_branch} is not approved."
        yield from _result_advice(layout, state, claim, recommended=approved)


def _merged(layout: Layout, status: Status, state: State, root: str) -> Iterator[str]:
    if not state.landed:
        has_work = any(row.branch and row.status == "DONE" for row in counted(status.workers, state))
        if has_work and not any(each.needs_person for each in state.workers.values()):  # an earlier result may be stale
            yield from _if_untrusted(state)
            yield f"Build the result branch: fleet merge {root} --apply"
            if status.status == "completed":
                yield f"Or do that, and take the result: fleet ship {root}"
        return
    if _left_out(state) and state.launch.resolver:
        yield f"Have a worker mend what was left out: fleet merge {root} --resolve"
    if landed := [name for name, why in state.left_out.items() if not why]:
        claim = f"The result branch holds the work of {count(len(landed), 'worker')}"
        if not state.launch.gated and len(landed) == 1 and passed_a_check(state, landed[0]):
            claim += ", which passed its check."
        elif not state.launch.gated:
            claim += ". No gate has tested it."
        elif state.landed.flaky:
            claim += ". It passed once, but the gate is flaky."
        else:
            claim += ", and passes the gate."
        reviewers = [row for row in status.workers if row.role == "reviewer" and not row.parent]
        lacks_approval = bool(reviewers) and status.stop_reason != "done"
        if lacks_approval:
            claim += " The final review has not approved it."
        elif any(row.status == "DONE" for row in reviewers):
            claim += " The final review approved it."
        yield from _result_advice(layout, state, claim, recommended=not lacks_approval)


def _result_advice(layout: Layout, state: State, claim: str | None, *, recommended: bool = True) -> Iterator[str]:
    """Say what to do with the result branch. The run's `claim` is repeated only if the branch is unchanged."""
    if not (branch := state.result_branch):
        return
    if not (repository := repository_of(layout, state)):
        yield f"The repository that held the branch {branch} is gone: {state.launch.git_dir}"
        return
    try:
        yield from _branch_advice(repository, layout, state, branch, claim, recommended)
    except FleetError as error:
        yield f"Fleet cannot tell how the branch {branch} stands: {error}"


def _branch_advice(
    repository: Repository, layout: Layout, state: State, branch: str, claim: str | None, recommended: bool
) -> Iterator[str]:
    git, ship = git_in(repository.top), f"fleet ship {place(layout.root)}"
    result = Refs(repository, state.launch.name, layout.root).tip(branch)
    now, head = repository.resolve(f"refs/heads/{branch}"), repository.resolve("HEAD")
    ships = [each for each in state.shipped if each.result == result]
    if result is None:
        yield f"Fleet's record of the branch {branch}, under refs/fleet-state/, is gone. Check that branch yourself."
    elif head and result != state.launch.base and now != head and repository.is_ancestor(result, head):
        yield f"Your checkout has the result already ({result[:12]})."
    elif head and ships and now == result and _is_merged(repository, ships[-1].commit, head):
        yield f"Your checkout has the result already ({ships[-1].commit[:12]})."
    elif now != result:
        what = "was moved by someone else, or was in use when fleet would have moved it" if now else "has been deleted"
        yield f"The branch {branch} {what}, so it is not fleet's result. That is the commit {result[:12]}."
    elif recommended and result == state.launch.base:
        yield "The result changes no file, so there is nothing to merge."
    elif recommended and _criteria_have_changed(layout, state):
        yield f"The plan's workers or checks have changed since {branch} was built, and it may not pass them."
        yield f"Have that checked: fleet run {place(layout.root)}"
    else:
        yield from filter(None, [claim])
        yield from last_ship(state)
        shipped = state.ship and state.ship.shipped
        tips = (f"refs/heads/{ship_branch(state.launch.name)}", shipped.onto_name) if shipped else ()
        is_current = shipped and [shipped.result, shipped.commit, shipped.onto] == [
            result,
            *map(repository.resolve, tips),
        ]
        if recommended and shipped and is_current:
            yield f"Take the result: {merge_command(repository, layout, state.launch.name, shipped.onto_name)}"
            return
        untested = list(moved_on(repository, state, result))
        yield from untested
        yield from _if_untrusted(state) if recommended else ()
        if not recommended:
            yield f"Read it: {git} diff {state.launch.base[:12]} {shlex.quote(branch)}"
        elif state.outcome and state.outcome.status == "paused":
            yield f"Or take the result as it stands: fleet kill {place(layout.root)}, then {ship}"
        else:
            yield f"{'Combine them' if untested else 'Take the result'}: {ship}"


def _if_untrusted(state: State) -> Iterator[str]:
    if any(step.untrusted and step.commit not in (None, step.pins.parent) for step in state.steps.values()):
        yield "The work is labelled untrusted, so read it before you take it."


def _is_merged(repository: Repository, commit: str, head: str) -> bool:
    """Whether the checkout holds a shipped commit. To look at it on its own branch is not to merge it."""
    is_looking = repository.current_branch().startswith("fleet/")
    return not is_looking and repository.has(commit) and repository.is_ancestor(commit, head)


def _criteria_have_changed(layout: Layout, state: State) -> bool:
    """Whether fleet.json would now judge the work otherwise. It is slow to load, so its checksum is asked first."""
    if state.launch.plan_checksum in (None, checksum(layout.plan.resolve())):
        return False
    from fleet.lifecycle.load import load_plan
    from fleet.lifecycle.outline import criteria

    try:
        return criteria(load_plan(layout, state)) != state.launch.criteria
    except FleetError:
        return False


def moved_on(repository: Repository, state: State, result: str) -> Iterator[str]:
    """Say which commits a merge would combine with `result`: newer ones of the base's branch, or of the checkout."""
    seen = set()
    for name in filter(None, (state.launch.base_name, repository.current_branch())):
        if not (commit := repository.resolve(name)) or commit in seen:
            continue
        seen.add(commit)
        if name == state.launch.base_name and not repository.is_ancestor(state.launch.base, commit):
            yield f"{name} no longer holds the commit that the result was built on. A merge would bring that back."
        if ahead := int(repository.git("rev-list", "--count", f"{result}..{commit}", "--").text):
            yield f"{name} has moved on by {count(ahead, 'commit')} that the result lacks. The combination is untested."
