"""Runs one job, from its claim to its end record. This needs no supervisor, no terminal and no tmux server."""

import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from fleet.agents.provider import Invocation
from fleet.base import disk
from fleet.base.errors import REINSTALLED, FleetError, was_reinstalled
from fleet.base.text import dollars, one_line
from fleet.runner import log as logs
from fleet.runner.cleanup import OpenFolder, make_safe
from fleet.runner.companions import Companion, NotUp
from fleet.runner.job import FULL, MOVED, NEEDS_COPIES, OUTPUT_REMOVED, End, Job, JobFolder
from fleet.runner.meter import Meter, StopSignals
from fleet.runner.prepare import PreparedJob, prepare, take_over_home
from fleet.runner.secrets import Secrets
from fleet.runner.services import SUBJECT
from fleet.sandbox import backend
from fleet.sandbox.overlays import give_up_if_refused
from fleet.sandbox.rights import Mount, Process, Program, Rights, Start

if TYPE_CHECKING:
    from fleet.runner.gateway import Gateway


def main(ticket: Path) -> None:
    """Run the job that the ticket names. The ticket carries the launcher's environment, so it is deleted once read."""
    signals = StopSignals()
    os.set_blocking(1, False)
    details = json.loads(ticket.read_bytes())
    ticket.unlink(missing_ok=True)
    os.chdir(details["folder"])  # so that its records follow the folder, if the user renames the fleet
    folder = JobFolder(Path())
    if (lock := folder.claim()) is None:
        return
    try:
        folder.reserve_room()
        folder.write_end(_run(folder, details["environ"], signals))
    except Exception as error:
        _give_up(folder, error, details["environ"])
    os.close(lock)


def _run(folder: JobFolder, launcher: Mapping[str, str], signals: StopSignals) -> End:
    """Prepare the job, run it in its sandbox and clean up after it. Return its end record."""
    job, log = take_over_home(folder.job(), folder), logs.Log(folder.log)
    prepared = prepare(job, folder, launcher)
    invocation, secrets = prepared.invocation, prepared.secrets()
    gateway = _gateway(job, prepared, launcher, log, signals)
    meter = Meter(job, folder, prepared.reader, log, secrets, gateway)
    if job.session_link:
        folder.link_session(Path(job.session_link))
    rights = job.rights._replace(
        mounts=(*(Mount(path, path) for path in invocation.read), *job.rights.mounts),
        network=job.rights.network._replace(endpoints=invocation.endpoints),
        agent_cli=None if job.request.provider == "command" else invocation.argv[0],
    )
    env = {**prepared.passed, **job.env, **invocation.env}
    log.add("note", secrets.redact_text(_title(job)))

    outputs = [OpenFolder(path) for path in job.sweep if os.path.isdir(path)]

    def is_stopped() -> bool:
        return signals.stop or not folder.claimed

    companions = [*_services(job, prepared, launcher, log), *([gateway] if gateway else [])]  # the innermost first
    started: list[Process] = []

    def start_sandbox(program: Program, rights: Rights) -> Process:
        started.append(backend(job.sandbox).start(program, rights, launcher))
        return started[0]

    def passed_limit() -> str | None:
        return started[0].stopped if started else None

    start: Start = start_sandbox
    for companion in companions:
        start = companion.around(start, is_stopped)
    try:
        with folder.prompt.open("rb") as prompt:
            process = start(Program(invocation.argv, env, prompt.fileno(), *meter.outlets, meter.connected), rights)
        end = _watch(process, meter, signals)
    except NotUp as failure:
        if failure.output:
            log.add("error", failure.output.strip())
        why = End("killed", "it was killed") if is_stopped() else End("failed", passed_limit() or str(failure))
        end = meter.never_started(why, failure.output)
    finally:
        troubles = [trouble for companion in companions for trouble in companion.close()]
    if troubles and not passed_limit() and end.cause in ("failed", "timeout", "stalled"):
        end = end._replace(reason=f"{end.reason}; {troubles[0]}")

    job = folder.job()  # its paths are others if the fleet has moved
    report = make_safe(job, folder, prepared)
    if end.cause in ("ok", "failed") and (cause := _outside_cause(job, folder, outputs, failed=end.cause == "failed")):
        end = end._replace(cause="lost", reason=cause)
    if end.cause in ("ok", "failed") and not passed_limit() and _needs_copies(job, folder, failed=end.cause != "ok"):
        end = end._replace(cause="lost", reason=NEEDS_COPIES)
    for name in report.removed:
        log.add("note", f"removed {name} from its output: only regular files, at paths that can be opened, are kept")
    if end.cause in ("failed", "timeout", "stalled") and backend(job.sandbox).confines and not passed_limit():
        from fleet.sandbox.hints import hint

        printed, is_down = logs.printed(folder.log, 8000), bool(troubles) or end.reason.startswith(SUBJECT)
        if advice := hint(printed, rights, list(meter.connections), launcher, env, service_is_down=is_down):
            end = end._replace(reason=f"{end.reason} ({one_line(secrets.redact_text(advice), 500)})")
    for notice in end.notices:
        log.add("note", notice)
    cost = "cost unknown" if end.cost is None else dollars(end.cost)
    log.add("note", f"finished, {cost}" if end.cause == "ok" else f"{end.reason}; {cost}")
    return end._replace(leaks=report.leaks)


