"""`shell`."""

import functools
import os
import signal
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from fleet.base.errors import FleetError
from fleet.cli.arguments import Root, WorkerId, family_of, find, launched
from fleet.cli.terminal import can_ask, require_yes, say, warn
from fleet.engine import registry

if TYPE_CHECKING:
    from fleet.lifecycle.shell import ShellJob
    from fleet.sandbox.rights import Connection
    from fleet.spec.plan import Plan

# The user's own shell may lie in a folder that the sandbox does not show.
_FIRST_SHELL = (
    'for shell in "$1" bash; do shell=$(command -v "$shell") && [ -x "$shell" ] && exec "$shell"; done; exec sh'
)
_MOST_REFUSALS = 5


def shell(
    root: Root,
    id: WorkerId,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND]", help="A program to run, with its arguments.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Agree, for this once, to the plan's new grants.")] = False,
) -> None:
    """Open a shell, or run a command, in a worker's sandbox, on a throwaway copy of its latest files.

    It has set-up's files and the worker's rights and services, but no login.

    The exit code is the shell's, or the command's.

    Example: fleet shell my-fleet builder -- npm test
    """
    from fleet.engine.throwaway import throwaway_folder
    from fleet.lifecycle.load import load_plan
    from fleet.lifecycle.shell import WorkerShell
    from fleet.runner.companions import NotUp
    from fleet.sandbox import preferred
    from fleet.views.work import attempts_of

    layout = find(root)
    state = launched(layout)
    family_of(state, id)
    step = attempts_of(state, id)[-1]
    if step.launch.cluster:
        raise FleetError(
            f"{id} ran on a Ray cluster, which has its sandbox and set-up's files, so there is no shell for it here. "
            "`fleet diff` shows its work, and `fleet view` its log."
        )
    plan, consent = load_plan(layout, state), registry.consent_for(layout.root, state.run)
    sandbox = "none" if consent and consent.unsandboxed else preferred(os.environ)
    worker = WorkerShell(plan, state, step, sandbox)
    _require_consent(plan, consent, yes=yes)
    if sandbox == "none":
        warn(["This fleet runs with no sandbox. You start in a copy, but nothing protects the files outside it."])
    if step.end is None and step.pins.commit:
        warn([f"The attempt of {step.worker} has not ended, so these are the files that it began with."])
    if not command and can_ask():
        say(f"This is the sandbox of {step.worker}, with a copy of its files. `exit` throws the copy away.", aside=True)

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    argv = command or ["sh", "-c", _FIRST_SHELL, "sh", os.environ.get("SHELL") or "bash"]
    refusals: dict[str | None, None] = {}
    with throwaway_folder(layout.private) as folder:
        job = worker.prepare(folder)
        warn(job.warnings)
        run = functools.partial(_run, argv, lambda asked: refusals.setdefault(asked.refusal))
        try:
            code = run(job)
        except NotUp as failure:
            if command:
                fix = "With no command, you get a shell without services."
                raise FleetError(f"The command did not start, since {failure}\n{fix}") from None
            warn([f"This shell has no services, since {failure}"])
            code = run(job._replace(services=()))
    warn([f"The sandbox refused a connection: {why}" for why in refusals if why][:_MOST_REFUSALS])
    raise typer.Exit(code)


def _run(argv: list[str], on_connection: "Callable[[Connection], None]", job: "ShellJob") -> int:
    """Run the program with the job's services. Raises NotUp, before the program runs, if one does not come up."""
    from fleet.runner.secrets import Secrets
    from fleet.runner.service_group import ServiceGroup
    from fleet.sandbox import backend
    from fleet.sandbox.console import run_attached

    def tell(kind: str, text: str) -> None:
        if kind == "note":
            print(f"fleet: {text}", end="\r\n", file=sys.stderr)  # the terminal may be raw

    sandbox = backend(job.sandbox)
    start = functools.partial(sandbox.start, launcher=os.environ)
    attached = (sandbox.python, argv, job.env, job.rights, os.environ, on_connection)
    if not job.services:
        return run_attached(start, *attached)
    services = ServiceGroup(job.services, sandbox, job.env, os.environ, Secrets(job.secrets), tell)
    try:
        return run_attached(services.around(start, lambda: False), *attached)
    finally:
        warn([f"In the shell, {trouble}" for trouble in services.close()])


def _require_consent(plan: "Plan", consent: registry.Consent | None, *, yes: bool) -> None:
    """Ask for the grants that the plan has gained since its launch. The answer is not kept: a launch asks again."""
    from fleet.spec.grants import grants

    if new := [line for line in grants(plan) if not (consent and line in consent.grants)]:
        say(["This plan asks for these grants:", *(f"  {line}" for line in new)], aside=True)
        if not yes:
            require_yes("Go ahead?")
