"""`doctor`: what this machine has of what fleet needs, and how to get the rest."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from fleet.base.errors import FleetError
from fleet.base.text import duration, one_line
from fleet.cli.terminal import say

_PATIENCE = 60  # seconds, for a program to say its version
_VERSION = re.compile(r"(\S+ )?v?\d+\.\d+.*")  # a line that is no warning
_PACKAGE = "`sudo apt install {0}`, `sudo dnf install {0}` or `brew install {0}`"
_NEWER_TMUX = "`conda install -c conda-forge tmux` or `brew install tmux`, with that tmux first on PATH"


class Finding(NamedTuple):
    name: str
    found: str
    fix: str | None = None  # None: all is well
    limits: tuple[str, ...] = ()


def doctor(
    containment: Annotated[
        bool,
        typer.Option("--containment", help="Have scripted workers misbehave, with the sandbox and without it."),
    ] = False,
    image: Annotated[
        str | None, typer.Option(metavar="NAME", help="Check this image too, and run the containment cases in it.")
    ] = None,
    runtime: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --image: the OCI runtime, such as runsc.")
    ] = None,
) -> None:
    """Check tmux, git, the sandbox, the container engine, and each agent CLI in the sandbox, with its login.

    Exits 1 if tmux, git, the sandbox or the image is unusable, or a containment case goes the wrong way.

    No model is called.
    Example: fleet doctor --containment
    """
    from concurrent.futures import ThreadPoolExecutor

    from fleet.agents import PROVIDERS, provider
    from fleet.repo.git import NEWER_GIT

    if runtime and not image:
        raise FleetError("--runtime does nothing without --image. Add that, or leave it out.")
    sandbox = _sandbox()
    needed = [_tool("tmux", "-V", (3, 0), _NEWER_TMUX), _tool("git", "--version", (2, 38), NEWER_GIT), sandbox]
    agents = [name for name in PROVIDERS if provider(name).program and not containment]
    needed += [_image(image, runtime)] if image else []
    with ThreadPoolExecutor() as pool:
        clis = list(pool.map(partial(_agent, confined=not sandbox.fix), agents))
    findings = [*needed, *([_engines()] if sys.platform == "linux" and not (image or containment) else []), *clis]
    width = max(len(finding.name) for finding in findings)
    for index, (name, found, fix, limits) in enumerate(findings):
        mark = "ok" if fix is None else "FAILED" if index < len(needed) else "note"
        say(f"{mark:<6}  {name:<{width}}  {found}")
        details = [*([f"fix: {fix}"] if fix else []), *(f"limit: {limit}" for limit in limits)]
        say(f"{'':<6}  {'':<{width}}  {detail}" for detail in details)
    if broken := [finding.name for finding in findings[: len(needed)] if finding.fix]:
        say(f"Fleet needs a working {' and '.join(broken)}.")
        raise typer.Exit(1)
    if containment:
        raise typer.Exit(0 if _containment(image, runtime) else 1)
    ready = [finding.name for finding in clis if not finding.fix]
    say(f"Fleet can run workers on: {', '.join([*ready, 'command'])}.")


def _containment(image: str | None, runtime: str | None) -> bool:
    from fleet.containment import describe, run_cases

    def announce(folder: Path) -> None:
        say(["", f"Scripted workers try each case on canary files and a scratch home, in {folder}"])

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the trial clears up
    try:
        outcomes = run_cases(os.environ, announce, image, runtime)
    except FleetError as error:
        say(str(error))
        return False
    say(describe(outcomes))
    return not any(outcome.fault for outcome in outcomes)


def _tool(name: str, flag: str, oldest: tuple[int, int], newer: str) -> Finding:
    """Check a program's version. `newer` says how to get a later one than the system's package."""
    fix = f"install {name} {oldest[0]}.{oldest[1]} or later"
    try:
        version = _version(name, flag)
    except FleetError as error:
        return Finding(name, str(error), f"{fix}: {_PACKAGE.format(name)}. If that one is older: {newer}")
    numbers = re.search(r"(\d+)\.(\d+)", version)  # a build from source may have none
    if numbers and (int(numbers[1]), int(numbers[2])) < oldest:
        return Finding(name, f"{version}, which is too old", f"{fix}: {newer}")
    return Finding(name, version)


def _sandbox() -> Finding:
    from fleet.sandbox import backend, preferred
    from fleet.sandbox.probe import probe

    try:
        probe(os.environ, name := preferred(os.environ))
        sandbox = backend(name)
        found = f"{name} ({sandbox.version(os.environ)}); a test job ran in it"
        return Finding("sandbox", found, limits=sandbox.gaps)
    except FleetError as error:
        return Finding("sandbox", "it does not start", str(error))


def _engines() -> Finding:
    """Name the container engines. Only a plan with an `image` needs one."""
    from fleet.sandbox import backend
    from fleet.sandbox.container.engines import INSTALL

    try:
        if found := backend("container").version(os.environ):
            return Finding("engine", f"{found}; `fleet doctor --image NAME` tries an image")
    except FleetError as error:
        return Finding("engine", str(error), INSTALL)
    return Finding("engine", "neither podman nor docker is on PATH; only `image` needs one", INSTALL)


def _image(image: str, runtime: str | None) -> Finding:
    from fleet.sandbox.container.check import check_image

    title = f"{image} under {runtime}" if runtime else image
    try:
        return Finding("image", f"{title} ({check_image(os.environ, image, runtime)}); a test job ran in it")
    except FleetError as error:
        return Finding("image", f"{title} cannot be used", str(error))


def _agent(name: str, *, confined: bool) -> Finding:
    """Check an agent CLI and its login. `confined` is false if the sandbox is unusable."""
    from fleet.agents import provider
    from fleet.agents.provider import Request
    from fleet.agents.versions import parse, too_old
    from fleet.runner.readiness import SOON

    cli = provider(name)
    program = cli.program or name
    version, failure = _version_in_sandbox(program) if confined and shutil.which(program) else (None, None)
    try:
        version = version or _version(program, "--version")
    except FleetError as error:
        return Finding(name, str(error), cli.install)
    if failure is not None:
        fix = f"add the folder that it is installed in to `read`, or install it another way: {cli.install}"
        return Finding(name, f"{version}; it does not run in the sandbox: {failure}", fix)
    if old := too_old(program, parse(version)):
        return Finding(name, old, cli.install)
    try:
        login = cli.login(Request(name, gateway=True), os.environ)
    except FleetError as error:
        return Finding(name, f"{version}; its settings are unusable", str(error))
    if login.source is None:
        return Finding(name, f"{version}; no login", login.fix)
    held = f"lent to its jobs, since {login.lent_because}" if login.lent_because else "kept outside the sandbox"
    found = f"{version}; login: {login.source} ({held})"
    if login.expires_at is None:
        return Finding(name, found)
    if (left := login.expires_at - time.time()) <= 0:
        return Finding(name, f"{found}, which has expired", login.fix)
    return Finding(name, f"{found}, which expires in {duration(left)}", limits=(login.fix,) if left < SOON else ())


def _version_in_sandbox(program: str) -> tuple[str | None, str | None]:
    """Start a program as a job would, with no login and no network. Return its version, or else why it failed."""
    from fleet.sandbox import preferred
    from fleet.sandbox.probe import run_job

    try:
        code, said = run_job(os.environ, preferred(os.environ), [program, "--version"])
    except FleetError as error:
        return None, str(error)
    if code:
        return None, one_line(said, 400) or f"exit {code}"
    lines = said.strip().splitlines() or ["no version"]
    return one_line(next((line for line in lines if _VERSION.fullmatch(line)), lines[0])), None


def _version(program: str, flag: str) -> str:
    if not (path := shutil.which(program)):
        raise FleetError("not on PATH")
    try:
        done = subprocess.run(
            [path, flag], stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=_PATIENCE
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise FleetError(f"{path} does not run: {error}") from None
    if done.returncode:
        raise FleetError(f"{path} does not run: {one_line(done.stderr or done.stdout) or f'exit {done.returncode}'}")
    return one_line((done.stdout.strip() or done.stderr.strip()).partition("\n")[0])
