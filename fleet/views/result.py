"""Advice on merging the result branch, based on the repository as it is now and not as the run left it."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from fleet.base.digest import checksum
from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.base.text import count
from fleet.engine.state import State
from fleet.repo.refs import Refs
from fleet.repo.repository import Repository
from fleet.views.places import place, repository_of


def result_advice(layout: Layout, state: State, claim: str | None, *, recommended: bool = True) -> Iterator[str]:
    """Say what to do with the result branch. The run's `claim` is repeated only if the branch is unchanged."""
    if not (branch := state.result_branch):
        return
    if not (repository := repository_of(layout, state)):
        yield f"The repository that held the branch {branch} is gone: {state.launch.git_dir}"
        return
    try:
        yield from _advice(repository, layout, state, branch, claim, recommended)
    except FleetError as error:
        yield f"Fleet cannot tell how the branch {branch} stands: {error}"


def _advice(
    repository: Repository, layout: Layout, state: State, branch: str, claim: str | None, recommended: bool
) -> Iterator[str]:
    git = "git" if Path.cwd().is_relative_to(repository.top) else f"git -C {place(repository.top)}"
    result = Refs(repository, state.launch.name, layout.root).tip(branch)
    now, head = repository.resolve(f"refs/heads/{branch}"), repository.resolve("HEAD")
    if result is None:
        yield f"Fleet's record of the branch {branch}, under refs/fleet-state/, is gone. Check that branch yourself."
    elif head and result != state.launch.base and now != head and repository.is_ancestor(result, head):
        yield f"Your checkout has the result already ({result[:12]})."
    elif now != result:
        what = "was moved by someone else, or was in use when fleet would have moved it" if now else "has been deleted"
        yield f"The branch {branch} {what}, so it is not fleet's result. That is the commit {result[:12]}."
    elif recommended and _criteria_have_changed(layout, state):
        yield f"The plan's workers or checks have changed since {branch} was built, and it may not pass them."
        yield f"Have that checked: fleet run {place(layout.root)}"
    else:
        yield from filter(None, [claim])
        untested = list(moved_on(repository, state, result))
        yield from untested
        if not recommended:
            yield f"Read it: {git} diff {state.launch.base[:12]} {shlex.quote(branch)}"
        else:
            yield f"{'Test it after you merge' if untested else 'Take the result'}: {git} merge {shlex.quote(branch)}"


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
