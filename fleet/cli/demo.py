"""`demo`: run one small fleet of each type in a scratch folder."""

import shlex
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from fleet.base.errors import FleetError
from fleet.base.text import dollars
from fleet.cli.arguments import NoSandbox, fleet_argv
from fleet.cli.init import agent_clis, agent_named
from fleet.cli.terminal import require_yes, say

_FELL_SHORT = (1, 3)  # exit codes after which the next fleet may still do well


def demo(
    provider: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Use this agent CLI, which costs money.", autocompletion=agent_clis),
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The provider's model.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Agree to the cost of --provider.")] = False,
    no_sandbox: NoSandbox = False,
) -> None:
    """Show all four types of fleet in a scratch folder. Needs no key.

    Example: fleet demo
    """
    from fleet.demo import DEMOS, FLEET_CAP, write_demo
    from fleet.views.places import place

    if provider:
        provider, most = agent_named(provider), dollars(FLEET_CAP * len(DEMOS))
        say(f"The demo runs {provider} on your login, capped at {dollars(FLEET_CAP)} a fleet and {most} in all.")
        if not yes:
            require_yes("Go ahead?")
    elif model:
        raise FleetError("Scripted workers have no model. Add --provider, or leave out --model.")
    else:
        say("The workers in this demo are scripted, not agents: it needs no key and costs nothing.")
    folder = Path(tempfile.mkdtemp(prefix="fleet-demo-")).resolve()
    say(f"Its files are in {folder}")

    short = []
    for n, each in enumerate(DEMOS, 1):
        say(["", f"── {n} of {len(DEMOS)}, {each.type}: {each.task}", ""])
        root = write_demo(each, folder, provider, model)
        code = _fleet("run", root, *["--no-sandbox"] * no_sandbox)
        for command, *words in each.then:
            if not code:
                say(["", f"$ fleet {shlex.join([command, root.name, *words])}"])
                code = _fleet(command, root, *words)
        if code in _FELL_SHORT:
            short.append(each.type)
        elif code:
            raise typer.Exit(code)
        elif not provider:
            say(["", f"→ {each.shows}"])

    say(["", f"These fell short: {', '.join(short)}." if short else "All four reached their goals.", ""])
    last = place(folder / DEMOS[-1].type)
    say(f"The dashboard:    fleet status {last} --watch")
    say(f"The report:       fleet report {last} --output report.html")
    say('Start your own:   fleet do "TASK", or fleet init --recipe planner   (in your repository)')
    say(f"Remove the demo:  rm -rf {place(folder)}")
    raise typer.Exit(1 if short else 0)


def _fleet(command: str, root: Path, *arguments: str) -> int:
    """Start a fleet command as the user would, and return its exit code. It gets our signals."""
    argv = fleet_argv(command, root, *arguments)
    received: list[int] = []

    def pass_on(number: int, _: object) -> None:
        received.append(number)
        child.send_signal(number)

    with subprocess.Popen(argv) as child:
        before = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)}
        code = child.wait()
    for number, handler in before.items():
        signal.signal(number, handler)
    return 128 + received[0] if received else 128 - code if code < 0 else code
