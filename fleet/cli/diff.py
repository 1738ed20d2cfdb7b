"""`diff`."""

import os
import shutil
import sys
from typing import Annotated

import typer

from fleet.cli.arguments import Root, family_of, find_with_id, is_loop, launched
from fleet.cli.terminal import say

_UNLIMITED = 10_000  # columns


def diff(
    root: Root = ".",
    id: Annotated[
        str | None, typer.Argument(metavar="ID", help="A worker or a for_each; in a loop, also a number or latest.")
    ] = None,
    stat: Annotated[bool, typer.Option("--stat", help="Only list the changed files, with their sizes.")] = False,
) -> None:
    """Print the result against the base, or one worker's latest work against its start, failed work too.

    In a pipe or a file it is a whole patch, which `git apply` takes.

    Example: fleet diff my-fleet builder --stat
    """
    from rich.style import Style

    from fleet.views.work import WorkDiff

    layout, id = find_with_id(root, id)
    state = launched(layout)
    if id is not None and not (is_loop(state) and (id.isdecimal() or id == "latest")):
        family_of(state, id)
    work, on_terminal = WorkDiff(layout, state, id), sys.stdout.isatty()
    if stat:
        say(work.stat(shutil.get_terminal_size().columns if on_terminal else _UNLIMITED))
    elif on_terminal:
        in_colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        for line, style in work.readable():
            print(Style.parse(style).render(line) if style and in_colour else line)
    else:
        sys.stdout.buffer.writelines(work.patch())
    sys.stdout.flush()
    say(work.remarks, aside=True)
