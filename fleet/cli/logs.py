"""`attach`, `view` and `feed`."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from fleet.base.errors import FleetError
from fleet.base.layout import Layout
from fleet.cli.arguments import Follow, Lines, Root, find, find_with_id, launched, may_run, require_known, worker_ids
from fleet.cli.terminal import can_ask, say, show
from fleet.engine.control import supervisor_pid
from fleet.engine.events import TOP
from fleet.engine.state import State, Step

if TYPE_CHECKING:
    from fleet.views.feed import FeedLine

_KIND_ALIASES = {"text": "say", "assistant": "say", "tool_use": "tool", "tool_result": "result"}


def attach(
    root: Root = ".", id: Annotated[str | None, typer.Argument(metavar="ID", help="A worker's id.")] = None
) -> None:
    """Open the fleet's tmux windows, one for each running job. Ctrl-b d leaves them running.

    Example: fleet attach my-fleet builder
    """
    from fleet.hosts.tmux import TmuxHost
    from fleet.views.places import place

    layout, id = find_with_id(root, id)
    state, host = launched(layout), TmuxHost(layout.root)
    if id:
        _require_title(state, id)
    windows = [window for window, name in host.windows().items() if _belongs(state, name, id)]
    if not windows:
        raise FleetError(f"{id or 'The fleet'} has no window now. `fleet view` and `fleet feed` show the logs.")
    if not can_ask():
        raise FleetError("Attaching needs a terminal. `fleet view ROOT ID -f` follows a log without one.")
    os.environ.pop("TMUX", None)  # the server is the fleet's own, so attaching from inside tmux is safe
    code = subprocess.call(host.attach_argv(windows[-1]))
    if host.windows():
        raise typer.Exit(code)
    say(f"The fleet's windows have closed. See how it stands: fleet status {place(layout.root)}")


def view(
    root: Root,
    id: Annotated[
        str,
        typer.Argument(metavar="ID", help="A worker; setup, gate or eval; in a loop, a number or latest."),
    ],
    follow: Follow = False,
    lines: Lines = None,
) -> None:
    """Print the readable log of a worker's latest attempt, a list's items, or a worker's candidates side by side.

    Example: fleet view my-fleet builder -f
    """
    from fleet.views.feed import Feed

    layout = find(root)
    state = launched(layout)
    is_parent = any(each.parent == id for each in state.roster.values())
    is_list = id in state.roster and state.roster[id].role == "list"
    if is_list or (is_parent and not state.worker(id).steps):  # others do its work
        return _follow_family(layout, id, lines) if follow else _show_family(layout, state, id)
    feed = Feed(layout, _selection(state, id), with_journal=False)
    if not _print(feed.read(), lines, labelled=False) and not follow:
        worker = state.worker(id)
        say(f"{id} has no log: it is {worker.status}" + (f" ({worker.reason})." if worker.reason else "."))
    if follow:
        for line in feed.follow(lambda now: not may_run(now, id)):
            _print([line], None, labelled=False)
    elif lines is None:
        _show_review(layout, state, id)
    return None


def feed(
    root: Root = ".",
    follow: Follow = False,
    agent: Annotated[
        str | None, typer.Option(help="Only this worker's, with its items and its crew.", metavar="ID")
    ] = None,
    kind: Annotated[
        str | None,
        typer.Option("--type", help="Only this kind: fleet, say, tool, result, error, …", metavar="KIND"),
    ] = None,
    lines: Lines = None,
) -> None:
    """Print every worker's events, in order.

    Example: fleet feed my-fleet -f --type tool
    """
    from fleet.runner.log import STYLES
    from fleet.views.feed import Feed

    layout = find(root)
    state = launched(layout)
    if agent:
        _require_title(state, agent)
    kind = kind and _KIND_ALIASES.get(kind, kind)
    if kind and kind not in STYLES:
        raise FleetError(f"There is no kind of event called {kind}. Use one of: {', '.join(STYLES)}.")

    def wanted(line: "FeedLine") -> bool:
        return _belongs(source.state, line.who, agent) and kind in (None, line.entry.kind)

    source: Feed = Feed(layout, lambda step: _belongs(source.state, step.title, agent), with_journal=True)
    _print(filter(wanted, source.read()), lines, labelled=True)
    for line in filter(wanted, source.follow()) if follow else ():
        _print([line], None, labelled=True)


def _titles(state: State) -> list[str]:
    return list(dict.fromkeys([*worker_ids(state), *(step.title for step in state.steps.values())]))


def _require_title(state: State, id: str) -> None:
    """Refuse an ID that is neither a job's title nor that of a `for_each`."""
    if not state.family(id):
        require_known(id, _titles(state))