def _gateway(
    job: Job, prepared: PreparedJob, launcher: Mapping[str, str], log: logs.Log, signals: StopSignals
) -> "Gateway | None":
    if not (route := prepared.invocation.route):
        return None
    from fleet.runner.gateway import Gateway

    sandbox, secrets = backend(job.sandbox), prepared.secrets()
    return Gateway(route, job.request, prepared.reader, sandbox, launcher, secrets, log.add, signals.wake)


def _services(job: Job, prepared: PreparedJob, launcher: Mapping[str, str], log: logs.Log) -> list[Companion]:
    if not job.services:
        return []
    from fleet.runner.service_group import ServiceGroup

    env, secrets = {**prepared.passed, **job.env}, prepared.secrets()
    shared = _for_the_gateway(env, prepared.invocation)
    return [ServiceGroup(job.services, backend(job.sandbox), env, launcher, secrets, log.add, job.timeout, shared)]


def _for_the_gateway(env: Mapping[str, str], invocation: Invocation) -> list[str]:
    """Return the variables in which services need the program's values: the gateway answers their calls too.

    That includes each that holds the key, since a worker can read its services' variables.
    """
    if not (route := invocation.route):
        return []
    from fleet.agents.certificates import CERTIFICATES

    keys = (name for name, value in env.items() if any(secret in value for secret in invocation.secrets))
    return [*CERTIFICATES, *(name for name, _ in route.url_variables), *keys]


def _watch(process: Process, meter: Meter, signals: StopSignals) -> End:
    try:
        return meter.watch(process, signals)
    except BaseException:
        process.kill()
        process.wait()
        raise


def _outside_cause(job: Job, folder: JobFolder, outputs: list[OpenFolder], *, failed: bool) -> str | None:
    """Return the outside event, if any, that lost the job's files or may have made it fail."""
    if any(output.was_removed and (failed or output.was_changed) for output in outputs):
        return OUTPUT_REMOVED
    if failed and was_reinstalled():  # the sandbox and the CLIs load files of fleet's
        return REINSTALLED
    if failed and not job.is_in(folder.path):
        return MOVED
    return None


def _needs_copies(job: Job, folder: JobFolder, *, failed: bool) -> bool:
    """Return whether an overlay has refused a script's rename. If so, later jobs get copies.

    An agent reads the error and finds another way. To run one again would drop its work, and spend its cap twice.
    """
    is_script = job.request.provider == "command" and not job.request.model_api
    return is_script and give_up_if_refused(job.rights, lambda: logs.printed(folder.log, 100_000), failed=failed)


def _give_up(folder: JobFolder, error: Exception, launcher: Mapping[str, str]) -> None:
    """Record the runner's own error as the outcome. It writes no end record, so whoever finds the job cleans up."""
    outcome = folder.outcome()
    if disk.lacks_room(error) or disk.is_full(folder.path):
        return None if outcome else folder.write_outcome(folder.live()._replace(cause="full", reason=FULL))
    if was_reinstalled(error):
        return None if outcome else folder.write_outcome(folder.live()._replace(reason=REINSTALLED))
    reason = str(error)
    if not isinstance(error, FleetError | OSError):
        import traceback

        reason = f"a bug in fleet ({type(error).__name__}); the traceback is in the job's log"
        *trace, message = traceback.format_exception(error)
        with contextlib.suppress(OSError):  # which of the launcher's values are secrets may not be known yet
            logs.Log(folder.log).add("error", "".join(trace) + Secrets(launcher.values()).redact_text(message))
    reason = one_line(f"fleet could not run it: {reason}", 1000)
    return folder.write_outcome((outcome or folder.live())._replace(cause="failed", reason=reason))


def _title(job: Job) -> str:
    """Return the first line of the job's log."""
    request = job.request
    if request.provider == "command":
        capped = f" ({request.model_api} API, cap {dollars(request.cap)})" if request.model_api else ""
        return "running " + one_line(" ".join(request.command).removeprefix("sh -c ")) + capped
    verb = "continuing" if request.resume else "starting"
    return f"{verb} {request.provider} ({request.model or 'its default model'}), cap {dollars(request.cap)}"
