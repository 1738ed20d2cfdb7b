"""`attach`, `view` and `feed`."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from fleet.base.errors import FleetError
from fleet.cli.arguments import Follow, Lines, Root, find, find_with_id, launched, may_run, require_known, worker_ids
from fleet.cli.terminal import can_ask, say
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
        require_known(id, _titles(state))
    windows = [window for window, name in host.windows().items() if id in (None, name)]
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
    """Print the readable log of a worker's latest attempt.

    Example: fleet view my-fleet builder -f
    """
    from fleet.views.feed import Feed

    layout = find(root)
    state = launched(layout)
    feed = Feed(layout, _selection(state, id), with_journal=False)
    if not _print(feed.read(), lines, labelled=False) and not follow:
        worker = state.worker(id)
        say(f"{id} has no log: it is {worker.status}" + (f" ({worker.reason})." if worker.reason else "."))
    if follow:
        for line in feed.follow(lambda now: not may_run(now, id)):
            _print([line], None, labelled=False)


def feed(
    root: Root = ".",
    follow: Follow = False,
    agent: Annotated[str | None, typer.Option(help="Only this worker's.", metavar="ID")] = None,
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
        require_known(agent, _titles(state))
    kind = kind and _KIND_ALIASES.get(kind, kind)
    if kind and kind not in STYLES:
        raise FleetError(f"There is no kind of event called {kind}. Use one of: {', '.join(STYLES)}.")

    def wanted(line: "FeedLine") -> bool:
        return agent in (None, line.who) and kind in (None, line.entry.kind)

    source = Feed(layout, lambda step: agent in (None, step.title), with_journal=True)
    _print(filter(wanted, source.read()), lines, labelled=True)
    for line in filter(wanted, source.follow()) if follow else ():
        _print([line], None, labelled=True)


def _titles(state: State) -> list[str]:
    return list(dict.fromkeys([*worker_ids(state), *(step.title for step in state.steps.values())]))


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
