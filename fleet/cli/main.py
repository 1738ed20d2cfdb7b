"""The `fleet` command, and its one error boundary."""

import atexit
import gc
import os
import re
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from fleet.base.disk import lacks_room
from fleet.base.errors import REINSTALLED, FleetError, was_reinstalled
from fleet.cli.help import PlainCommand, PlainGroup
from fleet.cli.terminal import say

# By panel, each command's module and function in this package. Only the one that is asked for is imported.
_COMMANDS = {
    "Start": {"demo": "demo.demo", "do": "do.do", "init": "init.init", "doctor": "doctor.doctor"},
    "Plan": {"validate": "plans.validate", "graph": "plans.graph", "schema": "plans.schema"},
    "Run": {
        "run": "run.run",
        "launch": "run.launch",
        "wait": "run.wait",
        "github-event": "github_event.github_event",
        "tell": "steer.tell",
        "pause": "steer.pause",
        "resume": "steer.resume",
        "approve": "steer.approve",
        "pick": "steer.pick",
        "rewind": "research.rewind",
        "try": "research.try_change",
        "kill": "steer.kill",
        "relaunch-worker": "steer.relaunch_worker",
    },
    "Look": {
        "status": "status.status",
        "list": "status.list_fleets",
        "attach": "logs.attach",
        "view": "logs.view",
        "feed": "logs.feed",
        "diff": "diff.diff",
        "shell": "shell.shell",
        "report": "report.report",
        "audit": "report.audit",
    },
    "Finish": {"ship": "ship.ship", "merge": "merge.merge", "cleanup": "reset.cleanup", "reset": "reset.reset"},
}
_GROUPS = ("skills", "doc")  # modules with a HELP and COMMANDS


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"fleet {version('fleet')}")
        raise typer.Exit


def _fleet(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """make for coding agents: write a fleet.json, leave, and trust what you find afterwards."""


def build_app(asked: str | None = None) -> typer.Typer:
    """Return the Typer app, with every command unless `asked` names one."""
    settings = {"help_option_names": ["-h", "--help"]}
    app = typer.Typer(
        cls=PlainGroup, callback=_fleet, no_args_is_help=True, pretty_exceptions_enable=False, context_settings=settings
    )
    everything = not any(asked in names for names in (*_COMMANDS.values(), _GROUPS))
    for panel, commands in _COMMANDS.items():
        for name, place in commands.items():
            if everything or name == asked:
                module, function = place.split(".")
                run = getattr(import_module(f"fleet.cli.{module}"), function)
                app.command(name, cls=PlainCommand, rich_help_panel=panel)(run)
    for name in _GROUPS:
        if everything or name == asked:
            group = import_module(f"fleet.cli.{name}")
            inner = typer.Typer(cls=PlainGroup, help=group.HELP, no_args_is_help=True)
            for command, run in group.COMMANDS.items():
                inner.command(command, cls=PlainCommand)(run)
            app.add_typer(inner, name=name, rich_help_panel="For agents")
    return app


def _dispatch(words: list[str]) -> None:
    """Run a command. `status [ROOT] --json`, which scripts poll, skips Typer: that would double its time."""
    match [word for word in words if word != "--json"]:
        case ["status", *root] if "--json" in words[1:] and len(root) < 2 and not "".join(root).startswith("-"):
            import_module("fleet.cli.status").status(*root, json=True)
            sys.exit(0)
        case ["do", task, *_] if task == words[1] and re.match(r"-[^=]*\s", task):  # with a space, it is no option
            build_app("do")(["do", *words[2:], "--", task], prog_name="fleet")
        case _:
            build_app(next(iter(words), None))(prog_name="fleet")


def main() -> None:
    """Run the command line. Exit 2 is bad input or a refusal, and 70 is a bug in fleet."""
    gc.set_threshold(20_000)  # imports make many objects and no garbage, and are most of a command's time
    atexit.register(gc.freeze)  # or collecting those objects on the way out would take a quarter of it
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if a parent left it ignored, every child would seem to exit 0
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        _dispatch(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
    except (FleetError, OSError) as error:
        fix = ". Make room on that disk, then run this again." if lacks_room(error) else ""
        say(f"error: {error}{fix}", aside=True)
        sys.exit(2)
    except Exception as error:
        if was_reinstalled(error):
            say(f"error: {REINSTALLED} ({error}). Once it is installed, run this again.", aside=True)
            sys.exit(2)
        import tempfile
        import traceback

        descriptor, log = tempfile.mkstemp(prefix="fleet-bug-", suffix=".log")
        os.write(descriptor, traceback.format_exc().encode(errors="replace"))
        say(f"error: a bug in fleet ({type(error).__name__}); the traceback is in {log}", aside=True)
        sys.exit(70)
