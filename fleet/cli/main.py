"""The `fleet` command, and its one error boundary."""

import os
import sys
import tempfile
import traceback
from collections.abc import Callable
from typing import Annotated

import typer

from fleet.base.errors import FleetError
from fleet.cli import audit, demo, doc, doctor, init, logs, merge, plans, report, reset, run, skills, status, steer
from fleet.cli.terminal import say

_COMMANDS: dict[str, dict[str, Callable[..., None]]] = {
    "Start": {"demo": demo.demo, "init": init.init, "doctor": doctor.doctor},
    "Plan": {"validate": plans.validate, "graph": plans.graph, "schema": plans.schema},
    "Run": {
        "run": run.run,
        "launch": run.launch,
        "wait": run.wait,
        "pause": steer.pause,
        "resume": steer.resume,
        "approve": steer.approve,
        "kill": steer.kill,
        "relaunch-worker": steer.relaunch_worker,
    },
    "Look": {
        "status": status.status,
        "list": status.list_fleets,
        "attach": logs.attach,
        "view": logs.view,
        "feed": logs.feed,
        "report": report.report,
        "audit": audit.audit,
    },
    "Finish": {"merge": merge.merge, "cleanup": reset.cleanup, "reset": reset.reset},
}
_GROUPS = {"skills": (skills.HELP, skills.COMMANDS), "doc": (doc.HELP, doc.COMMANDS)}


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


def build_app() -> typer.Typer:
    settings = {"help_option_names": ["-h", "--help"]}
    app = typer.Typer(callback=_fleet, no_args_is_help=True, pretty_exceptions_enable=False, context_settings=settings)
    for panel, commands in _COMMANDS.items():
        for name, function in commands.items():
            app.command(name, rich_help_panel=panel)(function)
    for group, (about, commands) in _GROUPS.items():
        inner = typer.Typer(help=about, no_args_is_help=True)
        for name, function in commands.items():
            inner.command(name)(function)
        app.add_typer(inner, name=group, rich_help_panel="For agents")
    return app


def main() -> None:
    """Exit 2 is bad input or a refusal, and 70 is a bug in fleet."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        build_app()(prog_name="fleet")
    except (FleetError, OSError) as error:
        say(f"error: {error}", aside=True)
        sys.exit(2)
    except Exception as error:
        descriptor, log = tempfile.mkstemp(prefix="fleet-bug-", suffix=".log")
        os.write(descriptor, traceback.format_exc().encode(errors="replace"))
        say(f"error: a bug in fleet ({type(error).__name__}); the traceback is in {log}", aside=True)
        sys.exit(70)
