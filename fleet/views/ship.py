"""What came of `fleet ship`, as a record and as lines."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fleet.base.layout import Layout
from fleet.base.text import count, one_line, some
from fleet.engine.state import State
from fleet.repo.refs import Refs
from fleet.repo.repository import Repository
from fleet.views.places import place, repository_of

_OUTPUT_LINES, _MOST_COMMITS = 15, 30


class Shipment(NamedTuple):
    """What a ship came to. Without a `commit` there was a `failure`, or else nothing to ship."""

    branch: str
    onto: str
    onto_name: str
    incomplete: str | None  # why the work is unfinished or not approved
    commit: str | None = None  # the branch's tip: `onto` is its ancestor, and its files passed the `tests`
    title: str = ""  # for all of the work. An agent wrote it; it is inert on GitHub if `untrusted`
    untrusted: bool = False
    tests: tuple[str, ...] = ()  # as in "the gate"; empty if the plan has none
    failure: str | None = None
    notices: tuple[str, ...] = ()
    signal: int = 0  # the number of the one that interrupted it

    @property
    def exit_code(self) -> int:
        return 128 + self.signal if self.signal else 1 if self.failure or self.incomplete else 0


def ship_branch(fleet: str) -> str:
    return f"fleet/{fleet}/ship"


def describe(shipment: Shipment, layout: Layout, state: State) -> Iterator[str]:
    """Yield what was shipped and how it was tested, or why nothing was."""
    name, short = shipment.onto_name, shipment.onto[:12]
    onto = short if shipment.onto.startswith(name) and len(name) > 6 else f"{name} ({short})"
    if shipment.failure:
        yield f"Not shipped: {shipment.failure}"
        output = state.ship.combined.output if state.ship and state.ship.combined else ""
        yield from (f"  | {line}" for line in output.splitlines()[-_OUTPUT_LINES:])
    elif not shipment.commit:
        yield f"There is nothing to ship: the result has no change that {onto} lacks."
    elif repository := repository_of(layout, state):
        commits = repository.log([shipment.commit], [shipment.onto])
        signed = "signed " if repository.signs else ""
        yield f"{shipment.branch} has {count(len(commits), f'{signed}commit')} on top of {onto}:"
        yield from (f"  {each.commit[:12]} {one_line(each.subject)}" for each in commits[:_MOST_COMMITS])
        if len(commits) > _MOST_COMMITS:
            yield f"  and {len(commits) - _MOST_COMMITS} more"
        yield _tested(shipment)
        yield from _worth_reading(shipment, state, repository)
    yield from shipment.notices
    if shipment.incomplete:
        yield f"The work is incomplete or not approved, since {shipment.incomplete}"


def next_step(shipment: Shipment, layout: Layout, state: State) -> Iterator[str]:
    """Yield the command that the user may want next."""
    if not (shipment.commit and (repository := repository_of(layout, state))):
        return
    merge = merge_command(repository, layout, state.launch.name, shipment.onto_name)
    head = repository.resolve("HEAD")
    if head and not (repository.is_branch(shipment.onto_name) or repository.is_ancestor(head, shipment.commit)):
        yield f"Your checkout has commits that {shipment.onto_name} lacks, so it cannot be fast-forwarded as it is."
    yield f"{'To take it as it is' if shipment.incomplete else 'Take the result'}: {merge}"


def last_ship(state: State) -> Iterator[str]:
    """Yield a line if the latest ship built no branch."""
    if not (ship := state.ship) or ship.shipped:
        return
    if ship.stop and ship.stop.status != "completed":
        yield f"The last `fleet ship` built no branch: {ship.stop.reason}"
    elif not ship.stop:
        yield "The last `fleet ship` was cut off, and built no branch."
    else:
        yield "The last `fleet ship` built no branch: there was nothing new, or it could not sign."


def git_in(folder: Path) -> str:
    """Return the start of a git command that acts on this checkout from the current folder."""
    return "git" if Path.cwd().is_relative_to(folder) else f"git -C {place(folder)}"


def merge_command(repository: Repository, layout: Layout, fleet: str, onto_name: str) -> str:
    """Return the command that takes a ship. It acts on the branch that was shipped onto, wherever that is."""
    git, merge = git_in(repository.top), f"merge --ff-only {shlex.quote(ship_branch(fleet))}"
    if onto_name == repository.current_branch() or not repository.is_branch(onto_name):
        return f"{git} {merge}"
    if folders := Refs(repository, fleet, layout.root).worktrees.on_branch(onto_name):
        return f"{git_in(folders[0])} {merge}"
    return f"{git} switch {shlex.quote(onto_name)} && {git} {merge}"


def _tested(shipment: Shipment) -> str:
    if not shipment.tests:
        return "Nothing has tested it: the plan has no gate, and no check that applies."
    *first, last = shipment.tests
    return f"It passes {', '.join(first)}{' and ' if first else ''}{last}."


def _worth_reading(shipment: Shipment, state: State, repository: Repository) -> Iterator[str]:
    from fleet.views.merge import runs_as_you  # slow to import, and `status` comes through this file

    if state.ship and state.ship.combined and (resolution := state.ship.combined.resolution):
        paths = [change.path for change in repository.changes(f"{resolution}^2", resolution)]
        yield f"The resolver changed {some(paths, 10) or 'no file'}. No reviewer has seen that."
    if shipment.untrusted:
        yield "It is labelled untrusted: a stranger's text may have steered it. Read it before you run it."
    changes = repository.changes(shipment.onto, str(shipment.commit))
    if risky := [change.path for change in changes if runs_as_you(change.path)]:
        yield f"Once merged, these run with your rights, so read them: {some(risky, 10)}"