def _belongs(state: State, title: str | None, id: str | None) -> bool:
    """Whether a job's title is ID, or one of its items or its crew. Without an ID, every title is."""
    while title not in (id, None):
        title = state.roster[title].parent if title in state.roster else None
    return title == id


def _follow_family(layout: Layout, id: str, last: int | None) -> None:
    from fleet.views.feed import Feed

    source: Feed = Feed(layout, lambda step: _belongs(source.state, step.title, id), with_journal=False)
    _print(source.read(), last, labelled=True)
    for line in source.follow(lambda now: not any(may_run(now, name) for name in now.family(id))):
        _print([line], None, labelled=True)


def _show_family(layout: Layout, state: State, id: str) -> None:
    """Show what is below a list or a worker with candidates, since neither has a log of its own."""
    from fleet.views import candidates
    from fleet.views.places import place, repository_of
    from fleet.views.status import status_of
    from fleet.views.table import workers_table
    from fleet.views.tree import tree_of, walk

    status = status_of(layout, state, supervisor_pid(layout))
    node = next(each for each in walk(tree_of(status, state)) if each.row.id == id)
    show(workers_table(list(walk([node]))))
    if candidates.has_competed(node):
        say(["", *candidates.describe(candidates.comparison_of(node, layout, state, repository_of(layout, state)))])
    say(["", f"Read their logs: fleet feed {place(layout.root)} --agent {id}"])


def _show_review(layout: Layout, state: State, id: str) -> None:
    """Show a reviewer's latest review. It may have written that to a file, and so not to its log."""
    from fleet.runner.job import JobFolder
    from fleet.views.table import quoted_lines
    from fleet.views.tree import reviews_by_reviewer

    for review in reviews_by_reviewer(state).get(id, [])[-1:]:
        label = ", untrusted" if state.steps[review.key].untrusted else ""
        text = JobFolder(layout.job(review.key)).answer_text()
        say(["", f"Its latest review ({review.outcome}{label}):", *quoted_lines(text)])


def _selection(state: State, id: str) -> Callable[[Step], bool]:
    """Return a test for the jobs that ID names: an iteration's, or a title's from its latest attempt on."""
    if (begun := state.loop.steps) and id not in worker_ids(state) and (id.isdecimal() or id == "latest"):
        n = max(begun) if id == "latest" else next((n for n in begun if str(n) == id), None)
        if n is None:
            raise FleetError(f"There is no log for iteration {id}. The latest is {max(begun)}.")
        return lambda step: step.pins.iterations.get(TOP) == n
    require_known(id, _titles(state))
    # In the journal's order and not by the clock, which can give two jobs one time, or go back.
    named = [step for step in state.steps.values() if step.title == id and not step.never_started]
    latest = max((n for n, step in enumerate(named) if step.kind != "check"), default=0)
    earlier = {step.key for step in named[:latest]}
    return lambda step: step.title == id and step.key not in earlier


def _print(found: Iterable["FeedLine"], last: int | None, *, labelled: bool) -> bool:
    lines = list(found)
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    for entry, who in lines if last is None else lines[max(0, len(lines) - last) :]:
        print(entry.render(colour=colour, label=f"{who}: " if labelled else ""))
    sys.stdout.flush()
    return bool(lines)
